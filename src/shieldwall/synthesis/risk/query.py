"""The least or greatest risk in a graph, bounded from both sides."""

import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

from shieldwall.display import Table, Tabular
from shieldwall.errors import AmbiguityWarning, InputError
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.given import default_formula, open_graph
from shieldwall.infer.opponent_model import WORST_CASE, OpponentModel
from shieldwall.limits import Limits
from shieldwall.logic.syntax import about_first_step
from shieldwall.progress import progress
from shieldwall.solve.risk.bounds import risk_bounds
from shieldwall.solve.risk.problem import frozen
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.risk.bundle import stated_assumptions
from shieldwall.synthesis.risk.objective import objective_of, product_nodes
from shieldwall.synthesis.risk.reduction import reduce_to_risk
from shieldwall.timing import stopwatch

# The graph, who acts in it, what is unsafe, and how the others play.
Question = tuple[JointGraph, tuple[str, ...], str, OpponentModel]


@dataclass(frozen=True, kw_only=True)
class Risk(Tabular):
    """The chance of violating a formula, from the worst start state.

    Attributes:
        lower: At most the true value, whatever the rounding.
        upper: At least the true value.
        converged: Whether the two are within the requested gap.
        states: The states of the graph.
        agents: Who minimises or maximises the risk, acting as one.
        opponent: How the other agents play, or None if there are none.
        formula: What is not to be violated.
        maximal: Whether this is the greatest risk, not the least.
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
    maximal: bool
    horizon: int | None
    confidence: float
    assumptions: tuple[str, ...]
    seconds: float

    def _table(self) -> Table:
        # The bounds are shown in full: rounded, they might no longer be bounds.
        shown = {"lower": repr(self.lower), "upper": repr(self.upper)}
        shown |= {"agents": "+".join(map(str, self.agents)), "confidence": str(self.confidence)}
        rows = {
            **asdict(self),
            **shown,
            "horizon": "all time" if self.horizon is None else self.horizon,
        }
        notes = rows.pop("assumptions")
        return Table(list(rows.items()), notes=notes)


def about_graph(given: str | Path | JointGraph, formula: str | None, limits: Limits) -> Question:
    """All of its agents act as one."""
    graph = open_graph(given, limits, reserved_labels=True)
    if (formula := default_formula(graph) if formula is None else formula) is None:
        place = "the graph" if isinstance(given, JointGraph) else repr(str(given))
        raise InputError(
            f"No state of {place} has the label 'unsafe'. Say what is unsafe, as in "
            f"--formula 'G(!LABEL)'. Its labels are: {', '.join(graph.label_names) or 'none'}."
        )
    return graph, graph.agents, formula, WORST_CASE


def about_task(spec: Spec) -> Question:
    from shieldwall.graph.shared import graph_of
    from shieldwall.synthesis.risk.opponents import model_of

    roles, graph = spec.roles, graph_of(spec.task.game, spec.monitor, spec.request.limits)
    model, _ = model_of(spec.task, graph, roles)
    return graph, roles.groups[0], roles.formula, model


def bound_risk(
    graph: JointGraph,
    focal: tuple[str, ...],
    formula: str,
    model: OpponentModel,
    limits: Limits,
    horizon: int | None,
    maximal: bool,
    gap: float,
    time_limit: float,
    ending: str = "excuse",
) -> Risk:
    with stopwatch() as seconds, progress("Bounding the risk"):
        objective = objective_of(graph, formula, limits, ending)
        for doubt in about_first_step(formula, tuple(graph.label_names)):
            warnings.warn(doubt, AmbiguityWarning, stacklevel=1)
        nodes = product_nodes(graph, objective, limits)
        problem, _, starts, _ = reduce_to_risk(graph, objective, nodes, focal, model, limits)
        # The future of a frontier state may hold anything, so it is unsafe for one bound only.
        problems, violations = [problem], frozen(nodes[:, 1] < 0, bool)
        if (violations != problem.unsafe).any():
            problems.append(problem._replace(unsafe=violations))
        share = time_limit / len(problems)
        bounds = [
            risk_bounds(
                each, maximal=maximal, horizon=horizon, gap=gap, time_limit=share, inductive=False
            )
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
        maximal=maximal,
        horizon=horizon,
        confidence=model.confidence,
        assumptions=stated_assumptions(graph, focal, model, horizon),
        seconds=seconds(),
    )
