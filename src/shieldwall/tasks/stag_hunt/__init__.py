"""Stag Hunt: two hunters catch the stag together, and it gores one who meets it alone."""

from shieldwall.spec.task import Task
from shieldwall.tasks.stag_hunt.game import StagHunt
from shieldwall.tasks.stag_hunt.opponents import opponents
from shieldwall.tasks.stag_hunt.safety import StagHuntSafety

__all__ = ["StagHuntSafety", "task"]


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
