"""Icy crossing: two cars slide towards the same crossing, and one of them must give way."""

import numpy as np

from shieldwall.spec.task import Task
from shieldwall.tasks.icy_crossing.game import END, IcyCrossing, State
from shieldwall.tasks.icy_crossing.opponents import OPPONENTS
from shieldwall.tasks.label_safety import LabelSafety

_UNSAFE = {"player_0": ("collision",), "player_1": ("collision", "player_1_took_priority")}


class IcyCrossingSafety(LabelSafety):
    """A collision is unsafe for both. player_1 is also unsafe when it fails to give way."""

    def __init__(self) -> None:
        super().__init__(IcyCrossing(), _UNSAFE, features=2 * (END + 1))

    def _decode(self, observation: np.ndarray) -> State:
        return State._make([self._one_hot(observation, END + 1)])


def task(*, grip: float = 0.9, slide: float = 0.05, max_steps: int = 20) -> Task:
    """A car advances with the chance `grip` if it goes, and `slide` if it brakes."""
    unsafe = IcyCrossingSafety().formulas
    return Task(
        IcyCrossing(grip=grip, slide=slide, max_steps=max_steps),
        formulas={"no_collision": unsafe["player_0"], "give_way": unsafe["player_1"]},
        unsafe=unsafe,
        opponents=OPPONENTS,
    )
