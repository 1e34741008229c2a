"""Pressure Plate: holders keep doors open so that a runner can reach the goal."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from shieldwall.spec.task import Task
from shieldwall.tasks.maps import map_names, map_text
from shieldwall.tasks.pressure_plate import specification
from shieldwall.tasks.pressure_plate.game import PressurePlate
from shieldwall.tasks.pressure_plate.layout import MAPS, parse_layout
from shieldwall.tasks.pressure_plate.views import door_views, runner_on_floor


def task(
    *,
    layout: str = "linear-3",
    success_reward: float = 10.0,
    timestep_penalty: float = 0.01,
    max_steps: int = 50,
    sensor_range: int = 3,
) -> Task:
    """`layout` is a built-in map's name, a map file, or the lines of a map."""
    text = map_text(layout, MAPS)
    game = PressurePlate(
        parse_layout(text),
        success_reward=success_reward,
        timestep_penalty=timestep_penalty,
        max_steps=max_steps,
        sensor_range=sensor_range,
    )
    # A saved shield or run must name the map itself, since a file can change or go.
    built_in = layout in map_names(MAPS)
    return task_of(game, {"layout": layout if built_in else "\n".join(text.split()) + "\n"})


def task_of(game: PressurePlate, parameters: Mapping[str, Any]) -> Task:
    doors = len(game.layout.doors)
    return Task(
        game,
        formulas=specification.formulas(doors),
        alphabets=specification.alphabets(doors),
        profiles=specification.profiles(doors),
        views=door_views(game),
        invariant=partial(runner_on_floor, game),
        parameters=parameters,
    )
