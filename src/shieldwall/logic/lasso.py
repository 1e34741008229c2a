"""Exact answers for formulas that promise something eventually, by a search for lassos.

A state is a set of debts: weak untils and windows that must hold, or fail. What they ask of one
step is a BDD over the present labels, the next debts, and the eventualities that are put off. A set
is satisfiable exactly if it reaches a cycle that puts none off for ever. This is Couvreur's
construction ("On-the-fly verification of linear temporal logic", 1999). No automaton is wanted
here, so the labels are quantified away, and only the least demanding steps are followed.

It suits deep nests, where few debts are open at once. For tangles there is `Tableau`.
"""

from collections.abc import Callable, Iterator
from operator import and_, or_
from typing import NamedTuple

from oxidd.bdd import BDDFunction, BDDManager
from oxidd.util import BooleanOperator

from shieldwall.logic.automaton import Automaton, first_steps
from shieldwall.logic.circuit import Circuit, Kind, pairwise, source
from shieldwall.logic.progression import UNDECIDED, OverBudgetError

# The numbers of some BDD variables.
Owed = frozenset[int]

# A WEAK debt may be put off for ever, as long as it can still be paid.
STRONG, WEAK, PUT_OFF, LABEL = range(4)


class Variable(NamedTuple):
    """`wire` holds from the next step on. If it is a window, `age` of its steps are then past."""

    role: int
    wire: int
    age: int = 1


