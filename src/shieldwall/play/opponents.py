"""The fixed policies that a probabilistic shield assumes of other agents."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from shieldwall.errors import InputError
from shieldwall.game.game import Game, flatten
from shieldwall.game.opponent import Opponent
from shieldwall.play.episode import Opponents
from shieldwall.play.shield import JAX
from shieldwall.runtime.lookup import Lookup
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.roles import named_opponent, parse_learned
from shieldwall.spec.task import Task


def assumed_opponents(task: Task, saved: SavedShield) -> Opponents | None:
    """Those that the shield was built against."""
    game, claim = task.game, saved.claim
    if "opponent" not in claim:
        return None
    name, others, opponent = claim["opponent"]["name"], list(claim["opponent"]["agents"]), None
    if "opponent_weights" in saved.arrays:
        opponent = _from_table(game, name, others, saved)
    elif others and ("opponent_intervals" not in saved.arrays or parse_learned(name)):
        opponent = named_opponent(task, name)
    if others and opponent is None:
        raise InputError(
            f"The shield assumes that {' and '.join(map(str, others))} will keep playing as "
            f"{name!r} says, and the task has no such opponent. Use it around the real environment."
        )
    return Opponents.of(game, opponent, others)


def _from_table(game: Game[Any], name: str, agents: list[str], saved: SavedShield) -> Opponent:
    """Playing from the table keeps a network's rounding from departing from what was certified."""
    table, states = saved.arrays["opponent_weights"], Lookup.of(saved.arrays["states"])

    def weights(state: Any, agent: int) -> Array:
        own = table[:, agents.index(game.agents[agent]), : game.action_counts[agent]]
        number = JAX.find(states, flatten(state))
        return jnp.where(number < 0, 1, jnp.asarray(own)[number])

    return Opponent(name, weights, scripted=False)
