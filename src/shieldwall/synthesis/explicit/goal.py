"""Masks that keep success within reach: non-blocking supervision, after Ramadge and Wonham."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shieldwall.solve import fixpoint
from shieldwall.solve.boxes import members
from shieldwall.solve.reach import NEVER, distances
from shieldwall.synthesis.explicit.masks import boxes_around, boxes_in
from shieldwall.synthesis.explicit.product import Path, Product


@dataclass(frozen=True, eq=False)
class GoalRegion:
    """Where the team can stay, whatever chance does, and always have a way to a goal.

    Attributes:
        offered: bool [nodes, joint actions]: the safe ones.
        goal: bool [nodes].
    """

    product: Product
    offered: np.ndarray
    goal: np.ndarray

    @cached_property
    def _solved(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The actions that are left, the distances by them, and where no safe play succeeds."""
        product, safe = self.product, self.offered
        ends = product.terminal | product.frontier

        def measured(actions: np.ndarray) -> np.ndarray:
            goal = self.goal & (ends | actions.any(axis=1))
            return distances(product.rows, product.rows_taken(actions), goal)

        steps, choice = measured(safe), product.graph.choice
        hopeless = steps == NEVER
        while True:
            staying = fixpoint.safe_actions(product.rows, product.state, choice, steps != NEVER)
            if not (safe & ~staying).any():
                return safe, steps, hopeless
            steps = measured(safe := safe & staying)

    @property
    def safe(self) -> np.ndarray:
        return self._solved[0]

    @property
    def steps(self) -> np.ndarray:
        return self._solved[1]

    @property
    def winning(self) -> np.ndarray:
        return self.steps != NEVER

    @cached_property
    def progress(self) -> np.ndarray:
        """bool [nodes, joint actions]: the safe ones that may lead closer to a goal."""
        product, (row_start, edge_start, target) = self.product, self.product.rows
        nearest = np.minimum.reduceat(np.append(self.steps[target], NEVER), edge_start)
        rows = row_start[:-1, None] + product.graph.choice[product.state]
        return self.safe & (nearest[rows] < self.steps[:, None])

    def boxes(self, *, keep_best: bool) -> tuple[np.ndarray, bool]:
        """Like `boxes_in`. A box drops joint actions, and so may cut the last way to a goal.

        Where that happens, the box is the largest that holds a step towards one. All of them lie
        in the region, so by induction on the distance no node is left without a way.
        """
        product, starts = self.product, self.product.starts
        masks, largest = boxes_in(product, self.safe, keep_best=keep_best)
        taken = product.rows_taken(members(masks, product.graph.action_counts))
        steps, limit = distances(product.rows, taken, self.steps == 0), product.graph.max_steps
        cut = (steps == NEVER) & self.winning
        if limit and ((steps[starts] > limit) & (self.steps[starts] <= limit)).any():
            cut = steps > self.steps
        if not cut.any():
            return masks, largest
        others, complete = boxes_around(product, self.safe, self.progress & cut[:, None])
        return np.where(cut[:, None, None], others, masks), largest and complete

    def failure(self) -> tuple[str, Path]:
        """Why some start lies outside, with a shortest safe path to where success is impossible."""
        product, hopeless = self.product, self._solved[2]
        part = product.under(self.offered)
        if hopeless[product.starts].any():
            cause = "No safe play leads to success from this start state."
        else:
            cause = (
                "No masks keep success within reach: on every safe way to it, chance can make it "
                "impossible. That is so at the end of this path."
            )
        return cause, product.path(part, int(hopeless[part.base_node].argmax()), self.offered)
