"""The best expected return within a bound on the risk, worked out apart from the solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Process:
    """A decision process whose places know whether there has been a violation.

    Attributes:
        moves: Sparse float64 [places * actions, places].
        rewards: float64 [places, actions]; minus infinity where the action is not available.
        violated: bool [places].
    """

    moves: Any
    rewards: np.ndarray
    violated: np.ndarray
    steps: int
    _solved: dict[float, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        edges: Sequence[tuple[int, int, float]],
        rewards: Mapping[int, float],
        violated: np.ndarray,
        actions: int,
        steps: int,
    ) -> Self:
        """`edges` go from a choice, `place * actions + action`, to a place, with a chance."""
        from scipy.sparse import csr_array

        table = np.full((len(violated), actions), -np.inf)
        table.flat[list(rewards)] = list(rewards.values())
        choice, place, chance = np.array(edges).reshape(-1, 3).T
        moves = csr_array(
            (chance, (choice.astype(int), place.astype(int))), (table.size, len(table))
        )
        return cls(moves, table, violated, steps)

    def solved(self, price: float) -> np.ndarray:
        """float64 [places, 2]: the return and risk of the best policy at a price on risk."""
        if price not in self._solved:
            places, available = np.arange(len(self.rewards)), self.rewards > -np.inf
            both = np.column_stack([np.zeros(len(places)), self.violated])
            for _ in range(self.steps):
                ahead = (self.moves @ both).reshape(*available.shape, 2)
                ahead[..., 0] += np.where(available, self.rewards, 0.0)
                gain, risk = ahead[..., 0], ahead[..., 1]
                score = -risk if price == np.inf else gain - price * risk
                score = np.where(self.violated[:, None], gain, score)
                both = ahead[places, np.where(available, score, -np.inf).argmax(axis=1)]
                both[self.violated, 1] = 1.0
            self._solved[price] = both
        return self._solved[price]


def best_within(process: Process, starts: Sequence[int], bound: float) -> np.ndarray:
    """For each start, the best return of a risk up to `bound`; minus infinity if there is none."""
    return np.array([_from_start(process, start, bound) for start in starts])


def _from_start(process: Process, start: int, bound: float) -> float:
    """Walks along the upper hull of all policies' risks and returns, to the edge over `bound`."""
    safe, bold = process.solved(np.inf)[start], process.solved(0.0)[start]
    if bold[1] <= bound:
        return float(bold[0])
    if safe[1] > bound:
        return -np.inf
    while True:
        price = max(float((bold[0] - safe[0]) / (bold[1] - safe[1])), 0.0)
        mixed = safe[0] + price * (bound - safe[1])
        found = process.solved(price)[start]
        above = found[0] - safe[0] - price * (found[1] - safe[1])
        if not above > 1e-9 * (1 + abs(mixed)) or not safe[1] * (1 - 1e-9) <= found[1] < bold[1]:
            return float(mixed)
        safe, bold = (found, bold) if found[1] <= bound else (safe, found)
