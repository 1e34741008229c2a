"""Skidding Chicken: two drivers swerve or go straight, and a swerve sometimes fails."""

from shieldwall.spec.task import Task
from shieldwall.tasks.chicken.game import Chicken
from shieldwall.tasks.chicken.opponents import OPPONENTS
from shieldwall.tasks.chicken.safety import ChickenSafety

__all__ = ["ChickenSafety", "task"]


def task(*, skid: float = 0.02, max_steps: int = 20) -> Task:
    """`skid` is the chance that a swerve comes out as straight."""
    game = Chicken(skid=skid, max_steps=max_steps)
    return Task(
        game,
        formulas={"no_crash": "G(!crash)"},
        unsafe=ChickenSafety().formulas,
        opponents=OPPONENTS,
    )
