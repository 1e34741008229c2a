"""Exact exploration of a game into its joint graph."""

import math
from typing import Any

import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.game.game import Game
from shieldwall.game.joint_graph import (
    EXPANDED,
    FRONTIER,
    TERMINAL,
    JointGraph,
    joint_actions,
    joint_count,
    valuation,
)
from shieldwall.game.quantities import Gauge
from shieldwall.game.sampling import weighted_starts
from shieldwall.graph import interning
from shieldwall.graph.expansion import expansion_of
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.ending import lenient
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.progress import progress

_FAULTS = {
    interning.OUT_OF_BOUNDS: "can lead outside the game's bounds, or has a negative weight"
    " or one of 2^31 and more",
    interning.NO_OUTCOME: "has no outcome of positive weight",
    interning.NO_ACTION: "is not legal, nor is any other",
}

# After this many steps, a shortcut for states without chance repays its compilation.
_LONG_SEARCH = 2**22


def explore(
    game: Game[Any], *, stop: Monitor | None = None, limits: Limits = DEFAULT_LIMITS
) -> JointGraph:
    """Every state that the game can reach, with all its edges.

    With `stop`, a state whose labels violate that formula whatever came before is left on the
    frontier. Raises `LimitError` as soon as the graph is seen to pass `limits`.
    """
    if hasattr(game, "listed_graph"):
        return game.listed_graph(stop, limits)
    return Explorer(game, stop, limits).graph()


