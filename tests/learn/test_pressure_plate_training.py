"""Learning Pressure Plate with the default settings."""

import equinox as eqx
import jax.numpy as jnp
import pytest

from shieldwall.errors import ShieldError
from shieldwall.learn.trainer import Trainer
from shieldwall.play.build import shielded_task
from shieldwall.runtime.layouts import read_layout
from shieldwall.spec.request import Request
from shieldwall.tasks.pressure_plate import task

TASK = task()
USEFUL, BLOCKING = "holders_preserve_return_routes", "runner_stays_out"


@pytest.fixture(scope="module")
def contract():
    return shielded_task(TASK, Request()).env


def runs(env, algo, steps, seeds):
    trainer = Trainer(env, algo, steps)
    for seed in range(seeds):
        weights, metrics = trainer.train(seed)
        yield metrics, trainer.evaluate(weights, seed)


@pytest.mark.slow
def test_ippo_reaches_the_goal_under_the_contract_with_no_violation(contract):
    good = 0
    for metrics, final in runs(contract, "ippo", 40_000, 10):
        assert metrics.violations.sum() == final.violated.sum() == 0
        assert metrics.interventions.sum() == 0
        good += final.success_rate >= 0.9 and final.team_return >= 4.5
    assert good >= 9


@pytest.mark.slow
def test_iql_reaches_the_goal_under_the_contract_with_no_violation(contract):
    good = 0
    for metrics, final in runs(contract, "iql", 40_000, 5):
        assert metrics.violations.sum() == final.violated.sum() == 0
        good += final.success_rate >= 0.9
    assert good >= 4


@pytest.mark.slow
def test_unshielded_training_has_violations():
    env = shielded_task(TASK, Request(shield="none")).env
    assert Trainer(env, "ippo", 20_000).train(0)[1].violations.sum() > 20


def test_training_stops_at_a_broken_mask(contract):
    # It allows everything and reports no failure, so only the formula's monitor can tell.
    class Broken(type(contract.shield)):
        def allowed(self, memory, state):
            return TASK.game.available(state)

        def act(self, memory, state, proposed, policy, key):
            return proposed, memory

        def failed(self, memory):
            return jnp.array(False)

    shield = Broken(TASK.game, read_layout(shielded_task(TASK, Request()).saved))
    env = eqx.tree_at(lambda env: env.shield, contract, shield)
    with pytest.raises(ShieldError, match="violated"):
        Trainer(env, "ippo", 20_000).train(0)


@pytest.mark.parametrize("library", [(USEFUL, BLOCKING), (BLOCKING, USEFUL)])
@pytest.mark.slow
def test_the_selector_settles_on_the_profile_that_leaves_the_goal_open(library):
    env = shielded_task(TASK, Request(profiles=library)).env
    weights, metrics = Trainer(env, "ippo", 150_000, {"envs": 64}).train(0)
    late, useful = slice(len(metrics.steps) // 2, None), library.index(USEFUL)
    assert metrics.profile_steps[late, useful].sum() >= 0.7 * metrics.steps[late].sum()
    assert metrics.profile_episodes[late, 1 - useful].sum() > 0
    assert metrics.violations.sum() == 0
    assert weights.profile == useful
