"""From the arguments of the public functions to a task and a request."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from shieldwall.limits import DEFAULT_LIMITS
from shieldwall.spec.profile import Profile
from shieldwall.spec.request import KEYWORDS, OPTIONS, Request
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import open_task

if TYPE_CHECKING:
    from shieldwall.game.game import Game

AnyTask: TypeAlias = "str | Task | Game[Any]"
File = str | PathLike[str]
Masks = str | Callable[[Any, int], Any]
Profiles = File | Mapping[str, str] | Profile | Sequence[File | Mapping[str, str] | Profile]


def resolve(
    task: AnyTask,
    keywords: Mapping[str, Any],
    options: Sequence[str] = KEYWORDS,
    late: dict[str, Any] | None = None,
) -> tuple[Task, Request]:
    """Those of `keywords` that are not among the `options` are the task's parameters.

    So are those of `late` that the task declares, which are taken out of it.
    """
    rest = dict(keywords)
    given = {name: rest.pop(name) for name in options if name in rest}
    spare = {} if late is None else late
    for name, option in OPTIONS.items():
        if option.late and given.get(name) is not None:
            spare[name] = given.pop(name)
    opened = open_task(task, {**(rest.pop("parameters", None) or {}), **rest}, options, spare)
    return opened, Request.from_keywords(given | spare)


def resolve_call(
    arguments: Mapping[str, Any], late: dict[str, Any] | None = None
) -> tuple[Task, Request]:
    """From a function's `locals()`, which has its `task`, options, `parameters` and `keywords`."""
    named = {name: arguments[name] for name in (*KEYWORDS, "parameters") if name in arguments}
    options = [*(name for name in KEYWORDS if name in named), *vars(DEFAULT_LIMITS)]
    return resolve(arguments["task"], named | arguments["keywords"], options, late)
