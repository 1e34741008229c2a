"""One agent's bundle, from a safety abstraction and a graph that observations can be found in."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shieldwall.errors import InputError, NoShieldError
from shieldwall.game.joint_graph import EXPANDED, TERMINAL
from shieldwall.infer.learned_opponent import LearnedOpponent
from shieldwall.infer.opponent_model import WORST_CASE, WORST_CASE_NAME, OpponentModel
from shieldwall.spec.abstraction import SafetyAbstraction, labelled_graph
from shieldwall.spec.observed import ObservedGraph
from shieldwall.spec.roles import Roles, named_opponent, parse_learned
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


def opponent_model(graph: ObservedGraph, agent_id: str, opponent: Any) -> OpponentModel:
    if isinstance(opponent, LearnedOpponent):
        return opponent.model_on(graph.graph)
    if not isinstance(opponent, str):
        raise InputError(f"The opponent is {opponent!r}, not a name or a learn_opponent result.")
    if opponent == WORST_CASE_NAME:
        return WORST_CASE
    if graph.task is None or graph.graph.agents != graph.task.game.agents:
        raise InputError(
            f"Only a task's whole graph has scripted opponents such as {opponent!r}. Give the "
            "policy to learn_graph in others=, or use learn_opponent."
        )
    from shieldwall.synthesis.risk.opponents import model_of

    others = tuple(agent for agent in graph.graph.agents if agent != agent_id)
    policy = named_opponent(graph.task, opponent)
    roles = Roles(((agent_id,),), (), policy, others, parse_learned(opponent))
    return model_of(graph.task, graph.graph, roles)[0]
