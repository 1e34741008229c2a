from dataclasses import replace

import ferry
import jax
import numpy as np
import pytest

import shieldwall as sw
from shieldwall.envs.batched import JaxEnv

TASK = ferry.task()


def roll_out(env, choose, profile=0):
    """Sixty steps of 32 environments: the last state, and what each step returned."""

    def one(key):
        def step(state, key):
            masks = env.get_avail_actions(state)
            seen, state, rewards, dones, infos = env.step(key, state, choose(masks))
            return state, (seen, rewards, dones, infos)

        return jax.lax.scan(step, env.reset(key, profile)[1], jax.random.split(key, 60))

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 32)))


def test_without_a_shield_violations_are_seen_and_episodes_restart():
    env = sw.jax_env(TASK, shield="none")
    state, (seen, rewards, dones, infos) = roll_out(env, lambda masks: dict.fromkeys(masks, 1))
    env.check(state)
    over = dones["__all__"]
    assert infos["violation"].any() and not infos["intervention"].any()
    assert (over == dones["cart"] & dones["truck"]).all() and (dones["cart"] & ~over).any()
    assert {tuple(places) for places in seen["cart"][over]} == {(0, 0), (1, 0)}
    assert over.sum() <= rewards["cart"].sum() <= over.sum() + 32


def test_masks_and_distributions_under_a_contract():
    env = sw.jax_env(TASK)

    def evenly(masks):
        return {agent: mask / mask.sum() for agent, mask in masks.items()}

    state, (_, rewards, dones, infos) = roll_out(env, evenly)
    env.check(state)
    assert not infos["violation"].any() and not infos["intervention"].any()
    assert rewards["truck"].any() and set(np.unique(infos["action"][..., 1])) == {0, 1, 2}
    assert infos["truncated"].any() and dones["__all__"][infos["truncated"].any(-1)].all()
    assert [env.action_space(agent).n for agent in env.agents] == [2, 3]


def test_logits_in_place_of_probabilities_are_reported():
    env, key = sw.jax_env(TASK), jax.random.key(0)
    step, (_, start) = jax.jit(env.step), env.reset(key)
    env.check(step(key, start, {"cart": 7, "truck": np.array([0.5, 0.5, 0.0])})[1])
    for vector in [2.0, -1.0, 0.0], [np.nan] * 3, [0.0] * 3:
        with pytest.raises(sw.InputError, match="no distribution"):
            env.check(step(key, start, {"cart": 0, "truck": np.array(vector)})[1])


def test_a_violation_under_a_shield_that_promises_none_is_an_error():
    stricter = sw.Monitor.from_formula("G truck_aboard")
    env = JaxEnv(replace(sw.jax_env(TASK)._env, monitor=stricter))
    _, state = jax.jit(env.reset)(jax.random.key(0))
    with pytest.raises(sw.ShieldError, match="promises no violation"):
        env.check(state)


def test_a_failure_outlasts_resets():
    env = sw.jax_env(TASK, profile=["stays", "cart_first"])

    @jax.jit
    def run(key):
        state = env.reset(key, profile=2)[1]  # there is no such profile

        def step(_, state):
            return env.step(key, state, {"cart": 0, "truck": 0}, next_profile=1)[1]

        return jax.lax.fori_loop(0, 25, step, state)

    state = run(jax.random.key(0))
    assert state.profile == 1
    with pytest.raises(sw.ShieldError):
        env.check(state)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"cart": 0}, "truck got no action"),
        ({"cart": 0, "trick": 0}, "Did you mean 'truck'"),
        ({"cart": 0, "truck": np.zeros(8, int)}, "jax.vmap"),
        ({"cart": 0, "truck": 0, "bus": None}, "Unknown agent 'bus'"),
        ({"cart": 0, "truck": 1.0}, "one integer"),
    ],
)
def test_bad_actions_are_explained(actions, message):
    env, key = sw.jax_env(TASK, shield="none"), jax.random.key(0)
    with pytest.raises(sw.InputError, match=message):
        jax.eval_shape(lambda: env.step(key, env.reset(key)[1], actions))
