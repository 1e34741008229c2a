"""Trained policies as opponents."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.folder import first_run
from shieldwall.game.listed import ListedGame
from shieldwall.game.opponent import Opponent
from shieldwall.infer.opponent_model import WORST_CASE_NAME
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN

# A network's probabilities are rounded to multiples of its inverse, which makes them exact.
_RESOLUTION = 2**20
_opening: set[Path] = set()


def with_opponent(task: Task, options: Request) -> Request:
    """`options`, with a run's folder replaced by its policy. A scripted name takes precedence."""
    name = options.opponent
    if not isinstance(name, str) or name in (*task.opponents, WORST_CASE_NAME, ""):
        return options
    return replace(options, opponent=trained_opponent(task, name)) if _is_folder(name) else options


def _is_folder(name: str) -> bool:
    try:
        return Path(name).is_dir()
    except OSError:  # such as a name that is too long
        return False


def _task_of_run(task: Task, folder: str) -> str | Task:
    """A policy may come from the same task with other parameters, but not from other rules."""
    setup = first_run(folder).record.setup
    if task.name in BUILT_IN:
        return task.name if setup.rules is None else task
    varied = setup.task == task.name and setup.parameters != task.stored_parameters()
    return task.name if varied and ":" in task.name else task


def trained_opponent(task: Task, folder: str) -> Opponent:
    """A run's final policy, frozen: in each state it plays as it would if an episode began there.

    So it depends on neither the time nor the memory of the shield that it was trained under.
    """
    from shieldwall.api.training import open_run

    place = Path(folder).resolve()
    if place in _opening:
        raise InputError(f"The run in {folder!r} names itself as its opponent.")
    _opening.add(place)
    try:
        run = open_run(folder, task=_task_of_run(task, folder))
    finally:
        _opening.remove(place)
    trainer, env, game = run.experiment.trainer, run.experiment.arm.env, task.game
    if trainer.central:
        raise InputError(f"The run in {folder!r} has one policy for the team, and none per agent.")
    same_states = np.array_equal(env.game.field_bounds, game.field_bounds)
    if isinstance(game, ListedGame) and isinstance(env.game, ListedGame):
        same_states = same_states and env.game.graph.names == game.graph.names
    if not same_states or env.game.action_counts != game.action_counts:
        raise InputError(f"The run in {folder!r} has other states or actions than this task.")

    def weights(state: Any, agent: int) -> Any:
        if env.scripted[agent]:
            raise InputError(
                f"{game.agents[agent]} followed a fixed policy in the run in {folder!r}, and so "
                "learned none. Give a run in which it was trained."
            )
        policy = trainer.probabilities(run.weights, env.begin(state, run.weights.profile))
        shares = jnp.nan_to_num(policy[agent, : game.action_counts[agent]])
        return jnp.round(shares * _RESOLUTION).astype(jnp.int32)

    return Opponent("trained", weights, scripted=False)
