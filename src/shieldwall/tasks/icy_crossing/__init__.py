"""Icy crossing: two cars slide towards the same crossing, and one of them must give way."""

from shieldwall.spec.task import Task
from shieldwall.tasks.icy_crossing.game import IcyCrossing
from shieldwall.tasks.icy_crossing.opponents import OPPONENTS
from shieldwall.tasks.icy_crossing.safety import IcyCrossingSafety

__all__ = ["IcyCrossingSafety", "task"]


def task(*, grip: float = 0.9, slide: float = 0.05, max_steps: int = 20) -> Task:
    """A car advances with the chance `grip` if it goes, and `slide` if it brakes."""
    unsafe = IcyCrossingSafety().formulas
    return Task(
        IcyCrossing(grip=grip, slide=slide, max_steps=max_steps),
        formulas={"no_collision": unsafe["player_0"], "give_way": unsafe["player_1"]},
        unsafe=unsafe,
        opponents=OPPONENTS,
    )
