"""One primitive at work on arrays.

An array is a numpy array: of numbers if it is constant, and otherwise of terms.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shieldwall.game.circuit import scalars
from shieldwall.game.circuit.gates import Circuit
from shieldwall.game.circuit.scalars import Rule
from shieldwall.game.circuit.terms import Site, Term, known
from shieldwall.game.circuit.words import Word


def objects(items: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def lift(c: Circuit, array: np.ndarray) -> np.ndarray:
    """As an array of terms."""
    if array.dtype == object:
        return array
    values, places = np.unique(array.ravel(), return_inverse=True)
    terms = [known(scalars.constant(c, value)) for value in values.tolist()]
    return objects(terms, [-1])[places].reshape(array.shape)


def alike(c: Circuit, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """All constant, or all of terms."""
    if any(array.dtype == object for array in arrays):
        return [lift(c, array) for array in arrays]
    return list(arrays)


class Operation(NamedTuple):
    """`dtypes` are the operands'; `shape` and `dtype` are the first result's."""

    c: Circuit
    site: Site
    options: dict[str, Any]
    dtypes: list[np.dtype]
    shape: tuple[int, ...]
    dtype: np.dtype

    def term(self, rule: Rule, *operands: Term) -> Term:
        return Term(self.site, rule, operands)

    def each(self, rule: Rule, *arrays: np.ndarray) -> np.ndarray:
        """`rule` on the values of each element, with broadcasting."""
        make = np.frompyfunc(partial(self.term, rule), len(arrays), 1)
        return np.asarray(make(*(lift(self.c, array) for array in arrays)), object)

    def rows(self, rule: Rule, array: np.ndarray) -> np.ndarray:
        """`rule` on the values along the last axis."""
        array, shape = lift(self.c, array), array.shape[:-1]
        return objects([self.term(rule, *array[at]) for at in np.ndindex(shape)], shape)

    def converted(self, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """From `dtype` to the result's."""
        if dtype == self.dtype:
            return array
        return self.each(partial(scalars.convert, self.c, self.dtype), array)

    def select(self, index: np.ndarray, cases: Sequence[np.ndarray]) -> np.ndarray:
        """Each element from the case that `index` names. One that it cannot name is not built."""
        if index.dtype != object and index.ndim == 0:
            return cases[int(index)]

        def mix(at: Word, *values: Any) -> Any:
            result = values[-1]
            for case, value in enumerate(values[:-1], at.low):
                hit = scalars.equal(self.c, at, scalars.constant(self.c, case))
                result = scalars.choose(self.c, hit, value, result)
            return result

        def pick(test: Term, terms: Sequence[Term], at: Word) -> Term:
            return self.term(mix, test, *terms[at.low : at.high + 1])

        def make(test: Term, *terms: Term) -> Term:
            return self.term(partial(pick, test, terms), test)

        arrays = [lift(self.c, array) for array in (index, *cases)]
        return np.asarray(np.frompyfunc(make, len(arrays), 1)(*arrays), object)
