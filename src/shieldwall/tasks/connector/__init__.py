"""Connector: each agent draws a wire to its target, and some cells are reserved."""

from shieldwall.spec.task import Task
from shieldwall.tasks.connector import specification
from shieldwall.tasks.connector.board import MAPS, parse_board
from shieldwall.tasks.connector.game import Connector
from shieldwall.tasks.maps import map_names, map_text


def task(
    *, layout: str = "reservation_priority_conflict", reward: str = "dense", max_steps: int = 50
) -> Task:
    """`layout` is a built-in board's name, a map file, or the lines of a map."""
    text = map_text(layout, MAPS)
    game = Connector(parse_board(text), reward=reward, max_steps=max_steps)
    return Task(
        game,
        formulas=specification.formulas(game.agents),
        alphabets=specification.alphabets(game.agents),
        profiles=specification.profiles(game.agents),
        # The last newline keeps a map of one row from being taken for a name.
        parameters={} if layout in map_names(MAPS) else {"layout": "\n".join(text.split()) + "\n"},
    )
