"""A policy gradient under a contract, through JaxMARL's own wrappers. Needs `pip install jaxmarl`.

`LogWrapper` keeps the returns. `CTRolloutManager` batches the environments, and adds each agent's
number to its observation, so that all can share one policy.
"""

import jax
import jax.numpy as jnp
import optax
from jaxmarl.wrappers.baselines import CTRolloutManager, LogWrapper

import shieldwall as sw

ENVS, ROLLOUT, UPDATES, HIDDEN = 32, 32, 150, 32

shielded = sw.jax_env("pressure-plate")
env = CTRolloutManager(LogWrapper(shielded), batch_size=ENVS)
# The manager's own masks allow everything.
env.get_valid_actions = jax.vmap(shielded.get_avail_actions)
optimiser = optax.adam(0.01)


def stacked(by_agent):
    return jnp.stack([by_agent[agent] for agent in env.agents], axis=1)


def log_policy(weights, seen, masks):
    logits = jnp.tanh(seen @ weights[0]) @ weights[1]
    return jax.nn.log_softmax(jnp.where(masks, logits, -1e9))


def update(carry, key):
    weights, moments, *running = carry

    def step(running, key):
        observations, state = running
        seen, masks = stacked(observations), stacked(env.get_valid_actions(state))
        draw_key, step_key = jax.random.split(key)
        actions = jax.random.categorical(draw_key, log_policy(weights, seen, masks))
        by_agent = dict(zip(env.agents, actions.T, strict=True))
        observations, state, rewards, dones, infos = env.batch_step(step_key, state, by_agent)
        return [observations, state], (seen, masks, actions, stacked(rewards), dones, infos)

    def discount(later, now):
        return (now[0] + 0.8 * later * ~now[1][:, None],) * 2

    running, played = jax.lax.scan(step, running, jax.random.split(key, ROLLOUT))
    seen, masks, actions, rewards, dones, infos = played
    _, returns = jax.lax.scan(discount, 0 * rewards[0], (rewards, dones["__all__"]), reverse=True)
    advantages = returns - returns.mean(axis=1, keepdims=True)

    def loss(weights):
        logs = jnp.take_along_axis(log_policy(weights, seen, masks), actions[..., None], -1)
        return -(logs[..., 0] * advantages).mean()

    changes, moments = optimiser.update(jax.grad(loss)(weights), moments)
    return (optax.apply_updates(weights, changes), moments, *running), infos


@jax.jit
def train(key):
    weights_key, reset_key, key = jax.random.split(key, 3)
    first = 0.1 * jax.random.normal(weights_key, (env.obs_size, HIDDEN))
    weights = first, jnp.zeros((HIDDEN, env.max_action_space))
    carry = weights, optimiser.init(weights), *env.batch_reset(reset_key)
    (*_, state), infos = jax.lax.scan(update, carry, jax.random.split(key, UPDATES))
    return state, infos


if __name__ == "__main__":
    state, infos = jax.device_get(train(jax.random.key(0)))
    shielded.check(state)
    ended, returns = infos["returned_episode"], infos["returned_episode_returns"]
    for part in slice(5), slice(-5, None):
        print(f"return {returns[part][ended[part]].mean():.2f}")
    violations, interventions = infos["violation"][..., 0].sum(), infos["intervention"].sum()
    print(f"{ended[..., 0].sum()} episodes, {violations} violations, {interventions} interventions")
