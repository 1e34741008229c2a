"""The compiled step that puts a block of DRN lines together into states, rows and edges."""

import sys
from typing import NamedTuple

import numpy as np

from shieldwall.graph.drn_scan import ACTION, EDGE, STATE
from shieldwall.kernels import checkpoint, kernel

# Storm rounds to ten digits. A row that misses by more is a mistake, not rounding.
SUM_TOLERANCE = 1e-9
_EPSILON = sys.float_info.epsilon
FINE, OUT_OF_ORDER, NO_SUCH_STATE, NO_ACTION, UNNAMED_ACTION, WRONG_SUM = range(6)


class Block(NamedTuple):
    """What a block adds to the graph. Its rows and edges are numbered on from the earlier ones."""

    label_set: np.ndarray  # int32 [states]
    row_end: np.ndarray  # int64 [states]
    edge_end: np.ndarray  # int64 [rows]
    reward: np.ndarray  # float64 [rows]
    successor: np.ndarray  # int32 [edges]
    low: np.ndarray  # float64 [edges]
    high: np.ndarray


@kernel(tiered=True)
def gather(
    kinds: np.ndarray,
    targets: np.ndarray,
    rests: np.ndarray,
    values: np.ndarray,
    declared: int,
    before: tuple[int, int, int],
    place: np.ndarray,
    label_set: np.ndarray,
    row_end: np.ndarray,
    edge_end: np.ndarray,
    reward: np.ndarray,
    successor: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> tuple[int, int, int, int, int, int, float, float]:
    """Fills a `Block`. The first line must be a state's.

    `values[rest]` is an edge's two ends, or a reward and a label set. `before` counts the earlier
    states, rows and edges, and `place` is scratch with an entry for each declared state.

    Returns the first fault and its line; the states, rows, edges and most rows of one state so far;
    and the two sums of the last row.
    """
    fault, states, rows, edges, widest = FINE, 0, 0, 0, 0
    state_line = first_row = first_edge = at = 0
    head, least, most = -1, 0.0, 0.0  # the line that began the open row, and its sums
    excess = np.empty((len(low), 2))
    for at in range(len(kinds) + 1):
        checkpoint()
        kind = kinds[at] if at < len(kinds) else STATE
        if kind == EDGE:
            if head < 0:  # as in Storm, a state's only action needs no line of its own
                head, reward[rows] = state_line, values[rests[state_line], 0]
            target, below, above = targets[at], values[rests[at], 0], values[rests[at], 1]
            if target >= declared:
                fault = NO_SUCH_STATE
                break
            if first_edge <= place[target] < edges and successor[place[target]] == target:
                # Kahan's sum: the solver allows for a few roundings, not one for each line.
                edge = place[target]
                below, above = below - excess[edge, 0], above - excess[edge, 1]
                under, over = low[edge] + below, high[edge] + above
                excess[edge, 0] = (under - low[edge]) - below
                excess[edge, 1] = (over - high[edge]) - above
                low[edge], high[edge] = under, max(under, over)
            elif above > 0:
                place[target], successor[edges] = edges, target
                low[edges], high[edges] = below, above
                excess[edges, 0] = excess[edges, 1] = 0.0
                edges += 1
            continue
        if kind == ACTION and head == state_line:
            fault, at = UNNAMED_ACTION, state_line + 1
            break
        if head >= 0:
            least = most = 0.0
            for edge in range(first_edge, edges):
                least += low[edge]
                most += high[edge]
            miss = max(least - 1, 1 - most)
            if miss > SUM_TOLERANCE:
                fault, at = WRONG_SUM, head
                break
            scale = min(max(1.0, least), most) if miss > (edges - first_edge) * _EPSILON else 1.0
            for edge in range(first_edge, edges if scale != 1.0 or most > 1.0 else first_edge):
                low[edge] /= scale
                high[edge] = max(low[edge], min(high[edge] / scale, 1.0))
            edge_end[rows], head, first_edge = before[2] + edges, -1, edges
            rows += 1
        if kind == ACTION:
            head, reward[rows] = at, values[rests[state_line], 0] + values[rests[at], 0]
            continue
        if at and rows == first_row:
            fault, at = NO_ACTION, state_line
            break
        if at:
            row_end[states], widest = before[1] + rows, max(widest, rows - first_row)
            states += 1
        if at < len(kinds):
            if targets[at] != before[0] + states or targets[at] >= declared:
                fault = OUT_OF_ORDER if targets[at] != before[0] + states else NO_SUCH_STATE
                break
            state_line, first_row, label_set[states] = at, rows, int(values[rests[at], 1])
    return fault, at, states, rows, edges, widest, least, most
