"""Checking a saved shield against the games of the task's views, without any solver.

It verifies that every conjunct of the formula holds in some view, that what views assume is
ensured without a circle, that the conjuncts agree when an episode ends, and that each agent's
masks have an action in common. Whether the views cover the true game, it cannot tell.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from shieldwall.check.alone import keeps_alone
from shieldwall.check.steps import judge_of
from shieldwall.check.verdict import require
from shieldwall.game.game import Game
from shieldwall.game.joint_graph import EXPANDED, TERMINAL, JointGraph
from shieldwall.game.sampling import start_states
from shieldwall.graph.explore import explore
from shieldwall.limits import Limits
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.view_tables import LOST, SavedViews, ViewTable
from shieldwall.spec.view import View, can_end, inside, split


class Claimed(NamedTuple):
    """What a shield from views says of itself, with its formulas split into conjuncts."""

    conjuncts: tuple[str, ...]
    owed: dict[str, tuple[str, ...]]
    local: bool
    order: list[int]
    ending: set[str]

    @property
    def promised(self) -> list[str]:
        return [part for parts in self.owed.values() for part in parts]


def check_view_games(
    game: Game[Any], views: Sequence[View], shield: SavedViews, claimed: Claimed, limits: Limits
) -> list[Monitor]:
    """Returns the monitors of all that the views ensure."""
    conjuncts, owed, local, order, ending = claimed
    require(
        (shield.start(start_states(game)) != LOST).all(),
        "It does not know one of the start states.",
    )

    assumed = [
        p for v in views for text in (v.assumes, v.assumes_earlier) for p in split(text, game)
    ]

    def monitor_of(text: str) -> Monitor:
        most = limits.max_monitor_states
        return Monitor.from_formula(text, labels=game.label_names, max_states=most)

    monitors = {goal: monitor_of(goal) for goal in (*conjuncts, *claimed.promised, *assumed)}
    graphs: dict[Game[Any] | None, JointGraph] = {}
    for view in views:
        assert view.game is not None
        if view.game not in graphs:
            # A copy is traced afresh, so nothing that the solver's run left behind is used.
            with inside(view):
                graphs[view.game] = explore(copy(view.game), limits=limits)
    ensured: dict[str, set[int]] = {}
    for view, table in ((views[i], shield.tables[i]) for i in order):
        for goal in split(view.assumes, game):
            require(goal in ensured, f"{view.name} assumes {goal}, which no earlier view ensures.")
        graph = graphs[view.game]
        state = _states_of_nodes(view, graph, table)
        _check_steps(view, graph, table, state)
        for goal, monitor in monitors.items():
            if goal not in ensured and view.expresses(goal):
                seen = _watch(monitor, _truth(view, graph, monitor)[state], table)
                if seen.any():
                    ensured[goal] = set(np.flatnonzero(seen.any(axis=1)).tolist())
        for side, agent in enumerate(view.agents if local else ()):
            if own := [f"({part})" for part in owed.get(agent, ()) if view.expresses(part)]:
                _check_alone(view, graph, table, state, side, monitor_of(" & ".join(own)))
    for agent, parts in owed.items() if local else ():
        for part in parts:
            require(
                any(agent in view.agents and view.expresses(part) for view in views),
                f"It is not local: no view of {agent} speaks of {part}.",
            )
    for goal in monitors:
        require(goal in ensured, f"No view ensures {goal}.")
    if can_end(game):
        _check_ending({monitors[goal]: ensured[goal] for goal in conjuncts}, ending)
    _check_common_actions(game, shield)
    return list(monitors.values())


def _states_of_nodes(view: View, graph: JointGraph, table: ViewTable) -> np.ndarray:
    number = {key: i for i, key in enumerate(view.pack(graph.states.astype(np.int32)).tolist())}
    state = np.array([number.get(key, -1) for key in table.keys.tolist()])
    require(state.min() >= 0, f"{view.name} has a node for a state that its game lacks.")
    return state


def _check_steps(view: View, graph: JointGraph, table: ViewTable, state: np.ndarray) -> None:
    """The table lists exactly the steps that the view's game can make under the masks."""
    playing = graph.kind[state] == EXPANDED
    require((playing | (graph.kind[state] == TERMINAL)).all(), f"{view.name} is not explored.")
    allowed = np.ones(table.successors.shape[:2], bool)
    for agent, actions in enumerate(graph.joint_actions.T):
        allowed &= table.masks[:, agent, actions]
    require((allowed.any(axis=1) == playing).all(), f"{view.name} has an empty or stray mask.")
    require((table.successors[~allowed] == LOST).all(), f"{view.name} lists a forbidden step.")
    node, joint = np.nonzero(allowed)
    choice = graph.choice[state[node], joint]
    require((choice >= 0).all(), f"{view.name} allows an action that is not available.")
    row = graph.row_start[state[node]] + choice
    first, end = graph.edge_start[row, None], graph.edge_start[row + 1, None]
    edges = first + np.arange(table.successors.shape[2])
    real = np.where(edges < end, graph.successor.take(edges, mode="clip"), -1)
    listed = np.where(
        table.successors[node, joint] == LOST, -1, state[table.successors[node, joint]]
    )
    require(
        (edges[:, -1:] >= end - 1).all() and np.array_equal(np.sort(real), np.sort(listed)),
        f"{view.name} does not list just the steps that its masks allow.",
    )


