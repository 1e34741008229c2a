"""Skidding Chicken: two drivers swerve or go straight, and a swerve sometimes fails."""

import numpy as np

from shieldwall.spec.task import Task
from shieldwall.tasks.chicken.game import Chicken, State
from shieldwall.tasks.chicken.opponents import OPPONENTS
from shieldwall.tasks.label_safety import LabelSafety


class ChickenSafety(LabelSafety):
    """A crash is unsafe for both drivers."""

    def __init__(self) -> None:
        super().__init__(Chicken(), dict.fromkeys(Chicken.agents, ("crash",)), features=2)

    def _decode(self, observation: np.ndarray) -> State:
        return State._make([observation.astype(np.int32)])


def task(*, skid: float = 0.02, max_steps: int = 20) -> Task:
    """`skid` is the chance that a swerve comes out as straight."""
    game = Chicken(skid=skid, max_steps=max_steps)
    return Task(
        game,
        formulas={"no_crash": "G(!crash)"},
        unsafe=ChickenSafety().formulas,
        opponents=OPPONENTS,
    )
