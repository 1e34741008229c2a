"""Pictures of level-based foraging."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, GOLD, Canvas, grid_text
from shieldwall.tasks.foraging.field import Field
from shieldwall.tasks.foraging.state import State


def draw_text(field: Field, state: State) -> str:
    """`*2` is food of level 2 and `0:1` agent 0, of level 1; `!` marks a failed load."""
    cells = {(int(state.food_column), int(state.food_row)): f"*{state.food_level}"}
    for i, cell in enumerate(zip(state.column.tolist(), state.row.tolist(), strict=True)):
        cells[cell] = f"{i}:{state.level[i]}" + "!" * bool(state.failed[i])
    return grid_text(field.columns, field.rows, cells)


def draw_image(field: Field, state: State) -> np.ndarray:
    """Levels stand on the food and in a corner of each agent's cell. A load leaves a frame."""
    canvas = Canvas(field.columns, field.rows)
    if state.food_level:
        food = int(state.food_column), int(state.food_row)
        canvas.square(*food, GOLD, size=0.7)
        canvas.text(*food, str(state.food_level))
    for i, (x, y) in enumerate(zip(state.column.tolist(), state.row.tolist(), strict=True)):
        if state.failed[i] or state.loaded[i]:
            canvas.square(x, y, DANGER if state.failed[i] else GOLD, hollow=True)
        canvas.agent(x, y, i, size=0.7)
        canvas.text(x + 0.35, y + 0.33, str(state.level[i]), size=0.28)
    return canvas.pixels()
