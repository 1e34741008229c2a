"""From a formula's text to its minimal automaton, within limits on time and memory."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from oxidd.bdd import BDDManager
from oxidd.util import DDMemoryError

from shieldwall.errors import FormulaError, LimitError
from shieldwall.logic.automaton import Automaton, minimise
from shieldwall.logic.circuit import Circuit, to_circuit
from shieldwall.logic.formula import Formula
from shieldwall.logic.progression import OverBudgetError, Progression, Schedule
from shieldwall.logic.syntax import excerpt
from shieldwall.logic.tableau import Tableau, stalls

# The BDD library recurses once for each variable, on the caller's stack.
MAX_VARIABLES = 20_000

# The work allowed on the way grows with the limit on states, and never falls below that for this
# many: a low limit is then a statement about the minimal monitor alone.
_MIN_BUDGET = 2_000
_SHARED_VARIABLES = 128
_SHARED_NODES = 1 << 17
_MAX_NODES = 1 << 26

_DEADLINES = (
    "Give each F a deadline, such as 'F[0:20] goal', and use W for U and R for M. "
    "Negated or left of '->', a G, W or R waits too."
)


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
            if circuit.is_syntactically_safe()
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
    automaton = _translate(Schedule(circuit, budget, 30 * budget), budget)
    if automaton is None:
        return None
    depths: dict[int, int] = {}
    for node, (_, low, high) in enumerate(automaton.nodes):
        depths[node] = 1 + max(depths.get(low, 0), depths.get(high, 0))
    roots = np.array(automaton.roots, dtype=np.int32)
    columns = np.array(automaton.nodes, dtype=np.int32).reshape(-1, 3).T.copy()
    roots.flags.writeable = columns.flags.writeable = False
    return Diagram(roots, columns[0], columns[1], columns[2], max(depths.values(), default=0))


def _translate(schedule: Schedule, budget: int) -> Automaton | None:
    if schedule.variables > MAX_VARIABLES:
        raise LimitError(
            f"The formula follows {schedule.variables:,} pairs of a label and a step ahead, and "
            f"the most that a monitor can is {MAX_VARIABLES:,}. Use fewer labels or steps."
        )
    nodes = min(100 * budget, _MAX_NODES)
    for order, manager in _attempts(schedule, nodes):
        with suppress(DDMemoryError):
            return _minimal_automaton(Progression(schedule, order, manager), budget)
    raise OverBudgetError(f"needs over {nodes:,} decision nodes")


def _attempts(schedule: Schedule, nodes: int) -> Iterator[tuple[list[tuple[int, int]], BDDManager]]:
    """Variable orders and managers to try in turn, for as long as the nodes run out."""
    as_written = schedule.order()
    # Starting a manager takes longer than most formulas do, so the small ones share one.
    if schedule.variables <= _SHARED_VARIABLES:
        shared = _shared_manager()
        if shared.approx_num_inner_nodes() > _SHARED_NODES // 2:
            shared.gc()
        yield as_written, shared
    yield as_written, _manager(schedule.variables, nodes)
    # Listing all of a1, a2, ... before the pairs a1 -> b1, a2 -> b2, ... is exponential as written.
    clustered = schedule.order(schedule.circuit.clustered_ranks().__getitem__)
    if clustered != as_written:
        yield clustered, _manager(schedule.variables, nodes)


def _minimal_automaton(progression: Progression, budget: int) -> Automaton | None:
    """None if the formula is not a safety formula."""
    automaton, owed = progression.explore(2 * budget, 30 * budget)
    if progression.schedule.syntactically_safe:
        return minimise(automaton)
    if stalls(progression, automaton, owed):
        return None
    tableau = Tableau(progression, 300 * budget)
    empty = [state for state, rest in enumerate(owed) if not tableau.is_satisfiable(rest)]
    minimal = minimise(automaton, empty)
    return None if minimal.roots and tableau.misses_a_violation(minimal, owed[0]) else minimal


def _manager(variables: int, nodes: int) -> BDDManager:
    manager = BDDManager(nodes, min(nodes // 8, 1 << 20), 1)
    manager.add_vars(variables)
    return manager


@cache
def _shared_manager() -> BDDManager:
    return _manager(_SHARED_VARIABLES, _SHARED_NODES)
