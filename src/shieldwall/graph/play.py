"""Many episodes at once on a graph with probabilities, with numpy."""

from collections.abc import Iterator

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import EXPANDED, JointGraph

_STEPS_PER_BATCH = 2**20


def draw_edges(
    graph: JointGraph, state: np.ndarray, joint: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """One edge for each pair of an expanded state and a joint action that is available there."""
    assert graph.probability is not None
    row = graph.row_start[state] + graph.choice[state, joint]
    edge, last = graph.edge_start[row], graph.edge_start[row + 1] - 1
    left = rng.random(len(edge)) - graph.probability[edge]
    further = np.flatnonzero((left >= 0) & (edge < last))
    while len(further):
        edge[further] += 1
        left[further] -= graph.probability[edge[further]]
        further = further[(left[further] >= 0) & (edge[further] < last[further])]
    return edge


def play(
    graph: JointGraph, weights: np.ndarray, episodes: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Batches of int [steps, 3]: state, joint action and successor, episode after episode.

    `weights` [states, joint actions] need not sum to one; unavailable actions are never drawn.
    """
    if graph.probability is None or graph.max_steps is None:
        raise InputError("Playing a graph needs its probabilities and a time limit.")
    totals = np.cumsum(np.where(graph.choice >= 0, weights, 0.0), axis=1)
    batch = max(_STEPS_PER_BATCH // max(graph.max_steps, totals.shape[1]), 1)
    for done in range(0, episodes, batch):
        count = min(batch, episodes - done)
        steps = np.full((count, graph.max_steps, 3), -1, np.int32)
        running, state = np.arange(count), rng.choice(graph.starts, count, p=graph.start_weights)
        for time in range(graph.max_steps):
            going = (graph.kind[state] == EXPANDED) & (totals[state, -1] > 0)
            running, state = running[going], state[going]
            if not len(running):
                break
            drawn = (1.0 - rng.random(len(state))) * totals[state, -1]
            joint = (totals[state] < drawn[:, None]).sum(axis=1)
            after = graph.successor[draw_edges(graph, state, joint, rng)]
            steps[running, time] = np.column_stack([state, joint, after])
            state = after
        yield steps[steps[:, :, 0] >= 0]