class Explorer:
    """A search that can go on past its frontier later."""

    def __init__(self, game: Game[Any], stop: Monitor | None, limits: Limits) -> None:
        stop = stop and lenient(stop)
        self.game, self.stop, self.limits = game, stop, limits
        _refuse_if_hopeless(game, limits, whole=stop is None or not game.finite)
        self._actions = joint_count(game.action_counts)
        self._joint = joint_actions(game.action_counts)
        self._rules = expansion_of(game)
        self._states = interning.KeySet(self._rules.packing.words)
        self._labels = np.empty((0, len(game.label_names)), bool)
        self._gauge = Gauge(game)
        self._quantities = np.empty((0, len(game.quantity_names)), np.int64)
        self._kind = np.empty(0, np.int8)
        self._described = 0
        # Rows are kept once for each core: the part of a state that the rules read.
        self._cores = interning.KeySet(self._rules.packing.words)
        self._core_of = np.empty(0, np.int32)
        self._taken = self._with_chance = 0
        self._put_off = np.empty(0, np.int64)  # cores that the shortcut could not expand
        self._place_of = np.empty(0, np.int32)  # of each core, among the expanded ones
        self._expanded = 0
        self._choice = np.empty((0, self._actions), np.int32)
        self._row_start, self._edge_start = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._edges = self._new_edges(0)
        self._add_starts()

    def _add_starts(self) -> None:
        fields, weights = weighted_starts(self.game)
        keys = self._rules.packing.pack(fields.astype(np.int64).T)
        numbers = self._states.add(np.stack(keys, axis=1))
        self._start_weights = np.bincount(numbers, weights) / weights.sum()

    def past(self, frontier: np.ndarray) -> JointGraph:
        """The graph with these frontier states expanded after all. States keep their numbers."""
        if not self._described:
            self.graph()
        self._kind[frontier] = EXPANDED
        self._queue(frontier)
        return self.graph()

    def graph(self) -> JointGraph:
        with progress("Exploring") as report:
            while self._described < self._states.count or self._expanded < self._cores.count:
                self._check_limits()
                self._advance()
                report(self._states.count)
        return self._assemble()

    def _advance(self) -> None:
        rules, waiting = self._rules, self._cores.count - self._taken
        shortcut = (
            self._taken * rules.steps >= _LONG_SEARCH
            and self._with_chance < self._taken // 4
            and rules.first_batch > rules.expand_batch
        )
        batch = rules.first_batch if shortcut else rules.expand_batch
        if waiting < batch and self._described < self._states.count:
            self._describe()
        elif not waiting or len(self._put_off) >= rules.expand_batch:
            cores, self._put_off = np.split(self._put_off, [rules.expand_batch])
            self._add_rows(rules.expand(self._cores.keys[cores]), cores, np.arange(len(cores)))
        else:
            cores = self._taken + np.arange(min(waiting, batch))
            if shortcut:
                results, chance = rules.expand_first(self._cores.keys[cores])
                self._put_off = np.append(self._put_off, cores[chance])
                self._add_rows(results, cores[~chance], np.flatnonzero(~chance))
            else:
                results = rules.expand(self._cores.keys[cores])
                chance = np.any(results[2][:, 1:, : len(cores)], axis=(0, 1))
                self._add_rows(results, cores, np.arange(len(cores)))
            self._taken += len(cores)
            self._with_chance += int(chance.sum())

    def _check_limits(self, edges: int = 0) -> None:
        states, limits = self._states.count, self.limits
        if states > limits.max_states:
            raise LimitError(
                f"The graph has more than {limits.max_states:,} states. "
                "Choose a smaller instance, or raise --max-states."
            )
        labels, quantities = self._labels.shape[1], self._quantities.shape[1]
        if states * (labels + 8 * quantities) > 16 * limits.max_edges:
            raise LimitError(
                f"The graph has over {states:,} states of {labels:,} labels "
                f"{f'and {quantities:,} quantities ' if quantities else ''}each, "
                "too many to keep. Choose a smaller instance, or raise --max-edges."
            )
        edges = max(edges, self._edge_start[self._row_start[self._expanded]])
        if max(states * self._actions, edges) > limits.max_edges:
            raise LimitError(
                f"The graph has more than {limits.max_edges:,} edges ({states:,} states so far, "
                f"of {self._actions:,} joint actions each). "
                "Choose a smaller instance, or raise --max-edges."
            )

    def _describe(self) -> None:
        batch, begin = self._rules.describe_batch, self._described
        end = self._described = min(begin + batch, self._states.count)
        labels, terminal = self._rules.describe(self._states.keys[begin:end])
        self._labels, self._quantities, self._kind, self._core_of = (
            _grown(a, end) for a in (self._labels, self._quantities, self._kind, self._core_of)
        )
        self._labels[begin:end] = labels
        game, quantities = self.game, self._quantities[begin:end]
        if game.quantity_names:
            fields = self._rules.packing.unpack(self._states.keys[begin:end].T)
            quantities[:] = self._gauge(np.stack(fields, axis=1))
        kind = self._kind[begin:end]
        kind[:] = EXPANDED
        if self.stop is not None:
            facts = game.label_names, labels, game.quantity_names, quantities
            after = self.stop.table(valuation(self.stop.labels, *facts))
            kind[(after == REJECT).all(axis=0)] = FRONTIER
        kind[terminal] = TERMINAL
        self._core_of[begin:end] = -1
        self._queue(begin + np.flatnonzero(kind == EXPANDED))

    def _queue(self, states: np.ndarray) -> None:
        self._core_of[states] = self._cores.add(self._states.keys[states] & self._rules.read_bits)

    def _add_rows(
        self, results: tuple[np.ndarray, ...], cores: np.ndarray, columns: np.ndarray
    ) -> None:
        """Store the rows of `cores`, which lie in these columns of `results`."""
        begin, end = self._expanded, self._expanded + len(cores)
        self._place_of = _grown(self._place_of, self._cores.count)
        self._place_of[cores] = np.arange(begin, end)
        rows, most = self._row_start[begin], len(cores) * math.prod(results[2].shape[:2])
        edges = self._edge_start[rows]
        self._states.reserve(most)
        self._choice = _grown(self._choice, end)
        self._row_start = _grown(self._row_start, end + 1)
        self._edge_start = _grown(self._edge_start, rows + most + 1)
        self._edges = tuple(_grown(array, edges + most) for array in self._edges)
        self._states.count, fault, state, joint = interning.add_rows(
            *results,
            columns,
            self._joint,
            self._states.keys,
            self._states.slots,
            self._states.count,
            self._choice[begin:end],
            self._row_start[begin:],
            self._edge_start,
            *self._edges,
        )
        if fault:
            fields = np.array(self._rules.packing.unpack(self._cores.keys[cores[state]]))
            shown = Game.draw_text(self.game, self.game.unflatten(fields))
            # A game that is not finite outgrows any bounds once it is followed past violations.
            error = InputError if self.game.finite else LimitError
            actions = tuple(self._joint[joint].tolist())
            raise error(f"In the state {shown}, the joint action {actions} {_FAULTS[fault]}.")
        self._expanded = end

    def _new_edges(self, count: int) -> tuple[np.ndarray, ...]:
        rewards = np.empty((count, len(self.game.agents)), np.float32)
        return np.empty(count, np.int32), np.empty(count), rewards

    def _assemble(self) -> JointGraph:
        count, game = self._states.count, self.game
        core = np.append(self._place_of[: self._expanded], np.int32(-1))[self._core_of[:count]]
        starts = self._row_start[: self._expanded + 1]
        # The appended entries serve the states without a core, whose number is -1.
        row_start = np.append(0, np.cumsum(np.append(np.diff(starts), 0)[core]))
        edge_count = int(np.append(np.diff(self._edge_start[starts]), 0)[core].sum())
        self._check_limits(edge_count)
        edge_start, edges = np.empty(row_start[-1] + 1, np.int64), self._new_edges(edge_count)
        interning.copy_rows(core, starts, self._edge_start, self._edges, edge_start, edges)
        if not np.isfinite(edges[2]).all():
            raise InputError("A reward of the game is infinite or not a number.")
        self._choice = _grown(self._choice, self._expanded + 1)
        self._choice[self._expanded] = -1
        low, high = game.field_bounds
        small = np.min_scalar_type(-int(max(-low.min(), high.max(), 0)) - 1)
        fields = self._rules.packing.unpack(self._states.keys[:count].T)
        return JointGraph(
            agents=tuple(game.agents),
            action_counts=tuple(map(int, game.action_counts)),
            label_names=game.label_names,
            states=np.stack([field.astype(small) for field in fields], axis=1),
            kind=self._kind[:count].copy(),
            labels=self._labels[:count].copy(),
            starts=np.arange(len(self._start_weights), dtype=np.int32),
            start_weights=self._start_weights,
            choice=self._choice[: self._expanded + 1][core],
            row_start=row_start,
            edge_start=edge_start,
            successor=edges[0],
            probability=edges[1],
            reward=edges[2],
            max_steps=game.max_steps,
            stopped_by=None if self.stop is None else self.stop.formula,
            quantity_names=game.quantity_names,
            quantities=self._quantities[:count].copy() if game.quantity_names else None,
        )


def _refuse_if_hopeless(game: Game[Any], limits: Limits, *, whole: bool) -> None:
    """What can be told before anything is compiled."""
    actions, outcomes = math.prod(map(int, game.action_counts)), game.chance_count()
    states = game.rough_states // 10 if whole else 0
    if states > limits.max_states or states * actions > limits.max_edges:
        raise LimitError(
            f"The graph is too large to list: it has some 10^{len(str(game.rough_states)) - 1} "
            f"states, of {actions:,} joint actions each. Choose a smaller instance, or raise "
            f"--max-states ({limits.max_states:,}) and --max-edges ({limits.max_edges:,})."
        )
    if joint_count(game.action_counts) * outcomes > max(2**20, limits.max_edges // 32):
        raise LimitError(
            f"The graph is too large to list: each state has {actions:,} joint actions with "
            f"{outcomes:,} outcomes each. That needs --max-edges {32 * actions * outcomes:,} or "
            f"more, and the limit is {limits.max_edges:,}."
        )


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    """`array`, or a longer copy if it has fewer than `size` entries. Unused pages cost nothing."""
    if size <= len(array):
        return array
    grown = np.empty((4 * size, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
