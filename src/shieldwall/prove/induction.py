"""Proving a system's claims by induction, or finding a run that breaks one."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import jax
import numpy as np

from shieldwall.errors import LimitError
from shieldwall.game.circuit.game import GameCircuit
from shieldwall.game.circuit.sat import UndecidedError
from shieldwall.game.circuit.terms import UntranslatableError
from shieldwall.game.dtypes import is_ours
from shieldwall.game.game import Game
from shieldwall.graph.trace import Counterexample, TraceStep
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.ending import ENDED
from shieldwall.progress import progress
from shieldwall.prove.declared import check_declared
from shieldwall.prove.obligations import Obligations
from shieldwall.prove.search import FailedError, Search
from shieldwall.prove.system import System, Trace, bounds_of, open_bits
from shieldwall.runtime.invariant import Invariant


@dataclass(frozen=True)
class Proof:
    """How an attempt ended: proved, refuted by a `run`, or neither.

    Attributes:
        invariant: If proved, what `recheck` needs. The claims hold from wherever it does.
        reason: Otherwise, why not.
        run: A real run from a start state that breaks a claim.
        witness: A state or step that breaks one, but may be unreachable.
        fault: The run or the witness, as numbers.
        notes: What a user should know besides, such as that the task's invariant is false.
    """

    invariant: Invariant | None = None
    reason: str = ""
    run: Counterexample | None = None
    witness: Counterexample | None = None
    fault: Trace | None = None
    notes: tuple[str, ...] = ()

    @property
    def proved(self) -> bool:
        return self.invariant is not None


def prove(
    game: Game[Any] | GameCircuit,
    describe: Callable[[System], object],
    *,
    limits: Limits = DEFAULT_LIMITS,
    hint: Callable[[Any], Any] | None = None,
) -> Proof:
    """Prove what `describe` claims of the system, which it also gives a shield.

    `hint` is a function of the state whose every Boolean is believed to hold in play.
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
        Search(obligations, notes).settle_all(report)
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
        _discharge(obligations, report)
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
        with rules.circuit.mode(), progress("Proving (percent of claims)", 100) as show:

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
    except FailedError as failure:
        fault, real = failure.args
        shown = _shown(system, fault, real)
        found = {"run": shown} if real else {"witness": shown}
        return Proof(None, shown.cause, fault=fault, notes=tuple(notes), **found)
    except UndecidedError:
        reason = (
            f"The proof was stopped after {limits.max_proof_seconds:,} seconds. "
            "Raise --max-proof-seconds to give it more."
        )
    except (LimitError, UntranslatableError) as error:
        reason = str(error)
    return Proof(reason=reason, notes=tuple(notes))


def _discharge(obligations: Obligations, report: Callable[[float], None]) -> None:
    """Every obligation once. The first that fails is reported, and a start before any other."""
    fault = None
    for number, claim in enumerate(obligations.claims):
        report(number / len(obligations.claims))
        fault = fault or next(starmap(obligations.trace, obligations.failures(claim)), None)
    if fault := obligations.failed_start(obligations.claims) or fault:
        raise FailedError(fault, False)


def _shown(system: System, trace: Trace, real: bool) -> Counterexample:
    game, (low, high) = system.game, system.game.field_bounds
    names = list(dict.fromkeys(name for name in system.labels if name != ENDED))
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
