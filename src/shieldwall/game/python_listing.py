"""Listing the states of a game written in plain Python."""

import itertools
import random
from array import array
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, TERMINAL, JointGraph, joint_count
from shieldwall.game.listed import Listing
from shieldwall.game.python_rules import Outcomes, Rules, shown
from shieldwall.limits import Limits
from shieldwall.logic.comparison import step_of
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.progress import progress

# So many calls are made a second time, to catch functions that draw lots or keep notes.
_REPEATS = 2_000


class Lister:
    """A breadth-first search that asks the user's functions about each state."""

    def __init__(self, rules: Rules, limits: Limits) -> None:
        self.rules = rules
        self.limits = {
            "--max-states": limits.max_states,
            "--max-edges": limits.max_edges,
            "max_calls=": rules.max_calls,
        }
        self.joint_count = joint_count(rules.action_counts)
        self.numbers: dict[Hashable, int] = {}
        self.names: list[Hashable] = []
        self.labels: list[frozenset[str]] = []
        self.quantities: list[tuple[int, ...]] = []
        self.finished: list[tuple[bool, ...]] = []
        self.shared: dict[Any, Any] = {}  # most states have the same labels and flags as another
        # In the order of expansion:
        self.rows: dict[int, tuple[int, int]] = {}  # a state's first row, and the end of its rows
        self.choice, self.edge_start = array("i"), array("q", [0])
        self.successor, self.probability, self.reward = array("i"), array("d"), array("f")
        self.calls, self.rng = 0, random.Random(0)
        self.sample: list[tuple[int, tuple[int, ...], Outcomes]] = []

    def run(self, stop: Monitor | None) -> Listing:
        """List all states, or those that are reached up to a violation of `stop`."""
        starts = [self._number(state) for state in self.rules.starts]
        with progress("Listing states") as report:
            if stop is None:
                for number, _ in enumerate(self.names):  # the list grows on the way
                    self._expand(number)
                    report(number)
            else:
                self._expand_within(stop, starts, report)
        self._require_pure()
        return self._listing(starts, stop)

    def _expand_within(
        self, stop: Monitor, starts: list[int], report: Callable[[float], None]
    ) -> None:
        def step(before: int, number: int) -> int:
            values = dict(zip(self.rules.quantity_names, self.quantities[number], strict=True))
            return stop.step(before, step_of(self.labels[number], values))

        queue = [(number, step(stop.initial, number)) for number in starts]
        seen = set(queue)
        for number, watched in queue:
            if watched != REJECT:
                reached = {(n, step(watched, n)) for n in self._expand(number)}
                queue += sorted(reached - seen)
                seen |= reached
                self._require(len(seen), "--max-states", "pairs of a state and a monitor state")
                report(len(self.names))

    def _number(self, state: Hashable) -> int:
        number = self.numbers.get(state)
        if number is None:
            number = self.numbers[state] = len(self.names)
            self._require(number + 1, "--max-states", "states")
            for limit in ("max_calls=", "--max-edges"):
                self._require((number + 1) * self.joint_count, limit, "states times joint actions")
            labels, finished = self.rules.labels_of(state), self.rules.finished_in(state)
            self.names.append(state)
            self.labels.append(self.shared.setdefault(labels, labels))
            self.quantities.append(self.rules.quantities_of(state))
            self.finished.append(self.shared.setdefault(finished, finished))
        return number

    def _require(self, count: int, limit: str, what: str) -> None:
        if count > self.limits[limit]:
            latest = f" (the latest state is {shown(self.names[-1])})" if self.names else ""
            raise LimitError(
                f"The game has more than {self.limits[limit]:,} {what}{latest}. Keep time "
                "and scores out of the state, stop at a formula's violations with within=, or "
                f"raise {limit}."
            )

    def _expand(self, number: int) -> Sequence[int]:
        """The successors of a state, whose rows are added unless it is terminal."""
        if all(self.finished[number]):
            return ()
        if number not in self.rows:
            self._add_rows(number)
        first, end = self.rows[number]
        return self.successor[self.edge_start[first] : self.edge_start[end]]

    def _add_rows(self, number: int) -> None:
        state, finished = self.names[number], self.finished[number]
        first, rows = len(self.edge_start) - 1, dict[frozenset[Any], int]()
        choice = array("i", [-1]) * self.joint_count
        legal = zip(self.rules.legal_in(state), finished, strict=True)
        for actions in itertools.product(*([0] if done else own for own, done in legal)):
            outcomes = self.rules.outcomes_of(state, actions)
            self._remember(number, actions, outcomes)
            joint = 0
            for action, count in zip(actions, self.rules.action_counts, strict=True):
                joint = joint * count + action
            row = choice[joint] = rows.setdefault(frozenset(outcomes.items()), len(rows))
            if first + row + 1 < len(self.edge_start):
                continue
            for successor, known in outcomes.items():
                self.successor.append(after := self._number(successor))
                if any(finished) and any(np.greater(finished, self.finished[after])):
                    raise InputError(
                        f"From {state!r}, the actions {actions} lead to {successor!r}, where an "
                        "agent that had finished plays again. A finished agent must stay finished."
                    )
                if known is not None:
                    self.probability.append(known[0])
                    self.reward.extend([reward / known[0] for reward in known[1]])
            self.edge_start.append(len(self.successor))
            self._require(len(self.successor), "--max-edges", "edges")
        self.rows[number] = first, first + len(rows)
        self.choice += choice

    def _remember(self, number: int, actions: tuple[int, ...], outcomes: Outcomes) -> None:
        """Keep an even sample of all calls."""
        self.calls += 1
        if len(self.sample) < _REPEATS:
            self.sample.append((number, actions, outcomes))
        elif (place := int(self.rng.random() * self.calls)) < _REPEATS:
            self.sample[place] = number, actions, outcomes

    def _require_pure(self) -> None:
        rules, role = self.rules, "step" if self.rules.step else "successors"
        for number, actions, outcomes in (self.sample * 8)[:_REPEATS]:
            state = self.names[number]
            _require_same(role, (state, actions), outcomes, rules.outcomes_of(state, actions))
        for number in self.rng.sample(range(len(self.names)), min(len(self.names), _REPEATS)):
            state = self.names[number]
            _require_same("labels", (state,), self.labels[number], rules.labels_of(state))
            values = self.quantities[number], rules.quantities_of(state)
            _require_same("quantities", (state,), *values)
            ended = self.finished[number], rules.finished_in(state)
            _require_same(
                "terminal" if rules.terminal and any(map(all, ended)) else "finished",
                (state,),
                *ended,
            )

    def _listing(self, starts: list[int], stop: Monitor | None) -> Listing:
        """The graph, with states in an order that depends on nothing but the states themselves."""
        rules, count = self.rules, len(self.names)
        order = self._order()
        renumber = np.argsort(order).astype(np.int32)
        names = tuple(self.names[old] for old in order)
        finished = np.array(self.finished)[order]

        expanded = renumber[list(self.rows)]
        kind = np.where(finished.all(1), TERMINAL, FRONTIER).astype(np.int8)
        kind[expanded] = EXPANDED
        choice = np.full((count, self.joint_count), -1, np.int32)
        choice[expanded] = np.asarray(self.choice).reshape(-1, self.joint_count)
        row_counts = np.array([end - first for first, end in self.rows.values()], np.int64)
        row_owner = np.repeat(expanded, row_counts)
        rows = np.argsort(row_owner, kind="stable")
        sizes, successor = np.diff(self.edge_start), renumber[np.asarray(self.successor)]
        edges = np.lexsort((successor, np.repeat(np.argsort(rows), sizes)))

        truths = {held: [name in held for name in rules.label_names] for held in set(self.labels)}
        labels = np.array([truths[self.labels[old]] for old in order], bool)
        by_number = np.argsort(renumber[starts])
        weighted, agents = rules.step is not None, len(rules.agents)
        graph = JointGraph(
            agents=rules.agents,
            action_counts=rules.action_counts,
            label_names=rules.label_names,
            states=np.arange(count, dtype=np.int32)[:, None],
            kind=kind,
            labels=labels,
            starts=renumber[starts][by_number],
            start_weights=np.array(list(self.rules.starts.values()))[by_number],
            choice=choice,
            row_start=np.append(0, np.cumsum(np.bincount(row_owner, minlength=count))),
            edge_start=np.append(0, np.cumsum(sizes[rows])),
            successor=successor[edges],
            probability=np.asarray(self.probability)[edges] if weighted else None,
            reward=np.asarray(self.reward).reshape(-1, agents)[edges] if weighted else None,
            max_steps=rules.max_steps,
            names=names,
            stopped_by=stop.formula if stop is not None and FRONTIER in kind else None,
            basis=rules.basis,
            quantity_names=rules.quantity_names,
            quantities=np.array(self.quantities, np.int64)[order] if rules.quantity_names else None,
        )
        success = [
            rules.success_in(name, k == TERMINAL) for name, k in zip(names, kind, strict=True)
        ]
        return Listing(graph, finished, np.array(success, bool) & (kind != FRONTIER))

    def _order(self) -> list[int]:
        spelled = sorted(self.rules.known.by_spelling.items())
        return [self.numbers[state] for _, state in spelled if state in self.numbers]


def _require_same(role: str, given: tuple[Any, ...], first: Any, second: Any) -> None:
    if first != second:
        raise InputError(
            f"{role}({', '.join(map(repr, given))}) gave another answer when it was asked again. "
            "A game's functions must depend on their arguments alone: list every outcome in place "
            "of drawing one, and keep all that changes in the state."
        )
