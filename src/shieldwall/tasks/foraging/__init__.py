"""Level-based foraging: agents lift food together, and none may try it with too little help."""

from shieldwall.spec.task import Task
from shieldwall.tasks.foraging import specification
from shieldwall.tasks.foraging.field import Field
from shieldwall.tasks.foraging.game import Foraging


def task(
    *,
    rows: int = 5,
    columns: int = 5,
    agents: int = 2,
    max_level: int = 1,
    force_coop: bool = True,
    layout: str = "random",
    failed_load_penalty: float = 0.0,
    normalise_rewards: bool = True,
    max_steps: int = 50,
) -> Task:
    """`layout` is "random", or "close_coop" for two agents who start beside the food."""
    field = Field(
        rows=rows,
        columns=columns,
        agents=agents,
        max_level=max_level,
        force_coop=force_coop,
        layout=layout,
    )
    game = Foraging(
        field,
        failed_load_penalty=failed_load_penalty,
        normalise_rewards=normalise_rewards,
        max_steps=max_steps,
    )
    return Task(
        game,
        formulas=specification.formulas(game.agents),
        alphabets=specification.alphabets(game.agents),
        profiles=specification.profiles(game.agents),
    )
