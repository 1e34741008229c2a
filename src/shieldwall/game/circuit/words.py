"""Whole numbers as rows of literals. Arithmetic is exact: a word is as wide as its range needs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shieldwall.game.circuit.gates import FALSE, TRUE, Circuit


class Word(NamedTuple):
    """A number from `low` to `high`. Its lowest bit is first; the last is a sign if `low < 0`."""

    bits: tuple[int, ...]
    low: int
    high: int

    @property
    def sign(self) -> int:
        return self.bits[-1] if self.low < 0 else FALSE

    @property
    def fixed(self) -> bool:
        return self.low == self.high

    @property
    def weights(self) -> list[int]:
        weights = [1 << i for i in range(len(self.bits))]
        if self.low < 0:
            weights[-1] *= -1
        return weights

    def extended(self, width: int) -> tuple[int, ...]:
        """The lowest `width` bits of its two's complement."""
        return self.bits[:width] + (self.sign,) * (width - len(self.bits))


def _width(low: int, high: int) -> int:
    return high.bit_length() if low >= 0 else 1 + max(~low, high).bit_length()


@lru_cache(maxsize=1 << 16)
def constant(value: int) -> Word:
    value = int(value)
    return Word(tuple(value >> i & 1 for i in range(_width(value, value))), value, value)


ZERO, ONE = constant(0), constant(1)


def flag(literal: int) -> Word:
    """1 where the literal holds, and otherwise 0."""
    return constant(literal) if literal <= TRUE else Word((literal,), 0, 1)


def _word(bits: Sequence[int], low: int, high: int) -> Word:
    """Of exactly `_width(low, high)` bits. Those that the range or the gates fix are folded."""
    if low == high:
        return constant(low)
    if max(bits) <= TRUE:
        value = sum(bit << i for i, bit in enumerate(bits))
        return constant(value - (bits[-1] << len(bits) if low < 0 else 0))
    if low > 0 or high < 0:
        free = (low ^ high).bit_length()
        bits = [*bits[:free], *(low >> i & 1 for i in range(free, len(bits)))]
    return Word(tuple(bits), low, high)


def narrowed(a: Word, low: int, high: int) -> Word:
    """The same number, which the caller knows to lie in this range for all inputs."""
    low, high = max(low, a.low), min(high, a.high)
    return _word(a.extended(_width(low, high)), low, high)


def from_bits(bits: Sequence[int], signed: bool = False) -> Word:
    bits = list(bits)
    while signed and len(bits) > 1 and bits[-1] == bits[-2]:
        bits.pop()
    low = high = 0
    for i, bit in enumerate(bits):
        weight = -(1 << i) if signed and i == len(bits) - 1 else 1 << i
        if bit == TRUE:
            low, high = low + weight, high + weight
        elif bit != FALSE:
            low, high = low + min(weight, 0), high + max(weight, 0)
    return _word(bits[: _width(low, high)], low, high)


def fresh(c: Circuit, low: int, high: int) -> Word:
    """A new unknown. Its range becomes the domain of its inputs."""
    low, high = int(low), int(high)
    if low > high:
        raise ValueError(f"No number lies between {low} and {high}.")
    width = _width(low, high)
    free = width if low < 0 <= high else (low ^ high).bit_length()
    bits = [c.input() if i < free else low >> i & 1 for i in range(width)]
    domain = between(c, from_bits(bits, low < 0), low, high)
    for i, bit in enumerate(bits[:free]):
        c.domains[bit >> 1] = domain
        if low >> i & 1:
            c.resting.add(bit >> 1)
    return Word(tuple(bits), low, high)


def wrapped(a: Word, width: int, signed: bool) -> Word:
    """What a machine integer of this width holds of it."""
    least = -(1 << width - 1) if signed else 0
    turns = a.low - least >> width
    if turns != a.high - least >> width:
        return from_bits(a.extended(width), signed)
    if turns == 0:
        return a
    low, high = a.low - (turns << width), a.high - (turns << width)
    return _word(a.extended(_width(low, high)), low, high)


