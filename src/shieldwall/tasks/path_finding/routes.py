"""Where agents start, which cells can be goals, and which moves lead towards each."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from scipy import ndimage

from shieldwall.errors import InputError, LimitError
from shieldwall.kernels import kernel
from shieldwall.tasks.path_finding.movingai import Trip

# The table takes one bit for each goal and cell. Past this many, only some cells are goals.
TABLE_BITS = 2**26
_MAX_LISTED = 1_000_000


class Places(NamedTuple):
    """Cells in the order of their regions, the parts of the map that no path joins."""

    row: np.ndarray
    column: np.ndarray
    region: np.ndarray
    first: np.ndarray  # the number of the first of these places that lies in the same region
    size: np.ndarray  # how many do

    def number(self, cell: tuple[int, int]) -> int:
        return int(np.argmax((self.row == cell[0]) & (self.column == cell[1])))


def _places(chosen: np.ndarray, regions: np.ndarray) -> Places:
    order = np.argsort(regions[chosen], kind="stable")
    row, column, region = (part[order] for part in (*np.nonzero(chosen), regions[chosen]))
    first, count = np.searchsorted(region, region), np.bincount(region)[region]
    return Places(*(part.astype(np.int32) for part in (row, column, region, first, count)))


class Routes:
    """The journeys on one map. Starts and goals are numbers of `cells` and of `goals`."""

    def __init__(
        self, free: np.ndarray, agents: int, trips: Sequence[Trip] | None, *, lifelong: bool
    ) -> None:
        self.free, self.agents, self.lifelong = free, agents, lifelong
        regions, _ = ndimage.label(free)
        # A cell with no free neighbour is nobody's goal or start.
        usable = free & (np.bincount(regions.ravel())[regions] > 1)
        _check_trips(trips or (), regions, usable, lifelong)
        if usable.sum() < agents:
            raise InputError(
                f"agents is {agents}, and the map has {usable.sum()} free cells with a free "
                "neighbour. Lower agents, or choose a larger map."
            )
        chosen = np.zeros_like(free)
        for trip in trips or ():
            chosen[trip.goal] = True
        if lifelong or not trips:
            _add_goals(chosen, usable, regions, max(agents, TABLE_BITS // free.size))
        self.goals = _places(chosen, regions)
        self.cells = _places(np.isin(regions, self.goals.region), regions)
        self._home = np.searchsorted(self.cells.region, self.goals.region).astype(np.int32)
        self.fixed = None
        if trips:
            pairs = [(self.cells.number(t.start), self.goals.number(t.goal)) for t in trips]
            self.fixed = np.array(pairs, np.int32).T
        self._bits = np.stack([self._table(*goal) for goal in zip(*self.goals[:2], strict=True)])

    def _table(self, row: int, column: int) -> np.ndarray:
        """One bit for each cell, which says enough about its distance from this goal.

        The distances of neighbours differ by exactly 1, so their two lowest bits tell which is
        less. With the goal's row + column added, the lowest is that of the cell's row + column.
        """
        levels = _distances(self.free, int(row), int(column)) + row + column
        return np.packbits(levels & 2 > 0, axis=1, bitorder="little")

    def closer(
        self, goal: Any, row: Any, column: Any, next_row: Any, next_column: Any
    ) -> Bool[Array, "..."]:
        """Whether a move to a free neighbouring cell shortens the path to the goal."""
        table = jnp.asarray(self._bits)

        def bit(row: Array, column: Array) -> Array:
            return table[goal, row, column >> 3].astype(jnp.int32) >> (column & 7)

        return (bit(row, column) ^ bit(next_row, next_column) ^ row ^ column) & 1 == 1

    def draw(self, key: Array) -> tuple[Int[Array, " agents"], Int[Array, " agents"]]:
        """Distinct starts and distinct goals, each start in the region of its goal."""
        if self.fixed is not None:
            return jnp.asarray(self.fixed[0]), jnp.asarray(self.fixed[1])
        goal_key, start_key = jax.random.split(key)
        goals = _distinct(goal_key, jnp.zeros(self.agents, jnp.int32), len(self.goals.row))
        first = jnp.asarray(self._home)[goals]
        return _distinct(start_key, first, jnp.asarray(self.cells.size)[first]), goals

    def listed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All that `draw` can give, along a first axis, and their weights."""
        if self.fixed is not None:
            return self.fixed[:1], self.fixed[1:], np.ones(1)
        counts = len(self.cells.row), len(self.goals.row)
        if math.prod(math.perm(count, self.agents) for count in counts) > _MAX_LISTED:
            raise LimitError(
                f"The starts and goals of {self.agents} agents on {counts[0]:,} cells are too "
                f"many to list: the limit is {_MAX_LISTED:,}. Give a scenario, or fewer agents."
            )
        starts, goals = (
            np.array(list(itertools.permutations(range(count), self.agents)), np.int32)
            for count in counts
        )
        fits = (self.goals.region[goals][:, None] == self.cells.region[starts][None]).all(-1)
        of_goals, of_starts = np.nonzero(fits)
        return starts[of_starts], goals[of_goals], 1 / fits.sum(1)[of_goals]


