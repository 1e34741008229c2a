"""What follows from the supports alone: risks of exactly 0 and 1, and end components.

No probability is compared with anything but zero here, so rounding cannot change an answer.
"""

import numpy as np
from numpy.typing import NDArray

from shieldwall.kernels import checkpoint, kernel
from shieldwall.solve.risk.problem import Flags, Floats, Indices, RiskProblem, owners
from shieldwall.timing import now

# Finding all certain states can take a round per state. Missing some only costs sweeps.
_MAX_ROUNDS = 64


class Support:
    """The problem's edges, reversed."""

    def __init__(self, problem: RiskProblem) -> None:
        self.problem = problem
        upper = problem.probability_upper if len(problem.probability_upper) else problem.probability
        self.edges = problem.entry_start, problem.successor, upper
        self.sources = _reverse(*self.edges, problem.states)
        self.row_action = owners(problem.row_start)
        self.action_state = owners(problem.action_start)

    def possible(self, maximal: bool) -> Flags:
        """The states whose risk is above 0."""
        problem = self.problem
        rows = problem.weight_upper > 0 if len(problem.weight) else np.ones(problem.rows, bool)
        return self._attract(problem.unsafe, rows, every_row=False, every_action=not maximal)

    def certain(self, possible: Flags, maximal: bool, deadline: float) -> Flags:
        """The states whose risk is 1. With intervals, or if time runs out, just the unsafe ones."""
        problem = self.problem
        for _ in range(0 if problem.has_intervals else _MAX_ROUNDS):
            rows = np.ones(problem.rows, bool)
            escaping = self._attract(
                ~possible, rows, every_row=True, every_action=maximal, never=problem.unsafe
            )
            if not maximal and problem.rows == problem.actions:
                return ~escaping
            # `rows` now holds those that cannot escape. Do they still lead to an unsafe state?
            possible = self._attract(
                problem.unsafe, rows, every_row=False, every_action=not maximal, never=escaping
            )
            if (possible | escaping).all():
                return possible
            if now() > deadline:
                break
        return problem.unsafe.copy()

    def end_components(self, undecided: Flags, deadline: float) -> Indices:
        """For each state, the first member of its maximal end component within `undecided`.

        A state in none maps to itself, and so do all states if the time runs out.
        """
        problem = self.problem
        row_state = self.action_state[self.row_action]
        first = np.arange(problem.states)
        rows = undecided[row_state]
        # Self-loops join nothing, and without them whole chains fall in one round.
        rows &= _leaves(*self.edges, row_state, first)
        while now() < deadline:
            staying = np.bincount(row_state[rows], minlength=problem.states)
            needs = np.ones(problem.rows, np.int64), staying
            every = np.arange(problem.rows)
            _spread(*self.sources, every, row_state, staying == 0, rows, *needs)
            if not rows.any():
                break
            component = self._components(rows, row_state)
            leaving = rows & _leaves(*self.edges, row_state, component)
            if not leaving.any():
                return np.unique(component, return_index=True)[1][component]
            rows &= ~leaving
        return first

    def _components(self, rows: Flags, row_state: Indices) -> Indices:
        """Numbers the strongly connected components of the graph that `rows` span."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        source_start, source_row = self.sources
        kept = rows[source_row]
        start = np.concatenate([[0], np.cumsum(kept)])[source_start]
        sources = row_state[source_row[kept]]
        graph = csr_array((np.ones(len(sources)), sources, start), shape=(self.problem.states,) * 2)
        graph.sum_duplicates()  # the search below is undefined on repeated entries
        return connected_components(graph, connection="strong")[1].astype(np.int64)

    def _attract(
        self,
        targets: Flags,
        rows: Flags,
        *,
        every_row: bool,
        every_action: bool,
        never: Flags | None = None,
    ) -> Flags:
        """Grows `targets` by the states that can be made to move into it with some probability.

        A state joins through some (or every) action, an action through some (or every) row, and
        only `rows` count. Those of them that can reach the result are cleared.
        """
        problem = self.problem
        row_need = np.diff(problem.row_start) if every_row else np.ones(problem.actions, np.int64)
        need = np.diff(problem.action_start) if every_action else np.ones(problem.states, np.int64)
        if never is not None:
            need[never] = -1
        inside = targets.copy()
        _spread(*self.sources, self.row_action, self.action_state, inside, rows, row_need, need)
        return inside


@kernel(tiered=True)
def _reverse(
    entry_start: Indices, successor: Indices, probability: Floats, states: int
) -> tuple[Indices, NDArray[np.uint32]]:
    """For each state, in compressed rows, the rows that can lead to it."""
    start = np.zeros(states + 2, np.int64)
    for i in range(len(successor)):
        checkpoint()
        start[successor[i] + 2] += probability[i] > 0.0
    for state in range(states):
        start[state + 2] += start[state + 1]
    source = np.empty(start[-1], np.uint32)
    for row in range(len(entry_start) - 1):
        checkpoint()
        for i in range(entry_start[row], entry_start[row + 1]):
            if probability[i] > 0.0:
                source[start[successor[i] + 1]] = row
                start[successor[i] + 1] += 1
    return start[:-1], source


@kernel(tiered=True)
def _spread(
    source_start: Indices,
    source_row: Indices,
    row_action: Indices,
    action_state: Indices,
    inside: Flags,
    rows: Flags,
    rows_needed: Indices,
    actions_needed: Indices,
) -> None:
    """Backward search with counters. It scans the states in order, which is kind to the cache."""
    stack = np.empty(len(inside) + 1, np.int64)
    for scanned in range(len(inside)):
        stack[0] = scanned
        size = 1 if inside[scanned] else 0
        while size:
            checkpoint()
            size -= 1
            target = stack[size]
            for i in range(source_start[target], source_start[target + 1]):
                row = source_row[i]
                if not rows[row]:
                    continue
                rows[row] = False
                action = row_action[row]
                rows_needed[action] -= 1
                if rows_needed[action] == 0:
                    state = action_state[action]
                    actions_needed[state] -= 1
                    if actions_needed[state] == 0 and not inside[state]:
                        inside[state] = True
                        if state < scanned:
                            stack[size] = state
                            size += 1


@kernel(tiered=True)
def _leaves(
    entry_start: Indices, successor: Indices, probability: Floats, row_state: Indices, part: Indices
) -> Flags:
    """Whether each row can leave the part that its state is in."""
    leaves = np.zeros(len(row_state), np.bool_)
    for row in range(len(row_state)):
        checkpoint()
        for i in range(entry_start[row], entry_start[row + 1]):
            if probability[i] > 0.0 and part[successor[i]] != part[row_state[row]]:
                leaves[row] = True
    return leaves
