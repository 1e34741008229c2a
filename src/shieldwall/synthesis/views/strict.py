"""Holding a shield from views to the strict ending. Views are not shaped by it, so it is proved."""

from dataclasses import replace

from shieldwall.errors import InputError
from shieldwall.game.success import declares
from shieldwall.graph.trace import Counterexample
from shieldwall.logic.ending import excusable
from shieldwall.prove.views import prove_views
from shieldwall.runtime.views import with_invariant
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import can_derive, split
from shieldwall.synthesis.certificate import Certificate, certified_shield


def under_ending(spec: Spec, certificate: Certificate) -> Certificate:
    task, limits = spec.task, spec.request.limits
    if spec.request.ending != "strict" or not certificate or not declares(task.game, "terminal"):
        return certificate
    texts = [certificate.formula, *(certificate.obligations or {}).values()]
    parts = (
        compile_formula(task, part, limits) for text in texts for part in split(text, task.game)
    )
    if not any(map(excusable, parts)):
        return certificate
    if not can_derive(task.game):
        raise InputError(
            "With views, --ending strict has to be proved from the game's step, and a listed game "
            "has none. Use --no-views."
        )
    saved = certified_shield(certificate).under("strict")
    proof = prove_views(task.game, saved, limits=limits, hint=task.invariant)
    if proof.invariant is not None:
        return replace(certificate, basis="proved", _shield=with_invariant(saved, proof.invariant))
    cause = (
        "The views' masks are not proved under --ending strict, for which they are not shaped. "
        f"Another shield may exist. {proof.reason}"
    )
    found = replace(proof.run or proof.witness or Counterexample(""), cause=cause)
    return replace(certificate, counterexample=found, _shield=None)
