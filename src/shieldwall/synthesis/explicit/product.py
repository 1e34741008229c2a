"""A joint graph with monitors running along it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.game.joint_graph import FRONTIER, TERMINAL, JointGraph
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.solve import fixpoint
from shieldwall.solve.distinct import distinct_rows
from shieldwall.solve.product import (
    REJECTED,
    Rows,
    Unfolding,
    reachable_part,
    shortest_path,
    unfold,
)
from shieldwall.solve.returns import Payoffs

# Each joint action taken (-1 at first), with the state that it led to.
Path = list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Product:
    """The nodes (state, monitor states) that can be reached before any monitor rejects.

    A node has its state's rows, in the same order, so `graph.choice` serves for both.

    Attributes:
        letter: int32 [graph states], the class of each state's labels.
        tables: For each monitor, int32 [monitor states, letters].
        rows, state, base_row, memory, starts: The parts of its `Unfolding` of the graph.
    """

    graph: JointGraph
    monitors: tuple[Monitor, ...]
    letter: np.ndarray
    tables: tuple[np.ndarray, ...]
    rows: Rows
    state: np.ndarray
    base_row: np.ndarray
    memory: np.ndarray
    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.state)

    @cached_property
    def terminal(self) -> np.ndarray:
        return self.graph.kind[self.state] == TERMINAL

    @cached_property
    def frontier(self) -> np.ndarray:
        return self.graph.kind[self.state] == FRONTIER

    @cached_property
    def available(self) -> np.ndarray:
        """bool [nodes, joint actions]."""
        return (self.graph.choice >= 0)[self.state]

    def payoffs(self, graph_row: np.ndarray | None = None) -> Payoffs | None:
        """The probabilities and rewards of its rows, or of others, if a return is defined."""
        graph = self.graph
        if graph.probability is None or graph.team_reward is None or graph.max_steps is None:
            return None
        rows = self.base_row if graph_row is None else graph_row
        return Payoffs(rows, graph.edge_start, graph.probability, graph.team_reward)

    def row(self, node: Any, joint: Any) -> Any:
        """The row that an available joint action takes from a node. Both may be arrays."""
        return self.rows.row_start[node] + self.graph.choice[self.state[node], joint]

    def rows_taken(self, actions: np.ndarray) -> np.ndarray:
        return fixpoint.rows_taken(self.rows.row_start, self.state, self.graph.choice, actions)

    def under(self, actions: np.ndarray) -> Unfolding:
        """All that these joint actions [nodes, joint actions] let happen."""
        return reachable_part(self.rows, self.starts, self.rows_taken(actions))

    def outcomes(self, node: int, joint: int) -> list[tuple[int, int]]:
        """The node (or `REJECTED`) and the state after each outcome of an available action."""
        row = self.row(node, joint)
        nodes = self.rows.target[self.rows.edge_start[row] : self.rows.edge_start[row + 1]]
        first = self.graph.edge_start[self.base_row[row]]
        states = self.graph.successor[first : first + len(nodes)]
        return list(zip(nodes.tolist(), states.tolist(), strict=True))

    def rejecting(self, node: int, state: int) -> list[int]:
        """The monitors that reject on going from `node` (`REJECTED` for a start) to `state`."""
        memory = self.memory[node] if node != REJECTED else [0] * len(self.tables)
        moves = zip(self.tables, memory, strict=True)
        return [i for i, (table, q) in enumerate(moves) if table[q, self.letter[state]] == REJECT]

    def path(self, above: Unfolding, goal: int, actions: np.ndarray) -> Path:
        """A shortest path to `goal` in an unfolding of this product by the allowed `actions`."""
        start, steps = shortest_path(above, goal)
        node, path = self.starts[start], [(-1, int(self.graph.starts[start]))]
        for row, place in steps:
            taken = above.base_row[row] - self.rows.row_start[node]
            joint = int(np.argmax(actions[node] & (self.graph.choice[self.state[node]] == taken)))
            node, state = self.outcomes(node, joint)[place]
            path.append((joint, state))
        return path


def letter_tables(
    graph: JointGraph, monitors: Sequence[Monitor]
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Each state's letter, and each monitor's transitions over those letters."""
    names = list(dict.fromkeys(name for monitor in monitors for name in monitor.labels))
    letters, letter = distinct_rows(graph.valuation(names))
    tables = tuple(
        np.full((1, len(letters)), REJECT, np.int32)
        if monitor.initial == REJECT
        else np.ascontiguousarray(monitor.table(letters[:, list(map(names.index, monitor.labels))]))
        for monitor in monitors
    )
    return letter, tables


def build_product(
    graph: JointGraph, monitors: Sequence[Monitor], limits: Limits = DEFAULT_LIMITS
) -> Product:
    letter, tables = letter_tables(graph, monitors)
    rows = Rows(graph.row_start, graph.edge_start, graph.successor)
    most = limits.max_edges // graph.choice.shape[1]
    unfolding = unfold(rows, graph.starts, letter, tables, limits, max_nodes=most)
    return Product(graph, tuple(monitors), letter, tables, *unfolding)
