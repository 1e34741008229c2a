"""SAT questions that stay local: a hypothesis is encoded only once a model breaks it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from shieldwall.game.circuit.gates import FALSE, Circuit
from shieldwall.game.circuit.sat import Model, Solver, UndecidedError
from shieldwall.game.circuit.words import Word
from shieldwall.prove.symmetry import Twins
from shieldwall.prove.system import Claim, System

# The most hypotheses that one model brings in.
_AT_ONCE = 4
# Conflicts between two looks at the effort; and what counts as a unit of it, about a millisecond.
_CONFLICTS, _CONFLICTS_PER_UNIT, _NODES_PER_UNIT = 2_000, 10, 2_000


class ExhaustedError(Exception):
    """A question took the effort past what was allowed for it."""


def scopes(c: Circuit, unknowns: Sequence[Word], others: int) -> Callable[[int], int]:
    """For a literal, a bit for each of `unknowns` that it reads, and `others` for any more."""
    known = {bit >> 1: 1 << k for k, word in enumerate(unknowns) for bit in word.bits} | {0: 0}

    def scope(literal: int) -> int:
        if literal >> 1 not in known:
            for node in c.cone(literal, known):
                if (gate := c.gates[node]) is None:
                    known[node] = others
                else:
                    known[node] = known[gate[0] >> 1] | known[gate[1] >> 1] | known[gate[2] >> 1]
        return known[literal >> 1]

    return scope


class Questions:
    """The *scope* of a literal has a bit for each variable, action and other input that it reads.

    Attributes:
        core: The hypotheses that the last question without a model rested on.
        scope_asked: The scope of the last question, with its hypotheses.
        effort: The work so far, as a count that does not depend on the machine.
    """

    def __init__(self, system: System) -> None:
        self._system, self._circuit = system, system.circuit
        unknowns = [*system.variables, *system.actions.words()]
        self._others = 1 << len(unknowns)
        self.scope = scopes(system.circuit, unknowns, self._others)
        self._solver, self._scope = self._system.solver(), 0
        self._helped: dict[int, list[int]] = {}
        self._unknowns, self._twins = unknowns, Twins(system.circuit)
        self.core: list[int] = []
        self.scope_asked = self.effort = 0

    def ask(
        self, fault: int, pools: Sequence["Pool"], given: Sequence[int] = (), most: float = math.inf
    ) -> Model | None:
        """A model of `fault` and of every hypothesis, `given` or in the pools; or None."""
        self.core = []
        if fault == FALSE:
            return None
        scope = self.scope(fault)
        read = [self._unknowns[k] for k in places(scope & ~self._others)]

        def granted(hypothesis: int) -> bool:
            return hypothesis in given or any(hypothesis in pool.owners for pool in pools)

        if (core := self._twins.core(read, fault, granted)) is not None:
            self._system.tick()
            self.core = core
            return None
        solver = self._solver_for(fault)
        # Questions about one scope tend to need the same hypotheses.
        active = [h for h in self._helped.get(scope, ()) if any(h in pool.owners for pool in pools)]
        while (model := self._solve(solver, [fault, *active], most)) is not None:
            self.scope_asked = scope
            for hypothesis in active:
                self.scope_asked |= self.scope(hypothesis)
            broken = [h for h in given if not model.holds(h)] or self._broken(model, scope, pools)
            if not broken:
                self._helped[scope] = active
                return model
            active += broken
        self.core = self._helped[scope] = [h for h in solver.core if h in active]
        self._twins.add(read, fault, self.core)
        return None

    def _solve(self, solver: Solver, assumptions: list[int], most: float) -> Model | None:
        while self.effort < most:
            self.effort += 1 + len(solver.encoded) // _NODES_PER_UNIT
            try:
                return solver.solve(assumptions, _CONFLICTS)
            except UndecidedError:
                self._system.tick()
                self.effort += _CONFLICTS // _CONFLICTS_PER_UNIT
        raise ExhaustedError

    def _solver_for(self, fault: int) -> Solver:
        """The last one, with what it has learnt, unless most of that is beside the point."""
        cone, known = self._circuit.cone(fault), self._solver.encoded
        shared = sum(node in known for node in cone)
        alike = 2 * shared > len(cone) and len(known) < 20 * len(cone)
        if not alike and self.scope(fault) != self._scope:
            self._solver = self._system.solver()
        self._scope = self.scope(fault)
        return self._solver

    def _broken(self, model: Model, scope: int, pools: Sequence["Pool"]) -> list[int]:
        """A few hypotheses that fail in the model, of those that add least to the scope."""

        def distance(hypothesis: int) -> tuple[int, int, int]:
            own = self.scope(hypothesis)
            return (own & ~scope).bit_count(), -(own & scope).bit_count(), hypothesis

        near = set(chain.from_iterable(pool.touching(scope) for pool in pools))
        for hypotheses in (near, chain.from_iterable(pool.owners for pool in pools)):
            found: list[int] = []
            for hypothesis in sorted(hypotheses, key=distance):
                if found and distance(hypothesis)[0] > distance(found[0])[0]:
                    break
                if not model.holds(hypothesis):
                    found.append(hypothesis)
                    if len(found) == _AT_ONCE and hypotheses is near:
                        break
            if found:
                return found
        return []


class Pool:
    """Hypotheses, split at "and", each with the claims that it stems from."""

    def __init__(self, system: System, questions: Questions) -> None:
        self._circuit, self._scope = system.circuit, questions.scope
        self.owners: dict[int, list[Claim | None]] = {}
        self._readers: dict[int, set[int]] = defaultdict(set)

    def add(self, literal: int, owner: Claim | None = None) -> None:
        for part in self._circuit.conjuncts(literal):
            self.owners.setdefault(part, []).append(owner)
            for place in places(self._scope(part)):
                self._readers[place].add(part)

    def remove(self, literal: int, owner: Claim) -> None:
        for part in self._circuit.conjuncts(literal):
            self.owners[part].remove(owner)
            if not self.owners[part]:
                del self.owners[part]
                for place in places(self._scope(part)):
                    self._readers[place].remove(part)

    def touching(self, scope: int) -> Iterable[int]:
        return chain.from_iterable(self._readers[place] for place in places(scope))


def places(scope: int) -> Iterator[int]:
    while scope:
        yield (scope & -scope).bit_length() - 1
        scope &= scope - 1
