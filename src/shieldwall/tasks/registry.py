"""Finding a task by name, and giving it its parameters."""

import importlib
import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_type_hints

from shieldwall.errors import InputError, unknown, users_code
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.given import is_graph, open_graph
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.spec.task import Task
from shieldwall.tasks.files import import_file

# Each is the function `task` of the package of the same name.
BUILT_IN = {
    "pressure-plate": "holders keep doors open for a runner",
    "car-platoon": "cars keep their distance behind an erratic leader",
    "foraging": "agents lift food that is too heavy for one",
    "connector": "agents draw wires and leave reserved cells alone",
    "warehouse": "robots make way for a carrier in the queue",
    "railway": "two trains share a single track",
    "path-finding": "many robots cross a map to ever new goals",
    "chicken": "two drivers swerve or not, and sometimes skid",
    "icy-crossing": "two cars slide towards the same crossing",
    "stag-hunt": "two hunters corner a stag that gores a lone one",
}


_KEPT_TASKS = 8
_recent: dict[str, tuple[Task, str]] = {}


def names_graph(spec: Any) -> bool:
    return not (isinstance(spec, str) and spec in BUILT_IN) and is_graph(spec)


def open_task(
    spec: Any,
    parameters: Mapping[str, Any],
    others: Sequence[str] = (),
    spare: dict[str, Any] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Task:
    """`load_task`, also for a `Game`. Equal built-in tasks share one game, and so its graph."""
    from shieldwall.game.edits import current
    from shieldwall.game.game import Game

    spec = os.fspath(spec) if isinstance(spec, os.PathLike) else spec
    if isinstance(spec, Game):
        spec = Task(spec)
    if not isinstance(spec, str | Task | JointGraph):
        raise InputError(
            f"The task is a {type(spec).__name__}. Give a name, a Task, a Game or a graph. "
            "To shield a PettingZoo environment, use shield_env."
        )
    loaded = load_task(spec, parameters, others=others, spare=spare, limits=limits)
    if spec not in BUILT_IN:
        return loaded
    key = json.dumps([spec, loaded.stored_parameters()], sort_keys=True)
    kept, stamp = _recent.pop(key, (loaded, ""))
    # An earlier caller may have edited what it was given.
    if stamp != _stamp(kept) or current(kept.game) is not kept.game:
        kept = loaded
    _recent[key] = kept, _stamp(kept)
    if len(_recent) > _KEPT_TASKS:
        del _recent[next(iter(_recent))]
    return kept


def _stamp(task: Task) -> str:
    from shieldwall.game.identity import digest

    parts = [getattr(task, field.name) for field in fields(task) if field.name != "game"]
    return digest(parts, list(task.formulas), list(map(id, task.opponents.values())))


def load_task(
    spec: str | Task | JointGraph,
    parameters: Mapping[str, Any] | None = None,
    *,
    others: Sequence[str] = (),
    spare: dict[str, Any] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Task:
    """The task `spec`: a built-in name, `package.module:name`, `file.py:name`, or a graph or its
    file, which is read within `limits`.

    The name may stand for a `Task`, a `Game`, or a function of the parameters that returns one.
    Parameters given as text are converted to the types that this function declares.
    `others` are further names to suggest for an unknown parameter. Those of `spare` that the
    function declares are parameters too, and are taken out of it.
    """
    given = dict(parameters or {})
    found = spec if isinstance(spec, Task) else _find(spec, limits)
    name = spec if isinstance(spec, str) else spec.name if isinstance(spec, Task) else Task.name
    settings: dict[str, Any] = {}
    if callable(found):
        for key in (spare or {}).keys() & inspect.signature(found).parameters.keys():
            given.setdefault(key, (spare or {}).pop(key))
        settings = _settings(found, given, others)
        with users_code(f"Building {name!r}"):
            found = found(**settings)
    elif given:
        raise unknown("parameter", next(iter(given)), others)
    if not isinstance(found, Task):
        from shieldwall.game.game import Game

        if not isinstance(found, Game):
            raise InputError(f"{name!r} gives a {type(found).__name__}, not a Task or a Game.")
        found = Task(found)
    if isinstance(spec, str) and spec in BUILT_IN:
        # These are often a module's constants, and an edit of them would reach every later task.
        shared = ("formulas", "alphabets", "profiles", "unsafe", "training")
        own = {part: deepcopy(getattr(found, part)) for part in shared}
        found = replace(found, opponents=dict(found.opponents), **own)
    from shieldwall.game.edits import current
    from shieldwall.xla import require_unforked

    if not hasattr(found.game, "listing"):
        require_unforked()
    game = current(found.game, found.opponents)
    return replace(found, game=game, name=name, parameters={**settings, **found.parameters})


def _find(spec: str | JointGraph, limits: Limits) -> Any:
    if isinstance(spec, JointGraph) or names_graph(spec):
        from shieldwall.tasks.graphs import graph_task

        return graph_task(open_graph(spec, limits))
    if spec in BUILT_IN:
        return importlib.import_module(f"shieldwall.tasks.{spec.replace('-', '_')}").task
    if spec.endswith(".py"):
        raise InputError(f"Name the task in that file too, as in '{spec}:task'.")
    if not spec.rpartition(":")[0]:
        raise unknown("task", spec, BUILT_IN)
    return find_object(spec, _gives_task)


def _gives_task(thing: Any) -> bool:
    """As far as can be told without calling it."""
    from shieldwall.game.game import Game

    if not inspect.isfunction(thing):
        return isinstance(thing, Task | Game) or (
            inspect.isclass(thing) and issubclass(thing, Game)
        )
    returns = str(thing.__annotations__.get("return"))
    return takes(thing, 0) or "Task" in returns or "Game" in returns


def takes(function: Any, count: int) -> bool:
    """Whether it can be called with so many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def find_object(spec: str, suits: Callable[[Any], bool]) -> Any:
    """What "file.py:name" or "module:name" names. This runs the user's code.

    For a mistyped name it offers what `suits`, or failing that, the module's own functions.
    """
    source, _, name = spec.rpartition(":")
    load = import_file if source.endswith(".py") else importlib.import_module
    with users_code(f"Loading {source!r}"):
        module = load(source)
    if not hasattr(module, name):
        own = {
            key: thing
            for key, thing in vars(module).items()
            if not key.startswith("_")
            if not callable(thing) or getattr(thing, "__module__", None) == module.__name__
        }
        offered = [key for key, thing in own.items() if suits(thing)]
        functions = [key for key, thing in own.items() if inspect.isfunction(thing)]
        raise unknown(f"name in {source}:", name, offered or functions)
    return getattr(module, name)


def _settings(
    factory: Callable[..., Any], given: Mapping[str, Any], others: Sequence[str]
) -> dict[str, Any]:
    """All of the factory's parameters: the given ones, checked, and the defaults of the rest."""
    declared = {
        name: parameter
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    settings = {name: parameter.default for name, parameter in declared.items()}
    for name, value in given.items():
        if name not in declared:
            raise unknown("parameter", name, [*declared, *others])
        hints = get_type_hints(factory.__init__ if isinstance(factory, type) else factory)  # type: ignore[misc]
        default = settings[name]
        guess = Any if default is None or default is inspect.Parameter.empty else type(default)
        settings[name] = _convert(name, value, hints.get(name, guess))
    for name, value in settings.items():
        if value is inspect.Parameter.empty:
            raise InputError(f"This task needs the parameter {name!r}: add --set {name}=VALUE.")
    return settings


def _convert(name: str, value: Any, kind: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    adapter: TypeAdapter[Any] = TypeAdapter(kind, config=config)
    if isinstance(value, Path):
        value = str(value)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
    try:
        # Lists and null are typed as JSON.
        return adapter.validate_json(value)
    except ValidationError:
        raise InputError(f"The parameter {name} cannot be {value!r}. {reason}.") from None
