"""One step of the risk equations, rounded so that the result is a bound in exact arithmetic.

    Q(s, a) = max over the adversary's distributions p of  sum p(t) V(t)
    BV(s)   = 1 if s is unsafe, else the least (or greatest) Q(s, a)

`side` is UP for an upper bound and DOWN for a lower one. Both are sound for the true
probabilities, which the stored ones only approximate.
"""

import numpy as np

from shieldwall.errors import InputError
from shieldwall.kernels import checkpoint, kernel
from shieldwall.solve.risk.problem import EPSILON, Flags, Floats, Indices, RiskProblem
from shieldwall.timing import now

UP, DOWN = 1.0, -1.0
# Above all that underflow can lose in a sum, and below any probability that matters.
FLOOR = 1e-300


def action_risks(problem: RiskProblem, upper: Floats) -> Floats:
    """Upper bounds on Q for every action, shape (actions,), given upper bounds for the next state.

    This is the routine that checks inductiveness and fills the horizon table. So, bit for bit,
    each safe state has an action whose risk here is at most the state's own bound. The actions of
    an unsafe state get the risk of being unsafe again.
    """
    upper = np.array(upper, np.float64)
    if upper.shape != (problem.states,) or not ((upper >= 0) & (upper <= 1)).all():
        raise InputError(f"Expected {problem.states} risks from 0 to 1, one for each state.")
    return action_bounds(problem, upper, UP)


def action_bounds(problem: RiskProblem, values: Floats, side: float) -> Floats:
    """Q for every action, rounded towards `side`."""
    risks = np.empty(problem.actions)
    states = np.arange(problem.states)
    _visit(problem, states, values, side, False, risks, np.empty(problem.states), _REPLACE)
    return risks


def step(
    problem: RiskProblem, values: Floats, side: float, maximal: bool, among: Flags | bool = True
) -> Floats:
    """BV, rounded towards `side`, for the states `among`. The others get 1."""
    result = np.ones(problem.states)
    states = np.flatnonzero(~problem.unsafe & among)
    _visit(problem, states, values, side, maximal, np.empty(0), result, _REPLACE)
    return result


def is_inductive(
    problem: RiskProblem, upper: Floats, *, maximal: bool = False, among: Flags | bool = True
) -> bool:
    """Whether BV <= V. In all states, that proves that V bounds the risk of ever being unsafe."""
    upper = np.array(upper, np.float64)
    if upper.shape != (problem.states,) or not ((upper >= 0) & (upper <= 1)).all():
        return False
    return bool((step(problem, upper, UP, maximal, among) <= upper).all(where=among))


def make_inductive(
    problem: RiskProblem, upper: Floats, maximal: bool, sweeps: int = 64, deadline: float = np.inf
) -> bool:
    """Raises `upper` in place to its Bellman step until a sweep finds BV <= V in every state.

    Returns whether that happened. `upper` must be 1 on the unsafe states.
    """
    states = np.flatnonzero(~problem.unsafe)
    for _ in range(sweeps):
        if not sweep(problem, states, upper, UP, maximal, rise=True):
            return True
        if now() > deadline:
            break
        states = states[::-1].copy()
    return False


def sweep(
    problem: RiskProblem, states: Indices, values: Floats, side: float, maximal: bool, rise: bool
) -> int:
    """Moves `values` to BV in place, state by state, only upwards or only downwards.

    Returns how many of them changed.
    """
    mode = _RAISE if rise else _LOWER
    return int(_visit(problem, states, values, side, maximal, np.empty(0), values, mode))


_REPLACE, _RAISE, _LOWER = range(3)


@kernel(tiered=True)
def _visit(
    problem: RiskProblem,
    states: Indices,
    values: Floats,
    side: float,
    maximal: bool,
    risks: Floats,
    result: Floats,
    mode: int,
) -> int:
    """Writes BV of the listed states to `result`, and their Q to `risks` unless that is empty."""
    action_start, row_start, entry_start = problem[0], problem[1], problem[2]
    successor, low, high = problem.successor, problem.probability, problem.probability_upper
    weight, weight_upper, error = problem.weight, problem.weight_upper, problem.relative_error
    row_values, entry_values = np.empty(16), np.empty(16)
    changed = 0
    for state in states:
        checkpoint()
        best = 0.0
        for action in range(action_start[state], action_start[state + 1]):
            first_row, rows = row_start[action], row_start[action + 1] - row_start[action]
            if rows > len(row_values):
                row_values = np.empty(2 * rows)
            risk = 0.0
            for row in range(rows):
                first, end = entry_start[first_row + row], entry_start[first_row + row + 1]
                if len(high):
                    if end - first > len(entry_values):
                        entry_values = np.empty(2 * (end - first))
                    for i in range(first, end):
                        entry_values[i - first] = values[successor[i]]
                    value = _worst_mean(entry_values, low, high, first, end, error, side)
                else:
                    value = _mean(values, successor, low, first, end, values[state], error, side)
                row_values[row] = value
                risk = max(risk, value)
            if len(weight):
                end = first_row + rows
                risk = _worst_mean(row_values, weight, weight_upper, first_row, end, error, side)
            if len(risks):
                risks[action] = risk
            if action == action_start[state] or (risk > best if maximal else risk < best):
                best = risk
            if mode == _RAISE and not maximal and best <= result[state]:
                break
        if mode == _REPLACE or (best > result[state] if mode == _RAISE else best < result[state]):
            result[state] = best
            changed += 1
    return changed


