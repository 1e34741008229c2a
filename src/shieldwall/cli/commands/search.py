from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from shieldwall.cli.arguments import Json, Settings, TaskName, open_task, request_flags
from shieldwall.cli.output import print_json, print_table
from shieldwall.display import cell
from shieldwall.spec.request import Request


@request_flags("formula", "boxes")
def search(
    name: TaskName,
    *,
    settings: Settings = None,
    request: Request,
    budget: Annotated[
        float, Option(help="CPU-seconds, after which the best so far is given.")
    ] = 10,
    top: Annotated[int, Option(help="How many profiles to give at most.")] = 5,
    seed: Annotated[int, Option(help="Varies the order in which clauses are tried.")] = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save them as searched_1.toml and so on.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find certified profiles from the formula and the local alphabets alone."""
    from shieldwall.files import check_output
    from shieldwall.spec.profile import Profile, read_profile, write_profile

    if out is not None:
        taken = [file for file in out.glob("searched_*.toml") if file.stem[9:].isdecimal()]
        for file in out / "searched_1.toml", *(f for f in taken if int(f.stem[9:]) <= top):
            check_output(file, "profile", read_profile)
    task = open_task(name, settings)

    from shieldwall.spec.spec import Spec
    from shieldwall.synthesis.search.search import search

    result = search(Spec(task, request), budget=budget, top=top, seed=seed)
    summary = asdict(result)
    for rank, found in enumerate(summary["profiles"], 1):
        found["file"] = out and str(out / f"searched_{rank}.toml")
        if out is not None:
            write_profile(Profile(found["obligations"]), found["file"])
    if as_json:
        print_json(summary)
    else:
        for rank, found in enumerate(summary["profiles"], 1):
            print(
                f"{rank}. best return {cell(found['best_return'])}, permissiveness "
                f"{found['permissiveness']:.3f}" + (f", in {found['file']}" if out else "")
            )
            print_table((f"   {agent}", own) for agent, own in found["obligations"].items())
        print(*result._table().notes)
    if not result.profiles:
        raise Exit(1)
