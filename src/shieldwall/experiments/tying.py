"""Tying plans and run folders to the rules of a task."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shieldwall.errors import InputError, file_errors
from shieldwall.experiments.folder import Record, RunFolder, Setup
from shieldwall.experiments.identity import (
    OTHER,
    SAME,
    Finding,
    compare_first_format,
    compare_rules,
    identity_of,
    views_identity,
)
from shieldwall.experiments.plan import Plan
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN, open_task


def tied(plan: Plan, task: Task, neighbours: Sequence[Record], edition: int | None = None) -> Plan:
    """The plan as it goes with the runs in its folder: under their `edition` of the defaults,
    unless one is given, and with the name under which they know its rules, if they do.

    An upgrade can change a digest. Keeping the old name keeps runs in their folders and reports.
    """
    if edition == 1 or (edition is None and any(record.defaults == 1 for record in neighbours)):
        plan = plan.in_first_edition()
    setup = plan.setup
    if _is_built_in(task, setup):
        return plan
    name = identity_of(task)
    found: dict[str, list[bool | None]] = {}
    for record in neighbours:
        theirs = record.setup
        if theirs.rules and (theirs.task, theirs.parameters) == (setup.task, setup.parameters):
            same = theirs.rules == name or _compare(record, task).same
            found.setdefault(theirs.rules, []).append(same)
    fitting = [key for key, all_same in found.items() if False not in all_same]
    # Rules that cannot be compared are taken for these only if there is no other candidate.
    fitting = [key for key in fitting if True in found[key] or len(found) == 1]
    if fitting and name not in fitting:
        name = fitting[0]
    return replace(plan, setup=setup.model_copy(update={"rules": name}))


def records_in(parent: Path, pattern: str) -> list[Record]:
    """Of the runs that match, one for each setup and rules. Damaged ones are reported on use."""
    records = {}
    with file_errors("use the folder", parent):
        folders = sorted(parent.glob(pattern))
    for folder in folders:
        with suppress(InputError):
            record = RunFolder(folder).record
            records[repr((record.setup, record.rules))] = record
    return list(records.values())


def require_rules(folder: RunFolder, task: Task, way_out: str) -> bool:
    """Refuses a run of other rules, and warns if it is not sure. Returns whether it is sure."""
    same, note = _compare(folder.record, task)
    if same is False:
        raise InputError(f"{str(folder.path)!r} holds a run of other rules: {note}. {way_out}")
    if note:
        warnings.warn(
            f"The runs in {str(folder.path.parent)!r} are taken to be of this task without proof. "
            f"For each, {note}. If you have changed the task since, train into a new folder.",
            stacklevel=1,
        )
    return not note


def _compare(record: Record, task: Task) -> Finding:
    setup = record.setup
    if record.rules is not None:
        return compare_rules(record.rules, task, setup)
    if setup.rules is None and setup.task in BUILT_IN:
        return SAME if _is_built_in(task, setup) else OTHER
    return compare_first_format(setup, record.versions.get("jax"), task)


def _is_built_in(task: Task, setup: Setup) -> bool:
    """Whether the task is the built-in one that the setup names. An edited copy keeps the name."""
    if setup.task not in BUILT_IN:
        return False
    try:
        original = open_task(setup.task, setup.parameters)
    except InputError:
        return False
    parts = ("game", "formulas", "unsafe", "opponents", "views")
    if all(getattr(task, part) == getattr(original, part) for part in parts):
        return True
    same_game = identity_of(task) == identity_of(original)
    return same_game and views_identity(task, setup) == views_identity(original, setup)
