"""Pictures of path finding."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, INK, PAPER, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.maps import Cell

# An agent's number, its cell and its goal as (x, y), and whether it has collided.
Agent = tuple[int, Cell, Cell, bool]
_WALL = pale(INK, 0.75)
_LARGEST_CANVAS = 64  # cells a side; on a larger map, numbers and rings could not be made out


def draw_text(free: np.ndarray, agents: list[Agent]) -> str:
    """`@` is blocked, `3` is agent 3, `g3` its goal, and `3!` the agent in a collision."""
    cells = {(x, y): "@" for y, x in np.argwhere(~free).tolist()}
    cells |= {goal: f"g{i}" for i, _, goal, _ in agents}
    cells |= {cell: f"{i}{'!' * collided}" for i, cell, _, collided in agents}
    return grid_text(free.shape[1], free.shape[0], cells)


def draw_image(free: np.ndarray, agents: list[Agent]) -> np.ndarray:
    """An agent is a disc and its goal a ring. The cell of a collision is red."""
    if max(free.shape) > _LARGEST_CANVAS:
        return _overview(free, agents)
    canvas = Canvas(free.shape[1], free.shape[0])
    for y, x in np.argwhere(~free):
        canvas.square(x, y, _WALL)
    for i, _, goal, _ in agents:
        canvas.disc(*goal, agent_colour(i), size=0.92, hollow=True)
        canvas.text(*goal, str(i), agent_colour(i))
    for i, cell, _, collided in agents:
        if collided:
            canvas.square(*cell, DANGER)
        canvas.agent(*cell, i)
    return canvas.pixels()


def _overview(free: np.ndarray, agents: list[Agent]) -> np.ndarray:
    """A block of pixels for each cell, pale for a goal."""
    pixels = np.array([_WALL, PAPER], np.uint8)[free.astype(int)]
    for i, _, (x, y), _ in agents:
        pixels[y, x] = pale(agent_colour(i), 0.4)
    for i, (x, y), _, collided in agents:
        pixels[y, x] = DANGER if collided else agent_colour(i)
    scale = max(1, 960 // max(free.shape))
    return pixels.repeat(scale, 0).repeat(scale, 1)
