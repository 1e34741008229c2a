"""Formula progression over binary decision diagrams (BDDs).

What remains to be satisfied after some steps is a Boolean function of variables "this label, or
this weak until, holds so many steps from now". Variables are ordered by that delay, so the top of
a BDD tests the present labels, and what hangs below is owed from the next step on. Deadlines are
plain disjunctions, so a nearer one absorbs a later one without any rule for it.
"""

import operator
from collections.abc import Callable

from oxidd.bdd import BDDFunction, BDDManager

from shieldwall.logic.automaton import REJECT, Automaton, leaf
from shieldwall.logic.circuit import TRUE, Circuit, Kind, pairwise, source

UNDECIDED = "is too large to decide whether it is a safety formula"


class OverBudgetError(Exception):
    """The construction outgrew its budget. The message completes "The formula ..."."""


class Schedule:
    """The delays at which each gate is read, and the BDD variables that this takes."""

    def __init__(self, circuit: Circuit, max_delay: int, max_work: int) -> None:
        self.circuit = circuit
        self.syntactically_safe = circuit.is_syntactically_safe()
        gates = circuit.gates
        self.delays: list[set[int]] = [set() for _ in gates]
        self.delays[source(circuit.output)].add(0)
        work = 0
        for gate, delays in zip(reversed(gates), reversed(self.delays), strict=True):
            if not delays or not gate.inputs:
                continue
            if max(delays) + gate.last > max_delay:
                raise OverBudgetError(f"looks {max(delays) + gate.last:,} or more steps ahead")
            work += len(delays) * len(gate.inputs) * (gate.last - gate.first + 1)
            if work > max_work:
                raise OverBudgetError("is too long once its steps are written out")
            if gate.kind is Kind.WEAK_UNTIL:
                delays.add(0)
                delays = {0}
            elif gate.kind is Kind.WINDOW:
                delays = {now + step for now in delays for step in range(gate.first, gate.last + 1)}
            for wire in gate.inputs:
                self.delays[source(wire)] |= delays

        # The farthest delay at which each label or weak until has a variable.
        self.horizons = {
            index: max(delays) if gate.kind is Kind.LABEL else max(1, *delays)
            for index, (gate, delays) in enumerate(zip(gates, self.delays, strict=True))
            if delays and gate.kind in (Kind.LABEL, Kind.WEAK_UNTIL)
        }
        # The tableau also looks one step beyond each horizon.
        self._spare = 0 if self.syntactically_safe else 1
        self.variables = sum(horizon + 1 + self._spare for horizon in self.horizons.values())

    def order(self, rank: Callable[[int], int] | None = None) -> list[tuple[int, int]]:
        """The (delay, gate) of each variable from the top of a BDD down, by delay, then rank."""
        variables = (
            (delay, index)
            for index, horizon in self.horizons.items()
            for delay in range(
                self.circuit.gates[index].kind is Kind.WEAK_UNTIL, horizon + 1 + self._spare
            )
        )
        return sorted(variables, key=lambda variable: (variable[0], (rank or int)(variable[1])))


