"""float32 values that have few enough cases to tabulate.

A small whole number is exact however it is computed, and stays a word. Any other value is a table
over some literals. An entry is an interval, because XLA does not round as the program is written:
it fuses a product into a sum, divides by multiplying with a reciprocal, and regroups sums and
products. The interval holds the real result and all of these. A comparison or a conversion whose
answer could depend on that choice is refused. Single operations are taken to round as IEEE 754
says, as they do on a CPU. The sign of a zero is not kept, and whatever could show it is refused.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shieldwall.game.circuit import words
from shieldwall.game.circuit.gates import TRUE, Circuit
from shieldwall.game.circuit.sat import impossible
from shieldwall.game.circuit.terms import RefusalError
from shieldwall.game.circuit.words import Word

# Whole numbers up to here are exact.
_WHOLE = 2**24
_MAX_BITS = 18
# The entry for a value about which nothing is known; it may be NaN.
_UNKNOWN = (-np.inf, np.inf)
# Results that are not within this factor of 1 could overflow or vanish when regrouped.
_EXTREME = 2.0**60
# What XLA's approximations of exp, log and the like are allowed: about 100 units of rounding.
_ROUGH = 1e-5


class Addends(NamedTuple):
    """Of a sum: their number, their most below and above zero, and a power of two in them all."""

    size: int
    below: float
    above: float
    grain: float


class Real(NamedTuple):
    """Either `whole`, or the row `(least, greatest)` of `table` whose index has these `bits`.

    `product` and `addends` say what XLA may regroup with the next operation.
    """

    whole: Word | None
    bits: tuple[int, ...] = ()
    table: Any = None
    product: bool = False
    addends: Addends | None = None


def rounded(table: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return table.astype(np.float32).astype(np.float64)


def _unknown(table: np.ndarray) -> np.ndarray:
    return (table[:, 0] == -np.inf) & (table[:, 1] == np.inf)


def from_table(c: Circuit, bits: tuple[int, ...], table: np.ndarray) -> Real:
    low, high = table.T
    if ((low == high) & (low == np.floor(low)) & (np.abs(low) <= _WHOLE)).all():
        return Real(words.look_up(c, bits, low.astype(np.int64)))
    return Real(None, (), table[:1]) if (table == table[0]).all() else Real(None, bits, table)


def entries(values: Any) -> np.ndarray:
    """The table of these float32 numbers. XLA may or may not read a subnormal one as zero."""
    values = np.ravel(values).astype(np.float64)
    odd = np.isnan(values) | (values != 0) & (np.abs(values) < np.finfo(np.float32).tiny)
    return np.where(odd[:, None], _UNKNOWN, values[:, None])


def tabulated(a: Real) -> tuple[tuple[int, ...], np.ndarray]:
    if a.whole is None:
        return a.bits, a.table
    bits, values = _spread(a.whole)
    return bits, entries(values)


def _spread(word: Word) -> tuple[tuple[int, ...], np.ndarray]:
    if len({bit >> 1 for bit in word.bits if bit > TRUE}) > _MAX_BITS or len(word.bits) > 53:
        raise RefusalError(f"a float from {word.low} to {word.high} has too many values to list")
    return words.spread(word)


def from_word(c: Circuit, a: Word) -> Real:
    if max(-a.low, a.high) <= _WHOLE:
        return Real(a)
    bits, values = _spread(a)
    return from_table(c, bits, entries(values.astype(np.float32)))


def point(a: Real) -> float | None:
    """Its value, if it has only one."""
    if a.whole is not None:
        return float(a.whole.low) if a.whole.fixed else None
    return float(a.table[0, 0]) if (a.table == a.table[0, 0]).all() else None


def distinct(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order, and which of them each row is."""
    rows, codes = np.unique(np.ascontiguousarray(table).view(complex)[:, 0], return_inverse=True)
    return np.stack([rows.real, rows.imag], axis=1), codes


