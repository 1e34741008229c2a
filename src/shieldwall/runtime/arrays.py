"""The array module that a stepping rule is given as `xp`: numpy here, JAX in `play`."""

import operator
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import numpy as np

_NO_CONTEXT = nullcontext()


class Arrays:
    """numpy's functions, and the few things that numpy and JAX do in different ways.

    A `key` is a numpy generator here. Under JAX, float64 values exist only inside `wide()`: they
    are held as pairs of 32-bit words, along a further last axis, between `store` and `load`.
    """

    module: Any = np

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(self.module, name))

    @property
    def scalars(self) -> "Arrays":
        """The module for single numbers. They may be Python's, so use no `~` and no methods."""
        return self

    def possible(self, condition: Any) -> bool:
        """False only if `condition` is known not to hold, so that work for it can be left out."""
        return True

    def entry(self, array: Any, index: tuple[Any, ...]) -> Any:
        return array[index]

    def wide(self) -> AbstractContextManager[Any]:
        return _NO_CONTEXT

    def load(self, stored: Any) -> Any:
        return stored

    def store(self, values: Any) -> Any:
        return np.float64(values)

    def bits(self, key: Any, count: int) -> Any:
        """uint32 [count], at random."""
        return (key.random(count) * 2**32).astype(np.uint32)  # far quicker than `integers`

    def keep_or_draw(self, key: Any, masks: Any, proposed: Any) -> Any:
        """For each of the masks [rows, actions], its proposal if allowed, or else an even draw."""
        pairs = zip(masks, proposed, strict=True)
        return np.array([own if mask[own] else draw_allowed(mask, key) for mask, own in pairs])

    def find(self, lookup: Any, vector: Any) -> Any:
        """The number of the row of a `Lookup` that equals `vector`, or -1."""
        return np.int32(self.scalars.find(lookup, vector))


class _Scalars(Arrays):
    """Python's own arithmetic, which is some ten times as quick as numpy's on one number."""

    bool_, int32, store = bool, int, float  # type: ignore[assignment]
    maximum, minimum, logical_not = max, min, operator.not_
    entry = staticmethod(np.ndarray.item)  # type: ignore[assignment]

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return chosen if condition else other

    def find(self, lookup: Any, vector: Any) -> Any:
        return lookup.numbers.get(tuple(vector), -1)


class _Numpy(Arrays):
    """Quicker ways to the same results, for the few numbers that one step has."""

    scalars, possible = _Scalars(), bool  # type: ignore[assignment]

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return np.where(condition, chosen, other)[()]  # a scalar computes faster than a 0-d array

    def min(self, vector: Any) -> Any:
        return vector[vector.argmin()]

    def max(self, vector: Any) -> Any:
        return vector[vector.argmax()]

    def stack(self, arrays: Any, axis: int = 0) -> Any:
        return np.stack(arrays, axis) if axis else np.array(arrays)

    def split(self, array: Any, cuts: Any) -> Any:
        return [array[begin:end] for begin, end in pairwise([None, *cuts, None])]


NUMPY = _Numpy()


def draw_allowed(mask: np.ndarray, rng: np.random.Generator) -> int:
    """One true entry of a mask that has one."""
    (allowed,) = mask.nonzero()
    return allowed.item(int(rng.random() * len(allowed)))


def uniform64(words: Any) -> Any:
    """From uint32 [..., 2], a multiple of 2^-53 in (0, 1]: at most p with a chance of at most p."""
    high, low = words[..., 0].astype(np.float64), (words[..., 1] >> 11).astype(np.float64)
    return (high * 2.0**21 + low + 1.0) * 2.0**-53
