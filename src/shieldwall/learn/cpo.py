"""Independent constrained policy optimisation: one trust-region step for each actor and rollout."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from shieldwall.learn import masked
from shieldwall.learn.actor_critic import (
    ActorCritic,
    Batch,
    critic_loss,
    distribution,
    standardised,
)
from shieldwall.learn.descent import LearnerState, Losses, Networks, descend, in_epochs, untrained
from shieldwall.learn.learner import Experience
from shieldwall.learn.network import Network, forward
from shieldwall.learn.rollout import Steps
from shieldwall.learn.trust_region import Vector, conjugate_gradient, constrained_step
from shieldwall.xla import full_precision

_BACKTRACK = 0.8
_MEMORY = 0.5  # what is left of the counts of episodes after an update in which some ended


class Record(NamedTuple):
    """Fading counts, since a single rollout may hold few whole episodes, or none."""

    episodes: Float[Array, ""]
    violating: Float[Array, ""]
    steps: Float[Array, ""]


class CPO(ActorCritic):
    """The constraint is on the measured share of violating episodes, which a safe policy meets."""

    def start(self, key: Array, example: Steps) -> LearnerState:
        networks = self.start_networks(key, example)
        state = untrained(_critics(networks), Record(*[jnp.float32(0)] * 3))
        return state._replace(networks=networks)

    def update(
        self, state: LearnerState, experience: Experience, key: Array
    ) -> tuple[LearnerState, Losses]:
        settings, metrics, old = self.settings, experience.metrics, state.memory
        kept = jnp.where(metrics.episodes > 0, _MEMORY, 1.0)
        record = Record(
            kept * old.episodes + metrics.episodes,
            kept * old.violating + metrics.violating_episodes,
            kept * old.steps + metrics.steps,
        )
        # For each step, like the mean advantage that estimates how a new policy changes it.
        excess = (record.violating - settings.cost_limit * record.episodes) / record.steps

        batch, actor = self.prepare(state.networks, experience), state.networks["actor"]
        copies = len(jax.tree.leaves(actor)[0])
        by_copy = jax.tree.map(lambda x: x.reshape(len(x), copies, -1, *x.shape[2:]), batch)
        actor, gain, divergence = jax.vmap(partial(self.improve, excess), (0, 1))(actor, by_copy)
        state = state._replace(networks=_critics(state.networks), memory=record)
        minibatches = in_epochs(batch, settings)
        state, losses = descend(critic_loss, state, *minibatches, settings, experience.progress)
        losses = losses._replace(
            policy_loss=-gain.sum() / batch.choices.shape[-1], kl=divergence.mean()
        )
        return state._replace(networks={"actor": actor, **state.networks}), losses

    @full_precision()
    def improve(self, excess: Array, actor: Network, batch: Batch) -> tuple[Network, Array, Array]:
        """One copy of the actor after its step, given the batch of the controllers that use it.

        The step's estimated gain and its divergence come with it.
        """
        settings, percept = self.settings, batch.percept
        start, unravel = ravel_pytree(actor)
        rewards, costs = batch.estimates["critic"], batch.estimates["cost_critic"]
        advantages = jnp.stack([standardised(rewards), costs.advantages])

        def network(parameters: Vector) -> Network:
            return jax.tree.map(lambda leaf: leaf[None], unravel(parameters))

        before, log_before = distribution(network(start), percept)

        def changes(parameters: Vector) -> tuple[Float[Array, " 2"], Array]:
            """The estimated change in reward and in cost, and the divergence from `start`."""
            after, log_after = distribution(network(parameters), percept)
            ratio = masked.pick(after, batch.choices) / masked.pick(before, batch.choices)
            divergence = (before * (log_before - log_after)).sum(-1).mean()
            # Controllers that share the actor all move at once, so their effects add up.
            return ((ratio - 1.0) * advantages).sum(2).mean(1), divergence

        logits, push = jax.linearize(lambda x: forward(network(x), percept.observations), start)
        pull = jax.linear_transpose(push, start)

        def fisher_times(vector: Vector) -> Vector:
            moved = before * push(vector)
            curved = moved - before * moved.sum(-1, keepdims=True)
            return pull(curved / logits[..., 0].size)[0] + settings.cg_damping * vector

        gradients, _ = jax.jacrev(changes, has_aux=True)(start)
        natural = jax.lax.map(
            lambda right: conjugate_gradient(fisher_times, right, settings.cg_iterations), gradients
        )
        step, recovering = constrained_step(
            gradients[0], gradients[1], natural[0], natural[1], excess, settings.max_kl
        )

        def attempt(last: tuple[Array, ...]) -> tuple[Array, Array, Array, Array]:
            backtracks = last[0] + 1
            (reward, cost), divergence = changes(start + _BACKTRACK**backtracks * step)
            # Over the limit, reward may be given up; under it, cost may rise as far as the limit.
            fine = (reward >= 0) | (excess > 0) | recovering
            fine &= (cost <= jnp.maximum(-excess, 0.0)) & (divergence <= settings.max_kl)
            return backtracks, fine, reward, divergence

        backtracks, found, reward, divergence = jax.lax.while_loop(
            lambda last: ~last[1] & (last[0] + 1 < settings.backtracks),
            attempt,
            (jnp.int32(-1), jnp.bool(False), jnp.float32(0), jnp.float32(0)),
        )
        moved = unravel(jnp.where(found, start + _BACKTRACK**backtracks * step, start))
        return moved, jnp.where(found, reward, 0.0), jnp.where(found, divergence, 0.0)


def _critics(networks: Networks) -> Networks:
    return {name: network for name, network in networks.items() if name != "actor"}
