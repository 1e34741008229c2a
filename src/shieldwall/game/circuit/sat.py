"""Questions about a circuit, put to an incremental SAT solver."""

import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike
from pysat import solvers

from shieldwall.errors import LimitError, unknown
from shieldwall.game.circuit.gates import FALSE, Circuit
from shieldwall.game.circuit.words import Word

SOLVERS = {"cadical": "cadical195", "glucose": "glucose4"}
# Conflicts between two looks at the clock, and at Ctrl-C.
_SLICE = 4_000
# The most conflicts for a question that comes up during a translation.
_SIDE_CONFLICTS = 20_000


class UndecidedError(LimitError):
    """The solver reached its limit with no answer."""


class Model:
    """One assignment. It gives a value to every literal, even one that is made later."""

    def __init__(self, circuit: Circuit, variables: dict[int, int], signed: list[int]) -> None:
        self._circuit, self._variables, self._signed = circuit, variables, signed
        self._derived = {0: False}

    def __contains__(self, node: object) -> bool:
        """Whether a node's value is at hand."""
        count = len(self._signed)
        return node in self._derived or self._variables.get(node, count + 1) <= count  # type: ignore[call-overload]

    def _read(self, literal: int) -> bool:
        value = self._derived.get(literal >> 1)
        if value is None:
            value = self._signed[self._variables[literal >> 1] - 1] > 0
        return value != literal & 1

    def holds(self, literal: int) -> bool:
        # Only the branch that a test takes is followed, so a large table costs one path.
        pending = [int(literal) >> 1]
        while pending:
            if (node := pending[-1]) in self:
                pending.pop()
            elif (gate := self._circuit.gates[node]) is None:
                self._derived[node] = node in self._circuit.resting
            elif gate[0] >> 1 not in self:
                pending.append(gate[0] >> 1)
            elif (taken := gate[1] if self._read(gate[0]) else gate[2]) >> 1 not in self:
                pending.append(taken >> 1)
            else:
                self._derived[node] = self._read(taken)
        return self._read(int(literal))

    def truths(self, literals: ArrayLike) -> np.ndarray:
        values = [self.holds(literal) for literal in np.ravel(literals).tolist()]
        return np.array(values, bool).reshape(np.shape(literals))

    def number(self, word: Word) -> int:
        return sum(w for bit, w in zip(word.bits, word.weights, strict=True) if self.holds(bit))


class Solver:
    """Encodes only the gates that its clauses and questions reach, with their inputs' domains.

    Args:
        circuit: It may go on growing.
        deadline: The `time.monotonic()` past which `solve` raises `UndecidedError`.
        tick: Called now and then during a long search.

    Attributes:
        core: After `solve` found no model, some of its assumptions that already have none.
    """

    def __init__(
        self,
        circuit: Circuit,
        *,
        deadline: float = float("inf"),
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        if circuit.solver not in SOLVERS:
            raise unknown("SAT solver", circuit.solver, SOLVERS)
        self.circuit, self.deadline, self.tick = circuit, deadline, tick
        self.core: list[int] = []
        self._solver = solvers.Solver(name=SOLVERS[circuit.solver])
        self._solver.add_clause([-1])
        self._variables = {0: 1}
        # On the main thread, PySAT answers Ctrl-C by jumping out of the solver's C++.
        self._thread = ThreadPoolExecutor(1)

    @property
    def encoded(self) -> Collection[int]:
        """The nodes that it has been shown."""
        return self._variables

    def _signed(self, literal: int) -> int:
        variable = self._variables[literal >> 1]
        return -variable if literal & 1 else variable

    def _encode(self, literals: list[int]) -> list[int]:
        variables, signed, add = self._variables, self._signed, self._solver.add_clause
        domains = set()
        for node in self.circuit.cone(literals, variables):
            out = variables[node] = len(variables) + 1
            if (gate := self.circuit.gates[node]) is None:
                # The solver must know of every variable, or its models come out short.
                add([out, -1])
                if node in self.circuit.domains:
                    domains.add(self.circuit.domains[node])
                continue
            test, then = signed(gate[0]), signed(gate[1])
            add([-test, -then, out])
            if gate[2] == FALSE:
                add([test, -out])
                add([then, -out])
                continue
            otherwise = signed(gate[2])
            add([-test, then, -out])
            add([test, -otherwise, out])
            add([test, otherwise, -out])
            if then != -otherwise:
                # Implied, but they let it propagate before the test is known.
                add([-then, -otherwise, out])
                add([then, otherwise, -out])
        for domain in sorted(domains):
            self.require(domain)
        return list(map(signed, literals))

    def add(self, clause: Iterable[int]) -> None:
        """From now on, at least one of these literals holds."""
        self._solver.add_clause(self._encode([*map(int, clause)] or [FALSE]))

    def require(self, *literals: int) -> None:
        """From now on, all of these hold."""
        for literal in literals:
            self.add([literal])

    def solve(self, assumptions: Iterable[int] = (), conflicts: int | None = None) -> Model | None:
        """A model in which the assumptions hold, or None if it is proved that there is none.

        Raises:
            UndecidedError: The deadline passed, or about `conflicts` conflicts were spent.
        """
        literals = list(dict.fromkeys(map(int, assumptions)))
        assumed, spent = self._encode(literals), 0
        while True:
            if time.monotonic() > self.deadline:
                raise UndecidedError("The SAT solver reached its time limit.")
            if conflicts is not None and spent >= conflicts:
                raise UndecidedError(f"The SAT solver reached its limit of {conflicts} conflicts.")
            budget = _SLICE if conflicts is None else min(_SLICE, conflicts - spent)
            self._solver.conf_budget(budget)
            answer = self._thread.submit(self._solver.solve_limited, assumed).result()
            if answer:
                return Model(self.circuit, self._variables, self._solver.get_model())
            if answer is not None:
                failed = set(self._solver.get_core() or ())
                self.core = [a for a, s in zip(literals, assumed, strict=True) if s in failed]
                return None
            spent += budget
            self.tick()


def impossible(circuit: Circuit, literal: int) -> bool | None:
    """Whether `literal` is false for all inputs within their domains; None if that is too hard."""
    if literal == FALSE:
        return True
    if circuit.side_solver is None:
        circuit.side_solver = Solver(circuit)
    try:
        return circuit.side_solver.solve([literal], _SIDE_CONFLICTS) is None
    except UndecidedError:
        return None
