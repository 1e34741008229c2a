"""Policy iteration, for slow or stiff MDPs on which sweeps would take for ever.

A linear solve proves nothing, so it only proposes. It solves the equations with a tiny bonus (or
charge) on every step, which puts the solution strictly on one side of the Bellman step. That can
be checked, and the check is the proof.

The bonus must outweigh the rounding of the values, and adds up over a run. So floats serve for
runs of up to about 10^9 steps, and for longer ones the same loops run on decimals.
"""

from collections.abc import Iterator
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from typing import Any

import numpy as np

from shieldwall.kernels import checkpoint, kernel
from shieldwall.solve.risk.elimination import Factors, Indices, decimals, run
from shieldwall.solve.risk.problem import EPSILON, Floats
from shieldwall.solve.risk.quotient import FLOOR, LOWER, UPPER, Quotient
from shieldwall.timing import now

_USUAL_ITERATIONS, _FEWEST_PASSES, _MOST_PASSES, _MAX_REFINEMENTS = 8, 4, 32, 16
# Work is counted in entries read by a sweep: for a step of elimination, and for all the rest.
_STEP_WORK, _SWEEPS_PER_ITERATION = 4, 8
# The passes between two solves may take this share of the work of factorising.
_SHARE_FOR_PASSES = 1 / 32
# With the fewest digits, factors in floats are still good enough to refine the values with.
_REFINED_DIGITS, _FIRST_DIGITS, _MAX_DIGITS, _SPARE_DIGITS = 28, 76, 10_000, 14
# What a decimal costs in units of work, and how many a second can be counted on.
_WORK_PER_DECIMAL, _DECIMALS_PER_SECOND = 100, 500_000
_KEEP, _BEST, _SWITCH = range(3)


class PolicyIteration:
    """Proves bounds for the active nodes, from the bounds that the other nodes have.

    The active nodes are numbered first here, and then those that they lead to.
    """

    def __init__(
        self, quotient: Quotient, maximal: bool, allowance: float, deadline: float
    ) -> None:
        self.quotient, self.allowance, self.deadline = quotient, allowance, deadline
        self.sense, self.count = 1 if maximal else -1, len(quotient.active)
        beside = np.zeros(len(quotient.bounds), bool)
        beside[quotient.successor] = True
        beside[quotient.active] = False
        self.nodes = np.concatenate([quotient.active, np.flatnonzero(beside)])
        place = np.empty(len(beside), np.uint32)
        place[self.nodes] = np.arange(len(self.nodes))
        self.successor = place[quotient.successor]
        self.probability: np.ndarray = quotient.probability
        self.factored = self.probability
        self.error: Any = quotient.error
        self.unit: Any = EPSILON
        self.floor: Any = FLOOR
        self.policy = quotient.row_start[:-1].copy()
        self.factors: Factors | None = None

    def in_floats(self) -> tuple[Floats, Floats]:
        """Proved lower and upper bounds for the active nodes; the old ones where it fails."""
        hopes = self.quotient.bounds[self.nodes, UPPER if self.sense > 0 else LOWER]
        self._drift(hopes, self.policy, self.sense, _BEST)
        with np.errstate(all="ignore"):
            return self._bounds(self.quotient.bounds[self.nodes])

    def in_decimals(self) -> Iterator[tuple[Floats, Floats]]:
        """Likewise, with more digits each time, until there are enough for the longest run.

        These upper bounds are seldom inductive once they are rounded to floats.
        """
        quotient = self.quotient
        self.allowance /= _WORK_PER_DECIMAL
        digits = _REFINED_DIGITS if self._digits_needed() <= _REFINED_DIGITS else _FIRST_DIGITS
        while digits <= _MAX_DIGITS:
            self.allowance = min(self.allowance, (self.deadline - now()) * _DECIMALS_PER_SECOND)
            if self.allowance < _SWEEPS_PER_ITERATION * len(self.successor):
                return
            with localcontext(_context(digits)), np.errstate(all="ignore"):
                self.probability = decimals(quotient.probability)
                if digits > _REFINED_DIGITS:
                    self.factored, self.factors = self.probability, None
                self.error, self.unit = Decimal(quotient.error), Decimal(10) ** (1 - digits)
                # A probability near underflow has an error that is no share of it.
                tiny = quotient.probability.min() < FLOOR
                self.floor = max(self.unit, Decimal(FLOOR if tiny else 0))
                lower, upper = self._bounds(decimals(quotient.bounds[self.nodes]))
            yield np.nextafter(lower.astype(float), 0), np.nextafter(upper.astype(float), 1)
            if digits == _REFINED_DIGITS:
                digits = _FIRST_DIGITS
            elif (needed := self._digits_needed()) > digits and self.floor == self.unit:
                digits = max(needed, 2 * digits)
            else:
                return

    def _digits_needed(self) -> int:
        """To make the bonus small over the longest expected run. Too many if that is not known."""
        if self.factors is None:
            return _MAX_DIGITS + 1
        with localcontext(_context(_FIRST_DIGITS)), np.errstate(all="ignore"):
            steps = self.factors.solve(np.ones(self.count, self.factored.dtype))
            longest = Decimal(abs(steps).max())
        return longest.adjusted() + _SPARE_DIGITS if longest.is_finite() else _MAX_DIGITS + 1

    def _bounds(self, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One bound needs the best policy. Any policy gives the other, so that one does too."""
        ends = {-1: old[:, LOWER].copy(), 1: old[:, UPPER].copy()}
        values = self._optimise(ends[self.sense])
        if values is not None:
            ends[self.sense] = self._proved(values, ends[self.sense], self.sense)
            values = self._evaluate(ends[-self.sense], -self.sense)
            ends[-self.sense] = self._proved(values, ends[-self.sense], -self.sense)
        return ends[-1][: self.count], ends[1][: self.count]

    def _proved(self, values: np.ndarray, old: np.ndarray, side: int) -> np.ndarray:
        """The better of `values` and `old` if that passes its check, or else `old`.

        Suppose that BL > L wherever L is above the old lower bound. Where L exceeds the risk V by
        most, say by d > 0, L < BL <= BV + d = V + d = L, which is absurd. So L <= V. The same
        holds from above.
        """
        better = side * (old - values) > 0
        values = np.where(better, values, old)
        drift, _ = self._drift(values, self.policy.copy(), side, _BEST)
        return values if (side * drift < 0)[better[: self.count]].all() else old

    def _optimise(self, old: np.ndarray) -> np.ndarray | None:
        """The values of the last policy that could be factorised, if any."""
        values, policy = None, self.policy
        seen: set[int] = set()
        rows = self.quotient.entry_start, self.successor, self.factored
        # While the values are decimals, so is the unit of work.
        cost = _STEP_WORK / (_WORK_PER_DECIMAL if old.dtype != self.factored.dtype else 1)
        choices = len(rows[0]) - 1 > self.count
        expected = _USUAL_ITERATIONS if choices and self.factors is None else 1
        # Only rounding can bring a policy back after it was left.
        while (mark := hash(policy.tobytes())) not in seen:
            if seen or self.factors is None:
                share = self.allowance / max(expected - len(seen), 1)
                if not (factors := Factors(policy, *rows, share / cost)).complete:
                    break
                self.factors, self.policy = factors, policy
                self.allowance -= cost * factors.work
            seen.add(mark)
            self.allowance -= _SWEEPS_PER_ITERATION * len(rows[1])
            values = self._evaluate(old, self.sense)
            if self.allowance < 0 or now() > self.deadline:
                break
            # Sweeps between the solves carry a gain much further than one step. The dearer a
            # solve is, the more of them pay.
            assert self.factors is not None
            passes = int(_SHARE_FOR_PASSES * cost * self.factors.work / len(rows[1]))
            policy, ahead = policy.copy(), values.copy()
            for turn in range(min(max(passes, _FEWEST_PASSES), _MOST_PASSES)):
                self._drift(ahead, policy, self.sense, _SWITCH, backwards=turn % 2 == 0)
                if np.array_equal(policy, self.policy):
                    break
        return values

    def _evaluate(self, old: np.ndarray, side: int) -> np.ndarray:
        """The policy's values with the bonus, whose size depends on those values in turn."""
        assert self.factors is not None
        values = old.copy()
        values[: self.count] *= 0
        for turn in range(_MAX_REFINEMENTS):
            drift, unsettled = self._drift(values, self.policy, side if turn else 0, _KEEP)
            values[: self.count] += self.factors.solve(drift)
            if turn and not unsettled:
                break
        return values

    def _drift(
        self, values: np.ndarray, policy: Indices, side: int, mode: int, backwards: bool = False
    ) -> tuple[np.ndarray, int]:
        """For each node, the expected change of `values` in a step, with the bonus towards `side`.

        With _BEST the bonus is just the error of this sum, so the result is a bound.
        """
        margin = 2 * self.error, 0 * self.unit, self.floor
        bonus = margin if mode == _BEST else (12 * self.error, 4 * self.unit, 8 * self.floor)
        drift = np.empty(self.count, values.dtype)
        rows = self.quotient.row_start, self.quotient.entry_start, self.successor, self.probability
        given = drift, policy, *rows, *bonus, side, self.sense, mode, backwards
        return drift, run(_visit, values, *given)


def _context(digits: int) -> Context:
    return Context(digits, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])


