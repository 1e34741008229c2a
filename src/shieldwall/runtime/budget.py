"""Risk budgets: the saved form of a probabilistic shield."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.runtime.actions import joint_actions
from shieldwall.runtime.form import AGENTS, NULL, array_misfit, claim_misfit
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.table import require_integers

MODES = ("mask", "projection")
_CLAIM = {
    "formula": (str, NULL),
    "best_return": (int, float, NULL),
    "bound": (int, float),
    "horizon": (int, NULL),
    "mode": str,
    "budgets": [{"agents": AGENTS, "formula": (str, NULL)}],
    "opponent": {"name": str, "agents": AGENTS},
    "fallback": (list, NULL),
    "confidence": (int, float),
    "assumptions": [str],
}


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
        level_budgets: float64 [layers, nodes, levels], rising along the last axis: at each level,
            the budget for a node that a step of this layer leads to. None in format 1.
        level_costs: float64 [layers, nodes, actions, levels], rising likewise: upper bounds on the
            expectation of that budget, or of the next node's least risk where that is greater.
    """

    agents: tuple[int, ...]
    letter: np.ndarray
    transitions: np.ndarray
    nodes: np.ndarray
    risks: np.ndarray
    level_budgets: np.ndarray | None = None
    level_costs: np.ndarray | None = None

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
        names = _ARRAYS if self.level_costs is None else _ARRAYS + _LEVELS
        return {prefix + name: getattr(self, name) for name in names}


_ARRAYS = ("letter", "transitions", "nodes", "risks")
_LEVELS = ("level_budgets", "level_costs")


def without_levels(saved: SavedShield) -> SavedShield:
    """The shield as format 1 has it, which shares a spare budget among all next nodes alike."""
    arrays = {name: array for name, array in saved.arrays.items() if not name.endswith(_LEVELS)}
    return SavedShield(saved.claim, arrays)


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
        return joint_actions([self.action_counts[agent] for agent in table.agents])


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
    levels = {}
    if any(f"budget_{index}_{name}" in arrays for name in _LEVELS):
        levels = {name: arrays[f"budget_{index}_{name}"] for name in _LEVELS}
        count = levels["level_costs"].shape[-1]
        for array, shape in zip(levels.values(), (risks.shape[:2], risks.shape), strict=True):
            if array.dtype != np.float64 or array.shape != (*shape, count) or not count:
                raise ValueError("its levels have the wrong type or shape")
            if not (np.diff(array, prepend=0.0, append=1.0) >= 0).all():
                raise ValueError("its levels do not rise from 0 to 1")
    return BudgetTable(
        agents=agents, letter=letter, transitions=transitions, nodes=nodes, risks=risks, **levels
    )


def budget_misfit(saved: SavedShield) -> str | None:
    if fault := claim_misfit(saved.claim, _CLAIM):
        return fault
    models = {"opponent_weights", "opponent_intervals"} & saved.arrays.keys()
    if len(models) > 1:
        raise ValueError("its opponent has two models")
    budgets = range(len(saved.claim["budgets"]))
    names = [f"budget_{i}_{part}" for i in budgets for part in _ARRAYS + _LEVELS]
    modelled = saved.claim["opponent"]["agents"]
    return array_misfit(saved, ["states", *names, *(models if modelled else ())])
