"""Shield bundles: all that it takes to shield one agent, whatever the bound."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from shieldwall.errors import InputError, LimitError, NoShieldError, unknown
from shieldwall.game.joint_graph import FRONTIER, TERMINAL, JointGraph
from shieldwall.infer.opponent_model import WORST_CASE, OpponentModel
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.runtime.assumptions import assumption_texts
from shieldwall.runtime.budget import MODES, BudgetTable
from shieldwall.runtime.named import with_model
from shieldwall.runtime.saved import SavedShield
from shieldwall.solve.risk.bellman import action_risks
from shieldwall.solve.risk.bounds import horizon_table, risk_bounds, steps_of
from shieldwall.spec.roles import conjunction, in_order
from shieldwall.synthesis.risk.cache import cache_key, cached
from shieldwall.synthesis.risk.levels import spending_levels
from shieldwall.synthesis.risk.objective import Objective, objective_of, product_nodes
from shieldwall.synthesis.risk.plans import best_return
from shieldwall.synthesis.risk.reduction import Reduction, reduce_to_risk

MAX_STORED_RISKS = 2**27
MAX_LEVELLED_RISKS = 2**22
# Each step has a cost of its own, however small the graph.
MAX_HORIZON = 1_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class ShieldBundle:
    """Upper bounds on the risk of each action, and what they rest on.

    Attributes:
        graph: The graph that the table's states index.
        agents: The focal agent, or those that share one budget.
        formula: The formula whose violation is unsafe, or None for a set of states.
        opponent: How the others are assumed to play.
        horizon: The steps that the risks cover, or None for all time.
        table: The risks.
        confidence: The chance, over the data, that the risks are upper bounds; 1 if proved.
        assumptions: What must be true of the world for them to be.
        reduction: Gives the risk problem behind the table.
    """

    graph: JointGraph
    agents: tuple[str, ...]
    formula: str | None
    opponent: OpponentModel
    horizon: int | None
    table: BudgetTable
    confidence: float
    assumptions: tuple[str, ...]
    reduction: Callable[[], Reduction]

    @property
    def basis(self) -> str:
        learned = self.graph.basis == "proved" and self.confidence < 1
        return "statistical" if learned else self.graph.basis

    @property
    def least_risk(self) -> float:
        """The lowest bound that a shield can keep from every start state."""
        table, steps = self.table, self.horizon or 1
        return max(table.value(table.node(0, start), steps) for start in self.graph.starts)


@dataclass(eq=False)
class _Reduced:
    """Makes the risk problem when first asked. Unlike a closure, it lets a bundle be pickled."""

    graph: JointGraph
    objective: Objective
    focal: Sequence[str]
    opponent: OpponentModel
    limits: Limits
    _made: Reduction | None = None

    @cached_property
    def nodes(self) -> np.ndarray:
        return product_nodes(self.graph, self.objective, self.limits)

    def __call__(self) -> Reduction:
        if self._made is None:
            given = self.graph, self.objective, self.nodes, self.focal, self.opponent, self.limits
            self._made = reduce_to_risk(*given, paid=True)
        return self._made


def build_bundle(
    graph: JointGraph,
    unsafe: np.ndarray | str,
    agent: str | Sequence[str],
    opponent: OpponentModel = WORST_CASE,
    *,
    horizon: int | None,
    confidence: float = 1.0,
    assumptions: Sequence[str] = (),
    limits: Limits = DEFAULT_LIMITS,
    cache: bool = True,
    ending: str = "excuse",
) -> ShieldBundle:
    """Solve for the focal agent's risks, or fetch them from the cache.

    Args:
        graph: With probabilities or intervals. Frontier states count as unsafe. A joint action
            without a row is taken to be impossible, so one never tried must lead to the frontier.
        unsafe: For this agent: bool [states], or a safety formula over the graph's labels.
        agent: The focal agent. Several act as one, with one budget.
        horizon: The steps to cover, at least the graph's time limit; None for all time.
        confidence: The chance, over the data, that all of the graph's intervals hold.
        assumptions: What else the graph rests on.
    """
    focal = in_order(graph.agents, [agent] if isinstance(agent, str | Integral) else agent)
    horizon = None if horizon is None else steps_of(horizon)
    if horizon is not None and horizon < (graph.max_steps or 1):
        raise InputError(
            f"The horizon is {horizon}, but an episode can last {graph.max_steps or 1} steps, and "
            "the bound would say nothing about the rest. Give a horizon at least that long."
        )
    objective = objective_of(graph, unsafe, limits, ending)

    reduced = _Reduced(graph, objective, focal, opponent, limits)

    def solve() -> dict[str, np.ndarray]:
        nodes, reduction = reduced.nodes, reduced()
        risks = _risks(reduction, horizon)
        risks[:, graph.kind[nodes[:, 0]] == TERMINAL, 0] = 0.0
        return {"nodes": nodes, "risks": risks}

    def key() -> str:
        facts = [graph.agents, graph.action_counts, focal, opponent.agents, horizon]
        shape = [graph.kind, graph.starts, graph.choice, graph.row_start, graph.edge_start]
        edges = [graph.successor, graph.probability, graph.interval]
        others = [objective.letter, objective.transitions, opponent.lower, opponent.upper]
        return cache_key(facts, shape + edges + others)

    arrays = cached(key(), solve) if cache else solve()
    stated = stated_assumptions(graph, focal, opponent, horizon)
    return ShieldBundle(
        graph=graph,
        agents=focal,
        formula=objective.formula,
        opponent=opponent,
        horizon=horizon,
        table=BudgetTable(
            agents=tuple(map(graph.agents.index, focal)),
            letter=objective.letter,
            transitions=objective.transitions,
            **arrays,
        ),
        confidence=max(0.0, math.fsum([confidence, opponent.confidence, -1.0])),
        assumptions=(*stated, *assumptions),
        reduction=reduced,
    )


def _risks(reduction: Reduction, horizon: int | None) -> np.ndarray:
    problem, offered = reduction.problem, reduction.offered
    if (horizon or 1) * offered.size > MAX_STORED_RISKS:
        raise LimitError(
            f"A shield for {horizon or 1:,} steps over {offered.size:,} pairs of a node and an "
            f"action needs more than {MAX_STORED_RISKS:,} stored risks. Shorten the horizon."
        )
    if (horizon or 1) > MAX_HORIZON:
        raise LimitError(
            f"A shield covers at most {MAX_HORIZON:,} steps, not {horizon:,}. Shorten the horizon."
        )
    values = (
        [risk_bounds(problem).upper] if horizon is None else horizon_table(problem, horizon - 1)
    )
    risks = np.full((len(values), *offered.shape), np.inf)
    for layer, upper in zip(risks, values, strict=True):
        layer[offered] = action_risks(problem, upper)
    return risks


def stated_assumptions(
    graph: JointGraph, focal: Sequence[str], opponent: OpponentModel, horizon: int | None
) -> tuple[str, ...]:
    stated = assumption_texts(
        exact=graph.interval is None,
        frontier=bool((graph.kind == FRONTIER).any()),
        opponent=opponent.name,
        modelled=opponent.agents,
        learned=opponent.upper is not None,
        free=[agent for agent in graph.agents if agent not in (*focal, *opponent.agents)],
        horizon=horizon,
    )
    return (*stated, *opponent.assumptions)


def checked_bound(bound: object) -> float:
    """A plain float: numpy would compare a float32 bound with a risk in float32."""
    if not isinstance(bound, Real) or not 0 <= float(bound) <= 1:
        raise InputError(f"The bound is {bound!r}; it must be a probability, from 0 to 1.")
    return float(bound)


def out_of_reach(bundles: Sequence[ShieldBundle], bound: float) -> str | None:
    """Why no shield keeps `bound`, if none does."""
    bound = checked_bound(bound)
    worst = max(bundles, key=lambda bundle: bundle.least_risk)
    if worst.least_risk <= bound:
        return None
    within = "ever" if worst.horizon is None else f"within {worst.horizon} steps"
    least = "least possible risk" if worst.basis == "proved" else "least risk that can be certified"
    figure = f"{worst.least_risk:.7g}."
    if float(figure[:-1]) <= bound:
        figure = f"{worst.least_risk}. Risks are rounded up, so ask for a little more than that."
    return (
        f"The bound {bound} is out of reach: the {least} of {'+'.join(map(str, worst.agents))} "
        f"against {worst.opponent.name}, {within}, is {figure}"
    )


def _with_levels(bundle: ShieldBundle, bound: float) -> BudgetTable:
    table = bundle.table
    # A budget of 0 has nothing to spare, and one of 1 needs no care.
    if bundle.horizon is None or bound in (0, 1) or table.risks.size > MAX_LEVELLED_RISKS:
        return table
    budgets, costs = spending_levels(bundle.graph, bundle.reduction(), table, bound)
    return replace(table, level_budgets=budgets, level_costs=costs)


def _best_return(bundles: Sequence[ShieldBundle], bound: float) -> float | None:
    """None unless all that the one budget's agents do not choose has known probabilities."""
    first = bundles[0]
    if len(bundles) > 1 or first.opponent.upper is not None or first.graph.reward is None:
        return None
    return best_return(first.graph, first.reduction(), bound)


