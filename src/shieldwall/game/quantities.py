"""A JAX game's integer quantities: reading them, and comparing them exactly."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from shieldwall.errors import InputError, users_code
from shieldwall.game.dtypes import game_mode, uncast, wide_constants
from shieldwall.logic.comparison import TESTS, Comparison, not_whole
from shieldwall.timing import compiling
from shieldwall.xla import on_cpu

_BATCH = 1024


def measured(game: Any, state: Any) -> dict[tuple[str, ...], Array]:
    """The game's `quantities`, checked, as a flat array for each tuple of names."""
    returned = game.quantities(state) if game.has_quantities() else {}
    if not isinstance(returned, Mapping):
        raise InputError(
            "The game's quantities must give a dict from names to integers, not "
            f"{type(returned).__name__}. If it is a helper of your own, rename it."
        )
    found: dict[tuple[str, ...], Array] = {}
    for key, given in returned.items():
        names = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"A quantity's name must be text, not {key!r}.")
        # One array of a list's entries would have one type, and wrap those that do not fit it.
        entries = jax.tree.leaves(given, lambda part: not isinstance(part, list | tuple))
        arrays = [each if isinstance(each, jax.Array) else np.asarray(each) for each in entries]
        if (size := sum(values.size for values in arrays)) != len(names):
            raise InputError(f"The quantities {key!r} got {size} values, and need {len(names)}.")
        for values in arrays:
            own, names = names[: values.size], names[values.size :]
            if values.dtype.kind not in "iu":
                raise not_whole(", ".join(own), f"of type {values.dtype}")
            if isinstance(values, np.ndarray):
                _require_uncut(f"The quantity {', '.join(own)!r} is", values)
            if own in found:
                raise InputError(f"Two quantities are called {own[0]!r}.")
            found |= {own: jnp.ravel(jnp.asarray(values))} if own else {}
    return found


def require_narrow_constants(game: Any) -> None:
    """Refuses numpy's numbers that reach the game's quantities only once JAX has cut them."""
    with uncast(game):
        if not jax.enable_x64.value:
            state = jax.tree.map(jnp.asarray, game.unflatten(game.field_bounds[0]))
            for values in wide_constants(game.quantities, state):
                _require_uncut("The game's quantities use", values)


def _require_uncut(what: str, values: np.ndarray) -> None:
    for number in values[values.astype(jnp.result_type(values)) != values][:1].tolist():
        raise InputError(
            f"{what} {number:,}, which JAX would cut to 32 bits. Count in larger units, or turn "
            "on jax_enable_x64."
        )


def compare(game: Any, state: Any, comparisons: list[Comparison]) -> Bool[Array, " comparisons"]:
    with game_mode(game):
        given = measured(game, state)
        place = {name: (key, i) for key in given for i, name in enumerate(key)}

        def value(name: str) -> Array:
            key, i = place[name]
            return given[key][i]

        known = frozenset(game.quantity_names)
        return jnp.stack([_exactly(c.relation, *c.sides(known, value)) for c in comparisons])


def _exactly(relation: str, left: Array, right: Array | int) -> Array:
    """JAX would wrap a constant into a narrow type, and compare uint32 with int32 as int32."""
    test = TESTS[relation]
    if isinstance(right, int):
        limits = np.iinfo(left.dtype)
        if limits.min <= right <= limits.max:
            return test(left, np.asarray(right, left.dtype))
        return jnp.asarray(test(0, right))
    # Two's complement keeps the order of numbers that have the same sign.
    width = max(left.dtype.itemsize, right.dtype.itemsize)
    a, b = (side.astype(f"{side.dtype.kind}{width}").astype(f"u{width}") for side in (left, right))
    return jnp.where((left < 0) == (right < 0), test(a, b), test(right < 0, left < 0))


class Gauge:
    """Gives int64 [states, quantities] for a game's flattened states, `batch` at a time."""

    def __init__(self, game: Any, batch: int = _BATCH) -> None:
        self._game, self._batch = game, batch
        self._compiled = jax.jit(jax.vmap(self._of_state))

    def _of_state(self, vector: Array) -> list[Array]:
        return list(measured(self._game, self._game.unflatten(vector)).values())

    def __call__(self, states: np.ndarray) -> np.ndarray:
        game, states = self._game, np.asarray(states, np.int32)
        if not (len(states) and game.quantity_names):
            return np.zeros((len(states), len(game.quantity_names)), np.int64)
        if hasattr(game, "listed_graph"):
            return game.graph.quantities[states[:, 0]]
        batches = np.resize(states, (-(-len(states) // self._batch), self._batch, states.shape[1]))
        with compiling(), users_code("Tracing the game's quantities"), game_mode(game), on_cpu():
            parts = list(map(np.concatenate, zip(*map(self._compiled, batches), strict=True)))
        if any((part >= 2**63).any() for part in parts):
            raise InputError("A quantity of the game reaches 2^63, and must stay below it.")
        return np.concatenate([part.astype(np.int64) for part in parts], axis=1)[: len(states)]

    def named(self, state: Any) -> dict[str, int]:
        """Those of one flattened state."""
        names = self._game.quantity_names
        return dict(zip(names, self(np.array([state]))[0].tolist(), strict=True)) if names else {}
