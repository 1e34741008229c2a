"""Opening the arm that a command's options describe."""

from dataclasses import replace

from shieldwall.api.opponents import with_opponent
from shieldwall.check.saved import check_saved
from shieldwall.errors import InputError
from shieldwall.play.build import Arm, arm_of, build_arm
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task


def open_arm(task: Task, options: Request) -> Arm:
    if options.load is None:
        return build_arm(task, with_opponent(task, options))
    return arm_of(task, [checked_shield(task, options)], options)


def checked_shield(task: Task, options: Request) -> SavedShield:
    """The shield that `options` load, once it has been checked against the task."""
    assert options.load is not None
    saved = SavedShield.load(options.load)
    kind = saved.claim["name"].partition(":")[0]
    bare = Request(load=options.load, limits=options.limits)
    described = replace(bare, observe_memory=options.observe_memory)
    if options != described and options != replace(described, shield=kind):
        raise InputError(
            f"{options.load!r} holds a {kind} shield, with its own formula and settings. "
            "Leave out the other options that describe a shield."
        )
    verdict = check_saved(task, saved, options.limits)
    if not verdict.valid:
        raise InputError(f"{options.load!r} is not valid for this task. {verdict.reason}")
    return saved
