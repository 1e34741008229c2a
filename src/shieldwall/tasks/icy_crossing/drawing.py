"""The crossing from above: player_0 drives to the right, and player_1 downwards."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.icy_crossing.state import CROSSING, END, State


def _cell(agent: int, place: int) -> tuple[int, int]:
    return (CROSSING, int(place)) if agent else (int(place), CROSSING)


def draw_text(state: State) -> str:
    cells = {_cell(agent, place): "-|"[agent] for agent in range(2) for place in range(END + 1)} | {
        (CROSSING, CROSSING): "+"
    }
    first, second = map(_cell, range(2), state.cells)
    cells |= {first: "X"} if first == second else {first: "0", second: "1"}
    return grid_text(END + 1, END + 1, cells)


def draw_image(state: State) -> np.ndarray:
    canvas = Canvas(END + 1, END + 1, ruled=False)
    for agent in range(2):
        for place in range(END + 1):
            canvas.square(*_cell(agent, place), pale(agent_colour(agent)), size=0.94)
    first, second = map(_cell, range(2), state.cells)
    if first == second:
        canvas.star(*first, DANGER)
    else:
        canvas.agent(*first, 0)
        canvas.agent(*second, 1)
    return canvas.pixels()