@kernel()
def _mean(
    values: Floats,
    successor: Indices,
    probability: Floats,
    first: int,
    end: int,
    centre: float,
    error: float,
    side: float,
) -> float:
    """The tighter of two bounds on an expectation.

    The plain sum is accurate for tiny risks. The sum of differences from `centre`, the state's own
    value, uses that the true row sums to one: it is exact on self-loops and in end components,
    where the margin of the plain sum would grow without end.
    """
    total = gain = loss = most = 0.0
    least = 1.0
    # Unsigned indices spare the test for a negative one.
    for i in range(np.uint32(first), np.uint32(end)):
        p = probability[i]
        if p > 0.0:
            value = values[np.uint32(successor[i])]
            total += p * value
            gain += p * max(value - centre, 0.0)
            loss += p * max(centre - value, 0.0)
            least, most = min(least, value), max(most, value)
    slack = side * margin(end - first, error)
    plain = total * (1.0 + slack) + side * FLOOR
    centred = _shifted(centre, gain * (1.0 + slack) - loss * (1.0 - slack) + side * FLOOR, side)
    return min(plain, centred, most) if side > 0 else max(plain, centred, least)


@kernel()
def _worst_mean(
    values: Floats, low: Floats, high: Floats, first: int, end: int, error: float, side: float
) -> float:
    """A bound on the greatest mean of `values[:end - first]` under weights in [low, high].

    The greedy answer fills the weights above some pivot value and empties those below. By duality
    the same formula is an upper bound for any pivot, so rounding in the search for it is harmless.
    """
    count = end - first
    least, most = 1.0, 0.0
    for i in range(count):
        if high[first + i] > 0.0:
            least, most = min(least, values[i]), max(most, values[i])
    below, above, pivot, at = -1.0, 2.0, most, 0
    while True:
        sparing = filling = 0.0
        for i in range(count):
            sparing += high[first + i] if values[i] > pivot else low[first + i]
            filling += high[first + i] if values[i] >= pivot else low[first + i]
        if sparing > 1.0:
            below = pivot
        elif filling < 1.0:
            above = pivot
        else:
            break
        # Jump about, as quickselect does, so that sorted values do not cost quadratic time.
        at = (at + 1 + count * 5 // 8) % count
        for _ in range(count):
            if below < values[at] < above and high[first + at] > 0.0:
                pivot = values[at]
                break
            at = at + 1 if at + 1 < count else 0
        else:
            break
    gain = loss = 0.0
    for i in range(count):
        gain += high[first + i] * max(values[i] - pivot, 0.0)
        loss += low[first + i] * max(pivot - values[i], 0.0)
    slack = margin(count, error)
    if side > 0:
        change = gain * (1.0 + slack) - loss * (1.0 - slack) + FLOOR
        return max(min(_shifted(pivot, change, side), most), least)
    # The pivot may be off by as much mass as the sums above lose to rounding.
    change = gain - loss - 4.0 * slack * (most - least) - FLOOR
    return min(max(_shifted(pivot, change, side), least), most)


@kernel(tiered=True)
def margin(terms: int, error: float) -> float:
    """The relative error of a sum of products: its roundings, the row's own sum, the inputs."""
    return (terms + 4) * EPSILON + 1.001 * error


@kernel()
def _shifted(base: float, change: float, side: float) -> float:
    """base + change, rounded towards `side`. Knuth's two-sum gives the rounding error exactly."""
    total = base + change
    part = total - base
    lost = (base - (total - part)) + (change - part)
    # Between a half and one and a half units in the last place: the next float.
    return total + side * abs(total) * (0.625 * EPSILON) if lost * side > 0.0 else total
