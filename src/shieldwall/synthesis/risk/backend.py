"""Certifying a bound on a task's own graph."""

from functools import partial
from typing import Any

from shieldwall.errors import InputError
from shieldwall.graph.shared import graph_of
from shieldwall.graph.trace import Counterexample
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import Certificate, claim_about
from shieldwall.synthesis.risk.bundle import build_bundle, checked_bound, out_of_reach, save_bundles
from shieldwall.synthesis.risk.opponents import model_of
from shieldwall.synthesis.risk.outlook import budget_outlook


def certify(spec: Spec) -> Certificate:
    """Not certified, with the least possible risk as the cause, if the bound is out of reach."""
    task, request, roles = spec.task, spec.request, spec.roles
    if request.bound is None:
        raise InputError(
            "A probabilistic shield needs --bound: the greatest chance of an unsafe episode, "
            "such as 0.05. The command `risk` gives the least that can be kept."
        )
    bound = checked_bound(request.bound)
    graph = graph_of(task.game, spec.monitor, request.limits)
    opponent, weights = model_of(task, graph, roles)
    horizon = task.game.max_steps if request.horizon is None else request.horizon
    bundles = [
        build_bundle(
            graph,
            formula,
            group,
            opponent,
            horizon=horizon,
            limits=request.limits,
            ending=request.ending,
        )
        for group, formula in zip(roles.groups, roles.formulas, strict=True)
    ]
    names = ["+".join(map(str, group)) for group in roles.groups]
    answer: dict[str, Any] = {}
    if cause := out_of_reach(bundles, bound):
        answer["counterexample"] = Counterexample(cause)
    else:
        saved = save_bundles(bundles, bound, request.mode, claim=claim_about(task))
        if weights is not None and roles.opponent and not roles.opponent.scripted:
            saved = SavedShield(saved.claim, {**saved.arrays, "opponent_weights": weights})
        answer |= {"_shield": saved, "best_return": saved.claim["best_return"]}
        answer["_outlook"] = partial(budget_outlook, spec, bundles, bound)
    return Certificate(
        name=f"probabilistic:{opponent.name}",
        basis=bundles[0].basis,
        formula=roles.formula,
        obligations=dict(zip(names, roles.formulas, strict=True)),
        details={
            "bound": bound,
            "least_risk": max(bundle.least_risk for bundle in bundles),
            "horizon": bundles[0].horizon,
            "mode": request.mode,
            "opponent": opponent.name,
            "confidence": min(bundle.confidence for bundle in bundles),
            "assumptions": list(dict.fromkeys(a for each in bundles for a in each.assumptions)),
        },
        **answer,
    )