class Debts:
    """The BDD variables that a circuit takes."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self.gates = circuit, list(circuit.nested_ranks())
        self.variables = sum(1 for index in self.gates for _ in self._of(index))

    def _of(self, index: int) -> Iterator[Variable]:
        gate = self.circuit.gates[index]
        if gate.kind is Kind.LABEL:
            yield Variable(LABEL, index)
        if gate.kind is Kind.WEAK_UNTIL:
            yield Variable(PUT_OFF, ~index)
        for age in range(1 if gate.kind is Kind.WEAK_UNTIL else gate.last):
            yield from (Variable(r, w, age + 1) for w in (index, ~index) for r in (STRONG, WEAK))

    def order(self, rank: Callable[[int], int] | None = None) -> list[Variable]:
        """From the top of a BDD down. Labels stand among the debts that read them."""
        gates = sorted(self.gates, key=rank) if rank else self.gates
        return [variable for index in gates for variable in self._of(index)]


class LassoSearch:
    """Decides satisfiability and safety, following at most `max_steps` steps between states.

    Attributes:
        is_safety: Whether no trace violates the formula while each of its prefixes could keep it.
    """

    def __init__(
        self, debts: Debts, max_steps: int, order: list[Variable], manager: BDDManager
    ) -> None:
        self._circuit, self._variables, self._manager = debts.circuit, order, manager
        self._numbers = {variable: number for number, variable in enumerate(order)}
        self._steps_left = max_steps
        self._labels = {
            self._circuit.gates[wire].first: manager.var(number)
            for number, (role, wire, _) in enumerate(order)
            if role == LABEL
        }
        self._all_labels = self._all(list(self._labels.values()))
        # What each debt, and each wire in each role, asks of the present step.
        self._asks: dict[int, BDDFunction] = {}
        self._now: dict[int, dict[int, BDDFunction]] = {STRONG: {}, WEAK: {}}
        for role, now in self._now.items():
            for index in debts.gates:
                now[index], now[~index] = self._expand(role, index)
        self._lasting: dict[Owed, bool] = {}
        self._doomed: list[Owed] = []
        self._safe: set[int] = set()
        self._find_safe_wires()
        self.is_safety = self._circuit.output in self._safe

    def _find_safe_wires(self) -> None:
        """Parts are judged before the whole, so a search can stop where a safe part begins."""
        circuit = self._circuit
        for wire in sorted(circuit.read_wires(), key=source):
            waits = wire < 0 and circuit.gates[~wire].kind is Kind.WEAK_UNTIL
            if waits or not self._safe.issuperset(circuit.reads(wire)):
                both = self._now[WEAK][wire] & self._now[STRONG][~wire]
                if any(self._lasts(after) for after, _ in self._steps(both)):
                    continue
            self._safe.add(wire)

    def empty_states(self, automaton: Automaton) -> list[int]:
        """Those in which nothing satisfies the formula, if `automaton` is its progression."""
        weak = (n for n in self._asks if self._variables[n].role == WEAK)
        unfold = BDDFunction.make_substitution((number, self._asks[number]) for number in weak)
        asked = [self._now[WEAK][self._circuit.output]]
        for before, true in first_steps(automaton):
            step = self._all([var if n in true else ~var for n, var in self._labels.items()])
            owed = asked[before].apply_exists(BooleanOperator.AND, step, self._all_labels)
            asked.append(owed.substitute(unfold))
        self._steps_left += 4 * len(asked)
        return [state for state, own in enumerate(asked) if next(self._ways(own), None) is None]

    def _all(self, parts: list[BDDFunction]) -> BDDFunction:
        return pairwise(and_, parts) if parts else self._manager.true()

    def _next(self, role: int, wire: int, age: int = 1) -> BDDFunction:
        return self._manager.var(self._numbers[Variable(role, wire, age)])

    def _expand(self, role: int, index: int) -> tuple[BDDFunction, BDDFunction]:
        """What the gate asks if it holds, and if it fails. Also notes what its debts will ask.

        Only labels are ever negated in these, so to owe less is never worse.
        """
        gate, true, false = self._circuit.gates[index], self._manager.true(), self._manager.false()
        holds = [self._now[role][wire] for wire in gate.inputs]
        fails = [self._now[role][~wire] for wire in gate.inputs]
        match gate.kind:
            case Kind.LABEL:
                return self._labels[gate.first], ~self._labels[gate.first]
            case Kind.AND:
                return self._all(holds), pairwise(or_, fails) if fails else false
            case Kind.XOR:
                odd, even = false, true
                for yes, no in zip(holds, fails, strict=True):
                    odd, even = (odd & no) | (even & yes), (odd & yes) | (even & no)
                return odd, even
            case Kind.WEAK_UNTIL:
                later = self._next(role, ~index)
                later &= self._next(PUT_OFF, ~index) if role == STRONG else true
                stays = holds[0] & self._next(role, index)
                ages = [(holds[1] | stays, fails[1] & (fails[0] | later))] * 2
            case Kind.WINDOW:
                ages = []
                for age in range(gate.last + 1):
                    every, some = (holds[0], fails[0]) if age >= gate.first else (true, false)
                    if age < gate.last:
                        every &= self._next(role, index, age + 1)
                        some |= self._next(role, ~index, age + 1)
                    ages.append((every, some))
        for age, asked in enumerate(ages[1:], 1):
            for wire, own in zip((index, ~index), asked, strict=True):
                self._asks[self._numbers[Variable(role, wire, age)]] = own
        return ages[0]

    def _ways(self, asked: BDDFunction) -> Iterator[tuple[Owed, Owed]]:
        """Each least set of debts that gives what is asked, with those that it puts off."""
        asked, false = asked.exists(self._all_labels), self._manager.false()
        while asked != false:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise OverBudgetError(UNDECIDED)
            # The path that keeps low wherever it can has no needless variable.
            chosen, node = [], asked
            while (number := node.node_var()) is not None:
                high, node = node.cofactors()  # type: ignore[misc]
                if node == false:
                    node = high
                    chosen.append(number)
            put_off = frozenset(n for n in chosen if self._variables[n].role == PUT_OFF)
            owed = self._strongest([n for n in chosen if n not in put_off])
            weak = [n for n in owed if self._variables[n].role == WEAK]
            # To owe more than a hopeless set is hopeless too, so all such ways go at once.
            # A weak debt's variable comes just after that of its strong twin.
            if weak and not self._lasts(frozenset(n - 1 for n in weak)):
                chosen = weak
            elif doomed := next(filter(owed.issuperset, reversed(self._doomed)), None):
                chosen = list(doomed)
            else:
                yield owed, put_off
            asked &= ~self._all(list(map(self._manager.var, chosen)))

    def _strongest(self, numbers: list[int]) -> Owed:
        """Of a window's open instances, the youngest asks most if it holds; else the oldest."""
        kept = {}
        for number in numbers:  # by rising age
            role, wire, age = self._variables[number]
            key = role, wire, min(age, self._circuit.gates[source(wire)].first)
            if wire < 0 or key not in kept:
                kept[key] = number
        return frozenset(kept.values())

    def _steps(self, asked: BDDFunction) -> Iterator[tuple[Owed, Owed]]:
        """The `_ways` that may last.

        Weak debts stem from a formula and strong ones beside them from its negation, so no trace
        pays both. It can only seem to if the weak are not safety, nor the negation of the strong.
        """
        for owed, put_off in self._ways(asked):
            roles, doubtful = set(), set()
            for role, wire, _ in map(self._variables.__getitem__, owed):
                roles.add(role)
                if not self._closed(wire if role == WEAK else ~wire):
                    doubtful.add(role)
            if WEAK not in roles or doubtful == {WEAK, STRONG}:
                yield owed, put_off
            else:
                self._lasting[owed] = False

    def _closed(self, wire: int) -> bool:
        """Whether a debt of this wire is known to be a safety formula, at any age."""
        if self._circuit.gates[source(wire)].kind is Kind.WINDOW:
            return self._safe.issuperset(self._circuit.reads(wire))
        return wire in self._safe

    def _lasts(self, start: Owed) -> bool:
        """Whether some trace pays these debts: a depth-first search for a fair component."""
        known = self._lasting
        if start in known:
            return known[start]

        def steps_from(state: Owed) -> Iterator[tuple[Owed, Owed]]:
            return self._steps(self._all([self._asks[number] for number in sorted(state)]))

        places, path = {start: 0}, [(start, steps_from(start))]
        # For each open component: its first place, what the step into it put off, and what all
        # the steps within it do, if it has any.
        components: list[tuple[int, Owed, Owed | None]] = [(0, frozenset(), None)]
        while path:
            state, steps = path[-1]
            after, put_off = next(steps, (None, frozenset[int]()))
            if after is None:
                path.pop()
                if components[-1][0] == places[state]:
                    first = components.pop()[0]
                    while len(places) > first:
                        self._doomed.append(places.popitem()[0])
                        known[self._doomed[-1]] = False
            elif after in places:
                while True:
                    first, entry, within = components.pop()
                    put_off &= put_off if within is None else within
                    if first <= places[after]:
                        break
                    put_off &= entry
                components.append((first, entry, put_off))
                if not put_off:
                    break
            elif after not in known:
                components.append((len(places), put_off, None))
                places[after] = len(places)
                path.append((after, steps_from(after)))
            elif known[after]:
                break
        known |= dict.fromkeys(places, True)
        return known[start]
