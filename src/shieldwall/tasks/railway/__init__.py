"""Railway: two trains enter a single track from its two ends."""

from shieldwall.spec.task import Task
from shieldwall.tasks.railway import specification
from shieldwall.tasks.railway.game import Railway


def task(
    *,
    length: int = 5,
    reward: str = "progress",
    progress_reward_scale: float = 1.0,
    arrival_bonus: float = 5.0,
    deadlock_penalty: float = 5.0,
    step_penalty: float = 0.01,
    team_endings: bool = True,
    max_steps: int = 20,
) -> Task:
    """Both trains can arrive only if `max_steps` is at least `2 * length + 1`."""
    game = Railway(
        length=length,
        reward=reward,
        progress_reward_scale=progress_reward_scale,
        arrival_bonus=arrival_bonus,
        deadlock_penalty=deadlock_penalty,
        step_penalty=step_penalty,
        team_endings=team_endings,
        max_steps=max_steps,
    )
    return Task(
        game,
        formulas=specification.FORMULAS,
        alphabets=specification.ALPHABETS,
        profiles=specification.PROFILES,
    )
