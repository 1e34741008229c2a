"""What policy-gradient learners share: a softmax actor, critics, and advantages."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from shieldwall.learn import masked
from shieldwall.learn.controllers import Percept
from shieldwall.learn.descent import Losses, Networks, average, deal, flattened
from shieldwall.learn.learner import Experience, LearningRule
from shieldwall.learn.network import Network, forward
from shieldwall.learn.recurrent import recalled
from shieldwall.learn.rollout import Steps, following
from shieldwall.learn.targets import lambda_returns


class Estimate(NamedTuple):
    """One critic's view of a rollout."""

    returns: Float[Array, "batch controllers"]
    advantages: Float[Array, "batch controllers"]  # centred, and 0 where not counted
    counted: Bool[Array, "batch controllers"]


class Batch(NamedTuple):
    """A scaled rollout with its estimates, by the name of the critic."""

    percept: Percept
    choices: Int[Array, "batch controllers"]
    chances: Float[Array, "batch controllers"]
    estimates: dict[str, Estimate]


class ActorCritic(LearningRule):
    """The networks are "actor", "critic" and, if constrained, "cost_critic"."""

    def start_networks(self, key: Array, example: Steps) -> Networks:
        controllers, features = example.percept.observations.shape
        critic = (_critic_inputs(example.percept).shape[-1], 1, 0.1)
        costs = {"cost_critic": critic} if self.constrained else {}
        actor = (features, example.percept.masks.shape[-1], 0.01)
        central = example.percept.critic_inputs is not None
        return self.make_networks(key, controllers, central, actor=actor, critic=critic, **costs)

    def policy(
        self, networks: Networks, multiplier: Array, percept: Percept, progress: Array | None
    ) -> Array:
        return distribution(networks["actor"], percept)[0]

    def prepare(self, networks: Networks, experience: Experience) -> Batch:
        steps, scales = experience.steps, experience.scales
        percept, cuts = scales.percept(steps.percept), scales.percept(experience.cuts)
        hands, cuts = self.settings.minibatches, recalled(networks, cuts)
        hand = deal(flattened(recalled(networks, percept)), hands)

        def estimate(name: str, gains: Array, terminated: Array, counted: Array) -> Estimate:
            # By minibatch, whose activations fit the processor's cache.
            critic = networks[name]
            values = jax.lax.map(
                lambda i: value(critic, hand(i)), jnp.arange(hands, dtype=jnp.uint32)
            )
            values = values.swapaxes(0, 1).reshape(counted.shape)
            returns = lambda_returns(
                gains,
                following(steps, values, value(critic, cuts)),
                terminated,
                steps.truncated,
                self.settings.discount,
                self.settings.trace_decay,
            )
            returns, advantages, counted = flattened((returns, returns - values, counted))
            centred = advantages - average(advantages, counted)
            return Estimate(returns, jnp.where(counted, centred, 0.0), counted)

        rewards = steps.rewards / scales.reward_unit
        estimates = {"critic": estimate("critic", rewards, steps.terminated, steps.active)}
        if self.constrained:
            # Only the first violation costs, so it ends the episode as far as costs go.
            estimates["cost_critic"] = estimate(
                "cost_critic",
                steps.violation.astype(jnp.float32),
                steps.terminated | steps.violation,
                steps.active & steps.innocent,
            )
        return Batch(
            flattened(percept), flattened(steps.choices), flattened(steps.chances), estimates
        )


def distribution(actor: Network, percept: Percept) -> tuple[Array, Array]:
    """The probabilities of the actions, and their logarithms."""
    return masked.softmax(forward(actor, percept.observations), percept.masks)


def value(critic: Network, percept: Percept) -> Float[Array, "*batch controllers"]:
    return forward(critic, _critic_inputs(percept))[..., 0]


def critic_loss(networks: Networks, batch: Batch) -> tuple[Array, Losses]:
    """Squared errors, unclipped: a clip range would have to know the size of the returns."""
    total = jnp.float32(0)
    for name, estimate in batch.estimates.items():
        errors = value(networks[name], batch.percept) - estimate.returns
        total += 0.5 * average(errors**2, estimate.counted).sum()
    return total, Losses(value_loss=total / batch.choices.shape[-1])


def standardised(estimate: Estimate) -> Float[Array, "batch controllers"]:
    spread = jnp.sqrt(average(estimate.advantages**2, estimate.counted))
    return estimate.advantages / (spread + 1e-8)


def _critic_inputs(percept: Percept) -> Array:
    return percept.observations if percept.critic_inputs is None else percept.critic_inputs
