"""Training, comparing and sweeping from Python, and opening the runs that they leave."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shieldwall.api.keywords import AnyTask, File, Masks, Profiles, resolve_call
from shieldwall.errors import InputError, unknown
from shieldwall.experiments import runs, sweeps, transfer
from shieldwall.experiments.code import load_code
from shieldwall.experiments.experiment import TrainedRun
from shieldwall.experiments.plan import plan_of, seed_range
from shieldwall.learn.interface import Learner
from shieldwall.learn.settings import Training
from shieldwall.learn.trainer import EVALUATION_EPISODES
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.spec.request import KEYWORDS, Request
from shieldwall.spec.task import Task

if TYPE_CHECKING:
    from shieldwall.experiments.comparison import Comparison

_LATE = ("init", "batch", "tensorboard", "network")


def train(
    task: AnyTask,
    *,
    algo: str | type[Learner] = "ippo",
    network: Any = None,
    steps: float | None = None,
    seeds: int = 1,
    first_seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: File | None = None,
    init: File | None = None,
    batch: bool | None = None,
    tensorboard: bool | None = None,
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
        algo: A built-in learner's name, or a subclass of `Learner`.
        network: An Equinox module from one vector to another, or a class or function that makes
            one as `network(inputs, outputs, key=key)`. This and `algo` may be `file.py:name`.
        steps: Joint steps for each seed. By default the task's `steps`, or else 100,000,
            and as many again for each agent past the third, up to 500,000.
        seeds: How many seeds to run, counting from `first_seed`.
        settings: The learner's settings, such as `{"learning_rate": 1e-3}`.
        out: Where to keep a folder for each seed. Runs already there are resumed or reused, and
            finished ones go on if `steps` is greater than theirs.
        init: The folder of a finished run, whose weights every seed starts from.
        batch: Whether to train the seeds as one program. By default, if there is an accelerator.
        tensorboard: Whether to write the learning curves for TensorBoard too, into `out`.
        shield: This and the further options are as for `certify`.

    Raises:
        NoShieldError: The shield does not exist.
        InputError: Among other causes, `out` holds a run with other settings or rules.
    """
    opened, request, training = _resolved(locals())
    plan = plan_of(opened, request, training)
    with runs.trained(opened, plan, seed_range(seeds, first_seed), out) as (experiment, folders):
        return list(map(experiment.open, folders))


def compare(
    task: AnyTask,
    *,
    algo: str | type[Learner] = "ippo",
    network: Any = None,
    steps: float | None = None,
    seeds: int = 3,
    first_seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: File | None = None,
    exact: bool = False,
    init: File | None = None,
    batch: bool | None = None,
    tensorboard: bool | None = None,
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

    return comparison.compare(*_resolved(locals()), Path(out) if out else None, exact)


def _resolved(arguments: Mapping[str, Any]) -> tuple[Task, Request, Training]:
    given = {name: arguments[name] for name in Training._fields if arguments[name] is not None}
    # A task's own parameter of such a name came first, and keeps its meaning.
    late = {name: given.pop(name) for name in _LATE if name in given}
    task, request = resolve_call(arguments, late)
    given |= {name: late[name] for name in Training._fields if name in late}
    return task, request, Training(**given)


def evaluate(
    run: "TrainedRun | File",
    *,
    task: "AnyTask | None" = None,
    algo: str | type[Learner] | None = None,
    network: Any = None,
    on: "AnyTask | None" = None,
    episodes: int = EVALUATION_EPISODES,
    exact: bool = False,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> transfer.Evaluation:
    """Play a trained policy on other terms, such as `layout=...` or `shield="none"`.

    Args:
        run: A run, or its folder. For a folder, `task`, `algo` and `network` are as for `open_run`.
        on: Another task. By default the run's, with the parameters that you give changed.
        exact: Also compute the policy's values from the graph.
        keywords: The task's parameters, and a shield's options as for `certify`. Without `shield`
            or `load`, they change the run's own shield, which is certified anew.

    Raises:
        InputError: The policy does not fit the agents, observations or actions there.
    """
    if not isinstance(run, TrainedRun):
        run = open_run(run, task=task, algo=algo, network=network)
    options = {name: keywords.pop(name) for name in KEYWORDS if name in keywords}
    home = run.experiment
    other = transfer.other_task(home.task, task, on, {**(parameters or {}), **keywords})
    return transfer.evaluation(run, transfer.transferred(home, other, options), episodes, exact)


def sweep(
    file: File,
    *,
    out: File | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    task: str | Sequence[str] = (),
    algo: str | Sequence[str] = (),
    network: str | Sequence[str] = (),
    max_runs: int = 10_000,
    batch: bool | None = None,
    tensorboard: bool = False,
    **limits: int,
) -> sweeps.SweepResult:
    """Run the grids of a sweep file, or what is left of them. The result is true if none failed.

    Workers are new processes, so in a script call it under `if __name__ == "__main__":`.

    Args:
        file: The sweep file.
        out: Where the runs go; by default, a folder in `runs/` with the file's name.
        workers: How many local processes to use; by default, one for each core.
        scheduler: The address of a Dask cluster to run on instead.
        task, algo, network: The names of your own code that the file may import.
        max_runs: Refuse a sweep with more runs.
        batch: Whether cells of one shape train as one program. By default, on an accelerator.
        tensorboard: Whether to write the learning curves for TensorBoard too.
        limits: Such as `max_states`.
    """
    for name in limits.keys() - vars(DEFAULT_LIMITS).keys():
        raise unknown("limit", name, vars(DEFAULT_LIMITS))
    trusted = [name for own in (task, algo, network) for name in _names(own)]
    folder = Path(out) if out else None
    jobs, folder = sweeps.planned(Path(file), folder, trusted, max_runs, Limits(**limits))
    return sweeps.run_sweep(
        jobs, folder, workers=workers, scheduler=scheduler, batch=batch, tensorboard=tensorboard
    )


def _names(given: str | Sequence[str]) -> Sequence[str]:
    if isinstance(given, type) or not isinstance(given, Iterable):
        raise InputError("A sweep's workers import your code by name. Give it as 'file.py:name'.")
    return [given] if isinstance(given, str) else given


def report(folder: File, *, out: File | None = None, baseline: str | None = None) -> Path:
    """Write an HTML page about the runs below `folder`, and return its path.

    It goes to `out`, by default `folder/report`, with CSV tables and vector figures. Differences
    are from the shield `baseline`; by default, from each learner's first.
    """
    from shieldwall.experiments.report import write_report

    return write_report(Path(folder), Path(out or Path(folder, "report")), baseline=baseline)[0]


def open_run(
    folder: File,
    *,
    task: "AnyTask | None" = None,
    algo: str | type[Learner] | None = None,
    network: Any = None,
) -> TrainedRun:
    """The finished run in a folder, or the first one below it. Its shield is certified again.

    A folder never causes code to be imported, so give `task`, `algo` and `network` where they are
    your own. Other rules or code than the run's are refused.
    """
    return runs.open_run(folder, task, load_code(algo, network))


def export(run: File, *, out: File, task: "AnyTask | None" = None) -> dict[str, Path]:
    """Write `out/<agent>.npz` for each agent of one seed's folder, and return the paths by agent.

    A file holds that agent's trained policy and its shield, for `load_agent`. `task` is as for
    `open_run`.

    Raises:
        InputError: Among other causes, the run's shield or policy needs the true state.
    """
    from shieldwall.experiments.export import export_run

    return export_run(run, out, task)
