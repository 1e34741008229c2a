"""Doing without XLA's internals, and the precision of matrix products, which a GPU would cut."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probe_game import probe_env

from shieldwall import xla
from shieldwall.envs import latency, packed
from shieldwall.envs.batched import JaxEnv
from shieldwall.learn import trainer as training
from shieldwall.learn.trainer import Trainer

SMALL = {"envs": 2, "rollout": 2, "hidden": [4]}


def test_an_option_that_the_compiler_lacks_is_left_out():
    options = {"xla_cpu_no_such_option": True, "xla_backend_optimization_level": 0}
    assert xla.supported(options) == {"xla_backend_optimization_level": 0}
    assert xla.tuned(options, static_argnums=0)(jnp.full)(2, 7).tolist() == [7, 7]


def test_without_a_device_of_our_own_jaxs_is_used(monkeypatch):
    assert xla.cpu() != jax.devices("cpu")[0]
    monkeypatch.delattr("jaxlib.xla_client.make_cpu_client")
    monkeypatch.setattr(xla, "_own_device", xla._own_device.__wrapped__)
    assert xla.cpu() == jax.devices("cpu")[0]
    program = latency.low_latency(lambda x, table: table[x])
    assert program(np.array([1, 0]), latency.resident([4, 5])).tolist() == [5, 4]


def test_without_the_marks_a_program_still_runs_but_not_after_a_fork(monkeypatch):
    monkeypatch.delattr("jax.experimental.xla_metadata.set_xla_metadata")
    monkeypatch.setattr(xla, "sys", SimpleNamespace(modules={}))  # and without JAX's private parts
    program = latency.low_latency(lambda x: x + 1)
    assert program(np.array([1])).tolist() == [2]
    monkeypatch.setattr(xla, "forked", True)
    with pytest.raises(ValueError, match="spawn"):
        program(np.array([1]))


@pytest.mark.slow
def test_without_philox_another_generator_draws(monkeypatch):
    monkeypatch.setattr(xla, "_GENERATOR", "absent")
    assert Trainer(probe_env(), "ippo", 4, {**SMALL, "hidden": [3]}).train(0)[1].steps.sum() == 4
    one, other = (packed._key(jnp.array([0, seed], jnp.int32)) for seed in (1, 2))
    assert jax.random.uniform(one) != jax.random.uniform(other)


def precisions(function, *arguments):
    """For each matrix product in the lowered program, whether it asks for full precision."""
    text = jax.jit(function).lower(*arguments).as_text()
    return {"HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general.*", text)}


def test_jax_env_runs_a_users_matrix_products_in_full(monkeypatch):
    shielded = probe_env()
    observe = type(shielded.game).observe

    def mixed(game, state, time):
        seen = observe(game, state, time)
        return seen @ jnp.eye(seen.shape[1])

    monkeypatch.setattr(type(shielded.game), "observe", mixed)
    env = JaxEnv(shielded)

    def play(key):
        return env.step(key, env.reset(key)[1], dict.fromkeys(env.agents, 0))

    assert precisions(play, jax.random.key(0)) == {True}
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize(("algorithm", "learning"), [("ippo", {False}), ("icpo", {True, False})])
def test_only_gradient_steps_give_up_precision(monkeypatch, algorithm, learning):
    """CPO's critics descend, and its actors solve a linear system."""
    found = {}

    def traced(name):
        function = getattr(training, name).__wrapped__

        def call(*arguments):
            """Zeros in the shape of the result, so that nothing is compiled."""
            found[name] = precisions(lambda: function(*arguments))
            shapes = jax.eval_shape(lambda: function(*arguments))
            return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

        return call

    for name in ("_start", "_play", "_learn", "_evaluate"):
        monkeypatch.setattr(training, name, traced(name))
    trainer = Trainer(probe_env(), algorithm, 4, SMALL)
    state, _ = trainer.advance(trainer.init(0), 1)
    weights = trainer.weights(state)
    trainer.evaluate(weights, 0, 2)
    assert (found["_play"], found["_evaluate"], found["_learn"]) == ({True}, {True}, learning)
    episode = jax.eval_shape(trainer.env.reset, jax.random.key(0))
    assert precisions(trainer.probabilities, weights, episode) == {True}
