"""Certifying a bound on a task's own graph."""

from typing import Any

from shieldwall.errors import InputError
from shieldwall.graph.trace import Counterexample
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.synthesis.certificate import Certificate, claim_about
from shieldwall.synthesis.risk.bundle import build_bundle, checked_bound, out_of_reach, save_bundles
from shieldwall.synthesis.risk.opponents import graph_for, model_of, read_request, tabulate


def certify_probabilistic(task: Task, options: Request) -> Certificate:
    """Not certified, with the least possible risk as the cause, if the bound is out of reach."""
    request = read_request(task, options)
    if options.bound is None:
        raise InputError(
            "A probabilistic shield needs --bound: the greatest chance of an unsafe episode, "
            "such as 0.05. The command `risk` gives the least that can be kept."
        )
    bound = checked_bound(options.bound)
    graph = graph_for(task, request, options)
    weights = tabulate(task, graph, request)
    opponent = model_of(graph, request, weights)
    horizon = task.game.max_steps if options.horizon is None else options.horizon
    bundles = [
        build_bundle(graph, formula, group, opponent, horizon=horizon, limits=options.limits)
        for group, formula in zip(request.groups, request.formulas, strict=True)
    ]
    names = ["+".join(map(str, group)) for group in request.groups]
    answer: dict[str, Any] = {}
    if cause := out_of_reach(bundles, bound):
        answer["counterexample"] = Counterexample(cause)
    else:
        saved = save_bundles(bundles, bound, options.mode, claim=claim_about(task))
        if weights is not None and request.opponent and not request.opponent.scripted:
            saved = SavedShield(saved.claim, {**saved.arrays, "opponent_weights": weights})
        answer["_shield"] = saved
    return Certificate(
        name=f"probabilistic:{opponent.name}",
        basis=bundles[0].basis,
        formula=request.formula,
        obligations=dict(zip(names, request.formulas, strict=True)),
        details={
            "bound": bound,
            "least_risk": max(bundle.least_risk for bundle in bundles),
            "horizon": bundles[0].horizon,
            "mode": options.mode,
            "opponent": opponent.name,
            "confidence": min(bundle.confidence for bundle in bundles),
            "assumptions": list(dict.fromkeys(a for each in bundles for a in each.assumptions)),
        },
        **answer,
    )
