"""The steps of a derived view: all that any true state with the same projection can make.

Few variables are simply tried in full. Otherwise simulation finds most steps, by varying the rows
that showed others, and a SAT solver finds the rest and shows that none is left.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from shieldwall.errors import LimitError
from shieldwall.game.circuit import words
from shieldwall.game.circuit.sat import Solver
from shieldwall.game.circuit.words import Word
from shieldwall.synthesis.views.unknowns import CONFLICTS, Unknowns, bits_of, matches
from shieldwall.synthesis.views.variation import Variation

# The most rows that are tried in full, and the most steps that are searched for.
MAX_TRIED, MAX_SEARCHED = 2**22, 300_000
_MAX_ROUNDS = 2_000
_BATCH, _STATES_AT_ONCE, _WITNESSES_AT_ONCE = 2**13, 32, 8


class Steps(NamedTuple):
    """What a view can reach from its starts. The steps are sorted by source, and then by action.

    Attributes:
        states: [states, projected numbers].
        examples: For each state, a row that projects onto it.
        witnesses: For each step, a row that makes it.
    """

    states: np.ndarray
    examples: np.ndarray
    starts: np.ndarray
    source: np.ndarray
    joint: np.ndarray
    target: np.ndarray
    witnesses: np.ndarray


@dataclass(frozen=True, eq=False)
class Relation:
    """The projection `before` and `after` each `valid` step, with the actions of `agents`.

    `moved` is what becomes of the fields that the projection reads.
    """

    unknowns: Unknowns
    before: Sequence[Word]
    after: Sequence[Word]
    moved: Sequence[Word]
    agents: Sequence[int]
    valid: int

    @cached_property
    def actions(self) -> list[Word]:
        return [self.unknowns.words[self.unknowns.fields + agent] for agent in self.agents]

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(action.high + 1 for action in self.actions)

    @cached_property
    def projected(self) -> list[int]:
        """The fields that the projection reads."""
        return sorted(self.unknowns.read_by(bits_of(self.before)))

    @cached_property
    def _outputs(self) -> list[Word]:
        return [words.flag(self.valid), *self.before, *self.actions, *self.after, *self.moved]

    @cached_property
    def variables(self) -> list[int]:
        return sorted(self.unknowns.read_by(bits_of(self._outputs)))

    @cached_property
    def _past(self) -> tuple[np.ndarray, np.ndarray]:
        """Facts about the last step tell states apart, and change nothing about the next.

        These are the numbers of the projection, and the variables, that are only such facts.
        """
        unknowns = self.unknowns
        mattering = unknowns.read_by([self.valid, *bits_of([*self.actions, *self.after])])
        reads = [unknowns.read_by(word.bits) for word in self.before]
        while tied := [read for read in reads if read & mattering and not read <= mattering]:
            mattering = mattering.union(*tied)
        past = np.array([not read & mattering for read in reads])
        own = {v for read in reads for v in read - mattering}
        return past, np.isin(self.variables, list(own))

    @property
    def idle(self) -> np.ndarray:
        return self._past[1]

    @cached_property
    def present(self) -> np.ndarray:
        """The places of the numbers that matter to the next step."""
        return np.flatnonzero(~self._past[0])

    def kind(self, codes: np.ndarray) -> np.ndarray:
        """One code for all states that have the same steps."""
        return self.code(np.where(self._past[0], self._spans[0], self.decoded(codes)))

    @cached_property
    def shape(self) -> tuple[Any, ...]:
        """Views with the same shape have the same steps, and the same rows show them."""
        parts = len(self.before), len(self.agents), *map(self.variables.index, self.projected)
        return parts, self.unknowns.shape(self._outputs, self.variables)

    @cached_property
    def _run(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.unknowns.simulator(self._outputs, self.variables)

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Whether each row is valid, its three codes, and the row that it leads to."""
        sizes = np.cumsum([1, len(self.before), len(self.agents), len(self.after)])
        valid, before, actions, after, moved = np.split(self._run(rows), sizes, axis=1)
        following = rows.copy()
        following[:, np.searchsorted(self.variables, self.projected)] = moved
        joint = np.ravel_multi_index(tuple(actions.T), self.counts)
        codes = np.column_stack([self.code(before), joint, self.code(after)])
        return valid[:, 0] == 1, codes, following

    @cached_property
    def _spans(self) -> tuple[np.ndarray, tuple[int, ...]]:
        pairs = list(zip(self.before, self.after, strict=True))
        low = [min(a.low, b.low) for a, b in pairs]
        sizes = [max(a.high, b.high) + 1 - least for (a, b), least in zip(pairs, low, strict=True)]
        if math.prod(sizes) >= 2**62:
            raise LimitError("Its projection has too many values. Leave fields out, or clip them.")
        return np.array(low), tuple(sizes)

    def code(self, states: np.ndarray) -> np.ndarray:
        # Only an invalid row can give a number outside its word's range.
        low, sizes = self._spans
        return np.ravel_multi_index(tuple((states - low).T), sizes, mode="clip")

    def decoded(self, codes: np.ndarray) -> np.ndarray:
        low, sizes = self._spans
        return np.column_stack(np.unravel_index(codes, sizes)) + low

    def rows_of(self, states: np.ndarray) -> np.ndarray:
        """Rows with the fields of these true states, and the least of everything else."""
        rows = np.tile(self.unknowns.bounds(self.variables)[0], (len(states), 1))
        fields = [v for v in self.variables if v < self.unknowns.fields]
        rows[:, : len(fields)] = states[:, fields]
        return rows

    def steps(self, starts: np.ndarray, tick: Callable[[], object]) -> Steps:
        """`starts` are rows."""
        found = _Found(self, starts)
        low, high = self.unknowns.bounds(self.variables)
        sizes = np.where(self.idle, 1, high - low + 1).tolist()
        if (count := math.prod(sizes)) > MAX_TRIED:
            return _Search(self, found, tick).steps()
        numbers = (np.arange(at, min(at + 2**16, count)) for at in range(0, count, 2**16))
        found.add(np.column_stack(np.unravel_index(part, sizes)) + low for part in numbers)
        return found.steps()


