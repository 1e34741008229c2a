from typing import Annotated

from typer import Exit, Option

from shieldwall.cli.arguments import Json, Settings, TaskName, limit_flags, open_task
from shieldwall.cli.output import print_json, print_table
from shieldwall.limits import Limits


@limit_flags
def conform(
    name: TaskName,
    *,
    settings: Settings = None,
    seed: Annotated[int, Option(min=0, help="The seed of the random play.")] = 0,
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Test that a task's simulator, graph, observations and formulas fit together."""
    task = open_task(name, settings)

    from shieldwall.check.conformance import run_checks

    checks = run_checks(task, seed=seed, limits=limits)
    conforms = all(check.outcome != "failed" for check in checks)
    if as_json:
        print_json({"conforms": conforms, "checks": [check._asdict() for check in checks]})
    else:
        print_table(checks)
    raise Exit(0 if conforms else 1)
