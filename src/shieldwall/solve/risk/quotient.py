"""The undecided part of an MDP, without self-loops or end components, and fast sweeps over it."""

import numpy as np

from shieldwall.kernels import checkpoint, kernel
from shieldwall.solve.risk.bellman import margin
from shieldwall.solve.risk.problem import Flags, Floats, Indices, RiskProblem

LOWER, UPPER = 0, 1
# A row that leaves its node less often keeps its self-loop: dividing would magnify underflow.
_LEAST_EXIT = 1e-80
# Times the least exit, this is still above the floor of the Bellman step.
FLOOR = 1e-200


class Quotient:
    """Node 0 is every state of risk 0, node 1 every state of risk 1; then the undecided ones.

    Indices are unsigned, which spares the compiled loops the test for a negative one.

    All rows of a state count as its choices, so there must be no adversary, or one that wants the
    same as the agent. Removing a self-loop, and scaling up the rest of its row, changes no risk.

    Attributes:
        node: for each state, its node. The members of an end component share one.
        bounds: for each node, the lower and the upper bound, side by side in memory.
        active: the nodes still swept. `active[i]` owns the rows `row_start[i]:row_start[i + 1]`.
        error: how far a sum over a row may be from the true one, as a share of it.
    """

    def __init__(
        self, problem: RiskProblem, undecided: Flags, certain: Flags, leader: Indices | None
    ) -> None:
        members = np.flatnonzero(undecided)
        self.node = certain.astype(np.uint32)
        if leader is None:
            self.node[members] = np.arange(2, len(members) + 2)
        else:
            members = members[np.argsort(leader[members], kind="stable")]
            self.node[members] = 1 + np.cumsum(np.diff(leader[members], prepend=-1) != 0)
        self.active = np.arange(2, int(self.node.max(initial=1)) + 1, dtype=np.uint32)
        self.bounds = np.tile([0.0, 1.0], (len(self.active) + 2, 1))
        self.bounds[:2] = [[0.0, 0.0], [1.0, 1.0]]
        # Pages that are never written cost no memory.
        self.row_start = np.zeros(len(self.active) + 1, np.uint32)
        self.entry_start = np.zeros(problem.rows + 1, np.uint32)
        self.successor = np.empty(len(problem.successor), np.uint32)
        self.probability = np.empty(len(problem.successor))
        longest = _build(
            problem.row_start[problem.action_start],
            problem.entry_start,
            problem.successor.view(np.uint32),
            problem.probability,
            members,
            self.node,
            *self._rows(),
        )
        self.error = 2 * margin(longest, problem.relative_error)
        self._trim(len(self.active))

    def sweep(self, sweeps: int, maximal: bool, settled: float) -> bool:
        """Gauss-Seidel on both bounds, back and forth. Returns whether the last pass moved any.

        It skips nodes whose gap is at most `settled`. The margin leaves room for the rounding of
        the Bellman step on the whole problem, so the upper bounds stay inductive there too.
        """
        slack = 3 * self.error
        return bool(
            _sweep(self.bounds, self.active, *self._rows(), sweeps, maximal, settled, slack)
        )

    def prune(self, maximal: bool, settled: float) -> tuple[float, float]:
        """Drops settled nodes and rows that are ruled out. Returns the widest gap and their sum."""
        slack = 3 * self.error
        count, widest, total = _prune(
            self.bounds, self.active, *self._rows(), maximal, settled, slack
        )
        self._trim(count)
        return widest, total

    def _rows(self) -> tuple[np.ndarray, ...]:
        return self.row_start, self.entry_start, self.successor, self.probability

    def _trim(self, nodes: int) -> None:
        self.active = self.active[:nodes]
        self.row_start = self.row_start[: nodes + 1]
        self.entry_start = self.entry_start[: int(self.row_start[-1]) + 1]
        self.successor = self.successor[: self.entry_start[-1]]
        self.probability = self.probability[: self.entry_start[-1]]


