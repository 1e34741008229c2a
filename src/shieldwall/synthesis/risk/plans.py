"""The best return within a bound on the risk.

This is a linear programme with one constraint. Its dual puts a price on risk, and backward
induction finds the best plan at any price. The optimum mixes two plans that are best at one price.
"""

import math
from typing import NamedTuple

import numpy as np

from shieldwall.game.joint_graph import FRONTIER, JointGraph
from shieldwall.solve.risk.bellman import UP, action_bounds
from shieldwall.synthesis.risk.reduction import Reduction

# Visits of an edge by all plans together, and as how many a step counts however small it is.
_MOST_WORK, _STEP_WORK = 5 * 10**8, 10**4
_FEWEST_PLANS = 4
# Among plans of one return this prefers the safer, and it gives up no return that would show.
_LEAST_PRICE = 1e-10


class Plan(NamedTuple):
    """The policy that is best at a price, and what it gives from each of the graph's starts.

    Attributes:
        actions: [steps, nodes]: row `h - 1` is for `h` steps left.
    """

    price: float
    actions: np.ndarray
    returns: np.ndarray
    risks: np.ndarray


class Planner:
    """Plans for one reward, float64 [actions], over the `steps` of an episode.

    With a shield's `risks`, a plan has only the safest actions after a violation, as it has there.
    """

    def __init__(
        self, reduction: Reduction, reward: np.ndarray, steps: int, risks: np.ndarray | None = None
    ) -> None:
        assert reduction.payoffs is not None
        self._reduction, self._moves, self._reward = reduction, reduction.payoffs.moves, reward
        self._steps, self._most = steps, affordable_plans(reduction, steps)
        self._spent = np.zeros((steps + 1, len(reduction.offered)))
        for left in range(steps):
            layer = ~reduction.offered if risks is None else risks[left - steps]
            gains = self._by_node(reward + self._moves @ self._spent[left], 0.0)
            safest = layer == layer.min(axis=1, keepdims=True)
            self._spent[left + 1] = np.where(safest, gains, -np.inf).max(axis=1)
        self.plans = [self._plan(math.inf), self._plan(_LEAST_PRICE)]

    def _by_node(self, values: np.ndarray, absent: float) -> np.ndarray:
        table = np.full(self._reduction.offered.shape, absent)
        table[self._reduction.offered] = values
        return table

    def _plan(self, price: float) -> Plan:
        problem, offered, starts, _ = self._reduction
        nodes = np.arange(len(offered))
        actions = np.empty((self._steps, len(nodes)), np.int32)
        value, risk = np.zeros(len(nodes)), problem.unsafe.astype(np.float64)
        for left in range(self._steps):
            gains = self._by_node(self._reward + self._moves @ value, 0.0)
            risks = self._by_node(action_bounds(problem, risk, UP), 0.0)
            score = -risks if price == math.inf else gains - price * risks
            actions[left] = np.where(offered, score, -np.inf).argmax(axis=1)
            value = np.where(problem.unsafe, self._spent[left + 1], gains[nodes, actions[left]])
            risk = np.where(problem.unsafe, 1.0, risks[nodes, actions[left]])
        return Plan(price, actions, value[starts], risk[starts])

    def optimum(
        self, starts: np.ndarray, bound: float, near: float = 0.0
    ) -> tuple[float | None, Plan, Plan]:
        """The best return from the distribution `starts`, and the plans that it mixes.

        It stops early, with a return of None, if the work runs out or their risks are `near`.
        """

        def risk(plan: Plan) -> float:
            return float(plan.risks @ starts)

        def worth(plan: Plan, price: float) -> float:
            return float(plan.returns @ starts) - price * (risk(plan) - bound)

        while True:
            within = [plan for plan in self.plans if risk(plan) <= bound] or self.plans[:1]
            low = min(within, key=lambda plan: plan.price)
            beyond = [plan for plan in self.plans if plan.price < low.price]
            high = max(beyond, key=lambda plan: plan.price, default=low)
            if risk(high) <= risk(low):
                return worth(low, 0), low, low
            # At this price the two are worth the same. If no plan is worth more, that is the best.
            price = (worth(high, 0) - worth(low, 0)) / (risk(high) - risk(low))
            if not high.price < price < low.price:
                return worth(low, price), low, high
            if len(self.plans) >= self._most or risk(high) - risk(low) < near:
                return None, low, high
            self.plans.append(found := self._plan(price))
            if worth(found, price) <= worth(low, price) + 1e-10 * (1 + abs(worth(low, 0))):
                return worth(low, price), low, high


def affordable_plans(reduction: Reduction, steps: int) -> int:
    """How many plans may be made: none if there are no payoffs, or too few to be of use."""
    if reduction.payoffs is None:
        return 0
    count = _MOST_WORK // (steps * (reduction.payoffs.moves.nnz + _STEP_WORK))
    return count if count >= _FEWEST_PLANS else 0


def best_return(graph: JointGraph, reduction: Reduction, bound: float) -> float | None:
    """The best expected team return of any policy whose risk from each start is within `bound`.

    None if the graph does not determine it, or it takes too long to find.
    """
    steps, payoffs = graph.max_steps, reduction.payoffs
    if not steps or payoffs is None or (graph.kind == FRONTIER).any():
        return None
    if not affordable_plans(reduction, steps):
        return None
    planner, total = Planner(reduction, payoffs.reward.mean(axis=1), steps), 0.0
    for start, weight in enumerate(graph.start_weights.tolist()):
        value, _, _ = planner.optimum(np.arange(len(graph.starts)) == start, bound)
        if value is None:
            return None
        total += weight * value
    return total
