"""A graph of Boolean gates, with constant folding and structural hashing.

A literal is an int: `2n` is node `n`, and `literal ^ 1` is its negation. Every gate is a choice
`(test, then, otherwise)`, of which "and" and "xor" are special cases.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shieldwall.errors import LimitError
from shieldwall.logic.circuit import pairwise
from shieldwall.runtime.netlist import Netlist

FALSE, TRUE = 0, 1
MAX_GATES = 4_000_000


class Circuit:
    """It only grows, so a literal keeps its meaning, and a gate comes after all that it reads.

    Attributes:
        gates: Each node's gate, or None for an input and for node 0.
        domains: For an input node, a literal over inputs alone that is taken to hold always, such
            as the bounds of a number. Solvers assume it by themselves.
        resting: The input nodes that are true in one assignment that satisfies every domain.
        solver: The name of the SAT solver for questions about this circuit.
        side_solver: Where `sat.impossible` keeps its solver.
        mode: The context in which JAX traces and computes for it, whenever that is.
    """

    def __init__(self, max_gates: int = MAX_GATES, solver: str = "cadical") -> None:
        self.max_gates, self.solver = max_gates, solver
        self.gates: list[tuple[int, int, int] | None] = [None]
        self.domains: dict[int, int] = {}
        self.resting: set[int] = set()
        self.side_solver: Any = None
        self.mode: Callable[[], AbstractContextManager[Any]] = nullcontext
        self._known: dict[tuple[int, int, int], int] = {}

    def __len__(self) -> int:
        return len(self.gates)

    def input(self) -> int:
        self.gates.append(None)
        return 2 * len(self.gates) - 2

    def _gate(self, gate: tuple[int, int, int]) -> int:
        literal = self._known.get(gate)
        if literal is None:
            if len(self.gates) > self.max_gates:
                raise LimitError(
                    f"The circuit needs more than {self.max_gates:,} gates. Large tables, loops "
                    "and grids that are indexed by the state cost the most."
                )
            literal = self._known[gate] = 2 * len(self.gates)
            self.gates.append(gate)
        return literal

    def both(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a <= TRUE:
            return b if a else FALSE
        if a ^ b <= 1:
            return a if a == b else FALSE
        return self._gate((a, b, FALSE))

    def either(self, a: int, b: int) -> int:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def implies(self, a: int, b: int) -> int:
        return self.both(a, b ^ 1) ^ 1

    def differ(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a <= TRUE:
            return a ^ b
        if a ^ b <= 1:
            return a ^ b
        return self._gate((a & -2, b | 1, b & -2)) ^ (a ^ b) & 1

    def choose(self, test: int, then: int, otherwise: int) -> int:
        if test <= TRUE or then == otherwise:
            return then if test else otherwise
        if test & 1:
            test, then, otherwise = test ^ 1, otherwise, then
        if then ^ test <= 1:
            then ^= test ^ TRUE
        if otherwise ^ test <= 1:
            otherwise ^= test
        if then <= TRUE:
            return self.either(test, otherwise) if then else self.both(test ^ 1, otherwise)
        if otherwise <= TRUE:
            return self.either(test ^ 1, then) if otherwise else self.both(test, then)
        if then ^ otherwise == 1:
            return self.differ(test, otherwise)
        flip = then & 1
        return self._gate((test, then ^ flip, otherwise ^ flip)) ^ flip

    def all(self, literals: Iterable[int]) -> int:
        # Sorted, so that the same set gives the same gate; balanced, so that it is shallow.
        level = sorted(set(map(int, literals)) - {TRUE})
        if not level or level[0] == FALSE:
            return FALSE if level else TRUE
        return pairwise(self.both, level)

    def any(self, literals: Iterable[int]) -> int:
        return self.all(literal ^ 1 for literal in literals) ^ 1

    def cone(self, literals: ArrayLike, known: Container[int] = ()) -> list[int]:
        """The nodes that `literals` depend on, in order, short of the `known` nodes."""
        seen, gates = {0}, self.gates
        pending = np.ravel(literals).tolist()
        while pending:
            node = pending.pop() >> 1
            if node not in seen and node not in known:
                seen.add(node)
                pending += gates[node] or ()
        return sorted(seen)[1:]

    def support(self, literals: ArrayLike) -> list[int]:
        """The inputs, as literals, that `literals` are wired to."""
        return [2 * node for node in self.cone(literals) if self.gates[node] is None]

    def conjuncts(self, literal: int) -> list[int]:
        """Literals that are no "and" gates, and that all hold just where `literal` does."""
        parts, seen, pending = [], {TRUE}, [int(literal)]
        while pending:
            if (part := pending.pop()) not in seen:
                seen.add(part)
                gate = None if part & 1 else self.gates[part >> 1]
                if gate and gate[2] == FALSE:
                    pending += gate[1], gate[0]
                else:
                    parts.append(part)
        return parts

    def substitute(self, literals: ArrayLike, replacements: Mapping[int, int]) -> np.ndarray:
        """`literals`, built again with others in the place of some inputs or gates.

        The replacements must satisfy the domains of what they replace, on which folding relied.
        """
        return self.substitution(replacements)(literals)

    def substitution(self, replacements: Mapping[int, int]) -> Callable[[ArrayLike], np.ndarray]:
        """`substitute` as a function that rebuilds each gate only once."""
        new = {old >> 1: int(literal ^ old & 1) for old, literal in replacements.items()}
        new[0] = FALSE

        def rebuild(literals: ArrayLike) -> np.ndarray:
            for node in self.cone(literals, new):
                if (gate := self.gates[node]) is None:
                    new[node] = 2 * node
                else:
                    a, b, c = gate
                    new[node] = self.choose(
                        new[a >> 1] ^ a & 1, new[b >> 1] ^ b & 1, new[c >> 1] ^ c & 1
                    )
            rebuilt = [new[old >> 1] ^ old & 1 for old in np.ravel(literals).tolist()]
            return np.array(rebuilt, np.int64).reshape(np.shape(literals))

        return rebuild

    def load(self, netlist: Netlist, inputs: Sequence[int]) -> np.ndarray:
        """The outputs of a netlist whose inputs are these literals."""
        if len(inputs) != netlist.inputs:
            raise ValueError(f"The netlist has {netlist.inputs} inputs, not {len(inputs)}.")
        nodes = [FALSE, *map(int, inputs)]
        for gate in netlist.gates.tolist():
            nodes.append(self.choose(*(nodes[old >> 1] ^ old & 1 for old in gate)))
        return np.asarray(np.array(nodes)[netlist.outputs >> 1] ^ netlist.outputs & 1)

    def export(self, outputs: ArrayLike, inputs: Sequence[int]) -> Netlist:
        """The cone of `outputs`, as a function of `inputs`: distinct literals, not negated."""
        depths = {literal >> 1: 0 for literal in (FALSE, *inputs)}
        if len(depths) <= len(inputs) or any(literal & 1 for literal in inputs):
            raise ValueError("The inputs must be distinct, and neither constant nor negated.")
        leaves, nodes = list(depths), self.cone(outputs, depths)
        for node in nodes:
            if (gate := self.gates[node]) is None:
                raise ValueError(f"The outputs depend on the input {2 * node}, which is not given.")
            depths[node] = 1 + max(depths[gate[0] >> 1], depths[gate[1] >> 1], depths[gate[2] >> 1])
        nodes.sort(key=depths.__getitem__)
        places = np.zeros(len(self), np.int32)
        places[leaves + nodes] = np.arange(len(depths))

        def renumbered(literals: Any) -> np.ndarray:
            old = np.asarray(literals, np.int32)
            return 2 * places[old >> 1] + (old & 1)

        gates = renumbered([self.gates[node] for node in nodes]).reshape(-1, 3)
        sizes = np.bincount(np.array([depths[node] for node in nodes], int))[1:]
        return Netlist(len(inputs), gates, np.cumsum(sizes, dtype=np.int32), renumbered(outputs))

    def simulate(self, outputs: ArrayLike, inputs: Mapping[int, np.ndarray]) -> np.ndarray:
        """The outputs `[samples, ...]`, given a Boolean vector of samples for each input."""
        bits = np.stack(list(inputs.values()), axis=1) if inputs else np.zeros((1, 0), bool)
        return self.export(outputs, list(inputs)).run(bits)
