"""One agent's bundle, from a safety abstraction and a graph that observations can be found in."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from shieldwall.errors import NoShieldError
from shieldwall.game.joint_graph import EXPANDED, TERMINAL
from shieldwall.infer.opponent_model import OpponentModel
from shieldwall.spec.abstraction import SafetyAbstraction, labelled_graph
from shieldwall.spec.observed import ObservedGraph
from shieldwall.synthesis.risk.bundle import ShieldBundle, build_bundle, checked_bound


@dataclass(frozen=True, eq=False, kw_only=True)
class AgentBundle:
    """All that it takes to shield one agent in an environment, whatever the bound.

    Attributes:
        agent_id: The agent that it protects.
        least_risk: The lowest bound that it can keep.
        basis: "proved" on an exact model, "statistical" if anything was learned.
        confidence: The chance, over the data, that a bound holds; 1 if proved.
        assumptions: What must be true of the environment for that.
        abstraction: The safety model that labelled the graph. It also counts the violations.
    """

    agent_id: str
    least_risk: float
    basis: str
    confidence: float
    assumptions: tuple[str, ...]
    abstraction: SafetyAbstraction = field(repr=False)
    _observed: ObservedGraph = field(repr=False)
    _risks: ShieldBundle = field(repr=False)


def agent_bundle(
    observed: ObservedGraph, abstraction: SafetyAbstraction, agent_id: str, opponent: OpponentModel
) -> AgentBundle:
    """The risks over the graph's time limit. An agent that has left is safe from then on."""
    graph, unsafe = labelled_graph(observed, abstraction, agent_id)
    left = np.zeros(graph.state_count, bool)
    for node in np.flatnonzero(graph.kind == EXPANDED).tolist():
        left[node] = not observed.nodes.plays(node, agent_id)
    if left.any():
        kind = np.where(left, np.int8(TERMINAL), graph.kind)
        graph = replace(graph, kind=kind, choice=np.where(left[:, None], -1, graph.choice))
    risks = build_bundle(
        graph,
        unsafe,
        agent_id,
        opponent,
        horizon=graph.max_steps,
        confidence=observed.confidence,
        assumptions=observed.assumptions,
    )
    least = risks.least_risk
    if observed.unseen_start:
        least = min(math.nextafter(least + observed.unseen_start, 2), 1.0)
    return AgentBundle(
        agent_id=agent_id,
        least_risk=least,
        basis=risks.basis,
        confidence=risks.confidence,
        assumptions=risks.assumptions,
        abstraction=abstraction,
        _observed=observed,
        _risks=risks,
    )


def start_budget(bundle: AgentBundle, bound: float) -> float:
    """What `bound` leaves for an episode once the starts that were never seen are paid for."""
    bound = checked_bound(bound)
    if bound < bundle.least_risk:
        learned = " More episodes may lower it." if bundle.basis == "statistical" else ""
        raise NoShieldError(
            f"The bound {bound} is out of reach: the least risk that can be certified for "
            f"{bundle.agent_id} is {bundle.least_risk}.{learned}"
        )
    unseen = bundle._observed.unseen_start
    if not unseen or bound == 1:
        return bound
    return max(math.nextafter(bound - unseen, 0), bundle._risks.least_risk)
