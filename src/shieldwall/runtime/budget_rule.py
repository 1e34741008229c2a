"""The stepping rule of probabilistic shields.

Each episode starts with the bound as its budget r. A level gives each next node a budget, and costs
at least their expectation. The lowest gives each its least risk, and the highest gives each 1. A
step buys the mixture of two neighbouring levels that r can pay for. So the budget's expectation
never grows, and as it is 1 at a violation, one has a chance of at most the bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import accumulate
from operator import and_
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
_ZERO, _ONE = np.zeros(1), np.ones(1)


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
    least: Any  # float64 [layers, nodes]: the least of the risks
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
            padded(table.risks.min(axis=2), np.inf),
            padded(table.level_budgets, 1.0),
            padded(table.level_costs, 1.0),
            table.agents,
            tuple(action_counts[agent] for agent in table.agents),
        )

    @cached_property
    def own(self) -> np.ndarray:
        """int32 [actions, its agents]."""
        return joint_actions(self.counts)

    @cached_property
    def parts(self) -> tuple[tuple[int, np.ndarray], ...]:
        """Each of its agents, and what that does in each action."""
        return tuple(zip(self.agents, self.own.T.astype(np.intp), strict=True))

    def action(self, joint: Any) -> Any:
        """Its agents' part of joint actions [agents, ...], as one number."""
        number = 0
        for agent, count in zip(self.agents, self.counts, strict=True):
            number = number * count + joint[agent]
        return number

    def within(self, masks: Any) -> Any:
        """bool [actions]: those in which all its agents keep to masks [agents, actions]."""
        return reduce(and_, [masks[agent][own] for agent, own in self.parts])

    def row(self, node: Any, steps_left: Any, xp: Arrays) -> Any:
        return self.risks[xp.scalars.maximum(steps_left - 1, 0), node]

    def least_risk(self, node: Any, steps_left: Any, one: Arrays) -> Any:
        return one.entry(self.least, (one.maximum(steps_left - 1, 0), node))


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
            resumes=budgets.fallback is None,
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
        one = xp.scalars
        number, steps = one.find(self.states, reading.state), one.int32(self.horizon or 1)
        zero, failed, bound = one.int32(0), one.bool_(False), one.entry(self.bound, ())
        before, accounts = Purchase(zero, failed, zero, bound), []
        for table in self.tables:
            account, unforeseen = self._enter(table, before, number, steps, one)
            with xp.wide():
                short = xp.load(account.budget) > xp.load(bound)
            failed = failed | unforeseen | (short & (account.node >= 0))
            accounts.append(account._replace(budget=one.where(short, account.budget, bound)))
        return Memory(tuple(accounts), reading.available, steps, zero, failed)

    def advance(self, memory: Memory, executed: Any, reading: Reading, xp: Arrays) -> Memory:
        purchases, overdrawn = self.buy(memory, executed, xp)
        after, lost = self.deliver(purchases, memory.steps_left, reading, xp), False
        if self.fallback is not None:
            for table, account in zip(self.tables, memory.accounts, strict=True):
                least = table.least_risk(account.node, memory.steps_left, xp.scalars)
                with xp.wide():
                    lost = lost | (xp.load(least) > 1)
        return Memory(*after[:3], memory.fallbacks + lost, memory.failed | overdrawn | after.failed)

    def buy(self, memory: Memory, executed: Any, xp: Arrays) -> tuple[tuple[Purchase, ...], Any]:
        """The first half of `advance`, and whether the actions cost more than a budget holds."""
        one = xp.scalars
        purchases, overdrawn, left = [], one.bool_(False), one.maximum(memory.steps_left - 1, 0)
        # Coarse shares leave few enough budgets to evaluate a policy exactly.
        waste = 1 / (4 * max(self.horizon or 2**20, 20))
        for table, account in zip(self.tables, memory.accounts, strict=True):
            at = left, account.node, table.action(xp.asarray(executed))
            taken = one.entry(table.risks, at)
            costs = None if table.level_costs is None else table.level_costs[at]
            with xp.wide():
                budget, committed, risk = map(xp.load, (account.budget, account.cost, taken))
                drawn = committed != _UNCOMMITTED
                cost = one.where(drawn, committed, risk)
                overdrawn = overdrawn | ((cost > budget) & one.logical_not(account.spent))
                cost = one.minimum(cost, budget)
                if costs is None:
                    level, share = afford(budget, _levels(cost, None, xp), xp)
                else:
                    if self.projects:  # the cost was a mean over actions, which share what is left
                        own = next_budget(budget, cost, one.minimum(risk, 1.0), one)
                        budget, cost = one.where(drawn, own, budget), one.where(drawn, risk, cost)
                    costs = _levels(one.minimum(cost, 1.0), costs, xp)
                    level, share = afford(budget, costs, xp, waste)
                level = one.int32(one.where(account.spent, 0, level))
                share = one.store(one.where(account.spent, 0.0, share))
            purchases.append(Purchase(account.monitor, account.spent, level, share))
        return tuple(purchases), overdrawn

    def deliver(
        self, purchases: tuple[Purchase, ...], steps_left: Any, reading: Reading, xp: Arrays
    ) -> Memory:
        """The second half of `advance`. `steps_left` is that before the step."""
        one = xp.scalars
        number, steps = one.find(self.states, reading.state), steps_left - self.timed
        accounts, failed = [], steps < 0
        for table, purchase in zip(self.tables, purchases, strict=True):
            account, unforeseen = self._enter(table, purchase, number, steps, one)
            at = one.maximum(steps_left - 1, 0), account.node
            stored = None if table.level_budgets is None else table.level_budgets[at]
            with xp.wide():
                budgets = _levels(xp.load(account.budget), stored, xp)
                budget = one.store(mixture(budgets, purchase.level, xp.load(purchase.share), xp))
            accounts.append(Account(*account[:2], budget, *account[3:]))
            failed = failed | unforeseen
        return Memory(tuple(accounts), reading.available, steps, one.int32(0), failed)

    def _enter(
        self, table: _Table, before: Purchase, number: Any, steps_left: Any, one: Arrays
    ) -> tuple[Account, Any]:
        """The account in the state `number`, holding its least risk; and if that is an error."""
        letter = one.entry(table.letter, (number,))
        monitor = one.entry(table.transitions, (one.maximum(before.monitor, 0), letter))
        node = one.where(number < 0, -1, one.entry(table.node_of, (number, monitor + 1)))
        stored = table.least_risk(node, steps_left, one)
        with one.wide():
            least = one.load(stored)
            spent = before.spent | (monitor < 0) | (least > 1)
            value = one.store(one.where(spent, 1.0, one.where(steps_left > 0, least, 0.0)))
        unforeseen = (node < 0) & one.logical_not(before.spent) & (self.fallback is None)
        monitor = one.where(node < 0, 0, monitor)
        return Account(monitor, node, value, one.store(_UNCOMMITTED), spent), unforeseen

    def failed(self, memory: Memory, xp: Arrays) -> Any:
        return memory.failed

    def _mask(self, table: _Table, account: Account, memory: Memory, xp: Arrays) -> Any:
        """bool [the table's actions]."""
        row = table.row(account.node, memory.steps_left, xp)
        stored = table.least_risk(account.node, memory.steps_left, xp.scalars)
        with xp.wide():
            least, limit = xp.load(stored), 1.0 if self.projects else xp.load(account.budget)
            mask, lost = xp.load(row) <= xp.scalars.where(account.spent, least, limit), least > 1
        available = table.within(memory.available)
        if self.fallback is not None and xp.possible(lost):
            declared = (table.own == np.take(self.fallback, table.agents)).all(axis=1)
            forced = np.arange(len(declared)) == (available * (1 + declared)).argmax()
            available = xp.where(lost, forced, available)
        return mask & available

    def allowed(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        masks, width = {}, memory.available.shape[1]
        for table, account in zip(self.tables, memory.accounts, strict=True):
            mask = self._mask(table, account, memory, xp)
            for agent, own in table.parts:
                alone = table.counts == (width,)
                masks[agent] = mask if alone else (mask & (own == _column(width))).any(axis=1)
        agents = range(len(self.action_counts))
        return xp.stack([masks[i] if i in masks else memory.available[i] for i in agents])

    def allowed_joint(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        joint = joint_actions(self.action_counts).T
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
        *cuts, total = accumulate(sizes)
        rest, *noises = xp.split(xp.bits(key, total), cuts)
        chosen = (_column(memory.available.shape[1]) == xp.asarray(proposed)).T
        executed = list(_keep_or_replace(chosen, memory.available, rest, xp))
        one, accounts = xp.scalars, []
        for table, account, words in zip(self.tables, memory.accounts, noises, strict=True):
            asked, mask, action = table.within(chosen), self._mask(table, account, memory, xp), 0
            if not self.projects or xp.possible(account.spent):
                action = _keep_or_replace(asked, mask, words[2:], xp)
            if self.projects:
                shares = (
                    asked[:, None] if policy is None else policy[np.array(table.agents), table.own]
                )
                row = table.row(account.node, memory.steps_left, xp)
                moved, cost = _project(row, account.budget, mask & asked, shares, words[:2], xp)
                action = one.where(account.spent, action, moved)
                account = account._replace(cost=one.where(account.spent, account.cost, cost))
            for agent, own in table.parts:
                executed[agent] = xp.asarray(own, np.int32)[action]
            accounts.append(account)
        return xp.stack(executed), Memory(tuple(accounts), *memory[1:])

    @property
    def redraws(self) -> bool:
        return not self.projects and not self.central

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
            chance = chance * own[table.action(joint.T)]
            accounts.append(account)
        return chance, memory._replace(accounts=tuple(accounts))

    def features(self, memory: Memory, xp: Arrays) -> Any:
        """The budget; its logarithm, from 0 at 1e-6 to 1 at 1; the share of the horizon left."""
        features = [xp.zeros(self.feature_count, np.float32)] * len(self.action_counts)
        time_left = xp.float32(memory.steps_left / (self.horizon or 1))
        for table, account in zip(self.tables, memory.accounts, strict=True):
            with xp.wide():
                budget = xp.float32(xp.load(account.budget))
            logarithm = 1 + xp.log10(xp.maximum(budget, 1e-6)) / 6
            own = xp.minimum(xp.maximum(xp.stack([budget, logarithm, time_left]), 0), 1)
            for agent in table.agents:
                features[agent] = own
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
    one = xp.scalars
    level = one.maximum(xp.count_nonzero(costs <= budget) - 1, 0)
    low, high = _neighbours(costs, level, one)
    gap = one.where(high - low > 0, high - low, np.inf)
    share = one.maximum(budget - low, 0.0) / gap
    if not waste:
        return level, share
    unit = _power_below(one.minimum(one.maximum(waste * budget / gap, 2.0**-1000), 1.0), xp)
    return level, xp.floor(share / unit) * unit


def mixture(budgets: Any, level: Any, share: Any, xp: Arrays = NUMPY) -> Any:
    """The budget at `share` of the way from `level` to the next, rounded down."""
    low, high = _neighbours(budgets, level, xp.scalars)
    return xp.scalars.maximum(low, (low + share * (high - low)) * ROUND_DOWN)


def _neighbours(levels: Any, level: Any, one: Arrays) -> tuple[Any, Any]:
    return one.entry(levels, (level,)), one.entry(
        levels, (one.minimum(level + 1, len(levels) - 1),)
    )


def next_budget(budget: Any, cost: Any, value: Any, xp: Arrays = NUMPY) -> Any:
    """The budget after a step of `cost` led to a node of risk `value`, with no level between."""
    share = (budget - cost) / xp.where(cost < 1, 1 - cost, 1.0)
    return xp.where(budget < 1, xp.maximum(value, (value + share * (1 - value)) * ROUND_DOWN), 1.0)


def _levels(lowest: Any, stored: Any, xp: Arrays) -> Any:
    """float64: `lowest`, the stored levels but none below that, and 1."""
    between = [] if stored is None else [xp.load(stored)]
    return xp.maximum(xp.concatenate([_ZERO, *between, _ONE]), lowest)


@cache
def _column(size: int) -> np.ndarray:
    return np.arange(size)[:, None]


def _power_below(number: Any, xp: Arrays) -> Any:
    """The greatest power of two that is at most a positive float64."""
    return ((xp.asarray(number).view(np.int64) >> 52) << 52).view(np.float64)


def projection(risks: Any, weights: Any, budget: Any, xp: Arrays = NUMPY) -> tuple[Any, Any]:
    """The chance of keeping an action drawn by `weights`, and the cost of doing so.

    If it is not kept, or is not offered, the safest action is executed.
    """
    one = xp.scalars
    safest = one.minimum(xp.min(risks), 1.0)
    played = xp.where((weights > 0) & (risks <= 1), risks, safest)
    # The margin covers the rounding of this mean, and that of a draw with 53 bits.
    worst = xp.max(played)
    margin = (len(risks) + 4) ** 2 * 2.0**-52 * worst
    cost = (weights * played).sum() / weights.sum() + margin
    cost = one.minimum(one.maximum(cost, safest), worst)
    keep = (budget - safest) / one.where(cost > safest, cost - safest, 1.0) * ROUND_DOWN
    return one.where(cost <= budget, 1.0, keep), one.minimum(cost, budget)


def _keep_or_replace(asked: Any, mask: Any, noise: Any, xp: Arrays) -> Any:
    """The action asked for if the mask allows it, or else one drawn evenly from the mask."""
    if not xp.possible(xp.count_nonzero(asked & mask) < mask.size // mask.shape[-1]):
        return asked.argmax(axis=-1)
    rank = xp.where(asked, 2**30, (noise >> 2).astype(np.int32).reshape(mask.shape))
    return xp.where(mask, rank, -1).argmax(axis=-1)


def _project(
    row: Any, budget: Any, asked: Any, shares: Any, words: Any, xp: Arrays
) -> tuple[Any, Any]:
    """The action to execute and its cost. `shares` [actions, agents] multiply to the policy."""
    one = xp.scalars
    with xp.wide():
        risks, weights = xp.load(row), shares.astype(np.float64).prod(axis=1)
        safest, total = risks == xp.min(risks), weights.sum()
        # A learner that has diverged gives NaN. Such a policy is no distribution at all.
        proper = (xp.min(shares.ravel()) >= 0) & (total > 0) & (total < np.inf)
        weights = one.where(proper, weights, safest.astype(np.float64))
        keep, cost = projection(risks, weights, xp.load(budget), xp)
        kept = asked & (weights > 0)
        if xp.possible(keep < 1):
            kept &= uniform64(words) <= keep
        cost = one.store(cost)
    return one.where(xp.count_nonzero(kept) > 0, kept.argmax(), safest.argmax()), cost
