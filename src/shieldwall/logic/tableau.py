"""Exact answers for formulas that promise something eventually, by a symbolic tableau.

A valuation of the progression's variables guesses the future. A sequence of valuations describes a
real trace exactly if each agrees with the next, and no weak until is guessed false forever while
its left side keeps holding. Such fair sequences are found by the usual nested fixed point.

It suits tangles of a few operators. For deep nests there is `LassoSearch`.
"""

from functools import reduce
from operator import and_, or_, xor

from oxidd.bdd import BDDFunction
from oxidd.util import BooleanOperator

from shieldwall.logic.automaton import REJECT, Automaton, leaf
from shieldwall.logic.circuit import Kind
from shieldwall.logic.progression import UNDECIDED, OverBudgetError, Progression

_ACCEPT_ALL = Automaton([leaf(0)], [])
_STATES_TRIED = 16
_STEADY = {Kind.AND: and_, Kind.WINDOW: and_, Kind.XOR: xor, Kind.WEAK_UNTIL: or_}


class Tableau:
    """Decides satisfiability and safety, visiting at most about `max_work` BDD nodes.

    It gives up at once if the relation between one step and the next has over `max_relation`.
    """

    def __init__(self, progression: Progression, max_work: int, max_relation: int) -> None:
        manager, schedule = progression.manager, progression.schedule
        self._manager, self._work_left = manager, max_work
        self._labels = {label: manager.var(var) for var, label in enumerate(progression.present)}
        self._delay = BDDFunction.make_substitution(
            (number, progression.variable(index, delay + 1))
            for (delay, index), number in progression.numbers.items()
            if delay <= schedule.horizons[index]
        )
        self._beyond = self._agreement = manager.true()
        self._fairness = []
        for index, horizon in reversed(schedule.horizons.items()):
            self._beyond &= progression.variable(index, horizon + 1)
            gate = schedule.circuit.gates[index]
            if gate.kind is Kind.WEAK_UNTIL:
                holds = progression.value(index)
                guess = progression.variable(index, 1)
                self._agreement &= guess.equiv(holds.substitute(self._delay))
                self._fairness.append(holds | ~progression.value(gate.inputs[0]))
        if self._agreement.node_count() > max_relation:
            raise OverBudgetError(UNDECIDED)
        (self._real,) = self._fair(_ACCEPT_ALL, manager.true())

    def is_satisfiable(self, owed: BDDFunction) -> bool:
        return (owed & self._real).satisfiable()

    def misses_a_violation(self, monitor: Automaton, formula: BDDFunction) -> bool:
        """Whether some trace violates `formula` although `monitor` never rejects it."""
        return (self._fair(monitor, self._real)[0] & ~formula).satisfiable()

    def _fair(self, automaton: Automaton, within: BDDFunction) -> list[BDDFunction]:
        """For each state, the valuations that start a fair sequence which is never rejected."""
        fair = [within] * len(automaton.roots)
        while True:
            before = fair
            for condition in self._fairness:
                reach = [valuations & condition for valuations in fair]
                while True:
                    earlier = self._predecessors(automaton, reach)
                    wider = [r | (e & f) for r, e, f in zip(reach, earlier, fair, strict=True)]
                    if wider == reach:
                        break
                    reach = wider
                fair = [e & f for e, f in zip(earlier, fair, strict=True)]
            if fair == before:
                return fair

    def _predecessors(self, automaton: Automaton, sets: list[BDDFunction]) -> list[BDDFunction]:
        values = {REJECT: self._manager.false()}
        for state, valuations in enumerate(sets):
            self._work_left -= valuations.node_count()
            if self._work_left < 0:
                raise OverBudgetError(UNDECIDED)
            values[leaf(state)] = valuations.substitute(self._delay).apply_exists(
                BooleanOperator.AND, self._agreement, self._beyond
            )
        self._work_left -= len(automaton.nodes)
        for node, (test, low, high) in enumerate(automaton.nodes):
            values[node] = self._labels[test].ite(values[high], values[low])
        return [values[root] for root in automaton.roots]


def stalls(progression: Progression, automaton: Automaton, owed: list[BDDFunction]) -> bool:
    """A quick proof that a formula is not safety, which finds the usual mistakes.

    It looks among the first states for one that repeating some letter forever would satisfy, while
    repeating another letter stays in the state and violates it. False proves nothing.
    """
    manager = progression.manager
    labels = {label: manager.var(var) for var, label in enumerate(progression.present)}
    # What each wire says about a trace that repeats the present letter.
    steady: dict[int, BDDFunction] = {}
    for index, gate in enumerate(progression.schedule.circuit.gates):
        if progression.schedule.delays[index]:
            inputs = [steady[wire] for wire in gate.inputs]
            if gate.kind is Kind.LABEL:
                steady[index] = labels[gate.first]
            else:
                steady[index] = reduce(_STEADY[gate.kind], inputs) if inputs else manager.true()
            steady[~index] = ~steady[index]
    repeat = BDDFunction.make_substitution(
        (number, steady[index]) for (_, index), number in progression.numbers.items()
    )
    never = manager.false()
    for state, root in enumerate(automaton.roots[:_STATES_TRIED]):
        satisfying = owed[state].substitute(repeat)
        if not satisfying.satisfiable() or satisfying.valid():
            continue
        stays = {leaf(state): manager.true()}
        for node in range(root + 1):
            test, low, high = automaton.nodes[node]
            if low in stays or high in stays:
                stays[node] = labels[test].ite(stays.get(high, never), stays.get(low, never))
        if (stays.get(root, never) & ~satisfying).satisfiable():
            return True
    return False
