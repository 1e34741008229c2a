"""The proof obligations of an inductive invariant. Every "proved" rests on this module.

The *invariant* is the shield's own claims, the lemmas, and the goals that were promoted. Each
holds at every start, and after every step from a state in which all claims hold. The other goals
follow from the invariant in the same state.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shieldwall.game.circuit import words
from shieldwall.game.circuit.gates import TRUE
from shieldwall.game.circuit.sat import Model
from shieldwall.prove.questions import Pool, Questions
from shieldwall.prove.system import Claim, Role, System, Trace, bounds_of, open_bits
from shieldwall.runtime.invariant import Invariant


class Obligation(NamedTuple):
    """`fault` is impossible where `given` holds, on a step or else in a state."""

    claim: Claim
    fault: int
    given: int
    on_step: bool


class Obligations:
    """`allowance` is the effort past which `witness` raises `ExhaustedError`."""

    def __init__(self, system: System) -> None:
        questions = Questions(system)
        self.system, self.questions = system, questions
        self.claims: list[Claim] = []
        self.inductive: set[Claim] = set()
        self._invariant, self._before = Pool(system, questions), Pool(system, questions)
        self._cores: dict[Obligation, list[int]] = {}
        self._begun = {TRUE}
        self.allowance = math.inf
        for literal in system.enabled:
            self._before.add(literal)
        for claim in system.claims:
            self.add(claim)

    def add(self, claim: Claim) -> None:
        self.claims.append(claim)
        self._before.add(self.system.holds(claim), claim)
        if claim.role is not Role.GOAL:
            self.promote(claim)

    def promote(self, claim: Claim) -> None:
        self.inductive.add(claim)
        self._invariant.add(self.system.holds(claim), claim)

    def remove(self, lemma: Claim) -> None:
        self.claims.remove(lemma)
        self.inductive.remove(lemma)
        for pool in (self._invariant, self._before):
            pool.remove(self.system.holds(lemma), lemma)

    @cached_property
    def _after(self) -> Pool:
        """The shield's own claims after the step. They are proved without this pool."""
        system, pool = self.system, Pool(self.system, self.questions)
        for claim in self.claims:
            if claim.role is Role.SHIELD:
                pool.add(int(system.primed(system.holds(claim))), claim)
        return pool

    def of(self, claim: Claim) -> list[Obligation]:
        """What has to be shown besides the starts, split so that each part is local."""
        system, on_step = self.system, claim in self.inductive
        body, given = claim.body, claim.given
        if claim.kept is not None:
            body, given = int(system.stepped(claim.kept)), TRUE
        elif on_step:
            body, given = system.primed([body, given]).tolist()
        parts = system.circuit.conjuncts(body)
        return [Obligation(claim, part ^ 1, given, on_step) for part in parts]

    def _pools(self, obligation: Obligation) -> list[Pool]:
        if not obligation.on_step:
            return [self._invariant]
        return [self._before] + [self._after] * (obligation.claim.role is not Role.SHIELD)

    def witness(self, obligation: Obligation, supposed: Sequence[int] = ()) -> Model | None:
        """A model in which it fails. With `supposed` literals, None proves nothing."""
        pools, core = self._pools(obligation), self._cores.get(obligation)
        if core is not None and all(any(h in pool.owners for pool in pools) for h in core):
            self.questions.core = []
            return None
        model = self.questions.ask(
            obligation.fault, pools, [obligation.given, *supposed], self.allowance
        )
        if model is None and not supposed:
            self._cores[obligation] = [h for h in self.questions.core if h != obligation.given]
        return model

    def failures(self, claim: Claim) -> Iterator[tuple[Obligation, Model]]:
        for obligation in self.of(claim):
            if (model := self.witness(obligation)) is not None:
                yield obligation, model

    def trace(self, obligation: Obligation, model: Model) -> Trace:
        system = self.system
        values = [list(map(model.number, system.variables))]
        if not obligation.on_step:
            return Trace(
                obligation.claim, np.array(values), np.zeros((0, len(system.actions)), int)
            )
        after = [*system.step.result.words(), *system.following[system.fields :]]
        _, actions, chance = system.step.decode(model)
        values.append(list(map(model.number, after)))
        return Trace(obligation.claim, np.array(values), actions[None], chance)

    def failed_start(self, claims: Sequence[Claim]) -> Trace | None:
        """A possible start at which one of the claims fails."""
        system, c = self.system, self.system.circuit
        claims = [claim for claim in claims if system.first(claim) not in self._begun]
        firsts, idle = list(map(system.first, claims)), np.zeros((0, len(system.actions)), int)
        if claims and (rows := self.listed_starts) is not None:
            holds = c.simulate(firsts, words.assign(system.variables, rows))
            for row, k in np.argwhere(~holds)[:1]:
                return Trace(claims[k], rows[row : row + 1], idle)
        else:
            for claim, first in zip(claims, system.started(firsts).tolist(), strict=True):
                for part in c.conjuncts(first):
                    if (model := self.questions.ask(part ^ 1, [self._starting])) is not None:
                        start = [*system.state.fields, *system.updates()[0]]
                        return Trace(claim, np.array([list(map(model.number, start))]), idle)
        self._begun.update(firsts)
        return None

    @cached_property
    def _starting(self) -> Pool:
        pool = Pool(self.system, self.questions)
        pool.add(self.system.state.start)
        return pool

    @cached_property
    def listed_starts(self) -> np.ndarray | None:
        """The variables at every start, unless the game describes its starts."""
        system = self.system
        if system.state.described_start is not None:
            return None
        return system.with_memory(system.rules.listed_starts)

    def invariant(self) -> Invariant:
        """Once nothing fails: the promoted goals, and the lemmas that the proof has used."""
        system = self.system
        pending = [claim for claim in self.claims if claim.role is not Role.LEMMA]
        used = set(pending)
        while pending:
            for obligation in self.of(pending.pop()):
                for hypothesis in self._cores[obligation]:
                    for pool in self._pools(obligation):
                        for owner in pool.owners.get(hypothesis, ()):
                            if owner is not None and owner not in used:
                                used.add(owner)
                                pending.append(owner)
        stored = [
            system.holds(claim)
            for claim in self.claims
            if claim in used and claim in self.inductive and claim.kept is None
        ]
        lemmas = system.circuit.export(np.array(stored, int), open_bits(system.variables))
        return Invariant(*bounds_of(system.variables), lemmas)