class Progression:
    """A circuit's meaning as BDDs, in a manager that has at least `schedule.variables`."""

    def __init__(
        self, schedule: Schedule, order: list[tuple[int, int]], manager: BDDManager
    ) -> None:
        self.schedule, self.manager = schedule, manager
        gates = schedule.circuit.gates
        self.numbers = {key: number for number, key in enumerate(order)}
        self.present = [gates[index].first for delay, index in self.numbers if delay == 0]
        self._values: dict[tuple[int, int], BDDFunction] = {}
        self._bounds: dict[int, tuple[BDDFunction, BDDFunction]] = {}
        for index, delays in enumerate(schedule.delays):
            if delays:
                least, most = self._bounds[index] = self._bound(index)
                self._bounds[~index] = ~most, ~least
            for delay in delays:
                self._values[delay, index] = self._evaluate(index, delay)
        one_step_on = [
            (number, self._nearer(index, delay - 1))
            for (delay, index), number in self.numbers.items()
            if 0 < delay <= schedule.horizons[index]
        ]
        self._advance = BDDFunction.make_substitution(one_step_on)

    def value(self, wire: int, delay: int = 0) -> BDDFunction:
        """That `wire` holds `delay` steps from now."""
        return self._values[delay, wire] if wire >= 0 else ~self._values[delay, ~wire]

    def variable(self, index: int, delay: int) -> BDDFunction:
        return self.manager.var(self.numbers[delay, index])

    def explore(self, max_states: int, max_nodes: int) -> tuple[Automaton, list[BDDFunction]]:
        """The automaton of all that progression reaches, and what each of its states owes."""
        owed = [self.value(self.schedule.circuit.output)]
        states = {self.manager.false(): REJECT, owed[0]: 0}
        pointers = {self.manager.false(): REJECT}
        roots: list[int] = []
        nodes: list[tuple[int, int, int]] = []
        for root in owed:
            pending = [root]
            while pending:
                bdd = pending.pop()
                if bdd in pointers:
                    continue
                level = bdd.node_level()
                if level is None or level >= len(self.present):
                    rest = bdd.substitute(self._advance)
                    if rest not in states:
                        states[rest] = len(owed)
                        owed.append(rest)
                    pointers[bdd] = leaf(states[rest])
                    if len(owed) > max_states:
                        raise OverBudgetError(f"reached {max_states:,} states before minimising")
                    continue
                high, low = bdd.cofactors()  # type: ignore[misc]
                if low in pointers and high in pointers:
                    pointers[bdd] = len(nodes)
                    nodes.append((self.present[level], pointers[low], pointers[high]))
                    if len(nodes) > max_nodes:
                        raise OverBudgetError(f"needs over {max_nodes:,} tests of labels")
                else:
                    pending += (bdd, high, low)
            roots.append(pointers[root])
        return Automaton(roots, nodes), owed

    def _bound(self, index: int) -> tuple[BDDFunction, BDDFunction]:
        """What implies the gate at the next step, and what it implies, in terms of weak untils.

        For `a W b` both are its own variable, made to follow from `b` and to imply `a | b`. That
        changes nothing on a real trace. But in a nest, owing the outer one or the inner one is then
        the same function as owing the outer one, and the 2^depth such choices are not told apart.
        """
        gate = self.schedule.circuit.gates[index]
        if gate.kind is Kind.WEAK_UNTIL:
            (_, hold), (least, most) = map(self._bounds.__getitem__, gate.inputs)
            own = least | ((hold | most) & self.variable(index, 1))
            return own, own
        if gate.kind is Kind.AND and gate.inputs:
            lower, upper = zip(*map(self._bounds.__getitem__, gate.inputs), strict=True)
            return pairwise(operator.and_, lower), pairwise(operator.and_, upper)
        return self.manager.true() if index == TRUE else self.manager.false(), self.manager.true()

    def _nearer(self, index: int, delay: int) -> BDDFunction:
        if (delay, index) not in self.numbers:
            return self.value(index)
        if delay == 1 and self.schedule.circuit.gates[index].kind is Kind.WEAK_UNTIL:
            return self._bounds[index][0]
        return self.variable(index, delay)

    def _evaluate(self, index: int, delay: int) -> BDDFunction:
        gate = self.schedule.circuit.gates[index]
        if (delay, index) in self.numbers:
            return self._nearer(index, delay)
        if gate.kind is Kind.WEAK_UNTIL:
            hold, release = map(self.value, gate.inputs)
            return release | (hold & self._nearer(index, 1))
        steps = range(delay + gate.first, delay + gate.last + 1)
        values = [self.value(wire, step) for wire in gate.inputs for step in steps]
        join = operator.xor if gate.kind is Kind.XOR else operator.and_
        return pairwise(join, values) if values else self.manager.true()
