"""Checking a saved shield from views.

One that claims to be proved is proved again, from the file and the game alone. One that claims to
be tested is held against the games of the task's views, or is proved if those are gone.
"""

import math
from collections.abc import Sequence
from copy import copy

from shieldwall.check.verdict import RefutedError, Verdict, require
from shieldwall.check.view_games import Claimed, check_view_games
from shieldwall.check.view_play import fault_in_play, play_shape
from shieldwall.game.success import declares
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.ending import excusable
from shieldwall.logic.monitor import Monitor
from shieldwall.prove.views import prove_views, recheck_views
from shieldwall.runtime.projection import Projection
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.view_tables import SavedViews
from shieldwall.runtime.views import invariant_of
from shieldwall.spec.profile import Profile
from shieldwall.spec.projection import write_projection
from shieldwall.spec.task import Task
from shieldwall.spec.view import View, can_derive, split, views_of


def check_views(task: Task, saved: SavedShield, limits: Limits = DEFAULT_LIMITS) -> Verdict:
    try:
        return Verdict(True, saved.claim["basis"], _check(task, saved, limits))
    except RefutedError as error:
        return Verdict(False, None, str(error))


def _check(task: Task, saved: SavedShield, limits: Limits) -> str:
    # A copy is traced afresh, so nothing that the solver's run left behind is used.
    game, shield, claim = copy(task.game), SavedViews.read(saved), saved.claim
    with well_formed():
        kind, _, name = claim["name"].partition(":")
        texts = {game.agents[game.agent_index(a)]: t for a, t in claim["obligations"].items()}
        claimed = Claimed(
            split(claim["formula"], game),
            {agent: split(text, game) for agent, text in texts.items()},
            kind == "local",
            list(map(shield.names.index, claim["order"])),
            set(claim["ending"]),
        )
    invariant = invariant_of(saved)
    require(claim["basis"] in ("proved", "tested"), "A shield from views is proved or tested.")
    require(claim["basis"] == "tested" or invariant, "It claims to be proved, but holds no proof.")
    require(
        (shield.action_counts, shield.projection.fields)
        == (tuple(game.action_counts), len(game.field_bounds[0])),
        "It is for other states or actions.",
    )
    require(sorted(claimed.order) == list(range(len(shield.names))), "It misorders its views.")

    # What an agent can keep alone is a matter of the views' games, so no proof speaks of it.
    views = None
    if invariant is None or claimed.local:
        views = _written_views(task, saved, shield, Profile(texts, name=name))
    if views is not None:
        goals = check_view_games(task.game, views, shield, claimed, limits)
    else:
        goals = [
            Monitor.from_formula(goal, max_states=limits.max_monitor_states)
            for goal in dict.fromkeys((*claimed.conjuncts, *claimed.promised))
        ]
    fault = fault_in_play(game, shield, goals)
    require(fault is None, f"Its views do not cover the game: in random play, {fault}.")
    kept = f"Its views keep {claim['formula']}."
    # Neither the views' games nor that play say anything of the strict ending.
    open_ended = (
        saved.ending == "strict" and declares(game, "terminal") and any(map(excusable, goals))
    )
    if invariant is None and views is not None and not open_ended:
        return (
            f"{kept} That they cover the game is not proved, but held on "
            f"{math.prod(play_shape(game)):,} steps of random play."
        )

    require(can_derive(game), "It has to be proved from the game's step, and this game has none.")
    if invariant is None:
        proof = prove_views(game, saved, limits=limits, hint=task.invariant)
        require(proof.proved, f"Its views are not the task's, nor are they proved. {proof.reason}")
    else:
        proof = recheck_views(game, saved, invariant, limits)
        require(proof.proved, f"It claims to be proved, and is not. {proof.reason}")
    unchecked = " That each agent could keep its obligation alone was not checked."
    alone = unchecked if claimed.local and views is None else ""
    return f"{kept} That was proved from the game's step, for every state.{alone}"


def _written_views(
    task: Task, saved: SavedShield, shield: SavedViews, profile: Profile
) -> Sequence[View] | None:
    """The task's views, if they are the shield's and have games of their own."""
    game = task.game
    views = views_of(task, saved.claim["formula"], profile) if task.views else ()
    same = (
        all(view.game is not None for view in views)
        and [(view.name, tuple(map(game.agent_index, view.agents))) for view in views]
        == list(zip(shield.names, shield.agents, strict=True))
        and shield.projection == Projection(**write_projection(game, views))
    )
    return views if same else None
