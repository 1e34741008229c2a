"""Finding the lemmas with which a system's claims are inductive, or a run that breaks one."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from shieldwall.game.circuit.sat import Model
from shieldwall.prove import unrolling
from shieldwall.prove.facts import MAX_ROWS, Fact, Guesser
from shieldwall.prove.obligations import Obligation, Obligations
from shieldwall.prove.questions import ExhaustedError, places
from shieldwall.prove.runs import Runs, refutes
from shieldwall.prove.system import Claim, Role, Trace, bounds_of

# The search for facts is bounded by counts, so that its result does not depend on the machine.
_GUESSES_AT_ONCE, _EFFORT, _EFFORT_OF_GUESS = 24, 12_000, 40


class FailedError(Exception):
    """Ends an attempt. Its arguments are the trace, and whether it is a real run."""


class Search:
    """Changes the lemmas until every obligation holds. It decides nothing by itself."""

    def __init__(self, obligations: Obligations, notes: list[str]) -> None:
        self._obligations, self._notes = obligations, notes
        self._system, self._questions = obligations.system, obligations.questions
        self._changes = 0
        self._unsettled: list[Fact] = []

    @cached_property
    def _runs(self) -> Runs:
        runs = Runs(self._system)
        runs.play()
        return runs

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser(self._system, self._runs.seen)

    def settle_all(self, report: Callable[[float], None]) -> None:
        """A lemma that changes may undo what was shown, so the last pass is one without changes."""
        obligations, changes = self._obligations, -1
        # In one batch, the starts cost little.
        obligations.failed_start(obligations.claims)
        while changes != self._changes:
            changes = self._changes
            claims = sorted(obligations.claims, key=lambda claim: claim.role is not Role.LEMMA)
            for number, claim in enumerate(claims):
                report(number / len(claims))
                if claim in obligations.claims:
                    self._settle(claim)

    def _settle(self, claim: Claim) -> None:
        obligations = self._obligations
        if isinstance(claim.subject, Fact):
            # It was proved with the help of others, which may have been widened since.
            obligations.allowance = self._questions.effort + _EFFORT
            try:
                self._settle_fact(claim.subject)
            except ExhaustedError:
                self._drop(claim.subject.key)
            finally:
                obligations.allowance = math.inf
                self._unsettled.clear()
            return
        if (start := obligations.failed_start([claim])) is not None:
            if not self._refuted(claim):
                self._runs.replay(start.values[:, : self._system.fields], start.actions)
            self._give_up(start)
            return
        if claim not in obligations.inductive and any(obligations.failures(claim)):
            obligations.promote(claim)
        for obligation in obligations.of(claim):
            if (model := obligations.witness(obligation)) is None:
                continue
            witness = obligations.trace(obligation, model)
            if not self._refuted(claim):
                if self._mend(obligation, model):
                    continue
                unrolling.search(self._system, self._runs, witness)
            self._give_up(witness)
            return

    def _mend(self, obligation: Obligation, model: Model | None) -> bool:
        """Whether facts were found, within the effort allowed, with which the obligation holds."""
        obligations, before = self._obligations, set(self._obligations.claims)
        obligations.allowance = self._questions.effort + _EFFORT
        try:
            while model is not None and self._strengthen(obligation, model, settled=False):
                while self._unsettled:
                    self._settle_fact(self._unsettled.pop())
                model = obligations.witness(obligation)
        except ExhaustedError:
            self._unsettled.clear()
        finally:
            obligations.allowance = math.inf
        if model is not None:
            for claim in [claim for claim in obligations.claims if claim not in before]:
                self._replace(claim, None)
        return model is None

    def _refuted(self, claim: Claim) -> bool:
        """Whether a run has broken it. One that shows the shield to be wrong ends the attempt."""
        for broken, run in self._runs.broken.items():
            if refutes(broken):
                raise FailedError(run, True)
        return claim in self._runs.broken

    def _give_up(self, witness: Trace) -> None:
        claim = witness.claim
        real = self._refuted(claim)
        trace = self._runs.broken[claim] if real else witness
        if claim.role is not Role.LEMMA:
            raise FailedError(trace, False)
        self._replace(claim, None)
        state = trace.values[-1, : self._system.fields].tolist()
        if claim.cause and not any(claim.cause in note for note in self._notes):
            self._notes.append(
                f"After {len(trace.actions)} steps of a real run, {claim.cause} in the state "
                f"{state}. The proof went on without it."
                if real
                else f"The proof could not rule out that {claim.cause} in the state {state}, "
                "and went on without it."
            )

    def _drop(self, key: Any) -> None:
        for claim in list(self._obligations.claims):
            if isinstance(claim.subject, Fact) and claim.subject.key == key:
                self._replace(claim, None)

    def _replace(self, old: Claim | None, new: Claim | None) -> None:
        self._changes += 1
        if old is not None:
            self._obligations.remove(old)
        if new is not None:
            self._obligations.add(new)

    def _strengthen(self, obligation: Obligation, model: Model | None, *, settled: bool) -> bool:
        """Adopt a few facts that together would do, if there are any. They are not proved yet."""
        obligations, guessed = self._obligations, list[Fact]()

        def witness(facts: Sequence[Fact]) -> Model | None:
            return obligations.witness(obligation, [fact.claim.body for fact in facts])

        while model is not None:
            count = len(self._system.variables)
            scopes = self._questions.scope(obligation.fault), self._questions.scope_asked, -1
            variables = [list(places(scope & (1 << count) - 1)) for scope in scopes]
            guesses = self._guesser.against(model, obligation.fault, variables)
            fact = next((fact for fact in guesses if fact.settled or not settled), None)
            if fact is None or len(guessed) == _GUESSES_AT_ONCE:
                # Those so far may be true, and leave a witness that is easier to explain.
                break
            guessed.append(fact)
            self._questions.effort += _EFFORT_OF_GUESS
            model = witness(guessed)
        if not guessed or (model is not None and settled):
            return False
        for fact in guessed[::-1] if model is None else ():
            if (rest := [other for other in guessed if other is not fact]) and not witness(rest):
                guessed = rest
        if model is not None and fact is None:
            return False
        for fact in guessed:
            self._guesser.tried.add(fact.key)
            self._replace(None, fact.claim)
        self._unsettled += guessed
        return True

    def _settle_fact(self, fact: Fact) -> None:
        obligations = self._obligations
        while True:
            self._system.tick()
            found = next(obligations.failures(fact.claim), None)
            if found and fact.settled and self._strengthen(*found, settled=True):
                continue
            trace = obligations.trace(*found) if found else obligations.failed_start([fact.claim])
            if trace is None:
                return
            if len(fact.rows) >= MAX_ROWS:
                self._replace(fact.claim, None)
                return
            low, high = bounds_of(self._system.variables)
            wider = fact.widened(trace.values[-1].clip(low, high))
            self._replace(fact.claim, wider.claim)
            fact = wider
