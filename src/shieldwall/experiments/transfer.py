"""Evaluating a trained policy on other terms: in another task, or under another shield."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.experiment import Experiment, TrainedRun
from shieldwall.experiments.folder import Exact, Stored
from shieldwall.experiments.plan import request_of, unpacked
from shieldwall.experiments.runs import open_shielded
from shieldwall.play.episode import ShieldedGame
from shieldwall.spec.profile import Profile
from shieldwall.spec.request import OPTIONS, Request
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import BUILT_IN, open_task

# These say what counts as a violation and who else plays, and so outlast a change of shield.
_SETTING = ("formula", "ending", "agents", "opponent")


class Evaluation(Stored):
    """A policy's means over fresh `episodes` of `task`, under the shield called `arm`."""

    task: str
    arm: str
    episodes: int
    team_return: float
    success_rate: float
    violation_rate: float
    exact: Exact | None


def other_task(own: Task, source: Any, on: Any, parameters: Mapping[str, Any]) -> Task:
    """`on`, or else the run's `own` task, which `source` named, with some parameters changed."""
    if on is not None:
        return open_task(on, parameters)
    if not parameters:
        return own
    name = own.name if own.name in BUILT_IN and source is None else source
    if not isinstance(name, str):
        raise InputError(
            f"This task was given as an object, so it has no parameter {next(iter(parameters))!r} "
            "to change. Build the other task, and give it as on=."
        )
    return open_task(name, {**own.stored_parameters(), **parameters})


def transferred(home: Experiment, task: Task, keywords: Mapping[str, Any]) -> Experiment:
    """The experiment in `task`, under its own shield unless the `keywords` describe another."""
    given = {key: value for key, value in keywords.items() if value is not None or key == "shield"}
    asked = Request.from_keywords(vars(home.plan.limits) | given)
    named = {name for name, option in OPTIONS.items() if (option.keyword or name) in given}
    with unpacked(home.plan) as folder:
        request = _request(home, task, folder, asked, named)
        same = request == _request(home, task, folder, asked, set())
        shielded = open_shielded(task, request)
    old, new = home.shielded.env, shielded.env
    if len(new.shield.layout.profiles) > 1 and not same:
        raise InputError("Only training chooses among several profiles. Give one.")
    # Another shield's memory would mean nothing to the policy, which then sees zeros in its place.
    if not same or _widths(home, new)[1] != _widths(home, old)[1]:
        shielded = replace(shielded, env=replace(new, memory_shown=False))
    _require_fit(home, new)
    return Experiment(replace(home.plan, limits=asked.limits, name=None), task, shielded)


def evaluation(run: TrainedRun, there: Experiment, episodes: int, exact: bool) -> Evaluation:
    chosen = run.weights.profile * (len(there.shielded.env.shield.layout.profiles) > 1)
    weights = run.weights._replace(profile=np.int32(chosen))
    test = there.trainer.evaluate(weights, run.result.seed, episodes)
    return Evaluation(
        task=there.task.name,
        arm=there.name,
        episodes=episodes,
        team_return=float(test.team_return),
        success_rate=float(test.success_rate),
        violation_rate=float(test.violated.mean()),
        exact=there.evaluator(weights) if exact else None,
    )


def _request(
    home: Experiment, task: Task, folder: Path, asked: Request, named: set[str]
) -> Request:
    own = replace(request_of(home.plan.setup, asked.limits, folder), limits=asked.limits)
    if "load" in named:
        return asked
    if "shield" in named or (own.load and named):
        if own.load:  # the saved shield had the formula
            saved = home.shielded.saved[0]
            own = replace(own, formula=saved.claim["formula"], ending=saved.ending)
        own = replace(Request(limits=asked.limits), **{key: getattr(own, key) for key in _SETTING})
    elif task is not home.task:
        # A profile of the task's has other obligations on a map with, say, more doors.
        known = {p.name for p in home.task.profiles} & {p.name for p in task.profiles}
        profiles = (
            p.name if isinstance(p, Profile) and p.name in known else p for p in own.profiles
        )
        own = replace(own, profiles=tuple(profiles))
    return replace(own, **{name: getattr(asked, name) for name in named})


def _widths(home: Experiment, env: ShieldedGame) -> tuple[int, int]:
    """How many features the policy gets from the game, and from the shield."""
    look = "global_state" if home.trainer.central else "observe"
    episode = jax.eval_shape(env.reset, jax.random.key(0))
    own = jax.eval_shape(getattr(env.game, look), episode.state, episode.time).shape[-1]
    return own, jax.eval_shape(lambda at: getattr(env, look)(at), episode).shape[-1] - own


def _require_fit(home: Experiment, new: ShieldedGame) -> None:
    def shape(env: ShieldedGame) -> dict[str, Any]:
        counts, features = list(env.game.action_counts), _widths(home, env)[0]
        if home.trainer.settings.anonymous and not home.trainer.central:
            return {"features": features, "actions": max(counts)}
        learning = [place for place, scripted in enumerate(env.scripted) if not scripted]
        return {"learning agents": learning, "features": features, "actions": counts}

    trained, offered = shape(home.shielded.env), shape(new)
    for part, needed in trained.items():
        if needed != offered[part]:
            raise InputError(
                f"The policy does not fit there: its {part} are {needed}, and would be "
                f"{offered[part]}."
                + " The setting anonymous trains a policy for any team."
                * ("agents" in part)
            )
