"""Choosing the bans that rule out some violations and forbid the least.

Candidates are grown around one violation at a time, test by test, as rule learners do (Clark and
Niblett's CN2). Choosing among them is a weighted set cover, which is solved as an integer program.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

# A column, with its least and greatest value.
Range = tuple[int, float, float]

MAX_TESTS = 4
_BEAM, _MAX_SEEDS, _MAX_NODES, _MAX_REPAIRS = 3, 600, 100, 30
# Past this many candidates the cover is rounded; past this many entries, never solved exactly.
_MAX_EXACT, _MAX_ENTRIES, _DEARER = 300, 100_000, 4
# A further test has to pay for itself, or bans would fit the accidents of a sample: it must spare
# this share of what the ban forbids, and this share of all uses of an action.
_SPARED, _SPARED_OF_ALL = 0.15, 0.001


class Ban(NamedTuple):
    """The action is forbidden where all these columns are within their ranges."""

    action: int
    ranges: tuple[Range, ...]

    def bites(self, rows: np.ndarray) -> np.ndarray:
        hit = np.ones(rows.shape[:-1], bool)
        for column, low, high in self.ranges:
            hit &= (rows[..., column] >= low) & (rows[..., column] <= high)
        return hit


class Blame(NamedTuple):
    """Choices that led to violations. Of those with one number, at least one must be banned.

    A row is what an agent goes by: its observation, its legal actions as 0 and 1, and its index.
    """

    rows: np.ndarray
    actions: np.ndarray
    numbers: np.ndarray

    def joined(self, other: "Blame") -> "Blame":
        later = other._replace(numbers=other.numbers + self.numbers.max(initial=-1) + 1)
        return Blame(*map(np.concatenate, zip(self, later, strict=True)))


def legal_in(rows: np.ndarray, actions: int) -> np.ndarray:
    return rows[..., -1 - actions : -1] > 0


def allowed(bans: Sequence[Ban], rows: np.ndarray, actions: int) -> np.ndarray:
    """bool [..., actions]."""
    masks = legal_in(rows, actions)
    for ban in bans:
        masks[..., ban.action] &= ~ban.bites(rows)
    return masks


def _packed(truth: np.ndarray) -> np.ndarray:
    return np.packbits(np.pad(truth, (0, -len(truth) % 64))).view(np.uint64)


def _count(sets: np.ndarray) -> np.ndarray:
    return np.bitwise_count(sets).sum(axis=-1, dtype=np.int64)


class _Candidates:
    """Bans with their costs. A set of rows is packed bits: the blamed ones, then those of play."""

    def __init__(
        self, blame: Blame, play: np.ndarray, columns: Collection[int], actions: int
    ) -> None:
        self.blame, self.columns, self.legal = blame, columns, legal_in(play, actions)
        self.costs: dict[Ban, float] = {}
        self._values = np.ascontiguousarray(blame.rows.T), np.ascontiguousarray(play.T)
        self._split, self._sets = -(-len(blame.rows) // 64), dict[Range, np.ndarray]()
        self._uses = self.legal.sum() / actions

    def _set(self, test: Range) -> np.ndarray:
        if test not in self._sets:
            column, low, high = test
            parts = ((rows[column] >= low) & (rows[column] <= high) for rows in self._values)
            self._sets[test] = np.concatenate(list(map(_packed, parts)))
        return self._sets[test]

    def _cost(self, bitten: np.ndarray, size: np.ndarray | float) -> np.ndarray:
        return bitten / self._uses * (1 + _SPARED * size) + _SPARED_OF_ALL * (1 + size)

    def add(self, ban: Ban) -> None:
        sets = [self._set(test)[self._split :] for test in ban.ranges]
        bitten = _count(np.bitwise_and.reduce([_packed(self.legal[:, ban.action]), *sets]))
        self.costs[ban] = float(self._cost(bitten, sum(map(_size, ban.ranges))))

    def grow(self, seed: int, wanted: np.ndarray) -> tuple[float, Ban]:
        """Adds bans of one blamed choice. The best bans the most `wanted` ones for its cost."""
        row, action = self.blame.rows[seed].tolist(), int(self.blame.actions[seed])
        tests = [(column, row[column], row[column]) for column in self.columns]
        for column, value, _ in [test for test in tests if test[0] < len(row) - 1]:
            tests += (column, -math.inf, value), (column, value, math.inf)
        parts = wanted & (self.blame.actions == action), self.legal[:, action]
        every = np.concatenate(list(map(_packed, parts)))
        sets = np.array(list(map(self._set, tests)), np.uint64).reshape(len(tests), len(every))
        sizes, split = np.array(list(map(_size, tests))), self._split
        self.add(plain := Ban(action, ()))
        best, beam = (_count(every[:split]) / self.costs[plain], plain), [(plain, every)]
        for _ in range(MAX_TESTS):
            longer = {}
            for ban, inside in beam:
                narrower, size = sets & inside, sizes + sum(map(_size, ban.ranges))
                bitten = _count(narrower[:, split:])
                worth = _count(narrower[:, :split]) / self._cost(bitten, size)
                useful = np.flatnonzero((narrower != inside).any(axis=1))
                for k in useful[np.argsort(-worth[useful], kind="stable")[:_BEAM]]:
                    grown = Ban(action, tuple(sorted([*ban.ranges, tests[k]])))
                    longer[grown] = worth[k], narrower[k]
            kept = sorted(longer, key=lambda ban: -longer[ban][0])[:_BEAM]
            for ban in kept:
                self.add(ban)
                best = max(best, (longer[ban][0], ban), key=lambda pair: pair[0])
            beam = [(ban, longer[ban][1]) for ban in kept]
        return best

    def narrow(self, ban: Ban, spared: np.ndarray) -> None:
        """Adds bans that rule out as much with one more test, and spare some of these rows."""
        blame = self.blame
        rows = blame.rows[(blame.actions == ban.action) & ban.bites(blame.rows)]
        for column in self.columns if len(rows) else ():
            low, high = float(rows[:, column].min()), float(rows[:, column].max())
            for test in (column, low, math.inf), (column, -math.inf, high):
                narrower = Ban(ban.action, tuple(sorted([*ban.ranges, test])))
                if column < rows.shape[1] - 1 and not narrower.bites(spared).all():
                    self.add(narrower)

    def hits(self, ban: Ban) -> np.ndarray:
        """The numbers of the violations that it rules out."""
        blame = self.blame
        return blame.numbers[(blame.actions == ban.action) & ban.bites(self._values[0].T)]


def _size(test: Range) -> float:
    """A range with one end is likelier to hold beyond the sample."""
    return 1.0 if math.isinf(test[2] - test[1]) else 1.25


def choose_bans(
    blame: Blame, play: np.ndarray, columns: Collection[int], actions: int, earlier: Sequence[Ban]
) -> list[Ban] | None:
    """Bans over these columns that leave an action in every row of `play`, if any are found.

    Their cost is how often they bite in `play`.
    """
    if not len(blame.rows):
        return []
    candidates = _Candidates(blame, play, columns, actions)
    for ban in earlier:
        if all(column in columns for column, _, _ in ban.ranges):
            candidates.add(ban)
    pending = np.zeros(blame.numbers.max() + 1, bool)
    pending[blame.numbers] = True
    for _ in range(_MAX_SEEDS):
        if not pending.any():
            break
        seeds, wanted = np.flatnonzero(blame.numbers == pending.argmax()), pending[blame.numbers]
        grown = [candidates.grow(seed, wanted) for seed in seeds[-16:]]
        pending[candidates.hits(max(grown, key=lambda pair: pair[0])[1])] = False
    if pending.any():
        return None
    rows = np.concatenate([blame.rows, play])
    stranded = rows[:0]
    for _ in range(_MAX_REPAIRS):
        if (chosen := _cover(candidates, stranded, actions)) is None:
            return None
        empty = rows[~allowed(chosen, rows, actions).any(axis=1)]
        if not len(empty):
            return sorted(chosen)
        stranded = np.concatenate([stranded, empty[:: -(-len(empty) // 8)]])
        for ban in chosen:
            candidates.narrow(ban, stranded[ban.bites(stranded)])
    return None


def _cover(candidates: _Candidates, stranded: np.ndarray, actions: int) -> list[Ban] | None:
    """Cheap bans against every violation, which leave an action in the rows `stranded`."""
    bans, costs = list(candidates.costs), np.array(list(candidates.costs.values()))
    hits = np.zeros((len(bans), candidates.blame.numbers.max() + 1), bool)
    for row, ban in zip(hits, bans, strict=True):
        row[candidates.hits(ban)] = True
    packed = np.ascontiguousarray(np.packbits(hits, axis=0).T[hits.any(axis=0)])
    packed = packed[np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]]
    demands = sparse.csr_array(np.unpackbits(packed, axis=1, count=len(bans)))
    if len(bans) > _MAX_EXACT and not len(stranded):
        # A ban is dropped if what it rules out can be had from others at a far lower rate.
        rates = costs / np.maximum(hits.sum(axis=1), 1)
        rates[plain := [k for k, ban in enumerate(bans) if not ban.ranges]] = np.inf
        best = np.minimum.reduceat(rates[demands.indices], demands.indptr[:-1])
        demand, offer = demands.nonzero()
        kept = np.union1d(offer[rates[offer] <= _DEARER * best[demand]], plain).astype(int)
        return [bans[k] for k in kept[_rounded(costs[kept], demands[:, kept])]]
    if demands.nnz > _MAX_ENTRIES:
        return None
    return _cheapest(bans, costs, demands, stranded, actions)


def _rounded(costs: np.ndarray, demands: sparse.csr_array) -> list[int]:
    """A cover that follows the linear relaxation greedily, and has nothing to spare."""
    relaxed = optimize.linprog(
        costs, -demands.astype(float), -np.ones(demands.shape[0]), bounds=(0, 1)
    )
    prices, meets = (
        np.where(relaxed.x > 0, costs * (1.01 - relaxed.x), np.inf),
        sparse.csr_array(demands.T, dtype=np.int32),
    )
    chosen, met = [], np.zeros(demands.shape[0], np.int32)
    while not met.all():
        chosen.append(int(np.argmax(meets @ (met == 0) / prices)))
        met[meets[chosen[-1:]].indices] += 1
    for k in sorted(chosen, key=lambda k: -costs[k]):
        if (met[own := meets[[k]].indices] > 1).all():
            met[own] -= 1
            chosen.remove(k)
    return chosen


def _cheapest(
    bans: Sequence[Ban],
    costs: np.ndarray,
    demands: sparse.csr_array,
    rows: np.ndarray,
    actions: int,
) -> list[Ban] | None:
    """A ban of each demand. One more variable for each of the `rows` and action says it is left."""
    count, legal = len(bans), legal_in(rows, actions)
    clashes = [
        (k, count + row * actions + ban.action)
        for k, ban in enumerate(bans)
        for row in np.flatnonzero(ban.bites(rows))
    ]
    places = np.repeat(np.arange(len(clashes)), 2), np.array(clashes, int).ravel()
    apart = sparse.coo_array((np.ones(len(places[0])), places), (len(clashes), count + legal.size))
    left = sparse.kron(sparse.eye_array(len(rows)), np.ones((1, actions)))
    result = optimize.milp(
        np.append(costs / _SPARED_OF_ALL, np.zeros(legal.size)),
        integrality=1,
        bounds=optimize.Bounds(0, np.append(np.ones(count), legal)),
        constraints=[
            optimize.LinearConstraint(sparse.block_diag([demands, left]), lb=1),
            optimize.LinearConstraint(apart, ub=1),
        ],
        # Work is limited in nodes, not in seconds, so that every machine finds the same bans.
        options={"node_limit": _MAX_NODES, "mip_rel_gap": 0.02},
    )
    if result.x is None:
        return None
    return [bans[k] for k in np.flatnonzero(result.x[:count] > 0.5).tolist()]
