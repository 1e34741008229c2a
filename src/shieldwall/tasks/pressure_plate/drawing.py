"""Pictures of Pressure Plate."""

import numpy as np

from shieldwall.tasks.canvas import GOLD, INK, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.pressure_plate.layout import Cell, Layout
from shieldwall.tasks.pressure_plate.state import State


def _positions(state: State) -> list[Cell]:
    return list(zip(state.x.tolist(), state.y.tolist(), strict=True))


def draw_text(layout: Layout, state: State) -> str:
    """The symbols of a map, with `_` for an open door. An agent hides what it stands on."""
    positions = _positions(state)
    cells = dict.fromkeys(layout.walls, "#") | {layout.goal: "*"}
    for i, (door, plate) in enumerate(zip(layout.doors, layout.plates, strict=True)):
        letter = chr(ord("A") + i % 26)
        cells[plate] = letter.lower()
        cells |= dict.fromkeys(door, "_" if positions[i] == plate else letter)
    cells |= {cell: str(agent) for agent, cell in enumerate(positions)}
    return grid_text(layout.width, layout.height, cells)


def draw_image(layout: Layout, state: State) -> np.ndarray:
    """A door and its plate have their holder's colour; an open door is a mere frame."""
    canvas, positions = Canvas(layout.width, layout.height), _positions(state)
    for wall in layout.walls:
        canvas.square(*wall, INK)
    canvas.star(*layout.goal, GOLD)
    for i, (door, plate) in enumerate(zip(layout.doors, layout.plates, strict=True)):
        canvas.square(*plate, pale(agent_colour(i)), size=0.9)
        for cell in door:
            canvas.square(*cell, agent_colour(i), hollow=positions[i] == plate)
    for agent, cell in enumerate(positions):
        canvas.agent(*cell, agent)
    return canvas.pixels()
