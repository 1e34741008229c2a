"""Proximal policy optimisation. Its controllers make it IPPO, MAPPO or joint PPO."""

import jax.numpy as jnp
from jaxtyping import Array

from shieldwall.learn import masked
from shieldwall.learn.actor_critic import (
    ActorCritic,
    Batch,
    critic_loss,
    distribution,
    standardised,
)
from shieldwall.learn.descent import (
    LearnerState,
    Losses,
    Networks,
    average,
    descend,
    in_epochs,
    untrained,
)
from shieldwall.learn.learner import Experience, adjusted_multiplier
from shieldwall.learn.recurrent import replayed
from shieldwall.learn.rollout import Steps


class PPO(ActorCritic):
    """If constrained, the advantage is that of reward minus the multiplier times that of cost."""

    def start(self, key: Array, example: Steps) -> LearnerState:
        return untrained(self.start_networks(key, example))

    def update(
        self, state: LearnerState, experience: Experience, key: Array
    ) -> tuple[LearnerState, Losses]:
        batch, multiplier = self.prepare(state.networks, experience), state.multiplier
        advantages = standardised(batch.estimates["critic"])
        if self.constrained:
            multiplier = adjusted_multiplier(multiplier, experience.metrics, self.settings)
            costs = standardised(batch.estimates["cost_critic"])
            advantages = (advantages - multiplier * costs) / (1.0 + multiplier)
        minibatches = in_epochs((batch, advantages), self.settings)
        state, losses = descend(self.loss, state, *minibatches, self.settings, experience.progress)
        return state._replace(multiplier=multiplier), losses

    def loss(self, networks: Networks, minibatch: tuple[Batch, Array]) -> tuple[Array, Losses]:
        batch, advantages = minibatch
        batch = batch._replace(percept=replayed(networks, batch.percept, self.settings.rollout))
        probabilities, logarithms = distribution(networks["actor"], batch.percept)
        ratio = masked.pick(probabilities, batch.choices) / batch.chances
        clipped = jnp.clip(ratio, 1.0 - self.settings.clip, 1.0 + self.settings.clip)
        surrogate = jnp.minimum(ratio * advantages, clipped * advantages)
        gain = surrogate + self.settings.entropy * masked.entropy(probabilities, logarithms)
        counted = batch.estimates["critic"].counted
        errors, losses = critic_loss(networks, batch)
        # An unbiased estimate of the divergence from the policy that acted, and never negative.
        divergence = ratio - 1.0 - jnp.log(jnp.maximum(ratio, 1e-30))
        return errors - average(gain, counted).sum(), losses._replace(
            policy_loss=-average(surrogate, counted).mean(), kl=average(divergence, counted).mean()
        )
