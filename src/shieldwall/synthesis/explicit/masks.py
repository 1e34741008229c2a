"""From safe joint actions to one mask for each agent."""

import numpy as np

from shieldwall.runtime.actions import own_masks
from shieldwall.solve import boxes
from shieldwall.solve.distinct import distinct_rows
from shieldwall.solve.returns import best_values, row_worth
from shieldwall.synthesis.explicit.product import Product
from shieldwall.synthesis.explicit.region import Region

# Ties between boxes are judged over the whole time limit if that takes at most this many visits
# of an edge, and otherwise over as many steps as fit, though never fewer than the second figure.
_TIE_WORK, _TIE_STEPS = 500_000_000, 32


def sides(actions: np.ndarray, action_counts: tuple[int, ...]) -> np.ndarray:
    """bool [nodes, agents, actions]: each agent's actions that occur in some joint action."""
    patterns, number = distinct_rows(actions)
    return own_masks(patterns, action_counts)[number]


def local_mask(region: Region) -> np.ndarray:
    """bool [nodes, actions]: the actions of `region.agent` that are safe whatever the others do."""
    available, counts = region.product.available, region.product.graph.action_counts
    return (sides(available, counts) & ~sides(available & ~region.safe, counts))[:, region.agent]


def boxes_in(
    product: Product, safe: np.ndarray, *, keep_best: bool = False
) -> tuple[np.ndarray, bool]:
    """A box of `safe` joint actions for every node, and whether each is known to be a largest one.

    Of the largest boxes, it is the one that keeps the best return within reach. With `keep_best`,
    it is the largest of the boxes that hold a best safe joint action.
    """
    graph, worth = product.graph, worth_of(product, safe) if keep_best else None
    if worth is not None:
        best = boxes.best_actions(safe, product.rows.row_start, product.state, graph.choice, worth)
        return boxes_around(product, safe, best)
    patterns, number = distinct_rows(safe)
    anchors = np.full(len(patterns), -1)
    offsets, found, complete = boxes.largest_boxes(patterns, graph.joint_actions, anchors)
    begin, end = offsets[number], offsets[number + 1]
    chosen = begin
    if (end - begin > 1).any():
        inside = boxes.members(found, graph.action_counts)
        within_reach = np.zeros_like(patterns)
        filled = np.diff(offsets) > 0
        within_reach[filled] = np.logical_or.reduceat(inside, offsets[:-1][filled])
        worth = worth_of(product, within_reach[number])
        if worth is not None:
            chosen = boxes.most_rewarding(
                begin, end, inside, product.rows.row_start, product.state, graph.choice, worth
            )
    return _with_empty(found)[np.where(end > begin, chosen, -1)], complete


def boxes_around(product: Product, safe: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, bool]:
    """Like `boxes_in`, the largest boxes that hold a `wanted` joint action; empty without one."""
    graph, (patterns, number) = product.graph, distinct_rows(safe)
    # One search for each pair of a pattern and a wanted action that occurs with it.
    cases, case = distinct_rows(np.concatenate([safe, wanted], axis=1))
    pattern_of = np.zeros(len(cases), np.int64)
    pattern_of[case] = number
    width = patterns.shape[1]
    owner, anchor = np.nonzero(cases[:, width:])
    pairs, pair = np.unique(pattern_of[owner] * width + anchor, return_inverse=True)
    offsets, found, complete = boxes.largest_boxes(
        patterns[pairs // width], graph.joint_actions, pairs % width
    )
    box = offsets[pair]
    lengths = found.sum(axis=2)[box]
    chosen = np.full(len(cases), -1)
    order = np.lexsort((-lengths.prod(axis=1), -lengths.sum(axis=1), owner))
    owners, first = np.unique(owner[order], return_index=True)
    chosen[owners] = box[order[first]]
    return _with_empty(found)[chosen[case]], complete


def _with_empty(found: np.ndarray) -> np.ndarray:
    """The boxes, and an empty one at index -1."""
    return np.concatenate([found, np.zeros((1, *found.shape[1:]), bool)])


def worth_of(product: Product, actions: np.ndarray) -> np.ndarray | None:
    """[rows, 2]: what each row leads to if the team keeps to `actions`; None without rewards."""
    payoffs = product.payoffs()
    if payoffs is None or product.graph.max_steps is None:
        return None
    affordable = max(_TIE_STEPS, _TIE_WORK // max(len(product.rows.target), 1))
    allowed = product.rows_taken(actions)
    values = best_values(
        product.rows, payoffs, allowed, min(product.graph.max_steps - 1, affordable)
    )
    return row_worth(product.rows, payoffs, allowed, values)
