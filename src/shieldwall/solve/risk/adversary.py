"""The risk of ever being unsafe against an adversary, who picks rows or points in intervals."""

import numpy as np

from shieldwall.solve.risk.bellman import DOWN, UP, action_bounds, make_inductive, sweep
from shieldwall.solve.risk.mdp import solve_mdp
from shieldwall.solve.risk.problem import (
    Floats,
    Indices,
    RiskProblem,
    first_greatest,
    frozen,
    owners,
)
from shieldwall.solve.risk.support import Support
from shieldwall.timing import now

_SWEEPS_BEFORE_GUESS = 64
_SWEEPS_BEFORE_STRATEGIES = 1024
_STRATEGY_ROUNDS = 16
# Small problems get many sweeps per call, or calling would cost more than sweeping.
_WORK_PER_CALL = 50_000


def solve_game(
    problem: RiskProblem, maximal: bool, gap: float, deadline: float, inductive: bool
) -> tuple[Floats, Floats]:
    """Lower and upper bounds, by iterating the full Bellman step.

    An adversary who can wait for ever holds the upper iterates up. So now and then a vector just
    above the lower bound is raised until it is inductive, which needs no end components.
    """
    support = Support(problem)
    possible = support.possible(maximal)
    lower = support.certain(possible, maximal, deadline).astype(np.float64)
    upper = possible.astype(np.float64)
    del support
    sweeps, next_guess, next_strategies = 0, _SWEEPS_BEFORE_GUESS, _SWEEPS_BEFORE_STRATEGIES
    while (upper - lower > gap).any() and now() < deadline:
        states = np.flatnonzero(upper - lower > gap / 2)
        pairs = 1 + min(sweeps // 4, _WORK_PER_CALL // len(problem.successor))
        order = np.tile(np.concatenate([states[::-1], states]), pairs)
        moved = sweep(problem, order, lower, DOWN, maximal, rise=True)
        moved += sweep(problem, order, upper, UP, maximal, rise=False)
        sweeps += 2 * pairs
        if not moved or sweeps >= next_guess:
            guess = np.minimum(lower + gap / 4, upper)
            patience = sweeps if moved else max(sweeps, _SWEEPS_BEFORE_STRATEGIES)
            if make_inductive(problem, guess, maximal, patience, deadline):
                upper = np.minimum(upper, guess)
            next_guess = 4 * sweeps
        if not problem.has_intervals and (not moved or sweeps >= next_strategies):
            _improve_strategies(problem, lower, upper, gap, (now() + deadline) / 2, inductive)
            next_strategies = 8 * sweeps
        if not moved:
            break
    if inductive and not make_inductive(problem, upper, maximal):
        upper = possible.astype(np.float64)
    return lower, upper


def _improve_strategies(
    problem: RiskProblem, lower: Floats, upper: Floats, gap: float, deadline: float, inductive: bool
) -> None:
    """Narrows the bounds of a worst-case problem in place, through the fast path for MDPs.

    Fixing the adversary's choices can only lower the risk, and fixing the agent's only raise it.
    So any choices give sound bounds, and good ones give tight bounds.
    """
    each_row = np.arange(problem.rows + 1)
    by_row = problem._replace(
        action_start=frozen(problem.row_start[problem.action_start], np.int64),
        row_start=frozen(each_row, np.int64),
    )
    row_action = owners(problem.row_start)
    choosing = np.unique(problem.action_start)  # leaves out the states without actions
    reply = first_greatest(action_bounds(by_row, lower, DOWN), problem.row_start)
    for _ in range(_STRATEGY_ROUNDS):
        if (upper - lower <= gap).all() or now() > deadline:
            return
        low, high = solve_mdp(_keep(by_row, reply), False, gap / 256, deadline, inductive)
        np.maximum(lower, low, out=lower)
        policy = first_greatest(-action_bounds(problem, high, UP), choosing)
        rows = np.flatnonzero(np.isin(row_action, policy))
        _, high = solve_mdp(_keep(by_row, rows), True, gap / 4, deadline, inductive)
        np.minimum(upper, high, out=upper)
        # Only a sure gain changes a reply: waiting for ever looks as good as acting, but is not.
        risks = action_bounds(by_row, low, DOWN)
        best = first_greatest(risks, problem.row_start)
        better = risks[best] > action_bounds(by_row, low, UP)[reply]
        if not better.any():
            return
        reply = np.where(better, best, reply)


def _keep(mdp: RiskProblem, rows: Indices) -> RiskProblem:
    """The MDP with only these rows, given in increasing order."""
    kept = np.zeros(mdp.rows, bool)
    kept[rows] = True
    sizes = np.diff(mdp.entry_start)
    entries = np.repeat(kept, sizes)
    return mdp._replace(
        action_start=frozen(np.searchsorted(rows, mdp.action_start), np.int64),
        row_start=frozen(np.arange(len(rows) + 1), np.int64),
        entry_start=frozen(np.append(0, np.cumsum(sizes[rows])), np.int64),
        successor=frozen(mdp.successor[entries], np.int32),
        probability=frozen(mdp.probability[entries]),
    )
