import sys
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from shieldwall.cli.arguments import Ending, Formula, Json, Settings, limit_flags, pairs, prepare
from shieldwall.cli.output import print_json, print_table
from shieldwall.limits import Limits
from shieldwall.progress import show_progress


@limit_flags
def risk(
    name: Annotated[str, Argument(metavar="TASK|FILE", help="A task, a DRN file or a graph.")],
    *,
    settings: Settings = None,
    agent: Annotated[
        list[str] | None,
        Option(help="Whose risk. Several act as one. [default: the whole team]"),
    ] = None,
    opponent: Annotated[
        str | None,
        Option(help="A scripted policy's name or a run's folder. [default: worst-case]"),
    ] = None,
    formula: Formula = None,
    horizon: Annotated[int | None, Option(help="The steps to cover. [default: all time]")] = None,
    maximal: Annotated[bool, Option("--max", help="The greatest risk, not the least.")] = False,
    gap: Annotated[float, Option(help="How far apart the bounds may be.")] = 1e-6,
    time_limit: Annotated[
        float, Option(help="Seconds of solving after which to settle for a wider gap.")
    ] = 60.0,
    ending: Ending = None,
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Bound the least chance of being unsafe, from the worst start state."""
    from shieldwall.tasks.registry import names_graph

    if names_graph(name) and not (agent or opponent or settings):
        show_progress()
    else:
        prepare()

    from shieldwall.api.risk import risk as solve

    result = solve(
        name,
        parameters=pairs(settings),
        agent=agent or (),
        opponent=opponent,
        formula=formula,
        horizon=horizon,
        maximal=maximal,
        gap=gap,
        time_limit=time_limit,
        ending=ending,
        **vars(limits),
    )
    if as_json:
        print_json(asdict(result))
    else:
        within = "ever" if horizon is None else f"within {horizon:,} steps"
        print(
            f"The {'greatest' if maximal else 'least'} risk of violating {result.formula} {within}"
        )
        # The bounds are printed in full: rounded, they might no longer be bounds.
        rows = {"lower": repr(result.lower), "upper": repr(result.upper)}
        rows |= {"agent": "+".join(map(str, result.agents)), "opponent": result.opponent or "-"}
        rows |= {"confidence": str(result.confidence)} if result.confidence < 1 else {}
        print_table([*rows.items(), ("states", result.states), ("seconds", result.seconds)])
    if not result.converged:
        print(
            f"The gap was not closed: it is {result.upper - result.lower:.3g}, not {gap:g}. Both "
            "bounds hold all the same. A longer --time-limit or a --horizon may narrow it.",
            file=sys.stderr,
        )
