"""Arguments that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from shieldwall.errors import InputError
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.progress import show_progress

if TYPE_CHECKING:
    from shieldwall.spec.request import Request
    from shieldwall.spec.task import Task

TaskName = Annotated[
    str, Argument(metavar="TASK", help="A built-in name, package.module:name or file.py:name.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A parameter of the task.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
Formula = Annotated[
    str | None, Option(help="The name of one of the task's formulas, or a formula.")
]
Boxes = Annotated[str, Option(help="largest, or best to keep the best joint action in every box.")]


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
    from shieldwall.api import keywords
    from shieldwall.graph.cache import use_graph_cache
    from shieldwall.tasks.registry import BUILT_IN

    prepare()
    task = keywords.open_task(name, pairs(settings))
    if name in BUILT_IN:
        use_graph_cache(task)
    return task


def flag_group(name: str, build: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that trades a function's parameter `name` for the parameters of `build`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        flags = inspect.signature(build).parameters

        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            group = build(**{flag: given.pop(flag) for flag in flags})
            return command(**given, **{name: group})

        parameters = [
            new.replace(kind=new.KEYWORD_ONLY)
            for old in inspect.signature(command).parameters.values()
            for new in (flags.values() if old.name == name else [old])
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate


def _limits(
    max_states: Annotated[
        int, Option(help="Refuse a graph or product with more states.")
    ] = DEFAULT_LIMITS.max_states,
    max_edges: Annotated[
        int, Option(help="Refuse a graph or product with more edges.")
    ] = DEFAULT_LIMITS.max_edges,
    max_monitor_states: Annotated[
        int, Option(help="Refuse a monitor with more states.")
    ] = DEFAULT_LIMITS.max_monitor_states,
) -> Limits:
    return Limits(max_states=max_states, max_edges=max_edges, max_monitor_states=max_monitor_states)


# Gives a command with a parameter `limits` the flags above.
limit_flags = flag_group("limits", _limits)


@limit_flags
def _options(
    *,
    shield: Annotated[
        str, Option(help="none, local, joint, contract or probabilistic.")
    ] = "contract",
    formula: Formula = None,
    profile: Annotated[
        list[str] | None,
        Option(
            help="A profile's name or TOML file. Repeat it to choose among several in training."
        ),
    ] = None,
    boxes: Boxes = "largest",
    observe_memory: Annotated[
        bool | None,
        Option(help="Show agents the profile and their monitor's state. [default: if several]"),
    ] = None,
    views: Annotated[
        bool | None,
        Option(help="Certify from the task's views. [default: if the graph is too large]"),
    ] = None,
    agent: Annotated[
        list[str] | None,
        Option(help="An agent to shield. Repeat it for a budget each; a+b share one."),
    ] = None,
    opponent: Annotated[
        str | None,
        Option(
            help="How the others play: a scripted policy's name, worst-case, a run's folder, "
            "or learned:NAME:EPISODES."
        ),
    ] = None,
    bound: Annotated[float | None, Option(help="The greatest chance of an unsafe episode.")] = None,
    horizon: Annotated[int | None, Option(help="The steps that the bound covers.")] = None,
    mode: Annotated[
        str, Option(help="How a probabilistic shield acts: mask or projection.")
    ] = "mask",
    load: Annotated[
        str | None, Option(metavar="FILE", help="Check and use a shield from certify --out.")
    ] = None,
    limits: Limits,
) -> "Request":
    from shieldwall.spec.request import Request

    return Request(
        shield=shield,
        formula=formula,
        profiles=tuple(profile or ()),
        boxes=boxes,
        observe_memory=observe_memory,
        views=views,
        agents=tuple(agent or ()),
        opponent=opponent,
        bound=bound,
        horizon=horizon,
        mode=mode,
        load=load,
        limits=limits,
    )


# Gives a command with a parameter `options` every flag that describes a shield.
shield_flags = flag_group("options", _options)
