"""Testing what a game declares of its starts and its chance against what it draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, LimitError, users_code
from shieldwall.game.game import Game, flatten
from shieldwall.game.sampling import start_states
from shieldwall.timing import compiling
from shieldwall.xla import FOR_PLAYING, tuned

_EPISODES, _STEPS = 512, 32
# With a long list of outcomes, fewer episodes keep the comparisons of one step to about this many.
_COMPARISONS = 2**19


def check_declared(game: Game[Any]) -> None:
    """A proof takes the starts and the outcomes of chance on trust, listed or described.

    Raises:
        InputError: A description leaves out what the game draws.
        LimitError: A list does. Such a game can be played and tested, but not proved.
    """
    seeds = np.arange(_EPISODES, dtype=np.uint32)
    with compiling(), users_code("Trying out the game's possible starts and outcomes of chance"):
        if game.overrides_rule("possible_start") or game.overrides_rule("sample_start"):
            _check_starts(game, seeds)
        if (bounds := game.chance_bounds()) is not None:
            _check_chance(game, bounds, seeds)
        elif game.overrides_rule("sample_chance"):
            _check_chance(game, None, seeds[: _COMPARISONS // game.chance_count()])


def _check_starts(game: Any, seeds: Any) -> None:
    def judged(seeds: Any, listed: Any) -> tuple[Any, Any]:
        drawn = jax.vmap(lambda seed: flatten(game.sample_start(jax.random.key(seed))))(seeds)
        rows = jnp.concatenate([listed, drawn])
        return rows, jax.vmap(lambda row: game.possible_start(game.unflatten(row)))(rows)

    listed, (low, high) = start_states(game), game.field_bounds
    rows, possible = jax.device_get(tuned(FOR_PLAYING)(judged)(seeds, listed))
    for row in rows[((rows < low) | (rows > high)).any(axis=1)][:1]:
        raise InputError(f"The game's sample_start drew {row.tolist()}, outside its bounds.")
    if possible is None:
        known = set(map(bytes, listed))
        for row in (row for row in rows[len(listed) :] if bytes(row) not in known):
            raise LimitError(
                f"The game's sample_start drew {row.tolist()}, which its starts does not list. "
                "List every start, or describe them with possible_start."
            )
    elif not np.all(possible):
        raise InputError(
            f"The game can start in the state {rows[np.argmin(possible)].tolist()}, of which its "
            "possible_start is false. It must hold of every start state."
        )


def _form(chance: Any) -> Any:
    return jax.tree.map(lambda x: f"{jnp.result_type(x).name}{list(jnp.shape(x))}", chance)


def _is_described(game: Any, bounds: Any, state: Any, actions: Any, chance: Any) -> Any:
    # One number in the place of an array would stand for the same outcome in every entry.
    if (form := _form(chance)) != (stated := _form(jax.tree.map(_both, *bounds))):
        raise InputError(
            f"The game draws outcomes of chance as {form}, and its chance_bounds are {stated}. "
            "They must have the same shapes and types, and hold only integers and booleans."
        )
    inside = jax.tree.map(lambda x, low, high: jnp.all((x >= low) & (x <= high)), chance, *bounds)
    possible = jnp.all(game.possible_chance(state, actions, chance))
    return jnp.all(jnp.array(jax.tree.leaves(inside))) & possible


def _both(low: Any, high: Any) -> np.ndarray:
    """An array like the unknown that a circuit makes of these bounds."""
    return np.broadcast_arrays(low, high)[0]


def _is_listed(game: Any, state: Any, actions: Any, chance: Any) -> Any:
    outcomes = jax.tree.map(jnp.asarray, game.chances())
    if (form := _form(chance)) != (listed := _form(jax.tree.map(lambda x: x[0], outcomes))):
        raise LimitError(f"The game's sample_chance draws {form}, and its chances are {listed}.")
    same = jax.tree.map(lambda xs, x: (xs == x).reshape(len(xs), -1).all(1), outcomes, chance)
    return jnp.array([game.chance_weights(state, actions) > 0, *jax.tree.leaves(same)]).all(0).any()


def _check_chance(game: Any, bounds: Any, seeds: Any) -> None:
    low, high = game.field_bounds

    def advance(carry: tuple[Any, Any], key: Any) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
        state, over = game.unflatten(carry[0]), carry[1]
        acting, drawing = jax.random.split(key)
        offered = game.available(state)
        actions = jnp.where(offered, jax.random.uniform(acting, offered.shape), -1).argmax(axis=1)
        chance = game.sample_chance(drawing, state, actions)
        if bounds is None:
            declared = _is_listed(game, state, actions, chance)
        else:
            declared = _is_described(game, bounds, state, actions, chance)
        # With no shield, play may leave the bounds, where nothing is claimed.
        over |= game.terminal(state) | ((carry[0] < low) | (carry[0] > high)).any()
        after = flatten(game.step(state, actions, chance)[0])
        return (after, over), (declared | over, carry[0], chance)

    def episode(seed: Any) -> Any:
        starting, key = jax.random.split(jax.random.key(seed))
        start = flatten(game.sample_start(starting)), jnp.zeros((), bool)
        return jax.lax.scan(advance, start, jax.random.split(key, _STEPS))[1]

    declared, states, chances = tuned(FOR_PLAYING)(jax.vmap(episode))(seeds)
    for episode_number, time in np.argwhere(~np.asarray(declared))[:1]:
        at = episode_number, time
        chance = jax.tree.map(lambda leaf, at=at: leaf[at].tolist(), chances)
        drew = f"In the state {states[at].tolist()}, the game drew the outcome of chance {chance}"
        if bounds is None:
            raise LimitError(
                f"{drew}, which its chances and chance_weights do not list. List every outcome, "
                "or describe them with chance_bounds."
            )
        raise InputError(
            f"{drew}, which its chance_bounds or possible_chance rules out. They must admit every "
            "outcome."
        )
