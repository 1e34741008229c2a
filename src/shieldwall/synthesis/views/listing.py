"""All that a shield from views lets happen, in a game that is small enough to list."""

import numpy as np

from shieldwall.game.joint_graph import JointGraph
from shieldwall.runtime.view_tables import SavedViews
from shieldwall.solve.boxes import members
from shieldwall.solve.distinct import numbered_on
from shieldwall.solve.product import Rows, Unfolding, spans


def under_views(graph: JointGraph, views: SavedViews, max_edges: int) -> Unfolding | None:
    """Its `memory` is each view's node. None if it has too many edges, or a view gets lost."""
    numbers: dict[bytes, int] = {}
    fields = graph.states.astype(np.int32)
    entering = np.column_stack([graph.starts, views.start(fields[graph.starts])])
    starts, first = numbered_on(entering, numbers)
    layers, counts, taken, targets = [entering[first]], [], [], []
    while len(layers[-1]):
        state, nodes = layers[-1][:, 0], layers[-1][:, 1:]
        if (nodes < 0).any():
            return None
        choice = graph.choice[state]
        source, joint = np.nonzero(members(views.masks(nodes), graph.action_counts) & (choice >= 0))
        # A view's next node follows from its next state, so one joint action stands for its row.
        row = graph.row_start[state[source]] + choice[source, joint]
        kept = np.unique(source * len(graph.edge_start) + row, return_index=True)[1]
        source, joint, row = source[kept], joint[kept], row[kept]
        owner, edge = spans(graph.edge_start, row)
        if (max_edges := max_edges - len(edge)) < 0:
            return None
        after, actions = graph.successor[edge], graph.joint_actions[joint[owner]]
        entering = np.column_stack(
            [after, views.advance(nodes[source[owner]], actions, fields[after])]
        )
        found, first = numbered_on(entering, numbers)
        counts.append(np.bincount(source, minlength=len(state)))
        taken.append(row)
        targets.append(found)
        layers.append(entering[first])
    every, row = np.concatenate(layers).astype(np.int32), np.concatenate(taken).astype(np.int32)
    sizes = np.concatenate([[0], *counts]), np.append(0, np.diff(graph.edge_start)[row])
    rows = Rows(np.cumsum(sizes[0]), np.cumsum(sizes[1]), np.concatenate(targets))
    return Unfolding(rows, every[:, 0], row, every[:, 1:], starts)
