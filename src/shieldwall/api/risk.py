"""The least or greatest risk of a task or of a DRN file, bounded from both sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.drn import is_drn, read_drn, refuse_model_source
from shieldwall.infer.opponent_model import WORST_CASE, OpponentModel
from shieldwall.limits import Limits
from shieldwall.progress import progress
from shieldwall.solve.risk.bounds import check_stopping, risk_bounds, steps_of
from shieldwall.solve.risk.problem import frozen
from shieldwall.synthesis.risk.bundle import stated_assumptions
from shieldwall.synthesis.risk.objective import objective_of, product_nodes
from shieldwall.synthesis.risk.reduction import reduce_to_risk
from shieldwall.timing import stopwatch

if TYPE_CHECKING:
    from shieldwall.spec.task import Task

_OPTIONS = ("agent", "opponent", "formula", "horizon", "maximal", "gap", "time_limit")


@dataclass(frozen=True, kw_only=True)
class Risk:
    """The chance of violating a formula, from the worst start state.

    Attributes:
        lower: At most the true value, whatever the rounding.
        upper: At least the true value.
        converged: Whether the two are within the requested gap.
        states: The states of the graph.
        agents: Who minimises or maximises the risk, acting as one.
        opponent: How the other agents play, or None if there are none.
        formula: What is not to be violated.
        horizon: The steps covered, or None for all time.
        confidence: 1, unless the opponent is learned. `upper` then holds with this chance over the
            data, and `lower` bounds only what those data can certify.
        assumptions: What the figures rest on.
        seconds: The time taken, without reading, exploration and compilation.
    """

    lower: float
    upper: float
    converged: bool
    states: int
    agents: tuple[str, ...]
    opponent: str | None
    formula: str
    horizon: int | None
    confidence: float
    assumptions: tuple[str, ...]
    seconds: float


def risk(
    task: "str | Path | Task",
    *,
    parameters: Mapping[str, Any] | None = None,
    agent: str | Sequence[str] | None = None,
    opponent: str | Path | None = None,
    formula: str | None = None,
    horizon: int | None = None,
    maximal: bool = False,
    gap: float = 1e-6,
    time_limit: float = 60.0,
    **keywords: Any,
) -> Risk:
    """The least risk that `agent` can achieve, or with `maximal` the greatest.

    Args:
        task: A task, or a file whose name ends in `.drn`, `.drn.gz` or `.drn.xz`. Where it gives
            intervals, the risk is that of the worst probabilities within them.
        parameters: Those of the task's parameters whose names are taken here.
        agent: The focal agent, or several that act as one. By default, the whole team.
        opponent: A scripted policy's name, a run's folder, or "worst-case", the default.
        formula: What is unsafe. By default the agent's own formula; in a file, the label `unsafe`.
        horizon: The steps to cover. By default, all time.
        gap: How far apart the bounds may be.
        time_limit: The seconds after which the solver returns the bounds that it has. Reading,
            exploration and compilation do not count.
        keywords: Limits such as `max_states`, and the task's parameters.
    """
    check_stopping(gap, time_limit)
    horizon = None if horizon is None else steps_of(horizon)
    sizes = {name: keywords.pop(name, None) for name in vars(Limits())}
    limits = Limits(**{name: size for name, size in sizes.items() if size is not None})
    parameters = {**(parameters or {}), **keywords}
    named = [] if agent is None else [agent] if isinstance(agent, str | int) else list(agent)
    if isinstance(task, str | Path):
        refuse_model_source(task)
    if isinstance(task, str | Path) and is_drn(task):
        for flag, given in ("--set", parameters), ("--agent", named), ("--opponent", opponent):
            if given:
                raise InputError(f"{flag} does not apply to a DRN file, which has one agent.")
        graph = read_drn(task, limits=limits, reserved_labels=True)
        if formula is None and "unsafe" not in graph.label_names:
            raise InputError(
                f"No state of {str(task)!r} has the label 'unsafe'. Say what is unsafe, as in "
                f"--formula 'G(!LABEL)'. Its labels are: {', '.join(graph.label_names) or 'none'}."
            )
        focal, model = graph.agents, WORST_CASE
        formula = "G(!unsafe)" if formula is None else formula
    else:
        graph, focal, formula, model = _from_task(
            task, parameters, named, opponent, formula, limits
        )

    with stopwatch() as seconds, progress("Bounding the risk"):
        objective = objective_of(graph, formula, limits)
        nodes = product_nodes(graph, objective, limits)
        problem, _, starts = reduce_to_risk(graph, objective, nodes, focal, model, limits)
        # The future of a frontier state may hold anything, so it is unsafe for one bound only.
        problems, violations = [problem], frozen(nodes[:, 1] < 0, bool)
        if (violations != problem.unsafe).any():
            problems.append(problem._replace(unsafe=violations))
        share = time_limit / len(problems)
        bounds = [
            risk_bounds(each, maximal=maximal, horizon=horizon, gap=gap, time_limit=share)
            for each in problems
        ]
    lower, upper = float(bounds[-1].lower[starts].max()), float(bounds[0].upper[starts].max())
    return Risk(
        lower=lower,
        upper=upper,
        converged=bool(upper - lower <= gap),
        states=graph.state_count,
        agents=focal,
        opponent=model.name if len(focal) < len(graph.agents) else None,
        formula=formula,
        horizon=horizon,
        confidence=model.confidence,
        assumptions=stated_assumptions(graph, focal, model, horizon),
        seconds=seconds(),
    )


def _from_task(
    spec: "str | Path | Task",
    parameters: Mapping[str, Any],
    agents: list[str],
    opponent: str | Path | None,
    formula: str | None,
    limits: Limits,
) -> tuple[JointGraph, tuple[str, ...], str, OpponentModel]:
    # A DRN file needs no JAX.
    from shieldwall.api.keywords import open_task
    from shieldwall.api.opponents import with_opponent
    from shieldwall.spec.request import Request
    from shieldwall.synthesis.risk.opponents import graph_for, model_of, read_request, tabulate

    task = open_task(str(spec) if isinstance(spec, Path) else spec, parameters, _OPTIONS)
    if not agents and opponent is None:
        agents = list(task.game.agents)
    options = Request(
        shield="probabilistic",
        formula=formula,
        agents=("+".join(map(str, agents)),) if agents else (),
        opponent=None if opponent is None else str(opponent),
        limits=limits,
    )
    request = read_request(task, with_opponent(task, options))
    graph = graph_for(task, request, options)
    model = model_of(graph, request, tabulate(task, graph, request))
    return graph, request.groups[0], request.formula, model