def save_bundles(
    bundles: Sequence[ShieldBundle],
    bound: float,
    mode: str = "mask",
    *,
    claim: Mapping[str, Any],
    fallback: Sequence[int] | None = None,
) -> SavedShield:
    """The shield that keeps each bundle's risk within `bound`, or `NoShieldError`.

    The bundles share a graph, an opponent model and a horizon.

    Args:
        claim: What it is for: `claim_about(task)`, or the same keys for a black box.
        fallback: Each agent's action in states that a learned graph lacks. Without it, meeting
            such a state is an error.
    """
    first = bundles[0]
    graph, opponent = first.graph, first.opponent
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    shielded = in_order(graph.agents, [agent for bundle in bundles for agent in bundle.agents])
    for bundle in bundles:
        if (bundle.graph, bundle.opponent, bundle.horizon) != (graph, opponent, first.horizon):
            raise InputError(
                f"The shields of {' and '.join(map(str, shielded))} must share one graph, "
                "horizon and opponent model: a shielded agent no longer plays as another's model "
                "of it says."
            )
    if cause := out_of_reach(bundles, bound):
        raise NoShieldError(cause)
    arrays = {"states": graph.states}
    for index, bundle in enumerate(bundles):
        arrays |= _with_levels(bundle, float(bound)).to_arrays(f"budget_{index}_")
    if opponent.lower is not None and opponent.upper is not None:
        arrays["opponent_intervals"] = np.stack([opponent.lower, opponent.upper], axis=-1)
    formulas = [bundle.formula for bundle in bundles]
    saved = SavedShield(
        {
            "layout": "budget",
            "name": f"probabilistic:{opponent.name}",
            "basis": first.basis,
            "formula": conjunction(formulas),
            "best_return": _best_return(bundles, float(bound)),
            "bound": float(bound),
            "horizon": first.horizon,
            "mode": mode,
            "budgets": [{"agents": list(b.agents), "formula": b.formula} for b in bundles],
            "opponent": {"name": opponent.name, "agents": list(opponent.agents)},
            "fallback": None if fallback is None else [int(action) for action in fallback],
            "confidence": min(bundle.confidence for bundle in bundles),
            "assumptions": list(dict.fromkeys(a for b in bundles for a in b.assumptions)),
            **claim,
        },
        arrays,
    )
    exact = graph.names is not None and graph.interval is None
    return with_model(saved, graph) if exact else saved
