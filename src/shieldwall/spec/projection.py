"""Writing the projections of views down as a program, so that a saved shield is data alone."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from shieldwall.errors import InputError, ShieldwallError
from shieldwall.game.circuit.arrays import MOVES
from shieldwall.game.game import Game
from shieldwall.spec.view import View

_BINARY = {"add", "sub", "mul", "div", "min", "max", "and", "or", "xor", "eq", "lt"}
_BINARY |= {"shift_left", "shift_right_arithmetic", "shift_right_logical"}
_REDUCTIONS = {
    "reduce_sum": ("add", 0),
    "reduce_prod": ("mul", 1),
    "reduce_or": ("or", 0),
    "reduce_and": ("and", 1),
    "reduce_max": ("max", -(2**31)),
    "reduce_min": ("min", 2**31 - 1),
}
# These only rearrange their operands, and so move line numbers just as they do values.
_MOVES = {"squeeze", "copy", "reshape", "broadcast_in_dim", "slice", "concatenate", "stack"}
_MOVES |= {"transpose", "rev", "split", "unstack"}
# An operand that leaves the other as it is.
_NEUTRAL = {"add": 0, "mul": 1, "or": 0, "xor": 0}


def write_projection(game: Game[Any], views: Sequence[View]) -> dict[str, Any]:
    """The JSON form of `runtime.projection.Projection` that gives each view's key."""
    fields, writer, outputs = len(game.field_bounds[0]), _Writer(), []
    state = np.array([writer.line("field", index) for index in range(fields)])
    for view in views:
        try:
            traced = jax.make_jaxpr(lambda vector, view=view: view.key(game.unflatten(vector)))(
                jax.ShapeDtypeStruct((fields,), np.int32)
            )
            outputs.append(int(writer.run(traced, [state])[0]))
        except ShieldwallError:
            raise
        except NotImplementedError as error:
            raise InputError(
                f"The projection of the view {view.name!r} uses {error}, which cannot be saved. "
                "Use integer arithmetic, comparisons, where, clip, any, all, sum, min, max, and "
                "indexing by constants or by single fields."
            ) from None
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise InputError(f"The projection of the view {view.name!r} failed: {cause}") from error
    return {"fields": fields, **writer.pruned(outputs)}


