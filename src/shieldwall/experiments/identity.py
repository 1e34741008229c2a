"""Whether a task's rules are those that a run was trained on, across upgrades too."""

import hashlib
import math
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.experiments.folder import Rules, Setup
from shieldwall.experiments.workers import installed_package
from shieldwall.game.dtypes import as_written
from shieldwall.game.game import flatten
from shieldwall.game.identity import afresh, digest, game_identity, policy_identity
from shieldwall.game.quantities import Gauge
from shieldwall.spec.profile import Profile
from shieldwall.spec.task import Task
from shieldwall.xla import FOR_RUNNING_ONCE, full_precision, tuned

_EPISODES, _STEPS, _MOST_CHANCES = 16, 32, 4096


class Finding(NamedTuple):
    """`same` is None where nothing is known. With True, `note` says what was left uncompared."""

    same: bool | None
    note: str = ""


SAME = Finding(True)
OTHER = Finding(False, "its game, formulas or opponents are not this task's")


# Every call of the library opens its task anew, so these caches cannot outlive an edit.
def task_identity(task: Task) -> str:
    """A digest of the game with its formulas and opponents.

    Profiles, alphabets and views are left out: they matter only through the shield that they give.
    """
    opponents = {
        name: afresh(policy_identity, task.game, policy) for name, policy in task.opponents.items()
    }
    formulas = list(task.formulas.items())  # in order, since the first is the default
    return digest(game_identity(task.game), formulas, task.unsafe, opponents)


identity_of = lru_cache(maxsize=4)(task_identity)


def rules_of(task: Task, setup: Setup) -> Rules:
    return Rules(
        identity=identity_of(task),
        views=views_identity(task, setup),
        traced_by=tracer(),
        play=_play(task),
    )


def compare_rules(stored: Rules, task: Task, setup: Setup) -> Finding:
    same_game = stored.identity == identity_of(task)
    if same_game and stored.views == views_identity(task, setup):
        return SAME
    if stored.traced_by == tracer():
        return Finding(False, "its views are not this task's") if same_game else OTHER
    cause = f"its rules were traced by {stored.traced_by}, and this is {tracer()}"
    if same_game:
        return Finding(True, f"{cause}, so its views could not be compared")
    play = _play(task)
    if not stored.play or not play:
        return Finding(None, f"{cause}, so they could not be compared")
    for part in stored.play.keys() | play.keys():
        (old, size), (new, _) = (each.get(part, (math.nan, 0.0)) for each in (stored.play, play))
        if not abs(old - new) <= 1e-4 * size:
            return Finding(False, f"in play, its {part} are not this task's")
    return Finding(True, f"{cause}, so only {_EPISODES} episodes of play could be compared")


def compare_first_format(setup: Setup, jax_version: str | None, task: Task) -> Finding:
    """Folders of format 1 hold only a hash, of a part of the rules as JAX lowered them."""
    if setup.rules == _first_format_hash(task):
        return Finding(
            True, "its format has no record of opponents, views and fields that nobody observes"
        )
    if setup.rules is not None and jax_version == jax.__version__:
        return OTHER
    return Finding(None, f"its format has no record of the rules that JAX {jax.__version__} reads")


def views_identity(task: Task, setup: Setup) -> str | None:
    """A digest of the views that the setup's shield may be built from."""
    if task.views is None or setup.shield["views"] is False or setup.formula is None:
        return None
    try:
        formula = task.formula(setup.formula)
        profiles = [Profile(p["obligations"], name=p["name"]) for p in setup.shield["profiles"]]
        views = [view for profile in profiles for view in task.views(formula, profile)]
    except Exception as error:  # it is reported if the shield needs them
        return type(error).__name__
    games = {game: game_identity(game) for game in {view.game for view in views} if game}
    plain = [
        [view.game and games[view.game]]
        + [getattr(view, f.name) for f in fields(view) if f.name not in ("game", "project")]
        for view in views
    ]

    def projections(state: Any, agent: int) -> Any:
        return [view.project(state) for view in views if agent == 0]

    return digest(plain, afresh(policy_identity, task.game, projections)) if views else None


def tracer() -> str:
    """All that a digest depends on besides the rules."""
    wide = ", in 64 bits" if jnp.result_type(float) == np.float64 else ""
    return f"shieldwall {installed_package()} with JAX {jax.__version__}{wide}"


