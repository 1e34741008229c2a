from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from shieldwall.cli.arguments import Json, Settings, TaskName, open_task, request_flags
from shieldwall.cli.output import print_json
from shieldwall.errors import InputError
from shieldwall.spec.request import Request


@request_flags()
def certify(
    name: TaskName,
    *,
    settings: Settings = None,
    request: Request,
    optimality: Annotated[
        bool, Option("--optimality", help="Compare the best return with a joint shield and none.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the shield.")] = None,
    as_json: Json = False,
) -> None:
    """Build a shield and prove that it keeps the formula, or show why there is none."""
    if out is not None and request.shield == "none":
        raise InputError("With --shield none there is no shield for --out to save.")
    if out is not None:
        from shieldwall.files import check_output

        check_output(out, "shield")
    task = open_task(name, settings)

    from shieldwall.play.outlook import certify

    if request.opponent:  # it may be a run, and opening one imports the learners
        from shieldwall.experiments.runs import with_opponent

        request = with_opponent(task, request)
    certificate = certify(task, request, optimality=optimality)
    if out is not None and certificate.certified:
        certificate.save(out)
    why = certificate.counterexample
    if as_json:
        print_json({**certificate._fields(), "counterexample": why and why.to_json()})
    else:
        print(certificate)
    if why is not None:
        raise Exit(1)
