"""Certifying a shield from a task's views, and testing those views."""

from dataclasses import replace

from shieldwall.errors import require_whole
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import Certificate
from shieldwall.synthesis.explicit.explain import Explanation, Query
from shieldwall.synthesis.views.choice import compose
from shieldwall.synthesis.views.cover import Cover, exhaustive_cover, sampled_cover
from shieldwall.synthesis.views.explain import explain_views

SAMPLED_STEPS = 200_000


def certify(spec: Spec) -> Certificate:
    """A view that fails the sampled test makes the answer no."""
    team = compose(spec)
    if not team.certificate.certified:
        return team.certificate
    cover = sampled_cover(team, SAMPLED_STEPS, seed=0)
    if not cover.covered:
        return replace(team.certificate, counterexample=cover.counterexample, _shield=None)
    return replace(team.certificate, details={"tested_steps": cover.steps})


def default_profile(spec: Spec) -> Profile:
    return compose(spec).profile


def probe(spec: Spec, steps: int | None, seed: int) -> Cover:
    """Test that the views cover the game: on `steps` sampled steps, or with None on every step."""
    require_whole("steps", 1 if steps is None else steps, 1, 2**63)
    require_whole("seed", seed, 0, 2**128)
    team = compose(spec)
    return exhaustive_cover(team) if steps is None else sampled_cover(team, steps, seed)


def explain(spec: Spec, query: Query) -> list[Explanation]:
    return explain_views(compose(spec), query)
