"""The labels of Pressure Plate."""

import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Labels
from shieldwall.tasks.pressure_plate.layout import Cell, Layout
from shieldwall.tasks.pressure_plate.routes import can_return
from shieldwall.tasks.pressure_plate.state import State


def label_plate(layout: Layout, state: State) -> Labels:
    agents, doors = range(len(layout.starts)), range(len(layout.doors))
    runner = f"agent_{agents[-1]}"
    rows = np.array([layout.door_rows], np.int32)
    door_bits = np.array([[_bits(door) for door in layout.doors]], np.int32)
    plate_x, plate_y = np.array(layout.plates, np.int32).T[:, None]
    cells = [(i, j) for j in range(layout.height) for i in range(layout.width)]

    # Each of these is [agents, doors].
    x, y = state.x[:, None], state.y[:, None]
    door_column = (door_bits >> x) & 1 == 1
    on_plate = (x == plate_x) & (y == plate_y)
    is_open = jnp.diagonal(on_plate)
    at_goal = (x == layout.goal[0]) & (y == layout.goal[1])

    def each_door(pattern: str) -> tuple[str, ...]:
        return tuple(pattern.format(i=i) for i in doors)

    def each_pair(what: str) -> tuple[str, ...]:
        return tuple(f"agent_{k}_{what}_{i}" for k in agents for i in doors)

    return {
        "goal_achieved": at_goal.any(),
        tuple(f"agent_{k}_at_goal" for k in agents): at_goal,
        each_pair("before_door"): y > rows,
        each_pair("after_door"): y < rows,
        each_pair("waiting_at_door"): door_column & (y == rows + 1),
        each_pair("on_plate"): on_plate,
        each_door("door_{i}_open"): is_open,
        each_door("plate_{i}_pressed"): is_open,
        each_door("agent_{i}_on_plate"): is_open,
        each_door(runner + "_in_door_{i}"): (door_column & (y == rows))[-1],
        each_door(runner + "_crossing_door_{i}"): state.crossed,
        each_door(runner + "_can_return_before_door_{i}"): can_return(
            layout, x[-1, 0], y[-1, 0], is_open
        ),
        each_door("agent_{i}_holds_door_{i}_ok"): ~state.left,
        each_door(runner + "_waits_for_door_{i}_ok"): ~state.pushed,
        tuple(f"agent_{k}_at_{i}_{j}" for k in agents for i, j in cells): (
            y * layout.width + x == np.arange(len(cells), dtype=np.int32)[None]
        ),
    }


def _bits(cells: tuple[Cell, ...]) -> int:
    return sum(1 << x for x, _ in cells)
