"""Random numbers for objects that get copied, as vector environments copy theirs."""

import os
from typing import Any
from weakref import WeakSet

import numpy as np


class Draws(np.random.Generator):
    """Like `default_rng(seed)`, but without a seed each copy draws numbers of its own.

    That holds for `deepcopy`, pickling and forking. With a seed, a copy draws what this would.
    """

    def __init__(self, seed: int | np.integer | np.random.SeedSequence | None = None) -> None:
        super().__init__(np.random.PCG64(seed))
        self._keys: list[bytes] = []
        if seed is None:
            _unseeded.add(self)

    def key(self) -> bytes:
        """Eight random bytes, far quicker than `bytes(8)`."""
        if not self._keys:
            self._keys = np.frombuffer(self.bytes(8 * 256), "V8").tolist()
        return self._keys.pop()

    def __reduce__(self) -> Any:
        if self in _unseeded:
            return Draws, ()
        return Draws, (0,), (self.bit_generator.state, tuple(self._keys))

    def __setstate__(self, state: Any) -> None:
        self.bit_generator.state, self._keys = state[0], list(state[1])


_unseeded: WeakSet[Draws] = WeakSet()


def _start_afresh() -> None:
    for draws in _unseeded:
        draws.__setstate__((np.random.PCG64().state, ()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
