"""The stepping rule of probabilistic shields.

Each episode starts with the bound as its budget r. A step commits to a cost m <= r, which bounds
the expected risk V of the next node, and the budget becomes V + (r - m) / (1 - m) * (1 - V). Its
expectation never grows, and it is 1 at a violation, so one has a chance of at most the bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from shieldwall.runtime.actions import Vector, joint_actions
from shieldwall.runtime.arrays import NUMPY, Arrays, uniform64
from shieldwall.runtime.budget import Budgets, budget_misfit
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
    agents: Vector
    counts: Vector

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

    states: Lookup
    tables: tuple[_Table, ...]
    bound: Any
    horizon: int | None
    fallback: Vector | None

    @classmethod
    def read(cls, saved: SavedShield) -> Self:
        budgets = Budgets.from_saved(saved)
        tables = tuple(
            _Table(
                table.letter.astype(np.int32),
                table.transitions.astype(np.int32),
                table.node_of,
                np.pad(table.risks, ((0, 0), (0, 1), (0, 0)), constant_values=np.inf),
                table.agents,
                tuple(budgets.action_counts[agent] for agent in table.agents),
            )
            for table in budgets.tables
        )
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
        before, accounts = Account(zero, zero, self.bound, xp.store(_UNCOMMITTED), failed), []
        for table in self.tables:
            account, value, unforeseen = self._enter(table, before, number, steps, xp)
            with xp.wide():
                short = xp.load(value) > xp.load(self.bound)
            failed = failed | unforeseen | (short & (account.node >= 0))
            accounts.append(account._replace(budget=xp.where(short, value, self.bound)))
        return Memory(tuple(accounts), reading.available, steps, zero, failed)

    def advance(self, memory: Memory, executed: Any, reading: Reading, xp: Arrays) -> Memory:
        number, steps = xp.find(self.states, reading.state), memory.steps_left - self.timed
        accounts, failed, lost = [], memory.failed | (steps < 0), xp.zeros((), bool)
        for table, before in zip(self.tables, memory.accounts, strict=True):
            account, value, unforeseen = self._enter(table, before, number, steps, xp)
            row = table.row(before.node, memory.steps_left, xp)
            taken = row[table.action(xp.asarray(executed))]
            with xp.wide():
                budget, committed = xp.load(before.budget), xp.load(before.cost)
                cost = xp.where(committed == _UNCOMMITTED, xp.load(taken), committed)
                overdrawn = cost > budget
                budget = xp.store(next_budget(budget, xp.minimum(cost, budget), xp.load(value), xp))
                lost = lost | (xp.load(row).min() > 1)
            failed = failed | unforeseen | (overdrawn & ~before.spent)
            accounts.append(account._replace(budget=budget, cost=xp.store(_UNCOMMITTED)))
        fallbacks = memory.fallbacks + (lost & (self.fallback is not None))
        return Memory(tuple(accounts), reading.available, steps, fallbacks, failed)

    def _enter(
        self, table: _Table, before: Account, number: Any, steps_left: Any, xp: Arrays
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
        after = before._replace(monitor=xp.where(node < 0, 0, monitor), node=node, spent=spent)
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


def next_budget(budget: Any, cost: Any, value: Any, xp: Arrays = NUMPY) -> Any:
    """The budget after a step of `cost` led to a node of risk `value`, rounded down."""
    spare = (budget - cost) / xp.where(cost < 1, 1 - cost, 1.0)
    return xp.where(budget < 1, xp.maximum(value, (value + spare * (1 - value)) * ROUND_DOWN), 1.0)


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
