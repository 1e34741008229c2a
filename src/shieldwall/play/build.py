"""From a task and a request to a shielded game that is ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shieldwall.check.saved import checked
from shieldwall.errors import InputError
from shieldwall.logic.ending import under
from shieldwall.play.episode import Opponents, ShieldedGame
from shieldwall.play.opponents import assumed_opponents
from shieldwall.play.shield import Shield
from shieldwall.runtime.layout import Unshielded
from shieldwall.runtime.layouts import read_layout
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.synthesis.backends import backends_for
from shieldwall.synthesis.certificate import certified_shield


@dataclass(frozen=True)
class ShieldedTask:
    """A game under a shield, with what the shield's certificate says.

    Attributes:
        name: "none", "joint", or "shield:profile".
        env: The game with its shield, and the monitor that counts violations.
        basis: What the guarantee rests on, or None without a shield.
        best_return: The exact best team return under the shield, where it is known.
        saved: The shield, or those of its library.
    """

    name: str
    env: ShieldedGame
    basis: str | None = None
    best_return: float | None = None
    saved: tuple[SavedShield, ...] = ()


def shielded_task(task: Task, request: Request) -> ShieldedTask:
    """Certify or load the shield that is asked for. Raises `NoShieldError` if there is none."""
    if request.load is not None:
        return from_saved(task, [_checked(task, request)], request)
    spec, game = Spec(task, request), task.game
    backends_for(spec)
    if request.shield == "none":
        # Against the worst case nobody is scripted: the other agents learn too.
        roles = spec.roles if request.focal else None
        opponents = Opponents.of(game, roles.opponent, roles.others) if roles else None
        shield = Shield(game, Unshielded(action_counts=tuple(game.action_counts)))
        return ShieldedTask("none", ShieldedGame(shield, spec.monitor, opponents))
    from shieldwall.synthesis.certify import certify

    library = [replace(request, formula=spec.formula, profiles=(p,)) for p in request.profiles]
    shields = [certified_shield(certify(task, each)) for each in library or [request]]
    return from_saved(task, shields, request)


def from_saved(task: Task, shields: Sequence[SavedShield], request: Request) -> ShieldedTask:
    """Runs a saved shield, or a library of them. It takes their claims on trust."""
    game, claims = task.game, [shield.claim for shield in shields]
    claim, observed = claims[0], request.observe_memory
    layout = read_layout(shields, len(shields) > 1 if observed is None else observed)
    if (claim.get("horizon") or game.max_steps) < game.max_steps:
        raise InputError(
            f"The shield covers {claim['horizon']} steps, but an episode can last {game.max_steps}."
        )
    if not claim["formula"]:
        layout = replace(layout, certain=False)
    monitor = compile_formula(task, claim["formula"] or task.formula(), request.limits)
    monitor = under(shields[0].ending, monitor)
    returns: list[Any] = [each.get("best_return") for each in claims]
    return ShieldedTask(
        "+".join([claim["name"], *layout.profiles[1:]]),
        ShieldedGame(Shield(game, layout.padded()), monitor, assumed_opponents(task, shields[0])),
        claim["basis"],
        None if None in returns else max(returns),
        tuple(shields),
    )


def _checked(task: Task, request: Request) -> SavedShield:
    saved = SavedShield.load(str(request.load)).under(request.ending)
    kind = saved.claim["name"].partition(":")[0]
    bare = Request(load=request.load, limits=request.limits, observe_memory=request.observe_memory)
    bare = replace(bare, ending=request.ending)
    named = replace(bare, sees="own") if "sees" in saved.claim else replace(bare, shield=kind)
    if request not in (bare, named):
        raise InputError(
            f"{request.load!r} holds a {kind} shield, with its own formula and settings. "
            "Leave out the other options that describe a shield."
        )
    verdict, saved = checked(task, saved, request.limits)
    if not verdict.valid:
        raise InputError(f"{request.load!r} is not valid for this task. {verdict.reason}")
    return saved
