from pathlib import Path
from typing import Annotated

from typer import Option

from shieldwall.cli.arguments import Formula, Json, Settings, TaskName, limit_flags, open_task
from shieldwall.cli.output import print_result
from shieldwall.limits import Limits


@limit_flags
def graph(
    name: TaskName,
    *,
    settings: Settings = None,
    formula: Formula = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the graph; as DRN if the name ends in .drn.")
    ] = None,
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Explore a task's joint graph: all of it, or as far as the violations of --formula."""
    from shieldwall.graph.file import check_graph_output, write_graph

    if out is not None:
        check_graph_output(out)
    task = open_task(name, settings)

    from shieldwall.game.joint_graph import FRONTIER, TERMINAL
    from shieldwall.graph.explore import explore
    from shieldwall.spec.obligations import compile_formula
    from shieldwall.timing import stopwatch

    stop = None
    if formula is not None or not task.game.finite:
        stop = compile_formula(task, task.formula(formula), limits)
    with stopwatch() as seconds:
        explored = explore(task.game, stop=stop, limits=limits)
    if out is not None:
        write_graph(explored, out)
    result = {
        "states": explored.state_count,
        "terminal_states": int((explored.kind == TERMINAL).sum()),
        "frontier_states": int((explored.kind == FRONTIER).sum()),
        "edges": explored.edge_count,
        "seconds": seconds(),
    }
    print_result(result, as_json)
