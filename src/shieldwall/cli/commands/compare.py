from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Option

from shieldwall.cli.arguments import Json, Settings, TaskName, open_task, request_flags
from shieldwall.cli.output import print_json, print_table
from shieldwall.cli.training import Exactly, learning_flags, print_exact, run_objects
from shieldwall.learn.compilation import use_one_thread
from shieldwall.learn.settings import Training
from shieldwall.spec.request import Request

_HEADER = ("arm", "basis", "violations", "success rate", "team return", "best return")


@learning_flags
@request_flags()
def compare(
    name: TaskName,
    *,
    settings: Settings = None,
    learning: Training,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where runs and the figure go. [default: a folder in runs/]"),
    ] = None,
    exact: Exactly = False,
    request: Request,
    as_json: Json = False,
) -> None:
    """Train with no shield, under each local baseline and under the contract; draw the result.

    Each arm gets the same seeds: by default 3, of 50,000 steps unless the task suggests more.
    """
    use_one_thread()
    task = open_task(name, settings)

    from shieldwall.experiments import comparison

    result = comparison.compare(task, request, learning, out, exact)
    if as_json:
        arms = {arm: run_objects(folders) for arm, folders in result._folders.items()}
        rest = {key: getattr(result, key) for key in ("best_returns", "no_shield", "bound")}
        print_json({"arms": arms, **rest, "figure": str(result.figure)})
        return
    print(result.title)
    rows = [
        [
            arm,
            folders[0].record.basis,
            f"{sum(run.violations for run in runs):,} of {sum(run.episodes for run in runs):,}",
            f"{fmean(run.success_rate for run in runs):.2f}",
            f"{fmean(run.team_return for run in runs):.2f}",
            None if (best := result.best_returns[arm]) is None else f"{best:.2f}",
        ]
        for (arm, runs), folders in zip(result.arms.items(), result._folders.values(), strict=True)
    ]
    print_table(rows, _HEADER)
    for why in result.no_shield.values():
        print(f"No shield: {why.splitlines()[0]}")
    if exact:
        print()
        runs = [(arm, run) for arm, folders in result._folders.items() for run in folders]
        names = [f"{arm} {run.record.seed}" for arm, run in runs]
        print_exact(names, [run.exact for _, run in runs], "run")
    print(f"\nViolations are training episodes, summed over seeds. Figure: {result.figure}")
