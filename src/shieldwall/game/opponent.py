"""Fixed policies for the agents that are not on our side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from shieldwall.game.dtypes import game_mode, whole_weights
from shieldwall.game.game import Game


@dataclass(frozen=True)
class Opponent:
    """A policy that depends on the state alone.

    Attributes:
        weights: A JAX function of (state, agent index): integer weights over that agent's actions.
        scripted: Whether it is the task's own opponent of this name. Any other is saved as a table.
    """

    name: str
    weights: Callable[[Any, int], Any]
    scripted: bool = True


def action_weights(
    game: Game[Any], opponent: Opponent, state: Any, agents: Sequence[int]
) -> Int[Array, "agents actions"]:
    """What each of `agents` draws by: its weights on the available actions, or else even ones."""
    available, rows = game.available(state), []
    for agent in agents:
        count = game.action_counts[agent]
        what = f"The weights that the opponent {opponent.name!r} gives {game.agents[agent]}"
        with game_mode(game):
            given = whole_weights(what, count, lambda s, i=agent: opponent.weights(s, i), state)
        padded = jnp.pad(given, (0, available.shape[1] - count))
        kept = jnp.where(available[agent], padded, 0)
        rows.append(jnp.where(kept.any(), kept, available[agent]))
    return jnp.stack(rows)
