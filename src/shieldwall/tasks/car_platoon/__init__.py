"""Car platoon: a line of cars keeps its gaps behind a leader that drives at random."""

from shieldwall.spec.task import Task
from shieldwall.tasks.car_platoon import specification
from shieldwall.tasks.car_platoon.game import CarPlatoon
from shieldwall.tasks.car_platoon.road import Road
from shieldwall.tasks.car_platoon.views import gap_views


def task(
    *,
    cars: int = 3,
    min_speed: int = -2,
    max_speed: int = 4,
    min_gap: int = 0,
    max_gap: int = 20,
    start_gap: int = 10,
    violation_penalty: float = 0.0,
    end_on_violation: bool = False,
    max_steps: int = 100,
) -> Task:
    """`cars` counts the leader too, so there is one agent fewer."""
    game = CarPlatoon(
        Road(min_speed=min_speed, max_speed=max_speed, min_gap=min_gap, max_gap=max_gap),
        cars=cars,
        start_gap=start_gap,
        violation_penalty=violation_penalty,
        end_on_violation=end_on_violation,
        max_steps=max_steps,
    )
    return Task(
        game,
        formulas=specification.formulas(game.agents),
        alphabets=specification.alphabets(game.agents),
        profiles=specification.profiles(game.agents),
        views=gap_views(game),
    )