def rows_in(unknowns: Unknowns, variables: Iterable[int]) -> int:
    return math.prod(unknowns.words[v].high + 1 - unknowns.words[v].low for v in variables)


def _firsts(codes: np.ndarray) -> np.ndarray:
    """Where each distinct step first stands, in the order of the steps."""
    order = np.lexsort(codes.T[::-1])
    return order[np.append(True, np.diff(codes[order], axis=0).any(axis=1))[: len(order)]]


class _Found:
    """The steps seen so far, from any kind of state: their codes, rows, and the rows after them."""

    def __init__(self, relation: Relation, starts: np.ndarray) -> None:
        self.relation, self.starts = relation, starts
        self._start_codes = relation.outcomes(starts)[1][:, 0]
        self.codes = np.zeros((0, 3), np.int64)
        self.rows = self.following = starts[:0].astype(np.int32)

    def add(self, batches: Iterator[np.ndarray] | Sequence[np.ndarray]) -> None:
        """New steps go to the end."""
        parts = [(self.codes, self.rows, self.following)]
        for rows in batches:
            valid, codes, following = self.relation.outcomes(rows)
            codes[:, 0] = self.relation.kind(codes[:, 0])
            kept = np.flatnonzero(valid)[_firsts(codes[valid])]
            parts.append((codes[kept], *(a[kept].astype(np.int32) for a in (rows, following))))
        joined = list(map(np.concatenate, zip(*parts, strict=True)))
        kept = np.sort(_firsts(joined[0]))
        self.codes, self.rows, self.following = (array[kept] for array in joined)

    def reached(self) -> np.ndarray:
        """bool [steps]: those that a start leads to."""
        targets = self.relation.kind(np.append(self.codes[:, 2], self._start_codes))
        ends = np.append(self.codes[:, 0], targets)
        distinct, number = np.unique(ends, return_inverse=True)
        source, target = np.split(number, [len(self.codes)])
        root = len(distinct)
        links = np.ones(len(target), bool), (np.pad(source, (0, len(self.starts))), target)
        links[1][0][len(source) :] = root
        graph = coo_array(links, shape=(root + 1, root + 1)).tocsr()
        return np.isin(source, breadth_first_order(graph, root, return_predecessors=False))

    def steps(self) -> Steps:
        kept = np.flatnonzero(self.reached())
        kept = kept[_firsts(self.codes[kept])]
        kind, joint, target = self.codes[kept].T
        codes, first = np.unique(np.append(self._start_codes, target), return_index=True)
        examples = np.concatenate([self.starts, self.following[kept]])[first]
        kinds = self.relation.kind(codes)
        begin, end = (np.searchsorted(kind, kinds, side) for side in ("left", "right"))
        source = np.repeat(np.arange(len(codes)), end - begin)
        step = np.arange(len(source)) + (end - np.cumsum(end - begin))[source]
        return Steps(
            self.relation.decoded(codes),
            examples.astype(np.int32),
            np.searchsorted(codes, np.unique(self._start_codes)),
            source,
            joint[step],
            np.searchsorted(codes, target[step]),
            np.where(self.relation.idle, examples[source], self.rows[kept[step]]).astype(np.int32),
        )


