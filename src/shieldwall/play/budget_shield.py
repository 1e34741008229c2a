"""The budget-carrying shield, for compiled code. `runtime/budget.py` has its arithmetic.

JAX rounds float64 arguments to float32 unless the whole program is in 64-bit mode. So risks and
budgets travel as pairs of 32-bit words, and become floats only inside a scoped 64-bit mode.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt

from shieldwall.game.draw import uniform64
from shieldwall.game.game import Game, flatten
from shieldwall.game.joint_graph import joint_actions
from shieldwall.logic.monitor import REJECT
from shieldwall.play.shield import Shield
from shieldwall.runtime.budget import (
    FEATURE_COUNT,
    Budgets,
    BudgetTable,
    budget_features,
    next_budget,
    projection,
)
from shieldwall.runtime.lookup import Lookup

_UNCOMMITTED = -1.0


class Account(NamedTuple):
    """One budget during an episode."""

    monitor: Int[Array, ""]
    node: Int[Array, ""]  # -1 in an unknown state
    budget: UInt[Array, " 2"]
    cost: UInt[Array, " 2"]  # what a projection has committed to, or `_UNCOMMITTED`
    spent: Bool[Array, ""]  # the episode has been unsafe, or has left the known states


class Memory(NamedTuple):
    accounts: tuple[Account, ...]
    available: Bool[Array, "agents actions"]
    steps_left: Int[Array, ""]  # always 1 without a horizon
    fallbacks: Int[Array, ""]  # steps of this episode on which the fallback action was forced
    failed: Bool[Array, ""]


class _Table(eqx.Module):
    """A `BudgetTable` on the device. One more node, the last, stands for all unknown ones."""

    letter: Int[Array, " states"]
    transitions: Int[Array, "monitor_states letters"]
    node_of: Int[Array, "states monitor_states"]
    risks: UInt[Array, "layers nodes actions 2"]
    agents: tuple[int, ...] = eqx.field(static=True)
    counts: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, table: BudgetTable, action_counts: tuple[int, ...]) -> "_Table":
        risks = np.pad(table.risks, ((0, 0), (0, 1), (0, 0)), constant_values=np.inf)
        return cls(
            jnp.asarray(table.letter, jnp.int32),
            jnp.asarray(table.transitions, jnp.int32),
            jnp.asarray(table.node_of),
            jnp.asarray(_words(risks)),
            table.agents,
            tuple(action_counts[agent] for agent in table.agents),
        )

    @property
    def own(self) -> np.ndarray:
        """int32 [actions, its agents]."""
        return joint_actions(self.counts)

    def action(self, joint: Any) -> Any:
        """Its agents' part of joint actions [..., agents], as one number."""
        number = 0
        for agent, count in zip(self.agents, self.counts, strict=True):
            number = number * count + joint[..., agent]
        return number

    def row(self, node: Array, steps_left: Array) -> UInt[Array, "actions 2"]:
        return self.risks[jnp.maximum(steps_left - 1, 0), node]


