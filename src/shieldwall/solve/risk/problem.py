"""The input of the risk solver: states, actions, rows and entries, in compressed rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shieldwall.errors import InputError, LimitError
from shieldwall.kernels import checkpoint, kernel

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]

EPSILON = 2.0**-52
SUM_TOLERANCE = 1e-9


class RiskProblem(NamedTuple):
    """A game between an agent and an adversary. Build it with `risk_problem`, which checks it.

    In a state the agent picks an action. The adversary sees it and picks one of the action's rows
    or, given weights, a mixture of them. A row is a distribution over successors, or a box of
    distributions from which the adversary picks too. Unused optional arrays are empty.
    """

    action_start: Indices  # (states + 1,)
    row_start: Indices  # (actions + 1,)
    entry_start: Indices  # (rows + 1,)
    successor: NDArray[np.int32]  # (entries,)
    probability: Floats  # (entries,), the lower ends if `probability_upper` is not empty
    probability_upper: Floats
    weight: Floats  # (rows,), lower ends
    weight_upper: Floats
    unsafe: Flags  # (states,)
    relative_error: float

    @property
    def states(self) -> int:
        return len(self.unsafe)

    @property
    def actions(self) -> int:
        return len(self.row_start) - 1

    @property
    def rows(self) -> int:
        return len(self.entry_start) - 1

    @property
    def has_intervals(self) -> bool:
        return bool(len(self.probability_upper) or len(self.weight_upper))


def risk_problem(
    *,
    action_start: ArrayLike,
    entry_start: ArrayLike,
    successor: ArrayLike,
    probability: ArrayLike,
    unsafe: ArrayLike,
    row_start: ArrayLike | None = None,
    probability_upper: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    weight_upper: ArrayLike | None = None,
    relative_error: float = 64 * EPSILON,
) -> RiskProblem:
    """Checks the arrays and packs them, without a copy where their types already fit.

    Args:
        action_start: state s owns the actions `action_start[s]:action_start[s + 1]`. A state
            without any is terminal: its risk is 0 unless it is unsafe.
        row_start: likewise the rows of each action, at least one. By default exactly one.
        entry_start: likewise the entries of each row. A successor may appear more than once, and
            an entry whose probability (or its upper end) is 0 counts as absent.
        unsafe: the states to avoid. Mark states of unknown future too, such as the frontier or a
            phantom that stands for successors never seen.
        probability_upper: makes each entry an interval, with `probability` as its lower end.
        weight: how likely each row is within its action. Without it the adversary picks the row.
        weight_upper: makes each weight an interval, with `weight` as its lower end.
        relative_error: how far each stored number may be from the true one, as a share of it. The
            bounds hold for every model that close whose rows sum to exactly one, and for the
            stored rows scaled to sum to one. The default covers a hundred roundings.
    """
    unsafe = frozen(unsafe, np.bool_)
    successor = np.asarray(successor)
    if (size := max(len(unsafe), successor.size)) >= 2**31:
        raise LimitError(f"The risk solver takes fewer than 2^31 states and edges, not {size:,}.")
    if successor.size and not 0 <= successor.min() <= successor.max() < len(unsafe):
        raise InputError(f"Every successor must be a state, from 0 to {len(unsafe) - 1}.")
    if not 0 <= relative_error <= 1e-6:
        raise InputError(f"relative_error must be from 0 to 1e-6, not {relative_error}.")
    if weight is None and weight_upper is not None:
        raise InputError("weight_upper needs the lower ends too: pass them as weight.")
    entry_start = frozen(entry_start, np.int64)
    problem = RiskProblem(
        action_start=frozen(action_start, np.int64),
        row_start=frozen(np.arange(len(entry_start)) if row_start is None else row_start, np.int64),
        entry_start=entry_start,
        successor=frozen(successor, np.int32),
        probability=frozen(probability),
        probability_upper=frozen(probability_upper),
        weight=frozen(weight),
        weight_upper=frozen(weight if weight_upper is None else weight_upper),
        unsafe=unsafe,
        relative_error=relative_error,
    )
    _check_layout(problem)
    defect = _defect(problem, "probabilities") + _defect(problem, "weights")
    problem = problem._replace(relative_error=float(relative_error + 2 * defect))
    if weight is not None and weight_upper is None and probability_upper is None:
        return _mixed(problem)
    return problem


def frozen(values: ArrayLike | None, dtype: type = np.float64) -> NDArray[Any]:
    """A flat read-only view. One array type for all callers means one compilation."""
    view: NDArray[Any] = np.ascontiguousarray([] if values is None else values, dtype).reshape(-1)
    view.flags.writeable = False
    return view


def owners(start: Indices) -> Indices:
    """For each item of a compressed-row level, the index of the group that holds it."""
    return np.repeat(np.arange(len(start) - 1), np.diff(start))


def first_greatest(score: Floats, start: Indices) -> Indices:
    """The index of the first greatest score in each group. No group may be empty."""
    greatest = np.repeat(np.maximum.reduceat(score, start[:-1]), np.diff(start))
    tied = np.flatnonzero(score == greatest)
    return tied[np.searchsorted(tied, start[:-1])]


def _check_layout(problem: RiskProblem) -> None:
    """The compiled loops check no index, so everything they rely on is checked here."""
    entries = len(problem.successor)
    for name, groups, items, least in (
        ("action_start", problem.states, problem.actions, 0),
        ("row_start", problem.actions, problem.rows, 1),
        ("entry_start", problem.rows, entries, 0),
    ):
        start = getattr(problem, name)
        fits = len(start) == groups + 1 > 0 and start[0] == 0 and start[-1] == items
        if not fits or (np.diff(start) < least).any():
            raise InputError(
                f"{name} must hold {groups + 1} offsets from 0 to {items}, "
                f"in steps of at least {least}."
            )
    for name, sizes in (
        ("probability", [entries]),
        ("probability_upper", [entries, 0]),
        ("weight", [problem.rows, 0]),
        ("weight_upper", [len(problem.weight)]),
    ):
        if (size := len(getattr(problem, name))) not in sizes:
            raise InputError(f"{name} must hold {sizes[0]} numbers, not {size}.")


def _defect(problem: RiskProblem, kind: str) -> float:
    """How far the sums miss one at most. Refuses a miss that rounding does not explain."""
    if kind == "weights":
        if not len(problem.weight):
            return 0.0
        start, low, high = problem.row_start, problem.weight, problem.weight_upper
    else:
        start, low = problem.entry_start, problem.probability
        high = problem.probability_upper if len(problem.probability_upper) else low
    group, defect = _worst_sum(start, low, high)
    if defect <= SUM_TOLERANCE:
        return float(defect)
    action = group if kind == "weights" else np.searchsorted(problem.row_start, group, "right") - 1
    state = np.searchsorted(problem.action_start, action, "right") - 1
    where = f"The {kind} of state {state}, action {action - problem.action_start[state]}"
    if np.isinf(defect):
        raise InputError(f"{where} must be numbers from 0 to 1, with lower ends below upper ends.")
    least, most = (ends[start[group] : start[group + 1]].sum() for ends in (low, high))
    total = f"{least:.12g}" if least == most else f"between {least:.12g} and {most:.12g}"
    raise InputError(f"{where} sum to {total}, but must sum to 1.")


@kernel(tiered=True)
def _worst_sum(start: Indices, low: Floats, high: Floats) -> tuple[int, float]:
    worst, defect = 0, 0.0
    for group in range(len(start) - 1):
        checkpoint()
        least = most = 0.0
        for i in range(start[group], start[group + 1]):
            if not 0.0 <= low[i] <= high[i] < np.inf:
                return group, np.inf
            least += low[i]
            most += high[i]
        miss = max(least - 1.0, 1.0 - most)
        if miss > SUM_TOLERANCE:
            return group, miss
        if miss > defect:
            worst, defect = group, miss
    return worst, defect


def _mixed(problem: RiskProblem) -> RiskProblem:
    """Multiplies known weights into the rows, which leaves a plain MDP."""
    weight = np.repeat(problem.weight, np.diff(problem.entry_start))
    present = (weight > 0) & (problem.probability > 0)
    # A product that underflows must stay in the support.
    product = np.maximum(weight * problem.probability, np.finfo(float).tiny)
    kept_before = np.concatenate([[0], np.cumsum(present)])
    longest = np.diff(problem.entry_start).max(initial=0) + np.diff(problem.row_start).max(
        initial=0
    )
    return problem._replace(
        row_start=frozen(np.arange(problem.actions + 1), np.int64),
        entry_start=frozen(kept_before[problem.entry_start[problem.row_start]], np.int64),
        successor=frozen(problem.successor[present], np.int32),
        probability=frozen(product[present]),
        weight=frozen(None),
        weight_upper=frozen(None),
        relative_error=float(2.001 * problem.relative_error + (longest + 1) * EPSILON),
    )
