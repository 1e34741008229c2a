"""Certifying, checking, finding and explaining shields from Python.

In each function, `task` is a built-in name, `package.module:name`, `file.py:name`, a `Task` or a
`Game`. Further keywords are the command line's options, and the task's parameters.
"""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from shieldwall.api.keywords import open_task, resolve
from shieldwall.api.opponents import with_opponent
from shieldwall.errors import InputError
from shieldwall.game.game import Game
from shieldwall.limits import Limits
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN

if TYPE_CHECKING:
    from shieldwall.check.verdict import Verdict
    from shieldwall.synthesis.certificate import Certificate
    from shieldwall.synthesis.explicit.explain import Explanation
    from shieldwall.synthesis.search.search import SearchResult


def load_task(task: str | Task | Game[Any], /, **parameters: Any) -> Task:
    """A task with its parameters set, for its `game`, `formulas`, `alphabets` and `profiles`."""
    return open_task(task, parameters)


def certify(
    task: str | Task | Game[Any], *, optimality: bool = False, **options: Any
) -> "Certificate":
    """Build a shield, by default the task's contract, and prove that it keeps the formula.

    A "no" is a result too, with a counterexample. With `optimality`, `details` also holds
    `joint_best_return`, `unshielded_best_return` and `reward_optimal`.
    """
    return certificate_for(*resolve(task, options), optimality)


def certificate_for(task: Task, options: Request, optimality: bool) -> "Certificate":
    from shieldwall.synthesis import certify

    if options.load is not None:
        raise InputError("certify builds a new shield. Verify a saved one with check.")
    if optimality and options.shield == "probabilistic":
        raise InputError("--optimality does not apply to --shield probabilistic.")
    if options.shield == "none" and (options.agents or options.opponent):
        raise InputError("For one agent's chance of an unsafe episode, use the command risk.")
    certificate = certify.certify(task, with_opponent(task, options))
    return certify.with_optimality(task, options, certificate) if optimality else certificate


def check_shield(
    path: str | PathLike[str], *, task: str | Task | Game[Any] | None = None, **options: Any
) -> "Verdict":
    """Verify a saved shield against the task's own rules, without trusting the solver.

    `task` may be left out if it is built in. A file never decides what code is run.
    """
    limits = Limits(**{name: options.pop(name) for name in vars(Limits()) if name in options})
    return verdict_on(fspath(path), task, options.pop("parameters", {}) | options, limits)


def verdict_on(
    path: str, task: str | Task | Game[Any] | None, parameters: Mapping[str, Any], limits: Limits
) -> "Verdict":
    from shieldwall.check.saved import check_saved
    from shieldwall.runtime.saved import SavedShield

    saved = SavedShield.load(path)
    if task is None:
        task, parameters = saved.claim["task"], {**saved.claim["parameters"], **parameters}
        if task not in BUILT_IN:
            raise InputError(
                f"The shield is for {task!r}, which is not built in, and code that a file names "
                "is never run. If you trust that task, name it with --task."
            )
    return check_saved(open_task(task, parameters), saved, limits)


def search(
    task: str | Task | Game[Any],
    *,
    budget: float = 10.0,
    top: int = 5,
    seed: int = 0,
    **options: Any,
) -> "SearchResult":
    """Find up to `top` certified profiles within `budget` CPU-seconds. Known ones are not used.

    Of a shield's options it takes `formula` and `boxes`.
    """
    from shieldwall.synthesis.search import search

    opened, chosen = resolve(task, options, ("formula", "boxes"))
    return search.search(opened, chosen, budget=budget, top=top, seed=seed)


def explain(
    task: str | Task | Game[Any],
    *,
    where: str | None = None,
    state: Sequence[int] | None = None,
    agent: str | None = None,
    action: int | str | Sequence[int | str] | None = None,
    **options: Any,
) -> "list[Explanation]":
    """Why actions are masked, in the nearest state that has such an action and fits the query.

    `where` is a condition on labels, and `state` a state's fields as traces give them. `action`
    is a name or a number; for a joint shield it may be one of those for each agent. Of a shield's
    options it takes `shield`, `formula`, `profile` and `boxes`.
    """
    from shieldwall.synthesis.explicit import explain

    opened, chosen = resolve(task, options, ("shield", "formula", "profile", "boxes"))
    return explain.explain(opened, chosen, where=where, state=state, agent=agent, action=action)
