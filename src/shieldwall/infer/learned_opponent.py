"""Opponent models learned from counted actions."""

import math
from collections.abc import Sequence

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import EXPANDED, JointGraph
from shieldwall.graph.play import play
from shieldwall.infer.confidence import clopper_pearson, miss_chance, row_levels
from shieldwall.infer.opponent_model import OpponentModel
from shieldwall.runtime.assumptions import DEFAULT_CONFIDENCE, counted_assumption
from shieldwall.spec.roles import Watching


def opponent_from_counts(
    graph: JointGraph,
    agents: Sequence[str],
    counts: np.ndarray,
    *,
    name: str = "learned",
    confidence: float = DEFAULT_CONFIDENCE,
    fixed_size: bool = False,
) -> OpponentModel:
    """Intervals for the policy of `agents`. In a state without data it is the worst case.

    Args:
        agents: In the graph's order.
        counts: [states, their joint actions]: how often each was played.
        fixed_size: Whether each state's sample size was settled beforehand.
    """
    samples, rows = counts.sum(axis=1), int((graph.kind == EXPANDED).sum())
    miss = miss_chance(confidence)
    level = row_levels(samples, counts.shape[1], miss, rows=rows, fixed_size=fixed_size)
    intervals = clopper_pearson(counts, samples[:, None], level[:, None])
    return OpponentModel(
        name=name,
        agents=tuple(agents),
        lower=intervals[..., 0],
        upper=intervals[..., 1],
        confidence=confidence,
        assumptions=(counted_assumption(int(samples.sum()), agents),),
    )


class LearnedOpponent:
    """What `learn_opponent` returns: a model that only fits the graph it was counted on."""

    def __init__(self, model: OpponentModel, graph: JointGraph) -> None:
        self._model, self._graph = model, graph

    def model_on(self, graph: JointGraph) -> OpponentModel:
        if graph is not self._graph:
            raise InputError(
                "This opponent was learned on another graph, whose states may be numbered "
                "otherwise. Call learn_opponent with this graph and the same play."
            )
        return self._model


def own_action(graph: JointGraph, agents: Sequence[str]) -> tuple[np.ndarray, int]:
    """The part that `agents` have in each joint action, and how many such parts there are."""
    places = [graph.agents.index(agent) for agent in agents]
    counts = [graph.action_counts[place] for place in places]
    return np.ravel_multi_index(tuple(graph.joint_actions[:, places].T), counts), math.prod(counts)


def watched_opponent(graph: JointGraph, truth: OpponentModel, spec: Watching) -> OpponentModel:
    """What random play against `truth` shows of it. Only the drawn actions reach the model."""
    if truth.lower is None or truth.upper is not None:
        raise InputError(f"{truth.name!r} is not a policy, so there is no play to learn it from.")
    theirs, width = own_action(graph, truth.agents)
    counts = np.zeros(graph.state_count * width, np.int64)
    rng = np.random.default_rng(spec.seed)
    for steps in play(graph, truth.lower[:, theirs], spec.episodes, rng):
        played = steps[:, 0].astype(np.int64) * width + theirs[steps[:, 1]]
        counts += np.bincount(played, minlength=len(counts))
    name = f"learned:{spec.name}:{spec.episodes}" + (f":{spec.seed}" if spec.seed else "")
    return opponent_from_counts(graph, truth.agents, counts.reshape(-1, width), name=name)
