"""Certifying, checking, finding and explaining shields from Python."""

from collections.abc import Mapping, Sequence
from os import fspath
from typing import TYPE_CHECKING, Any

from shieldwall.api.keywords import AnyTask, File, Masks, Profiles, resolve_call
from shieldwall.errors import InputError
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN, open_task

if TYPE_CHECKING:
    from shieldwall.check.verdict import Verdict
    from shieldwall.synthesis.certificate import Certificate
    from shieldwall.synthesis.explicit.explain import Explanation
    from shieldwall.synthesis.search.search import SearchResult
    from shieldwall.synthesis.views.cover import Cover


def load_task(task: AnyTask, /, **parameters: Any) -> Task:
    """A task with its parameters set, for its `game`, `formulas`, `alphabets` and `profiles`."""
    return open_task(task, parameters)


def certify(
    task: AnyTask,
    *,
    optimality: bool = False,
    shield: str | None = "contract",
    formula: str | None = None,
    profile: Profiles | None = None,
    boxes: str = "largest",
    observe_memory: bool | None = None,
    views: bool | None = None,
    agent: str | Sequence[str] | None = None,
    opponent: File | None = None,
    bound: float | None = None,
    horizon: int | None = None,
    mode: str = "mask",
    load: File | None = None,
    sees: str | None = None,
    masks: Masks | None = None,
    keep_goal: bool | None = None,
    ending: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "Certificate":
    """Build a shield, by default the task's contract, and prove that it keeps the formula.

    A "no" is a result too, with a counterexample. The options from `shield` on are the command
    line's flags, and mean the same in every function. Several profiles or agents go in a list.

    Args:
        task: A built-in name, `package.module:name`, `file.py:name`, a `Task` or a `Game`.
        optimality: Whether `details` also holds `joint_best_return`, `unshielded_best_return` and
            `reward_optimal`.
        parameters: Those of the task's parameters whose names are taken here.
        keywords: Limits such as `max_states`, and the task's parameters.
    """
    from shieldwall.play import outlook

    opened, request = resolve_call(locals())
    if request.opponent:  # it may be a run, and opening one imports the learners
        from shieldwall.experiments.runs import with_opponent

        request = with_opponent(opened, request)
    return outlook.certify(opened, request, optimality=optimality)


def check_shield(
    path: File,
    *,
    task: "AnyTask | None" = None,
    ending: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "Verdict":
    """Verify a saved shield against the task's own rules, without trusting the solver.

    `task` may be left out if it is built in. A file never decides what code is run. `keywords`
    are limits such as `max_states`, and the task's parameters. A shield is held to the ending that
    it was certified under, or to the strict one if `ending` is "strict".
    """
    from shieldwall.check.saved import check_saved
    from shieldwall.runtime.saved import SavedShield

    saved = SavedShield.load(fspath(path))
    if task is None:
        task, parameters = saved.claim["task"], {**saved.claim["parameters"], **(parameters or {})}
        if task not in BUILT_IN:
            raise InputError(
                f"The shield is for {task!r}, which is not built in, and code that a file names "
                "is never run. If you trust that task, name it with --task."
            )
    opened, request = resolve_call(locals())
    return check_saved(opened, saved.under(request.ending), request.limits)


def check_task(
    task: AnyTask,
    *,
    seed: int = 0,
    max_states: int = DEFAULT_LIMITS.max_states,
    max_edges: int = DEFAULT_LIMITS.max_edges,
    **parameters: Any,
) -> dict[str, str]:
    """Test that a task's simulator, graph, observations and formulas fit together.

    Returns each check's outcome: "passed", or "skipped" if it needs a graph past the limits.
    Raises `InputError` with every fault found. Other keywords are the task's parameters.
    """
    from shieldwall.check.conformance import run_checks

    opened = open_task(task, parameters)
    checks = run_checks(
        opened, seed=seed, limits=Limits(max_states=max_states, max_edges=max_edges)
    )
    faults = [f"{check.name}: {check.reason}" for check in checks if check.outcome == "failed"]
    if faults:
        raise InputError("\n".join([f"The task {opened.name!r} does not conform.", *faults]))
    return {check.name: check.outcome for check in checks}


def search(
    task: AnyTask,
    *,
    budget: float = 10.0,
    top: int = 5,
    seed: int = 0,
    formula: str | None = None,
    boxes: str = "largest",
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "SearchResult":
    """Find up to `top` certified profiles within `budget` CPU-seconds. Known ones are not used."""
    from shieldwall.synthesis.search import search

    return search.search(Spec(*resolve_call(locals())), budget=budget, top=top, seed=seed)


def explain(
    task: AnyTask,
    *,
    where: str | None = None,
    state: Sequence[int] | None = None,
    agent: str | None = None,
    action: int | str | Sequence[int | str] | None = None,
    shield: str | None = "contract",
    formula: str | None = None,
    profile: Profiles | None = None,
    boxes: str = "largest",
    views: bool | None = None,
    sees: str | None = None,
    ending: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "list[Explanation]":
    """Why actions are masked, in the nearest state that has such an action and fits the query.

    `where` is a condition on labels, and `state` a state's fields as traces give them. `action`
    is a name or a number; for a joint shield it may be one of those for each agent.
    """
    from shieldwall.synthesis import certify
    from shieldwall.synthesis.explicit.explain import Query

    given = {**locals(), "agent": None}  # here it picks a mask, and is no option of the shield
    return certify.explain(*resolve_call(given), Query(where, state, agent, action))


def probe_views(
    task: AnyTask,
    options: Request | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    formula: str | None = None,
    profile: Profiles | None = None,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "Cover":
    """Test by play that a task's views cover its game.

    Args:
        task: A task with views, or its name.
        options: `formula`, `profile` and the limits, as one object.
        steps: How many steps to sample, in play under the shield. None tests every step and label
            of the whole graph, which takes an instance small enough to list.
        seed: Of the sampling.

    Raises:
        LimitError: `steps` is None and the graph is too large.
        NoShieldError: Steps are to be sampled, but there is no shield to play under.
    """
    from shieldwall.synthesis.views.backend import probe

    opened, request = resolve_call(locals())
    return probe(Spec(opened, options or request), steps, seed)
