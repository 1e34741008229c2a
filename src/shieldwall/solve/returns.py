"""Best expected returns over a finite horizon, by backward induction."""

from typing import NamedTuple

import numpy as np

from shieldwall.kernels import kernel
from shieldwall.solve.induction import Choices, lumped, sweep
from shieldwall.solve.product import Rows

_STRETCH, _WORTH_LUMPING = 16, 1_000_000  # sweeps, rows


class Payoffs(NamedTuple):
    """Where a product's rows find their probabilities and rewards: in the graph below."""

    graph_row: np.ndarray  # int32 [product rows]
    edge_start: np.ndarray  # int64 [graph rows + 1]
    probability: np.ndarray  # float64 [graph edges]
    reward: np.ndarray  # float64 [graph rows], expected


def best_values(rows: Rows, payoffs: Payoffs, allowed: np.ndarray, horizon: int) -> np.ndarray:
    """float64 [nodes, 2]: the best return within `horizon` steps, and its mean over all horizons
    up to that one, which is higher for the same return earned sooner.

    Only `allowed` rows are used, and they must have no rejected target. A node with none earns 0.
    """
    choices = _choices(rows, payoffs, allowed)
    value, total = np.zeros((2, len(choices.place)))
    left, sorts, stretch = horizon, 0, _STRETCH
    # In a large game, many nodes differ only in what has no bearing on the return. Once the number
    # of different histories of value stops growing, nodes with the same one are swept together.
    while left > 4 * stretch and len(choices.plain) >= _WORTH_LUMPING:
        left = sweep(choices, value, total, left, stretch)
        history = np.round(total + np.pi * value + np.e * choices.entry, 10)
        before, sorts = sorts, len(np.unique(history))
        if left and sorts <= min(1.01 * before, len(value) / 4):
            left, stretch = _sweep_lumped(choices, history, value, total, left), 2 * stretch
    sweep(choices, value, total, left, left)
    return np.column_stack([value, total / max(horizon, 1)])


def _sweep_lumped(
    choices: Choices, history: np.ndarray, value: np.ndarray, total: np.ndarray, left: int
) -> int:
    """Like `sweep`, for as long as nodes of one `history` keep one value."""
    histories, sort = np.unique(history, return_inverse=True)
    first = np.empty(len(histories), np.int64)
    first[sort] = np.arange(len(sort))
    own, gained = value[first], np.zeros(len(first))
    entry = choices.entry
    if np.abs(own[sort] - value).max() > 1e-10 or (entry[first][sort] != entry).any():
        return left
    left = sweep(lumped(choices, sort.astype(np.uint32), first), own, gained, left, left)
    value[:] = own[sort]
    total += gained[sort]
    return left


@kernel(tiered=True)
def _choices(rows: Rows, payoffs: Payoffs, allowed: np.ndarray) -> Choices:
    """Each node as a chooser and a place."""
    (row_start, edge_start, target), (graph_row, graph_edges, chances, rewards) = rows, payoffs
    count = len(row_start) - 1
    entry, entered, floor = np.empty(count), np.empty(count, np.uint32), np.empty(count)
    place = np.empty(count, np.uint32)
    for node in range(count):
        place[node], entry[node], entered[node], floor[node] = node, 0.0, 0, 0.0
    plain_start, plain = np.empty(count + 1, np.uint32), np.empty(len(allowed), np.uint32)
    mixed_node, mixed_reward = np.empty(len(allowed), np.uint32), np.empty(len(allowed))
    mixed_start = np.empty(len(allowed) + 1, np.uint32)
    mixed_target, mixed_chance = np.empty(len(target), np.uint32), np.empty(len(target))
    plains = mixed = edges = plain_start[0] = mixed_start[0] = 0
    for node in range(count):
        for row in range(row_start[node], row_start[node + 1]):
            if not allowed[row]:
                continue
            floor[node] = -np.inf
            below, first = graph_row[row], edge_start[row]
            size, reward, into = edge_start[row + 1] - first, rewards[below], target[first]
            if size == 1 and (not entered[into] or entry[into] == reward):
                entered[into], entry[into], plain[plains] = 1, reward, into
                plains += 1
                continue
            for i in range(size):
                mixed_target[edges] = target[first + i]
                mixed_chance[edges] = chances[graph_edges[below] + i]
                edges += 1
            mixed_node[mixed], mixed_reward[mixed], mixed_start[mixed + 1] = node, reward, edges
            mixed += 1
        plain_start[node + 1] = plains
    return Choices(
        place, floor, entry, plain_start, plain[:plains],
        mixed_node[:mixed], mixed_reward[:mixed], mixed_start[: mixed + 1],
        mixed_target[:edges], mixed_chance[:edges],
    )  # fmt: skip


@kernel(tiered=True)
def row_worth(rows: Rows, payoffs: Payoffs, allowed: np.ndarray, values: np.ndarray) -> np.ndarray:
    """float32 [rows, 2]: each allowed row's reward, plus the `values` that it leads to."""
    _, edge_start, target = rows
    worth = np.zeros((len(allowed), 2), np.float32)
    for row in range(len(allowed)):
        if allowed[row]:
            below = payoffs.graph_row[row]
            shift = payoffs.edge_start[below] - edge_start[row]
            final = mean = payoffs.reward[below]
            for edge in range(edge_start[row], edge_start[row + 1]):
                final += payoffs.probability[edge + shift] * values[target[edge], 0]
                mean += payoffs.probability[edge + shift] * values[target[edge], 1]
            worth[row, 0], worth[row, 1] = final, mean
    return worth
