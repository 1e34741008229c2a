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
from shieldwall.learn.descent import LearnerState, Networks, average, descend, in_epochs, untrained
from shieldwall.learn.learner import Experience, adjusted_multiplier
from shieldwall.learn.rollout import Steps


class PPO(ActorCritic):
    """If constrained, the advantage is that of reward minus the multiplier times that of cost."""

    def start(self, key: Array, example: Steps) -> LearnerState:
        return untrained(self.start_networks(key, example))

    def update(self, state: LearnerState, experience: Experience, key: Array) -> LearnerState:
        batch, multiplier = self.prepare(state.networks, experience), state.multiplier
        advantages = standardised(batch.estimates["critic"])
        if self.constrained:
            multiplier = adjusted_multiplier(multiplier, experience.metrics, self.settings)
            costs = standardised(batch.estimates["cost_critic"])
            advantages = (advantages - multiplier * costs) / (1.0 + multiplier)
        minibatches = in_epochs((batch, advantages), self.settings)
        state = descend(self.loss, state, *minibatches, self.settings, experience.progress)
        return state._replace(multiplier=multiplier)

    def loss(self, networks: Networks, minibatch: tuple[Batch, Array]) -> Array:
        batch, advantages = minibatch
        probabilities, logarithms = distribution(networks["actor"], batch.percept)
        ratio = masked.pick(probabilities, batch.choices) / batch.chances
        clipped = jnp.clip(ratio, 1.0 - self.settings.clip, 1.0 + self.settings.clip)
        gain = jnp.minimum(ratio * advantages, clipped * advantages)
        gain += self.settings.entropy * masked.entropy(probabilities, logarithms)
        return critic_loss(networks, batch) - average(gain, batch.estimates["critic"].counted).sum()
