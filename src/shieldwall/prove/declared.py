"""Testing what a game declares of its starts and its chance against what it draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, users_code
from shieldwall.game.game import Game, flatten
from shieldwall.game.sampling import start_states
from shieldwall.timing import compiling

_EPISODES, _STEPS = 512, 32


def check_declared(game: Game[Any]) -> None:
    """A proof takes `possible_start`, `chance_bounds` and `possible_chance` on trust."""
    seeds = np.arange(_EPISODES, dtype=np.uint32)
    with compiling(), users_code("Trying out the game's possible starts and outcomes of chance"):
        if game.overrides_rule("possible_start"):
            _check_starts(game, seeds)
        if (bounds := game.chance_bounds()) is not None:
            _check_chance(game, bounds, seeds)


def _check_starts(game: Any, seeds: Any) -> None:
    def judged(seeds: Any, listed: Any) -> tuple[Any, Any]:
        drawn = jax.vmap(lambda seed: flatten(game.sample_start(jax.random.key(seed))))(seeds)
        rows = jnp.concatenate([listed, drawn])
        return rows, jax.vmap(lambda row: game.possible_start(game.unflatten(row)))(rows)

    rows, possible = jax.jit(judged)(seeds, start_states(game))
    if possible is not None and not np.all(possible):
        raise InputError(
            f"The game can start in the state {rows[np.argmin(possible)].tolist()}, of which its "
            "possible_start is false. It must hold of every start state."
        )


def _check_chance(game: Any, bounds: Any, seeds: Any) -> None:
    def advance(carry: tuple[Any, Any], key: Any) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
        state, over = game.unflatten(carry[0]), carry[1]
        acting, drawing = jax.random.split(key)
        offered = game.available(state)
        actions = jnp.where(offered, jax.random.uniform(acting, offered.shape), -1).argmax(axis=1)
        chance = game.sample_chance(drawing, state, actions)
        inside = jax.tree.map(
            lambda x, low, high: jnp.all((x >= low) & (x <= high)), chance, *bounds
        )
        declared = jnp.all(jnp.array(jax.tree.leaves(inside)))
        declared &= jnp.all(game.possible_chance(state, actions, chance))
        over |= game.terminal(state)
        after = flatten(game.step(state, actions, chance)[0])
        return (after, over), (declared | over, carry[0], chance)

    def episode(seed: Any) -> Any:
        starting, key = jax.random.split(jax.random.key(seed))
        start = flatten(game.sample_start(starting)), jnp.zeros((), bool)
        return jax.lax.scan(advance, start, jax.random.split(key, _STEPS))[1]

    declared, states, chances = jax.jit(jax.vmap(episode))(seeds)
    for episode_number, time in np.argwhere(~np.asarray(declared))[:1]:
        at = episode_number, time
        chance = jax.tree.map(lambda leaf, at=at: leaf[at].tolist(), chances)
        raise InputError(
            f"In the state {states[at].tolist()}, the game drew the outcome of chance {chance}, "
            "which its chance_bounds or possible_chance rules out. They must admit every outcome."
        )
