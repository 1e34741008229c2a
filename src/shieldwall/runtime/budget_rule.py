"""The stepping rule of probabilistic shields.

Each episode starts with the bound as its budget r. A level gives each next node a budget, and costs
at least their expectation. The lowest gives each its least risk, and the highest gives each 1. A
step buys the mixture of two neighbouring levels that r can pay for. So the budget's expectation
never grows, and as it is 1 at a violation, one has a chance of at most the bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from shieldwall.runtime.actions import Vector, joint_actions
from shieldwall.runtime.arrays import NUMPY, Arrays, uniform64
from shieldwall.runtime.budget import Budgets, BudgetTable, budget_misfit
from shieldwall.runtime.layout import Layout, Reading
from shieldwall.runtime.lookup import Lookup
from shieldwall.runtime.saved import SavedShield

# Scaling by this undoes more than the seven roundings of any formula below could gain.
ROUND_DOWN = 1.0 - 2.0**-49
_UNCOMMITTED = -1.0


class Account(NamedTuple):
    """One budget during an episode. `budget` and `cost` are float64, as `xp.store` holds them."""

    monitor: Any
    node: Any  # -1 in an unknown state
    budget: Any
    cost: Any  # what a projection has committed to, or `_UNCOMMITTED`
    spent: Any  # the episode has been unsafe, or has left the known states


class Purchase(NamedTuple):
    """All that a budget keeps of a step, before it sees where that leads."""

    monitor: Any
    spent: Any
    level: Any
    share: Any  # float64: how far it is on the way to the next level


class Memory(NamedTuple):
    accounts: tuple[Account, ...]
    available: Any
    steps_left: Any  # always 1 without a horizon
    fallbacks: Any  # steps of this episode on which the fallback action was forced
    failed: Any


@dataclass(frozen=True, eq=False)
class _Table:
    """A `BudgetTable` with one more node, the last, which stands for all unknown ones."""

    letter: Any
    transitions: Any
    node_of: Any
    risks: Any
    level_budgets: Any
    level_costs: Any
    agents: Vector
    counts: Vector

    @classmethod
    def of(cls, table: BudgetTable, action_counts: Vector) -> Self:
        def padded(array: np.ndarray | None, value: float) -> np.ndarray | None:
            if array is None:
                return None
            ends = [(0, int(axis == 1)) for axis in range(array.ndim)]
            return np.pad(array, ends, constant_values=value)

        return cls(
            table.letter.astype(np.int32),
            table.transitions.astype(np.int32),
            table.node_of,
            padded(table.risks, np.inf),
            padded(table.level_budgets, 1.0),
            padded(table.level_costs, 1.0),
            table.agents,
            tuple(action_counts[agent] for agent in table.agents),
        )

    @cached_property
    def own(self) -> np.ndarray:
        """int32 [actions, its agents]."""
        return joint_actions(self.counts)

    def action(self, joint: Any) -> Any:
        """Its agents' part of joint actions [..., agents], as one number."""
        number = 0
        for agent, count in zip(self.agents, self.counts, strict=True):
            number = number * count + joint[..., agent]
        return number

    def row(self, node: Any, steps_left: Any, xp: Arrays) -> Any:
        return self.risks[xp.maximum(steps_left - 1, 0), node]


