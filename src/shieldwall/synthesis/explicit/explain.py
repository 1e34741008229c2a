"""Why a shield masks an action."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shieldwall.errors import InputError, NoShieldError, unknown
from shieldwall.graph.trace import Counterexample, counterexample
from shieldwall.logic.monitor import REJECT
from shieldwall.solve.fixpoint import WINNING
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.task import Task
from shieldwall.synthesis.explicit.masks import sides
from shieldwall.synthesis.explicit.product import letter_tables
from shieldwall.synthesis.explicit.solution import Synthesis


@dataclass(frozen=True)
class Explanation:
    """Why one action is masked in one state.

    Attributes:
        agent: Whose action it is; None for a joint action.
        action: The action, or the joint action.
        obligation: The formula that it endangers.
        owner: Whose obligation that is; None for the formula of a joint shield.
        counterexample: A shortest trace to the violation, against the team's best defence.
    """

    agent: str | None
    action: int | tuple[int, ...]
    obligation: str | None
    owner: str | None
    counterexample: Counterexample

    def __str__(self) -> str:
        return str(self.counterexample)


class Query(NamedTuple):
    """Which masked actions to explain, as `shieldwall.explain` takes it."""

    where: str | None = None
    state: Sequence[int] | None = None
    agent: str | None = None
    action: int | str | Sequence[int | str] | None = None


def explain_masks(task: Task, name: str, solved: Synthesis, query: Query) -> list[Explanation]:
    """Explains the masked actions that fit `agent` and `action`.

    It does so at the node nearest to the start that has one and fits `where` and `state`.
    """
    agent, action = query.agent, query.action
    if not solved.realisable:
        raise NoShieldError(f"{name} has no masks. {solved.counterexample(task.game)}")
    nodes = solved.reachable.base_node
    nodes = nodes[fitting(task, solved, nodes, query)]
    counts = task.game.action_counts
    if isinstance(action, list | tuple):
        if agent is not None or len(action) != len(counts) or solved.kind != "joint":
            raise InputError(
                f"A joint action has {len(counts)} parts. It needs --shield joint, and no --agent."
            )
        parts = tuple(_action_number(task, *own) for own in zip(action, counts, strict=True))
        joint = int(np.ravel_multi_index(parts, counts))
        nodes = nodes[solved.product.available[nodes, joint] & ~solved.actions[nodes, joint]]
        return [_explain(task, solved, node, None, parts, [joint]) for node in nodes[:1]]

    masked = sides(solved.product.available[nodes], counts) & ~solved.masks[nodes]
    masked &= asked_actions(task, query)
    if not masked.any():
        return []
    first = int(np.argmax(masked.any(axis=(1, 2))))
    node = nodes[first]
    return [
        _explain(task, solved, node, i, own, with_others(solved, node, i, own))
        for i, own in np.argwhere(masked[first]).tolist()
    ]


def asked_actions(task: Task, query: Query) -> np.ndarray:
    """bool [agents, actions]: those that fit the query's `agent` and `action`."""
    game, count = task.game, max(task.game.action_counts)
    asked = np.ones((len(game.agents), count), bool)
    if query.agent is not None:
        asked[np.arange(len(asked)) != game.agent_index(query.agent)] = False
        count = game.action_counts[game.agent_index(query.agent)]
    if query.action is not None:
        asked &= np.arange(asked.shape[1]) == _action_number(task, query.action, count)
    return asked


def _action_number(task: Task, given: object, count: int) -> int:
    numbers = {str(number): number for number in range(count)}
    numbers |= {name: number for number, name in enumerate(task.game.action_names[:count])}
    if str(given) not in numbers:
        raise unknown("action", given, numbers)
    return numbers[str(given)]


def fitting(task: Task, solved: Any, nodes: np.ndarray, query: Query) -> np.ndarray:
    """bool, for these nodes of `solved.product`: those that fit the query's `where` and `state`."""
    graph, where, state = solved.product.graph, query.where, query.state
    fits = np.ones(graph.state_count, bool)
    if where is not None:
        monitor = compile_formula(task, where, solved.limits)
        letter, (table,) = letter_tables(graph, [monitor])
        fits &= table[0, letter] != REJECT
    if state is not None:
        if len(state) != graph.states.shape[1]:
            raise InputError(f"A state has {graph.states.shape[1]} fields, not {len(state)}.")
        fits &= (graph.states == np.array(state)).all(axis=1)
    if not (fits := fits[solved.product.state[nodes]]).any():
        raise InputError("Under this shield the team never reaches such a state.")
    return fits


def with_others(solved: Synthesis, node: int, agent: int, action: int) -> list[int]:
    """The joint actions with this part, in which the others do what the shield reckons with."""
    joint = solved.graph.joint_actions
    fits = solved.product.available[node] & (joint[:, agent] == action)
    if solved.kind == "contract":
        others = [solved.masks[node, i, own] for i, own in enumerate(joint.T) if i != agent]
        boxed = np.all([fits, *others], axis=0)
        fits = boxed if (boxed & ~solved.regions[0].safe[node]).any() else fits
    return list(np.flatnonzero(fits).tolist())


def _explain(
    task: Task,
    solved: Synthesis,
    node: int,
    agent: int | None,
    action: int | tuple[int, ...],
    joints: list[int],
) -> Explanation:
    game, region = task.game, solved.regions[0]
    if solved.kind == "local" and agent is not None:
        region = solved.regions[agent]
        node = solved.own_nodes(region)[node]
    joint, after, state = region.quickest_loss(node, joints)
    here = int(region.product.state[node])
    path, rejecting = region.play_out([(-1, here), (joint, state)], node, after)

    who = None if agent is None else game.agents[agent]
    names = [game.action_names[a] if game.action_names else str(a) for a in np.ravel(action)]
    cause = f"{who or 'The team'} may not play {', '.join(names)}: "
    obligation = owner = None
    labels: Sequence[str] = ()
    if rejecting:
        broken = region.product.monitors[rejecting[0]]
        obligation, labels = broken.formula, broken.labels
        owner = {"local": who, "contract": game.agents[rejecting[0]]}.get(solved.kind)
        what = f"the obligation of {owner}" if owner else "the formula"
        cause += (
            f"it endangers {what}, {obligation}, which can then be violated "
            f"by step {len(path) - 1}."
        )
    elif region.losing_time(after) != WINNING:
        cause += f"a state that was never explored can then be reached by step {len(path) - 1}."
    else:
        cause += "it is safe, but the search for the largest masks was cut short."
    trace = counterexample(cause, game, solved.graph, path, labels)
    return Explanation(who, action, obligation, owner, trace)
