from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from shieldwall.cli.arguments import Json, Settings, pairs, prepare, request_flags
from shieldwall.cli.output import print_json, print_table
from shieldwall.cli.training import OwnLearner, OwnNetwork, print_exact
from shieldwall.errors import InputError
from shieldwall.limits import DEFAULT_LIMITS, Limits

_COLUMNS = ("arm", "episodes", "team_return", "success_rate", "violation_rate")


@request_flags(resolved=False)
def evaluate(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run, or a folder of runs.")],
    *,
    task: Annotated[
        str | None, Option(help="The runs' task, if it is your own: a folder imports no code.")
    ] = None,
    algo: OwnLearner = None,
    network: OwnNetwork = None,
    on: Annotated[str | None, Option(metavar="TASK", help="Play another task.")] = None,
    settings: Settings = None,
    episodes: Annotated[
        int | None, Option(help="Episodes to sample on other terms. [default: 256]")
    ] = None,
    request: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Compute trained policies' return, regret and risk from the graph, with and without shield.

    With --set, --on or a shield's options, they play on those terms and not on their own.
    """
    prepare()

    from shieldwall.experiments.code import load_code
    from shieldwall.experiments.evaluation import evaluate_elsewhere, evaluate_runs
    from shieldwall.experiments.folder import find_runs

    runs = [run for run in find_runs(folder) if run.result]
    if not runs:
        raise InputError(f"No run in {str(folder)!r} has finished. Repeat its command to resume.")
    names = [run.path.relative_to(folder).as_posix() for run in runs]
    elsewhere = on or settings or episodes is not None or request.keys() - vars(DEFAULT_LIMITS)
    code = load_code(algo, network)
    if elsewhere:
        played = evaluate_elsewhere(runs, task, on, pairs(settings), request, episodes, code)
        results = [each.exact for each in played]
        rows = [
            {"seed": run.record.seed, **each.model_dump()}
            for run, each in zip(runs, played, strict=True)
        ]
    else:
        limits = Limits.from_keywords(request) if request else None
        results = [*evaluate_runs(runs, task, limits, code)]
        rows = [
            {**run.require_result().model_dump(), "exact": exact and exact.model_dump()}
            for run, exact in zip(runs, results, strict=True)
        ]
    rows = [{"folder": name, **row} for name, row in zip(names, rows, strict=True)]
    if as_json:
        print_json({"runs": rows})
        return
    if elsewhere:
        header = ["run", *(key.replace("_", " ") for key in _COLUMNS)]
        print_table(([row[key] for key in ("folder", *_COLUMNS)] for row in rows), header)
        print()
    print_exact(names, results, "run")
