"""Running statistics that bring observations and rewards of any size near 1."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from shieldwall.learn.controllers import Percept

# A feature that has hardly varied so far must not swamp the others when it first does.
LEAST_VARIANCE = 1e-4
LARGEST = 5.0


class Moments(NamedTuple):
    """The mean and variance of all that was seen."""

    size: Float[Array, ""]
    mean: Float[Array, " *shape"]
    variance: Float[Array, " *shape"]

    def including(self, samples: Float[Array, "batch *shape"]) -> "Moments":
        size = self.size + len(samples)
        share, mean = len(samples) / size, samples.mean(0)
        shift = mean - self.mean
        within = (1 - share) * self.variance + share * ((samples - mean) ** 2).mean(0)
        return Moments(size, self.mean + share * shift, within + share * (1 - share) * shift**2)

    def standardise(self, values: Array) -> Array:
        scaled = (values - self.mean) * (self.variance + LEAST_VARIANCE) ** -0.5
        return jnp.clip(scaled, -LARGEST, LARGEST)


class Scales(NamedTuple):
    """Learners see `percept(...)`, and rewards divided by `reward_unit`. Reports are unscaled."""

    observations: Moments
    critic_inputs: Moments | None
    returns: Moments  # of the discounted sum of an episode's rewards so far
    largest_reward: Float[Array, ""]

    @property
    def reward_unit(self) -> Float[Array, ""]:
        """The size of a typical return, but large enough that a rare reward needs no clipping."""
        typical = jnp.sqrt(self.returns.variance + self.returns.mean**2)
        unit = jnp.maximum(typical, self.largest_reward / LARGEST)
        return jnp.where(unit > 0, unit, 1.0)

    def percept(self, raw: Percept) -> Percept:
        state = raw.critic_inputs
        if state is not None and self.critic_inputs is not None:
            state = self.critic_inputs.standardise(state)
        seen = self.observations.standardise(raw.observations)
        return raw._replace(observations=seen, critic_inputs=state)

    def with_percepts(self, raw: Percept, shared: bool) -> "Scales":
        """After a batch of percepts. Controllers that share a network share their statistics."""
        seen, state = raw.observations, self.critic_inputs
        if shared:
            seen = seen.reshape(seen.shape[0] * seen.shape[1], 1, seen.shape[2])
        if state is not None and raw.critic_inputs is not None:
            state = state.including(raw.critic_inputs)
        return self._replace(observations=self.observations.including(seen), critic_inputs=state)

    def with_rewards(self, rewards: Array, discounted_sums: Array) -> "Scales":
        return self._replace(
            returns=self.returns.including(discounted_sums.ravel()),
            largest_reward=jnp.maximum(self.largest_reward, jnp.abs(rewards).max()),
        )


def start_scales(example: Percept, shared: bool) -> Scales:
    def nothing(*shape: int) -> Moments:
        return Moments(jnp.float32(0), jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32))

    controllers, features = example.observations.shape
    state = None if example.critic_inputs is None else nothing(*example.critic_inputs.shape)
    return Scales(nothing(1 if shared else controllers, features), state, nothing(), jnp.float32(0))
