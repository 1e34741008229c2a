"""Proving a system's claims by induction, or finding a run that breaks one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import jax
import numpy as np

from shieldwall.errors import LimitError
from shieldwall.game.circuit.game import GameCircuit
from shieldwall.game.circuit.sat import Model, UndecidedError
from shieldwall.game.circuit.terms import UntranslatableError
from shieldwall.game.dtypes import is_ours
from shieldwall.game.game import Game
from shieldwall.graph.trace import Counterexample, TraceStep
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.progress import progress
from shieldwall.prove import unrolling
from shieldwall.prove.declared import check_declared
from shieldwall.prove.facts import MAX_ROWS, Fact, Guesser
from shieldwall.prove.obligations import Obligation, Obligations
from shieldwall.prove.questions import places
from shieldwall.prove.runs import Runs, refutes
from shieldwall.prove.system import Claim, Role, System, Trace, bounds_of, open_bits
from shieldwall.runtime.invariant import Invariant

# The search for facts is bounded by counts, so that its result does not depend on the machine.
_GUESSES_AT_ONCE, _ROUNDS, _WIDENINGS = 24, 40, 2000
_MAX_FAULTS = 256


@dataclass(frozen=True)
class Proof:
    """How an attempt ended: proved, refuted by a `run`, or neither.

    Attributes:
        invariant: If proved, what `recheck` needs. The claims hold from wherever it does.
        reason: Otherwise, why not.
        run: A real run from a start state that breaks a claim.
        witness: A state or step that breaks one, but may be unreachable.
        faults: The run or the witnesses, as numbers.
        notes: What a user should know besides, such as that the task's invariant is false.
    """

    invariant: Invariant | None = None
    reason: str = ""
    run: Counterexample | None = None
    witness: Counterexample | None = None
    faults: tuple[Trace, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def proved(self) -> bool:
        return self.invariant is not None


class _FailedError(Exception):
    """Ends an attempt. Its arguments are the traces, and whether they are real runs."""


def prove(
    game: Game[Any] | GameCircuit,
    describe: Callable[[System], object],
    *,
    limits: Limits = DEFAULT_LIMITS,
    hint: Callable[[Any], Any] | None = None,
    search: bool = True,
) -> Proof:
    """Prove what `describe` claims of the system, which it also gives a shield.

    Args:
        hint: A function of the state whose every Boolean is believed to hold in play.
        search: Whether to look for facts and runs. If not, all that fails is in `faults`.
    """
    notes: list[str] = []

    def hinted(system: System) -> None:
        describe(system)
        try:
            parts = system.state.apply(hint, doing="Tracing the task's invariant") if hint else ()
            for part in jax.tree.leaves(parts):
                for literal in part.literals().ravel().tolist():
                    system.lemma(literal, "the task's invariant does not hold")
        except UntranslatableError as error:
            notes.append(f"The task's invariant was left out. {error}")

    def attempt(obligations: Obligations, report: Callable[[float], None]) -> Invariant:
        if search:
            _Search(obligations, notes).settle_all(report)
        else:
            _discharge(obligations, report, promoting=True)
        return obligations.invariant()

    rules = game if isinstance(game, GameCircuit) else GameCircuit(game)
    return _outcome(rules, hinted, attempt, limits, notes)


def recheck(
    game: Game[Any],
    describe: Callable[[System], object],
    invariant: Invariant,
    *,
    limits: Limits = DEFAULT_LIMITS,
) -> Proof:
    """Prove with another solver that `invariant` is inductive, and implies every goal."""

    def loaded(system: System) -> None:
        describe(system)
        if not all(map(np.array_equal, bounds_of(system.variables), invariant[:2])):
            raise _MisfitError
        for lemma in system.circuit.load(invariant.lemmas, open_bits(system.variables)).tolist():
            system.lemma(lemma, "the saved invariant does not hold")

    def attempt(obligations: Obligations, report: Callable[[float], None]) -> Invariant:
        _discharge(obligations, report, promoting=False)
        return invariant

    try:
        return _outcome(GameCircuit(game, solver="glucose"), loaded, attempt, limits, [])
    except _MisfitError:
        return Proof(reason="The saved invariant is about states with other bounds.")


class _MisfitError(Exception):
    pass


def _outcome(
    rules: GameCircuit,
    describe: Callable[[System], None],
    attempt: Callable[[Obligations, Callable[[float], None]], Invariant],
    limits: Limits,
    notes: list[str],
) -> Proof:
    deadline, done = time.monotonic() + limits.max_proof_seconds, [0.0]
    try:
        with progress("Proving (percent of claims)", 100) as show:

            def report(share: float) -> None:
                done[0] = share
                show(100 * share)

            system = System(rules, deadline, lambda: report(done[0]))
            describe(system)
            system.close()
            invariant = attempt(Obligations(system), report)
        if not is_ours(type(rules.game)):
            check_declared(rules.game)
        return Proof(invariant, notes=tuple(notes))
    except _FailedError as failure:
        faults, real = failure.args
        shown = _shown(system, faults[0], real)
        found = {"run": shown} if real else {"witness": shown}
        return Proof(None, shown.cause, faults=tuple(faults), notes=tuple(notes), **found)
    except UndecidedError:
        reason = (
            f"The proof was stopped after {limits.max_proof_seconds:,} seconds. "
            "Raise --max-proof-seconds to give it more."
        )
    except (LimitError, UntranslatableError) as error:
        reason = str(error)
    return Proof(reason=reason, notes=tuple(notes))


def _discharge(
    obligations: Obligations, report: Callable[[float], None], *, promoting: bool
) -> None:
    """Every obligation once. If `promoting`, for someone who wants to hear of all that fail."""
    faults: list[Trace] = []
    for number, claim in enumerate(obligations.claims):
        report(number / len(obligations.claims))
        if promoting:
            _promote_unless_implied(obligations, claim)
        room = (_MAX_FAULTS if promoting else 1) - len(faults)
        faults += (obligations.trace(*found) for found in islice(obligations.failures(claim), room))
    if (start := obligations.failed_start(obligations.claims)) is not None:
        faults.insert(0, start)
    if faults:
        raise _FailedError(faults, False)


def _promote_unless_implied(obligations: Obligations, claim: Claim) -> None:
    if claim not in obligations.inductive and any(obligations.failures(claim)):
        obligations.promote(claim)


class _Search:
    """Changes the lemmas until every obligation holds. It decides nothing by itself."""

    def __init__(self, obligations: Obligations, notes: list[str]) -> None:
        self._obligations, self._notes = obligations, notes
        self._system, self._questions = obligations.system, obligations.questions
        self._changes = self._widenings = 0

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
            self._settle_fact(claim.subject)
            return
        if (start := obligations.failed_start([claim])) is not None:
            if not self._refuted(claim):
                self._runs.replay(start.values[:, : self._system.fields], start.actions)
            self._give_up(start)
            return
        _promote_unless_implied(obligations, claim)
        for obligation in obligations.of(claim):
            rounds = 0
            while (model := obligations.witness(obligation)) is not None:
                witness, rounds = obligations.trace(obligation, model), rounds + 1
                if self._refuted(claim):
                    self._give_up(witness)
                    return
                if rounds > _ROUNDS or not self._strengthen(obligation, model, settled=False):
                    unrolling.search(self._system, self._runs, witness)
                    self._give_up(witness)
                    return

    def _refuted(self, claim: Claim) -> bool:
        """Whether a run has broken it. One that shows the shield to be wrong ends the attempt."""
        for broken, run in self._runs.broken.items():
            if refutes(broken):
                raise _FailedError([run], True)
        return claim in self._runs.broken

    def _give_up(self, witness: Trace) -> None:
        claim = witness.claim
        real = self._refuted(claim)
        trace = self._runs.broken[claim] if real else witness
        if claim.role is not Role.LEMMA:
            raise _FailedError([trace], False)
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

    def _replace(self, old: Claim | None, new: Claim | None) -> None:
        self._changes += 1
        if old is not None:
            self._obligations.remove(old)
        if new is not None:
            self._obligations.add(new)

    def _strengthen(self, obligation: Obligation, model: Model | None, *, settled: bool) -> bool:
        """Adopt a few facts that together would do, if there are any, and try to prove them."""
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
        # A fact that defends another is left to the next pass, which keeps the recursion flat.
        for fact in () if settled else guessed:
            self._settle_fact(fact)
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
            self._widenings += 1
            if len(fact.rows) >= MAX_ROWS or self._widenings > _WIDENINGS:
                self._replace(fact.claim, None)
                return
            low, high = bounds_of(self._system.variables)
            wider = fact.widened(trace.values[-1].clip(low, high))
            self._replace(fact.claim, wider.claim)
            fact = wider


def _shown(system: System, trace: Trace, real: bool) -> Counterexample:
    game, (low, high) = system.game, system.game.field_bounds
    names = list(dict.fromkeys(system.labels))
    states = trace.values[:, : system.fields].astype(np.int32)
    truths = jax.jit(jax.vmap(lambda row: game.valuation(game.unflatten(row), names)))(states)
    steps = []
    for actions, state, truth in zip(
        [None, *trace.actions], states, np.asarray(truths), strict=True
    ):
        inside = ((state >= low) & (state <= high)).all()
        steps.append(
            TraceStep(
                None if actions is None else tuple(actions.tolist()),
                tuple(state.tolist()),
                tuple(name for name, holds in zip(names, truth, strict=True) if holds),
                game.draw_text(game.unflatten(state)) if inside else str(state.tolist()),
            )
        )
    cause = f"At the last step of a run under the shield, {trace.claim.cause}."
    if not real:
        how = "In" if len(states) == 1 else "After a step from"
        cause = (
            f"{how} the state {states[0].tolist()}, {trace.claim.cause}. That may never come "
            "about: no run to it was found, nor a fact that rules it out."
        )
    return Counterexample(cause, tuple(steps), game.action_names)
