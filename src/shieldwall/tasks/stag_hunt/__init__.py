"""Stag Hunt: two hunters catch the stag together, and it gores one who meets it alone."""

import numpy as np

from shieldwall.spec.task import Task
from shieldwall.tasks.label_safety import LabelSafety
from shieldwall.tasks.stag_hunt.game import StagHunt, State
from shieldwall.tasks.stag_hunt.opponents import opponents


class StagHuntSafety(LabelSafety):
    """A hunter is unsafe when it meets the stag alone, on a grid of `size` by `size` cells."""

    def __init__(self, *, size: int = 3) -> None:
        game = StagHunt(size=size)
        gored = {agent: (f"{agent}_gored",) for agent in game.agents}
        super().__init__(game, gored, features=6 * game.size)
        self._size = game.size

    def _decode(self, observation: np.ndarray) -> State:
        return State._make(self._one_hot(observation, self._size).reshape(3, 2).T)


def task(*, size: int = 3, footing: float = 0.9, wander: float = 0.05, max_steps: int = 20) -> Task:
    """A move succeeds with the chance `footing`; the stag tries each direction with `wander`."""
    game = StagHunt(size=size, footing=footing, wander=wander, max_steps=max_steps)
    return Task(
        game,
        formulas={"nobody_gored": "G(!player_0_gored & !player_1_gored)"},
        unsafe=StagHuntSafety(size=size).formulas,
        opponents=opponents(game),
        # Learners value the future past a time limit. At 0.99, staying home would beat a capture.
        training={"discount": 0.95},
    )
