"""A shielded game for Python loops: one compiled call a step, with one array each way."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from struct import Struct
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shieldwall.envs.latency import low_latency, resident
from shieldwall.play.episode import Episode, ShieldedGame
from shieldwall.xla import generator, on_cpu

# Each argument costs about a microsecond a call, so a table up to this size is compiled in.
_CONSTANT_BYTES = 2**20
_BYTE, _WORD, _FLOAT = np.dtype(np.int8), np.dtype(np.int32), np.dtype(np.float32)


class Report(NamedTuple):
    """What Python reads after a reset or a step. Flags are 0 or 1."""

    observations: np.ndarray
    masks: np.ndarray
    episode: bytes
    rewards: tuple[float, ...]
    executed: tuple[int, ...]
    finished: tuple[int, ...]
    out_of_time: int
    violation: int
    failed: int


class _Table(NamedTuple):
    """One array of a shield, as a key for compiled code. Without `data` it is an argument."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data: bytes | None


class PackedGame:
    """Calls the compiled functions of a `ShieldedGame`, with the episode as 32-bit words.

    A call costs far more for each array that crosses than for its size, so all that changes
    travels in one vector. Randomness enters as `seed`, eight bytes.
    """

    @on_cpu()
    def __init__(self, env: ShieldedGame) -> None:
        self.env = env
        leaves, structure = jax.tree.flatten(env)
        tables, self._arguments = [], []
        for leaf in (np.asarray(jnp.asarray(leaf)) for leaf in leaves):
            small = leaf.nbytes <= _CONSTANT_BYTES
            tables.append(_Table(leaf.shape, leaf.dtype, leaf.tobytes() if small else None))
            self._arguments += [] if small else [resident(leaf)]
        self._programs = _programs(structure, tuple(tables))

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedGame, (jax.device_get(self.env),)  # loading a JAX array starts every backend

    def __deepcopy__(self, memo: Any) -> "PackedGame":
        return self  # nothing in it changes, and a copy would compile again

    def reset(self, seed: bytes, profile: int) -> Report:
        return self._read(self._call(self._programs.reset, seed + np.int32(profile).tobytes()))

    def step(
        self, episode: bytes, seed: bytes, proposed: Sequence[int], policy: np.ndarray | None
    ) -> Report:
        given = episode + seed + self._programs.actions.pack(*proposed)
        if policy is not None:
            given += policy.astype(np.float32).tobytes()
        return self._read(self._call(self._programs.step, given))

    def state(self, episode: bytes) -> Any:
        """The game's state, as numpy arrays."""
        return self._programs.unpack(np.frombuffer(episode, _WORD).copy()).state

    def global_state(self, episode: bytes) -> np.ndarray:
        return np.array(self._call(self._programs.global_state, episode))

    def joint_mask(self, episode: bytes) -> np.ndarray:
        return np.array(self._call(self._programs.joint_mask, episode))

    def _call(self, program: Callable[..., Array], given: bytes) -> Any:
        return program(np.frombuffer(given, _WORD), *self._arguments)

    def _read(self, output: Any) -> Report:
        # A bytearray makes the observations writable, as torch wants them to be.
        data, layout = bytearray(output), self._programs
        header, agents = layout.header.unpack_from(data), layout.mask_shape[0]
        return Report(
            np.ndarray(layout.seen_shape, _FLOAT, data, layout.seen_offset),
            np.ndarray(layout.mask_shape, _BYTE, data, layout.header.size),
            header[-1],
            header[:agents],
            header[agents : 2 * agents],
            header[2 * agents : -4],
            *header[-4:-1],
        )


