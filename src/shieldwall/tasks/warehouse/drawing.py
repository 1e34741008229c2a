"""Pictures of the warehouse."""

import numpy as np

from shieldwall.tasks.canvas import DANGER, GOLD, INK, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.unrolled import members
from shieldwall.tasks.warehouse.floor import Floor, ahead
from shieldwall.tasks.warehouse.state import State

_GROUND = {"G": pale(INK, 0.55), "q": pale(INK, 0.12), "r": pale(GOLD, 0.2)}


def _ground(floor: Floor) -> dict[tuple[int, int], str]:
    cells = [(x, y) for x in range(floor.width) for y in range(floor.height)]
    return (
        {place: "r" for place in cells if floor.cell(*place) in floor.racks}
        | {place: "q" for place in cells if floor.in_queue(*place)}
        | {place: "G" for place in cells if floor.cell(*place) in floor.goals}
    )


def _shelves(floor: Floor, state: State) -> dict[tuple[int, int], bool]:
    """Where each shelf is, and whether it is the requested one."""
    cells = members(state.standing) + floor.cell(state.x, state.y)[state.loaded].tolist()
    return {(cell % floor.width, cell // floor.width): cell == state.request for cell in cells}


def draw_text(floor: Floor, state: State) -> str:
    """`S` is a shelf, `*` the requested one, `r` an empty rack, `q` the queue and `G` a goal.

    `1v*` is robot 1, which faces down and carries the requested shelf; `1v(*)` is merely under it.
    """
    shelves = {place: "*" if wanted else "S" for place, wanted in _shelves(floor, state).items()}
    cells = _ground(floor) | shelves
    for i, place in enumerate(zip(state.x.tolist(), state.y.tolist(), strict=True)):
        shelf = shelves.get(place, "")
        load = f"({shelf})" if shelf and not state.loaded[i] else shelf
        cells[place] = f"{i}{'^v<>'[state.direction[i]]}{load}"
    return grid_text(floor.width, floor.height, cells)


def draw_image(floor: Floor, state: State) -> np.ndarray:
    """The requested shelf is gold. A dark frame marks a load, a red one a failure to yield."""
    canvas = Canvas(floor.width, floor.height)
    for place, kind in _ground(floor).items():
        canvas.square(*place, _GROUND[kind], size=0.96)
    for place, wanted in _shelves(floor, state).items():
        canvas.square(*place, GOLD if wanted else pale(INK, 0.35), size=0.8)
    for i, (x, y) in enumerate(zip(state.x.tolist(), state.y.tolist(), strict=True)):
        if state.loaded[i] or state.lingered[i]:
            canvas.square(x, y, DANGER if state.lingered[i] else INK, size=0.86, hollow=True)
        canvas.pointer(x, y, ahead(0, 0, int(state.direction[i])), agent_colour(i))
        canvas.agent(x, y, i, size=0.6)
    return canvas.pixels()