@kernel(tiered=True)
def _build(
    old_row_start: Indices,
    old_entry_start: Indices,
    old_successor: Indices,
    old_probability: Floats,
    members: Indices,
    node: Indices,
    row_start: Indices,
    entry_start: Indices,
    successor: Indices,
    probability: Floats,
) -> int:
    """Fills the last four arrays. Returns the length of the longest row read."""
    rows = entries = longest = 0
    for state in members:
        checkpoint()
        own = node[state]
        for row in range(old_row_start[state], old_row_start[state + 1]):
            first, end = np.uint32(old_entry_start[row]), np.uint32(old_entry_start[row + 1])
            longest = max(longest, int(end) - int(first))
            leaving = 0.0
            for i in range(first, end):
                if node[old_successor[i]] != own:
                    leaving += old_probability[i]
            if leaving == 0.0:
                continue
            whole = leaving < _LEAST_EXIT
            scale = 1.0 if whole else 1.0 / leaving
            for i in range(first, end):
                target = node[old_successor[i]]
                if old_probability[i] > 0.0 and (whole or target != own):
                    successor[entries] = target
                    probability[entries] = old_probability[i] * scale
                    entries += 1
            rows += 1
            entry_start[rows] = entries
        row_start[own - 1] = rows
    return longest


@kernel(inline="always")
def _row_bounds(
    bounds: Floats, successor: Indices, probability: Floats, first: int, end: int
) -> tuple[float, float]:
    low = high = 0.0
    for i in range(first, end):
        low += probability[i] * bounds[successor[i], LOWER]
        high += probability[i] * bounds[successor[i], UPPER]
    return low, high


# These flags make a minimum one instruction, and change no rounding.
@kernel(tiered=True, fastmath={"nnan", "nsz"})
def _sweep(
    bounds: Floats,
    active: Indices,
    row_start: Indices,
    entry_start: Indices,
    successor: Indices,
    probability: Floats,
    sweeps: int,
    maximal: bool,
    settled: float,
    slack: float,
) -> bool:
    moved = False
    for sweep in range(sweeps):
        moved = False
        for position in range(len(active)):
            checkpoint()
            at = np.uint32(position if sweep % 2 else len(active) - 1 - position)
            node = active[at]
            old_low, old_high = bounds[node, LOWER], bounds[node, UPPER]
            if old_high - old_low <= settled:
                continue
            best_low = best_high = 0.0 if maximal else 1.0
            for row in range(row_start[at], row_start[at + np.uint32(1)]):
                first, end = entry_start[row], entry_start[row + np.uint32(1)]
                low, high = _row_bounds(bounds, successor, probability, first, end)
                best_low = max(best_low, low) if maximal else min(best_low, low)
                best_high = max(best_high, high) if maximal else min(best_high, high)
            low = max(old_low, best_low * (1.0 - slack) - FLOOR)
            high = min(old_high, best_high * (1.0 + slack) + FLOOR)
            bounds[node, LOWER], bounds[node, UPPER] = low, high
            moved |= (low != old_low) | (high != old_high)
        if not moved:
            break
    return moved


@kernel(tiered=True)
def _prune(
    bounds: Floats,
    active: Indices,
    row_start: Indices,
    entry_start: Indices,
    successor: Indices,
    probability: Floats,
    maximal: bool,
    settled: float,
    slack: float,
) -> tuple[int, float, float]:
    """Closes the arrays up in place, reading each offset before it can be overwritten."""
    nodes = rows = entries = np.uint32(0)
    one = np.uint32(1)
    widest = total = 0.0
    end_row = end = np.uint32(0)
    for at in range(len(active)):
        checkpoint()
        node = active[at]
        first_row, end_row = end_row, row_start[at + 1]
        least, most = bounds[node, LOWER], bounds[node, UPPER]
        if most - least <= settled:
            end = entry_start[end_row]
            continue
        widest, total = max(widest, most - least), total + (most - least)
        for row in range(first_row, end_row):
            first, end = end, entry_start[row + one]
            if end_row - first_row > one:
                low, high = _row_bounds(bounds, successor, probability, first, end)
                if maximal and high * (1.0 + slack) + FLOOR < least:
                    continue
                if not maximal and low * (1.0 - slack) - FLOOR > most:
                    continue
            for i in range(first, end):
                successor[entries], probability[entries] = successor[i], probability[i]
                entries += one
            rows += one
            entry_start[rows] = entries
        active[nodes] = node
        nodes += one
        row_start[nodes] = rows
    return int(nodes), widest, total