class _Programs:
    """The compiled functions of a shielded game, and the layout of what they return."""

    def __init__(self, structure: Any, tables: tuple[_Table, ...]) -> None:
        self._structure, self._tables = structure, tables

        def begin(*leaves: Array) -> tuple[Episode, Array, Array]:
            env = structure.unflatten(leaves)
            episode = env.reset(jax.random.key(0))
            return episode, env.observe(episode), env.allowed(episode)

        shapes = (jax.ShapeDtypeStruct(table.shape, table.dtype) for table in tables)
        with jax.enable_x64(False):
            episode, seen, masks = jax.eval_shape(begin, *shapes)
        self._fields, self._episode_structure = jax.tree.flatten(episode)
        self._episode_words, agents = sum(field.size for field in self._fields), masks.shape[0]
        self.actions = Struct(f"={agents}i")
        self.header = Struct(f"={agents}f{2 * agents + 3}i{4 * self._episode_words}s")
        self.mask_shape, self.seen_shape = masks.shape, seen.shape
        self.seen_offset = self.header.size + masks.size + -masks.size % 4
        self.reset = self._compiled(self._reset)
        self.step = self._compiled(self._step)
        self.global_state = self._compiled(lambda env, words: env.global_state(self.unpack(words)))
        self.joint_mask = self._compiled(lambda env, words: env.allowed_joint(self.unpack(words)))

    def _compiled(self, function: Callable[[ShieldedGame, Array], Array]) -> Callable[..., Array]:
        def program(words: Array, *arguments: Array) -> Array:
            given = iter(arguments)
            with jax.enable_x64(False):  # an episode must fit in words, whatever the user's mode
                leaves = [
                    next(given) if data is None else jnp.asarray(np.ndarray(shape, dtype, data))
                    for shape, dtype, data in self._tables
                ]
                return function(self._structure.unflatten(leaves), words)

        return low_latency(program)

    def unpack(self, words: Any) -> Episode:
        fields, offset = [], 0
        for field in self._fields:
            part = words[offset : offset + field.size].reshape(field.shape)
            fields.append(part.view(field.dtype) if _is_word(field) else part.astype(field.dtype))
            offset += field.size
        return Episode(*jax.tree.unflatten(self._episode_structure, fields))

    def _reset(self, env: ShieldedGame, words: Array) -> Array:
        episode = env.reset(_key(words[:2]), words[2])
        nothing = jnp.zeros(len(env.game.agents), jnp.int32)
        return self._pack(env, episode, nothing, nothing, episode.violated, env.failed(episode))

    def _step(self, env: ShieldedGame, words: Array) -> Array:
        agents, given = len(env.game.agents), words[self._episode_words :]
        seed, proposed, rest = given[:2], given[2 : 2 + agents], given[2 + agents :]
        policy = rest.view(jnp.float32).reshape(agents, -1) if rest.size else None
        episode, outcome = env.step(self.unpack(words), proposed, _key(seed), policy)
        return self._pack(
            env, episode, outcome.rewards, outcome.executed, outcome.violation, outcome.failed
        )

    def _pack(
        self,
        env: ShieldedGame,
        episode: Episode,
        rewards: Array,
        executed: Array,
        violation: Any,
        failed: Array,
    ) -> Array:
        game = env.game
        fields = zip(jax.tree.leaves(episode), self._fields, strict=True)
        parts = [
            rewards.astype(jnp.float32),
            executed,
            game.finished(episode.state) | game.terminal(episode.state),
            episode.time >= game.max_steps,
            violation,
            failed,
            *(jnp.asarray(leaf, field.dtype) for leaf, field in fields),
            _as_bytes(env.allowed(episode)),
            env.observe(episode).astype(jnp.float32),
        ]
        flat = [jnp.ravel(part) for part in parts]
        return jnp.concatenate(
            [part.view(jnp.int32) if _is_word(part) else part.astype(jnp.int32) for part in flat]
        )


_programs = lru_cache(maxsize=16)(_Programs)


def _is_word(array: Any) -> bool:
    """Whether its bits travel as they are. Other types are converted."""
    return bool(array.dtype.itemsize == 4)


def _as_bytes(flags: Array) -> Array:
    """Words that hold one flag in each byte."""
    return jnp.pad(flags.ravel(), (0, -flags.size % 4)).astype(jnp.int8).view(jnp.int32)


def _key(words: Array) -> Array:
    return jax.random.wrap_key_data(words.view(jnp.uint32), impl=generator())
