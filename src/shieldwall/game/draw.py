"""Random draws whose probabilities are as exact as those that a risk bound was computed from."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from shieldwall.game.dtypes import written
from shieldwall.runtime.arrays import uniform64

_DRAW_BITS = 62


def draw_weighted(key: Array, weights: Int[Array, " outcomes"]) -> Int[Array, ""]:
    """An index, drawn by int32 weights, whatever their sum.

    Each probability is right to 2^-96. `jax.random.randint` would not do: past a range of 2^16 it
    takes one 32-bit word modulo the range, which favours low values.
    """
    if written.get():
        return _draw_narrow(key, weights)
    words = jax.random.bits(key, (3,), jnp.uint32)
    # A remainder, shifted by so many bits, still fits in 64.
    bits = 16 if len(weights) <= 2**17 else 4
    with jax.enable_x64(True):
        wide, totals = words.astype(jnp.uint64), jnp.cumsum(weights.astype(jnp.uint64))
        drawn = (wide[0] << 32 | wide[1]) % totals[-1]
        for shift in reversed(range(0, 32, bits)):
            drawn = (drawn << bits | wide[2] >> shift & 2**bits - 1) % totals[-1]
        passed = totals <= drawn
    return jnp.sum(passed, dtype=jnp.int32)


def _draw_narrow(key: Array, weights: Int[Array, " outcomes"]) -> Int[Array, ""]:
    """The same draw for sums below 2^32, in the operations that old run folders are known by."""
    totals = jnp.cumsum(weights).astype(jnp.uint32)
    words = jax.random.bits(key, (3,), jnp.uint32)
    with jax.enable_x64(True):
        wide, total = words.astype(jnp.uint64), totals[-1].astype(jnp.uint64)
        drawn = ((wide[0] << 32 | wide[1]) % total << 32 | wide[2]) % total
        drawn = drawn.astype(jnp.uint32)
    return jnp.sum(totals <= drawn, dtype=jnp.int32)


def draw_actions(key: Array, policy: Float[Array, "... actions"]) -> Int[Array, " ..."]:
    """One draw from each distribution, in float64: what a projection assumes of a proposal."""
    words = jax.random.bits(key, (*policy.shape[:-1], 1, 2), jnp.uint32)
    with jax.enable_x64(True):
        totals = jnp.cumsum(policy.astype(jnp.float64), axis=-1)
        reached = totals >= uniform64(words) * totals[..., -1:]
    reached &= policy > 0
    return jnp.where(reached.any(-1), jnp.argmax(reached, -1), jnp.argmax(policy, -1))


def thresholds(probability: np.ndarray, edge_start: np.ndarray) -> np.ndarray:
    """uint32 [edges, 2]: the high and low word of where each edge ends in its row's 2^62 draws."""
    firsts, sizes = edge_start[:-1], np.diff(edge_start)
    shares = np.floor(probability * 2.0**_DRAW_BITS).astype(np.uint64)
    row = np.repeat(np.arange(len(sizes)), sizes)
    likeliest = np.lexsort((shares, row))[edge_start[1:] - 1]
    # Sums wrap around modulo 2^64, which leaves the differences exact.
    shares[likeliest] += np.uint64(2**_DRAW_BITS) - np.add.reduceat(shares, firsts)
    totals = np.cumsum(shares)
    ends = totals - (totals - shares)[firsts][row]
    return np.stack([ends >> 32, ends & 0xFFFFFFFF], axis=-1).astype(np.uint32)


def draw_between(
    key: Array, ends: np.ndarray, first: Any, count: Any, widest: int
) -> Int[Array, ""]:
    """A position in the row of `count` edges from `first`: how many of them end before a draw."""
    position = jnp.int32(0)
    if widest == 1:
        return position
    high, low = jax.random.bits(key, (2,), jnp.uint32)
    high >>= 64 - _DRAW_BITS
    table = jnp.asarray(ends)
    for bit in reversed(range((widest - 1).bit_length())):
        further = position + (1 << bit)
        end = table[first + jnp.minimum(further, count) - 1]
        passed = (end[0] < high) | ((end[0] == high) & (end[1] <= low))
        position = jnp.where(passed, further, position)
    return position
