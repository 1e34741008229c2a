"""Shields from own observations, for games that are too large to list."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.game.circuit.game import GameCircuit
from shieldwall.game.circuit.terms import UntranslatableError
from shieldwall.graph.trace import Counterexample
from shieldwall.logic.monitor import Monitor
from shieldwall.prove.formulas import monitors_of
from shieldwall.prove.induction import Proof, prove
from shieldwall.prove.rules import Features, UnreadableError, described, names_of, under_rule
from shieldwall.runtime.rule import Rule
from shieldwall.runtime.rule_text import describe
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import Certificate, claim_about
from shieldwall.synthesis.rules.play import Play
from shieldwall.synthesis.rules.search import Search, is_start, legality, rule_of, searches

_ROUNDS, _KINDS_PROVED = 40, 2
_NOT_FOUND = "No shield from own observations was found, though one may exist."


class Attempt:
    """Proves rules for one spec, all on one circuit."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.features = spec, Features(GameCircuit(spec.task.game))
        self.claim: dict[str, Any] = {"name": "own", "basis": "proved", "sees": "own"}
        self.claim["formula"], texts = spec.monitor.formula, []
        if spec.request.profiles:
            texts = [monitor.formula for monitor in spec.obligations]
            self.claim["name"] = f"own:{spec.profile.name}"
            self.claim["obligations"] = dict(zip(spec.task.game.agents, texts, strict=True))
        self.monitors: Sequence[Monitor] = monitors_of(
            spec.task.game, [spec.formula, *texts], spec.request.limits, spec.request.ending
        )

    def prove(self, rule: Rule, **details: Any) -> tuple[Proof, Certificate]:
        task, features = self.spec.task, self.features
        needs_legal = features.needs_legal(rule)
        system = under_rule(rule, self.monitors, needs_legal, features)
        proof = prove(features.rules, system, limits=self.spec.request.limits, hint=task.invariant)
        if proof.invariant is None:
            why = proof.run or proof.witness or Counterexample(f"Not proved. {proof.reason}")
            return proof, Certificate(**self.claim, warnings=proof.notes, counterexample=why)
        claim = claim_about(task, **self.claim | described(task.game, rule, needs_legal))
        saved = SavedShield(claim, rule.to_arrays() | proof.invariant.to_arrays())
        details |= {key: claim[key] for key in ("needs_legal", "rule")}
        return proof, Certificate(
            **self.claim, warnings=proof.notes, details=details, _shield=saved
        )

    def refusal(self, cause: str, shown: Counterexample | None = None) -> Certificate:
        if shown is not None:
            shown = Counterexample(f"{cause} {shown.cause}", shown.trace, shown.action_names)
        return Certificate(**self.claim, counterexample=shown or Counterexample(cause))


def certify(spec: Spec) -> Certificate:
    attempt = Attempt(spec)
    found = searches(Play(spec.task.game, attempt.monitors))
    if found and (action := found[0].lost) is not None:
        return attempt.refusal(_frozen(found[0], action, attempt.features))
    answers = []
    for search in [search for search in found if search.lost is None][:_KINDS_PROVED]:
        try:
            answers.append(_refined(search, attempt))
        except (LimitError, UntranslatableError) as error:
            return attempt.refusal(f"{_NOT_FOUND} {error}")
        if answers[-1].certified:
            return answers[-1]
    if answers:
        return answers[0]
    proof, answer = attempt.prove(rule_of([], attempt.features))
    cause = f"{_NOT_FOUND} No bans stop all violations in play and leave each agent an action."
    return answer if proof.proved else attempt.refusal(cause, answer.counterexample)


def _refined(search: Search, attempt: Attempt) -> Certificate:
    features, last = attempt.features, None
    for _ in range(_ROUNDS):
        try:
            rule = rule_of([*search.bans, *legality(search, features)], features)
        except UnreadableError as error:
            search.columns.remove(error.place)
            if search.choose():
                continue
            return attempt.refusal(f"{_NOT_FOUND} {error}")
        proof, answer = attempt.prove(rule, allowed_in_play=round(search.share, 4))
        if proof.fault is None:
            return answer
        if proof.run and is_start(proof.fault):
            return attempt.refusal("No shield exists, even on the true state.", proof.run)
        last, before = answer.counterexample, search.bans
        if not search.learn(proof.fault) or search.bans == before:
            break
        if (action := search.lost) is not None:
            return attempt.refusal(_frozen(search, action, features))
    return attempt.refusal(f"{_NOT_FOUND} This is what stopped the last rule.", last)


def _frozen(search: Search, action: int, features: Features) -> str:
    """Why the team would have to give up an action, with two situations that look alike."""
    game, names = features.game, names_of(features.game)
    name = names.action(action)
    lines = [
        f"No shield from own observations was found that lets the team use {name}, though one may "
        "exist. Agents cannot see who else could act, so they need a further sensor."
    ]
    if pair := search.play.look_alike(search.bans, action, search.kind.fallback):
        (agent, twin), states, actions = pair
        moves = ", ".join(f"{game.agents[i]} takes {names.action(a)}" for i, a in actions.items())
        alike = f"{game.agents[twin]} sees just what {game.agents[agent]} sees above"
        headings = f"Here it goes wrong if {moves}:", f"Here {alike}, and {name} does no harm:"
        lines += ["", "An agent cannot tell these two situations apart."]
        for heading, state in zip(headings, states, strict=True):
            picture = game.draw_text(game.unflatten(np.asarray(state)))
            lines += ["", heading, *("    " + line for line in picture.splitlines())]
    try:
        rule = describe(rule_of(search.bans, features), names, game.action_counts)
    except (LimitError, UnreadableError):
        return "\n".join(lines)
    return "\n".join(
        [*lines, "", "If this rule is enough, give it with --masks to prove it:", *rule]
    )


def explain(spec: Spec, query: Any) -> Any:
    raise InputError(
        "The game is too large to list, so its masks from own observations are a rule. "
        "certify --sees own prints it."
    )
