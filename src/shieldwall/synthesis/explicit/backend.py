"""Local, joint and contract shields from the whole graph of a game."""

from dataclasses import replace
from functools import partial
from typing import Any

from shieldwall.errors import InputError, LimitError
from shieldwall.game.success import successes
from shieldwall.graph.explore import Explorer
from shieldwall.graph.shared import graph_of
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.named import with_model
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.spec.view import can_derive
from shieldwall.synthesis.certificate import Certificate, Outlook, claim_about
from shieldwall.synthesis.explicit.explain import Explanation, Query, explain_masks
from shieldwall.synthesis.explicit.outlook import outlook_of
from shieldwall.synthesis.explicit.solution import Synthesis
from shieldwall.timing import compiling

# How many steps past the formula's violations an endless game is followed, to see whether
# obligations that tolerate a violation are doomed by it later.
_EXTENSIONS = 24


def certify(spec: Spec) -> Certificate:
    if spec.request.focal:
        raise InputError("For one agent's chance of an unsafe episode, use the command risk.")
    return _certificate(spec.task, *synthesise(spec))


def default_profile(spec: Spec) -> Profile | None:
    if spec.request.shield not in ("local", "contract"):
        return None
    if spec.request.views is None and (spec.task.views or can_derive(spec.task.game)):
        graph_of(spec.task.game, spec.monitor, spec.request.limits)  # or the views will choose
    return spec.profile


def explain(spec: Spec, query: Query) -> list[Explanation] | None:
    if spec.request.shield == "none":
        return None
    return explain_masks(spec.task, *synthesise(spec), query)


def synthesise(spec: Spec) -> tuple[str, Synthesis]:
    """The name of the shield, and its solution on the game's whole graph."""
    name = kind = spec.request.shield
    obligations = [spec.monitor] if kind == "joint" else []
    if kind in ("local", "contract"):
        name, obligations = f"{kind}:{spec.profile.name}", spec.obligations
    synthesis = on_shared_graph(spec, kind, obligations)
    if synthesis.graph.stopped_by is None or kind == "none":
        return name, synthesis
    return name, _settled(spec.task, synthesis)


def on_shared_graph(spec: Spec, kind: str, obligations: list[Monitor]) -> Synthesis:
    """Hopeful of the frontier, if the game's graph stops at the formula's violations."""
    graph = graph_of(spec.task.game, spec.monitor, spec.request.limits)
    return Synthesis(
        graph,
        kind,
        obligations,
        spec.monitor,
        keep_best=spec.request.boxes == "best",
        hopeful=graph.stopped_by is not None,
        limits=spec.request.limits,
        success=partial(successes, spec.task.game) if spec.keeps_goal else None,
    )


def _settled(task: Task, hoping: Synthesis) -> Synthesis:
    """Extends a stopped graph until the answer no longer hangs on its frontier, if it can."""
    explorer = None  # one of its own, which leaves the shared graph as it is
    for remaining in reversed(range(1 if hasattr(task.game, "listed_graph") else _EXTENSIONS + 1)):
        if not len(hoping.frontier) or not hoping.realisable:
            return hoping
        if remaining:
            try:
                with compiling():
                    explorer = explorer or Explorer(task.game, hoping.formula, hoping.limits)
                    hoping = replace(hoping, graph=explorer.past(hoping.frontier))
            except LimitError:
                break
    # With the frontier counted as lost, what is certified holds whatever lies beyond. That must
    # not hide obligations that tolerate a violation, whose masks would be the formula's doing.
    if hoping.kind == "local" or hoping.certified:
        return replace(hoping, hopeful=False)
    return hoping


def _outlook(task: Task, synthesis: Synthesis) -> Outlook:
    product, reachable = synthesis.product, synthesis.reachable
    reachable = reachable._replace(base_row=product.base_row[reachable.base_row])
    return outlook_of(task.game, synthesis.formula, product, reachable, synthesis.limits)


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
    if synthesis.realisable:
        result["_outlook"] = partial(_outlook, task, synthesis)
    if kind != "none" and synthesis.certified:
        saved = SavedShield(
            claim_about(task, layout="table", **claim), synthesis.table().to_arrays()
        )
        result["_shield"] = saved if graph.names is None else with_model(saved, graph)
    return Certificate(**claim | result, counterexample=synthesis.counterexample(task.game))
