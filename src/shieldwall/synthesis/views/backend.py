"""Certifying a shield from a task's views, and proving or testing those views."""

from dataclasses import replace

from shieldwall.errors import InputError, require_whole
from shieldwall.game.success import declares
from shieldwall.graph.trace import Counterexample
from shieldwall.logic.ending import excusable
from shieldwall.prove.induction import Proof
from shieldwall.prove.views import prove_views
from shieldwall.runtime.views import with_invariant
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import can_derive, split
from shieldwall.synthesis.certificate import Certificate, certified_shield
from shieldwall.synthesis.explicit.explain import Explanation, Query
from shieldwall.synthesis.views.choice import compose
from shieldwall.synthesis.views.composition import Composition
from shieldwall.synthesis.views.cover import Cover, exhaustive_cover, sampled_cover
from shieldwall.synthesis.views.explain import explain_views

SAMPLED_STEPS = 200_000
_ADVICE = " If you know why it cannot, say so with Task(invariant=...)."


def certify(spec: Spec) -> Certificate:
    return _under_ending(spec, established(compose(spec)))


def established(team: Composition) -> Certificate:
    """The views' certificate, once they have been held against the game.

    They are proved if that can be done. Failing that, views with games of their own are tested.
    """
    certificate, task = team.certificate, team.task
    if not certificate.certified:
        return certificate
    saved = certified_shield(certificate)
    proof = Proof(reason="The game is a listed graph, so it has no step to prove them from.")
    if can_derive(task.game):
        proof = prove_views(task.game, saved, limits=team.limits, hint=task.invariant)
    certificate = replace(certificate, warnings=certificate.warnings + proof.notes)
    if proof.invariant is not None:
        proved = with_invariant(saved, proof.invariant)
        return replace(certificate, basis="proved", details={"tested_steps": 0}, _shield=proved)
    if proof.run is not None:
        return _refused(certificate, proof.run, f"A view does not cover the game. {proof.reason}")
    why = proof.reason + (_ADVICE if proof.witness else "")
    if any(view.game is None for view in team.views):
        return _refused(certificate, proof.witness, f"Not proved. {why}")
    cover = sampled_cover(team, SAMPLED_STEPS, seed=0)
    if not cover.covered:
        return replace(certificate, counterexample=cover.counterexample, _shield=None)
    warnings = (*certificate.warnings, f"The views are tested, and not proved. {why}")
    return replace(certificate, warnings=warnings, details={"tested_steps": cover.steps})


def _under_ending(spec: Spec, certificate: Certificate) -> Certificate:
    """Views are not shaped by the strict ending, so it has to be proved of them."""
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
    return _refused(certificate, proof.run or proof.witness, cause)


def _refused(certificate: Certificate, shown: Counterexample | None, cause: str) -> Certificate:
    found = replace(shown or Counterexample(""), cause=cause)
    return replace(certificate, counterexample=found, _shield=None)


def default_profile(spec: Spec) -> Profile:
    return compose(spec).profile


def probe(spec: Spec, steps: int | None, seed: int) -> Cover:
    """Test that the views cover the game: on `steps` sampled steps, or with None on every step."""
    require_whole("steps", 1 if steps is None else steps, 1, 2**63)
    require_whole("seed", seed, 0, 2**128)
    if spec.task.views is None:
        raise InputError(f"The task {spec.task.name!r} has no views. certify finds its own.")
    team = compose(spec)
    return exhaustive_cover(team) if steps is None else sampled_cover(team, steps, seed)


def explain(spec: Spec, query: Query) -> list[Explanation]:
    return explain_views(compose(spec), query)
