"""Breeding rows from those that showed a step, in the hope of steps that are not known yet."""

from collections.abc import Sequence

import jax
import numpy as np

from shieldwall.synthesis.views.unknowns import Unknowns


class Variation:
    """Rare steps are mostly meetings, so an agent's variables are inherited together.

    An array with one row for each agent is taken to be about them. If it is not, that costs time.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        variables: Sequence[int],
        agents: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        self.rng, count = rng, len(unknowns.game.agents)
        self.low, self.high = (bound.astype(np.int32) for bound in unknowns.bounds(variables))
        places: list[tuple[int, int]] = []
        for leaf in (*jax.tree.leaves(unknowns.game.bounds()[0]), np.zeros(count)):
            size, first = np.size(leaf), len(places)
            each = size // count if np.shape(leaf)[:1] == (count,) else 0
            places += [(i // each, first + i % each) if each else (-1, 0) for i in range(size)]
        # A variable's agent and role. Each other field is an heirloom of its own; chance is one.
        own = [places[v] if v < len(places) else (count, 0) for v in variables]
        column = {place: k for k, place in enumerate(own) if 0 <= place[0] < count}
        groups = [agent if agent >= 0 else count + 1 + k for k, (agent, _) in enumerate(own)]
        self.group = np.unique(groups, return_inverse=True)[1]
        self.twin = np.array(
            [
                [
                    column.get((other, role), k) if 0 <= agent < count else k
                    for other in range(count)
                ]
                for k, (agent, role) in enumerate(own)
            ]
        ).T
        self.acting = np.isin(variables, np.add(agents, unknowns.fields))
        self.movable = np.array(variables) < len(places)

    def __call__(self, seeds: np.ndarray, pool: np.ndarray, count: int) -> np.ndarray:
        rng, groups = self.rng, int(self.group.max()) + 1

        def some(rows: np.ndarray, size: int = count) -> np.ndarray:
            return rows[rng.integers(len(rows), size=size)].astype(np.int32)

        def sometimes(*rates: float, width: int = len(self.low)) -> np.ndarray:
            return rng.random((count, width), np.float32) < rng.choice(rates, (count, 1))

        def one_group(rate: float) -> np.ndarray:
            return rng.integers(round(groups / rate), size=(count, 1)) == self.group

        def twins(rows: np.ndarray) -> np.ndarray:
            return np.take_along_axis(rows, some(self.twin), axis=1)

        rows, mates = np.concatenate([some(seeds, count // 2), some(pool, count // 2)]), some(pool)
        rows = np.where(sometimes(0, 0.25, 0.5, width=groups)[:, self.group], mates, rows)
        rows = np.where(one_group(0.3), twins(mates), rows)
        # One agent goes to where another is, or next to it.
        noise = rng.integers(2**16, size=rows.shape, dtype=np.int32)
        rows = np.where(one_group(0.3), twins(rows) + noise % 3 - 1, rows)
        few = 1 / self.movable.sum()
        rows += (sometimes(0, 0, 2 * few) & self.movable) * ((noise & 2) - 1)
        drawn = self.low + rng.random(rows.shape, np.float32) * (self.high - self.low + 1.0)
        redrawn = sometimes(0, 0, 0, few, 0.3) | self.acting & sometimes(0, 0.5)
        # Most outcomes of chance that are drawn bit by bit are impossible.
        redrawn &= self.movable | sometimes(0, 0, 0, 0, 1, width=1)
        return np.where(redrawn, np.floor(drawn), rows).clip(self.low, self.high).astype(np.int32)
