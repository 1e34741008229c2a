"""The keys of views as words, taken apart into the fields that were packed into them.

A table over the fields has a far smaller diagram than one over their mixed-radix sum.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from shieldwall.game.circuit import words
from shieldwall.game.circuit.gates import Circuit
from shieldwall.game.circuit.sat import impossible
from shieldwall.game.circuit.words import Word
from shieldwall.game.game import flatten
from shieldwall.prove.system import System, rewired
from shieldwall.runtime.projection import Projection


class Digits(NamedTuple):
    """One view's key in a state and in the next, as digits from `low` to `high`, lowest first."""

    now: list[Word]
    following: list[Word]
    low: np.ndarray
    high: np.ndarray

    @property
    def _strides(self) -> np.ndarray:
        return np.cumprod([1, *(self.high - self.low + 1)[:-1]])

    def unpack(self, keys: np.ndarray) -> np.ndarray:
        """[keys, digits]."""
        digits = keys[:, None] // self._strides
        digits[:, :-1] %= (self.high - self.low + 1)[:-1]
        return np.asarray(digits + self.low)

    def pack(self, digits: np.ndarray) -> np.ndarray:
        inside = ((digits >= self.low) & (digits <= self.high)).all(axis=-1)
        return np.where(inside, (digits - self.low) @ self._strides, -1)


def digits_of(system: System, projection: Projection, most: Sequence[int]) -> list[Digits]:
    """For each view, whose table has keys up to `most`. A key that is packed oddly is one digit."""
    c = system.circuit
    guesses = [_guess(projection.program, line) for line in projection.outputs]
    lines = [*projection.outputs, *(line for guess in guesses for line, _, _ in guess)]
    wider = replace(projection, outputs=lines)
    values = system.state.apply(lambda state: wider.keys(flatten(state), jnp)).words()
    word = dict(zip(lines, values, strict=True))
    moved = c.substitution(words.replacing(system.state.fields, system.next_state.fields))
    found = []
    for line, guess, last in zip(projection.outputs, guesses, most, strict=True):
        parts = [(word[own], low, high) for own, low, high in guess]
        if not parts or not _packs(c, parts, word[line], last):
            parts = [(word[line], 0, 2**31 - 1)]
        now, (low, high) = [part[0] for part in parts], np.array([p[1:] for p in parts]).T
        found.append(Digits(now, rewired(now, moved), low, high))
    return found


def _packs(c: Circuit, parts: Sequence[tuple[Word, int, int]], key: Word, most: int) -> bool:
    """Whether it is proved that the key is the digits' sum, or -1 if one is out of range."""
    total, stride = words.ZERO, 1
    for digit, low, high in parts:
        term = words.multiply(
            c, words.subtract(c, digit, words.constant(low)), words.constant(stride)
        )
        total, stride = words.add(c, total, term), stride * max(high - low + 1, 0)
    inside = c.all(words.between(c, *part) for part in parts)
    packed = words.choose(c, inside, total, words.constant(-1))
    return most < stride < 2**31 and bool(impossible(c, words.equal(c, packed, key) ^ 1))


def _guess(program: Sequence[Sequence[Any]], key: int) -> list[tuple[int, int, int]]:
    """Each digit's line and bounds, read from the range test with which `View.pack` begins."""

    def operands(line: int, name: str) -> Sequence[int]:
        if program[line][0] != name:
            raise LookupError
        return program[line][1:]

    try:
        pending = [operands(operands(key, "sub")[0], "mul")[0]]
        tests: list[Sequence[int]] = []
        while pending and len(tests) < 256:
            if program[line := pending.pop()][0] == "and":
                pending += program[line][:0:-1]
            else:
                tests.append(operands(operands(line, "xor")[0], "lt"))
        return [
            (digit, operands(low, "constant")[0], operands(high, "constant")[0])
            for (digit, low), (high, _) in zip(tests[::2], tests[1::2], strict=False)
        ]
    except LookupError:
        return []
