"""A formula rewritten as a circuit of five kinds of gate, with equal parts shared."""

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple, TypeVar

from shieldwall.logic.automaton import closure
from shieldwall.logic.formula import Formula, Op

T = TypeVar("T")

# A wire is a gate's index, or its complement `~index` for the gate's negation.
TRUE = 0
FALSE = ~TRUE


class Kind(IntEnum):
    LABEL = auto()  # label number `first` holds
    AND = auto()
    XOR = auto()
    WINDOW = auto()  # the input holds at every step from `first` to `last`
    WEAK_UNTIL = auto()


class Gate(NamedTuple):
    kind: Kind
    inputs: tuple[int, ...] = ()
    first: int = 0
    last: int = 0


class Circuit(NamedTuple):
    """`gates` lists inputs before their readers; the wire `output` means the formula.

    Labels are only numbers here, so formulas of one shape have equal circuits.
    """

    gates: tuple[Gate, ...]
    output: int

    def reads(self, wire: int) -> list[int]:
        """Its gate's inputs, as they stand once negations are pushed inwards."""
        gate = self.gates[source(wire)]
        signs = (False, True) if gate.kind is Kind.XOR else (wire < 0,)
        return [~other if negated else other for other in gate.inputs for negated in signs]

    def read_wires(self) -> set[int]:
        """The output, and all that it `reads` in the end."""
        return closure([self.output], self.reads)

    def is_syntactically_safe(self) -> bool:
        """Whether no weak until is read negated: the negation normal form has no F, U or M."""
        return not any(w < 0 and self.gates[~w].kind is Kind.WEAK_UNTIL for w in self.read_wires())

    def _sizes(self) -> list[int]:
        sizes: list[int] = []
        for gate in self.gates:
            sizes.append(1 + sum(sizes[source(wire)] for wire in gate.inputs))
        return sizes

    def nested_ranks(self) -> dict[int, int]:
        """A rank for each gate that the output reads, which goes through a nest layer by layer."""
        sizes, ranks, pending = self._sizes(), dict[int, int](), [source(self.output)]
        while pending:
            index = pending.pop()
            if index < 0:
                ranks[~index] = len(ranks)
            elif index not in ranks:
                inputs = list(map(source, self.gates[index].inputs))
                pending += [~index, *inputs[::-1], *sorted(inputs, key=lambda i: -sizes[i])[:1]]
        return ranks

    def clustered_ranks(self) -> dict[int, int]:
        """A rank for each gate that keeps together what the smallest gates read together."""
        sizes = self._sizes()
        clusters = [[index] for index in range(len(self.gates))]
        for index in sorted(range(len(self.gates)), key=sizes.__getitem__):
            for other in filter(None, map(source, self.gates[index].inputs)):
                if clusters[index] is not clusters[other]:
                    small, large = sorted((clusters[index], clusters[other]), key=len)
                    large += small
                    for member in small:
                        clusters[member] = large
        return {index: rank for rank, index in enumerate(clusters[source(self.output)])}


def source(wire: int) -> int:
    """The index of the gate that drives `wire`."""
    return max(wire, ~wire)


def pairwise(join: Callable[[T, T], T], values: Sequence[T]) -> T:
    """Joins neighbours in rounds. One after another would make a long chain, or a wide sum."""
    while len(values) > 1:
        values = [*map(join, values[::2], values[1::2]), *values[len(values) & -2 :]]
    return values[0]


def to_circuit(formula: Formula, labels: Sequence[str]) -> Circuit:
    """The circuit of `formula`, with its labels numbered as in `labels`."""
    builder = _Builder(labels)
    output = formula.fold(builder.translate)
    return Circuit(tuple(builder.gates), output)


class _Builder:
    def __init__(self, labels: Sequence[str]) -> None:
        self.gates = [Gate(Kind.AND)]
        self._wires = {self.gates[TRUE]: TRUE}
        self._label_wires = {
            label: self._add(Gate(Kind.LABEL, first=number)) for number, label in enumerate(labels)
        }

    def _add(self, gate: Gate) -> int:
        wire = self._wires.setdefault(gate, len(self.gates))
        if wire == len(self.gates):
            self.gates.append(gate)
        return wire

    def _and(self, wires: list[int]) -> int:
        return self._joining_nexts(Kind.AND, list(dict.fromkeys(wires)))

    def _joining_nexts(self, kind: Kind, wires: list[int]) -> int:
        """`X a | X b` as `X(a | b)`, which leaves a search for lassos one debt and no choice."""

        def join(parts: list[int]) -> int:
            return parts[0] if len(parts) == 1 else self._add(Gate(kind, tuple(parts)))

        by_delay: dict[int, list[int]] = {0: []}
        for delay, wire in map(self._delayed, wires):
            by_delay.setdefault(delay, []).append(wire)
        present = by_delay.pop(0)
        return join(present + [self._throughout(join(own), n, n) for n, own in by_delay.items()])

    def _delayed(self, wire: int) -> tuple[int, int]:
        """The wire as `X[n]` of another, where n may be 0."""
        gate = self.gates[source(wire)]
        if gate.kind is not Kind.WINDOW or gate.first != gate.last:
            return 0, wire
        return gate.first, gate.inputs[0] if wire >= 0 else ~gate.inputs[0]

    def _and_joining_always(self, wires: list[int]) -> int:
        """`G a & G b` as `G(a & b)`, which needs one temporal variable however long it is."""
        invariants, others = [], []
        for wire in wires:
            gate = self.gates[max(wire, TRUE)]
            if gate.kind is Kind.WEAK_UNTIL and gate.inputs[1] == FALSE:
                invariants.append(gate.inputs[0])
            else:
                others.append(wire)
        if invariants:
            others.append(self._weak_until(self._and(invariants), FALSE))
        return self._and(others)

    def _weak_until(self, hold: int, release: int) -> int:
        return self._add(Gate(Kind.WEAK_UNTIL, (hold, release)))

    def _throughout(self, wire: int, first: int, last: int | None) -> int:
        if last is None:
            wire, last = self._weak_until(wire, FALSE), first
        if last == 0 or wire in (TRUE, FALSE):
            return wire
        delay, wire = self._delayed(wire)
        return self._add(Gate(Kind.WINDOW, (wire,), first + delay, last + delay))

    def translate(self, node: Formula, wires: list[int]) -> int:
        match node.op:
            case Op.LABEL:
                return self._label_wires[node.label]
            case Op.TRUE:
                return TRUE
            case Op.FALSE:
                return FALSE
            case Op.NOT:
                return ~wires[0]
            case Op.AND:
                return self._and_joining_always(wires)
            case Op.OR:
                return ~self._and_joining_always([~wire for wire in wires])
            case Op.IMPLIES:
                return ~self._and([wires[0], ~wires[1]])
            case Op.XOR:
                return self._joining_nexts(Kind.XOR, wires)
            case Op.IFF:
                return ~self._joining_nexts(Kind.XOR, wires)
            case Op.NEXT | Op.ALWAYS:
                return self._throughout(wires[0], node.first, node.last)
            case Op.EVENTUALLY:
                return ~self._throughout(~wires[0], node.first, node.last)
            case Op.WEAK_UNTIL:
                return self._weak_until(*wires)
            case Op.RELEASE:
                return self._weak_until(wires[1], self._and(wires))
            case Op.UNTIL:
                return ~self._weak_until(~wires[1], self._and([~wires[0], ~wires[1]]))
            case Op.STRONG_RELEASE:
                return ~self._weak_until(~wires[0], ~wires[1])
