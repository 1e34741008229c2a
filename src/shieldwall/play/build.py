"""From a task and options to a shielded game that is ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shieldwall.errors import InputError
from shieldwall.play.episode import ShieldedGame
from shieldwall.play.shield import Shield, Unshielded
from shieldwall.play.table_shield import TableShield
from shieldwall.runtime.saved import SavedShield
from shieldwall.runtime.table import MaskTable
from shieldwall.spec.obligations import chosen_formula, compile_formula
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.synthesis.certificate import certified_shield


@dataclass(frozen=True)
class Arm:
    """One arm of an experiment.

    Attributes:
        name: "none", "joint", or "shield:profile".
        env: The game with its shield, and the monitor that counts violations.
        basis: What the guarantee rests on, or None without a shield.
        best_return: The exact best team return under the shield, where it is known.
    """

    name: str
    env: ShieldedGame
    basis: str | None = None
    best_return: float | None = None


def build_arm(task: Task, options: Request) -> Arm:
    """Certify the shield that `options` ask for. Raises `NoShieldError` if there is none."""
    if options.load is not None:
        raise InputError("A saved shield cannot be used here. Name the shield's options instead.")
    if options.shield == "probabilistic" or options.agents or options.opponent:
        from shieldwall.play.opponents import probabilistic_arm

        return probabilistic_arm(task, options)
    if options.shield == "none":
        monitor = compile_formula(task, task.formula(options.formula), options.limits)
        return Arm("none", ShieldedGame(Unshielded(task.game), monitor))
    return arm_of(task, certified_shields(task, options), options)


def certified_shields(task: Task, options: Request) -> list[SavedShield]:
    """The shield that `options` ask for, or one for each profile of a library."""
    from shieldwall.synthesis.certify import certify

    if len(options.profiles) <= 1:
        return [certified_shield(certify(task, options))]
    shared = replace(options, formula=chosen_formula(task, options))
    return [
        certified_shield(certify(task, replace(shared, profiles=(profile,))))
        for profile in options.profiles
    ]


def arm_of(task: Task, shields: Sequence[SavedShield], options: Request) -> Arm:
    """The arm that runs a saved shield, or a library of them. It takes their claims on trust."""
    claims = [shield.claim for shield in shields]
    layout, basis = claims[0]["layout"], claims[0]["basis"]
    if layout == "budget":
        from shieldwall.play.opponents import budget_arm

        return budget_arm(task, shields[0])
    names = [claim["name"].partition(":")[2] for claim in claims]
    shield: Shield
    if all(claim["layout"] == "table" for claim in claims):
        observed = len(shields) > 1 if options.observe_memory is None else options.observe_memory
        tables = [MaskTable.from_arrays(each.arrays) for each in shields]
        shield = TableShield.of(task.game, tables, names, observed=observed)
    elif len(shields) > 1 or options.observe_memory:
        raise InputError("A shield from views takes one --profile, and no --observe-memory.")
    else:
        from shieldwall.play.view_shield import view_shield

        shield = view_shield(task, shields[0])
    monitor = compile_formula(task, claims[0]["formula"], options.limits)
    returns: list[Any] = [claim.get("best_return") for claim in claims]
    return Arm(
        "+".join([claims[0]["name"], *names[1:]]),
        ShieldedGame(shield, monitor),
        basis,
        None if None in returns else max(returns),
    )