def _sum(c: Circuit, a: Word, b: Word, minus: int, low: int, high: int) -> Word:
    if low == high:
        return constant(low)
    width, carry, bits = _width(low, high), minus, []
    for x, y in zip(a.extended(width), b.extended(width), strict=True):
        odd = c.differ(x, y ^ minus)
        bits.append(c.differ(odd, carry))
        if len(bits) < width:
            # Testing a constant, where there is one, leaves a single gate.
            if y <= TRUE:
                carry = c.either(x, carry) if y ^ minus else c.both(x, carry)
            elif carry <= TRUE:
                carry = c.either(x, y ^ minus) if carry else c.both(x, y ^ minus)
            else:
                carry = c.choose(odd, carry, x)
    return _word(bits, low, high)


def add(c: Circuit, a: Word, b: Word) -> Word:
    a, b = (b, a) if a.fixed else (a, b)
    return a if b == ZERO else _sum(c, a, b, FALSE, a.low + b.low, a.high + b.high)


def subtract(c: Circuit, a: Word, b: Word) -> Word:
    return a if b == ZERO else _sum(c, a, b, TRUE, a.low - b.high, a.high - b.low)


def negate(c: Circuit, a: Word) -> Word:
    return subtract(c, ZERO, a)


def shifted(a: Word, places: int) -> Word:
    """`a` times two to the power `places`, rounded down."""
    if places >= 0:
        return _word((FALSE,) * places + a.bits, a.low << places, a.high << places)
    low, high = a.low >> -places, a.high >> -places
    return _word(a.extended(_width(low, high) - places)[-places:], low, high)


def multiply(c: Circuit, a: Word, b: Word) -> Word:
    if a.fixed and b.fixed:
        return constant(a.low * b.low)
    if len(a.bits) - a.bits.count(FALSE) < len(b.bits) - b.bits.count(FALSE):
        a, b = b, a
    total = ZERO
    for i, (bit, weight) in enumerate(zip(b.bits, b.weights, strict=True)):
        total = (add if weight > 0 else subtract)(c, total, choose(c, bit, shifted(a, i), ZERO))
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return narrowed(total, 0 if a == b else min(corners), max(corners))


def divide(c: Circuit, a: Word, b: Word) -> tuple[Word, Word]:
    """The quotient, rounded towards zero, and the remainder. As in XLA, `a / 0` is `(-1, a)`."""
    by_zero = equal(c, b, ZERO)
    rest, divisor = absolute(c, a), maximum(c, absolute(c, b), ONE)
    least, most = rest.low // divisor.high, rest.high // divisor.low
    if divisor.fixed and divisor.low.bit_count() == 1:
        places = divisor.low.bit_length() - 1
        quotient, rest = shifted(rest, -places), wrapped(rest, places, False)
    else:
        bits = []
        for place in reversed(range(most.bit_length())):
            part = shifted(divisor, place)
            bits.append(less(c, rest, part) ^ 1)
            rest = narrowed(choose(c, bits[-1], subtract(c, rest, part), rest), 0, part.high - 1)
        quotient = narrowed(from_bits(bits[::-1]), least, most)
    quotient, rest = _signed(c, c.differ(a.sign, b.sign), quotient), _signed(c, a.sign, rest)
    return choose(c, by_zero, constant(-1), quotient), choose(c, by_zero, a, rest)


def _signed(c: Circuit, negative: int, a: Word) -> Word:
    return a if negative == FALSE else choose(c, negative, negate(c, a), a)


def absolute(c: Circuit, a: Word) -> Word:
    return narrowed(_signed(c, a.sign, a), 0, max(-a.low, a.high))


def _aligned(a: Word, b: Word) -> tuple[tuple[int, ...], tuple[int, ...]]:
    width = _width(min(a.low, b.low), max(a.high, b.high))
    return a.extended(width), b.extended(width)


def choose(c: Circuit, test: int, then: Word, otherwise: Word) -> Word:
    if test <= TRUE:
        return then if test else otherwise
    bits = [c.choose(test, x, y) for x, y in zip(*_aligned(then, otherwise), strict=True)]
    return _word(bits, min(then.low, otherwise.low), max(then.high, otherwise.high))


def equal(c: Circuit, a: Word, b: Word) -> int:
    if a.high < b.low or b.high < a.low:
        return FALSE
    return c.any(map(c.differ, *_aligned(a, b))) ^ 1


