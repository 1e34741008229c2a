"""Risk budgets: the saved form of a probabilistic shield, and stepping it with numpy alone.

Each episode starts with the bound as its budget r. A step commits to a cost m <= r, which bounds
the expected risk V of the next node, and the budget becomes V + (r - m) / (1 - m) * (1 - V). Its
expectation never grows, and it is 1 at a violation, so one has a chance of at most the bound.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.errors import ShieldError
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.stepper import Stepper, Vector, draw_allowed
from shieldwall.runtime.table import require_integers

MODES = ("mask", "projection")
FEATURE_COUNT = 3
# Scaling by this undoes more than the seven roundings of any formula below could gain.
ROUND_DOWN = 1.0 - 2.0**-49


def node_table(nodes: np.ndarray, states: int, monitor_states: int) -> np.ndarray:
    """int32 [states, 1 + monitor states]: the node of (state, monitor state + 1), or -1."""
    table = np.full((states, monitor_states + 1), -1, np.int32)
    table[nodes[:, 0], nodes[:, 1] + 1] = np.arange(len(nodes))
    return table


@dataclass(frozen=True, eq=False, kw_only=True)
class BudgetTable:
    """The risks behind one budget.

    The monitor begins in state 0. On each state `s` of an episode, the first included, it moves
    from `q` to `transitions[q, letter[s]]`. -1 is a violation, after which it starts afresh.

    Attributes:
        agents: The indices of the agents that share the budget. "Actions" are their joint actions.
        letter: int32 [states].
        transitions: int32 [monitor states, letters].
        nodes: int32 [nodes, 2]: distinct pairs of a state and a monitor state.
        risks: float64 [layers, nodes, actions]: upper bounds on the chance of a violation if the
            action is taken now and the safest ones later. Layer `h - 1` is for `h` steps left;
            without a horizon there is one layer. Infinity marks an action that is not offered.
            A terminal node offers action 0, and a node of unknown future none.
    """

    agents: tuple[int, ...]
    letter: np.ndarray
    transitions: np.ndarray
    nodes: np.ndarray
    risks: np.ndarray

    @cached_property
    def node_of(self) -> np.ndarray:
        return node_table(self.nodes, len(self.letter), len(self.transitions))

    def node(self, monitor: int, state: int) -> int:
        """Where the monitor's state `monitor` goes on reading `state`; -1 if that is not listed."""
        if state < 0:
            return -1
        after = self.transitions.item(max(monitor, 0), self.letter.item(state))
        return self.node_of.item(state, after + 1)

    def unsafe(self, node: int) -> bool:
        """Whether the node is a violation, or its future is not known."""
        return node < 0 or self.nodes.item(node, 1) < 0 or self.risks[0, node].min() > 1

    def value(self, node: int, steps: int) -> float:
        """The least risk from a node, with `steps` left."""
        if self.unsafe(node):
            return 1.0
        return min(float(self.risks[steps - 1, node].min()), 1.0) if steps else 0.0

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: getattr(self, name) for name in _ARRAYS}


_ARRAYS = ("letter", "transitions", "nodes", "risks")


