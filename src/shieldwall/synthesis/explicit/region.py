"""The winning region of a product, and why a node lies outside it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shieldwall.solve import fixpoint
from shieldwall.solve.product import REJECTED
from shieldwall.synthesis.explicit.product import Path, Product


@dataclass(frozen=True, eq=False)
class Region:
    """Where the monitors of `product` can be kept from rejecting for ever.

    Attributes:
        agent: Who must manage that alone, whatever the others do; None for the whole team.
        hopeful: Whether frontier nodes count as winning. That can only prove a node losing.
        avoided: bool [nodes]: those that count as lost too.
        held: bool [joint actions]: the only ones that `winning` may rely on; None for all.
    """

    product: Product
    agent: int | None = None
    hopeful: bool = False
    avoided: np.ndarray | bool = False
    held: np.ndarray | None = None

    @cached_property
    def winning(self) -> np.ndarray:
        return self._losing_times(self.held, exact=False) == fixpoint.WINNING

    @cached_property
    def safe(self) -> np.ndarray:
        """bool [nodes, joint actions]: those that stay inside the region."""
        product = self.product
        return fixpoint.safe_actions(
            product.rows, product.state, product.graph.choice, self.winning
        )

    @cached_property
    def losing_starts(self) -> np.ndarray:
        """Indices into the graph's starts."""
        return np.flatnonzero(~np.append(self.winning, False)[self.product.starts])

    def forced_violation(self) -> tuple[Path, list[int]]:
        """A shortest violation that can be forced from a start, against the best defence.

        Also returns the monitors that reject at its end; none if it ends on the frontier.
        """
        start = min(self.losing_starts, key=lambda i: self.losing_time(self.product.starts[i]))
        state = int(self.product.graph.starts[start])
        return self.play_out([(-1, state)], REJECTED, self.product.starts[start])

    def play_out(self, path: Path, before: int, node: int) -> tuple[Path, list[int]]:
        """Continue `path`, whose last step went from `before` to `node`, until it is lost.

        From a winning node it goes no further, and no monitor rejects.
        """
        product, path = self.product, list(path)
        while 0 < self.losing_time(node) < fixpoint.WINNING:
            worst: dict[int, tuple[int, int, int, int]] = {}
            for joint in np.flatnonzero(product.available[node]).tolist():
                own = (
                    joint if self.agent is None else product.graph.joint_actions[joint, self.agent]
                )
                for after, state in product.outcomes(node, joint):
                    outcome = self.losing_time(after), joint, state, after
                    worst[own] = min(worst.get(own, outcome), outcome)
            _, joint, state, after = max(worst.values())
            path.append((joint, state))
            before, node = node, after
        return path, product.rejecting(before, path[-1][1])

    def quickest_loss(self, node: int, joints: list[int]) -> tuple[int, int, int]:
        """The joint action, node and state of the outcome of `joints` that loses soonest."""
        outcomes = (
            (joint, *after) for joint in joints for after in self.product.outcomes(node, joint)
        )
        return min(outcomes, key=lambda outcome: self.losing_time(outcome[1]))

    def losing_time(self, node: int) -> int:
        return 0 if node == REJECTED else int(self._times[node])

    @cached_property
    def _times(self) -> np.ndarray:
        return self._losing_times(None, exact=True)

    def _losing_times(self, held: np.ndarray | None, *, exact: bool) -> np.ndarray:
        product, graph = self.product, self.product.graph
        choice, own = graph.choice, np.zeros(0, np.int32)
        if held is not None:
            choice, own = np.where(held, choice, np.int32(-1)), np.arange(len(held), dtype=np.int32)
        if self.agent is not None:
            own = np.ascontiguousarray(graph.joint_actions[:, self.agent])
        lost = product.frontier & (not self.hopeful) | self.avoided
        return fixpoint.losing_times(product.rows, product.state, choice, own, lost, exact)
