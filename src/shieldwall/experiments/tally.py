"""A run's counts, gathered into the rows of its learning curve."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shieldwall.learn.rollout import Metrics

_ROWS = 100
_SUMS = ("steps", "episodes", "violations", "interventions", "successes")
_LOSSES = ("policy_loss", "value_loss", "entropy", "kl")


class Tally(NamedTuple):
    """Sums over the updates of each row. A batch of runs has an axis after that of the rows."""

    sums: np.ndarray  # `_SUMS`, the team's returns, then each profile's episodes
    losses: np.ndarray  # `_LOSSES`, then how many updates they cover

    @property
    def totals(self) -> list[int]:
        """The steps, the episodes that ended, and the violations."""
        return list(map(int, self.sums[:, :3].sum(0)))


@dataclass(frozen=True)
class Rows:
    """How a run of `updates`, each of `batch` steps, is cut into rows."""

    updates: int
    batch: int
    profiles: int

    @property
    def span(self) -> int:
        return -(-self.updates // _ROWS)

    def empty(self) -> Tally:
        rows = -(-self.updates // self.span)
        widths = len(_SUMS) + 1 + self.profiles, len(_LOSSES) + 1
        return Tally(*(np.zeros((rows, width)) for width in widths))

    def add(self, tally: Tally, first: int, metrics: Metrics) -> None:
        """Update by update, which makes the sums the same wherever a run was interrupted."""
        played = np.moveaxis(metrics.profile_episodes, -1, 0)[: self.profiles]
        sums = [*(getattr(metrics, name) for name in _SUMS), metrics.returns.mean(-1, dtype=float)]
        losses = [*(getattr(metrics, name) for name in _LOSSES), np.ones(metrics.steps.shape)]
        rows = np.arange(first, first + metrics.steps.shape[-1]) // self.span
        for table, columns in zip(tally, ([*sums, *played], losses), strict=True):
            np.add.at(table, rows, np.moveaxis(np.stack(columns, -1), -2, 0))

    def continued(self, earlier: Mapping[str, np.ndarray]) -> Tally:
        """With the curve of a shorter run. Each of its rows goes where it ended."""
        tally, steps = self.empty(), np.diff(earlier["steps"], prepend=0)
        means = earlier["success_rate"], earlier["team_return"]
        wins, returns = np.nan_to_num(means) * earlier["episodes"]
        sums = [steps, *(earlier[name] for name in _SUMS[1:-1]), wins.round(), returns]
        sums += [earlier[f"profile_{place}"] for place in range(self.profiles)]
        losses = np.array([earlier.get(name, steps * np.nan) for name in _LOSSES])
        known = ~np.isnan(losses).all(0)
        losses = np.where(known, [*losses, np.ones(len(steps))], 0) * steps / self.batch
        rows = (earlier["steps"].astype(int) // self.batch - 1) // self.span
        for table, columns in zip(tally, (sums, losses), strict=True):
            np.add.at(table, rows, np.transpose(columns))
        return tally

    def curve(self, tally: Tally, done: int) -> dict[str, np.ndarray]:
        """The columns of `metrics.csv`, in the rows that `done` updates complete."""
        count = len(tally.sums) if done == self.updates else done // self.span
        sums, losses = (table[:count].T for table in tally)
        _, episodes, violations, interventions, wins, returns, *played = sums
        steps = np.minimum(np.arange(1, count + 1) * self.span, self.updates) * self.batch
        counts = steps, episodes, violations, interventions
        # With no finished episode there is no mean; 0 would look like a good return.
        with np.errstate(invalid="ignore"):
            return {
                **{name: each.astype(int) for name, each in zip(_SUMS, counts, strict=False)},
                "success_rate": wins / episodes,
                "team_return": returns / episodes,
                **{f"profile_{place}": each.astype(int) for place, each in enumerate(played)},
                **dict(zip(_LOSSES, losses[:-1] / losses[-1], strict=True)),
            }
