from typing import Annotated, Any

from typer import Argument

from shieldwall.cli.arguments import Json, Settings, open_task
from shieldwall.cli.output import print_json, print_table


def tasks(
    name: Annotated[str | None, Argument(metavar="[TASK]", help="A task to describe.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the built-in tasks, or describe one task."""
    from shieldwall.tasks.registry import BUILT_IN

    if name is None:
        if as_json:
            print_json({"tasks": list(BUILT_IN), "descriptions": BUILT_IN})
        else:
            print_table(BUILT_IN.items())
        return
    task = open_task(name, settings)
    sections: dict[str, Any] = {
        "actions": dict(zip(task.game.agents, task.game.action_counts, strict=True)),
        "parameters": task.stored_parameters(),
        "formulas": dict(task.formulas),
        "profiles": {profile.name: dict(profile.obligations) for profile in task.profiles},
        "alphabets": {agent: list(labels) for agent, labels in task.alphabets.items()},
        "unsafe": dict(task.unsafe),
        "opponents": list(task.opponents),
        "labels": list(task.game.label_names),
        "quantities": list(task.game.quantity_names),
    }
    if as_json:
        print_json({"tasks": [name], **sections})
        return
    for title, section in sections.items():
        if section:
            print(f"{title}:")
            _print_nested(section, "  ")


def _print_nested(section: Any, indent: str) -> None:
    if isinstance(section, list):
        print(indent + " ".join(map(str, section)))
        return
    for key, value in section.items():
        if isinstance(value, dict | list):
            print(f"{indent}{key}:")
            _print_nested(value, indent + "  ")
        else:
            print(f"{indent}{key} = {value!r}")
