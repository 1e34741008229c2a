"""Pictures of the single track."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, INK, RULE, WHITE, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.railway.state import DONE, HEADINGS, MOVING, PHASES, State


def draw_text(length: int, state: State) -> str:
    """The track with `0>` and `<1` on it, above both trains' phases."""
    cells = {(x, 0): "==" for x in range(length)}
    cells |= {(int(state.column[i]) - 1, 0): train for i, train in enumerate(("0>", "<1"))}
    phases = ", ".join(f"{i} {PHASES[phase]}" for i, phase in enumerate(state.phase))
    return f"{grid_text(length, 1, cells)}\n{phases}" + ", deadlocked" * bool(state.deadlocked)


def draw_image(length: int, state: State) -> np.ndarray:
    """A train waits above the end where it enters, and rests, pale, below the one where it left."""
    canvas = Canvas(length + 2, 3, ruled=False)
    for x in range(2, 2 * length + 1):
        canvas.line((x / 2, 0.7), (x / 2, 1.3), RULE)
    for y in (0.85, 1.15):
        canvas.line((0.5, y), (length + 0.5, y), INK, width=0.05)
    for i, (entry, target) in enumerate(((1, length), (length, 1))):
        x, y, colour = int(state.column[i]), 1, agent_colour(i)
        if state.phase[i] == DONE:
            x, y, colour = target, 2, pale(colour, 0.55)
        elif not x:
            x, y = entry, 0
        if state.deadlocked:
            canvas.square(x, y, DANGER, hollow=True)
        canvas.square(x, y, colour, size=0.6)
        if state.phase[i] == MOVING:
            canvas.pointer(x, y, (HEADINGS[i], 0), colour)
        canvas.text(x, y, str(i), WHITE)
    return canvas.pixels()
