"""The joint transition graph: the only description of a game that the solvers read."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shieldwall.logic.comparison import require_comparison
from shieldwall.logic.ending import ENDED
from shieldwall.runtime.actions import joint_actions as joint_actions
from shieldwall.runtime.actions import joint_count as joint_count

# The kinds of state. A frontier state's successors are not known: it is never safe.
EXPANDED, TERMINAL, FRONTIER = 0, 1, 2


class Edge(NamedTuple):
    """One outcome of one joint action. What the graph does not know is None."""

    joint_action: tuple[int, ...]
    successor: int
    env_prob: float | None
    rewards: tuple[float, ...] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class JointGraph:
    """States, their rows, and the rows' edges, as flat arrays.

    A row is one distribution over successors. Joint actions with the same effect may share a row,
    which makes a graph several times smaller. State `s` owns the rows from `row_start[s]` up to
    `row_start[s + 1]`, and joint action `j` takes row `row_start[s] + choice[s, j]`. Row `r` owns
    the edges from `edge_start[r]` up to `edge_start[r + 1]`, which have distinct successors.
    Only expanded states have rows.

    Attributes:
        states: Integers [states, fields], each a flattened state of the game.
        kind: int8 [states]: `EXPANDED`, `TERMINAL` or `FRONTIER`.
        labels: bool [states, len(label_names)].
        quantities: int64 [states, len(quantity_names)], or None if there are none.
        starts: int32 [starts], distinct states.
        start_weights: float64 [starts], summing to one.
        choice: int32 [states, joint actions]; -1 where the joint action is not available.
        row_start: int64 [states + 1].
        edge_start: int64 [rows + 1].
        successor: int32 [edges].
        probability: float64 [edges], or None if only the successors are known.
        interval: float64 [edges, 2]: bounds on the probabilities of a learned graph, or None.
        reward: float32 [edges, agents], the expected reward given the successor, or None.
        max_steps: The time limit, if there is one.
        names: What the user calls each state, where `states` holds mere numbers.
        stopped_by: The formula at whose violations exploration stopped.
        basis: "proved" if exact, "statistical" if learned, "tested" if a user's abstraction.
    """

    agents: tuple[str, ...]
    action_counts: tuple[int, ...]
    label_names: tuple[str, ...]
    states: np.ndarray
    kind: np.ndarray
    labels: np.ndarray
    starts: np.ndarray
    start_weights: np.ndarray
    choice: np.ndarray
    row_start: np.ndarray
    edge_start: np.ndarray
    successor: np.ndarray
    probability: np.ndarray | None = None
    interval: np.ndarray | None = None
    reward: np.ndarray | None = None
    max_steps: int | None = None
    names: tuple[Hashable, ...] | None = None
    stopped_by: str | None = None
    basis: str = "proved"
    quantity_names: tuple[str, ...] = ()
    quantities: np.ndarray | None = None

    @property
    def state_count(self) -> int:
        return len(self.kind)

    @cached_property
    def edge_count(self) -> int:
        """The number of (state, joint action, successor) triples."""
        sizes, total = np.append(np.diff(self.edge_start), 0), 0
        for begin in range(0, self.state_count, 4096):
            choice = self.choice[begin : begin + 4096]
            rows = self.row_start[begin : begin + len(choice), None] + choice
            total += int(sizes[np.where(choice < 0, -1, rows)].sum())
        return total

    @cached_property
    def joint_actions(self) -> np.ndarray:
        """int32 [joint actions, agents]."""
        return joint_actions(self.action_counts)

    @cached_property
    def team_reward(self) -> np.ndarray | None:
        """float64 [rows]: the expected reward, as a mean over agents."""
        if self.reward is None or self.probability is None:
            return None
        weighted = np.zeros(len(self.successor))
        for column in self.reward.T:
            weighted += column
        weighted *= self.probability
        weighted /= len(self.agents)
        return np.add.reduceat(weighted, self.edge_start[:-1]) if len(weighted) else weighted

    def valuation(self, names: Sequence[str]) -> np.ndarray:
        """bool [states, len(names)], for labels and comparisons."""
        if ENDED in names:
            place = names.index(ENDED)
            others = self.valuation([*names[:place], *names[place + 1 :]])
            return np.insert(others, place, self.kind == TERMINAL, axis=1)
        return valuation(names, self.label_names, self.labels, self.quantity_names, self.quantities)

    def true_labels(self, state: int) -> frozenset[str]:
        return frozenset(self.label_names[i] for i in np.flatnonzero(self.labels[state]))

    def quantities_in(self, state: int) -> dict[str, int]:
        values = [] if self.quantities is None else self.quantities[state].tolist()
        return dict(zip(self.quantity_names, values, strict=True))

    def edges(self, state: int) -> Iterator[Edge]:
        """The edges that leave a state, for people to read; solvers use the arrays."""
        for joint in np.flatnonzero(self.choice[state] >= 0):
            row = self.row_start[state] + self.choice[state, joint]
            for edge in range(self.edge_start[row], self.edge_start[row + 1]):
                yield Edge(
                    tuple(self.joint_actions[joint].tolist()),
                    int(self.successor[edge]),
                    None if self.probability is None else float(self.probability[edge]),
                    None if self.reward is None else tuple(self.reward[edge].tolist()),
                )


def valuation(
    names: Sequence[str],
    label_names: Sequence[str],
    labels: np.ndarray,
    quantity_names: Sequence[str],
    quantities: Any,
) -> np.ndarray:
    """bool [states, len(names)], from the labels and the quantities of some states."""
    columns = {name: i for i, name in enumerate(label_names)}
    if all(name in columns for name in names):
        return labels[:, [columns[name] for name in names]]

    def truth(name: str) -> np.ndarray:
        if name in columns:
            return labels[:, columns[name]]
        comparison = require_comparison(name, label_names)
        return comparison.holds(quantity_names, lambda q: quantities[:, quantity_names.index(q)])

    return np.stack(list(map(truth, names)), axis=1)