class BudgetShield(Shield):
    """Keeps each budget's chance of a violation within `bound`, as a mask or as a projection.

    After a violation the bound has nothing left to protect, so only the safest actions are allowed.
    """

    states: Lookup
    tables: tuple[_Table, ...]
    bound: UInt[Array, " 2"]
    horizon: int | None = eqx.field(static=True)
    mode: str = eqx.field(static=True)
    fallback: tuple[int, ...] | None = eqx.field(static=True)
    riskless: bool = eqx.field(static=True)

    @classmethod
    def of(cls, game: Game[Any], budgets: Budgets, *, as_claimed: bool = True) -> "BudgetShield":
        """`as_claimed`: the opponent that plays and the formula that is watched are its own."""
        return cls(
            game,
            Lookup.of(budgets.states),
            tuple(_Table.of(table, budgets.action_counts) for table in budgets.tables),
            jnp.asarray(_words(budgets.bound)),
            budgets.horizon,
            budgets.mode,
            budgets.fallback,
            as_claimed and budgets.bound == 0 and budgets.fallback is None,
        )

    @property
    def certain(self) -> bool:
        return self.riskless

    @property
    def central(self) -> bool:
        return any(len(table.agents) > 1 for table in self.tables)

    @property
    def timed(self) -> bool:
        # A learner that bootstrapped at the time limit would value leftover budget, and hoard it.
        return self.horizon is not None

    def start(self, state: Any, profile: Any = 0) -> Memory:
        number, steps = self.states.find(flatten(state)), jnp.int32(self.horizon or 1)
        zero, failed = jnp.int32(0), jnp.zeros((), bool)
        before = Account(zero, zero, self.bound, jnp.asarray(_words(_UNCOMMITTED)), failed)
        accounts = []
        for table in self.tables:
            account, value, unforeseen = self._enter(table, before, number, steps)
            with jax.enable_x64(True):
                short = _floats(value) > _floats(self.bound)
            failed |= unforeseen | (short & (account.node >= 0))
            accounts.append(account._replace(budget=jnp.where(short, value, self.bound)))
        return Memory(tuple(accounts), self.game.available(state), steps, zero, failed)

    def advance(self, memory: Memory, executed: Int[Array, " agents"], state: Any) -> Memory:
        number = self.states.find(flatten(state))
        steps = memory.steps_left - (self.horizon is not None)
        accounts, failed, lost = [], memory.failed | (steps < 0), jnp.zeros((), bool)
        for table, before in zip(self.tables, memory.accounts, strict=True):
            account, value, unforeseen = self._enter(table, before, number, steps)
            row = table.row(before.node, memory.steps_left)
            taken = row[table.action(executed)]
            with jax.enable_x64(True):
                budget, committed = _floats(before.budget), _floats(before.cost)
                cost = jnp.where(committed == _UNCOMMITTED, _floats(taken), committed)
                overdrawn = cost > budget
                budget = _split(next_budget(budget, jnp.minimum(cost, budget), _floats(value), jnp))
                lost |= _floats(row).min() > 1
            failed |= unforeseen | (overdrawn & ~before.spent)
            accounts.append(account._replace(budget=budget, cost=jnp.asarray(_words(_UNCOMMITTED))))
        fallbacks = memory.fallbacks + (lost & (self.fallback is not None))
        return Memory(tuple(accounts), self.game.available(state), steps, fallbacks, failed)

    def _enter(
        self, table: _Table, before: Account, number: Array, steps_left: Array
    ) -> tuple[Account, UInt[Array, " 2"], Bool[Array, ""]]:
        """The account in the state `number`, its least risk there, and whether that is an error."""
        monitor = table.transitions[jnp.maximum(before.monitor, 0), table.letter[number]]
        node = jnp.where(number < 0, -1, table.node_of[number, monitor + 1])
        row = table.row(node, steps_left)
        with jax.enable_x64(True):
            least = _floats(row).min()
            spent = before.spent | (monitor == REJECT) | (least > 1)
            value = _split(jnp.where(spent, 1.0, jnp.where(steps_left > 0, least, 0.0)))
        unforeseen = (node < 0) & ~before.spent & (self.fallback is None)
        after = before._replace(monitor=jnp.where(node < 0, 0, monitor), node=node, spent=spent)
        return after, value, unforeseen

    def failed(self, memory: Memory) -> Bool[Array, ""]:
        return memory.failed

    def _mask(self, table: _Table, account: Account, memory: Memory) -> Bool[Array, " actions"]:
        row = table.row(account.node, memory.steps_left)
        with jax.enable_x64(True):
            risks, limit = _floats(row), _floats(account.budget) if self.mode == "mask" else 1.0
            mask = risks <= jnp.where(account.spent, risks.min(), limit)
            lost = risks.min() > 1
        available = memory.available[np.array(table.agents), table.own].all(axis=1)
        if self.fallback is not None:
            declared = available & (table.own == np.take(self.fallback, table.agents)).all(axis=1)
            available = jnp.where(lost & declared.any(), declared, available)
        return mask & available

    def allowed(self, memory: Memory, state: Any) -> Bool[Array, "agents actions"]:
        masks = list(memory.available)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            mask = self._mask(table, account, memory)
            for agent, own in zip(table.agents, table.own.T, strict=True):
                masks[agent] = (mask & (own == np.arange(len(masks[agent]))[:, None])).any(axis=1)
        return jnp.stack(masks)

    def allowed_joint(self, memory: Memory, state: Any) -> Bool[Array, " joint_actions"]:
        joint, allowed = (
            joint_actions(self.game.action_counts),
            super().allowed_joint(memory, state),
        )
        for table, account in zip(self.tables, memory.accounts, strict=True):
            allowed &= self._mask(table, account, memory)[table.action(joint)]
        return allowed

    def act(
        self,
        memory: Memory,
        state: Any,
        proposed: Int[Array, " agents"],
        policy: Float[Array, "agents actions"] | None,
        key: Array,
    ) -> tuple[Int[Array, " agents"], Memory]:
        """A projection's bound needs `proposed` to come from `draw_actions(_, policy)`."""
        # One call gives all draws. None is used twice: that would correlate the agents' actions.
        sizes = [memory.available.size, *(len(table.own) + 2 for table in self.tables)]
        noise = jax.random.bits(key, (sum(sizes),), jnp.uint32)
        rest, *noises = jnp.split(noise, np.cumsum(sizes)[:-1])
        chosen = jnp.arange(memory.available.shape[1]) == proposed[:, None]
        executed, accounts = _keep_or_replace(chosen, memory.available, rest), []
        for table, account, words in zip(self.tables, memory.accounts, noises, strict=True):
            agents, mask = np.array(table.agents), self._mask(table, account, memory)
            asked = chosen[agents, table.own].all(axis=1)
            action = _keep_or_replace(asked, mask, words[2:])
            if self.mode == "projection":
                shares = asked[:, None] if policy is None else policy[agents, table.own]
                row = table.row(account.node, memory.steps_left)
                moved, cost = _project(row, account.budget, mask & asked, shares, words[:2])
                action = jnp.where(account.spent, action, moved)
                account = account._replace(cost=jnp.where(account.spent, account.cost, cost))
            executed = executed.at[agents].set(jnp.asarray(table.own)[action])
            accounts.append(account)
        return executed, memory._replace(accounts=tuple(accounts))

    def features(self, memory: Memory) -> Float[Array, "agents features"]:
        features = [jnp.zeros(FEATURE_COUNT, jnp.float32)] * len(self.game.agents)
        time_left = (memory.steps_left / (self.horizon or 1)).astype(jnp.float32)
        for table, account in zip(self.tables, memory.accounts, strict=True):
            with jax.enable_x64(True):
                budget = _floats(account.budget).astype(jnp.float32)
            for agent in table.agents:
                features[agent] = budget_features(budget, time_left, jnp)
        return jnp.stack(features)


