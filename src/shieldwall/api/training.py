"""Training teams, and opening the runs that training leaves."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from shieldwall.api.arms import open_arm
from shieldwall.api.keywords import open_task, resolve
from shieldwall.errors import InputError
from shieldwall.experiments.experiment import Experiment, TrainedRun, write_files
from shieldwall.experiments.folder import RECORD, Record, RunFolder, first_run
from shieldwall.experiments.plan import Plan, options_of, plan_of, seed_range
from shieldwall.experiments.tying import records_in, require_rules, tied
from shieldwall.game.game import Game
from shieldwall.limits import Limits
from shieldwall.progress import progress
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN

OWN_TASK = "Give the task that it was trained on, with --task (in Python, task=)."


def train(
    task: str | Task | Game[Any],
    *,
    algo: str = "ippo",
    steps: float | None = None,
    seeds: int = 1,
    first_seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    **keywords: Any,
) -> list[TrainedRun]:
    """Train a team under a shield, by default the task's contract. Returns a run for each seed.

    Args:
        task: A built-in name, `package.module:name`, `file.py:name`, a `Task` or a `Game`.
        algo: The learner.
        steps: Joint steps for each seed. By default the task's `steps`, or else 100,000.
        seeds: How many seeds to run, counting from `first_seed`.
        settings: The learner's settings, such as `{"learning_rate": 1e-3}`.
        out: Where to keep a folder for each seed. Runs already there are resumed or reused.
        keywords: The shield's options, named as the command line's flags are, and the task's
            parameters.

    Raises:
        NoShieldError: The shield does not exist.
        InputError: Among other causes, `out` holds a run with other settings or rules.
    """
    opened, options = resolve(task, keywords)
    plan = plan_of(opened, options, algo, steps, settings or {})
    with trained(opened, plan, seed_range(seeds, first_seed), out) as (experiment, folders):
        return list(map(experiment.open, folders))


def open_run(
    folder: str | os.PathLike[str], *, task: str | Task | Game[Any] | None = None
) -> TrainedRun:
    """The finished run in a folder, or the first one below it. Its shield is certified again.

    A folder never causes code to be imported, so give `task` unless it is a built-in one. A task
    with other rules than the run's is refused.
    """
    run = first_run(Path(folder))
    return reopen(run, task).open(run)


@contextmanager
def trained(
    task: Task, plan: Plan, seeds: range, out: str | os.PathLike[str] | None
) -> Iterator[tuple[Experiment, list[RunFolder]]]:
    """Trains every seed. Without `out`, the run folders last as long as the block."""
    with tempfile.TemporaryDirectory(prefix="shieldwall-") as scratch:
        parent = Path(scratch if out is None else out)
        plan = tied(plan, task, records_in(parent, "seed-*"))
        paths = seed_folders(task, plan, seeds, parent)
        experiment = build(task, plan)
        steps, folders = experiment.trainer.steps, list[RunFolder]()
        with progress(f"Training {experiment.name}", steps * len(seeds)) as advance:
            for seed, path in paths.items():
                run = experiment.run(seed, path, lambda own: advance(steps * len(folders) + own))
                folders.append(run)
        yield experiment, folders


def seed_folders(task: Task, plan: Plan, seeds: range, parent: Path) -> dict[int, Path]:
    """Where each seed goes. All are checked before any is trained."""
    paths = {seed: parent / f"seed-{seed}" for seed in seeds}
    for seed, path in paths.items():
        folder = RunFolder(path)
        folder.require_vacant_or(plan.setup, seed)
        if (path / RECORD).exists():
            require_rules(folder, task, "Choose another --out.")
    return paths


def build(task: Task, plan: Plan) -> Experiment:
    """Certify the plan's shield. Raises `NoShieldError` if there is none."""
    with tempfile.TemporaryDirectory(prefix="shieldwall-") as scratch:
        write_files(Path(scratch), plan.files)
        arm = open_arm(task, options_of(plan.setup, plan.limits, Path(scratch)))
    return Experiment(plan, task, arm)


def reopen(
    folder: RunFolder, task: str | Task | Game[Any] | None = None, limits: Limits | None = None
) -> Experiment:
    """The experiment that a run belongs to."""
    record = folder.record
    opened = _task_of(record, task)
    require_rules(folder, opened, OWN_TASK)
    names = [field.name for field in fields(Limits)]
    limits = limits or Limits(**{key: record.limits[key] for key in names if key in record.limits})
    arm = open_arm(opened, options_of(record.setup, limits, folder.path))
    return Experiment(Plan(record.setup, limits, record.arm), opened, arm)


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