@kernel(tiered=True)
def _visit(
    values: np.ndarray,
    result: np.ndarray,
    policy: Indices,
    row_start: Indices,
    entry_start: Indices,
    successor: Indices,
    probability: np.ndarray,
    per_spread: Any,
    per_value: Any,
    floor: Any,
    side: int,
    sense: int,
    mode: int,
    backwards: bool,
) -> int:
    """Writes the drift of each node's row. _BEST picks that anew, and _SWITCH for a sure gain.

    _SWITCH also adds the gain to `values`. Returns how many of the drifts are more than noise.
    """
    zero, unsettled = 0 * floor, 0
    for place in range(len(policy)):
        checkpoint()
        node = len(policy) - 1 - place if backwards else place
        own, chosen = values[node], policy[node]
        first = chosen if mode == _KEEP else row_start[node]
        end = chosen + 1 if mode == _KEEP else row_start[node + 1]
        best = held = doubt = zero
        for row in range(first, end):
            drift = spread = zero
            for i in range(entry_start[row], entry_start[row + 1]):
                change = probability[i] * (values[successor[i]] - own)
                drift += change
                spread += abs(change)
            bonus = per_spread * spread + per_value * abs(own) + floor
            gain = sense * (drift + side * bonus)
            if row == policy[node]:
                held = gain
            if mode == _SWITCH:
                gain -= bonus / 4
            if row == first or gain > best:
                best, doubt, chosen = gain, bonus / 3, row
        result[node] = sense * best
        if mode == _BEST:
            policy[node] = chosen
        # Far outside [0, 1] the bonus has swamped the values, and all is noise.
        elif -1 < own < 2:
            unsettled += abs(best) > doubt
            if mode == _SWITCH and best > 0:
                values[node] += sense * best * (1 - 2 * per_spread)  # as the spread may shrink
                policy[node] = chosen if best > held else policy[node]
    return unsettled
