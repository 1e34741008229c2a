from typing import Annotated

from typer import Argument, Option

from shieldwall.cli.arguments import Json, Settings, limit_flags, open_task
from shieldwall.cli.output import print_json
from shieldwall.errors import InputError, unknown
from shieldwall.limits import Limits


@limit_flags
def monitor(
    formula: Annotated[str, Argument(metavar="FORMULA", help="A formula, or a name in --task.")],
    *,
    task: Annotated[str | None, Option(help="The task whose labels and formulas to use.")] = None,
    settings: Settings = None,
    form: Annotated[str, Option("--format", help="hoa, or dot for Graphviz.")] = "hoa",
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Print a formula's minimal monitor."""
    from shieldwall.logic.monitor import Monitor

    if form not in ("hoa", "dot"):
        raise unknown("format", form, ("hoa", "dot"))
    labels = quantities = None
    if task is not None:
        opened = open_task(task, settings)
        formula = opened.formula(formula)
        labels, quantities = opened.game.label_names, opened.game.quantity_names
    elif settings:
        raise InputError("--set needs --task.")
    most = limits.max_monitor_states
    compiled = Monitor.from_formula(formula, labels=labels, quantities=quantities, max_states=most)
    text = compiled.to_hoa() if form == "hoa" else compiled.to_dot()
    if as_json:
        print_json({"states": compiled.states, "labels": compiled.labels, form: text})
    else:
        print(text.rstrip("\n"))
