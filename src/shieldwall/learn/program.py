"""Training and evaluation for one seed, as pure functions to compile.

An update is `Program.play`, then `learn`.
"""

from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from shieldwall.learn.algorithms import learner_for
from shieldwall.learn.controllers import Controllers, Percept
from shieldwall.learn.descent import LearnerState, Losses, Networks, flattened
from shieldwall.learn.learner import Experience
from shieldwall.learn.recurrent import recalled
from shieldwall.learn.rollout import (
    Faults,
    Held,
    Rollout,
    RunnerState,
    blank_memory,
    blank_step,
    collect,
    look,
    move,
    reset_all,
    select,
    start_runner,
)
from shieldwall.learn.scales import Scales, start_scales
from shieldwall.learn.settings import Settings
from shieldwall.play.episode import ShieldedGame
from shieldwall.xla import generator

_TRACED = [entry.name for entry in fields(Settings) if entry.type is float] + ["own_numbers"]
jax.tree_util.register_dataclass(
    Settings, _TRACED, [entry.name for entry in fields(Settings) if entry.name not in _TRACED]
)


class TrainingState(NamedTuple):
    """All that a run needs to go on. Every leaf is a plain array."""

    update: Int[Array, ""]  # how many are done
    key: UInt32[Array, " 2"]
    runner: RunnerState
    scales: Scales
    learner_state: LearnerState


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
    controllers: Controllers = eqx.field(static=True)

    def start(self, seed: UInt32[Array, ""]) -> TrainingState:
        runner_key, network_key, key = jax.random.split(_key(seed, stream=0), 3)
        env, controllers, settings = self.env, self.controllers, self.settings
        runner = start_runner(env, controllers, settings, runner_key)
        percept = jax.vmap(partial(look, env, controllers))(runner.episodes, runner.held)
        example = blank_step(jax.tree.map(lambda leaf: leaf[0], percept))
        shared = self.settings.share_parameters
        scales = start_scales(example.percept, shared).with_percepts(percept, shared)
        learner_state = learner_for(self.settings).start(network_key, example)
        return TrainingState(jnp.int32(0), jax.random.key_data(key), runner, scales, learner_state)

    def play(
        self, runner: RunnerState, weights: Weights, key: Array, update: Array, updates: Array
    ) -> tuple[RunnerState, Rollout]:
        """The rollout for the update numbered `update`, of `updates` in all."""
        policy = partial(self._policy, weights, update / updates)
        return collect(
            self.env, self.controllers, self.settings, policy, runner, _folded(key, 2 * update)
        )

    def final_policy(
        self, weights: Weights, raw: Percept
    ) -> tuple[Float[Array, "*batch controllers actions"], Held]:
        """Features that training had and `raw` lacks, those of a shield now removed, read as 0."""
        seen = raw.observations
        missing = weights.scales.observations.mean.shape[-1] - seen.shape[-1]
        seen = jnp.pad(seen, [(0, 0)] * (seen.ndim - 1) + [(0, missing)])
        return self._policy(weights, None, raw._replace(observations=seen, critic_inputs=None))

    def _policy(self, weights: Weights, progress: Array | None, raw: Percept) -> tuple[Array, Held]:
        percept = recalled(weights.networks, weights.scales.percept(raw))
        rule = learner_for(self.settings)
        probabilities = rule.policy(weights.networks, weights.multiplier, percept, progress)
        return probabilities, None if percept.memory is None else percept.memory.held

    def evaluate(
        self, weights: Weights, seed: UInt32[Array, ""], count: int
    ) -> tuple[Evaluation, Faults]:
        env, game = self.env, self.env.game
        start_key, key = jax.random.split(_key(seed, stream=1))
        episodes = reset_all(env, start_key, count, weights.profile)

        def running(episodes: Any) -> Array:
            return ~jax.vmap(game.terminal)(episodes.state) & (episodes.time < game.max_steps)

        def step(carry: Any) -> Any:
            episodes, held, returns, interventions, faults = carry
            made = move(
                env,
                self.controllers,
                lambda percept: self.final_policy(weights, percept),
                episodes,
                held,
                jax.random.fold_in(key, episodes.time.max()),
            )
            after = (
                made.after,
                made.held,
                returns + made.outcome.rewards.astype(jnp.float32),
                interventions + made.interventions,
                jax.tree.map(jnp.logical_or, faults, made.faults),
            )
            return select(running(episodes), after, carry)

        no, returns = jnp.zeros(count, bool), jnp.zeros((count, len(game.agents)), jnp.float32)
        held = blank_memory(self.settings, *jax.vmap(self.controllers.own)(returns).shape)
        faults = Faults(jax.vmap(env.failed)(episodes), no, no)
        episodes, _, returns, interventions, faults = jax.lax.while_loop(
            lambda carry: running(carry[0]).any(),
            step,
            (episodes, held, returns, jnp.zeros(count, int), faults),
        )
        success = jax.vmap(game.success)(episodes.state)
        return Evaluation(returns, success, episodes.violated, episodes.time, interventions), faults


def learn(
    settings: Settings,
    state: LearnerState,
    scales: Scales,
    rollout: Rollout,
    key: Array,
    update: Array,
    updates: Array,
) -> tuple[LearnerState, Scales, Array, Losses]:
    """The learner's state, the scales, the count of updates and the losses, after a rollout.

    No game or shield enters here, so all the shields of a comparison share one compiled copy.
    """
    steps = rollout.steps
    scales = scales.with_rewards(steps.rewards, rollout.discounted)
    experience = Experience(steps, rollout.cuts, scales, rollout.metrics, update / updates)
    state, losses = learner_for(settings).update(state, experience, _folded(key, 2 * update + 1))
    # Only now, so that the update saw the very inputs that the policy acted on.
    scales = scales.with_percepts(flattened(steps.percept), settings.share_parameters)
    return state, scales, update + 1, jax.tree.map(jnp.float32, losses)


def _key(seed: Array, stream: int) -> Array:
    return jax.random.fold_in(jax.random.key(seed, impl=generator()), stream)


def _folded(key_data: Array, number: Array) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(key_data, impl=generator()), number)
