"""An exact index of integer vectors, for compiled code."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int


class Lookup(eqx.Module):
    """Finds a vector among the rows of a matrix. A hash narrows the search; equality decides."""

    first: Int[Array, " buckets"]
    rows: Int[Array, "padded fields"]  # ordered by bucket
    number: Int[Array, " padded"]
    width: int = eqx.field(static=True)  # at least the size of the largest bucket

    @classmethod
    def of(cls, rows: np.ndarray) -> "Lookup":
        buckets = 1 << len(rows).bit_length()
        bucket = _bucket(rows.astype(np.int32), buckets)
        sizes = np.bincount(bucket, minlength=buckets)
        width = max(8, int(sizes.max()))
        # The padding repeats a real row with its own number, so it can match nothing else.
        order = np.pad(np.argsort(bucket), (0, width), mode="edge").astype(np.int32)
        first = (np.cumsum(sizes) - sizes).astype(np.int32)
        return cls(jnp.asarray(first), jnp.asarray(rows[order]), jnp.asarray(order), width)

    def find(self, vector: Int[Array, " fields"]) -> Int[Array, ""]:
        """The number of the row that equals `vector`, or -1."""
        begin = self.first[_bucket(vector, len(self.first))]
        near = jax.lax.dynamic_slice_in_dim(self.rows, begin, self.width)
        numbers = jax.lax.dynamic_slice_in_dim(self.number, begin, self.width)
        return jnp.max(jnp.where((near == vector[None]).all(axis=1), numbers, -1))


def _bucket(vectors: Any, buckets: int) -> Any:
    """The same hash for numpy and JAX arrays, over their last axis."""
    odd = np.random.default_rng(0).integers(2**32, size=vectors.shape[-1], dtype=np.uint32) | 1
    digest = (vectors.astype(np.uint32) * odd).sum(axis=-1, dtype=np.uint32)
    digest = (digest ^ digest >> 15) * np.uint32(0x9E3779B1)
    return (digest >> 33 - buckets.bit_length()).astype(np.int32)
