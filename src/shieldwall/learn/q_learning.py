"""Q-learning: independent with a replay buffer, or with a value decomposition and none."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from shieldwall.learn import masked
from shieldwall.learn.controllers import Percept
from shieldwall.learn.descent import (
    LearnerState,
    Losses,
    Networks,
    average,
    descend,
    flattened,
    in_epochs,
    untrained,
)
from shieldwall.learn.learner import Experience, LearningRule, adjusted_multiplier
from shieldwall.learn.network import Network, forward, normalised_relu
from shieldwall.learn.recurrent import continued, recalled, replayed
from shieldwall.learn.rollout import Steps, following
from shieldwall.learn.targets import lambda_returns, one_step


def action_values(network: Network, percept: Percept) -> Float[Array, "*batch controllers actions"]:
    """A state's value plus each action's advantage, so that any action teaches about all."""
    outputs = forward(network, percept.observations, normalised_relu)
    return outputs[..., :1] + outputs[..., 1:]


class QLearner(LearningRule):
    """Acts ε-greedily on the network "q", less the multiplier times "cost_q" if constrained."""

    def start_networks(self, key: Array, example: Steps) -> Networks:
        controllers, features = example.percept.observations.shape
        shape = (features, 1 + example.percept.masks.shape[-1], 0.01)
        names = ("q", "cost_q") if self.constrained else ("q",)
        return self.make_networks(key, controllers, central=False, **dict.fromkeys(names, shape))

    def scores(self, networks: Networks, multiplier: Array, percept: Percept) -> Array:
        scores = action_values(networks["q"], percept)
        if self.constrained:
            scores -= multiplier * action_values(networks["cost_q"], percept)
        return scores

    def policy(
        self, networks: Networks, multiplier: Array, percept: Percept, progress: Array | None
    ) -> Array:
        epsilon, settings = jnp.float32(0), self.settings
        if progress is not None:
            start, share = settings.epsilon_start, settings.epsilon_share
            done = jnp.where(progress < share, progress / share, 1)
            epsilon = start + done * (settings.epsilon_end - start)
        scores = self.scores(networks, multiplier, percept)
        return masked.epsilon_greedy(scores, percept.masks, epsilon)


class Replay(NamedTuple):
    """The latest rollouts, unscaled, in a ring that compiled code overwrites in place."""

    transitions: tuple[Steps, Percept]  # each step, and the percept that it led to
    rollouts: Int[Array, ""]  # how many were ever written
    targets: Networks  # slow copies of the networks


class IQL(QLearner):
    """Double DQN for each controller. An update draws as many samples as PPO's epochs read."""

    @property
    def slots(self) -> int:
        return self.settings.replay_size // self.settings.batch

    def start(self, key: Array, example: Steps) -> LearnerState:
        networks, size = self.start_networks(key, example), self.slots * self.settings.batch
        empty = jax.tree.map(
            lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), (example, example.percept)
        )
        return untrained(networks, Replay(empty, jnp.int32(0), networks))

    def with_networks(self, state: LearnerState, networks: Networks) -> LearnerState:
        return state._replace(networks=networks, memory=state.memory._replace(targets=networks))

    def update(
        self, state: LearnerState, experience: Experience, key: Array
    ) -> tuple[LearnerState, Losses]:
        settings, scales, replay = self.settings, experience.scales, state.memory
        steps, place = experience.steps, replay.rollouts % self.slots * settings.batch
        stored = jax.tree.map(
            lambda ring, new: jax.lax.dynamic_update_slice_in_dim(ring, new, place, 0),
            replay.transitions,
            flattened((steps, following(steps, steps.percept, experience.cuts))),
        )
        multiplier = state.multiplier
        if self.constrained:
            multiplier = adjusted_multiplier(multiplier, experience.metrics, settings)

        def draw(rows: Array) -> tuple[Steps, Percept]:
            return jax.tree.map(lambda ring: ring.at[rows].get(mode="promise_in_bounds"), stored)

        def loss(networks: Networks, minibatch: tuple[Steps, Percept]) -> tuple[Array, Losses]:
            steps = minibatch[0]
            percept = replayed(networks, scales.percept(steps.percept), settings.rollout)
            after = continued(percept, scales.percept(minibatch[1]))
            scores = self.scores(networks, multiplier, recalled(networks, after))
            best, after = masked.greedy(scores, after.masks), recalled(replay.targets, after)

            def error(name: str, gains: Array, terminated: Array, counted: Array) -> Array:
                later = masked.pick(action_values(replay.targets[name], after), best)
                target = one_step(gains, later, terminated, settings.discount)
                own = masked.pick(action_values(networks[name], percept), steps.choices)
                return 0.5 * average((own - target) ** 2, counted).sum()

            total = error("q", steps.rewards / scales.reward_unit, steps.terminated, steps.active)
            if self.constrained:
                over = steps.terminated | steps.violation
                total += error("cost_q", steps.violation, over, steps.active & steps.innocent)
            return total, Losses(value_loss=total / steps.choices.shape[-1])

        rows = self._rows(key, jnp.minimum(replay.rollouts + 1, self.slots))
        state, losses = descend(loss, state, draw, rows, settings, experience.progress)
        rate = settings.target_rate
        targets = jax.tree.map(
            lambda slow, new: slow + rate * (new - slow), replay.targets, state.networks
        )
        replay = Replay(stored, replay.rollouts + 1, targets)
        return state._replace(multiplier=multiplier, memory=replay), losses

    def _rows(self, key: Array, filled: Array) -> Int[Array, "minibatches size"]:
        """Random steps; for a memory, each environment's part of a rollout as a whole."""
        settings = self.settings
        count, envs, batch = settings.epochs * settings.minibatches, settings.envs, settings.batch
        if not settings.recurrent:
            return jax.random.randint(
                key, (count, batch // settings.minibatches), 0, filled * batch
            )
        parts = jax.random.randint(key, (count, 1, envs // settings.minibatches), 0, filled * envs)
        times = jnp.arange(settings.rollout)[:, None]
        return (parts // envs * batch + times * envs + parts % envs).reshape(count, -1)


class PQN(QLearner):
    """The team's value is the sum over the controllers still playing, fitted to Q(λ) targets."""

    def start(self, key: Array, example: Steps) -> LearnerState:
        return untrained(self.start_networks(key, example))

    def update(
        self, state: LearnerState, experience: Experience, key: Array
    ) -> tuple[LearnerState, Losses]:
        settings, steps, scales = self.settings, experience.steps, experience.scales
        percept = scales.percept(steps.percept)
        best = following(
            steps,
            *(
                masked.maximum(action_values(state.networks["q"], seen), seen.masks)
                for scaled in (percept, scales.percept(experience.cuts))
                for seen in [recalled(state.networks, scaled)]
            ),
        )
        targets = lambda_returns(
            steps.rewards.sum(-1) / scales.reward_unit,
            jnp.where(steps.terminated, 0.0, best).sum(-1),
            steps.terminated.all(-1),
            steps.truncated[..., 0],
            settings.discount,
            settings.trace_decay,
        )

        def loss(
            networks: Networks, minibatch: tuple[Percept, Array, Array, Array]
        ) -> tuple[Array, Losses]:
            percept, choices, active, targets = minibatch
            percept = replayed(networks, percept, settings.rollout)
            own = masked.pick(action_values(networks["q"], percept), choices)
            error = 0.5 * jnp.mean((jnp.where(active, own, 0.0).sum(-1) - targets) ** 2)
            return error, Losses(value_loss=error)

        batch = flattened((percept, steps.choices, steps.active, targets))
        return descend(loss, state, *in_epochs(batch, settings), settings, experience.progress)
