"""Warehouse: robots fetch shelves, and an empty one must not hold up a carrier in the queue."""

import math

from shieldwall.spec.task import Task
from shieldwall.tasks.warehouse import specification
from shieldwall.tasks.warehouse.floor import Floor
from shieldwall.tasks.warehouse.game import Warehouse


def task(
    *,
    shelf_columns: int = 1,
    column_height: int = 2,
    shelf_rows: int = 2,
    robots: int = 2,
    sensor_range: int = 1,
    reward: str = "individual",
    quota: int | None = None,
    max_inactive_steps: int | None = None,
    max_steps: int = 500,
) -> Task:
    """An episode also ends after `quota` deliveries, or `max_inactive_steps` without one."""
    game = Warehouse(
        Floor(shelf_columns=shelf_columns, column_height=column_height, shelf_rows=shelf_rows),
        robots=robots,
        sensor_range=sensor_range,
        reward=reward,
        quota=quota,
        max_inactive_steps=max_inactive_steps,
        max_steps=max_steps,
    )
    cells, shelves = game.floor.width * game.floor.height, len(game.floor.racks)
    # Where the robots are and face; who is loaded and which racks are empty; the request.
    poses, loads = math.perm(cells, robots) * 4**robots, math.comb(shelves + robots, robots)
    game.rough_states = poses * loads * shelves
    return Task(
        game,
        formulas=specification.formulas(game.agents),
        alphabets=specification.alphabets(game.agents),
        profiles=specification.profiles(game.agents),
        # Deliveries are rare at first, so the robots learn from each other's.
        training={
            "share_parameters": True,
            "discount": 0.98,
            "ppo": {"learning_rate": 4e-3, "trace_decay": 0.95, "clip": 0.2, "entropy": 0.03},
        },
        steps=500_000,
    )
