"""The reachable product of a graph with monitors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shieldwall.errors import LimitError
from shieldwall.kernels import kernel
from shieldwall.limits import Limits

REJECTED = -1


class Rows(NamedTuple):
    """Nodes own rows and rows own edges, as in a joint graph. A target may be `REJECTED`."""

    row_start: np.ndarray  # int64 [nodes + 1]
    edge_start: np.ndarray  # int64 [rows + 1]
    target: np.ndarray  # int32 [edges]


class Unfolding(NamedTuple):
    """A product, whose nodes are in breadth-first order, and how it maps to the graph below."""

    rows: Rows
    base_node: np.ndarray  # int32 [nodes]
    base_row: np.ndarray  # int32 [rows]; its edges are in the same order
    memory: np.ndarray  # int32 [nodes, monitors]
    starts: np.ndarray  # int32 [starts], or REJECTED


def spans(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All that the `chosen` own, as rows own edges: each one's place in `chosen`, and its index."""
    sizes = starts[chosen + 1] - starts[chosen]
    owner = np.repeat(np.arange(len(chosen)), sizes)
    return owner, (starts[chosen] - np.cumsum(sizes) + sizes)[owner] + np.arange(len(owner))


def reachable_part(base: Rows, starts: np.ndarray, allowed: np.ndarray) -> Unfolding:
    room = Limits(max_states=len(base.row_start), max_edges=len(base.target) + 1)
    return unfold(base, starts, np.zeros(len(base.row_start) - 1, np.int32), [], room, allowed)


