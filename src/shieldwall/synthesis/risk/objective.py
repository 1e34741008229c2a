"""What is unsafe, and the graph's product with it."""

from typing import NamedTuple

import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.game.joint_graph import FRONTIER, JointGraph
from shieldwall.limits import Limits
from shieldwall.logic.ending import under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.solve.product import Rows, unfold
from shieldwall.synthesis.explicit.product import letter_tables


class Objective(NamedTuple):
    """A monitor over a graph's states: on state `s` it moves to `transitions[q, letter[s]]`.

    It begins in state 0, and `REJECT` is the unsafe event. Unlike a formula, an episode goes on
    after that, so the monitor then reads the next state as if it were the first.
    """

    letter: np.ndarray  # int32 [states]
    transitions: np.ndarray  # int32 [monitor states, letters]
    formula: str | None

    def after(self, before: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.transitions[np.maximum(before, 0), self.letter[states]]


def objective_of(
    graph: JointGraph, unsafe: np.ndarray | str, limits: Limits, ending: str = "excuse"
) -> Objective:
    """`unsafe` is a safety formula, or bool [states]."""
    if not isinstance(unsafe, str):
        flags = np.asarray(unsafe)
        if flags.dtype != bool or flags.shape != (graph.state_count,):
            raise InputError(
                f"The unsafe set must be {graph.state_count} Booleans, one for each state, "
                f"not {flags.dtype} of shape {flags.shape}."
            )
        return Objective(flags.astype(np.int32), np.array([[0, REJECT]], np.int32), None)
    labels, quantities, most = graph.label_names, graph.quantity_names, limits.max_monitor_states
    monitor = Monitor.from_formula(unsafe, labels=labels, quantities=quantities, max_states=most)
    letter, (transitions,) = letter_tables(graph, [under(ending, monitor)])
    return Objective(letter, transitions, unsafe)


def product_nodes(graph: JointGraph, objective: Objective, limits: Limits) -> np.ndarray:
    """The pairs (state, monitor state) that an episode can meet: int32 [nodes, 2]."""
    letter, transitions, _ = objective
    violated = len(transitions)
    if violated == 1:
        # A monitor without memory adds nothing to the graph.
        return np.column_stack([np.arange(len(letter)), transitions[0, letter]]).astype(np.int32)
    require_size(len(letter) * (violated + 1), "pairs of a state and a monitor state", limits)
    # As a live state that acts like the first, a violation does not end the search.
    table = np.vstack([transitions, transitions[:1]])
    table = np.where(table == REJECT, np.int32(violated), table)
    rows = Rows(graph.row_start, graph.edge_start, graph.successor)
    found = unfold(rows, graph.starts, letter, [table], limits)
    monitor = np.where(found.memory == violated, np.int32(REJECT), found.memory)
    return np.column_stack([found.base_node, monitor])


def unsafe_nodes(graph: JointGraph, nodes: np.ndarray) -> np.ndarray:
    """bool [nodes]: the violations, and the states whose future is not known."""
    return (nodes[:, 1] == REJECT) | (graph.kind[nodes[:, 0]] == FRONTIER)


def require_size(size: int, what: str, limits: Limits) -> None:
    if size > limits.max_edges:
        raise LimitError(
            f"The risk problem has {size:,} {what}, and the limit is {limits.max_edges:,}. "
            "Raise --max-edges, or use a smaller task or a simpler formula."
        )
