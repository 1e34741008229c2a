"""From a joint graph to the game between the focal agents and everything else."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.game.joint_graph import EXPANDED, JointGraph
from shieldwall.infer.opponent_model import OpponentModel
from shieldwall.limits import Limits
from shieldwall.runtime.budget import node_table
from shieldwall.solve.risk.problem import RiskProblem, risk_problem
from shieldwall.synthesis.risk.objective import Objective, require_size, unsafe_nodes


class Payoffs(NamedTuple):
    """Where the problem's actions lead and what they earn, if a learned opponent plays the middle
    of its intervals."""

    moves: Any  # sparse float64 [actions, nodes]
    reward: np.ndarray  # float64 [actions, agents]


class Reduction(NamedTuple):
    """A risk problem whose states are the nodes, and whose actions are those `offered`."""

    problem: RiskProblem
    offered: np.ndarray  # bool [nodes, the focal agents' joint actions]
    starts: np.ndarray  # the node of each of the graph's starts
    payoffs: Payoffs | None


def reduce_to_risk(
    graph: JointGraph,
    objective: Objective,
    nodes: np.ndarray,
    focal: Sequence[str],
    opponent: OpponentModel,
    limits: Limits,
    *,
    paid: bool = False,
) -> Reduction:
    """The focal agents choose; then the free agents, the modelled ones and chance take turns.

    With `paid` it has payoffs, unless an agent is free or the graph lacks what they need.
    """
    if graph.probability is None and graph.interval is None:
        raise InputError("A risk needs probabilities, and this graph has only its successors.")
    state = nodes[:, 0]
    require_size(len(nodes) * graph.choice.shape[1], "pairs of a node and a joint action", limits)
    choice = _by_role(graph, focal, opponent)
    alone = len(focal) == len(graph.agents) and len(objective.transitions) == 1 and not paid
    if alone and (whole := _as_it_is(graph, choice[:, :, 0, 0], nodes)):
        return whole
    choice = choice[state]  # [nodes, own, free, modelled]
    possible = choice >= 0
    weights = [ends for ends in (opponent.lower, opponent.upper) if ends is not None]
    if weights:
        possible &= weights[-1][state, None, None] > 0
    offered = possible.any(axis=(2, 3))
    if (stuck := (graph.kind[state] == EXPANDED) & ~offered.any(axis=1)).any():
        raise InputError(
            f"In state {state[stuck][0]}, the opponent model {opponent.name!r} gives weight to no "
            "action that is available."
        )

    node, _, _, theirs = np.nonzero(possible)
    row = graph.row_start[state[node]] + choice[possible]
    sizes = np.diff(graph.edge_start)[row]
    entry_start = _offsets(sizes)
    require_size(entry_start[-1], "edges", limits)
    edge = np.arange(entry_start[-1]) + (graph.edge_start[row] - entry_start[:-1]).repeat(sizes)
    reached = graph.successor[edge]
    monitor = objective.after(nodes[node, 1].repeat(sizes), reached)
    node_of = node_table(nodes, graph.state_count, len(objective.transitions))
    if graph.interval is None:
        assert graph.probability is not None
        low, high = graph.probability[edge], None
    else:
        low, high = graph.interval[edge].T
    weights = [ends[state[node], theirs] for ends in weights]

    rows, successor, payoffs = possible.sum(axis=(2, 3)), node_of[reached, monitor + 1], None
    if paid and choice.shape[2] == 1 and high is None and graph.reward is not None and len(row):
        from scipy.sparse import csr_array

        first = _offsets(rows[offered])
        share = sum(weights) if weights else np.ones(len(row))
        share = share / np.add.reduceat(share, first[:-1]).repeat(rows[offered])
        chance, bounds = share.repeat(sizes) * low, entry_start[first]
        payoffs = Payoffs(
            csr_array((chance, successor, bounds), (len(first) - 1, len(nodes))),
            np.add.reduceat(chance[:, None] * graph.reward[edge], bounds[:-1]),
        )
    if weights and choice.shape[2] > 1:
        # The solver has one level for the others, so known policies become part of chance.
        if high is not None or len(weights) > 1:
            raise InputError(
                "With learned probabilities, the opponent model must cover all the other agents "
                "or none of them."
            )
        low = low * weights.pop().repeat(sizes)
        merged = possible.sum(axis=3)
        entry_start, rows = entry_start[_offsets(merged[merged > 0])], (merged > 0).sum(axis=2)
    problem = risk_problem(
        action_start=_offsets(offered.sum(axis=1)),
        row_start=_offsets(rows[offered]),
        entry_start=entry_start,
        successor=successor,
        probability=low,
        probability_upper=high,
        weight=weights[0] if weights else None,
        weight_upper=weights[1] if len(weights) > 1 else None,
        unsafe=unsafe_nodes(graph, nodes),
    )
    begun = objective.after(np.zeros_like(graph.starts), graph.starts)
    return Reduction(problem, offered, node_of[graph.starts, begun + 1], payoffs)


def _as_it_is(graph: JointGraph, choice: np.ndarray, nodes: np.ndarray) -> Reduction | None:
    """The graph's own arrays, with no copy, if each action has its own row, in order."""
    offered = choice >= 0
    rows = (graph.row_start[:-1, None] + choice).ravel().compress(offered.ravel())
    stuck = (graph.kind == EXPANDED) & (graph.row_start[1:] == graph.row_start[:-1])
    if stuck.any() or not np.array_equal(rows, np.arange(graph.row_start[-1])):
        return None
    low, high = (graph.probability, None) if graph.interval is None else graph.interval.T
    problem = risk_problem(
        action_start=graph.row_start,
        entry_start=graph.edge_start,
        successor=graph.successor,
        probability=np.asarray(low),
        probability_upper=high,
        unsafe=unsafe_nodes(graph, nodes),
    )
    return Reduction(problem, offered, graph.starts, None)


def _by_role(graph: JointGraph, focal: Sequence[str], opponent: OpponentModel) -> np.ndarray:
    """`graph.choice`, with an axis each for the focal, the free and the modelled agents."""
    for agent in (*focal, *opponent.agents):
        if agent not in graph.agents:
            raise unknown("agent", agent, graph.agents)
    if both := [agent for agent in focal if agent in opponent.agents]:
        raise InputError(f"{both[0]} cannot be shielded and also follow {opponent.name!r}.")
    free = [agent for agent in graph.agents if agent not in (*focal, *opponent.agents)]
    roles = [[graph.agents.index(name) for name in role] for role in (focal, free, opponent.agents)]
    shape = [math.prod(graph.action_counts[i] for i in role) for role in roles]
    wanted = (graph.state_count, shape[2])
    given = [np.shape(ends) for ends in (opponent.lower, opponent.upper) if ends is not None]
    if any(found != wanted for found in given) or (opponent.agents and opponent.lower is None):
        raise InputError(
            f"The opponent model {opponent.name!r} needs weights of shape {wanted}: "
            "a row for each state, and a column for each joint action of its agents."
        )
    axes = [0, *(1 + i for role in roles for i in role)]
    return graph.choice.reshape(-1, *graph.action_counts).transpose(axes).reshape(-1, *shape)


def _offsets(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])
