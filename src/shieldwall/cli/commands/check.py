from typing import Annotated

from typer import Argument, Exit, Option

from shieldwall.cli.arguments import Ending, Json, Settings, limit_flags, pairs, prepare
from shieldwall.cli.output import print_json
from shieldwall.limits import Limits


@limit_flags
def check(
    path: Annotated[str, Argument(metavar="FILE", help="A shield from certify --out.")],
    *,
    task: Annotated[
        str | None, Option(help="The task to check it against; needed unless it is built in.")
    ] = None,
    settings: Settings = None,
    ending: Ending = None,
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Verify a saved shield against the task's own rules, without trusting the solver."""
    prepare()

    from shieldwall.api.contracts import check_shield

    verdict = check_shield(
        path, task=task, ending=ending, parameters=pairs(settings), **vars(limits)
    )
    if as_json:
        print_json(vars(verdict))
    else:
        print(f"Valid ({verdict.basis})." if verdict.valid else "Not valid.", verdict.reason)
    if not verdict.valid:
        raise Exit(1)
