"""The hunters by their numbers, and the stag as S or a star."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, GOLD, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.stag_hunt.state import STAG, State


def _cells(state: State) -> list[tuple[int, int]]:
    return [(int(x), int(y)) for x, y in zip(state.x, state.y, strict=True)]


def draw_text(size: int, state: State) -> str:
    cells: dict[tuple[int, int], str] = {}
    for cell, sign in zip(_cells(state), "01S", strict=True):
        cells[cell] = cells.get(cell, "") + sign
    return grid_text(size, size, cells)


def draw_image(size: int, homes: State, state: State) -> np.ndarray:
    canvas, cells = Canvas(size, size), _cells(state)
    for agent, home in enumerate(_cells(homes)[:STAG]):
        canvas.square(*home, pale(agent_colour(agent)), size=0.94)
    canvas.star(*cells[STAG], DANGER if cells.count(cells[STAG]) == 2 else GOLD)
    for agent, (x, y) in enumerate(cells[:STAG]):
        # Those who share a cell step aside, so that all stay visible.
        shared = cells.count((x, y)) > 1
        aside = 0.5 * agent - 0.25 if shared else 0.0
        canvas.agent(x + aside, y + 0.22 * shared, agent, size=0.5 if shared else 0.75)
    return canvas.pixels()
