from typing import Annotated

from typer import Option

from shieldwall.cli.arguments import (
    Boxes,
    Formula,
    Json,
    Settings,
    TaskName,
    limit_flags,
    open_task,
)
from shieldwall.cli.output import print_json
from shieldwall.errors import InputError
from shieldwall.limits import Limits


@limit_flags
def explain(
    name: TaskName,
    *,
    settings: Settings = None,
    shield: Annotated[str, Option(help="local, joint or contract.")] = "contract",
    formula: Formula = None,
    profile: Annotated[str | None, Option(help="A profile's name or TOML file.")] = None,
    boxes: Boxes = "largest",
    where: Annotated[str | None, Option(help="A condition on the state's labels.")] = None,
    state: Annotated[
        str | None, Option(metavar="N,N,...", help="A state's fields, as traces in JSON give them.")
    ] = None,
    agent: Annotated[str | None, Option(help="Explain only this agent's mask.")] = None,
    action: Annotated[
        str | None, Option(help="Explain only this action, or this joint action (a,b,...).")
    ] = None,
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Show why actions are masked, in the nearest state that has one and fits the options."""
    try:
        fields = None if state is None else [int(field) for field in state.strip("[]()").split(",")]
    except ValueError:
        raise InputError(f"--state needs whole numbers with commas, and got {state!r}.") from None
    task = open_task(name, settings)

    from shieldwall.api import contracts

    explanations = contracts.explain(
        task,
        shield=shield,
        formula=formula,
        profile=profile,
        boxes=boxes,
        where=where,
        state=fields,
        agent=agent,
        action=action.replace(" ", "").split(",") if action and "," in action else action,
        **vars(limits),
    )
    if as_json:
        listed = [vars(e) | {"counterexample": e.counterexample.to_json()} for e in explanations]
        print_json({"explanations": listed})
    else:
        print("\n\n".join(map(str, explanations)) or "No such action is masked in such a state.")
