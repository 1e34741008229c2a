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
from shieldwall.learn.descent import Networks, average, descend, in_epochs, start_optimiser
from shieldwall.learn.learner import Experience, LearnerState, adjusted_multiplier
from shieldwall.learn.rollout import Steps


class PPO(ActorCritic):
    """If constrained, the advantage is that of reward minus the multiplier times that of cost."""

    def start(self, key: Array, example: Steps) -> LearnerState:
        networks = self.start_networks(key, example)
        return LearnerState(networks, jnp.float32(0), start_optimiser(networks))

    def update(
        self, learner_state: LearnerState, experience: Experience, key: Array
    ) -> LearnerState:
        batch, multiplier = (
            self.prepare(learner_state.networks, experience),
            learner_state.multiplier,
        )
        advantages = standardised(batch.estimates["critic"])
        if self.constrained:
            multiplier = adjusted_multiplier(multiplier, experience.metrics, self.settings)
            costs = standardised(batch.estimates["cost_critic"])
            advantages = (advantages - multiplier * costs) / (1.0 + multiplier)
        networks, optimiser = descend(
            self.loss,
            learner_state.networks,
            learner_state.optimiser,
            *in_epochs((batch, advantages), self.settings),
            self.settings,
            experience.progress,
        )
        return LearnerState(networks, multiplier, optimiser)

    def loss(self, networks: Networks, minibatch: tuple[Batch, Array]) -> Array:
        batch, advantages = minibatch
        probabilities, logarithms = distribution(networks["actor"], batch.percept)
        ratio = masked.pick(probabilities, batch.choices) / batch.chances
        clipped = jnp.clip(ratio, 1.0 - self.settings.clip, 1.0 + self.settings.clip)
        gain = jnp.minimum(ratio * advantages, clipped * advantages)
        gain += self.settings.entropy * masked.entropy(probabilities, logarithms)
        return critic_loss(networks, batch) - average(gain, batch.estimates["critic"].counted).sum()