def _truth(view: View, graph: JointGraph, monitor: Monitor) -> np.ndarray:
    return graph.valuation(list(map(view.own_name, monitor.labels)))


def _check_alone(
    view: View, graph: JointGraph, table: ViewTable, state: np.ndarray, side: int, monitor: Monitor
) -> None:
    truth = _truth(view, graph, monitor)
    memory, node = np.nonzero(_watch(monitor, truth[state], table))
    pairs, masks = np.column_stack([state[node], memory]), table.masks[node, side]
    require(
        len(node) and keeps_alone(graph, judge_of(monitor, truth), side, pairs, masks),
        f"It is not local: {view.agents[side]} keeps {monitor.formula} only if the others help.",
    )


def _watch(monitor: Monitor, truth: np.ndarray, table: ViewTable) -> np.ndarray:
    """bool [monitor states, nodes]: the pairs on the table's paths; none if it can reject."""
    seen = np.zeros((monitor.states, len(table.keys)), bool)
    if monitor.initial == REJECT:
        return seen
    move, letter = judge_of(monitor, truth)
    before, node = np.zeros(len(table.starts), int), table.starts
    while len(node):
        after = move[before, letter[node]]
        if (after == REJECT).any():
            return np.zeros_like(seen)
        fresh = ~seen[after, node]
        pairs = np.unique(np.ravel_multi_index((after[fresh], node[fresh]), seen.shape))
        after, node = np.unravel_index(pairs, seen.shape)
        seen[after, node] = True
        following = table.successors[node]
        real = following != LOST
        before, node = np.broadcast_to(after[:, None, None], real.shape)[real], following[real]
    return seen


def _check_ending(reached: Mapping[Monitor, set[int]], ending: set[str]) -> None:
    """Wherever an episode ends, one continuation satisfies all conjuncts at once.

    A conjunct whose labels are its own goes on as it likes. If none of the others has memory, they
    repeat the last step; otherwise they repeat `ending`.
    """
    uses = Counter(label for monitor in reached for label in monitor.labels)
    tied = [monitor for monitor in reached if any(uses[name] > 1 for name in monitor.labels)]
    if any(monitor.states > 1 for monitor in tied):
        for monitor in tied:
            states, last = reached[monitor], {name: name in ending for name in monitor.labels}
            for _ in range(monitor.states):
                states = {monitor.step(state, last) for state in states}
            require(REJECT not in states, "Its conjuncts may contradict each other at the end.")


def _check_common_actions(game: Game[Any], shield: SavedViews) -> None:
    for agent, name in enumerate(game.agents):
        always = [
            np.all(table.masks[table.playing, agents.index(agent)], axis=0)
            for agents, table in zip(shield.agents, shield.tables, strict=True)
            if agent in agents
        ]
        require(
            len(always) < 2 or np.all(always, axis=0)[: game.action_counts[agent]].any(),
            f"No action of {name} is in all of its masks, so they may have none in common.",
        )