def _keep_or_replace(
    asked: Bool[Array, "... actions"], mask: Bool[Array, "... actions"], noise: UInt[Array, " n"]
) -> Int[Array, " ..."]:
    """The action asked for if the mask allows it, or else one drawn evenly from the mask."""
    rank = jnp.where(asked, 2**30, (noise >> 2).astype(jnp.int32).reshape(mask.shape))
    return jnp.argmax(jnp.where(mask, rank, -1), axis=-1)


def _project(
    row: UInt[Array, "actions 2"],
    budget: UInt[Array, " 2"],
    asked: Bool[Array, " actions"],
    shares: Array,
    words: UInt[Array, " 2"],
) -> tuple[Int[Array, ""], UInt[Array, " 2"]]:
    """The action to execute and its cost. `shares` [actions, agents] multiply to the policy."""
    with jax.enable_x64(True):
        risks, weights = _floats(row), shares.astype(jnp.float64).prod(axis=1)
        safest = risks == risks.min()
        # A learner that has diverged gives NaN. Such a policy is no distribution at all.
        proper = (shares >= 0).all() & (weights.sum() > 0) & (weights.sum() < jnp.inf)
        weights = jnp.where(proper, weights, safest.astype(jnp.float64))
        keep, cost = projection(risks, weights, _floats(budget), jnp)
        kept = asked & (weights > 0) & (uniform64(words) <= keep)
        cost = _split(cost)
    return jnp.where(kept.any(), jnp.argmax(kept), jnp.argmax(safest)), cost


def budgets_left(memory: Memory) -> np.ndarray:
    """float64 [..., budgets], outside compiled code."""
    words = np.stack([account.budget for account in memory.accounts], axis=-2)
    return np.ascontiguousarray(words).view(np.float64)[..., 0]


def _words(values: Any) -> np.ndarray:
    return np.asarray(values, np.float64)[..., None].copy().view(np.uint32)


def _floats(words: UInt[Array, "... 2"]) -> Float[Array, " ..."]:
    return jax.lax.bitcast_convert_type(words, jnp.float64)


def _split(values: Float[Array, " ..."]) -> UInt[Array, "... 2"]:
    return jax.lax.bitcast_convert_type(values.astype(jnp.float64), jnp.uint32)
