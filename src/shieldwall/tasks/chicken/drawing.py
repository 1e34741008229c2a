"""The last round of Chicken: a road of three lanes, with whoever went straight in the middle."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, RULE, Canvas, agent_colour, grid_text
from shieldwall.tasks.chicken.state import STRAIGHT, State


def _cells(state: State) -> list[tuple[int, int]]:
    straight = np.asarray(state.moves) == STRAIGHT
    return [(1, 1 if straight[0] else 2), (3, 1 if straight[1] else 0)]


def _crashed(state: State) -> bool:
    return bool(np.all(state.moves == STRAIGHT))


def draw_text(state: State) -> str:
    cells = {cell: str(agent) for agent, cell in enumerate(_cells(state))}
    return grid_text(5, 3, cells | ({(2, 1): "X"} if _crashed(state) else {}))


def draw_image(state: State) -> np.ndarray:
    canvas = Canvas(5, 3, ruled=False)
    canvas.line((-0.5, 1), (4.5, 1), RULE, width=1.0)
    for agent, (x, y) in enumerate(_cells(state)):
        canvas.pointer(x, y, (-1 if agent else 1, 0), agent_colour(agent))
        canvas.agent(x, y, agent)
    if _crashed(state):
        canvas.star(2, 1, DANGER)
    return canvas.pixels()
