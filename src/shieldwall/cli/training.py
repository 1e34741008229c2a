"""Flags and tables that the commands which train share."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from shieldwall.cli.arguments import flag_group, pairs
from shieldwall.cli.output import print_table
from shieldwall.learn.settings import ALGORITHMS, Training, whole

if TYPE_CHECKING:
    from shieldwall.experiments.folder import Exact, RunFolder

Exactly = Annotated[
    bool, Option("--exact", help="Also compute the final policies' values from the graph.")
]

Batch = Annotated[
    bool | None,
    Option(help="Train runs of one shape as one program. [default: if there is an accelerator]"),
]
OwnLearner = Annotated[
    str | None, Option("--algo", metavar="FILE.py:NAME", help="The learner, if it is your own.")
]
OwnNetwork = Annotated[
    str | None, Option("--network", metavar="FILE.py:NAME", help="An Equinox network of your own.")
]
Board = Annotated[bool, Option("--tensorboard", help="Write the curves for TensorBoard too.")]


def _learning(
    algo: Annotated[str, Option(help=f"One of {', '.join(ALGORITHMS)}; or FILE.py:NAME.")] = "ippo",
    network: OwnNetwork = None,
    steps: Annotated[
        float | None, Option(metavar="INTEGER", help="Joint steps for each seed, such as 1e5.")
    ] = None,
    seeds: Annotated[int | None, Option(help="How many seeds to run.")] = None,
    first_seed: Annotated[int, Option(help="The seed to count from.")] = 0,
    setting: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A setting of the learner, such as learning_rate=1e-3."),
    ] = None,
    init: Annotated[
        str | None, Option(metavar="RUN", help="Start from the weights of this finished run.")
    ] = None,
    batch: Batch = None,
    tensorboard: Board = False,
) -> Training:
    settings = {key: _value(text) for key, text in pairs(setting, "--setting").items()}
    return Training(
        algo, whole(steps), seeds, first_seed, settings, init, batch, tensorboard, network
    )


def _value(text: str) -> Any:
    for read in (json.loads, float):
        try:
            return read(text.lower())
        except (RecursionError, ValueError):
            continue
    return text  # the learner's own check names the setting and its type


# Gives a command with a parameter `learning` the flags above.
learning_flags = flag_group("learning", _learning)


def run_objects(folders: Sequence["RunFolder"]) -> list[dict[str, Any]]:
    """Each finished run's result as JSON, with its exact values where they were computed."""
    return [
        result.model_dump() | {"exact": exact and exact.model_dump()}
        for result, exact in ((folder.result, folder.exact) for folder in folders)
        if result
    ]


def print_exact(names: Sequence[Any], results: Sequence["Exact | None"], title: str) -> None:
    rows, reasons = [], []
    for name, exact in zip(names, results, strict=True):
        assert exact is not None
        sides = {"on": exact.trained, "off": exact.unshielded} if exact.unshielded else {}
        for shield, values in (sides or {"none": exact.trained}).items():
            assert values is not None
            numbers = values.team_return, values.regret, values.success_rate
            rows.append([name, shield, *numbers, values.violation_probability])
            reasons.append(values.reason)
    header = "shield", "exact return", "regret", "success rate", "violation probability"
    print_table(rows, (title, *header))
    for reason in filter(None, dict.fromkeys(reasons)):
        print(f"A dash is not known exactly: {reason}.")
