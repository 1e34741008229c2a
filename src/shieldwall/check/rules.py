"""Checking a shield that is a rule: its proof is made again from the file and the game."""

from typing import Any

import numpy as np

from shieldwall.check.verdict import RefutedError, Verdict, require
from shieldwall.errors import LimitError
from shieldwall.game.circuit.game import GameCircuit
from shieldwall.game.circuit.terms import UntranslatableError
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.prove.formulas import monitors_of
from shieldwall.prove.induction import Proof, prove, recheck
from shieldwall.prove.rules import Features, UnreadableError, described, names_of, under_rule
from shieldwall.runtime.invariant import Invariant
from shieldwall.runtime.rule import COMPARE
from shieldwall.runtime.rule_text import describe
from shieldwall.runtime.rules import RuleLayout
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.spec.task import Task
from shieldwall.spec.view import can_derive


def check_rules(task: Task, saved: SavedShield, limits: Limits = DEFAULT_LIMITS) -> Verdict:
    """Raises `RefutedError` if the shield does not keep its claim."""
    game, claim, layout = task.game, saved.claim, RuleLayout.read(saved)
    _require_fit(Features(GameCircuit(game)), layout, claim)
    system = under_rule(
        layout.rule, monitors_of(game, _texts(claim), limits, saved.ending), layout.needs_legal
    )
    with well_formed():
        invariant = Invariant.from_arrays(saved.arrays)
    try:
        _invariant_of(recheck(game, system, invariant, limits=limits))
    except UnreadableError as error:
        raise RefutedError(str(error)) from None
    reason = f"By induction on the game's step, no play under the rule violates {claim['formula']}."
    return Verdict(True, "proved", reason)


def moved(task: Task, saved: SavedShield, limits: Limits = DEFAULT_LIMITS) -> SavedShield:
    """The same rule with a new proof, for another map or team. Raises `RefutedError`."""
    game, claim, layout = task.game, dict(saved.claim), RuleLayout.read(saved)
    rule, counts = layout.rule, list(game.action_counts)
    features = Features(GameCircuit(game, solver="glucose"))
    _require_fit(features, layout, claim)
    if (claim["agents"], claim["action_counts"]) != (list(game.agents), counts):
        require(
            len({*counts, *layout.action_counts}) == len(np.unique(rule.outputs, axis=0)) == 1,
            "Only a rule that all agents share fits another team, with the same actions.",
        )
        rule = rule.only([0] * len(counts))
        # What was written about one team may leave out some of another.
        if claim["formula"] not in task.formulas.values():
            claim["formula"] = task.formula()
        claim["name"], _ = "own", claim.pop("obligations", None)
    try:
        rule = features.refitted(rule)
        counted = rule.whole[rule.columns[rule.bits != COMPARE]].all()
        require(counted, "It reads a feature as a whole number, which here it is not.")
        needs_legal = features.needs_legal(rule)
        system = under_rule(
            rule, monitors_of(game, _texts(claim), limits, saved.ending), needs_legal, features
        )
        invariant = _invariant_of(prove(features.rules, system, limits=limits, hint=task.invariant))
    except (LimitError, UnreadableError, UntranslatableError) as error:
        raise RefutedError(str(error)) from None
    claim |= {"task": task.name, "parameters": task.stored_parameters(), "basis": "proved"}
    claim |= {"agents": list(game.agents), "action_counts": counts}
    arrays = rule.to_arrays() | invariant.to_arrays()
    return SavedShield(claim | described(game, rule, needs_legal), arrays)


def _texts(claim: Any) -> list[str]:
    return [claim["formula"], *claim.get("obligations", {}).values()]


def _require_fit(features: Features, layout: RuleLayout, claim: Any) -> None:
    require(can_derive(features.game), "A rule is proved from a game's JAX, and this has none.")
    require(
        features.width == layout.rule.width,
        f"It reads observations of {layout.rule.width} numbers, and this game's have "
        f"{features.width}.",
    )
    names = names_of(features.game)._replace(agents=layout.agents)
    lines = describe(layout.rule, names, layout.action_counts)
    require(claim["rule"] == lines, "The rule that it prints is not the one that it runs.")


def _invariant_of(proof: Proof) -> Invariant:
    if proof.invariant is None:
        raise RefutedError(proof.reason)
    return proof.invariant
