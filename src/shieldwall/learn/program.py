"""Training and evaluation for one seed, as pure functions to compile.

An update is `Program.play`, then `learn`.
"""

from dataclasses import fields
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from shieldwall.learn.algorithms import learner_for
from shieldwall.learn.descent import Networks, flattened
from shieldwall.learn.learner import Knowledge, Lesson
from shieldwall.learn.rollout import (
    Arena,
    Faults,
    Rollout,
    collect,
    move,
    reset_all,
    select,
    start_arena,
)
from shieldwall.learn.scales import Scales, start_scales
from shieldwall.learn.seats import Seats, Sight
from shieldwall.learn.settings import Settings
from shieldwall.shields.episode import ShieldedGame

# The default generator becomes a loop at every draw on a CPU, which is slow to compile and to run.
_GENERATOR = "philox4x32"

_TRACED = [entry.name for entry in fields(Settings) if entry.type is float]
jax.tree_util.register_dataclass(
    Settings, _TRACED, [entry.name for entry in fields(Settings) if entry.name not in _TRACED]
)


class TrainingState(NamedTuple):
    """All that a run needs to go on. Every leaf is a plain array."""

    update: Int[Array, ""]  # how many are done
    key: UInt32[Array, " 2"]
    arena: Arena
    scales: Scales
    knowledge: Knowledge


class Weights(NamedTuple):
    """A trained policy, and the profile that it is best under. Every leaf is a plain array."""

    networks: Networks
    multiplier: Float[Array, ""]
    scales: Scales
    profile: Any


class Evaluation(NamedTuple):
    """Fresh episodes of a final policy, one entry for each."""

    returns: Any  # [episodes, agents], undiscounted
    success: Any
    violated: Any
    length: Any
    interventions: Any

    @property
    def team_return(self) -> Any:
        return self.returns.mean((-2, -1), dtype=float)

    @property
    def success_rate(self) -> Any:
        return self.success.mean(-1)


class Program(eqx.Module):
    """The parts with a game in them. Tables and float settings are arguments, not constants.

    So one compiled program serves every seed, run length and rate.
    """

    env: ShieldedGame
    settings: Settings
    seats: Seats = eqx.field(static=True)

    def start(self, seed: UInt32[Array, ""]) -> TrainingState:
        arena_key, network_key, key = jax.random.split(_key(seed, stream=0), 3)
        arena = start_arena(self.env, self.seats, self.settings, arena_key)

        def one_step() -> Any:
            _, rollout = collect(
                self.env, self.seats, self.settings, lambda sight: 1.0 * sight.masks, arena, key
            )
            return jax.tree.map(lambda leaf: leaf[0, 0], rollout.steps)

        example = jax.eval_shape(one_step)
        sight = jax.vmap(lambda episode: self.seats.look(self.env, episode))(arena.episodes)
        shared = self.settings.share_parameters
        scales = start_scales(example.sight, shared).with_sights(sight, shared)
        knowledge = learner_for(self.settings).start(network_key, example)
        return TrainingState(jnp.int32(0), jax.random.key_data(key), arena, scales, knowledge)

    def play(
        self, arena: Arena, weights: Weights, key: Array, update: Array, updates: Array
    ) -> tuple[Arena, Rollout]:
        """The rollout for the update numbered `update`, of `updates` in all."""

        def policy(raw: Sight) -> Array:
            return learner_for(self.settings).policy(
                weights.networks, weights.multiplier, weights.scales.sight(raw), update / updates
            )

        return collect(self.env, self.seats, self.settings, policy, arena, _folded(key, 2 * update))

    def final_policy(self, weights: Weights, raw: Sight) -> Float[Array, "*batch seats actions"]:
        """Features that training had and `raw` lacks, those of a shield now removed, read as 0."""
        seen = raw.observations
        missing = weights.scales.observations.mean.shape[-1] - seen.shape[-1]
        seen = jnp.pad(seen, [(0, 0)] * (seen.ndim - 1) + [(0, missing)])
        sight = weights.scales.sight(Sight(seen, raw.masks, None))
        return learner_for(self.settings).policy(weights.networks, weights.multiplier, sight, None)

    def evaluate(
        self, weights: Weights, seed: UInt32[Array, ""], count: int
    ) -> tuple[Evaluation, Faults]:
        env, game = self.env, self.env.game
        start_key, key = jax.random.split(_key(seed, stream=1))
        episodes = reset_all(env, start_key, count, weights.profile)

        def running(episodes: Any) -> Array:
            return ~jax.vmap(game.terminal)(episodes.state) & (episodes.time < game.max_steps)

        def step(carry: Any) -> Any:
            episodes, returns, interventions, faults = carry
            made = move(
                env,
                self.seats,
                lambda sight: self.final_policy(weights, sight),
                episodes,
                jax.random.fold_in(key, episodes.time.max()),
            )
            after = (
                made.after,
                returns + made.outcome.rewards.astype(jnp.float32),
                interventions + made.interventions,
                jax.tree.map(jnp.logical_or, faults, made.faults),
            )
            return select(running(episodes), after, carry)

        no, returns = jnp.zeros(count, bool), jnp.zeros((count, len(game.agents)), jnp.float32)
        episodes, returns, interventions, faults = jax.lax.while_loop(
            lambda carry: running(carry[0]).any(),
            step,
            (episodes, returns, jnp.zeros(count, int), Faults(jax.vmap(env.failed)(episodes), no)),
        )
        success = jax.vmap(game.success)(episodes.state)
        return Evaluation(returns, success, episodes.violated, episodes.time, interventions), faults


def learn(
    settings: Settings,
    knowledge: Knowledge,
    scales: Scales,
    rollout: Rollout,
    key: Array,
    update: Array,
    updates: Array,
) -> tuple[Knowledge, Scales, Array]:
    """The knowledge, the scales and the count of updates, after learning from a rollout.

    No game or shield enters here, so all the arms of an experiment share one compiled copy.
    """
    steps = rollout.steps
    scales = scales.with_rewards(steps.rewards, rollout.discounted)
    lesson = Lesson(steps, rollout.cuts, scales, rollout.metrics, update / updates)
    knowledge = learner_for(settings).update(knowledge, lesson, _folded(key, 2 * update + 1))
    # Only now, so that the update saw the very inputs that the policy acted on.
    scales = scales.with_sights(flattened(steps.sight), settings.share_parameters)
    return knowledge, scales, update + 1


def _key(seed: Array, stream: int) -> Array:
    return jax.random.fold_in(jax.random.key(seed, impl=_GENERATOR), stream)


def _folded(key_data: Array, number: Array) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(key_data, impl=_GENERATOR), number)
