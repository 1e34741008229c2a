"""Certifying the shield that a user asks for."""

from dataclasses import replace
from typing import Any

from shieldwall.errors import LimitError
from shieldwall.graph.shared import Extension, graph_of
from shieldwall.runtime.named import with_model
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.obligations import (
    chosen_formula,
    chosen_profile,
    compile_formula,
    compile_obligations,
    obligation_texts,
)
from shieldwall.spec.profile import Profile
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.synthesis.certificate import Certificate, claim_about
from shieldwall.synthesis.explicit.solution import Synthesis, falls_short
from shieldwall.timing import stopwatch

# How many steps past the formula's violations an endless game is followed, to see whether
# obligations that tolerate a violation are doomed by it later.
_EXTENSIONS = 24


def certify(task: Task, options: Request) -> Certificate:
    """A "no" is a result, with its counterexample; only bad input raises."""
    with stopwatch() as seconds:
        certificate = _certify(task, options)
    return replace(certificate, seconds=seconds())


def _certify(task: Task, options: Request) -> Certificate:
    if options.shield == "probabilistic":
        from shieldwall.synthesis.risk.backend import certify_probabilistic

        return certify_probabilistic(task, options)
    fallback = options.views is None and task.views and options.shield in ("local", "contract")
    if not options.views:
        try:
            return _certificate(task, *synthesise(task, options))
        except LimitError:
            if not fallback:
                raise
    from shieldwall.synthesis.views.backend import certify_views

    return certify_views(task, options)


def default_profile(task: Task, options: Request) -> Profile:
    """The profile that `certify` takes if `options` name none. On views, it has to try them."""
    if task.views and (options.views or (options.views is None and _too_large(task, options))):
        from shieldwall.synthesis.views.backend import compose

        return compose(task, options).profile
    return chosen_profile(task, options, chosen_formula(task, options))


def _too_large(task: Task, options: Request) -> bool:
    formula = compile_formula(task, chosen_formula(task, options), options.limits)
    try:
        graph_of(task.game, formula, options.limits)
    except LimitError:
        return True
    return False


def synthesise(task: Task, options: Request) -> tuple[str, Synthesis]:
    """The name of the shield, and its solution on the game's whole graph."""
    name, limits = options.shield, options.limits
    formula = compile_formula(task, chosen_formula(task, options), limits)
    obligations = [formula] if options.shield == "joint" else []
    if options.shield in ("local", "contract"):
        profile = chosen_profile(task, options, formula.formula)
        texts = obligation_texts(task, profile, formula.formula)
        name, obligations = f"{name}:{profile.name}", compile_obligations(task, texts, limits)
    graph = graph_of(task.game, formula, limits)
    synthesis = Synthesis(
        graph,
        options.shield,
        obligations,
        formula,
        keep_best=options.boxes == "best",
        hopeful=graph.stopped_by is not None,
        limits=limits,
    )
    if graph.stopped_by is None or options.shield == "none":
        return name, synthesis
    return name, _settled(task, synthesis)


def _settled(task: Task, hoping: Synthesis) -> Synthesis:
    """Extends a stopped graph until the answer no longer hangs on its frontier, if it can."""
    extension = None
    for remaining in reversed(range(1 if hasattr(task.game, "listed_graph") else _EXTENSIONS + 1)):
        if not len(hoping.frontier) or not hoping.realisable:
            return hoping
        if remaining:
            extension = extension or Extension(task.game, hoping.formula, hoping.limits)
            try:
                hoping = replace(hoping, graph=extension.past(hoping.frontier))
            except LimitError:
                break
    # With the frontier counted as lost, what is certified holds whatever lies beyond. That must
    # not hide obligations that tolerate a violation, whose masks would be the formula's doing.
    if hoping.kind == "local" or hoping.certified:
        return replace(hoping, hopeful=False)
    return hoping


def _certificate(task: Task, name: str, synthesis: Synthesis) -> Certificate:
    graph, kind, agents = synthesis.graph, synthesis.kind, task.game.agents
    result: dict[str, Any] = {"best_return": synthesis.best_return}
    if kind in ("local", "contract"):
        texts = (monitor.formula for monitor in synthesis.obligations)
        result["obligations"] = dict(zip(agents, texts, strict=True))
    claim = {"name": name, "basis": graph.basis, "formula": synthesis.formula.formula, **result}
    if kind != "none":
        safe = [int((~region.product.frontier).sum()) for region in synthesis.regions]
        winning = [int((each.winning & ~each.product.frontier).sum()) for each in synthesis.regions]
        for key, counts in (("safe_states", safe), ("winning_states", winning)):
            result[key] = dict(zip(agents, counts, strict=True)) if kind == "local" else counts[0]
    if kind in ("local", "contract") and synthesis.realisable:
        result |= {"mask_sizes": synthesis.mask_sizes, "permissiveness": synthesis.permissiveness}
        if not synthesis.boxes_are_largest:
            result["details"] = {"boxes": "safe, but the search for the largest was cut short"}
    if kind != "none" and synthesis.certified:
        saved = SavedShield(
            claim_about(task, layout="table", **claim), synthesis.table().to_arrays()
        )
        result["_shield"] = saved if graph.names is None else with_model(saved, graph)
    return Certificate(**claim | result, counterexample=synthesis.counterexample(task.game))


def with_optimality(task: Task, options: Request, certificate: Certificate) -> Certificate:
    """Adds, to `details`, the best returns that a central shield and no shield would leave."""
    details: dict[str, Any] = {}
    for key, shield in (("joint_best_return", "joint"), ("unshielded_best_return", "none")):
        other = Request(shield=shield, formula=certificate.formula, limits=options.limits)
        details[key] = synthesise(task, other)[1].best_return
    own, ceiling = certificate.best_return, details["joint_best_return"]
    details["reward_optimal"] = None
    if certificate.certified and own is not None and ceiling is not None:
        details["reward_optimal"] = not falls_short(own, ceiling)
    return replace(certificate, details={**certificate.details, **details})
