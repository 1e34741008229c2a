"""The game on which masks are sought: the safe moves, and which nodes look alike to whom."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shieldwall.game.joint_graph import joint_actions
from shieldwall.solve.product import Rows, Unfolding, reachable_part
from shieldwall.solve.returns import Payoffs, best_values
from shieldwall.synthesis.explicit.product import Product


def numbered(matrix: np.ndarray) -> np.ndarray:
    """int32 [rows]: equal rows get equal numbers, counted from 0."""
    padded = np.zeros((len(matrix), matrix.shape[1] + 1), np.int32)
    padded[:, 1:] = matrix
    keys = padded.view(f"V{4 * padded.shape[1]}").ravel()
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class DecPomdp:
    """Nodes from which a team that saw everything could stay safe, with the rows that do so.

    An agent's *view* of a node is all that its mask may depend on. Memory makes a larger game
    with finer views, so one search for masks serves with memory and without. Where the search is
    to choose the next memory state too, an agent's *move* is `action * updates + that state`.
    Masks are bool [views, moves]; no two agents share a view.

    Attributes:
        product: The graph with the monitors.
        node: int32 [nodes]: the node of `product` that each stands for.
        rows: Only safe ones. A node without any is terminal.
        graph_row: int32 [rows].
        row_of: int32 [nodes, joint moves]; -1 where one is unsafe or not legal.
        starts: The node of each of the graph's starts.
        view: int32 [nodes, agents]. At terminal nodes it is 0, a view with no moves.
        legal: bool [views, moves].
        updates: For each agent, among how many memory states a move chooses.
    """

    product: Product
    node: np.ndarray
    rows: Rows
    graph_row: np.ndarray
    row_of: np.ndarray
    starts: np.ndarray
    view: np.ndarray
    legal: np.ndarray
    updates: tuple[int, ...]

    @cached_property
    def moves(self) -> np.ndarray:
        """int32 [joint moves, agents]."""
        return joint_actions(np.multiply(self.product.graph.action_counts, self.updates).tolist())

    @cached_property
    def joint_action(self) -> np.ndarray:
        """[joint moves]: the graph's number for the actions in each."""
        actions = self.moves // np.array(self.updates)
        return np.ravel_multi_index(tuple(actions.T), self.product.graph.action_counts)

    @cached_property
    def playing(self) -> np.ndarray:
        return self.view[:, 0] > 0

    @cached_property
    def owner(self) -> np.ndarray:
        """[views]: the agent that has each."""
        owner = np.zeros(len(self.legal), int)
        owner[self.view] = np.arange(self.view.shape[1])
        return owner

    @cached_property
    def safe_moves(self) -> np.ndarray:
        """bool [nodes, agents, moves]: those that are safe if the others play along."""
        safe = np.zeros((*self.view.shape, self.legal.shape[1]), bool)
        nodes, joints = np.nonzero(self.row_of >= 0)
        for agent, own in enumerate(self.moves.T):
            safe[nodes, agent, own[joints]] = True
        return safe

    def actions(self, moves: np.ndarray, agent: int) -> np.ndarray:
        """From bool [views, moves] to [views, the agent's actions]."""
        count, updates = self.product.graph.action_counts[agent], self.updates[agent]
        return np.any(moves[:, : count * updates].reshape(-1, count, updates), axis=2)

    def successors(self, row: int) -> list[int]:
        first, end = self.rows.edge_start[row : row + 2]
        return list(self.rows.target[first:end].tolist())

    def joint(self, masks: np.ndarray, nodes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """bool [nodes, joint moves]: every combination of what the masks allow."""
        views = self.view[nodes]
        allowed = np.ones((len(views), len(self.moves)), bool)
        for agent, own in enumerate(self.moves.T):
            allowed &= masks[views[:, agent]][:, own]
        return allowed

    def rows_taken(self, joint: np.ndarray) -> np.ndarray:
        taken = np.zeros(len(self.graph_row) + 1, bool)
        taken[self.row_of[joint]] = True
        return taken[:-1]

    def under(self, masks: np.ndarray) -> Unfolding:
        """All that the masks let happen by safe rows."""
        return reachable_part(self.rows, self.starts, self.rows_taken(self.joint(masks)))

    @cached_property
    def payoffs(self) -> Payoffs | None:
        return self.product.payoffs(self.graph_row)

    def values(self, taken: np.ndarray) -> np.ndarray:
        """`best_values` by the rows `taken`."""
        assert self.payoffs is not None and self.product.graph.max_steps is not None
        return best_values(self.rows, self.payoffs, taken, self.product.graph.max_steps)

    def best_return(self, masks: np.ndarray) -> float | None:
        """The most that any policy earns by safe rows within the masks."""
        if self.payoffs is None:
            return None
        values = self.values(self.rows_taken(self.joint(masks)))
        return float(values[self.starts, 0] @ self.product.graph.start_weights)


def plain_pomdp(
    product: Product, safe: np.ndarray, part: Unfolding, looks: np.ndarray, legal: np.ndarray
) -> DecPomdp:
    """The Dec-POMDP without memory on `part`, which is `product.under(safe)`.

    `looks` [nodes, agents] numbers its observations; `legal` is bool [nodes, agents, actions].
    """
    node, agents = part.base_node, looks.shape[1]
    kept = np.full(len(product.base_row) + 1, -1, np.int32)
    kept[part.base_row] = np.arange(len(part.base_row))
    rows = product.rows.row_start[node, None] + product.graph.choice[product.state[node]]
    playing, view = ~product.terminal[node], np.zeros_like(looks)
    for agent in range(agents):
        own = numbered(np.column_stack([looks[playing, agent], legal[playing, agent]]))
        view[playing, agent] = view.max() + 1 + own
    by_view = np.zeros((view.max() + 1, legal.shape[2]), bool)
    by_view[view[playing]] = legal[playing]
    return DecPomdp(
        product=product,
        node=node,
        rows=part.rows,
        graph_row=product.base_row[part.base_row],
        row_of=kept[np.where(safe[node], rows, -1)],
        starts=part.starts,
        view=view,
        legal=by_view,
        updates=(1,) * agents,
    )
