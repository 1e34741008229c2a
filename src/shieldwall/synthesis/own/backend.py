"""Shields from own observations, for games whose graph can be listed."""

from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import Certificate
from shieldwall.synthesis.explicit.explain import Explanation, Query
from shieldwall.synthesis.own.explain import explain_own
from shieldwall.synthesis.own.goal import keeping_goal
from shieldwall.synthesis.own.synthesis import OwnSynthesis


def certify(spec: Spec) -> Certificate:
    solved = _synthesis(spec)
    return keeping_goal(solved) if spec.keeps_goal else solved.certificate()


def explain(spec: Spec, query: Query) -> list[Explanation]:
    return explain_own(_synthesis(spec), query)


def _synthesis(spec: Spec) -> OwnSynthesis:
    name, obligations = "own", []
    if spec.request.profiles:
        name, obligations = f"own:{spec.profile.name}", spec.obligations
    return OwnSynthesis(spec.task, spec.monitor, obligations, name=name, limits=spec.request.limits)
