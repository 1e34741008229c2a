"""How far away a goal is, and the best chance of being there when an episode ends."""

import numpy as np

from shieldwall.kernels import checkpoint, kernel
from shieldwall.solve.product import Rows

NEVER = np.iinfo(np.int32).max


@kernel(tiered=True)
def distances(rows: Rows, allowed: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """int32 [nodes]: the fewest steps to a `goal` node if chance helps, or `NEVER`.

    Only `allowed` rows are used, and they must have no rejected target.
    """
    row_start, edge_start, target = rows
    count = len(goal)
    into = np.zeros(count + 2, np.int64)
    for row in range(len(allowed)):
        if allowed[row]:
            for edge in range(edge_start[row], edge_start[row + 1]):
                into[target[edge] + 2] += 1
    for node in range(count):
        into[node + 2] += into[node + 1]
    source, queue = np.empty(into[count + 1], np.int32), np.empty(count, np.int32)
    steps, filled = np.empty(count, np.int32), 0
    for node in range(count):
        steps[node] = NEVER
        if goal[node]:
            steps[node], queue[filled] = 0, node
            filled += 1
        for row in range(row_start[node], row_start[node + 1]):
            if allowed[row]:
                for edge in range(edge_start[row], edge_start[row + 1]):
                    source[into[target[edge] + 1]] = node
                    into[target[edge] + 1] += 1
    done = 0
    while done < filled:
        node = queue[done]
        done += 1
        for edge in range(into[node], into[node + 1]):
            if steps[source[edge]] == NEVER:
                steps[source[edge]], queue[filled] = steps[node] + 1, source[edge]
                filled += 1
    return steps


@kernel(tiered=True)
def best_chances(
    rows: Rows, first_edge: np.ndarray, probability: np.ndarray, steps: np.ndarray, horizon: int
) -> np.ndarray:
    """float64 [nodes]: the best chance of being at a goal after `horizon` steps.

    `steps` are the `distances` to the goals. Play stays at a node without rows. A row's
    probabilities begin at its `first_edge`.
    """
    row_start, edge_start, target = rows
    value, fresh = np.empty(len(steps)), np.empty(len(steps))
    rising = True  # if play ends at every goal, more steps can only help
    for node in range(len(steps)):
        value[node] = 1.0 if steps[node] == 0 else 0.0
        rising &= steps[node] > 0 or row_start[node] == row_start[node + 1]
    for done in range(horizon):
        checkpoint()
        change = 0.0
        for node in range(len(steps)):
            if steps[node] > done + 1 or (rising and value[node] == 1.0):
                fresh[node] = value[node]
                continue
            best = 0.0 if row_start[node] < row_start[node + 1] else value[node]
            for row in range(row_start[node], row_start[node + 1]):
                chance, shift = 0.0, first_edge[row] - edge_start[row]
                for edge in range(edge_start[row], edge_start[row + 1]):
                    chance += probability[edge + shift] * value[target[edge]]
                best = max(best, chance)
                if best > 1 - 1e-15:
                    best = 1.0
                    break
            fresh[node], change = best, max(change, abs(best - value[node]))
        value, fresh = fresh, value
        # No later sweep moves any value further than this one did.
        if change * (horizon - done) < 1e-12:
            break
    return value
