from dataclasses import replace
from typing import Annotated

from typer import Option

from shieldwall.cli.arguments import Json, Settings, TaskName, open_task, request_flags
from shieldwall.cli.output import print_json
from shieldwall.errors import InputError
from shieldwall.spec.request import Request


@request_flags("shield", "formula", "boxes", "views", "sees", "ending")
def explain(
    name: TaskName,
    *,
    settings: Settings = None,
    request: Request,
    profile: Annotated[str | None, Option(help="A profile's name or TOML file.")] = None,
    where: Annotated[str | None, Option(help="A condition on the state's labels.")] = None,
    state: Annotated[
        str | None, Option(metavar="N,N,...", help="A state's fields, as traces in JSON give them.")
    ] = None,
    agent: Annotated[str | None, Option(help="Explain only this agent's mask.")] = None,
    action: Annotated[
        str | None, Option(help="Explain only this action, or this joint action (a,b,...).")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show why actions are masked, in the nearest state that has one and fits the options."""
    try:
        fields = None if state is None else [int(field) for field in state.strip("[]()").split(",")]
    except ValueError:
        raise InputError(f"--state needs whole numbers with commas, and got {state!r}.") from None
    task = open_task(name, settings)

    from shieldwall.synthesis.certify import explain
    from shieldwall.synthesis.explicit.explain import Query

    asked = action.replace(" ", "").split(",") if action and "," in action else action
    request = replace(request, profiles=() if profile is None else (profile,))
    explanations = explain(task, request, Query(where, fields, agent, asked))
    if as_json:
        listed = [vars(e) | {"counterexample": e.counterexample.to_json()} for e in explanations]
        print_json({"explanations": listed})
    else:
        print("\n\n".join(map(str, explanations)) or "No such action is masked in such a state.")
