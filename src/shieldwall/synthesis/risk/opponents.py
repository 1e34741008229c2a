"""Reading who is to be protected, from what, and against whom."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.game.joint_graph import JointGraph
from shieldwall.game.opponent import Opponent, action_weights
from shieldwall.graph.shared import graph_of
from shieldwall.infer.learned_opponent import Watching, parse_learned, watched_opponent
from shieldwall.infer.opponent_model import WORST_CASE, WORST_CASE_NAME, OpponentModel, true_policy
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.synthesis.risk.bundle import conjunction, in_order
from shieldwall.timing import compiling

_BLOCK = 4096


@dataclass(frozen=True)
class Roles:
    """The options of a probabilistic shield, checked against a task.

    Attributes:
        groups: For each budget, the agents that share it.
        formulas: For each budget, what must not be violated.
        opponent: What the `others` play, or None for the worst case.
        others: The agents in no group.
        watching: How to learn a model of the opponent, if the shield is not to know its policy.
    """

    groups: tuple[tuple[str, ...], ...]
    formulas: tuple[str, ...]
    opponent: Opponent | None
    others: tuple[str, ...]
    watching: Watching | None = None

    @property
    def formula(self) -> str:
        return str(conjunction(self.formulas))


def read_request(task: Task, options: Request) -> Roles:
    """`a+b` among the agents asks for one budget over their joint actions."""
    agents, names = task.game.agents, list(map(str, task.game.agents))
    if not options.agents and len(agents) > 1:
        raise InputError(f"Name the agent to protect with --agent: one of {', '.join(names)}.")
    given = (
        [name] if name in names else name.split("+") for name in map(str, options.agents or names)
    )
    groups = tuple(in_order(agents, list(map(task.game.agent_named, group))) for group in given)
    protected = in_order(agents, [agent for group in groups for agent in group])
    others = tuple(agent for agent in agents if agent not in protected)
    opponent = named_opponent(task, options.opponent)
    if opponent is not None and not others:
        raise InputError(
            f"Every agent is named with --agent, so none is left to play {opponent.name!r}. A "
            "shield changes how its agent plays, so no other shield may assume a policy of it. Use "
            f"--opponent {WORST_CASE_NAME}, or one budget for all: --agent {'+'.join(names)}."
        )

    def unsafe(agent: str) -> str:
        if options.formula is None and agent in task.unsafe:
            return task.formula(task.unsafe[agent])
        return task.formula(options.formula)

    formulas = tuple(str(conjunction([unsafe(agent) for agent in group])) for group in groups)
    for formula in formulas:
        compile_formula(task, formula, options.limits)
    watching = parse_learned(options.opponent) if isinstance(options.opponent, str) else None
    return Roles(groups, formulas, opponent, others, watching)


def named_opponent(task: Task, given: str | Opponent | None) -> Opponent | None:
    """The policy that really plays, whatever a shield knows of it."""
    if given is None or isinstance(given, Opponent):
        return given
    if not isinstance(given, str):
        raise InputError(
            f"The opponent is {given!r}, not a name or a run's folder. To use a policy of your "
            "own, put it in the task's `opponents` and give its name."
        )
    if given == WORST_CASE_NAME:
        return None
    if watching := parse_learned(given):
        if watching.name not in task.opponents:
            raise unknown("scripted opponent", watching.name, task.opponents)
        given = watching.name
    if given not in task.opponents:
        raise unknown("opponent", given, [*task.opponents, WORST_CASE_NAME])
    return Opponent(given, task.opponents[given])


def graph_for(task: Task, request: Roles, options: Request) -> JointGraph:
    formula = compile_formula(task, request.formula, options.limits)
    return graph_of(task.game, formula, options.limits)


def tabulate(task: Task, graph: JointGraph, request: Roles) -> np.ndarray | None:
    """The opponent's weights in every state: int32 [states, other agents, actions]."""
    game, opponent = task.game, request.opponent
    if opponent is None:
        return None
    places = [game.agent_index(agent) for agent in request.others]

    def weights(vector: Any) -> Any:
        return action_weights(game, opponent, game.unflatten(vector), places)

    size = min(graph.state_count, _BLOCK)
    blocks = np.resize(graph.states, (-(-graph.state_count // size), size, graph.states.shape[1]))
    blocks = blocks.astype(np.int32)
    with compiling():
        compiled = jax.jit(jax.vmap(weights)).lower(blocks[0]).compile()
    table = np.concatenate([compiled(block) for block in blocks])[: graph.state_count]
    bad = (table < 0).any(axis=(1, 2)) | (table.sum(axis=2, dtype=np.int64) >= 2**31).any(axis=1)
    if bad.any():
        raise InputError(
            f"In the state {graph.states[bad][0].tolist()}, the opponent {opponent.name!r} has the "
            f"weights {table[bad][0].tolist()}. None may be negative, and their sum must be below "
            "2^31."
        )
    return table


def model_of(graph: JointGraph, request: Roles, table: np.ndarray | None) -> OpponentModel:
    """The opponent model for a `table` from `tabulate`."""
    if request.opponent is None or table is None:
        return WORST_CASE
    counts = [graph.action_counts[graph.agents.index(agent)] for agent in request.others]
    weights = [table[:, place, :count] for place, count in enumerate(counts)]
    truth = true_policy(request.opponent.name, request.others, weights)
    return watched_opponent(graph, truth, request.watching) if request.watching else truth