class _Search:
    def __init__(self, relation: Relation, found: _Found, tick: Callable[[], object]) -> None:
        self.relation, self.found, self.tick = relation, found, tick
        self.rng, unknowns = np.random.default_rng(0), relation.unknowns
        self.variation = Variation(unknowns, relation.variables, relation.agents, self.rng)
        self.solver = Solver(unknowns.circuit, tick=tick)
        self.solver.require(relation.valid)
        self.live, self.rounds = np.zeros(0, bool), 0
        self.closed: set[int] = set()
        c, counts = unknowns.circuit, relation.counts

        def state(numbers: Sequence[Word], places: Any) -> Callable[[Any], int]:
            read = [numbers[place] for place in places]
            return cache(lambda code: matches(c, read, relation.decoded(code)[0, places].tolist()))

        def action(joint: Any) -> int:
            return matches(c, relation.actions, map(int, np.unravel_index(joint, counts)))

        every = np.arange(len(relation.after))
        before, after = state(relation.before, relation.present), state(relation.after, every)
        self.tests: tuple[Callable[[Any], int], ...] = before, cache(action), after

    def steps(self) -> Steps:
        seeds = self.found.starts
        while len(seeds):
            self.found.add([seeds])
            # A round of simulation costs about as much as a few answers of the solver.
            while len(new := self._simulate(seeds)) > _WITNESSES_AT_ONCE // 2:
                seeds = np.concatenate([self.found.rows[new], self.found.following[new]])
            seeds = self._missing()
        return self.found.steps()

    def _simulate(self, seeds: np.ndarray) -> np.ndarray:
        """Tries variations of `seeds` and of older rows. Gives the steps that are newly reached."""
        found, rng = self.found, self.rng
        self.tick()
        self.rounds += 1
        old = np.flatnonzero(self.live)
        if len(old) > MAX_SEARCHED or len(found.codes) > 4 * MAX_SEARCHED:
            raise LimitError(f"It has more than {MAX_SEARCHED:,} steps. Project onto less.")
        if self.rounds > _MAX_ROUNDS:
            raise LimitError(f"Its steps were not all found in {_MAX_ROUNDS:,} rounds.")
        # Steps that were found late are rare, and so make the better parents.
        old = old[(len(old) * rng.random(_BATCH // 2 * bool(len(old))) ** 0.5).astype(int)]
        pool = np.concatenate([seeds, found.rows[old], found.following[old[::4]]])
        found.add([self.variation(seeds, pool, _BATCH)])
        live = found.reached()
        new = np.flatnonzero(live & ~np.pad(self.live, (0, len(live) - len(self.live))))
        self.live = live
        for codes in found.codes[new].tolist():
            self._block(codes)
        return new

    def _block(self, codes: Sequence[int]) -> None:
        self.solver.add(test(code) ^ 1 for test, code in zip(self.tests, codes, strict=True))

    def _missing(self) -> np.ndarray:
        """Rows that make steps which are not known yet; none only if all are known."""
        relation = self.relation
        rows: list[list[int]] = []
        c, numbers = relation.unknowns.circuit, relation.unknowns.words
        reached = np.unique(relation.kind(relation.code(self.found.steps().states))).tolist()
        waiting = [code for code in reached if code not in self.closed]
        for at in range(0, len(waiting), _STATES_AT_ONCE):
            group = waiting[at : at + _STATES_AT_ONCE]
            while group and len(rows) < _WITNESSES_AT_ONCE:
                model = self.solver.solve([c.any(map(self.tests[0], group))], CONFLICTS)
                if model is None:
                    self.closed.update(group)
                    break
                rows.append([model.number(numbers[v]) for v in relation.variables])
                # Witnesses from other states teach the simulation more.
                group = [code for code in group if not model.holds(self.tests[0](code))]
        return np.array(rows, np.int64)