@dataclass(frozen=True, eq=False, kw_only=True)
class Budgets:
    """A saved probabilistic shield, with every index and number checked for its range.

    Attributes:
        states: Integers [states, fields]: distinct flattened states.
        tables: One for each budget.
        fallback: Each agent's action in unknown states, or None if meeting one is an error.
    """

    action_counts: tuple[int, ...]
    states: np.ndarray
    tables: tuple[BudgetTable, ...]
    bound: float
    horizon: int | None
    mode: str
    fallback: tuple[int, ...] | None

    @classmethod
    def from_saved(cls, saved: SavedShield) -> "Budgets":
        claim, arrays = saved.claim, saved.arrays
        with well_formed():
            counts, fallback = tuple(claim["action_counts"]), claim["fallback"]
            bound, horizon, mode = claim["bound"], claim["horizon"], claim["mode"]
            if not 0 <= bound <= 1 or mode not in MODES:
                raise ValueError("its bound or its mode is out of range")
            if horizon is not None and (not isinstance(horizon, int) or horizon < 1):
                raise ValueError("its horizon is not a number of steps")
            if fallback is not None:
                fallback = tuple(range(n).index(a) for a, n in zip(fallback, counts, strict=True))
            require_integers(arrays["states"], "states", (None, None), -(2**31), 2**31)
            if "opponent_weights" in arrays:
                shape = len(arrays["states"]), len(claim["opponent"]["agents"]), max(counts)
                require_integers(arrays["opponent_weights"], "opponent's weights", shape, 0, 2**31)
                totals = arrays["opponent_weights"].sum(axis=2, dtype=np.int64)
                require_integers(totals, "opponent's weights", shape[:2], 1, 2**31)
            if (ends := arrays.get("opponent_intervals")) is not None:
                places = map(claim["agents"].index, claim["opponent"]["agents"])
                shape = len(arrays["states"]), math.prod(counts[place] for place in places), 2
                if ends.dtype != np.float64 or ends.shape != shape:
                    raise ValueError("its opponent's intervals have the wrong type or shape")
                if not ((ends >= 0) & (ends <= ends[..., 1:]) & (ends <= 1)).all():
                    raise ValueError("its opponent model holds no probabilities")
            tables = tuple(_table(claim, arrays, index) for index in range(len(claim["budgets"])))
            shielded = [agent for table in tables for agent in table.agents]
            if not shielded or len(set(shielded)) < len(shielded):
                raise ValueError("it shields no agent, or one agent twice")
        return cls(
            action_counts=counts,
            states=arrays["states"],
            tables=tables,
            bound=float(bound),
            horizon=horizon,
            mode=mode,
            fallback=fallback,
        )

    def own_actions(self, table: BudgetTable) -> np.ndarray:
        """int32 [the table's actions, its agents]: what each agent does in each of them."""
        counts = [self.action_counts[agent] for agent in table.agents]
        return np.indices(counts, np.int32).reshape(len(counts), -1).T


def _table(claim: Mapping[str, Any], arrays: Mapping[str, np.ndarray], index: int) -> BudgetTable:
    agents = tuple(map(claim["agents"].index, claim["budgets"][index]["agents"]))
    letter, transitions, nodes, risks = (arrays[f"budget_{index}_{name}"] for name in _ARRAYS)
    states = len(arrays["states"])
    require_integers(transitions, "transitions", (None, None), -1, len(transitions))
    require_integers(letter, "letters", (states,), 0, transitions.shape[1])
    require_integers(nodes[:, :1], "nodes", (None, 1), 0, states)
    require_integers(nodes[:, 1:], "nodes", (None, 1), -1, len(transitions))
    if len(np.unique(nodes, axis=0)) < len(nodes) or not agents:
        raise ValueError("it lists a node twice, or a budget without agents")
    actions = math.prod(claim["action_counts"][agent] for agent in agents)
    if risks.dtype != np.float64 or risks.shape != (claim["horizon"] or 1, len(nodes), actions):
        raise ValueError("its risks have the wrong type or shape")
    offered = risks[0] != np.inf
    if not np.where(offered, (risks >= 0) & (risks <= 1), risks == np.inf).all():
        raise ValueError("its risks are not all probabilities")
    return BudgetTable(
        agents=agents, letter=letter, transitions=transitions, nodes=nodes, risks=risks
    )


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
        self._steps -= self.budgets.horizon is not None
        for account, cost in zip(self._accounts, costs, strict=True):
            if cost > account.budget and not account.spent:
                raise ShieldError(f"The actions {executed} cost more than the remaining budget.")
            monitor = account.table.nodes.item(account.node, 1) if account.node >= 0 else 0
            value = self._enter(account, monitor, state)
            account.cost = None
            account.budget = (
                1.0 if account.spent else float(next_budget(account.budget, cost, value))
            )

    def features(self) -> np.ndarray:
        features = np.zeros((len(self._exists), FEATURE_COUNT), np.float32)
        for account in self._accounts:
            features[list(account.table.agents)] = budget_features(
                account.budget, self._steps / (self.budgets.horizon or 1)
            )
        return features


def stepper(saved: SavedShield) -> Stepper:
    return BudgetStepper(saved)
