"""Gymnasium's spaces, which also sample from a JAX key and test JAX arrays, as JaxMARL's do."""

import sys
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


def _key(mask: Any, rng: Any) -> Any:
    """The key among the arguments of `sample`, whose first is a mask to Gymnasium."""
    kind = getattr(mask, "dtype", np.int8)
    return mask if jnp.issubdtype(kind, jax.dtypes.prng_key) or kind == np.uint32 else rng


class _Either:
    def __contains__(self, x: Any) -> bool:
        return bool(self.contains(x))  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self).__name__,), vars(self)


class Discrete(_Either, spaces.Discrete):
    def sample(self, mask: Any = None, probability: Any = None, *, rng: Any = None) -> Any:
        if (key := _key(mask, rng)) is None:
            return super().sample(mask, probability)
        return jax.random.randint(key, (), 0, int(self.n), jnp.int32)

    def contains(self, x: Any) -> Any:
        if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jnp.integer):
            return (x >= 0) & (x < int(self.n))
        return super().contains(x)


class Box(_Either, spaces.Box):
    def sample(self, mask: Any = None, probability: Any = None, *, rng: Any = None) -> Any:
        if (key := _key(mask, rng)) is None:
            return super().sample(mask, probability)
        # An open side is closed one unit from the other, or from zero.
        low = np.where(self.bounded_below, self.low, np.minimum(self.high, 0) - 1)
        high = np.where(self.bounded_above, self.high, np.maximum(self.low, 0) + 1)
        return jax.random.uniform(key, self.shape, jnp.float32, low, high)

    def contains(self, x: Any) -> Any:
        if isinstance(x, jax.Array) and x.shape == self.shape:
            return ((x >= self.low) & (x <= self.high)).all()
        return super().contains(x)


def known_to_jaxmarl(space: Any) -> Any:
    """`space`, now also an instance of JaxMARL's class of its name, which its wrappers test for.

    Whoever uses those has imported JaxMARL, so it is never imported here.
    """
    if theirs := sys.modules.get("jaxmarl.environments.spaces"):
        name = type(space).__name__
        space.__class__ = _both(name, getattr(theirs, name))
    return space


_OURS: dict[str, Any] = {"Discrete": Discrete, "Box": Box}


@cache
def _both(name: str, theirs: type) -> type:
    return type(name, (_OURS[name], theirs), {})


def _blank(name: str) -> Any:
    return object.__new__(_OURS[name])
