"""Training, comparing and sweeping from Python, and opening the runs that they leave."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shieldwall.api.keywords import AnyTask, File, Masks, Profiles, resolve_call
from shieldwall.errors import unknown
from shieldwall.experiments import runs, sweeps
from shieldwall.experiments.experiment import TrainedRun
from shieldwall.experiments.plan import plan_of, seed_range
from shieldwall.learn.settings import Training
from shieldwall.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from shieldwall.experiments.comparison import Comparison


def train(
    task: AnyTask,
    *,
    algo: str = "ippo",
    steps: float | None = None,
    seeds: int = 1,
    first_seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: File | None = None,
    shield: str | None = "contract",
    formula: str | None = None,
    profile: Profiles | None = None,
    boxes: str = "largest",
    observe_memory: bool | None = None,
    views: bool | None = None,
    agent: str | Sequence[str] | None = None,
    opponent: File | None = None,
    bound: float | None = None,
    horizon: int | None = None,
    mode: str = "mask",
    load: File | None = None,
    sees: str | None = None,
    masks: Masks | None = None,
    keep_goal: bool | None = None,
    ending: str | None = None,
    parameters: Mapping[str, Any] | None = None,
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
        shield: This and the further options are as for `certify`.

    Raises:
        NoShieldError: The shield does not exist.
        InputError: Among other causes, `out` holds a run with other settings or rules.
    """
    opened, request = resolve_call(locals())
    plan = plan_of(opened, request, algo, steps, settings or {})
    with runs.trained(opened, plan, seed_range(seeds, first_seed), out) as (experiment, folders):
        return list(map(experiment.open, folders))


def compare(
    task: AnyTask,
    *,
    algo: str = "ippo",
    steps: float | None = None,
    seeds: int = 3,
    first_seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: File | None = None,
    exact: bool = False,
    shield: str | None = "contract",
    formula: str | None = None,
    profile: Profiles | None = None,
    boxes: str = "largest",
    observe_memory: bool | None = None,
    views: bool | None = None,
    agent: str | Sequence[str] | None = None,
    opponent: File | None = None,
    bound: float | None = None,
    horizon: int | None = None,
    mode: str = "mask",
    load: File | None = None,
    sees: str | None = None,
    masks: Masks | None = None,
    keep_goal: bool | None = None,
    ending: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "Comparison":
    """Train with no shield, under each local baseline and under the shield; draw the result.

    The arguments are as for `train`, but `steps` is 50,000 unless the task suggests more, and
    `out` is a folder in `runs/`. With `exact`, the final policies' values are computed and stored.
    """
    from shieldwall.experiments import comparison

    training = Training(algo, steps, seeds, first_seed, settings or {})
    return comparison.compare(*resolve_call(locals()), training, Path(out) if out else None, exact)


def sweep(
    file: File,
    *,
    out: File | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    task: str | Sequence[str] = (),
    max_runs: int = 10_000,
    **limits: int,
) -> sweeps.SweepResult:
    """Run the grids of a sweep file, or what is left of them. The result is true if none failed.

    Workers are new processes, so in a script call it under `if __name__ == "__main__":`.

    Args:
        file: The sweep file.
        out: Where the runs go; by default, a folder in `runs/` with the file's name.
        workers: How many local processes to use; by default, one for each core.
        scheduler: The address of a Dask cluster to run on instead.
        task: The tasks of your own that the file may import.
        max_runs: Refuse a sweep with more runs.
        limits: Such as `max_states`.
    """
    for name in limits.keys() - vars(DEFAULT_LIMITS).keys():
        raise unknown("limit", name, vars(DEFAULT_LIMITS))
    trusted, folder = [task] if isinstance(task, str) else task, Path(out) if out else None
    jobs, folder = sweeps.planned(Path(file), folder, trusted, max_runs, Limits(**limits))
    return sweeps.run_sweep(jobs, folder, workers=workers, scheduler=scheduler)


def report(folder: File, *, out: File | None = None, baseline: str | None = None) -> Path:
    """Write an HTML page about the runs below `folder`, and return its path.

    It goes to `out`, by default `folder/report`, with CSV tables and vector figures. Differences
    are from the shield `baseline`; by default, from each learner's first.
    """
    from shieldwall.experiments.report import write_report

    return write_report(Path(folder), Path(out or Path(folder, "report")), baseline=baseline)[0]


def open_run(folder: File, *, task: "AnyTask | None" = None) -> TrainedRun:
    """The finished run in a folder, or the first one below it. Its shield is certified again.

    A folder never causes code to be imported, so give `task` unless it is a built-in one. A task
    with other rules than the run's is refused.
    """
    return runs.open_run(folder, task)


def export(run: File, *, out: File, task: "AnyTask | None" = None) -> dict[str, Path]:
    """Write `out/<agent>.npz` for each agent of one seed's folder, and return the paths by agent.

    A file holds that agent's trained policy and its shield, for `load_agent`. `task` is as for
    `open_run`.

    Raises:
        InputError: Among other causes, the run's shield or policy needs the true state.
    """
    from shieldwall.experiments.export import export_run

    return export_run(run, out, task)
