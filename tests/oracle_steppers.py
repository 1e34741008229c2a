"""Steppers written apart from the layouts' rules, in plain Python, to hold those rules to."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from shieldwall.errors import ShieldError
from shieldwall.runtime.actions import Vector
from shieldwall.runtime.budget import Budgets, BudgetTable
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.table import MaskTable
from shieldwall.runtime.view_tables import LOST, SavedViews

FEATURE_COUNT = 3
ROUND_DOWN = 1.0 - 2.0**-49


class Stepper(ABC):
    """One episode at a time under one shield, on flattened states. It keeps its own memory.

    An episode calls `start`, then `allowed`, `act` and `advance` at every step. `start` and
    `advance` raise `ShieldError` on a state that the shield cannot vouch for.

    Attributes:
        central: Whether only `allowed_joint` is safe to choose from, and `allowed` is not.
        feature_count: The width of `features`.
        fields: The length of a state.
    """

    central: bool = False
    feature_count: int = 0
    fields: int

    @abstractmethod
    def start(self, state: Vector) -> None:
        """Begin an episode."""

    @abstractmethod
    def allowed(self) -> np.ndarray:
        """bool [agents, actions]. Callers do not write to it."""

    @abstractmethod
    def advance(self, executed: Vector, state: Vector) -> None:
        """Take note that `executed` led to `state`."""

    def allowed_joint(self) -> np.ndarray:
        """bool [joint actions]. Only a central shield has one of its own."""
        raise NotImplementedError

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        """The actions to execute. It is called once a step, and may commit the memory to them.

        `policy` is float64 [agents, actions], from which `proposed` was drawn, or None for a
        certain choice. Here, a forbidden action gives way to one drawn evenly from the mask.
        """
        masks, executed = self.allowed(), list(proposed)
        for agent, action in enumerate(proposed):
            if not masks.item(agent, action):
                executed[agent] = draw_allowed(masks[agent], rng)
        return tuple(executed)

    def features(self) -> np.ndarray:
        """float32 [agents, feature_count]: what agents should see of the memory, from 0 to 1."""
        return np.zeros((len(self.allowed()), 0), np.float32)


def draw_allowed(mask: np.ndarray, rng: np.random.Generator) -> int:
    """One true entry of a mask that has one."""
    (allowed,) = mask.nonzero()
    return allowed.item(int(rng.random() * len(allowed)))


def keep_or_redraw(proposed: Vector, joint: np.ndarray, rng: np.random.Generator) -> Vector:
    """`proposed` if the mask `joint`, with an axis for each agent, allows it; else one it does."""
    if joint.item(proposed):
        return proposed
    return tuple(map(int, np.unravel_index(draw_allowed(joint.ravel(), rng), joint.shape)))


class TableStepper(Stepper):
    """Follows a `MaskTable`. A joint shield replaces a forbidden joint action whole."""

    def __init__(self, saved: SavedShield) -> None:
        table, counts = MaskTable.from_arrays(saved.arrays), tuple(saved.claim["action_counts"])
        shape = (math.prod(counts),) if table.central else (len(counts), max(counts))
        with well_formed():
            if table.masks.shape[1:] != shape or not table.masks.any(-1).all():
                raise ValueError("its masks are empty, or do not fit its agents")
        self.central, self._counts, self.fields = table.central, counts, table.states.shape[1]
        self._states = {tuple(state): i for i, state in enumerate(table.states.tolist())}
        self._nodes = {tuple(node): i for i, node in enumerate(table.nodes.tolist())}
        self._letter: list[int] = table.letter.tolist()
        self._transitions, self._masks = table.transitions, table.masks
        self._own_masks = own_masks(table.masks, counts) if table.central else table.masks
        self._monitors: Vector = (0,) * len(table.transitions)
        self._moves: dict[tuple[Vector, int], Vector] = {}  # of all monitors at once, as they occur
        self._node, self._allowed = 0, self._own_masks[0]

    def start(self, state: Vector) -> None:
        self._monitors = (0,) * len(self._transitions)
        self.advance((), state)

    def advance(self, executed: Vector, state: Vector) -> None:
        try:
            number = self._states[state]
            move = self._monitors, self._letter[number]
            if (monitors := self._moves.get(move)) is None:
                pairs = zip(self._transitions, self._monitors, strict=True)
                monitors = self._moves[move] = tuple(t.item(q, move[1]) for t, q in pairs)
            self._node = self._nodes[number, *monitors]
        except KeyError:
            raise ShieldError("That is outside what the shield covers.") from None
        self._monitors, self._allowed = monitors, self._own_masks[self._node]

    def allowed(self) -> np.ndarray:
        return self._allowed

    def allowed_joint(self) -> np.ndarray:
        return self._masks[self._node]

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        if not self.central:
            return super().act(proposed, policy, rng)
        return keep_or_redraw(proposed, self.allowed_joint().reshape(self._counts), rng)


def own_masks(joint_masks: np.ndarray, counts: Vector) -> np.ndarray:
    """bool [nodes, agents, actions]: the actions that are part of some allowed joint action."""
    own = np.zeros((len(joint_masks), len(counts), max(counts)), bool)
    for agent, count in enumerate(counts):
        shape = len(own), math.prod(counts[:agent]), count, math.prod(counts[agent + 1 :])
        own[:, agent, :count] = joint_masks.reshape(shape).any(axis=(1, 3))
    return own


def next_budget(budget: Any, cost: Any, value: Any, xp: Any = np) -> Any:
    """The budget after a step of `cost` led to a node of risk `value`, rounded down.

    This and `projection` take float64 from the array module `xp`: numpy, or JAX in 64-bit mode.
    """
    spare = (budget - cost) / xp.where(cost < 1, 1 - cost, 1.0)
    return xp.where(budget < 1, xp.maximum(value, (value + spare * (1 - value)) * ROUND_DOWN), 1.0)


def projection(risks: Any, weights: Any, budget: Any, xp: Any = np) -> tuple[Any, Any]:
    """The chance of keeping an action drawn by `weights`, and the cost of doing so.

    If it is not kept, or is not offered, the safest action is executed.
    """
    safest = risks.min()
    played = xp.where((weights > 0) & (risks <= 1), risks, safest)
    # The margin covers the rounding of this mean, and that of a draw with 53 bits.
    margin = (len(risks) + 4) ** 2 * 2.0**-52 * played.max()
    cost = xp.clip((weights * played).sum() / weights.sum() + margin, safest, played.max())
    keep = (budget - safest) / xp.where(cost > safest, cost - safest, 1.0) * ROUND_DOWN
    return xp.where(cost <= budget, 1.0, keep), xp.minimum(cost, budget)


def budget_features(budget: Any, time_left: Any, xp: Any = np) -> Any:
    """The budget; its logarithm, from 0 at 1e-6 to 1 at 1; and the share of the horizon left."""
    return xp.stack([budget, 1 + xp.log10(xp.maximum(budget, 1e-6)) / 6, time_left]).clip(0, 1)


@dataclass
class _Account:
    """One budget during an episode."""

    table: BudgetTable
    own: np.ndarray
    node: int = -1
    budget: float = 1.0
    cost: float | None = None  # what a projection has committed to
    spent: bool = False  # the episode has been unsafe, or has left the known states


class BudgetStepper(Stepper):
    """Steps a saved probabilistic shield. Agents without a budget may play any action.

    Attributes:
        fallbacks: The steps so far, over all episodes, on which the fallback action was forced.
    """

    def __init__(self, saved: SavedShield) -> None:
        self.budgets = budgets = Budgets.from_saved(saved)
        self._index = {tuple(state): i for i, state in enumerate(budgets.states.tolist())}
        self._accounts = [_Account(table, budgets.own_actions(table)) for table in budgets.tables]
        self._steps = self.fallbacks = 0
        self._exists = np.arange(max(budgets.action_counts)) < np.c_[list(budgets.action_counts)]
        self.central = any(len(table.agents) > 1 for table in budgets.tables)
        self.feature_count, self.fields = FEATURE_COUNT, budgets.states.shape[1]

    def start(self, state: Vector) -> None:
        self._steps = self.budgets.horizon or 1
        for account in self._accounts:
            account.budget, account.cost, account.spent = self.budgets.bound, None, False
            value = self._enter(account, 0, state)
            if value > account.budget and account.node >= 0:
                raise ShieldError(
                    f"The episode starts in {state}, whose least risk is {value:.7g}: "
                    f"above the bound {account.budget:g}."
                )
            account.budget = max(account.budget, value)

    def _enter(self, account: _Account, monitor: int, state: Vector) -> float:
        account.node = account.table.node(monitor, self._index.get(state, -1))
        if account.node < 0 and not account.spent and self.budgets.fallback is None:
            raise ShieldError(
                f"The shield's model did not foresee the state {state}, so the guarantee is void. "
                "Was the shield built for other rules or parameters?"
            )
        account.spent |= account.table.unsafe(account.node)
        return 1.0 if account.spent else account.table.value(account.node, self._steps)

    def _risks(self, account: _Account) -> np.ndarray:
        if account.node < 0:
            return np.full(len(account.own), np.inf)
        return account.table.risks[max(self._steps - 1, 0), account.node]

    def _offered(self, account: _Account) -> np.ndarray:
        return self._risks(account) <= 1

    def _mask(self, account: _Account) -> np.ndarray:
        """bool [the table's actions]."""
        risks, fallback = self._risks(account), self.budgets.fallback
        if risks.min() > 1 and fallback is not None:
            return (account.own == [fallback[agent] for agent in account.table.agents]).all(axis=1)
        if account.spent:
            return risks == risks.min()
        return risks <= (1.0 if self.budgets.mode == "projection" else account.budget)

    def allowed(self) -> np.ndarray:
        masks = self._exists.copy()
        for account in self._accounts:
            agents = list(account.table.agents)
            masks[agents] = False
            masks[agents, account.own[self._mask(account)]] = True
        return masks

    def allowed_joint(self) -> np.ndarray:
        counts = self.budgets.action_counts
        joint = np.indices(counts).reshape(len(counts), -1)
        masks = [self._mask(account)[self._action(account, joint)] for account in self._accounts]
        return np.logical_and.reduce(masks)

    def _action(self, account: _Account, joint: Any) -> Any:
        agents, counts = account.table.agents, self.budgets.action_counts
        return np.ravel_multi_index([joint[i] for i in agents], [counts[i] for i in agents])

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        executed = np.array(proposed)
        for account in self._accounts:
            agents, action = list(account.table.agents), self._action(account, proposed)
            mask, risks = self._mask(account), self._risks(account)
            if self.budgets.mode == "projection" and not account.spent:
                weights = 1.0 * (np.arange(len(mask)) == action)
                if policy is not None:
                    weights = policy[agents, account.own].prod(axis=1)
                keep, cost = projection(risks, weights, account.budget)
                account.cost = float(cost)
                if not (mask[action] and weights[action] > 0 and 1.0 - rng.random() <= keep):
                    action = risks.argmin()
            elif not mask[action]:
                action = draw_allowed(mask, rng)
            executed[agents] = account.own[action]
        return tuple(executed.tolist())

    def advance(self, executed: Vector, state: Vector) -> None:
        if not self._steps:
            raise ShieldError(f"The episode outlasts the horizon of {self.budgets.horizon} steps.")
        lost = any(not self._offered(account).any() for account in self._accounts)
        self.fallbacks += lost and self.budgets.fallback is not None
        costs = [
            self._risks(account)[self._action(account, executed)]
            if account.cost is None
            else account.cost
            for account in self._accounts
        ]
        layer = self._steps - 1
        self._steps -= self.budgets.horizon is not None
        for account, cost in zip(self._accounts, costs, strict=True):
            table, taken = account.table, (layer, account.node, self._action(account, executed))
            if cost > account.budget and not account.spent:
                raise ShieldError(f"The actions {executed} cost more than the remaining budget.")
            monitor = account.table.nodes.item(account.node, 1) if account.node >= 0 else 0
            value = self._enter(account, monitor, state)
            drawn, account.cost, budget = account.cost is not None, None, account.budget
            if account.spent or budget == 1:
                account.budget = 1.0
            elif table.level_costs is None:
                account.budget = float(next_budget(budget, cost, value))
            else:
                risk = table.risks[taken]
                budget = float(next_budget(budget, cost, risk)) if drawn else budget
                prices = [max(c, risk) for c in (0, *table.level_costs[taken], 1)]
                gifts = [max(b, value) for b in (0, *table.level_budgets[layer, account.node], 1)]
                i = max(i for i, price in enumerate(prices[:-1]) if price <= budget)
                gap, unit = prices[i + 1] - prices[i], 1.0
                while unit * gap > budget / (4 * max(self.budgets.horizon, 20)):
                    unit /= 2
                share = (budget - prices[i]) / gap // unit * unit
                mixed = gifts[i] + share * (gifts[i + 1] - gifts[i])
                account.budget = max(gifts[i], mixed * ROUND_DOWN)

    def features(self) -> np.ndarray:
        features = np.zeros((len(self._exists), FEATURE_COUNT), np.float32)
        for account in self._accounts:
            features[list(account.table.agents)] = budget_features(
                account.budget, self._steps / (self.budgets.horizon or 1)
            )
        return features


class ViewStepper(Stepper):
    """An agent that is in no view may take any of its actions, legal or not."""

    def __init__(self, saved: SavedShield) -> None:
        self._views = SavedViews.read(saved)
        self.fields = self._views.projection.fields
        self._nodes = np.full(len(self._views.names), LOST, np.int32)

    def start(self, state: Vector) -> None:
        self._enter(self._views.start(self._vector(state)), f"the start state {state}")

    def allowed(self) -> np.ndarray:
        if self._nodes.min() == LOST:
            raise ShieldError("The shield has no masks outside an episode that its views foresee.")
        masks: np.ndarray = self._views.masks(self._nodes)
        if self._ended() is not None:
            # As in a terminal state, action 0 stands for no action at all.
            masks[:] = np.arange(masks.shape[1]) == 0
        elif not masks.any(axis=1).all():
            raise ShieldError("The views leave an agent no action. Run `shieldwall check` on it.")
        return masks

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        if (name := self._ended()) is not None:
            raise ShieldError(
                f"The episode has ended in the view {name!r}, so no action is known to be safe. "
                "If the game goes on from here, that view does not cover it."
            )
        return super().act(proposed, policy, rng)

    def _ended(self) -> str | None:
        """The name of a view that has ended."""
        places = zip(self._views.names, self._views.tables, self._nodes.tolist(), strict=True)
        return next((name for name, table, n in places if n != LOST and not table.playing[n]), None)

    def advance(self, executed: Vector, state: Vector) -> None:
        nodes = self._views.advance(self._nodes, np.array(executed, np.int32), self._vector(state))
        self._enter(nodes, f"the step by the actions {executed} to the state {state}")

    def _vector(self, state: Vector) -> np.ndarray:
        fields = self._views.projection.fields
        if len(state) != fields or not all(-(2**31) <= number < 2**31 for number in state):
            self._nodes[:] = LOST
            raise ShieldError(f"The shield reads states of {fields} 32-bit numbers, not {state}.")
        return np.array(state, np.int32)

    def _enter(self, nodes: np.ndarray, what: str) -> None:
        self._nodes = nodes
        if nodes.min() == LOST:
            raise ShieldError(
                f"The view {self._views.names[nodes.argmin()]!r} did not foresee {what}, so the "
                "guarantee is void. Was the shield built for other rules or parameters?"
            )


ORACLES = {"table": TableStepper, "budget": BudgetStepper, "views": ViewStepper}
