"""From the keyword arguments of the public functions to a task and a shield's options."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from shieldwall.errors import InputError
from shieldwall.game.edits import current
from shieldwall.game.game import Game
from shieldwall.game.identity import digest
from shieldwall.limits import Limits
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN, load_task

_KEPT_TASKS = 8
_recent: dict[str, tuple[Task, str]] = {}
_LIMITS = tuple(field.name for field in fields(Limits))
_OPTIONS = (
    *("shield", "formula", "profile", "boxes", "observe_memory", "views"),
    *("agent", "opponent", "bound", "horizon", "mode", "load"),
)


def resolve(
    task: str | Task | Game[Any], keywords: Mapping[str, Any], options: Sequence[str] = _OPTIONS
) -> tuple[Task, Request]:
    """Keywords are named as the command line's flags are. The rest are the task's parameters.

    A parameter with an option's name goes in the keyword `parameters`. None means the default,
    except that `shield=None` means no shield.
    """
    rest = dict(keywords)
    parameters = dict(rest.pop("parameters", None) or {})
    if rest.get("shield", "") is None and rest.get("load") is None:
        rest["shield"] = "none"
    given = {name: _plain(rest.pop(name)) for name in (*options, *_LIMITS) if name in rest}
    given = {name: value for name, value in given.items() if value is not None}
    for name in ("profile", "agent"):
        value = given.pop(name, ())
        given[name + "s"] = tuple(
            map(_plain, value if isinstance(value, list | tuple) else [value])
        )
    limits = Limits(**{name: given.pop(name) for name in _LIMITS if name in given})
    chosen = Request(**given, limits=limits)
    return open_task(task, parameters | rest, (*options, *_LIMITS)), chosen


def open_task(
    task: str | Task | Game[Any], parameters: Mapping[str, Any], options: Sequence[str] = ()
) -> Task:
    """`options` are what a mistyped parameter may have been meant for instead."""
    if isinstance(task, Game):
        task = Task(task)
    if not isinstance(task, str | Task):
        raise InputError(
            f"The task is a {type(task).__name__}. Give a name, a Task or a Game. "
            "To shield a PettingZoo environment, use shield_env."
        )
    loaded = load_task(task, parameters, others=options)
    if task not in BUILT_IN:
        return loaded
    # Graphs and compiled code are kept for each game object, so equal requests share one.
    key = json.dumps([task, loaded.stored_parameters()], sort_keys=True)
    kept, stamp = _recent.pop(key, (loaded, ""))
    # An earlier caller may have edited what it was given.
    if stamp != _stamp(kept) or current(kept.game) is not kept.game:
        kept = loaded
    _recent[key] = kept, _stamp(kept)
    if len(_recent) > _KEPT_TASKS:
        del _recent[next(iter(_recent))]
    return kept


def _stamp(task: Task) -> str:
    parts = [getattr(task, field.name) for field in fields(task) if field.name != "game"]
    return digest(parts, list(task.formulas), list(map(id, task.opponents.values())))


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
