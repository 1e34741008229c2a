"""What a candidate contract should go on allowing, and what is to blame for its faults."""

from typing import NamedTuple

import numpy as np

from shieldwall.solve.boxes import best_actions
from shieldwall.solve.product import spans
from shieldwall.synthesis.explicit.masks import worth_of
from shieldwall.synthesis.explicit.product import Product
from shieldwall.synthesis.explicit.solution import Synthesis
from shieldwall.synthesis.search.clauses import Steps

_FOLLOWED_STEPS = 64


class Play(NamedTuple):
    """A central policy: the nodes that it visits, its joint action at each, and how often."""

    node: np.ndarray
    action: np.ndarray
    visits: np.ndarray


def steps_of(product: Product, node: np.ndarray, action: np.ndarray, weight: np.ndarray) -> Steps:
    """Every outcome of these joint actions at these nodes."""
    graph, state = product.graph, product.state[node]
    owner, edge = spans(graph.edge_start, graph.row_start[state] + graph.choice[state, action])
    return Steps(state[owner], graph.successor[edge], weight[owner])


def possible_steps(synthesis: Synthesis) -> Steps:
    """Every step out of a state that the shield can reach, allowed or not."""
    graph = synthesis.graph
    states = np.unique(synthesis.product.state[synthesis.reachable.base_node])
    owner, edge = spans(graph.edge_start[graph.row_start], states)
    return Steps(states[owner], graph.successor[edge], np.ones(len(edge)))


def best_play(synthesis: Synthesis, rng: np.random.Generator) -> Play:
    """A best policy among the safe joint actions, inside the masks wherever that costs nothing."""
    product, graph, safe = synthesis.product, synthesis.graph, synthesis.regions[0].safe
    worth = worth_of(product, safe)
    rows, best = product.rows, safe
    if worth is not None:
        best = best_actions(safe, rows.row_start, product.state, graph.choice, worth)
    taste = 1 + rng.random(safe.shape[1:], np.float32)
    action = np.argmax(best * (taste + 2 * synthesis.actions.astype(np.float32)), axis=1)
    node = np.flatnonzero(safe.any(axis=1))
    owner, edge = spans(rows.edge_start, product.row(node, action[node]))
    share = 1 / np.bincount(owner)[owner]
    now = np.bincount(product.starts, graph.start_weights, len(product))
    visits = np.zeros(len(product))
    for _ in range(min(graph.max_steps or _FOLLOWED_STEPS, _FOLLOWED_STEPS)):
        visits += now
        now = np.bincount(rows.target[edge], now[node[owner]] * share, len(product))
    node = node[visits[node] > 0]
    return Play(node, action[node], visits[node])


def crowding(synthesis: Synthesis, play: Play) -> Steps:
    """The steps that a box allows, and that crowd the best joint action out of it.

    One agent's part of the best action is masked because of what the others may do meanwhile.
    Forbid that, and the largest box can take it in.
    """
    graph, safe = synthesis.graph, synthesis.regions[0].safe
    lost = ~synthesis.actions[play.node, play.action]
    node, best = play.node[lost], graph.joint_actions[play.action[lost]]
    blamed = np.zeros((len(node), safe.shape[1]), bool)
    for agent, own in enumerate(graph.joint_actions.T):
        stride = int(np.prod(graph.action_counts[agent + 1 :]))
        swapped = np.arange(len(own)) + (best[:, agent, None] - own) * stride
        blamed |= ~safe[node[:, None], swapped]
    blamed &= synthesis.actions[node]
    where, action = np.nonzero(blamed)
    weight = play.visits[lost][where] / blamed.sum(axis=1)[where]
    return steps_of(synthesis.product, node[where], action, weight)


def violating(synthesis: Synthesis) -> Steps:
    """The steps of a shortest counterexample, the later ones weighing more."""
    states = np.array([state for _, state in synthesis.failure()[1]])
    return Steps(states[:-1], states[1:], 0.25 ** np.arange(len(states) - 1)[::-1])