@lru_cache(maxsize=4)
def _play(task: Task) -> dict[str, tuple[float, float]]:
    """For each thing that random play shows, a weighted sum of its values and their size.

    The numbers come from NumPy's frozen generator, so no upgrade changes them. The result is empty
    for a game whose chance cannot be listed.
    """
    with suppress(Exception):  # a fault in the rules is reported by training, with its place
        if task.game.chance_count() <= _MOST_CHANCES:
            return {part: _summary(values) for part, values in _episodes(task).items()}
    return {}


def _summary(values: Any) -> tuple[float, float]:
    numbers = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(values)], dtype=float)
    numbers = np.nan_to_num(numbers, posinf=0, neginf=0)
    weights = np.random.RandomState(0).uniform(-1, 1, len(numbers))
    return float(numbers @ weights), float(np.linalg.norm(numbers))


def _episodes(task: Task) -> dict[str, Any]:
    game, random = task.game, np.random.RandomState(0)
    shape = _EPISODES, min(game.max_steps, _STEPS)
    for_actions = random.rand(*shape, len(game.agents), max(game.action_counts))
    for_chance = random.rand(*shape, game.chance_count())

    def opponents(state: Any) -> Any:
        weights = [jnp.zeros(0)]
        for _, policy in sorted(task.opponents.items()):
            for agent in range(len(game.agents)):
                with suppress(Exception):  # a policy need not suit every agent
                    weights.append(jnp.asarray(policy(state, agent)))
        return weights

    def step(vector: Any, given: Any) -> Any:
        state, (time, action_draws, chance_draws) = game.unflatten(vector), given
        available, over = game.available(state), game.terminal(state)
        actions = jnp.argmax(jnp.where(available, action_draws, -1), axis=-1).astype(jnp.int32)
        weights = game.chance_weights(state, actions)
        drawn = jnp.argmax(jnp.where(weights > 0, chance_draws, -1))
        chance = jax.tree.map(lambda outcomes: jnp.asarray(outcomes)[drawn], game.chances())
        after, rewards = game.step(state, actions, chance)
        return jnp.where(over, vector, flatten(after)), {
            "states": vector,
            "labels": game.valuation(state),
            "actions": available,
            "endings": (over, game.success(state)),
            "observations": (game.observe(state, time), game.global_state(state, time)),
            "odds": jnp.where(over, 0, weights / weights.sum()),
            "rewards": jnp.where(over, 0, rewards),
            "opponents": opponents(state),
        }

    @tuned(FOR_RUNNING_ONCE)
    @full_precision()
    @jax.vmap
    def episode(start: Any, *draws: Any) -> Any:
        return jax.lax.scan(step, flatten(start), (jnp.arange(shape[1], dtype="int32"), *draws))[1]

    states, weights = game.starts()
    chosen = random.randint(len(weights), size=_EPISODES)
    starts = jax.tree.map(lambda leaf: np.asarray(leaf)[chosen], states)
    named = game.max_steps, game.label_names, list(task.formulas.items()), dict(task.unsafe)
    played = episode(starts, for_actions.astype(np.float32), for_chance.astype(np.float32))
    if game.quantity_names:
        # As a digest: next to large values, a sum would not show that a small one changed.
        values = Gauge(game)(np.concatenate(played["states"]))
        played["quantities"] = np.frombuffer(digest(game.quantity_names, values).encode(), "B")
    return {
        **played,
        "starts": np.asarray(weights) / np.sum(weights),
        "formulas or time limit": np.frombuffer(hashlib.sha256(repr(named).encode()).digest(), "B"),
    }


@lru_cache(maxsize=4)
def _first_format_hash(task: Task) -> str:
    """Every name and operation in here is a part of the hash, and must stay as it is."""
    game = task.game

    def rules(key: Any, actions: Any, time: Any) -> Any:
        state, rewards = game.sample_step(key, game.sample_start(key), actions)
        views = game.observe(state, time), game.global_state(state, time), game.valuation(state)
        ends = game.available(state), game.terminal(state), game.success(state)
        return rewards, views, ends

    given = jax.random.key(0), jnp.zeros(len(game.agents), jnp.int32), jnp.int32(0)
    with as_written():
        program = jax.jit(rules).lower(*given).as_text()
    named = game.max_steps, game.label_names, dict(task.formulas), dict(task.unsafe)
    return "sha256:" + hashlib.sha256(f"{program}{named}".encode()).hexdigest()
