"""Pictures of the platoon. The cars drive to the right."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, INK, RULE, WHITE, Canvas, agent_colour
from shieldwall.tasks.car_platoon.road import Road
from shieldwall.tasks.car_platoon.state import State

_CELLS_PER_GAP = 4


def draw_text(state: State) -> str:
    """Such as `[1: +2] --8-- [0: +0] --10-- [leader: -2]`, with speeds and gaps."""
    names = ["leader", *range(len(state.gap))]
    cars = [
        f"[{name}: {'wrecked' if damaged else f'{speed:+}'}]"
        for name, speed, damaged in zip(names, state.speed, state.damaged, strict=True)
    ]
    behind = [f"{car} --{gap}-- " for car, gap in zip(cars[1:], state.gap, strict=True)]
    return "".join(reversed(behind)) + cars[0]


def draw_image(road: Road, state: State) -> np.ndarray:
    """Speeds stand above the cars and gaps below the road, in red where they are unsafe."""
    columns = 2 + (_CELLS_PER_GAP + 1) * len(state.gap)
    canvas = Canvas(columns, 3, ruled=False)
    canvas.line((-0.5, 1), (columns, 1), RULE, width=1.2)
    x = columns - 1.5
    for car, speed in enumerate(state.speed):
        if car:
            gap = int(state.gap[car - 1])
            share = min(1, (gap - road.min_gap) / (road.max_gap - road.min_gap))
            ahead, x = x, x - 1 - share * _CELLS_PER_GAP
            canvas.text((x + ahead) / 2, 2, str(gap), INK if 0 < share < 1 else DANGER)
        colour = DANGER if state.damaged[car] else agent_colour(car - 1) if car else INK
        canvas.square(x, 1, colour, size=0.7)
        canvas.pointer(x, 1, (1, 0), colour)
        canvas.text(x, 1, str(car - 1) if car else "L", WHITE)
        canvas.text(x, 0, f"{speed:+}")
    return canvas.pixels()
