"""Guessing facts that hold in play and rule out a witness. Whether they are true is proved later.

This follows Houdini (Flanagan and Leino, 2001), except that a guess is made only when a witness
calls for it, and that one which fails is widened before it is dropped.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np

from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.gates import TRUE, Circuit
from shieldwall.game.circuit.sat import Model
from shieldwall.game.circuit.words import Word
from shieldwall.prove.system import Claim, Role, System, open_bits, rewired

# The most values that a fact may list.
MAX_ROWS = 4096


class _Form(NamedTuple):
    """A function of one variable or two, on arrays and on words."""

    numbers: Callable[..., np.ndarray]
    word: Callable[..., Word]


_PARITY = _Form(lambda a: a & 1, lambda c, a: words.wrapped(a, 1, False))
_RELATIONS = (
    _Form(np.equal, lambda c, a, b: words.flag(words.equal(c, a, b))),
    _Form(np.less, lambda c, a, b: words.flag(words.less(c, a, b))),
    _Form(np.greater, lambda c, a, b: words.flag(words.less(c, b, a))),
    _Form(np.subtract, words.subtract),
    _Form(np.add, words.add),
)


def _beyond(bound: int, above: bool) -> _Form:
    def word(c: Circuit, a: Word) -> Word:
        pair = (words.constant(bound), a) if above else (a, words.constant(bound))
        return words.flag(words.less(c, *pair))

    return _Form(lambda a: a > bound if above else a < bound, word)


@dataclass(eq=False)
class Fact:
    """Some functions of the variables, the `features`, only ever take the values of `rows`.

    Attributes:
        settled: Whether the second half of play added no row, so that it is likely true as it is.
    """

    system: System
    key: Any
    features: list[Word]
    rows: np.ndarray
    settled: bool

    @cached_property
    def claim(self) -> Claim:
        body = tables.member(self.system.circuit, self.features, self.rows)
        return Claim(Role.LEMMA, body, "a fact that held in play fails", subject=self)

    def widened(self, values: np.ndarray) -> "Fact":
        """The fact that also holds where the variables have these values."""
        inputs = words.assign(self.system.variables, values[None])
        row = words.simulate(self.system.circuit, self.features, inputs)
        return Fact(self.system, self.key, self.features, np.vstack([self.rows, row]), False)


class Guesser:
    """`tried` holds the keys of the facts that are not to be guessed again."""

    def __init__(self, system: System, seen: np.ndarray) -> None:
        self._system = system
        self._seen = np.asfortranarray(seen[np.sort(np.unique(seen, axis=0, return_index=True)[1])])
        self._early = len(np.unique(seen[: len(seen) // 2 + 1], axis=0))
        self._shuffled = np.asfortranarray(np.random.default_rng(0).permuted(self._seen, axis=0))
        self._made: dict[Any, Fact | None] = {}
        self.tried: set[Any] = set()

    def against(self, model: Model, fault: int, scopes: Sequence[Sequence[int]]) -> Iterator[Fact]:
        """Facts that fail in the model, simple ones first. `scopes` list variables to try."""
        values = np.array(list(map(model.number, self._system.variables)))
        guesses = [self._circles(), self._single(values, scopes[0]), self._idle(fault)]
        guesses += [self._pairs(values, scopes[0]), self._single(values, scopes[1])]
        guesses += [self._pairs(values, scopes[1])]
        for guess in (*guesses, map(self._joint, map(tuple, scopes))):
            for fact in guess:
                if fact and fact.key not in self.tried and not model.holds(fact.claim.body):
                    yield fact

    def _fact(self, key: Any, make: Callable[[], tuple[list[Word], np.ndarray]]) -> Fact | None:
        if key not in self._made:
            features, numbers = make()
            rows, first = np.unique(numbers.astype(np.int64), axis=0, return_index=True)
            fact = Fact(self._system, key, features, rows, bool(first.max() < self._early))
            self._made[key] = fact if len(rows) <= MAX_ROWS else None
        return self._made[key]

    def _formed(self, form: _Form, name: Any, *variables: int) -> Fact | None:
        def make() -> tuple[list[Word], np.ndarray]:
            word = form.word(self._system.circuit, *(self._system.variables[k] for k in variables))
            return [word], form.numbers(*(self._seen[:, k] for k in variables))[:, None]

        return self._fact((name, variables), make)

    def _joint(self, variables: tuple[int, ...]) -> Fact | None:
        features = [self._system.variables[k] for k in variables]
        return (
            self._fact(variables, lambda: (features, self._seen[:, variables]))
            if features
            else None
        )

    def _circles(self) -> Iterator[Fact | None]:
        """Nobody overtakes: an array of the state rises, or falls, all the way round but once."""
        c, end = self._system.circuit, 0
        for leaf in jax.tree.leaves(self._system.game.bounds()[0]):
            places, end = np.arange(end, end + np.size(leaf)), end + np.size(leaf)
            for way in (1, -1) if np.ndim(leaf) == 1 and len(places) > 2 else ():
                pairs = np.column_stack([places, np.roll(places, way)])
                if ("circle", end, way) not in self._made:
                    self._made["circle", end, way] = None
                    if (
                        (self._seen[:, pairs[:, 0]] >= self._seen[:, pairs[:, 1]]).sum(1) > 1
                    ).any():
                        continue
                    rises = [words.less(c, *(self._system.variables[k] for k in p)) for p in pairs]
                    once = words.flag(c.all(c.either(*two) for two in combinations(rises, 2)))
                    fact = Fact(self._system, ("circle", end, way), [once], np.array([[1]]), True)
                    self._made[fact.key] = fact
                yield self._made["circle", end, way]

    def _single(self, values: np.ndarray, scope: Sequence[int]) -> Iterator[Fact | None]:
        for k in scope:
            if ((column := self._seen[:, k]) == values[k]).any():
                continue
            yield self._formed(_beyond(int(column.min()), False), "least", k)
            yield self._formed(_beyond(int(column.max()), True), "most", k)
            yield self._formed(_PARITY, "parity", k)
            yield self._joint((k,))

    def _idle(self, fault: int) -> Iterator[Fact | None]:
        """The fault would not arise if all played one action: a flag's cause is absent too."""
        system, c = self._system, self._system.circuit
        own = set(open_bits(system.variables))
        resting = {bit: int(bit >> 1 in c.resting) for bit in c.support(fault) if bit not in own}
        for action in range(min(*system.game.action_counts, 8)):
            all_play = [words.constant(action)] * len(system.actions)
            fixed = resting | words.replacing(system.actions.words(), all_play)
            (flag,) = rewired([words.flag(fault)], c.substitution(fixed))
            if flag.bits and flag.bits[0] > TRUE:
                yield self._fact(flag.bits, lambda flag=flag: ([flag], self._simulated(flag)))  # type: ignore[misc]

    def _simulated(self, word: Word) -> np.ndarray:
        c, variables = self._system.circuit, self._system.variables
        read = set(c.support(word.bits))
        used = [k for k, variable in enumerate(variables) if not read.isdisjoint(variable.bits)]
        return words.simulate(
            c, [word], words.assign([variables[k] for k in used], self._seen[:, used])
        )

    def _pairs(self, values: np.ndarray, scope: Sequence[int]) -> Iterator[Fact | None]:
        """Those first that play would most often have broken if the two were independent."""
        seen, shuffled, found = self._seen, self._shuffled, []
        alike = {k: seen[:, k] == values[k] for k in scope[:48]}
        for a, b in combinations(alike, 2):
            if (alike[a] & alike[b]).any():
                continue
            found.append((alike[a].mean() * alike[b].sum(), len(_RELATIONS), a, b))
            for name, form in enumerate(_RELATIONS):
                value = form.numbers(values[a], values[b])
                if not (form.numbers(seen[:, a], seen[:, b]) == value).any():
                    expected = (form.numbers(shuffled[:, a], shuffled[:, b]) == value).sum()
                    found.append((expected, name, a, b))
        for _, name, a, b in sorted(found, key=lambda entry: -entry[0]):
            yield (
                self._joint((a, b))
                if name == len(_RELATIONS)
                else self._formed(_RELATIONS[name], name, a, b)
            )
