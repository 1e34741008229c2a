"""A layout's stepping rule inside compiled code."""

from contextlib import AbstractContextManager
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.errors import InputError
from shieldwall.game.game import Game, flatten
from shieldwall.runtime.arrays import Arrays
from shieldwall.runtime.layout import Layout
from shieldwall.runtime.lookup import bucket_of


class _JaxArrays(Arrays):
    """JAX rounds float64 arguments to float32 unless the whole program is in 64-bit mode."""

    module = jnp

    def wide(self) -> AbstractContextManager[Any]:
        return jax.enable_x64(True)

    def load(self, stored: Any) -> Any:
        return jax.lax.bitcast_convert_type(stored, jnp.float64)

    def store(self, values: Any) -> Any:
        if isinstance(values, float | np.ndarray):
            return jnp.asarray(np.array(values, np.float64)[..., None].view(np.uint32))
        return jax.lax.bitcast_convert_type(values.astype(jnp.float64), jnp.uint32)

    def bits(self, key: Any, count: int) -> Any:
        return jax.random.bits(key, (count,), jnp.uint32)

    def keep_or_draw(self, key: Any, masks: Any, proposed: Any) -> Any:
        fine = (masks & (jnp.arange(masks.shape[1])[None] == proposed[:, None])).any(-1)
        return jnp.where(fine, proposed, draw_evenly(key, masks))

    def find(self, lookup: Any, vector: Any) -> Any:
        begin = jnp.asarray(lookup.first)[bucket_of(vector, len(lookup.first))]
        near = jax.lax.dynamic_slice_in_dim(lookup.rows, begin, lookup.width)
        numbers = jax.lax.dynamic_slice_in_dim(lookup.number, begin, lookup.width)
        return jnp.max(jnp.where((near == vector[None]).all(axis=1), numbers, -1))


JAX = _JaxArrays()


def draw_evenly(key: Array, masks: Bool[Array, "... actions"]) -> Int[Array, " ..."]:
    """One true entry of each mask."""
    return jnp.argmax(jnp.where(masks, jax.random.uniform(key, masks.shape), -1.0), axis=-1)


class Shield(eqx.Module):
    """A `Layout` on the states of a game. Its tables are leaves, so they are not compiled in."""

    game: Game[Any] = eqx.field(static=True)
    form: Any = eqx.field(static=True)
    tables: tuple[Array, ...]

    def __init__(self, game: Game[Any], layout: Layout) -> None:
        if layout.action_counts != tuple(game.action_counts) or (
            layout.fields is not None and layout.fields != len(game.field_bounds[0])
        ):
            raise InputError("The saved shield was built for a game with other states or actions.")
        arrays: dict[int, np.ndarray] = {}
        self.game, self.form = game, _form(layout, arrays)
        self.tables = tuple(
            JAX.store(array) if array.dtype == np.float64 else jnp.asarray(array)
            for array in arrays.values()
        )

    @property
    def layout(self) -> Layout:
        return _filled(self.form, self.tables)

    def start(self, state: Any, profile: Any = 0) -> Any:
        return self.layout.start(self._reading(state), profile, JAX)

    def resume(self, state: Any, profile: Any = 0) -> Any:
        return self.layout.resume(self._reading(state), profile, JAX)

    def allowed(self, memory: Any, state: Any) -> Bool[Array, "agents actions"]:
        return self.layout.allowed(memory, self._reading(state), JAX)

    def allowed_joint(self, memory: Any, state: Any) -> Bool[Array, " joint_actions"]:
        return self.layout.allowed_joint(memory, self._reading(state), JAX)

    def act(self, memory: Any, state: Any, proposed: Array, policy: Any, key: Array) -> Any:
        return self.layout.act(memory, self._reading(state), proposed, policy, key, JAX)

    def advance(self, memory: Any, executed: Int[Array, " agents"], state: Any) -> Any:
        return self.layout.advance(memory, executed, self._reading(state), JAX)

    def failed(self, memory: Any) -> Bool[Array, ""]:
        return self.layout.failed(memory, JAX)

    def features(self, memory: Any) -> Float[Array, "agents features"]:
        return self.layout.features(memory, JAX)

    def _reading(self, state: Any) -> Any:
        return _Reading(self.game, state)


class _Reading:
    """A `Reading` whose parts are traced only if the rule reads them."""

    def __init__(self, game: Game[Any], state: Any) -> None:
        self._parts = {
            "state": lambda: flatten(state),
            "available": lambda: game.available(state),
            "terminal": lambda: game.terminal(state),
            "finished": lambda: game.finished(state),
            "observations": lambda: game.observe(state, jnp.int32(0)),
        }

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, self._parts[name]())


class _Slot(NamedTuple):
    table: int


class _Parts(NamedTuple):
    """A tuple or a dataclass, taken apart. Equal ones share compiled code."""

    kind: type
    parts: tuple[Any, ...]


def _form(value: Any, arrays: dict[int, np.ndarray]) -> Any:
    """`value` with a slot for each array. The arrays are collected, each once."""
    if isinstance(value, np.ndarray):
        arrays[id(value)] = value
        return _Slot(list(arrays).index(id(value)))
    if is_dataclass(value):
        parts = tuple(_form(getattr(value, field.name), arrays) for field in fields(value))
    elif type(value) is tuple:
        parts = tuple(_form(part, arrays) for part in value)
    else:
        return value
    by_identity = type(value).__eq__ is object.__eq__
    if by_identity or any(isinstance(part, _Slot | _Parts) for part in parts):
        return _Parts(type(value), parts)
    return value


def _filled(form: Any, tables: tuple[Array, ...]) -> Any:
    if not isinstance(form, _Parts):
        return tables[form.table] if isinstance(form, _Slot) else form
    parts = tuple(_filled(part, tables) for part in form.parts)
    if form.kind is tuple:
        return parts
    return form.kind(**{f.name: part for f, part in zip(fields(form.kind), parts, strict=True)})