class _Writer:
    """Runs a traced function on arrays of line numbers, and writes each distinct line once."""

    def __init__(self) -> None:
        self.lines: list[tuple[Any, ...]] = []
        self._numbers: dict[tuple[Any, ...], int] = {}

    def line(self, name: str, *operands: int) -> int:
        line = (name, *map(int, operands))
        if name in _NEUTRAL:
            for one, other in (operands, operands[::-1]):
                if self.lines[one] == ("constant", _NEUTRAL[name]):
                    return other
        if name == "sub" and self.lines[operands[1]] == ("constant", 0):
            return operands[0]
        if name == "where" and operands[1] == operands[2]:
            return operands[1]
        if line not in self._numbers:
            self._numbers[line] = len(self.lines)
            self.lines.append(line)
        return self._numbers[line]

    def each(self, name: str, *operands: Any) -> np.ndarray:
        return np.vectorize(functools.partial(self.line, name), otypes=[np.int32])(*operands)

    def constant(self, values: Any) -> np.ndarray:
        _require_integers(np.asarray(values).dtype)
        return self.each("constant", np.asarray(values).astype(np.int32))

    def values(self, numbers: np.ndarray) -> np.ndarray | None:
        """What the lines `numbers` hold, if all are constants."""
        lines = [self.lines[number] for number in np.ravel(numbers)]
        if any(line[0] != "constant" for line in lines):
            return None
        return np.array([line[1] for line in lines], np.int32).reshape(np.shape(numbers))

    def run(self, closed: ClosedJaxpr, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr = closed.jaxpr
        held = dict(zip(jaxpr.constvars, map(self.constant, closed.consts), strict=True))
        held |= dict(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> np.ndarray:
            return self.constant(atom.val) if isinstance(atom, Literal) else held[atom]

        # What the key does not need may use any operation.
        needed, equations = {v for v in jaxpr.outvars if not isinstance(v, Literal)}, []
        for equation in reversed(jaxpr.eqns):
            if needed.intersection(equation.outvars):
                equations.append(equation)
                needed.update(v for v in equation.invars if not isinstance(v, Literal))
        for equation in reversed(equations):
            results = self._apply(equation, list(map(read, equation.invars)))
            for variable, result in zip(equation.outvars, results, strict=True):
                _require_integers(_array(variable).dtype)
                held[variable] = np.broadcast_to(result, _array(variable).shape)
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: JaxprEqn, operands: list[np.ndarray]) -> Sequence[Any]:
        name, options = equation.primitive.name, equation.params
        if name in ("jit", "pjit"):
            return self.run(options["jaxpr"], operands)
        result = _array(equation.outvars[0])
        if name in _MOVES:
            operation: Any = SimpleNamespace(c=None, options=options, shape=result.shape)
            moved = MOVES[name](operation, *operands)
            return moved if equation.primitive.multiple_results else [moved]
        if name == "dynamic_slice":
            return [self._dynamic_slice(operands[0], operands[1:], result.shape)]
        if name == "gather" and (indices := self.values(operands[1])) is not None:
            with jax.ensure_compile_time_eval():
                taken = np.asarray(equation.primitive.bind(operands[0], indices, **options))
            if options["mode"].name == "FILL_OR_DROP" and not np.isin(taken, operands[0]).all():
                raise NotImplementedError("an index that is out of range")
            return [taken]
        return [self._compute(equation, operands)]

    def _dynamic_slice(self, array: Any, starts: list[np.ndarray], shape: Any) -> Any:
        for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
            last = array.shape[axis] - size
            pieces = [array.take(range(at, at + size), axis) for at in range(last + 1)]
            if (known := self.values(start)) is not None:
                array = pieces[min(max(int(known), 0), last)]
                continue
            array = pieces[last]
            for at in reversed(range(last)):
                before = self.each("lt", start, self.constant(at + 1))
                array = self.each("where", before, pieces[at], array)
        return array

    def _compute(self, equation: JaxprEqn, operands: list[np.ndarray]) -> np.ndarray:
        name, result = equation.primitive.name, _array(equation.outvars[0])
        known = list(map(self.values, operands))
        if all(values is not None for values in known):
            typed = [
                np.asarray(v, _array(atom).dtype)
                for v, atom in zip(known, equation.invars, strict=True)
            ]
            with jax.ensure_compile_time_eval():
                return self.constant(equation.primitive.bind(*typed, **equation.params))
        if name in _BINARY:
            return self.each(name, *operands)
        each, (zero, one) = self.each, self.constant([0, 1])
        if name in _REDUCTIONS and (name != "reduce_and" or result.dtype == bool):
            operation, neutral = _REDUCTIONS[name]
            axes = equation.params["axes"]
            parts = np.moveaxis(operands[0], axes, range(len(axes))).reshape(-1, *result.shape)
            first = parts[0] if len(parts) else self.constant(neutral)
            return functools.reduce(functools.partial(each, operation), parts[1:], first)
        derived: dict[str, Callable[..., np.ndarray]] = {
            "gt": lambda a, b: each("lt", b, a),
            "ge": lambda a, b: each("xor", each("lt", a, b), one),
            "le": lambda a, b: each("xor", each("lt", b, a), one),
            "ne": lambda a, b: each("xor", each("eq", a, b), one),
            "not": lambda a: each("xor", a, one if result.dtype == bool else self.constant(-1)),
            "neg": lambda a: each("sub", zero, a),
            "square": lambda a: each("mul", a, a),
            "abs": lambda a: each("max", a, each("sub", zero, a)),
            "sign": lambda a: each("sub", each("lt", zero, a), each("lt", a, zero)),
            "rem": lambda a, b: each("sub", a, each("mul", each("div", a, b), b)),
            "clamp": lambda low, a, high: each("min", each("max", a, low), high),
            "convert_element_type": lambda a: derived["ne"](a, zero) if result.dtype == bool else a,
        }
        if name == "integer_pow":
            return functools.reduce(
                functools.partial(each, "mul"), operands * equation.params["y"], one
            )
        if name == "select_n" and len(operands) == 3:
            return each("where", operands[0], operands[2], operands[1])
        if name not in derived:
            raise NotImplementedError(f"JAX's {name!r}")
        return derived[name](*operands)

    def pruned(self, outputs: list[int]) -> dict[str, Any]:
        """The program without the lines that no output needs."""
        needed = set(outputs)
        for number in reversed(range(len(self.lines))):
            if number in needed and self.lines[number][0] not in ("field", "constant"):
                needed.update(self.lines[number][1:])
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        program = [
            [name, *(operands if name in ("field", "constant") else map(renumbered.get, operands))]
            for name, *operands in (self.lines[number] for number in renumbered)
        ]
        return {"program": program, "outputs": [renumbered[line] for line in outputs]}


def _array(atom: Var | Literal) -> ShapedArray:
    if not isinstance(atom.aval, ShapedArray):
        raise NotImplementedError(f"a value of the type {atom.aval}")
    return atom.aval


def _require_integers(dtype: Any) -> None:
    if dtype not in (np.bool_, np.int32, np.int64):
        raise NotImplementedError(f"numbers of the type {dtype}")
