"""Arguments that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from shieldwall.errors import InputError
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.progress import show_progress
from shieldwall.spec.request import DEFAULTS, OPTIONS, Request

if TYPE_CHECKING:
    from shieldwall.spec.task import Task

TaskName = Annotated[
    str, Argument(metavar="TASK", help="A built-in name, package.module:name or file.py:name.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A parameter of the task.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
Formula = Annotated[str | None, Option(help=OPTIONS["formula"].help)]
Ending = Annotated[str | None, Option(help=OPTIONS["ending"].help)]
RunTask = Annotated[
    str | None, Option(help="The run's task, if it is your own: a folder imports no code.")
]


def prepare() -> None:
    """Turn on progress and JAX's compilation cache. The library alone changes neither."""
    import jax

    from shieldwall.files import cache_folder

    show_progress()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder("jax")))
        except OSError:
            return  # a read-only home costs only time
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def pairs(settings: list[str] | None, flag: str = "--set") -> dict[str, str]:
    """The KEY=VALUE texts of a repeated flag."""
    parsed = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"{flag} needs KEY=VALUE, and got {setting!r}.")
        parsed[key.strip()] = value.strip()
    return parsed


def open_task(name: str, settings: list[str] | None) -> "Task":
    from shieldwall.graph.shared import use_graph_cache
    from shieldwall.tasks import registry

    prepare()
    task = registry.open_task(name, pairs(settings))
    if name in registry.BUILT_IN:
        use_graph_cache(task.game, name, task.stored_parameters())
    return task


def flag_group(
    name: str, build: Callable[..., Any], flags: Sequence[inspect.Parameter] = ()
) -> Callable[..., Any]:
    """A decorator that trades a function's parameter `name` for `flags`, or those of `build`."""
    flags = flags or list(inspect.signature(build).parameters.values())

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            group = build(**{flag.name: given.pop(flag.name) for flag in flags})
            return command(**given, **{name: group})

        parameters = [
            new.replace(kind=new.KEYWORD_ONLY)
            for old in inspect.signature(command).parameters.values()
            for new in (flags if old.name == name else [old])
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate


def _flag(name: str, kind: Any, default: Any, **about: Any) -> inspect.Parameter:
    form = Annotated[kind, Option(**about)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=form)


_LIMITS = [
    _flag(name, int, getattr(DEFAULT_LIMITS, name), help=text)
    for name, text in {
        "max_states": "Refuse a graph or product with more states.",
        "max_edges": "Refuse a graph or product with more edges.",
        "max_monitor_states": "Refuse a monitor with more states.",
        "max_proof_seconds": "Stop a proof from the game's step after this long.",
    }.items()
]
# Gives a command with a parameter `limits` the flags above.
limit_flags = flag_group("limits", Limits, _LIMITS)


def request_flags(*names: str, resolved: bool = True) -> Callable[..., Any]:
    """Gives a command with a parameter `request` the flags of these options, or of all.

    Unless `resolved`, it gets the keywords that were given, in place of a `Request`.
    """

    def build(**given: Any) -> Any:
        if resolved:
            return Request.from_keywords(given)
        unsaid = vars(DEFAULT_LIMITS)
        return {name: value for name, value in given.items() if value != unsaid.get(name)}

    flags = []
    for name in names or OPTIONS:
        option = OPTIONS[name]
        kind: Any = list[option.kind] if option.keyword else option.kind  # type: ignore[name-defined]
        default = None if option.keyword or not resolved else DEFAULTS[name]
        about = {"help": option.help, "metavar": option.metavar}
        flags.append(_flag(option.keyword or name, kind | None, default, **about))
    return flag_group("request", build, flags + _LIMITS)
