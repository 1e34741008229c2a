"""The best expected return under a shield, worked out apart from the solver."""

import numpy as np

from shieldwall.check.steps import spans
from shieldwall.check.verdict import RefutedError, require
from shieldwall.game.joint_graph import JointGraph

# Rewards are float32, and so the same game gives returns that differ by a little.
TOLERANCE = 1e-5
# Visits of an edge, and as how many a sweep counts however small it is.
_MOST_WORK, _SWEEP_WORK = 2 * 10**9, 10**4


def return_range(
    graph: JointGraph, owner: np.ndarray, row: np.ndarray, target: np.ndarray, starts: np.ndarray
) -> tuple[float, float] | None:
    """Bounds on the best return, which meet unless the horizon is vast. None if there is none.

    Args:
        owner: For each choice, its node, in order. A node without a choice earns nothing.
        row: For each choice, its row in the graph.
        target: The node that each edge of those rows leads to.
        starts: The node of each of the graph's starts.
    """
    from scipy.sparse import csr_array

    if graph.probability is None or graph.team_reward is None or graph.max_steps is None:
        return None
    if not len(row):
        return 0.0, 0.0
    source, edge = spans(graph.edge_start, row)
    value = np.zeros(max(target.max(), starts.max()) + 1)
    chances = csr_array((graph.probability[edge], (source, target)), (len(row), len(value)))
    choosers, first = np.unique(owner, return_index=True)
    reward, sweeps = graph.team_reward[row], max(_MOST_WORK // (len(edge) + _SWEEP_WORK), 1)
    for left in reversed(range(graph.max_steps)):
        before, value = value, np.zeros(len(value))
        value[choosers] = np.maximum.reduceat(reward + chances @ before, first)
        # What any later sweep adds to a node lies between the least and most that this one did.
        gain, now = value - before, value[starts] @ graph.start_weights
        low, high = now + left * gain.min(), now + left * gain.max()
        if high - low <= TOLERANCE / 10 or graph.max_steps - left >= sweeps:
            break
    return float(low), float(high)


def check_best_return(claimed: float, ends: tuple[float, float] | None) -> str:
    """Refutes a claim outside `ends`. Returns a caveat for the verdict if they lie far apart."""
    if ends is None:
        raise RefutedError("It states a best return, and the game has no returns.")
    low, high = ends
    slack = TOLERANCE * (1 + min(abs(low), abs(high)))
    figure = f"{low:.7g}" if high - low <= slack else f"between {low:.7g} and {high:.7g}"
    require(
        low - slack <= claimed <= high + slack,
        f"It states the best return {claimed}, but under these rules that is {figure}.",
    )
    return f" Its best return was only checked to lie {figure}." if high - low > slack else ""