def _check_trips(
    trips: Sequence[Trip], regions: np.ndarray, usable: np.ndarray, lifelong: bool
) -> None:
    seen: dict[tuple[str, tuple[int, int]], int] = {}
    for trip in trips:
        where = f"Line {trip.line} of the scenario"
        if regions[trip.start] != regions[trip.goal] or not usable[trip.start]:
            raise InputError(
                f"{where} has no path from its start to its goal by moves up, down, left and "
                "right. Is it for another map?"
            )
        for end in [("start", trip.start)] + [("goal", trip.goal)] * (not lifelong):
            if seen.setdefault(end, trip.line) != trip.line:
                raise InputError(
                    f"{where} has the same {end[0]} as line {seen[end]}, "
                    "and two agents cannot share a cell."
                )


def _add_goals(chosen: np.ndarray, usable: np.ndarray, regions: np.ndarray, count: int) -> None:
    """Choose `count` cells, always the same, and then a second in each region that has just one."""
    cells = np.random.RandomState(0).permutation(np.flatnonzero(usable))
    chosen.flat[cells[:count]] = True
    for region in np.flatnonzero(np.bincount(regions[chosen]) == 1):
        chosen.flat[np.argmax((regions == region) & ~chosen)] = True


@kernel()
def _distances(free: np.ndarray, row: int, column: int) -> np.ndarray:
    """By breadth-first search; -1 where there is no path."""
    height, width = free.shape
    distances = np.full((height, width), -1, np.int32)
    queue = np.empty((free.size, 2), np.int64)
    distances[row, column], queue[0, 0], queue[0, 1] = 0, row, column
    done, found = 0, 1
    while done < found:
        row, column = queue[done, 0], queue[done, 1]
        done += 1
        for r, c in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if 0 <= r < height and 0 <= c < width and free[r, c] and distances[r, c] < 0:
                distances[r, c] = distances[row, column] + 1
                queue[found, 0], queue[found, 1] = r, c
                found += 1
    return distances


def _distinct(key: Array, first: Int[Array, " agents"], count: Any) -> Int[Array, " agents"]:
    """Evenly drawn distinct numbers, each among `count` from `first`. Ranges are equal or apart.

    Each is drawn as a rank among the numbers that earlier agents leave. Training draws a start at
    every step, and shuffling all cells would cost more than the step does.
    """
    agent = jnp.arange(len(first))
    rivals = (first[:, None] == first[None]) & (agent[:, None] < agent[None])
    ranks = jax.random.randint(key, first.shape, 0, count - rivals.sum(0), jnp.int32)

    def make_room(ranks: Array, i: Array) -> tuple[Array, None]:
        return ranks + ((first == first[i]) & (agent > i) & (ranks >= ranks[i])), None

    return first + jax.lax.scan(make_room, ranks, agent, reverse=True)[0]
