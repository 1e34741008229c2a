from itertools import groupby
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from shieldwall.cli.arguments import Json, Settings, TaskName, open_task, request_flags
from shieldwall.cli.output import print_json, print_table
from shieldwall.errors import InputError
from shieldwall.spec.request import Request

_KEYS = (
    "name certified basis formula obligations safe_states winning_states mask_sizes "
    "permissiveness best_return best_success dead_ends sees warnings"
)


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
    result = {key: getattr(certificate, key) for key in _KEYS.split()}
    result |= {**certificate.details, "seconds": certificate.seconds}
    why = certificate.counterexample
    if as_json:
        print_json({**result, "counterexample": why and why.to_json()})
    else:
        rows = []
        for key, value in result.items():
            if key == "obligations" and value:
                rows += [(f"  {agent}", obligation) for agent, obligation in value.items()]
            elif key == "assumptions":
                rows += [("assumes", sentence) for sentence in value]
            elif key == "features":
                rows.append((key, {agent: _ranges(read) for agent, read in value.items()}))
            elif key == "rule":
                rows += [("" if k else key, line) for k, line in enumerate(value)]
            elif value is not None and key != "warnings":
                rows.append(("shield" if key == "name" else key.replace("_", " "), value))
        print_table(rows)
        for warning in certificate.warnings:
            print(f"\nWarning: {warning}")
        if why is not None:
            print(f"\n{why}")
    if why is not None:
        raise Exit(1)


def _ranges(numbers: list[int]) -> str:
    """Rising numbers, as in "0-3 7"."""
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    ends = ((run[0][1], run[-1][1]) for run in runs)
    return " ".join(f"{low}-{high}" if low < high else str(low) for low, high in ends) or "none"
