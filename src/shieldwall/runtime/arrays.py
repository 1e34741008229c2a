"""The array module that a stepping rule is given as `xp`: numpy here, JAX in `play`."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import numpy as np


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

    def wide(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def load(self, stored: Any) -> Any:
        return stored

    def store(self, values: Any) -> Any:
        return np.float64(values)

    def bits(self, key: Any, count: int) -> Any:
        """uint32 [count], at random."""
        return key.integers(2**32, size=count, dtype=np.uint32)

    def keep_or_draw(self, key: Any, masks: Any, proposed: Any) -> Any:
        """For each of the masks [rows, actions], its proposal if allowed, or else an even draw."""
        pairs = zip(masks, proposed, strict=True)
        return np.array([own if mask[own] else draw_allowed(mask, key) for mask, own in pairs])

    def find(self, lookup: Any, vector: Any) -> Any:
        """The number of the row of a `Lookup` that equals `vector`, or -1."""
        return np.int32(lookup.numbers.get(tuple(vector), -1))


class _Numpy(Arrays):
    """Quicker ways to the same results, for the few numbers that one step has."""

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return np.where(condition, chosen, other)[()]  # a scalar computes faster than a 0-d array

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