def less(c: Circuit, a: Word, b: Word) -> int:
    if a.high < b.low or a.low >= b.high:
        return int(a.high < b.low)
    left, right = map(list, _aligned(a, b))
    if min(a.low, b.low) < 0:
        left[-1], right[-1] = right[-1], left[-1]
    below = FALSE
    for x, y in zip(left, right, strict=True):
        if x <= TRUE:
            below = c.both(y, below) if x else c.either(y, below)
        else:
            below = c.choose(c.differ(x, y), y, below)
    return below


def between(c: Circuit, a: Word, low: int, high: int) -> int:
    return c.either(less(c, a, constant(low)), less(c, constant(high), a)) ^ 1


def minimum(c: Circuit, a: Word, b: Word) -> Word:
    if a.high <= b.low or b.high <= a.low:
        return a if a.high <= b.low else b
    return narrowed(choose(c, less(c, a, b), a, b), min(a.low, b.low), min(a.high, b.high))


def maximum(c: Circuit, a: Word, b: Word) -> Word:
    if a.high <= b.low or b.high <= a.low:
        return b if a.high <= b.low else a
    return narrowed(choose(c, less(c, a, b), b, a), max(a.low, b.low), max(a.high, b.high))


def clamp(c: Circuit, a: Word, low: int, high: int) -> Word:
    return minimum(c, maximum(c, a, constant(low)), constant(high))


def bitwise(gate: Callable[[int, int], int], a: Word, b: Word) -> Word:
    return from_bits(list(map(gate, *_aligned(a, b))), min(a.low, b.low) < 0)


def spread(a: Word) -> tuple[tuple[int, ...], np.ndarray]:
    """Its distinct nodes, as literals, and its value for each of their assignments.

    Entry `k` is for the assignment that gives literal `i` bit `i` of `k`. Assignments that cannot
    arise get the nearest value in range.
    """
    steps = dict.fromkeys((bit & -2 for bit in a.bits if bit > TRUE), 0)
    values = np.zeros(1, np.int64)
    for bit, weight in zip(a.bits, a.weights, strict=True):
        values += weight * (bit & 1)
        if bit > TRUE:
            steps[bit & -2] += -weight if bit & 1 else weight
    for step in steps.values():
        values = np.concatenate([values, values + step])
    return tuple(steps), values.clip(a.low, a.high)


def look_up(c: Circuit, bits: Sequence[int], table: np.ndarray) -> Word:
    """The entry of a constant table whose index has these bits, as a shared decision diagram."""
    low, high = int(table.min()), int(table.max())
    known = {b"\0": FALSE, b"\1": TRUE}

    def diagram(column: bytes) -> int:
        if (literal := known.get(column)) is None:
            half = len(column) // 2
            test = bits[half.bit_length() - 1]
            literal = known[column] = c.choose(test, diagram(column[half:]), diagram(column[:half]))
        return literal

    table = table.astype(np.uint64)
    columns = ((table >> i & 1).astype(np.uint8) for i in range(_width(low, high)))
    return _word([diagram(column.tobytes()) for column in columns], low, high)


def assign(words: Sequence[Word], values: np.ndarray) -> dict[int, np.ndarray]:
    """For `Circuit.simulate`: the inputs that give fresh words the `values[samples, words]`."""
    return {
        bit: (column >> i & 1).astype(bool)
        for word, column in zip(words, np.asarray(values).T, strict=True)
        for i, bit in enumerate(word.bits)
        if bit > TRUE
    }


def replacing(old: Sequence[Word], new: Sequence[Word]) -> dict[int, int]:
    """For `Circuit.substitute`: what puts the words `new` in the place of the fresh words `old`."""
    replacements: dict[int, int] = {}
    for a, b in zip(old, new, strict=True):
        if b.low < a.low or b.high > a.high:
            raise ValueError(f"A word in {b[1:]} cannot replace one in {a[1:]}.")
        pairs = zip(a.bits, b.extended(len(a.bits)), strict=True)
        replacements |= {x: y for x, y in pairs if x > TRUE}
    return replacements


def simulate(c: Circuit, words: Sequence[Word], inputs: dict[int, np.ndarray]) -> np.ndarray:
    """The values `[samples, words]`, as int64."""
    bits = c.simulate([bit for word in words for bit in word.bits], inputs)
    values, columns = np.zeros((len(bits), len(words)), np.int64), iter(bits.T)
    for k, word in enumerate(words):
        for weight in word.weights:
            values[:, k] += next(columns) * np.uint64(weight % 2**64).astype(np.int64)
    return values
