"""Arrays of unknowns, and applying JAX functions to them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from shieldwall.errors import InputError, LimitError, users_code
from shieldwall.game.circuit import reals, scalars, words
from shieldwall.game.circuit.gates import FALSE, Circuit
from shieldwall.game.circuit.interpreter import Run
from shieldwall.game.circuit.operation import lift, objects
from shieldwall.game.circuit.reals import Real
from shieldwall.game.circuit.sat import Model
from shieldwall.game.circuit.terms import known
from shieldwall.game.circuit.words import Word

MAX_CASES = 2**16


class Case(NamedTuple):
    """Where `literal` holds, the value is from `low` to `high`. They differ by rounding alone.

    A float about which nothing is known, not even that it is a number, is from -inf to inf.
    """

    low: float
    high: float
    literal: int


class Symbolic:
    """An array whose elements are functions of a circuit's inputs.

    Indexing is free. Reading elements builds their gates and no others, and raises
    `UntranslatableError` if one of them has no circuit.
    """

    def __init__(
        self, c: Circuit, shape: Sequence[int], dtype: DTypeLike, make: Callable[[], np.ndarray]
    ) -> None:
        self.circuit, self.shape, self.dtype, self._make = c, tuple(shape), np.dtype(dtype), make

    @classmethod
    def fresh(cls, c: Circuit, low: ArrayLike, high: ArrayLike, dtype: DTypeLike) -> "Symbolic":
        """New unknown whole numbers, each within its bounds."""
        least, most = np.broadcast_arrays(low, high)
        for bound in (least, most):
            if (bound.astype(dtype) != bound).any() or (bound % 1).any() or (least > most).any():
                raise InputError(
                    f"{low!s} to {high!s} is no range of whole {np.dtype(dtype)} values."
                )
        unknowns = map(partial(words.fresh, c), least.ravel().tolist(), most.ravel().tolist())
        values = [reals.from_word(c, a) if np.dtype(dtype).kind == "f" else a for a in unknowns]
        terms = objects(list(map(known, values)), least.shape)
        return cls(c, terms.shape, dtype, lambda: terms)

    @cached_property
    def array(self) -> np.ndarray:
        """Its terms, or its numbers if it is constant."""
        return self._make()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Symbolic":
        part = np.asarray(self.array[index], self.array.dtype)
        return Symbolic(self.circuit, part.shape, self.dtype, lambda: part)

    def _values(self) -> list[Any]:
        return [term.force() for term in lift(self.circuit, self.array).flat]

    def words(self) -> list[Word]:
        """Its integers or booleans, in row-major order."""
        if self.dtype.kind == "f":
            raise TypeError("Floats have cases, not words.")
        return self._values()

    def word(self) -> Word:
        (word,) = self.words()
        return word

    def literals(self) -> np.ndarray:
        """Where each element is not zero, in the array's shape."""
        nonzero = self if self.dtype == bool else call(self.circuit, _nonzero, self)
        return np.array(list(map(scalars.truth, nonzero.words())), np.int64).reshape(self.shape)

    def literal(self) -> int:
        return self.literals().item()

    def bits(self) -> list[int]:
        """Literals that determine all its elements, such as for `Circuit.support`."""
        return [bit for value in self._values() for bit in _word(value).bits]

    def cases(self) -> list[Case]:
        """For one element: cases in rising order, of which just one holds. Some may never."""
        (value,), c = self._values(), self.circuit
        rows: Any
        if isinstance(value, Real) and value.whole is None:
            rows, codes = reals.distinct(reals.rounded(value.table))
            code, rows = words.look_up(c, value.bits, codes), rows.tolist()
        else:
            code = _word(value)
            if code.high - code.low >= MAX_CASES:
                raise LimitError(f"A value from {code.low} to {code.high} has too many cases.")
            rows = {number: (number, number) for number in range(code.low, code.high + 1)}
        tests = {k: words.equal(c, code, words.constant(k)) for k in range(code.low, code.high + 1)}
        return [Case(rows[k][0], rows[k][1], test) for k, test in tests.items() if test != FALSE]

    def decode(self, model: Model) -> np.ndarray:
        """Its value in a model. A float may be off by its rounding."""
        numbers = [_entry(value, model.number(_word(value))) for value in self._values()]
        numbers = [n.mean() if isinstance(n, np.ndarray) else n for n in numbers]
        return np.array(numbers, self.dtype).reshape(self.shape)


def _nonzero(array: Any) -> Any:
    return array != 0


def _word(value: Word | Real) -> Word:
    """The number itself, or the index into its table."""
    if isinstance(value, Word):
        return value
    return words.from_bits(value.bits) if value.whole is None else value.whole


def _entry(value: Word | Real, number: Any) -> Any:
    return value.table[number] if isinstance(value, Real) and value.whole is None else number


def call(c: Circuit, function: Callable[..., Any], *arguments: Any, doing: str = "") -> Any:
    """`function` on pytrees of `Symbolic` or ordinary arrays. Each leaf it returns is `Symbolic`.

    `doing` starts the message if the function itself fails, as in "Tracing the mask function".
    """
    leaves, structure = jax.tree.flatten(arguments)
    with c.mode():
        for i, leaf in enumerate(leaves):
            if not isinstance(leaf, Symbolic):
                array = np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype))
                leaves[i] = Symbolic(c, array.shape, array.dtype, partial(np.asarray, array))
            elif leaf.circuit is not c or leaf.dtype != jax.dtypes.canonicalize_dtype(leaf.dtype):
                raise ValueError(f"An argument is of another circuit, or JAX has no {leaf.dtype}.")
        shapes = jax.tree.unflatten(
            structure, [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        )
        with users_code(doing or f"Tracing {getattr(function, '__name__', 'the function')}"):
            program, returned = jax.make_jaxpr(function, return_shape=True)(*shapes)
    run = Run(c, program, [leaf.array for leaf in leaves])

    def output(i: int, leaf: Any) -> Symbolic:
        def make() -> np.ndarray:
            if not scalars.supported(leaf.dtype):
                raise InputError(f"A circuit has integers, booleans and float32, not {leaf.dtype}.")
            return run.outputs(slice(i, i + 1))[0]

        return Symbolic(c, leaf.shape, leaf.dtype, make)

    outputs, structure = jax.tree.flatten(returned)
    return jax.tree.unflatten(structure, [output(i, leaf) for i, leaf in enumerate(outputs)])
