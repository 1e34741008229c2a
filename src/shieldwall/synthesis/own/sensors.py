"""What each agent can read in each state, in the form in which its table compares it."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, LimitError, users_code
from shieldwall.game.game import Game
from shieldwall.game.padding import listed_observations
from shieldwall.runtime.observations import levels_of
from shieldwall.timing import compiling
from shieldwall.xla import on_cpu

# Compiled and eager code round differently in the last bits, so a number counts as one that the
# game shows if it is within this share of it (of 1, for small numbers).
TOLERANCE = 2.0**-20
_BATCH, _MOST_NUMBERS = 1024, 20_000_000_000


@dataclass(frozen=True, eq=False)
class Sensor:
    """One agent's observations of some states.

    Attributes:
        features: int32 [read]: the places in its observation that can be read.
        edges: The intervals around the numbers that it sees, for `levels_of`.
        levels: int32 [states, read].
        unread: The features that at some time vary from state to state, but cannot be read.
        blurred: Whether numbers that differ may share a level.
        width: The length of the whole observation.
    """

    features: np.ndarray
    edges: np.ndarray
    levels: np.ndarray
    unread: list[int]
    blurred: bool
    width: int


def sensors_of(game: Game[Any], states: np.ndarray) -> list[Sensor]:
    """A feature can be read if in each of `states` it is one finite number at all times."""
    if (table := listed_observations(game)) is not None:
        table = table[states[:, 0]]
        low = high = np.broadcast_to(table, (len(states), len(game.agents), table.shape[2]))
        varying = (low != low[0]).any(axis=0)
    else:
        with compiling(), on_cpu(), users_code("Observing the game's states"):
            low, high, varying = _range_over_time(game, states.astype(np.int32))
    sensors = []
    for least, most, varies in zip(low.swapaxes(0, 1), high.swapaxes(0, 1), varying, strict=True):
        readable = ((least == most) & (np.abs(least) < 1e38)).all(axis=0)
        if table is not None:
            # Trailing zeros pad a short observation, and the agent itself never sees them.
            readable &= np.logical_or.accumulate(least.any(axis=0)[::-1])[::-1]
        numbers = np.unique(least[:, readable])
        edges = _intervals(numbers)
        sensors.append(
            Sensor(
                features=np.flatnonzero(readable).astype(np.int32),
                edges=edges,
                levels=levels_of(numbers, edges)[np.searchsorted(numbers, least[:, readable])],
                unread=np.flatnonzero(varies & ~readable).tolist(),
                # From 2^24 on, the cast to float32 merges even whole numbers.
                blurred=len(edges) < 2 * len(numbers) or bool((np.abs(numbers) >= 2**24).any()),
                width=len(readable),
            )
        )
    return sensors


def _intervals(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers always stay apart; others share an interval if theirs overlap."""
    slack = np.clip(np.abs(numbers) * TOLERANCE, TOLERANCE, 0.25).astype(np.float32)
    begin, end = numbers - slack, np.nextafter(numbers + slack, np.float32(np.inf))
    first, last = np.ones((2, len(numbers)), bool)
    first[1:] = last[:-1] = begin[1:] >= end[:-1]
    return np.column_stack([begin[first], end[last]]).ravel()


def _range_over_time(game: Game[Any], states: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each feature's least and greatest value within the time limit, [states, agents, features].

    Then bool [agents, features]: whether at some one time it differs between two states.
    """

    def observe(vector: Any, time: Any) -> Any:
        return jnp.asarray(game.observe(game.unflatten(vector), time), jnp.float32)

    traced = jax.make_jaxpr(observe)(states[0], np.int32(0))
    shape, clock = traced.out_avals[0].shape, traced.jaxpr.invars[-1]
    if len(shape) != 2 or shape[0] != len(game.agents):
        raise InputError(f"observe gives shape {shape}. It must give one row for each agent.")
    timed = any(clock is given for step in traced.jaxpr.eqns for given in step.invars)
    times = game.max_steps + 1 if timed else 1
    if len(states) * times * shape[0] * shape[1] > _MOST_NUMBERS:
        raise LimitError(
            f"The observations use the time, and {len(states):,} states at {times:,} times are too "
            "many to see which features do. Lower max_steps, or leave the time out of observe."
        )

    @jax.jit
    def extremes(batch: Any) -> Any:
        def widen(time: Any, known: Any) -> Any:
            seen = jax.vmap(observe, (0, None))(batch, time.astype(jnp.int32))
            varies = (seen != seen[:1]).any(axis=0)
            return jnp.minimum(known[0], seen), jnp.maximum(known[1], seen), known[2] | varies

        endless = jnp.full((len(batch), *shape), jnp.inf, jnp.float32)
        nothing = endless, -endless, jnp.zeros(shape, bool)
        return jax.lax.fori_loop(jnp.int32(0), jnp.int32(times), widen, nothing)

    padded = np.pad(states, ((0, -len(states) % _BATCH), (0, 0)), mode="edge")
    # The first state leads every batch, so that all are compared with the same one.
    batches = np.insert(padded.reshape(-1, _BATCH, states.shape[1]), 0, states[0], axis=1)
    *sides, varying = map(np.stack, zip(*map(extremes, batches), strict=True))
    low, high = (side[:, 1:].reshape(len(padded), *shape)[: len(states)] for side in sides)
    return low, high, np.asarray(varying.any(axis=0))
