"""An exact index of integer vectors."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Lookup:
    """For `xp.find`. In compiled code a hash narrows the search; equality decides.

    Attributes:
        first: int32 [buckets]: where each begins in `rows`.
        rows: [padded, fields], ordered by bucket.
        number: int32 [padded]: each row's place in the matrix that was given.
        width: At least the size of the largest bucket.
    """

    first: Any
    rows: Any
    number: Any
    width: int

    @classmethod
    def of(cls, rows: np.ndarray, room: int = 0) -> "Lookup":
        """Its arrays are as large as for `room` rows, if there are fewer."""
        room = max(room, len(rows))
        buckets = 1 << room.bit_length()
        bucket = bucket_of(rows.astype(np.int32), buckets)
        sizes = np.bincount(bucket, minlength=buckets)
        width = max(8, int(sizes.max()))
        # The padding repeats a real row with its own number, so it can match nothing else.
        order = np.pad(np.argsort(bucket), (0, room - len(rows) + width), mode="edge").astype(
            np.int32
        )
        return cls((np.cumsum(sizes) - sizes).astype(np.int32), rows[order], order, width)

    def padded(self, room: int) -> "Lookup":
        _, places = np.unique(self.number, return_index=True)
        return Lookup.of(self.rows[places], room)

    @cached_property
    def numbers(self) -> dict[tuple[int, ...], int]:
        return dict(zip(map(tuple, self.rows.tolist()), self.number.tolist(), strict=True))


@cache
def _odd(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**32, size=size, dtype=np.uint32) | 1


def bucket_of(keys: Any, count: int) -> Any:
    """The same hash for numpy and JAX arrays, over their last axis. `count` is a power of two."""
    odd = _odd(keys.shape[-1]).reshape((1,) * (keys.ndim - 1) + (-1,))
    digest = (keys.astype(np.uint32) * odd).sum(axis=-1, dtype=np.uint32, keepdims=True)
    digest = (digest ^ digest >> 15) * np.uint32(0x9E3779B1)
    return (digest >> 33 - count.bit_length()).astype(np.int32)[..., 0]
