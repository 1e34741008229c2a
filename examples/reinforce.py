"""A learner written outside the package, compared with IPPO in a sweep.

    shieldwall sweep examples/reinforce.toml --algo reinforce.py:Reinforce --out runs/reinforce
    shieldwall report runs/reinforce

Running this file trains it once. REINFORCE is from Williams (1992).
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import shieldwall as sw


class Reinforce(sw.Learner):
    """Makes each action likelier by how much its return beat the rollout's mean."""

    defaults = {"learning_rate": 0.01, "entropy": 0.02, "baseline": True}  # noqa: RUF012

    def __init__(self, settings):
        super().__init__(settings)
        self.optimiser = optax.adam(settings.learning_rate)

    def init(self, key, example):
        actor = self.network(key, example.observations.shape[-1], example.masks.shape[-1])
        return actor, self.optimiser.init(actor)

    def policy(self, actor, observations, masks, progress):
        return jax.nn.softmax(actor(observations), where=masks)

    def update(self, actor, state, batch, key, progress):
        returns = batch.returns(self.settings.discount)
        if self.settings.baseline:
            returns -= returns.mean((0, 1))

        def loss(actor):
            logarithms = jax.nn.log_softmax(jnp.where(batch.masks, actor(batch.observations), -1e9))
            chosen = jnp.take_along_axis(logarithms, batch.actions[..., None], -1)[..., 0]
            entropy = -(jnp.exp(logarithms) * logarithms).sum(-1)
            return -jnp.mean(batch.active * (chosen * returns + self.settings.entropy * entropy))

        value, gradient = jax.value_and_grad(loss)(actor)
        moves, state = self.optimiser.update(gradient, state)
        return eqx.apply_updates(actor, moves), state, {"policy_loss": value}


if __name__ == "__main__":
    (run,) = sw.train("pressure-plate", algo=Reinforce)
    print(f"{run.result.violations} violations, success rate {run.result.success_rate:.2f}")
