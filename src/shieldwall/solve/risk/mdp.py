"""The risk of ever being unsafe where nobody opposes the agent: the fast path."""

import math

import numpy as np

from shieldwall.solve.risk.bellman import is_inductive, make_inductive
from shieldwall.solve.risk.policy import PolicyIteration
from shieldwall.solve.risk.problem import EPSILON, Floats, RiskProblem
from shieldwall.solve.risk.quotient import LOWER, UPPER, Quotient
from shieldwall.solve.risk.support import Support
from shieldwall.timing import now

# Work is counted in entries read, not in seconds, so that results repeat from run to run.
_WORK_BETWEEN_CLOCK_READINGS = 50_000_000
_WORK_PER_CALL = 20_000
_SWEEPS_BEFORE_POLICY_ITERATION = 16
# About what policy iteration costs if it goes well, and what it may cost against the work so far.
_SWEEPS_PER_POLICY_ITERATION, _WORK_PER_POLICY_ITERATION, _STAKE = 300, 200_000, 64


def solve_mdp(
    problem: RiskProblem, maximal: bool, gap: float, deadline: float, inductive: bool
) -> tuple[Floats, Floats]:
    """Lower and upper bounds, with one row per action or for the maximum."""
    # A chain has one risk, and the least is quicker to find.
    maximal &= bool((np.diff(problem.row_start[problem.action_start]) > 1).any())
    support = Support(problem)
    possible = support.possible(maximal)
    halfway = (now() + deadline) / 2
    certain = support.certain(possible, maximal, halfway)
    undecided = possible & ~certain
    # With the states of risk 0 gone, only the maximum has end components left to stall in.
    leader = support.end_components(undecided, halfway) if maximal else None
    del support
    quotient = Quotient(problem, undecided, certain, leader)
    _narrow(quotient, maximal, gap, deadline, problem if inductive else None)
    lower, upper = (quotient.bounds[:, end][quotient.node] for end in (LOWER, UPPER))
    if inductive and not make_inductive(problem, upper, maximal):
        upper = possible.astype(np.float64)
    return lower, upper


def _narrow(
    quotient: Quotient, maximal: bool, gap: float, deadline: float, inductive_on: RiskProblem | None
) -> None:
    """Settled nodes drop out of the sweeps, so the slow ones get all the time."""
    sweeps = work = 0
    next_policy, open_before = _SWEEPS_BEFORE_POLICY_ITERATION, float(len(quotient.active))
    while len(quotient.active) and now() < deadline:
        entries = len(quotient.successor)
        batch = max(2, sweeps // 8, min(sweeps, _WORK_PER_CALL // entries))
        batch = 2 * min(batch, max(2, _WORK_BETWEEN_CLOCK_READINGS // (2 * entries)))
        moved = quotient.sweep(batch, maximal, gap / 2)
        sweeps, work = sweeps + batch, work + batch * entries
        widest, still_open = quotient.prune(maximal, gap / 2)
        if widest <= gap:
            return
        # The work that sweeps still need, if the gaps keep closing at this rate.
        thinning = math.log(entries / max(len(quotient.successor), 1)) / batch
        entries, rate = len(quotient.successor), math.log(open_before / still_open) / batch
        distance = math.log(still_open / len(quotient.active) / max(gap / 2, EPSILON) + 1)
        ahead, open_before = distance / rate * entries if rate > 0 else math.inf, still_open
        slow = ahead > _SWEEPS_PER_POLICY_ITERATION * entries + _WORK_PER_POLICY_ITERATION
        slow &= thinning * _SWEEPS_PER_POLICY_ITERATION < 1  # else sweeps get cheap soon enough
        if not moved or (slow and sweeps >= next_policy):
            allowance = min(ahead, _STAKE * (work + _WORK_PER_CALL)) if moved else math.inf
            _jump(
                quotient, PolicyIteration(quotient, maximal, allowance, deadline), gap, inductive_on
            )
            widest, open_before = quotient.prune(maximal, gap / 2)
            if not moved or widest <= gap:
                return
            next_policy = 8 * sweeps


def _jump(
    quotient: Quotient, iteration: PolicyIteration, gap: float, inductive_on: RiskProblem | None
) -> None:
    """Takes the bounds that policy iteration proves, but no upper ones that are not inductive."""
    active, bounds = quotient.active, quotient.bounds
    bounds[active, LOWER], upper = iteration.in_floats()
    if inductive_on is not None:
        proposed = bounds[:, UPPER].copy()
        proposed[active] = upper
        # The others only gain by it, and `solve_mdp` checks every state in the end.
        lowered = (proposed < bounds[:, UPPER])[quotient.node]
        maximal = iteration.sense > 0
        if is_inductive(inductive_on, proposed[quotient.node], maximal=maximal, among=lowered):
            bounds[:, UPPER] = proposed
        return
    bounds[active, UPPER] = upper
    finer = iteration.in_decimals()
    while np.diff(bounds[active]).max() > gap and (found := next(finer, None)):
        bounds[active, LOWER] = np.maximum(bounds[active, LOWER], found[0])
        bounds[active, UPPER] = np.minimum(bounds[active, UPPER], found[1])