def _coded(code: Word, rows: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    bits, codes = _spread(code)
    return bits, rows[codes]


def _joined(c: Circuit, *operands: Real) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The operands' tables over the same literals."""
    parts = list(map(tabulated, operands))
    if len({bit for bits, _ in parts for bit in bits}) > max(8, *(len(bits) for bits, _ in parts)):
        for i, (bits, table) in enumerate(parts):
            rows, codes = distinct(table)
            if 2 * len(rows) <= len(table):
                parts[i] = _coded(words.look_up(c, bits, codes), rows)
    union = tuple(dict.fromkeys(bit for bits, _ in parts for bit in bits))
    if len(union) > _MAX_BITS:
        raise RefusalError(
            f"its floats have more than {2**_MAX_BITS:,} combinations of values; use integers"
        )
    index = np.arange(1 << len(union))
    return union, [
        table[sum(((index >> union.index(bit) & 1) << i for i, bit in enumerate(bits)), 0 * index)]
        for bits, table in parts
    ]


def _apply(c: Circuit, rule: Callable[..., np.ndarray], *operands: Real) -> Real:
    bits, tables = _joined(c, *operands)
    with np.errstate(all="ignore"):
        table = rule(*tables)
    lost = np.any([np.isnan(table).any(axis=1), *map(_unknown, tables)], axis=0)
    return from_table(c, bits, np.where(lost[:, None], _UNKNOWN, table))


def _hull(*tables: np.ndarray) -> np.ndarray:
    both = np.concatenate(tables, axis=1)
    return np.stack([both.min(axis=1), both.max(axis=1)], axis=1)


def _result(table: np.ndarray, slack: Any = 0.0) -> np.ndarray:
    """An arithmetic result, widened by `slack`, whether or not it gets rounded."""
    table = table + np.where(np.isinf(table), 0, np.reshape(slack, (-1, 1)) * [-1, 1])
    size = np.abs(table)
    extreme = np.isfinite(size) & (size > 0) & ((size > _EXTREME) | (size < 1 / _EXTREME))
    return np.where(extreme, np.nan, _hull(table, rounded(table)))


def _size(table: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(table), 0, np.abs(table)).max(axis=1)


def _addends(a: Real) -> Addends:
    if a.addends is not None:
        return a.addends
    if a.whole is not None:
        return Addends(1, max(-a.whole.low, 0), max(a.whole.high, 0), 1.0)
    values, grain = a.table[np.isfinite(a.table)], 0.0
    if (a.table[:, 0] == a.table[:, 1]).all():
        grain = next((g for g in 0.5 ** np.arange(24) if not (values % g).any()), 0.0)
    return Addends(1, -values.min(initial=0), values.max(initial=0), grain)


def add(c: Circuit, a: Real, b: Real) -> Real:
    if point(a) == 0 or point(b) == 0:
        return b if point(a) == 0 else a
    x, y = _addends(a), _addends(b)
    total = Addends(x.size + y.size, x.below + y.below, x.above + y.above, min(x.grain, y.grain))
    exact = total.below + total.above <= _WHOLE * total.grain
    if exact and a.whole is not None and b.whole is not None:
        return Real(words.add(c, a.whole, b.whole), addends=total)

    def rule(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        if exact or total.size == 2:
            return _result(p + q)
        # In any order, each addition errs by a unit of rounding of the sum of all magnitudes.
        return _result(p + q, total.size * (_size(p + q) + 2 * total.below) / 2**23)

    return _apply(c, rule, a, b)._replace(addends=total)


def negate(c: Circuit, a: Real) -> Real:
    if (x := a.addends) is not None:
        a = a._replace(addends=x._replace(below=x.above, above=x.below))
    if a.whole is not None:
        return a._replace(whole=words.negate(c, a.whole))
    return a._replace(table=-a.table[:, ::-1])


def _corners(rule: Callable[..., np.ndarray], p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return _hull(rule(p, q), rule(p, q[:, ::-1]))


def _has_zero(table: np.ndarray) -> np.ndarray:
    return (table[:, :1] <= 0) & (table[:, 1:] >= 0)


def _product(table: np.ndarray, regrouped: bool) -> np.ndarray:
    plain = _result(table)
    return _result(table, regrouped * (plain[:, 0] != plain[:, 1]) * _size(table) / 2**21)


def multiply(c: Circuit, a: Real, b: Real) -> Real:
    for one, other in ((a, b), (b, a)):
        if point(one) == 1:
            return other
    if a.whole is not None and b.whole is not None:
        whole = words.multiply(c, a.whole, b.whole)
        if max(-whole.low, whole.high) <= _WHOLE:
            return Real(whole, product=True)

    def rule(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        undefined = _has_zero(p) & np.isinf(q) | _has_zero(q) & np.isinf(p)
        table = np.where(undefined, np.nan, _corners(np.multiply, p, q))
        return _product(table, a.product or b.product)

    return _apply(c, rule, a, b)._replace(product=True)


def divide(c: Circuit, a: Real, b: Real) -> Real:
    if point(b) == 1:
        return a

    def rule(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        table = _hull(_corners(np.divide, p, q), _corners(np.multiply, p, rounded(1 / q)))
        table = np.where(_has_zero(q), np.nan, table)
        # Dividing by a square root becomes a product with an approximate reciprocal root.
        return _result(table, _size(table) * _ROUGH) if b.product else _product(table, a.product)

    return _apply(c, rule, a, b)._replace(product=True)


def square_root(c: Circuit, a: Real) -> Real:
    return _apply(c, lambda p: _result(np.sqrt(p)), a)._replace(product=True)


def _rough(table: np.ndarray) -> np.ndarray:
    return _result(np.where(np.isinf(table), np.nan, table), (_size(table) + 1) * _ROUGH)


def monotone(function: Callable[..., np.ndarray], c: Circuit, a: Real) -> Real:
    """A monotone function that XLA only approximates."""
    return _apply(c, lambda p: _rough(_hull(function(p))), a)


def wave(function: Callable[..., np.ndarray], c: Circuit, a: Real) -> Real:
    """A sine or cosine, which moves no faster than its argument."""

    def rule(p: np.ndarray) -> np.ndarray:
        reach = p[:, 1:] - p[:, :1] + _size(p)[:, None] / 2**22
        return _rough(function(p[:, :1]) + reach * [-1, 1])

    return _apply(c, rule, a)


def power(c: Circuit, a: Real, b: Real) -> Real:
    def rule(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        points = (p[:, :1] == p[:, 1:]) & (q[:, :1] == q[:, 1:])
        return _rough(np.where(points | (p[:, :1] > 0), _corners(np.power, p, q), np.nan))

    return _apply(c, rule, a, b)


def remainder(c: Circuit, a: Real, b: Real) -> Real:
    def rule(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        p, q = rounded(p), rounded(q)
        return np.where((p == p[:, ::-1]) & (q == q[:, ::-1]), np.fmod(p, q), np.nan)

    return _apply(c, rule, a, b)


def stepwise(function: Callable[..., np.ndarray], c: Circuit, a: Real) -> Real:
    """An exact function that never falls, such as rounding down."""
    return _apply(c, lambda p: function(rounded(p)), a)


def _range(a: Real) -> tuple[float, float]:
    return (a.table.min(), a.table.max()) if a.whole is None else (a.whole.low, a.whole.high)


def extreme(greatest: bool, c: Circuit, a: Real, b: Real) -> Real:
    """The greater or the lesser of two."""
    for lower, upper in ((a, b), (b, a)):
        if _range(lower)[1] <= _range(upper)[0] and _UNKNOWN not in (_range(a), _range(b)):
            return upper if greatest else lower
    if a.whole is not None and b.whole is not None:
        return Real((words.maximum if greatest else words.minimum)(c, a.whole, b.whole))
    return _apply(c, np.maximum if greatest else np.minimum, a, b)


def absolute(c: Circuit, a: Real) -> Real:
    if _range(a)[0] >= 0:
        return a
    if a.whole is not None:
        return Real(words.absolute(c, a.whole))
    return _apply(c, lambda p: np.where(_has_zero(p) & [True, False], 0, _hull(np.abs(p))), a)


def choose(c: Circuit, test: int, then: Real, otherwise: Real) -> Real:
    if test <= TRUE or then is otherwise:
        return then if test else otherwise
    if then.whole is not None and otherwise.whole is not None:
        return Real(words.choose(c, test, then.whole, otherwise.whole))
    (a_bits, a), (b_bits, b) = tabulated(then), tabulated(otherwise)
    rows, codes = distinct(np.concatenate([a, b]))
    first, second = np.split(codes, [len(a)])
    code = words.choose(c, test, words.look_up(c, a_bits, first), words.look_up(c, b_bits, second))
    return Real(None, *_coded(code, rows))


def regroupable(a: Real, like: Real) -> Real:
    """`a`, which may stand in the sum or product that `like` is."""
    return a._replace(product=a.product or like.product, addends=like.addends or a.addends)


def _decide(c: Circuit, rule: Callable[..., tuple[Any, Any]], *operands: Real) -> Word:
    """`rule` gives a whole number for each entry, and whether it is sure."""
    bits, tables = _joined(c, *operands)
    with np.errstate(all="ignore"):
        answers, sure = rule(*map(rounded, tables))
    lost = np.any(list(map(_unknown, tables)), axis=0)
    for doubt, reason in (
        (lost, "a float may be NaN, or too large, too small or too uncertain to follow"),
        (~sure, "the answer depends on how XLA rounds; leave a margin, round, or use integers"),
    ):
        if doubt.any() and not impossible(c, words.look_up(c, bits, doubt).extended(1)[0]):
            raise RefusalError(reason)
    return words.look_up(c, bits, np.where(sure & ~lost, answers, 0).astype(np.int64))


def less(c: Circuit, a: Real, b: Real) -> int:
    if a.whole is not None and b.whole is not None:
        return words.less(c, a.whole, b.whole)

    def rule(p: np.ndarray, q: np.ndarray) -> tuple[Any, Any]:
        below = p[:, 1] < q[:, 0]
        return below, below | (p[:, 0] >= q[:, 1])

    return _decide(c, rule, a, b).extended(1)[0]


def equal(c: Circuit, a: Real, b: Real) -> int:
    if a.whole is not None and b.whole is not None:
        return words.equal(c, a.whole, b.whole)

    def rule(p: np.ndarray, q: np.ndarray) -> tuple[Any, Any]:
        # Comparing a value with itself is how JAX asks for NaN.
        same = (p == q[:, ::-1]).all(axis=1) & (p[:, 0] == p[:, 1]) | (a is b)
        return same, same | (p[:, 1] < q[:, 0]) | (q[:, 1] < p[:, 0])

    return _decide(c, rule, a, b).extended(1)[0]


def is_finite(c: Circuit, a: Real) -> Word:
    if a.whole is not None:
        return words.ONE
    return _decide(c, lambda p: (np.isfinite(p[:, 0]), np.equal(*np.isfinite(p).T)), a)


def to_word(c: Circuit, a: Real, low: int, high: int) -> Word:
    """Cut towards zero. What becomes of a value outside `low` to `high` is not specified."""
    if a.whole is not None and low <= a.whole.low and a.whole.high <= high:
        return a.whole

    def rule(p: np.ndarray) -> tuple[Any, Any]:
        least, most = np.trunc(p).T
        return least, (least == most) & (least >= low) & (most <= min(high, 2**53))

    return _decide(c, rule, a)