@dataclass(frozen=True, eq=False, kw_only=True)
class BudgetLayout(Layout):
    """Keeps each budget's chance of a violation within `bound`, as a mask or as a projection.

    After a violation the bound has nothing left to protect, so only the safest actions are allowed.
    """

    checker = "shieldwall.check.budget:check_budget"
    strict = True

    states: Lookup
    tables: tuple[_Table, ...]
    bound: Any
    horizon: int | None
    fallback: Vector | None

    @classmethod
    def read(cls, saved: SavedShield) -> Self:
        budgets = Budgets.from_saved(saved)
        tables = tuple(_Table.of(table, budgets.action_counts) for table in budgets.tables)
        return cls(
            action_counts=budgets.action_counts,
            fields=budgets.states.shape[1],
            feature_count=3,
            central=any(len(table.agents) > 1 for table in tables),
            certain=budgets.bound == 0 and budgets.fallback is None,
            # A learner that bootstrapped at the time limit would value leftover budget, and hoard.
            timed=budgets.horizon is not None,
            continuous=True,
            projects=budgets.mode == "projection",
            states=Lookup.of(budgets.states),
            tables=tables,
            bound=np.array(budgets.bound),
            horizon=budgets.horizon,
            fallback=budgets.fallback,
        )

    @classmethod
    def library(cls, shields: Sequence[SavedShield], observed: bool) -> Layout:
        """Agents observe their budgets in any case."""
        return cls.read(shields[0]) if len(shields) == 1 else super().library(shields, observed)

    @classmethod
    def misfit(cls, saved: SavedShield) -> str | None:
        return budget_misfit(saved)

    def start(self, reading: Reading, profile: Any, xp: Arrays) -> Memory:
        number, steps = xp.find(self.states, reading.state), xp.int32(self.horizon or 1)
        zero, failed = xp.int32(0), xp.zeros((), bool)
        before, accounts = Purchase(zero, failed, zero, self.bound), []
        for table in self.tables:
            account, value, unforeseen = self._enter(table, before, number, steps, xp)
            with xp.wide():
                short = xp.load(value) > xp.load(self.bound)
            failed = failed | unforeseen | (short & (account.node >= 0))
            accounts.append(account._replace(budget=xp.where(short, value, self.bound)))
        return Memory(tuple(accounts), reading.available, steps, zero, failed)

    def advance(self, memory: Memory, executed: Any, reading: Reading, xp: Arrays) -> Memory:
        purchases, overdrawn = self.buy(memory, executed, xp)
        after = self.deliver(purchases, memory.steps_left, reading, xp)
        lost = xp.zeros((), bool)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            row = table.row(account.node, memory.steps_left, xp)
            with xp.wide():
                lost = lost | (xp.load(row).min() > 1)
        return after._replace(
            fallbacks=memory.fallbacks + (lost & (self.fallback is not None)),
            failed=memory.failed | overdrawn | after.failed,
        )

    def buy(self, memory: Memory, executed: Any, xp: Arrays) -> tuple[tuple[Purchase, ...], Any]:
        """The first half of `advance`, and whether the actions cost more than a budget holds."""
        purchases, overdrawn = [], xp.zeros((), bool)
        # Coarse shares leave few enough budgets to evaluate a policy exactly.
        waste = 1 / (4 * max(self.horizon or 2**20, 20))
        for table, account in zip(self.tables, memory.accounts, strict=True):
            left = xp.maximum(memory.steps_left - 1, 0)
            at = left, account.node, table.action(xp.asarray(executed))
            taken = table.risks[at]
            costs = None if table.level_costs is None else table.level_costs[at]
            with xp.wide():
                budget, committed, risk = map(xp.load, (account.budget, account.cost, taken))
                drawn = committed != _UNCOMMITTED
                cost = xp.where(drawn, committed, risk)
                overdrawn = overdrawn | ((cost > budget) & ~account.spent)
                cost = xp.minimum(cost, budget)
                if costs is None:
                    level, share = afford(budget, _levels(cost, None, xp), xp)
                else:
                    if self.projects:  # the cost was a mean over actions, which share what is left
                        own = next_budget(budget, cost, xp.minimum(risk, 1.0), xp)
                        budget, cost = xp.where(drawn, own, budget), xp.where(drawn, risk, cost)
                    costs = _levels(xp.minimum(cost, 1.0), costs, xp)
                    level, share = afford(budget, costs, xp, waste)
                level = xp.where(account.spent, 0, level).astype(np.int32)
                share = xp.store(xp.where(account.spent, 0.0, share))
            purchases.append(Purchase(account.monitor, account.spent, level, share))
        return tuple(purchases), overdrawn

    def deliver(
        self, purchases: tuple[Purchase, ...], steps_left: Any, reading: Reading, xp: Arrays
    ) -> Memory:
        """The second half of `advance`. `steps_left` is that before the step."""
        number, steps = xp.find(self.states, reading.state), steps_left - self.timed
        accounts, failed = [], steps < 0
        for table, purchase in zip(self.tables, purchases, strict=True):
            account, value, unforeseen = self._enter(table, purchase, number, steps, xp)
            at = xp.maximum(steps_left - 1, 0), account.node
            stored = None if table.level_budgets is None else table.level_budgets[at]
            with xp.wide():
                budgets = _levels(xp.load(value), stored, xp)
                budget = xp.store(mixture(budgets, purchase.level, xp.load(purchase.share), xp))
            accounts.append(account._replace(budget=budget))
            failed = failed | unforeseen
        return Memory(tuple(accounts), reading.available, steps, xp.int32(0), failed)

    def _enter(
        self, table: _Table, before: Purchase, number: Any, steps_left: Any, xp: Arrays
    ) -> tuple[Account, Any, Any]:
        """The account in the state `number`, its least risk there, and whether that is an error."""
        monitor = table.transitions[xp.maximum(before.monitor, 0), table.letter[number]]
        node = xp.where(number < 0, -1, table.node_of[number, monitor + 1])
        row = table.row(node, steps_left, xp)
        with xp.wide():
            least = xp.load(row).min()
            spent = before.spent | (monitor < 0) | (least > 1)
            value = xp.store(xp.where(spent, 1.0, xp.where(steps_left > 0, least, 0.0)))
        unforeseen = (node < 0) & ~before.spent & (self.fallback is None)
        after = Account(xp.where(node < 0, 0, monitor), node, value, xp.store(_UNCOMMITTED), spent)
        return after, value, unforeseen

    def failed(self, memory: Memory, xp: Arrays) -> Any:
        return memory.failed

    def _mask(self, table: _Table, account: Account, memory: Memory, xp: Arrays) -> Any:
        """bool [the table's actions]."""
        row = table.row(account.node, memory.steps_left, xp)
        with xp.wide():
            risks, limit = xp.load(row), 1.0 if self.projects else xp.load(account.budget)
            mask = risks <= xp.where(account.spent, risks.min(), limit)
            lost = risks.min() > 1
        available = memory.available[np.array(table.agents), table.own].all(axis=1)
        if self.fallback is not None:
            declared = (table.own == np.take(self.fallback, table.agents)).all(axis=1)
            forced = np.arange(len(declared)) == (available * (1 + declared)).argmax()
            available = xp.where(lost, forced, available)
        return mask & available

    def allowed(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        masks = list(memory.available)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            mask = self._mask(table, account, memory, xp)
            for agent, own in zip(table.agents, table.own.T, strict=True):
                masks[agent] = (mask & (own == np.arange(len(masks[agent]))[:, None])).any(axis=1)
        return xp.stack(masks)

    def allowed_joint(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        joint = joint_actions(self.action_counts)
        allowed = super().allowed_joint(memory, reading, xp)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            allowed &= self._mask(table, account, memory, xp)[table.action(joint)]
        return allowed

    def act(
        self, memory: Memory, reading: Reading, proposed: Any, policy: Any, key: Any, xp: Arrays
    ) -> tuple[Any, Memory]:
        """A projection's bound needs `proposed` to be drawn from `policy` in float64."""
        # One call gives all draws. None is used twice: that would correlate the agents' actions.
        sizes = [memory.available.size, *(len(table.own) + 2 for table in self.tables)]
        rest, *noises = xp.split(xp.bits(key, sum(sizes)), np.cumsum(sizes)[:-1])
        chosen = xp.arange(memory.available.shape[1]) == xp.asarray(proposed)[:, None]
        executed, accounts = list(_keep_or_replace(chosen, memory.available, rest, xp)), []
        for table, account, words in zip(self.tables, memory.accounts, noises, strict=True):
            agents, mask = np.array(table.agents), self._mask(table, account, memory, xp)
            asked = chosen[agents, table.own].all(axis=1)
            action = _keep_or_replace(asked, mask, words[2:], xp)
            if self.projects:
                shares = asked[:, None] if policy is None else policy[agents, table.own]
                row = table.row(account.node, memory.steps_left, xp)
                moved, cost = _project(row, account.budget, mask & asked, shares, words[:2], xp)
                action = xp.where(account.spent, action, moved)
                account = account._replace(cost=xp.where(account.spent, account.cost, cost))
            for agent, own in zip(table.agents, xp.asarray(table.own)[action], strict=True):
                executed[agent] = own
            accounts.append(account)
        return xp.stack(executed), memory._replace(accounts=tuple(accounts))

    def executions(self, memory: Memory, policy: Any, xp: Arrays) -> tuple[Any, Memory]:
        """What `act` does to a `policy` within the masks, without drawing.

        That is the chance of each joint action, and the memory once committed to it.
        """
        joint, accounts = joint_actions(self.action_counts), []
        guarded = {agent for table in self.tables for agent in table.agents}
        others = [agent for agent in range(joint.shape[1]) if agent not in guarded]
        chance = policy[np.array(others, int), joint[:, others]].prod(axis=1)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            shares = policy[np.array(table.agents), table.own]
            own = shares.prod(axis=1)
            if self.projects:
                row = table.row(account.node, memory.steps_left, xp)
                with xp.wide():
                    risks, weights = xp.load(row), shares.astype(np.float64).prod(axis=1)
                    keep, cost = projection(risks, weights, xp.load(account.budget), xp)
                    kept = xp.where(risks <= 1, keep * weights, 0.0)
                    rest, kept = (weights - kept).sum().astype(np.float32), kept.astype(np.float32)
                    safest, cost = risks == risks.min(), xp.store(cost)
                moved = kept + rest * (np.arange(len(own)) == xp.argmax(safest))
                own = xp.where(account.spent, own, moved)
                account = account._replace(cost=xp.where(account.spent, account.cost, cost))
            chance = chance * own[table.action(joint)]
            accounts.append(account)
        return chance, memory._replace(accounts=tuple(accounts))

    def features(self, memory: Memory, xp: Arrays) -> Any:
        """The budget; its logarithm, from 0 at 1e-6 to 1 at 1; the share of the horizon left."""
        features = [xp.zeros(self.feature_count, np.float32)] * len(self.action_counts)
        time_left = (memory.steps_left / (self.horizon or 1)).astype(np.float32)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            with xp.wide():
                budget = xp.load(account.budget).astype(np.float32)
            logarithm = 1 + xp.log10(xp.maximum(budget, 1e-6)) / 6
            for agent in table.agents:
                features[agent] = xp.stack([budget, logarithm, time_left]).clip(0, 1)
        return xp.stack(features)

    def failure(self, before: Memory | None, after: Memory) -> str:
        if after.steps_left < 0:
            return f"The episode outlasts the horizon of {self.horizon} steps."
        if self.fallback is None and any(account.node < 0 for account in after.accounts):
            return (
                "The shield's model did not foresee that state, so the guarantee is void. "
                "Was the shield built for other rules or parameters?"
            )
        if before is None:
            least = max(account.budget for account in after.accounts)
            return f"The least risk there is {least:.7g}: above the bound {self.bound:g}."
        return "Those actions cost more than the remaining budget."

    def notes(self, memory: Memory) -> list[str]:
        notes = super().notes(memory)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            budget = np.array(account.budget).view(np.float64).item()
            for agent in table.agents:
                note = f"monitor {account.monitor}, budget {budget:.3g}"
                notes[agent] = "unsafe" if account.spent else note
        return notes


def afford(budget: Any, costs: Any, xp: Arrays = NUMPY, waste: float = 0.0) -> tuple[Any, Any]:
    """The highest level that `budget` pays for, and the share of the way to the next one.

    `costs` rise, from at most `budget` to 1. The share is rounded down to few binary digits, as far
    as that gives up less than the part `waste` of the budget.
    """
    level = xp.maximum((costs <= budget).sum() - 1, 0)
    low, high = costs[level], costs[xp.minimum(level + 1, len(costs) - 1)]
    gap = xp.where(high - low > 0, high - low, np.inf)
    share = xp.maximum(budget - low, 0) / gap
    if not waste:
        return level, share
    unit = _power_below(xp.clip(waste * budget / gap, 2.0**-1000, 1.0), xp)
    return level, xp.floor(share / unit) * unit


def mixture(budgets: Any, level: Any, share: Any, xp: Arrays = NUMPY) -> Any:
    """The budget at `share` of the way from `level` to the next, rounded down."""
    low, high = budgets[level], budgets[xp.minimum(level + 1, len(budgets) - 1)]
    return xp.maximum(low, (low + share * (high - low)) * ROUND_DOWN)


def next_budget(budget: Any, cost: Any, value: Any, xp: Arrays = NUMPY) -> Any:
    """The budget after a step of `cost` led to a node of risk `value`, with no level between."""
    level, share = afford(budget, _levels(cost, None, xp), xp)
    return mixture(_levels(value, None, xp), level, share, xp)


def _levels(lowest: Any, stored: Any, xp: Arrays) -> Any:
    """float64: `lowest`, the stored levels but none below that, and 1."""
    lowest = xp.asarray(lowest, np.float64)[None]
    between = [] if stored is None else [xp.maximum(xp.load(stored), lowest)]
    return xp.concatenate([lowest, *between, xp.ones_like(lowest)])


def _power_below(number: Any, xp: Arrays) -> Any:
    """The greatest power of two that is at most a positive float64."""
    return ((xp.asarray(number).view(np.int64) >> 52) << 52).view(np.float64)


def projection(risks: Any, weights: Any, budget: Any, xp: Arrays = NUMPY) -> tuple[Any, Any]:
    """The chance of keeping an action drawn by `weights`, and the cost of doing so.

    If it is not kept, or is not offered, the safest action is executed.
    """
    safest = xp.minimum(risks.min(), 1.0)
    played = xp.where((weights > 0) & (risks <= 1), risks, safest)
    # The margin covers the rounding of this mean, and that of a draw with 53 bits.
    margin = (len(risks) + 4) ** 2 * 2.0**-52 * played.max()
    cost = xp.clip((weights * played).sum() / weights.sum() + margin, safest, played.max())
    keep = (budget - safest) / xp.where(cost > safest, cost - safest, 1.0) * ROUND_DOWN
    return xp.where(cost <= budget, 1.0, keep), xp.minimum(cost, budget)


def _keep_or_replace(asked: Any, mask: Any, noise: Any, xp: Arrays) -> Any:
    """The action asked for if the mask allows it, or else one drawn evenly from the mask."""
    rank = xp.where(asked, 2**30, (noise >> 2).astype(np.int32).reshape(mask.shape))
    return xp.argmax(xp.where(mask, rank, -1), axis=-1)


def _project(
    row: Any, budget: Any, asked: Any, shares: Any, words: Any, xp: Arrays
) -> tuple[Any, Any]:
    """The action to execute and its cost. `shares` [actions, agents] multiply to the policy."""
    with xp.wide():
        risks, weights = xp.load(row), shares.astype(np.float64).prod(axis=1)
        safest = risks == risks.min()
        # A learner that has diverged gives NaN. Such a policy is no distribution at all.
        proper = (shares >= 0).all() & (weights.sum() > 0) & (weights.sum() < np.inf)
        weights = xp.where(proper, weights, safest.astype(np.float64))
        keep, cost = projection(risks, weights, xp.load(budget), xp)
        kept = asked & (weights > 0) & (uniform64(words) <= keep)
        cost = xp.store(cost)
    return xp.where(kept.any(), xp.argmax(kept), xp.argmax(safest)), cost
