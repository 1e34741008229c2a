"""Minimal and maximal risk, bounded from both sides."""

from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.solve.risk.adversary import solve_game
from shieldwall.solve.risk.bellman import DOWN, UP, step
from shieldwall.solve.risk.mdp import solve_mdp
from shieldwall.solve.risk.problem import Floats, RiskProblem
from shieldwall.solve.risk.support import Support
from shieldwall.timing import now

MAX_TABLE_ENTRIES = 2**28
_LONG_HORIZON = 10_000


class RiskBounds(NamedTuple):
    """lower <= risk <= upper for every state, whether or not the requested gap was reached."""

    lower: Floats
    upper: Floats
    converged: bool

    @property
    def gap(self) -> float:
        return float(np.max(self.upper - self.lower, initial=0.0))


def risk_bounds(
    problem: RiskProblem,
    *,
    maximal: bool = False,
    horizon: int | None = None,
    gap: float = 1e-6,
    time_limit: float = 60.0,
    inductive: bool = True,
) -> RiskBounds:
    """The least (or greatest) probability of being unsafe, ever or within `horizon` steps.

    It stops when no state's bounds are more than `gap` apart, when floats cannot narrow them, or
    soon after `time_limit` seconds, compilation apart. The bounds are sound in each case, and
    `converged` tells the first from the others. Without a horizon, `upper` is inductive under
    `action_risks`, as a shield needs. A very stiff model has no such floats near its risk, and its
    gap closes only if `inductive` is off.
    """
    check_stopping(gap, time_limit)
    deadline = now() + time_limit
    if horizon is None:
        lower, upper = _unbounded_risk(problem, bool(maximal), gap, deadline, inductive)
    else:
        lower, upper = _bounded_risk(problem, bool(maximal), steps_of(horizon), gap, deadline)
    return RiskBounds(lower, upper, bool((upper - lower <= gap).all()))


def check_stopping(gap: object, time_limit: object) -> None:
    if not isinstance(gap, Real) or not float(gap) >= 0:
        raise InputError(f"The gap must be 0 or more, not {gap!r}.")
    if not isinstance(time_limit, Real) or not float(time_limit) >= 0:
        raise InputError(f"The time limit must be 0 or more seconds, not {time_limit!r}.")


def steps_of(horizon: object) -> int:
    """A horizon, checked, as a plain integer."""
    if not isinstance(horizon, Integral) or int(horizon) < 0:
        raise InputError(f"The horizon must be 0 or more steps, as an integer, not {horizon!r}.")
    return int(horizon)


def _unbounded_risk(
    problem: RiskProblem, maximal: bool, gap: float, deadline: float, inductive: bool
) -> tuple[Floats, Floats]:
    opposed = problem.has_intervals or (problem.rows > problem.actions and not maximal)
    return (solve_game if opposed else solve_mdp)(problem, maximal, gap, deadline, inductive)


def _bounded_risk(
    problem: RiskProblem, maximal: bool, horizon: int, gap: float, deadline: float
) -> tuple[Floats, Floats]:
    """Backward induction. Risk grows with the horizon, which lets a long one stop early."""
    lower = upper = problem.unsafe.astype(np.float64)
    ever = None
    if horizon > _LONG_HORIZON:
        halfway = (now() + deadline) / 2
        ever = _unbounded_risk(problem, maximal, gap / 2, halfway, False)[1]
    for _ in range(horizon):
        late = now() > deadline
        if ever is not None and (late or (ever - lower <= gap).all()):
            return lower, ever
        if late:
            return lower, Support(problem).possible(maximal).astype(np.float64)
        lower, upper = step(problem, lower, DOWN, maximal), step(problem, upper, UP, maximal)
    return lower, upper


def horizon_table(problem: RiskProblem, horizon: int, *, maximal: bool = False) -> Floats:
    """Row h holds upper bounds on the risk within h steps; shape (horizon + 1, states).

    With h steps left, the actions' risks are `action_risks(problem, table[h - 1])`. In a safe
    state the least of them is exactly `table[h]`.
    """
    horizon = steps_of(horizon)
    if (horizon + 1) * problem.states > MAX_TABLE_ENTRIES:
        raise LimitError(
            f"A horizon of {horizon:,} over {problem.states:,} states needs more than "
            f"{MAX_TABLE_ENTRIES:,} stored risks. Shorten the horizon."
        )
    table = np.empty((horizon + 1, problem.states))
    table[0] = problem.unsafe
    for steps in range(horizon):
        table[steps + 1] = step(problem, table[steps], UP, maximal)
    return table
