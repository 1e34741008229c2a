"""Observations that a listed game keeps in a table, where zeros pad the shorter ones."""

from typing import Any

import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.listed import ListedGame


def listed_observations(game: Game[Any]) -> np.ndarray | None:
    """float32 [states, agents or 1, features], if `observe` only looks them up."""
    if isinstance(game, ListedGame) and type(game).observe is ListedGame.observe:
        return game.observations
    return None


def shortest_observations(game: Game[Any], width: int) -> tuple[int, ...]:
    """For each agent, the length of its observation without what may be padding."""
    if (table := listed_observations(game)) is None:
        return (width,) * len(game.agents)
    lengths = (table.any(axis=0) * np.arange(1, width + 1)).max(axis=1, initial=0)
    return tuple(np.broadcast_to(lengths, len(game.agents)).tolist())
