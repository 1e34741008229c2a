from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shieldwall.cli.arguments import Json, limit_flags, prepare
from shieldwall.cli.output import print_json
from shieldwall.cli.training import print_exact
from shieldwall.errors import InputError
from shieldwall.limits import DEFAULT_LIMITS, Limits


@limit_flags
def evaluate(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run, or a folder of runs.")],
    *,
    task: Annotated[
        str | None, Option(help="The runs' task, if it is your own: a folder imports no code.")
    ] = None,
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Compute trained policies' return, regret and risk from the graph, with and without shield."""
    prepare()

    from shieldwall.experiments.evaluation import evaluate_runs
    from shieldwall.experiments.folder import find_runs

    runs = [run for run in find_runs(folder) if run.result]
    if not runs:
        raise InputError(f"No run in {str(folder)!r} has finished. Repeat its command to resume.")
    results = evaluate_runs(runs, task, None if limits == DEFAULT_LIMITS else limits)
    names = [run.path.relative_to(folder).as_posix() for run in runs]
    if as_json:
        rows = [
            {"folder": name, **run.result.model_dump(), "exact": exact.model_dump()}
            for name, run, exact in zip(names, runs, results, strict=True)
            if run.result
        ]
        print_json({"runs": rows})
    else:
        print_exact(names, results, "run")
