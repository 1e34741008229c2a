"""Certifying a shield from a task's views, and proving or testing those views."""

from dataclasses import replace

from shieldwall.errors import InputError, require_whole
from shieldwall.graph.trace import Counterexample
from shieldwall.prove.induction import Proof
from shieldwall.prove.views import prove_views
from shieldwall.runtime.views import with_invariant
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import can_derive
from shieldwall.synthesis.certificate import Certificate, certified_shield
from shieldwall.synthesis.explicit.explain import Explanation, Query
from shieldwall.synthesis.views.choice import compose
from shieldwall.synthesis.views.composition import Composition
from shieldwall.synthesis.views.cover import Cover, exhaustive_cover, sampled_cover
from shieldwall.synthesis.views.explain import explain_views
from shieldwall.synthesis.views.strict import under_ending

SAMPLED_STEPS = 200_000
_ADVICE = " If you know why it cannot, say so with Task(invariant=...)."


def certify(spec: Spec) -> Certificate:
    return under_ending(spec, established(compose(spec)))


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
        found = replace(proof.run, cause=f"A view does not cover the game. {proof.reason}")
        return replace(certificate, counterexample=found, _shield=None)
    why = proof.reason + (_ADVICE if proof.witness else "")
    if any(view.game is None for view in team.views):
        found = replace(proof.witness or Counterexample(""), cause=f"Not proved. {why}")
        return replace(certificate, counterexample=found, _shield=None)
    cover = sampled_cover(team, SAMPLED_STEPS, seed=0)
    if not cover.covered:
        return replace(certificate, counterexample=cover.counterexample, _shield=None)
    warnings = (*certificate.warnings, f"The views are tested, and not proved. {why}")
    return replace(certificate, warnings=warnings, details={"tested_steps": cover.steps})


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
