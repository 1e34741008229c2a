"""What a risk bound assumes of the agents that it does not control."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shieldwall.runtime.assumptions import WORST_CASE_NAME as WORST_CASE_NAME


@dataclass(frozen=True, eq=False, kw_only=True)
class OpponentModel:
    """How likely each joint action of some agents is, in each state of a graph.

    An agent that is neither modelled nor shielded is taken to do the worst it can, even knowing
    the shielded agent's action.

    Attributes:
        name: What reports call it.
        agents: The modelled agents, in the graph's order.
        lower: float64 [states, their joint actions]: the probabilities, or their lower ends.
        upper: The upper ends, or None if `lower` is exact. A state without data has [0, 1].
        confidence: The chance, over the data, that all intervals hold at once.
        assumptions: Further sentences for the bundle to state.
    """

    name: str
    agents: tuple[str, ...] = ()
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    confidence: float = 1.0
    assumptions: tuple[str, ...] = ()


WORST_CASE = OpponentModel(name=WORST_CASE_NAME)


def true_policy(name: str, agents: Sequence[str], weights: Sequence[np.ndarray]) -> OpponentModel:
    """The model of agents that draw independently, each by its own `weights` [states, actions]."""
    joint = np.ones((len(weights[0]), 1))
    for own in weights:
        share = own / own.sum(axis=1, keepdims=True, dtype=np.float64)
        joint = (joint[:, :, None] * share[:, None, :]).reshape(len(joint), -1)
    return OpponentModel(name=name, agents=tuple(agents), lower=joint)
