"""Where a spare budget goes: to the next nodes in which a good plan would use it.

A level is the risk of one plan from every node. With that much, the mask lets the plan be followed
to the end. Any levels keep the bound; these only decide how much reward is left.
"""

import numpy as np

from shieldwall.game.joint_graph import JointGraph
from shieldwall.runtime.budget import BudgetTable
from shieldwall.solve.risk.bellman import action_risks
from shieldwall.synthesis.risk.plans import Planner, affordable_plans
from shieldwall.synthesis.risk.reduction import Reduction

# With a little more than it costs, rounding takes nothing from a budget that follows its plan.
_AMPLE = 1 + 1e-9
# Plans are sought at these shares of the spare risk. A learner that strays from one plan falls back
# on a safer one, which gives up some chances whole rather than leave too little for any.
_SHARES = (1.0, 0.06, 0.3, 0.65, 1.3)


def spending_levels(
    graph: JointGraph, reduction: Reduction, table: BudgetTable, bound: float
) -> tuple[np.ndarray, np.ndarray]:
    """A `BudgetTable`'s `level_budgets` and `level_costs`.

    The last level is the greatest risk, at which every action is allowed from then on.
    """
    problem, offered = reduction.problem, reduction.offered
    plans = _plans(graph, reduction, table, bound)
    budgets = np.empty((*table.risks.shape[:2], len(plans) + 1))
    costs = np.ones((*table.risks.shape, len(plans) + 1))
    now = np.zeros(budgets.shape[1:])
    nodes = np.arange(len(now))
    for layer, risks in enumerate(table.risks):
        now[problem.unsafe] = 1.0
        budgets[layer] = now
        cost = np.zeros(costs.shape[1:])
        cost[offered] = np.column_stack([action_risks(problem, level) for level in now.T])
        cost = np.maximum.accumulate(cost, axis=-1)
        costs[layer, offered] = cost[offered]
        # A horizon beyond the time limit adds steps at the end, in which nothing is earned.
        safest, idle = risks.argmin(axis=1), len(table.risks) - (graph.max_steps or 0)
        chosen = [safest if layer < idle else plan[layer - idle] for plan in plans]
        chosen.append(cost[..., -1].argmax(axis=1))
        now = np.column_stack([cost[nodes, action, i] for i, action in enumerate(chosen)])
        least = np.where(offered.any(axis=1), risks.min(axis=1), 0.0)
        now = np.maximum.accumulate(np.maximum(now * _AMPLE, least[:, None]), axis=-1).clip(max=1)
    return budgets, costs


def _plans(
    graph: JointGraph, reduction: Reduction, table: BudgetTable, bound: float
) -> list[np.ndarray]:
    """The best plans for the budget's own agents: for several risks, the safest first."""
    steps, payoffs = graph.max_steps, reduction.payoffs
    if not steps or payoffs is None or not affordable_plans(reduction, steps):
        return []
    reward = payoffs.reward[:, list(table.agents)].mean(axis=1)
    planner = Planner(reduction, reward, steps, table.risks)
    safest, boldest = planner.plans
    least = float(safest.risks @ graph.start_weights)
    spare, plans = bound - least, [boldest]
    for share in _SHARES:
        risk, near = least + share * spare, min(share, 0.2) * spare
        _, low, high = planner.optimum(graph.start_weights, risk, near)
        plans += [low] * (share <= 1) + [high] * (share > 1)
    by_price = {plan.price: plan.actions for plan in plans if plan is not safest}
    return [by_price[price] for price in sorted(by_price, reverse=True)]