def unfold(
    base: Rows,
    starts: np.ndarray,
    letter: np.ndarray,
    tables: Sequence[np.ndarray],
    limits: Limits,
    allowed: np.ndarray | None = None,
    max_nodes: int = 2**31,
) -> Unfolding:
    """All that can be reached by `allowed` rows before a monitor rejects.

    Monitor `i` begins in state 0, and moves from `q` to `tables[i][q, letter[n]]` on entering
    node `n`.
    """
    sizes = np.array([len(table) for table in tables], np.int64)
    memories = math.prod(sizes.tolist())
    if memories * len(letter) >= 2**62:
        raise LimitError(f"The monitors have {memories:,} states together, too many to number.")
    stacked = np.concatenate(tables) if tables else np.zeros((0, 1), np.int32)
    if allowed is None:
        allowed = np.ones(len(base.edge_start) - 1, bool)
    copies, max_edges = min(memories, 4), limits.max_edges
    max_nodes = min(max_nodes, limits.max_states)
    while True:
        nodes = min(copies * len(letter), max_nodes)
        edges = min(copies * len(base.target), max_edges)
        rows = Rows(
            np.empty(nodes + 1, np.int64), np.empty(edges + 1, np.int64), np.empty(edges, np.int32)
        )
        base_node, base_row = np.empty(nodes, np.int32), np.empty(edges, np.int32)
        code, entered = np.empty(nodes, np.int64), np.empty(len(starts), np.int32)
        slots = np.zeros(2 << nodes.bit_length(), np.int32)
        count = _unfold(
            *base, starts, letter, stacked, sizes, allowed, *rows,
            base_node, base_row, code, entered, slots,
        )  # fmt: skip
        if count >= 0:
            break
        if (nodes == max_nodes) if count == _OUT_OF_NODES else (edges == max_edges):
            size, what = (nodes, "states") if count == _OUT_OF_NODES else (edges, "edges")
            raise LimitError(
                f"The product of the graph with the monitors has more than {size:,} {what}. "
                "Simplify the formulas, or raise --max-states and --max-edges."
            )
        copies *= 8
    row_count = rows.row_start[count]
    edge_start = rows.edge_start[: row_count + 1]
    radix = np.cumprod(sizes) // sizes
    return Unfolding(
        Rows(rows.row_start[: count + 1], edge_start, rows.target[: edge_start[-1]]),
        base_node[:count],
        base_row[:row_count],
        (code[:count, None] // radix % sizes).astype(np.int32),
        entered,
    )


_OUT_OF_NODES, _OUT_OF_EDGES = -2, -3


@kernel(tiered=True, error_model="numpy")
def _unfold(
    base_row_start: np.ndarray,
    base_edge_start: np.ndarray,
    base_target: np.ndarray,
    starts: np.ndarray,
    letter: np.ndarray,
    tables: np.ndarray,
    sizes: np.ndarray,
    allowed: np.ndarray,
    row_start: np.ndarray,
    edge_start: np.ndarray,
    target: np.ndarray,
    base_node: np.ndarray,
    base_row: np.ndarray,
    code: np.ndarray,
    entered: np.ndarray,
    slots: np.ndarray,
) -> int:
    # For each base node, the memory it was last entered with, and the node that this gave.
    last = np.empty((len(letter), 2), np.int64)
    for base in range(len(letter)):
        last[base, 0] = -1
    table_row, filled = np.empty(len(sizes), np.int64), np.empty(1, np.int64)
    filled[0] = 0

    def recall(memory: int) -> None:
        first = 0
        for i in range(len(sizes)):
            table_row[i] = first + memory % sizes[i]
            memory //= sizes[i]
            first += sizes[i]

    def enter(base: int, before: int) -> int:
        after, radix, node = 0, 1, -4
        for i in range(len(sizes)):
            state = tables[table_row[i], letter[base]]
            if state < 0:
                node, state = REJECTED, 0
            after += state * radix
            radix *= sizes[i]
        digest = np.uint64(after * len(letter) + base) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(digest >> np.uint64(31)) & len(slots) - 1
        while node == -4:
            known = slots[slot] - 1
            if known < 0 and filled[0] == len(code):
                node = _OUT_OF_NODES
            elif known < 0:
                node = filled[0]
                base_node[node], code[node], slots[slot] = base, after, node + 1
                filled[0] += 1
            elif base_node[known] == base and code[known] == after:
                node = known
            slot = slot + 1 & len(slots) - 1
        last[base, 0], last[base, 1] = before, node
        return node

    recall(0)
    for i in range(len(starts)):
        entered[i] = REJECTED if starts[i] < 0 else enter(starts[i], 0)
        if entered[i] == _OUT_OF_NODES:
            return _OUT_OF_NODES
    node = row = edge = row_start[0] = edge_start[0] = 0
    while node < filled[0]:
        before = code[node]
        recall(before)
        for old in range(base_row_start[base_node[node]], base_row_start[base_node[node] + 1]):
            if not allowed[old]:
                continue
            if edge + base_edge_start[old + 1] - base_edge_start[old] > len(target):
                return _OUT_OF_EDGES
            for old_edge in range(base_edge_start[old], base_edge_start[old + 1]):
                base = base_target[old_edge]
                if base < 0:
                    target[edge] = REJECTED
                elif last[base, 0] == before:
                    target[edge] = last[base, 1]
                else:
                    target[edge] = enter(base, before)
                    if target[edge] == _OUT_OF_NODES:
                        return _OUT_OF_NODES
                edge += 1
            base_row[row] = old
            row += 1
            edge_start[row] = edge
        node += 1
        row_start[node] = row
    return node


def shortest_path(product: Unfolding, goal: int) -> tuple[int, list[tuple[int, int]]]:
    """A shortest way to the node `goal`, or to `REJECTED`, which must be reachable.

    Returns the index of its start, and each step's row and the edge's place in that row.
    """
    rows, steps = product.rows, []
    while goal not in product.starts:
        # Nodes are in breadth-first order, so the first edge into one comes from the nearest.
        edge = int(np.argmax(rows.target == goal))
        row = int(np.searchsorted(rows.edge_start, edge, side="right")) - 1
        steps.append((row, edge - int(rows.edge_start[row])))
        goal = int(np.searchsorted(rows.row_start, row, side="right")) - 1
    return int(np.argmax(product.starts == goal)), steps[::-1]
