"""Checks a saved probabilistic shield against the task's own rules, in integer arithmetic.

Stepping a shield keeps its bound if, for each of its budgets:

1. every state that an episode can reach before a violation has a node, and the node of a true
   violation counts as unsafe;
2. no start state's least risk is above the bound;
3. every stored risk of an action is at least the expected least risk of the next node, whatever
   the opponent model leaves open;
4. every stored cost of a level is at least the expected budget that it gives, likewise.

The best return is no part of the guarantee, and is checked in floating point.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache

import numpy as np

from shieldwall.check.opponent import AssumedOpponent, Weights
from shieldwall.check.optimum import Process, best_within
from shieldwall.check.outcomes import UNIT, Rules, Situation, Vector, exact
from shieldwall.check.returns import TOLERANCE
from shieldwall.check.verdict import RefutedError, Verdict, require
from shieldwall.errors import LimitError
from shieldwall.game.sampling import start_states, weighted_starts
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.ending import under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.budget import Budgets, BudgetTable
from shieldwall.runtime.named import has_model, holds_model
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.task import Task

# One way for an action to go on: for each modelled joint action, the weights of the next nodes.
Branch = dict[Vector, list[tuple[int, int]]]
# For each node and action, its state and its ways.
Branches = dict[tuple[int, int], tuple[Vector, list[Branch]]]


def check_budget(task: Task, saved: SavedShield, limits: Limits = DEFAULT_LIMITS) -> Verdict:
    """Whether the shield keeps each of its formulas with a chance of at least 1 - its bound."""
    # The copy is traced afresh, and shares no compiled code with the solver's run.
    budgets, claim, game = Budgets.from_saved(saved), saved.claim, copy(task.game)
    formulas = [each["formula"] for each in claim["budgets"]]
    opponent = AssumedOpponent(task, saved)
    require(None not in formulas, "It guards a set of states, and names no formula to check.")
    distinct, whole = list(dict.fromkeys(formulas)), claim["formula"]
    require(
        [whole] == distinct or whole == " & ".join(f"({each})" for each in distinct),
        "Its formula is not that of its budgets.",
    )
    require(
        (budgets.horizon or math.inf) >= game.max_steps,
        f"It covers only {budgets.horizon} of {game.max_steps} steps.",
    )
    require(
        not any(agent in opponent.places for table in budgets.tables for agent in table.agents),
        "It assumes a policy of an agent that it also shields.",
    )
    require(budgets.fallback is None, "It has a fallback, which would hide an unforeseen state.")
    graph = game.listed_graph(None, limits) if hasattr(game, "listed_graph") else None
    require(holds_model(saved, graph), "Its copy of the model is not the task's model.")
    low, high = game.field_bounds
    require(
        budgets.states.shape[1] == len(low)
        and ((low <= budgets.states) & (budgets.states <= high)).all(),
        "It lists a state that is outside the game's bounds.",
    )
    checker = _Checker(task, budgets, opponent, Rules(game, graph), limits)
    for table, formula in zip(budgets.tables, formulas, strict=True):
        monitor = under(saved.ending, compile_formula(task, formula, limits))
        checker.check(table, monitor, anywhere=not has_model(saved))
        if claim["best_return"] is not None:
            known = (*table.agents, *opponent.places)
            free = [n for i, n in enumerate(game.action_counts) if i not in known]
            require(
                len(budgets.tables) == 1 and math.prod(free) == 1 and not opponent.learned,
                "It states a best return, which it cannot have without knowing how others play.",
            )
            checker.check_return(table, monitor, claim["best_return"])
    opponent.check_words()
    basis = "proved" if graph is None else graph.basis
    guarded = " and ".join(
        f"for {'+'.join(map(str, budget['agents']))} of violating {budget['formula']}"
        for budget in claim["budgets"]
    )
    return Verdict(
        True,
        "statistical" if basis == "proved" and opponent.learned else basis,
        f"The chance {guarded} is at most {budgets.bound} in each episode, against {opponent}.",
    )


class _Checker:
    def __init__(
        self, task: Task, budgets: Budgets, opponent: AssumedOpponent, rules: Rules, limits: Limits
    ) -> None:
        self.task, self.budgets, self.modelled, self.limits = task, budgets, opponent.places, limits
        self.number = {tuple(state): i for i, state in enumerate(budgets.states.tolist())}
        require(len(self.number) == len(budgets.states), "It lists a state twice.")
        self.situation: Callable[[Vector], Situation] = cache(rules.situation)
        self.weights = cache(lambda state: opponent.weights(self.number[state], state))

    def check(self, table: BudgetTable, monitor: Monitor, *, anywhere: bool) -> None:
        """`anywhere`: a running shield can be reset into any state whose risk is in its bound."""
        horizon = self.budgets.horizon
        starts = list(map(tuple, start_states(self.task.game).tolist()))

        def affordable(state: Vector) -> bool:
            node = table.node(0, self.number[state])
            return node >= 0 and table.value(node, horizon or 1) <= self.budgets.bound

        others = filter(affordable, self.number if anywhere else ())
        branches = self._walk(table, monitor, [*others, *starts])
        for state in starts:
            require(affordable(state), f"Its own risk at the start {state} is above its bound.")
        for layer, risks in enumerate(table.risks):
            steps = 1 if horizon is None else layer
            value = [exact(table.value(node, steps)) for node in range(len(table.nodes))]
            self._check_costs(branches, value, risks, "risk")
            if table.level_budgets is None or table.level_costs is None:
                continue
            for level, stored in enumerate(table.level_budgets[layer].T):
                given = list(map(max, value, map(exact, stored.tolist())))
                costs = table.level_costs[layer, ..., level]
                self._check_costs(branches, given, costs, f"level {level} cost")

    def _check_costs(
        self, branches: Branches, value: list[int], costs: np.ndarray, what: str
    ) -> None:
        """That each of `costs` [nodes, actions] covers the expected `value` of the next node."""
        for (node, action), (state, ways) in branches.items():
            true = max(_worst_mean(way, self.weights(state), value) for way in ways)
            if true > exact(costs.item(node, action)):
                raise RefutedError(
                    f"In the state {state}, it gives action {action} the {what} "
                    f"{costs.item(node, action)!r}, but its {what}s for the next step imply "
                    f"{true / UNIT!r}."
                )

    def check_return(self, table: BudgetTable, monitor: Monitor, claimed: float) -> None:
        vectors, weights = weighted_starts(self.task.game)
        process, starts = self._process(table, monitor, list(map(tuple, vectors.tolist())))
        # Just above the least risk, the last digits of the bound can be worth much.
        low, high = (
            np.average(best_within(process, starts, self.budgets.bound * scale), weights=weights)
            for scale in (1 - 1e-9, 1 + 1e-9)
        )
        slack = TOLERANCE * max(abs(high), 1)
        require(
            float(low - slack) <= claimed <= float(high + slack),
            f"It states the best return {claimed!r}, and within its bound that is {high:.7g}.",
        )

    def _process(
        self, table: BudgetTable, monitor: Monitor, starts: list[Vector]
    ) -> tuple[Process, list[int]]:
        """All that the rules let happen, also after a violation, and the place of each start."""
        places: dict[tuple[int, Vector], int] = {}
        met: list[tuple[int, Vector]] = []

        @cache
        def place(before: int, state: Vector) -> int:
            require(state in self.number, f"It states a best return, but lacks the state {state}.")
            labels = self.situation(state).labels
            key = REJECT if before == REJECT else monitor.step(before, labels), state
            if places.setdefault(key, len(met)) == len(met):
                met.append(key)
            return places[key]

        begun = [place(monitor.initial, state) for state in starts]
        actions, edges, rewards = table.risks.shape[2], [], defaultdict[int, float](float)
        for at, (watched, state) in enumerate(met):  # it grows meanwhile
            situation = self.situation(state)
            require(
                situation.terminal or bool(situation.rewards),
                f"It states a best return, but the rewards in the state {state} are not known.",
            )
            for action in range(0 if situation.terminal else actions):
                rows, choice = list(self._rows(table, state, action)), at * actions + action
                shares = [self.weights(state)[0][theirs][0] for _, theirs, _ in rows]
                for (joint, _, row), share in zip(rows, shares, strict=True):
                    chance, total = share / sum(shares), sum(row.values())
                    rewards[choice] += chance * situation.rewards[joint]
                    edges += [(choice, place(watched, s), chance * (row[s] / total)) for s in row]
            _require_within(len(met), self.limits.max_states, "states")
            _require_within(len(edges), self.limits.max_edges, "edges")
        violated = np.array([watched == REJECT for watched, _ in met])
        return Process.of(edges, rewards, violated, actions, self.task.game.max_steps), begun

    def _walk(self, table: BudgetTable, monitor: Monitor, starts: list[Vector]) -> Branches:
        """Runs the formula's monitor beside the stored one. Gives each action's branches."""
        branches = {}
        pending = [(0, monitor.initial, state) for state in starts]
        seen, expanded, edges = set(pending), set(), 0
        while pending:
            stored, true, state = pending.pop()
            node = table.node(stored, self.number.get(state, -1))
            if node < 0:
                raise RefutedError(f"An episode can reach the state {state}, which it lacks.")
            if table.unsafe(node):
                continue
            true = monitor.step(true, self.situation(state).labels)
            if true == REJECT:
                raise RefutedError(f"It misses a violation in the state {state}.")
            if self.situation(state).terminal or (node, true) in expanded:
                continue
            expanded.add((node, true))
            stored = table.nodes.item(node, 1)
            for action in np.flatnonzero(table.risks[0, node] <= 1).tolist():
                ways: dict[Vector, Branch] = {}
                for joint, theirs, row in self._rows(table, state, action):
                    free = tuple(a for i, a in enumerate(joint) if i not in self.modelled)
                    nodes = [table.node(stored, self.number.get(after, -1)) for after in row]
                    ways.setdefault(free, {})[theirs] = list(zip(nodes, row.values(), strict=True))
                    fresh = {(stored, true, after) for after in row} - seen
                    seen |= fresh
                    pending += fresh
                    edges += len(row)
                if not ways:
                    raise RefutedError(f"It offers action {action} in {state}; the game does not.")
                branches[node, action] = state, list(ways.values())
            _require_within(len(expanded), self.limits.max_states, "states")
            _require_within(edges, self.limits.max_edges, "edges")
        return branches

    def _rows(
        self, table: BudgetTable, state: Vector, action: int
    ) -> Iterator[tuple[Vector, Vector, dict[Vector, int]]]:
        """Each joint action that goes with `action`, its modelled part, and its outcomes."""
        own = self.budgets.own_actions(table)[action].tolist()
        for joint, row in self.situation(state).outcomes.items():
            theirs = tuple(joint[agent] for agent in self.modelled)
            if [joint[i] for i in table.agents] == own and self.weights(state)[0][theirs][1] > 0:
                yield joint, theirs, row


def _require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"The check has met more than {limit:,} {what}. Raise --max-{what}.")


def _worst_mean(branch: Branch, weights: Weights, value: list[int]) -> int:
    """The greatest expected `value` that the weights allow, rounded up."""
    ends, total = weights
    means = [
        (-(-sum(weight * value[node] for node, weight in row) // sum(w for _, w in row)), theirs)
        for theirs, row in branch.items()
    ]
    spare, result = total - sum(ends[theirs][0] for theirs in branch), 0
    if spare < 0 or sum(ends[theirs][1] for theirs in branch) < total:
        raise RefutedError("Its opponent model has a state whose probabilities cannot sum to one.")
    for mean, theirs in sorted(means, reverse=True):
        low, high = ends[theirs]
        extra = min(high - low, spare)
        spare, result = spare - extra, result + (low + extra) * mean
    return -(-result // total)
