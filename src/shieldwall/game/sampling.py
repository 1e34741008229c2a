"""A game without its graph: its start states, and steps sampled in batches."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, users_code
from shieldwall.game.dtypes import BAD_STEP, is_ours, start_weights
from shieldwall.game.game import Game, flatten, whole_fields
from shieldwall.timing import compiling
from shieldwall.xla import FOR_PLAYING, supported

# Each round, this share of walkers goes back to a start.
_RESTARTED = 1 / 256


class Facts(NamedTuple):
    """Flattened states, with what the rules say of them."""

    states: np.ndarray  # int32 [states, fields]
    truth: np.ndarray  # bool [states, labels]
    available: np.ndarray  # bool [states, agents, actions]; all true if nobody acts there
    terminal: np.ndarray  # bool [states]

    def at(self, index: Any) -> "Facts":
        return Facts(*(field[index] for field in self))


def weighted_starts(game: Game[Any]) -> tuple[np.ndarray, np.ndarray]:
    """int32 [starts, fields], and their positive float64 weights."""
    states, weights = game.starts()
    weights = start_weights(weights)
    leaves = [np.reshape(leaf, (len(weights), -1)) for leaf in whole_fields(states)]
    fields, (low, high) = np.concatenate(leaves, axis=1), game.field_bounds
    if fields.shape[1] != len(low) or ((fields < low) | (fields > high)).any():
        raise InputError("A start state lies outside the game's bounds.")
    return fields.astype(np.int32), weights


def start_states(game: Game[Any]) -> np.ndarray:
    """int32 [starts, fields]."""
    with users_code("Reading the game's start states"):
        return weighted_starts(game)[0]


def in_batches(function: Callable[..., Any], size: int, *given: Any) -> Any:
    """`function(*given)`, on `size` entries at a time so that one compilation serves any number."""
    count = len(jax.tree.leaves(given)[0])
    batches = np.resize(np.arange(count), (-(-count // size), size))
    parts = [function(*jax.tree.map(itemgetter(batch), given)) for batch in batches]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)


class Sampler:
    """The game's rules, compiled for `batch` states at a time. Truth lists the labels `names`."""

    def __init__(self, game: Game[Any], names: Sequence[str], batch: int) -> None:
        self._game, self._names, self._batch = game, names, batch
        self._idle = np.zeros((batch, len(game.agents)), np.int32)
        states = np.zeros((batch, len(game.field_bounds[0])), np.int32)
        with compiling(), users_code("Tracing the game's rules"):
            lowered = jax.jit(self._every).lower(np.uint32(0), states, self._idle, True)
            self._run: Callable[..., Any] = lowered.compile(supported(FOR_PLAYING))

    def starts(self) -> Facts:
        def read(states: np.ndarray) -> Any:
            return self._run(np.uint32(0), states, self._idle, False)[0]

        return Facts(*in_batches(read, self._batch, start_states(self._game)))

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Facts:
        seed = np.uint32(rng.integers(2**32))
        facts, faulty = self._run(seed, states, actions.astype(np.int32), True)
        if np.any(faulty):
            raise InputError(BAD_STEP)
        return Facts(*map(np.asarray, facts))

    def _every(self, seed: Any, states: Any, actions: Any, move: Any) -> tuple[Any, ...]:
        keys = jax.random.split(jax.random.key(seed), len(states))
        return jax.vmap(self._one, (0, 0, 0, None))(keys, states, actions, move)

    def _one(self, key: Any, vector: Any, actions: Any, move: Any) -> tuple[Any, ...]:
        game = self._game
        before = game.unflatten(vector)
        after, rewards = game.sample_step(key, before, actions)
        moved = flatten(after)
        faulty = not is_ours(type(game)) and jnp.isnan(rewards).any() & ~game.terminal(before)
        if moved.shape != vector.shape:
            raise InputError(
                "The game's step must return a state shaped like its bounds. "
                f"It gave {len(moved)} fields for {len(vector)}."
            )
        vector = jnp.where(move, moved, vector)
        state = game.unflatten(vector)
        ended = game.terminal(state)
        if jnp.shape(ended) != () or jnp.result_type(ended) != np.bool_:
            raise InputError("The game's terminal must return one bool for the whole team.")
        facts = vector, game.valuation(state, self._names), game.available(state) | ended, ended
        return facts, faulty


def draw_actions(masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One true entry of each mask, drawn evenly."""
    return np.asarray(np.where(masks, rng.random(masks.shape), -1).argmax(axis=-1))


def draw_persistent(masks: np.ndarray, last: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Like `draw_actions`, but half of the agents repeat their `last` action, to get further."""
    again = np.take_along_axis(masks, last[..., None], axis=-1)[..., 0]
    return np.where(again & (rng.random(again.shape) < 0.5), last, draw_actions(masks, rng))


def regrouped(
    rarity: np.ndarray, alive: np.ndarray, moved: float, rng: np.random.Generator
) -> np.ndarray:
    """Whom each walker goes on from: an index into the walkers, and then as many fresh starts.

    The share `moved` joins a walker that is drawn by its `rarity`. Those that are not `alive`
    start afresh, and so do a few others.
    """
    own, rarity = np.arange(count := len(alive)), rarity * alive
    luck, source = rng.random(count), own
    if alive.any():
        source = np.where(luck < moved, rng.choice(count, count, p=rarity / rarity.sum()), own)
    return np.where(~alive[source] | (luck > 1 - _RESTARTED), count + own, source)
