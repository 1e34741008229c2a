"""From a formula's text to its minimal automaton, within limits on time and memory."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from oxidd.bdd import BDDManager
from oxidd.util import DDMemoryError

from shieldwall.errors import FormulaError, LimitError
from shieldwall.logic.automaton import Automaton, minimise
from shieldwall.logic.circuit import Circuit, to_circuit
from shieldwall.logic.formula import Formula
from shieldwall.logic.lasso import Debts, LassoSearch
from shieldwall.logic.progression import OverBudgetError, Progression, Schedule
from shieldwall.logic.syntax import excerpt
from shieldwall.logic.tableau import Tableau, stalls

T = TypeVar("T")

# The BDD library recurses once for each variable, on the caller's stack.
MAX_VARIABLES = 20_000

# The work allowed on the way grows with the limit on states, and never falls below that for this
# many: a low limit is then a statement about the minimal monitor alone.
_MIN_BUDGET = 2_000
_SHARED_VARIABLES = 128
_SHARED_NODES = 1 << 17
_MAX_NODES = 1 << 26
# A trial has this share of the budget. The tableau's steps are slow past a relation of this size.
_TRIAL, _TRIAL_RELATION = 32, 4_000

_DEADLINES = (
    "Give each F a deadline, such as 'F[0:20] goal', and use W for U and R for M. "
    "Negated or left of '->', a G, W or R waits too."
)


class _SafeButLargeError(OverBudgetError):
    """The formula is known to be a safety formula."""


class Diagram(NamedTuple):
    """An `Automaton` as read-only arrays, with the length of its longest path."""

    roots: NDArray[np.int32]
    test: NDArray[np.int32]
    low: NDArray[np.int32]
    high: NDArray[np.int32]
    depth: int


def compile_formula(text: str, formula: Formula, max_states: int) -> Diagram:
    """The minimal automaton that rejects the bad prefixes of `formula`, which `text` spells."""
    circuit = to_circuit(formula, formula.labels)
    try:
        diagram = _diagram(circuit, max(max_states, _MIN_BUDGET))
    except OverBudgetError as error:
        doubt = (
            ""
            if circuit.is_syntactically_safe() or isinstance(error, _SafeButLargeError)
            else f" It may also be no safety formula, for it waits without a deadline. {_DEADLINES}"
        )
        raise LimitError(f"{_past_limit(text, str(error), max_states)}{doubt}") from None
    if diagram is None:
        raise FormulaError(
            f"{excerpt(text)} is not a safety formula: a run can violate it by waiting forever, "
            f"with no step at which it is too late. {_DEADLINES}"
        )
    if len(diagram.roots) > max_states:
        raise LimitError(_past_limit(text, f"needs {len(diagram.roots):,} states", max_states))
    return diagram


def _past_limit(text: str, problem: str, max_states: int) -> str:
    return (
        f"{excerpt(text)} {problem}, which is past the limit for a monitor of {max_states:,} "
        "states. Simplify it, or raise --max-monitor-states (max_states for a Monitor)."
    )


@lru_cache(maxsize=1024)
def _diagram(circuit: Circuit, budget: int) -> Diagram | None:
    automaton = _translate(circuit, budget)
    return None if automaton is None else diagram_of(automaton)


def diagram_of(automaton: Automaton) -> Diagram:
    depths: dict[int, int] = {}
    for node, (_, low, high) in enumerate(automaton.nodes):
        depths[node] = 1 + max(depths.get(low, 0), depths.get(high, 0))
    roots = np.array(automaton.roots, dtype=np.int32)
    columns = np.array(automaton.nodes, dtype=np.int32).reshape(-1, 3).T.copy()
    roots.flags.writeable = columns.flags.writeable = False
    return Diagram(roots, columns[0], columns[1], columns[2], max(depths.values(), default=0))


def _translate(circuit: Circuit, budget: int) -> Automaton | None:
    """None if the formula is not a safety formula."""
    schedule = Schedule(circuit, budget, 30 * budget)
    if schedule.variables > MAX_VARIABLES:
        raise LimitError(
            f"The formula follows {schedule.variables:,} pairs of a label and a step ahead, and "
            f"the most that a monitor can is {MAX_VARIABLES:,}. Use fewer labels or steps."
        )

    explored = cache(lambda: _in_some_order(schedule, budget, partial(_explore, schedule, budget)))
    if schedule.syntactically_safe:
        return minimise(explored())
    # Each method is quick where the other is hopeless, so both get a short trial first.
    debts = Debts(circuit)
    for effort in (budget // _TRIAL, budget):
        search = None
        with suppress(OverBudgetError):
            search = _in_some_order(debts, effort, partial(LassoSearch, debts, 3 * effort))
        if search is not None and not search.is_safety:
            return None  # without a monitor, which may be huge
        if search is not None:
            try:
                automaton = explored()
            except OverBudgetError as error:
                raise _SafeButLargeError(*error.args) from None
            with suppress(OverBudgetError, DDMemoryError):
                return minimise(automaton, search.empty_states(automaton))
        if effort < budget:
            with suppress(OverBudgetError):
                return _by_tableau(schedule, budget // 2, _TRIAL_RELATION, 2 * effort)
    return _by_tableau(schedule, budget, _MAX_NODES, budget)


def _explore(schedule: Schedule, budget: int, order: Any, manager: BDDManager) -> Automaton:
    return Progression(schedule, order, manager).explore(2 * budget, 30 * budget)[0]


def _by_tableau(schedule: Schedule, work: int, relation: int, size: int) -> Automaton | None:
    def decide(order: Any, manager: BDDManager) -> Automaton | None:
        progression = Progression(schedule, order, manager)
        automaton, owed = progression.explore(2 * size, 30 * size)
        if stalls(progression, automaton, owed):
            return None
        tableau = Tableau(progression, 300 * work, relation)
        empty = [state for state, rest in enumerate(owed) if not tableau.is_satisfiable(rest)]
        minimal = minimise(automaton, empty)
        return None if minimal.roots and tableau.misses_a_violation(minimal, owed[0]) else minimal

    return _in_some_order(schedule, size, decide)


def _in_some_order(plan: Schedule | Debts, budget: int, build: Callable[[Any, BDDManager], T]) -> T:
    """Tries orders of the variables, and managers, for as long as the nodes run out."""
    if plan.variables > MAX_VARIABLES:
        raise OverBudgetError(f"needs over {MAX_VARIABLES:,} variables")
    nodes, as_written = min(100 * budget, _MAX_NODES), plan.order()
    # Starting a manager takes longer than most formulas do, so the small ones share one.
    if plan.variables <= _SHARED_VARIABLES:
        shared = _shared_manager()
        if shared.approx_num_inner_nodes() > _SHARED_NODES // 2:
            shared.gc()
        with suppress(DDMemoryError):
            return build(as_written, shared)
    if plan.variables > _SHARED_VARIABLES or nodes > _SHARED_NODES // 2:
        with suppress(DDMemoryError):
            return build(as_written, _manager(plan.variables, nodes))
    # Listing all of a1, a2, ... before the pairs a1 -> b1, a2 -> b2, ... is exponential as written.
    ranks = plan.circuit.clustered_ranks()
    if (clustered := plan.order(lambda gate: ranks.get(gate, -1))) != as_written:
        with suppress(DDMemoryError):
            return build(clustered, _manager(plan.variables, nodes))
    raise OverBudgetError(f"needs over {nodes:,} decision nodes")


def _manager(variables: int, nodes: int) -> BDDManager:
    manager = BDDManager(nodes, min(nodes // 8, 1 << 20), 1)
    manager.add_vars(variables)
    return manager


@cache
def _shared_manager() -> BDDManager:
    return _manager(_SHARED_VARIABLES, _SHARED_NODES)
