from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shieldwall.cli.arguments import Json, RunTask, prepare
from shieldwall.cli.output import print_json, print_table


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="One seed's folder.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Where each agent's file goes.")],
    task: RunTask = None,
    as_json: Json = False,
) -> None:
    """Write a file for each agent, with its policy and its shield, to be run without JAX."""
    prepare()

    from shieldwall.experiments.export import export_run

    files = {str(agent): str(path) for agent, path in export_run(run, out, task).items()}
    if as_json:
        print_json({"files": files})
    else:
        print_table(list(files.items()))
