"""An exact index of integer vectors."""

from dataclasses import dataclass
from functools import cached_property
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
    def of(cls, rows: np.ndarray) -> "Lookup":
        buckets = 1 << len(rows).bit_length()
        bucket = _bucket(rows.astype(np.int32), buckets)
        sizes = np.bincount(bucket, minlength=buckets)
        width = max(8, int(sizes.max()))
        # The padding repeats a real row with its own number, so it can match nothing else.
        order = np.pad(np.argsort(bucket), (0, width), mode="edge").astype(np.int32)
        return cls((np.cumsum(sizes) - sizes).astype(np.int32), rows[order], order, width)

    def bucket(self, vector: Any) -> Any:
        return _bucket(vector, len(self.first))

    @cached_property
    def numbers(self) -> dict[tuple[int, ...], int]:
        return dict(zip(map(tuple, self.rows.tolist()), self.number.tolist(), strict=True))


def _bucket(vectors: Any, buckets: int) -> Any:
    """The same hash for numpy and JAX arrays, over their last axis."""
    odd = np.random.default_rng(0).integers(2**32, size=vectors.shape[-1], dtype=np.uint32) | 1
    digest = (vectors.astype(np.uint32) * odd).sum(axis=-1, dtype=np.uint32)
    digest = (digest ^ digest >> 15) * np.uint32(0x9E3779B1)
    return (digest >> 33 - buckets.bit_length()).astype(np.int32)
