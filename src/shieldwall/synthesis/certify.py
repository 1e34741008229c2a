"""Certifying and explaining the shield that a user asks for."""

from dataclasses import replace
from typing import Any

from shieldwall.errors import InputError
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.synthesis.backends import ask
from shieldwall.synthesis.certificate import Certificate
from shieldwall.synthesis.explicit.backend import synthesise
from shieldwall.synthesis.explicit.explain import Explanation, Query
from shieldwall.synthesis.explicit.solution import falls_short
from shieldwall.timing import stopwatch


def certify(task: Task, request: Request, *, optimality: bool = False) -> Certificate:
    """A "no" is a result, with its counterexample; only bad input raises."""
    if request.load is not None:
        raise InputError("certify builds a new shield. Verify a saved one with check.")
    if optimality and request.focal:
        raise InputError("--optimality does not apply to --shield probabilistic.")
    with stopwatch() as seconds:
        certificate = ask(Spec(task, request), "certify")
    saved = certificate._shield and certificate._shield.under(request.ending)
    certificate = replace(certificate, seconds=seconds(), _shield=saved)
    return _with_optimality(task, request, certificate) if optimality else certificate


def explain(task: Task, request: Request, query: Query) -> list[Explanation]:
    explanations = ask(Spec(task, request), "explain", query)
    if explanations is None:
        raise InputError("Masks can be explained for local, joint and contract shields.")
    return explanations


def _with_optimality(task: Task, request: Request, certificate: Certificate) -> Certificate:
    """Adds, to `details`, the best returns that a central shield and no shield would leave."""
    details: dict[str, Any] = {}
    for key, shield in (("joint_best_return", "joint"), ("unshielded_best_return", "none")):
        other = Request(
            shield=shield, formula=certificate.formula, ending=request.ending, limits=request.limits
        )
        details[key] = synthesise(Spec(task, other))[1].best_return
    own, ceiling = certificate.best_return, details["joint_best_return"]
    details["reward_optimal"] = None
    if certificate.certified and own is not None and ceiling is not None:
        details["reward_optimal"] = not falls_short(own, ceiling)
    return replace(certificate, details={**certificate.details, **details})
