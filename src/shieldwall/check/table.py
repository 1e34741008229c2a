"""Checking a local, joint or contract shield: play everything that it allows, and watch.

Nothing in the file is believed. The graph comes from the task's rules and the monitors from the
claim's formulas; the file's tables only say what the running shield will do.
"""

from collections.abc import Sequence
from copy import copy

import numpy as np

from shieldwall.check.alone import keeps_alone
from shieldwall.check.returns import check_best_return, return_range
from shieldwall.check.steps import Judge, judge_of, row_keys, spans
from shieldwall.check.verdict import RefutedError, Verdict, require
from shieldwall.game.joint_graph import FRONTIER, TERMINAL, JointGraph
from shieldwall.graph.explore import explore
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.ending import under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.named import holds_model
from shieldwall.runtime.saved import SavedShield
from shieldwall.runtime.table import MaskTable
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.task import Task


def check_table(task: Task, saved: SavedShield, limits: Limits = DEFAULT_LIMITS) -> Verdict:
    game, claim, table = task.game, saved.claim, MaskTable.from_arrays(saved.arrays)
    owed = {str(agent): text for agent, text in claim.get("obligations", {}).items()}
    texts = [claim["formula"], *(owed[str(agent)] for agent in game.agents if owed)]
    claims = [under(saved.ending, compile_formula(task, text, limits)) for text in texts]
    # A copy is traced afresh, so nothing that the solver's run left behind is used.
    graph = explore(copy(game), stop=None if game.finite else claims[0], limits=limits)
    require(holds_model(saved, graph), "Its copy of the model is not the task's model.")
    play = _Play(graph, table)
    judges = [judge_of(each, graph.valuation(each.labels)) for each in claims]
    met = play.watch(claims, judges)
    # Play from such a node was not watched, yet a running shield could be reset into it.
    require(len(np.unique(met[:, 0])) == len(table.nodes), "It lists a node that no play reaches.")
    if claim["name"].partition(":")[0] == "local":
        for agent, name in enumerate(game.agents):
            pairs, masks = met[:, [1, 3 + agent]], table.masks[met[:, 0], agent]
            require(
                keeps_alone(graph, judges[1 + agent], agent, pairs, masks),
                f"It is not local: {name} keeps {texts[1 + agent]} only if the others help.",
            )
    reason = f"No play that the masks allow violates {texts[0]}."
    if (claimed := claim["best_return"]) is not None:
        reason += check_best_return(claimed, play.best_return(met))
    return Verdict(True, graph.basis, reason)


class _Play:
    """A table, followed on a graph as a running shield would."""

    def __init__(self, graph: JointGraph, table: MaskTable) -> None:
        self.graph, self.table = graph, table
        own = len(graph.agents), max(graph.action_counts)
        shape = graph.choice.shape[1:] if table.central else own
        require(
            table.masks.shape[1:] == shape and table.states.shape[1] == graph.states.shape[1],
            "Its masks or states do not have this game's shape.",
        )
        exists = np.arange(own[1]) < np.array(graph.action_counts)[:, None]
        require(
            table.central or not (table.masks & ~exists).any(),
            "It allows an action that does not exist.",
        )
        states, self.nodes = _numbered(table.states), _numbered(table.nodes)
        require(
            (len(states), len(self.nodes)) == (len(table.states), len(table.nodes)),
            "It lists a state or a node twice.",
        )
        self.listed = _find(states, graph.states)

    def enter(self, before: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The node after going from the node `before`, or -1 at a start, to a listed state."""
        table, listed = self.table, self.listed[state]
        memory = np.where(before[:, None] < 0, 0, table.nodes[before, 1:])
        moved = [
            each[memory[:, i], table.letter[listed]] for i, each in enumerate(table.transitions)
        ]
        return _find(self.nodes, np.column_stack([listed, *moved]))

    def choices(self, node: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The place in `node` and the row of each distinct choice; None if one is not legal."""
        graph, allowed = self.graph, self.table.masks[node]
        if not self.table.central:
            allowed = np.all([allowed[:, i, a] for i, a in enumerate(graph.joint_actions.T)], 0)
        source, action = np.nonzero(allowed & (graph.kind[state] != TERMINAL)[:, None])
        choice = graph.choice[state[source], action]
        if (choice < 0).any():
            return None
        taken = np.zeros((len(node), choice.max(initial=0) + 1), bool)
        taken[source, choice] = True
        source, choice = np.nonzero(taken)
        return source, graph.row_start[state[source]] + choice

    def watch(self, claims: Sequence[Monitor], judges: Sequence[Judge]) -> np.ndarray:
        """However long the team plays within the masks, it has one and no claim rejects.

        Returns every situation met, as a row: the node, the state, each claim's monitor state.
        """
        graph = self.graph
        require(REJECT not in [each.initial for each in claims], "Nothing satisfies its formulas.")
        # These have just reached their state, and neither shield nor monitor has read it yet.
        arriving = np.zeros((len(graph.starts), 2 + len(claims)), np.int32)
        arriving[:, 0], arriving[:, 1] = -1, graph.starts
        seen: set[bytes] = set()
        met: list[np.ndarray] = []
        while len(arriving):
            state, when = arriving[:, 1], f"at step {len(met)}."
            for i, (claim, (transitions, letter)) in enumerate(zip(claims, judges, strict=True), 2):
                arriving[:, i] = transitions[arriving[:, i], letter[state]]
                require(
                    REJECT not in arriving[:, i],
                    f"The masks let {claim.formula} be violated {when}",
                )
            require(
                (graph.kind[state] != FRONTIER).all() and (self.listed[state] >= 0).all(),
                f"The masks let an unknown state be reached {when}",
            )
            arriving[:, 0] = self.enter(arriving[:, 0], state)
            situations = arriving[_unseen(arriving, seen)]
            node, state = situations[:, :2].T
            require(
                (node >= 0).all() and self.table.masks[node].any(axis=-1).all(),
                f"The shield can be left without a mask {when}",
            )
            met.append(situations)
            if (choices := self.choices(node, state)) is None:
                raise RefutedError(f"The shield allows an illegal action {when}")
            choice, edge = spans(graph.edge_start, choices[1])
            arriving = situations[choices[0][choice]]
            arriving[:, 1] = graph.successor[edge]
        return np.concatenate(met)

    def best_return(self, met: np.ndarray) -> tuple[float, float] | None:
        """Bounds on it, once `watch` has met every node."""
        graph, state = self.graph, np.empty(len(self.nodes), np.int64)
        state[met[:, 0]] = met[:, 1]
        choices = self.choices(np.arange(len(state)), state)
        assert choices is not None
        choice, edge = spans(graph.edge_start, choices[1])
        target = self.enter(choices[0][choice], graph.successor[edge])
        starts = self.enter(np.full(len(graph.starts), -1), graph.starts)
        return return_range(graph, *choices, target, starts)


def _numbered(rows: np.ndarray) -> dict[bytes, int]:
    return {key: i for i, key in enumerate(row_keys(rows).tolist())}


def _find(numbers: dict[bytes, int], rows: np.ndarray) -> np.ndarray:
    return np.array([numbers.get(key, -1) for key in row_keys(rows).tolist()], np.int64)


def _unseen(rows: np.ndarray, seen: set[bytes]) -> list[int]:
    """One index for each distinct row that is not in `seen`, to which it is then added."""
    fresh = {key: i for key, i in _numbered(rows).items() if key not in seen}
    seen.update(fresh)
    return list(fresh.values())
