"""JAX's elementwise primitives, on one element. Integers and booleans are words."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shieldwall.game.circuit import reals, words
from shieldwall.game.circuit.gates import FALSE, Circuit
from shieldwall.game.circuit.reals import Real
from shieldwall.game.circuit.sat import impossible
from shieldwall.game.circuit.terms import RefusalError
from shieldwall.game.circuit.words import ONE, ZERO, Word, flag
from shieldwall.logic.circuit import pairwise

Rule = Callable[..., Any]


def supported(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype == np.float32)


def constant(c: Circuit, value: Any) -> Word | Real:
    if isinstance(value, float):
        return reals.from_table(c, (), reals.entries(value))
    return words.constant(int(value))


def truth(a: Word) -> int:
    """The literal of a Boolean."""
    return a.bits[0] if a.bits else FALSE


def choose(c: Circuit, test: int, then: Any, otherwise: Any) -> Any:
    return (reals if isinstance(then, Real) else words).choose(c, test, then, otherwise)


def less(c: Circuit, a: Any, b: Any) -> int:
    return (reals if isinstance(a, Real) else words).less(c, a, b)


def equal(c: Circuit, a: Any, b: Any) -> int:
    return (reals if isinstance(a, Real) else words).equal(c, a, b)


def _power(multiply: Rule, one: Any, a: Any, exponent: int) -> Any:
    if exponent <= 1:
        return a if exponent else one
    half = _power(multiply, one, multiply(a, a), exponent // 2)
    return multiply(half, a) if exponent & 1 else half


def _shift(c: Circuit, a: Word, amount: Word, width: int, direction: int) -> Word:
    """The amount is read as unsigned, and the width or more shifts every bit out."""
    amount = words.wrapped(amount, width, False)
    gone = words.shifted(a, -width) if direction < 0 else ZERO
    for i, bit in enumerate(amount.bits[: width.bit_length() - 1]):
        a = words.choose(c, bit, words.shifted(a, direction << i), a)
    return words.choose(c, words.less(c, amount, words.constant(width)), a, gone)


def _and(c: Circuit, a: Word, b: Word) -> Word:
    result = words.bitwise(c.both, a, b)
    for operand in (a, b):
        if operand.low >= 0:
            result = words.narrowed(result, 0, operand.high)
    return result


def _leading_zeros(c: Circuit, a: Word, width: int) -> Word:
    count = words.constant(width)
    for i, bit in enumerate(a.extended(width)):
        count = words.choose(c, bit, words.constant(width - 1 - i), count)
    return count


def _ones(c: Circuit, a: Word, width: int) -> Word:
    return pairwise(partial(words.add, c), list(map(flag, a.extended(width))))


COMPARISONS: dict[str, Rule] = {
    "eq": lambda c, a, b: flag(equal(c, a, b)),
    "ne": lambda c, a, b: flag(equal(c, a, b) ^ 1),
    "lt": lambda c, a, b: flag(less(c, a, b)),
    "le": lambda c, a, b: flag(less(c, b, a) ^ 1),
    "gt": lambda c, a, b: flag(less(c, b, a)),
    "ge": lambda c, a, b: flag(less(c, a, b) ^ 1),
}
# JAX's searches use these total orders, once they have given all zeros one sign.
COMPARISONS |= {"lt_to": COMPARISONS["lt"], "le_to": COMPARISONS["le"]}

_BOOLEAN: dict[str, Rule] = {
    "and": lambda c, a, b: flag(c.both(truth(a), truth(b))),
    "or": lambda c, a, b: flag(c.either(truth(a), truth(b))),
    "xor": lambda c, a, b: flag(c.differ(truth(a), truth(b))),
    "not": lambda c, a: flag(truth(a) ^ 1),
}
_BOOLEAN |= dict.fromkeys(("min", "mul"), _BOOLEAN["and"])
_BOOLEAN |= dict.fromkeys(("max", "add"), _BOOLEAN["or"])

# Exact results, which are then wrapped to the dtype.
_INTEGER: dict[str, Rule] = {
    "add": words.add,
    "sub": words.subtract,
    "mul": words.multiply,
    "div": lambda c, a, b: words.divide(c, a, b)[0],
    "rem": lambda c, a, b: words.divide(c, a, b)[1],
    "neg": words.negate,
    "abs": words.absolute,
    "sign": lambda c, a: words.clamp(c, a, -1, 1),
    "min": words.minimum,
    "max": words.maximum,
    "and": _and,
    "or": lambda c, a, b: words.bitwise(c.either, a, b),
    "xor": lambda c, a, b: words.bitwise(c.differ, a, b),
    "not": lambda c, a: words.subtract(c, words.constant(-1), a),
}
_BY_WIDTH: dict[str, Rule] = {
    "shift_left": lambda c, a, b, width: _shift(c, a, b, width, 1),
    "shift_right_logical": lambda c, a, b, width: _shift(
        c, words.wrapped(a, width, False), b, width, -1
    ),
    "shift_right_arithmetic": lambda c, a, b, width: _shift(
        c, words.wrapped(a, width, True), b, width, -1
    ),
    "population_count": _ones,
    "clz": _leading_zeros,
}
_FLOAT: dict[str, Rule] = {
    "add": reals.add,
    "sub": lambda c, a, b: reals.add(c, a, reals.negate(c, b)),
    "mul": reals.multiply,
    "div": reals.divide,
    "rem": reals.remainder,
    "pow": reals.power,
    "neg": reals.negate,
    "abs": reals.absolute,
    "min": partial(reals.extreme, False),
    "max": partial(reals.extreme, True),
    "sign": partial(reals.stepwise, np.sign),
    "floor": partial(reals.stepwise, np.floor),
    "ceil": partial(reals.stepwise, np.ceil),
    "is_finite": reals.is_finite,
    "sqrt": reals.square_root,
    "rsqrt": partial(reals.monotone, lambda x: 1 / np.sqrt(x)),
    "exp": partial(reals.monotone, np.exp),
    "log": partial(reals.monotone, np.log),
    "log1p": partial(reals.monotone, np.log1p),
    "tanh": partial(reals.monotone, np.tanh),
    "logistic": partial(reals.monotone, lambda x: 1 / (1 + np.exp(-x))),
    "sin": partial(reals.wave, np.sin),
    "cos": partial(reals.wave, np.cos),
}
ELEMENTWISE = {*COMPARISONS, *_INTEGER, *_BY_WIDTH, *_FLOAT}
ELEMENTWISE |= {"square", "integer_pow", "clamp", "round"}


def rule(c: Circuit, name: str, dtype: np.dtype, **options: Any) -> Rule:
    """The primitive `name` on operands of this dtype."""
    plain = _plain_rule(c, name, dtype, **options)
    if dtype.kind != "i" or name not in ("abs", "mul", "square", "integer_pow"):
        return plain

    def checked(*operands: Word) -> Word:
        # Compiled code takes these never to be negative, while eager code sees them wrap around.
        result = plain(*operands)
        even = operands[0] == operands[-1] and options.get("y", 2) % 2 == 0
        if even and not impossible(c, result.sign):
            raise RefusalError(f"a square or an absolute value may overflow {dtype}")
        return result

    return checked


def _plain_rule(c: Circuit, name: str, dtype: np.dtype, **options: Any) -> Rule:
    if name in COMPARISONS:
        return partial(COMPARISONS[name], c)
    if name == "clamp":
        least, most = rule(c, "min", dtype), rule(c, "max", dtype)
        return lambda low, a, high: least(most(a, low), high)
    if name in ("square", "integer_pow"):
        exponent, one = options.get("y", 2), Real(ONE) if dtype.kind == "f" else ONE
        raised = partial(_power, _plain_rule(c, "mul", dtype), one, exponent=abs(exponent))
        if exponent >= 0:
            return raised
        if dtype.kind == "f":
            return lambda a: reals.divide(c, Real(ONE), raised(a))
    elif dtype.kind == "b" and name in _BOOLEAN:
        return partial(_BOOLEAN[name], c)
    elif dtype.kind == "f" and name == "round":
        if options["rounding_method"].name == "TO_NEAREST_EVEN":
            return partial(reals.stepwise, np.rint, c)
        return partial(reals.stepwise, lambda x: np.trunc(x + np.copysign(0.5, x)), c)
    elif dtype.kind == "f" and name in _FLOAT:
        return partial(_FLOAT[name], c)
    elif dtype.kind in "iu" and (name in _INTEGER or name in _BY_WIDTH):
        width, signed = 8 * dtype.itemsize, dtype.kind == "i"
        exact = _INTEGER.get(name) or partial(_BY_WIDTH[name], width=width)
        return lambda *operands: words.wrapped(exact(c, *operands), width, signed)
    raise RefusalError(f"it is not supported on {dtype}")


def convert(c: Circuit, dtype: np.dtype, a: Any) -> Word | Real:
    if dtype.kind == "f":
        return a if isinstance(a, Real) else reals.from_word(c, a)
    if dtype.kind == "b":
        return flag(equal(c, a, Real(ZERO) if isinstance(a, Real) else ZERO) ^ 1)
    if isinstance(a, Real):
        return reals.to_word(c, a, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return words.wrapped(a, 8 * dtype.itemsize, dtype.kind == "i")
