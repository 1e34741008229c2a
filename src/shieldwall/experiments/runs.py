"""Training a plan's seeds and opening stored runs, which may have other runs as opponents."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.code import code_for, require_code
from shieldwall.experiments.experiment import Experiment, TrainedRun
from shieldwall.experiments.folder import RECORD, Record, RunFolder, first_run
from shieldwall.experiments.plan import Plan, request_of, shield_files, unpacked
from shieldwall.experiments.schedule import Slot, train_all
from shieldwall.experiments.tying import records_in, require_rules, tied
from shieldwall.game.game import Game
from shieldwall.game.listed import ListedGame
from shieldwall.game.opponent import Opponent
from shieldwall.infer.opponent_model import WORST_CASE_NAME
from shieldwall.learn.settings import NO_CODE, Code
from shieldwall.limits import Limits
from shieldwall.play.build import ShieldedTask, shielded_task
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN, open_task

# A network's probabilities are rounded to multiples of its inverse, which makes them exact.
_RESOLUTION = 2**20
_opening: set[Path] = set()
OWN_TASK = "Give the task that it was trained on, with --task (in Python, task=)."


@contextmanager
def trained(
    task: Task, plan: Plan, seeds: range, out: str | os.PathLike[str] | None
) -> Iterator[tuple[Experiment, list[RunFolder]]]:
    """Trains every seed. Without `out`, the run folders last as long as the block."""
    if plan.tensorboard and out is None:
        raise InputError("--tensorboard writes into the run folders. Give --out too.")
    with tempfile.TemporaryDirectory(prefix="shieldwall-") as scratch:
        parent = Path(scratch if out is None else out)
        plan = tied(plan, task, records_in(parent, "seed-*"))
        paths = seed_folders(task, plan, seeds, parent)
        experiment = build(task, plan)
        train_all(
            [Slot(experiment, *each) for each in paths.items()], f"Training {experiment.name}"
        )
        yield experiment, list(map(RunFolder, paths.values()))


def seed_folders(task: Task, plan: Plan, seeds: range, parent: Path) -> dict[int, Path]:
    """Where each seed goes. All are checked before any is trained."""
    paths = {seed: parent / f"seed-{seed}" for seed in seeds}
    for seed, path in paths.items():
        folder = RunFolder(path)
        folder.require_vacant_or(plan.setup, seed)
        if (path / RECORD).exists():
            require_rules(folder, task, "Choose another --out.")
            require_code(folder, plan.code, "Choose another --out.")
    return paths


def build(task: Task, plan: Plan) -> Experiment:
    """Certify the plan's shield. Raises `NoShieldError` if there is none."""
    with unpacked(plan) as folder:
        shielded = open_shielded(task, request_of(plan.setup, plan.limits, folder))
    return Experiment(plan, task, shielded)


def reopen(
    folder: RunFolder,
    task: str | Task | Game[Any] | None = None,
    limits: Limits | None = None,
    code: Code = NO_CODE,
) -> Experiment:
    """The experiment that a run belongs to."""
    record = folder.record
    opened, code = _task_of(record, task), code_for(record.setup, code)
    require_rules(folder, opened, OWN_TASK)
    limits = limits or Limits.from_keywords(record.limits)
    shielded = open_shielded(opened, request_of(record.setup, limits, folder.path))
    plan = Plan(record.setup, limits, record.arm, shield_files(folder.path), code=code)
    return Experiment(plan, opened, shielded)


def _task_of(record: Record, given: str | Task | Game[Any] | None) -> Task:
    name = record.setup.task
    if given is None and name not in BUILT_IN:
        raise InputError(
            f"This run is of the task {name!r}, and a run folder never causes code to be imported. "
            "If you trust that task, name it yourself with --task (in Python, task=)."
        )
    if not isinstance(given, str | None):
        return open_task(given, {})
    if given in BUILT_IN and given != name:
        raise InputError(f"This run is of the task {name!r}, not {given!r}.")
    return open_task(given or name, record.setup.parameters)


def open_run(folder: str | os.PathLike[str], task: Any, code: Code = NO_CODE) -> TrainedRun:
    run = first_run(Path(folder))
    return reopen(run, task, code=code).open(run)


def open_shielded(task: Task, request: Request) -> ShieldedTask:
    return shielded_task(task, request if request.load else with_opponent(task, request))


def with_opponent(task: Task, request: Request) -> Request:
    """The request, with a run's folder replaced by its policy. A scripted name takes precedence."""
    name = request.opponent
    if not isinstance(name, str) or name in (*task.opponents, WORST_CASE_NAME, ""):
        return request
    folder = os.path.isdir(name)  # noqa: PTH112 (never raises)
    return replace(request, opponent=trained_opponent(task, name)) if folder else request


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
    place = Path(folder).resolve()
    if place in _opening:
        raise InputError(f"The run in {folder!r} names itself as its opponent.")
    if first_run(folder).record.code is not None:
        raise InputError(
            f"The run in {folder!r} has a learner or network of your own, and a run folder never "
            "causes code to be imported. Give its policy as one of the task's opponents."
        )
    _opening.add(place)
    try:
        run = open_run(folder, _task_of_run(task, folder))
    finally:
        _opening.remove(place)
    trainer, env, game = run.experiment.trainer, run.experiment.shielded.env, task.game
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
