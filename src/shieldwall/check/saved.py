"""Checking a saved shield of any kind against a task."""

from dataclasses import replace
from pkgutil import resolve_name

from shieldwall.check.verdict import RefutedError, Verdict, require
from shieldwall.errors import InputError
from shieldwall.game.graph_game import GraphGame
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.runtime.layouts import layout_of, misfit
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.task import Task


def check_saved(task: Task, saved: SavedShield, limits: Limits = DEFAULT_LIMITS) -> Verdict:
    return checked(task, saved, limits)[0]


def checked(task: Task, saved: SavedShield, limits: Limits) -> tuple[Verdict, SavedShield]:
    """Also the shield to run. One that was saved for other parameters may be proved anew."""
    try:
        difference, fault = _difference(task, saved), misfit(saved)
        mover = layout_of(saved).mover
        require(difference is None or mover, f"The shield was saved for {difference}.")
        require(fault is None, f"It is not as shieldwall saves a shield: {fault}.")
        if difference is None or mover is None:
            return _verdict(task, saved, limits), saved
        saved = resolve_name(mover)(task, saved, limits)
        reason = f"It was saved for another task, and was proved anew for {saved.claim['formula']}."
        return Verdict(True, saved.claim["basis"], reason), saved
    except RefutedError as refuted:
        return Verdict(False, None, str(refuted)), saved


def _verdict(task: Task, saved: SavedShield, limits: Limits) -> Verdict:
    if saved.ending == "strict" and not layout_of(saved).strict:
        raise InputError(f"A shield from {saved.claim['layout']} cannot have --ending strict.")
    checker, basis = layout_of(saved).checker, saved.claim["basis"]
    verdict: Verdict = (resolve_name(checker) if isinstance(checker, str) else checker)(
        task, saved, limits
    )
    require(verdict.valid, verdict.reason)
    require(verdict.basis == basis, f"It claims to be {basis}, but is {verdict.basis}.")
    if saved.ending == "strict":
        return replace(verdict, reason=f"{verdict.reason} The end of an episode excuses nothing.")
    return verdict


def _difference(task: Task, saved: SavedShield) -> str | None:
    claim, game = saved.claim, task.game
    # A user's task is named by a path, which may differ; its rules are what is checked.
    built_in = all(":" not in name and name != "custom" for name in (claim["task"], task.name))
    built_in &= not isinstance(game, GraphGame)
    if built_in and claim["task"] != task.name:
        return f"the task {claim['task']!r}, not {task.name!r}"
    # Parameters that a later release adds are not in the file.
    own = task.stored_parameters()
    for name, value in claim["parameters"].items():
        if built_in and name not in own:
            return f"{name}={value!r}, which is no parameter of this task"
        if own.get(name, value) != value:
            return f"{name}={value!r}, and this task has {name}={own[name]!r}"
    if claim["agents"] != list(game.agents) or claim["action_counts"] != list(game.action_counts):
        return f"the agents {claim['agents']} with {claim['action_counts']} actions"
    return None
