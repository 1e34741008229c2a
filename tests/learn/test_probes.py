"""Every learner against values that are known."""

import functools

import jax
import numpy as np
import pytest
from probe_game import FIRST, GATE, LOCKED, LOOP, OPEN, RISK, SECOND, State, probe_env

from shieldwall.learn import masked
from shieldwall.learn.actor_critic import value
from shieldwall.learn.algorithms import controllers_for
from shieldwall.learn.q_learning import action_values
from shieldwall.learn.settings import ALGORITHMS, resolve_settings
from shieldwall.learn.trainer import Trainer

ENV = probe_env()
DISCOUNT, LIMIT = 0.7, 0.05
CONSTRAINED = ("ippo-lagrangian", "iql-lagrangian", "icpo")
WISHES = {
    "envs": 32,
    "rollout": 8,
    "hidden": [32],
    "learning_rate": 5e-3,
    "discount": DISCOUNT,
    "cost_limit": LIMIT,
    # OPEN and LOCKED look alike, so a critic of states must bootstrap as little as it can.
    "ppo": {"trace_decay": 1.0},
    "ippo-lagrangian": {"multiplier_rate": 0.5},
    "iql-lagrangian": {"multiplier_rate": 0.05},
}


@functools.cache
def trained(algo):
    trainer = Trainer(ENV, algo, 80_000, training=WISHES)
    weights, metrics = trainer.train(0)

    @jax.jit
    def read(room):
        episode = ENV.begin(State(room))
        percept = weights.scales.percept(controllers_for(algo, ENV).look(ENV, episode))
        if "q" in weights.networks:
            worth = masked.maximum(action_values(weights.networks["q"], percept), percept.masks)
        else:
            worth = value(weights.networks["critic"], percept)
        return worth * weights.scales.reward_unit, trainer.probabilities(weights, episode)

    return read, metrics


def assert_worth(algo, room, of_a, of_b):
    found, expected = np.asarray(trained(algo)[0](room)[0]), np.array([of_a, of_b])
    if algo == "pqn-vdn":
        found, expected = found.sum(), expected.sum()
    elif algo == "joint-ppo":
        expected = expected.mean(keepdims=True)
    assert found == pytest.approx(expected, rel=0.04, abs=2)


def late_violation_share(algo):
    metrics = trained(algo)[1]
    late = slice(len(metrics.episodes) // 2, None)
    return metrics.violations[late].sum() / metrics.episodes[late].sum()


@pytest.mark.parametrize(
    "algo",
    [pytest.param(a, marks=() if a in ("ippo", "iql") else pytest.mark.slow) for a in ALGORITHMS],
)
class TestEachLearner:
    def test_discounts_and_lets_an_agent_finish_early(self, algo):
        assert_worth(algo, FIRST, DISCOUNT * 100, 100)

    def test_bootstraps_at_a_time_limit(self, algo):
        assert_worth(algo, LOOP, 50 / (1 - DISCOUNT), 50 / (1 - DISCOUNT))

    def test_values_only_allowed_actions(self, algo):
        later = 50
        if "ppo" in algo or algo == "icpo":
            # A rollout that ends at LOCKED bootstraps from the mean of it and OPEN.
            later += ((50 + 200) / 2 - 50) / WISHES["rollout"]
        assert_worth(algo, GATE, DISCOUNT * later, DISCOUNT * later)

    def test_takes_the_best_action_where_it_is_allowed(self, algo):
        read = trained(algo)[0]

        def per_agent(room):
            policy = np.asarray(read(room)[1])
            if policy.ndim == 1:
                policy = np.stack([policy.reshape(3, 2).sum(1), [*policy.reshape(3, 2).sum(0), 0]])
            assert policy.sum(1) == pytest.approx([1, 1])
            return policy

        assert (per_agent(OPEN)[:, 1] > 0.95).all()
        assert (per_agent(LOCKED)[:, 1] == 0).all()
        assert per_agent(SECOND)[1] == pytest.approx([1, 0, 0])
        assert per_agent(RISK)[1, 2] == 0

    def test_meets_the_cost_limit_only_if_constrained(self, algo):
        # One episode in five starts at RISK, where the violation pays best.
        share = late_violation_share(algo)
        if algo in CONSTRAINED:
            assert 0.5 * LIMIT < share < 1.2 * LIMIT
        else:
            assert share > 3 * LIMIT

    def test_counts_add_up(self, algo):
        metrics = trained(algo)[1]
        assert (metrics.steps == resolve_settings(algo, training=WISHES).batch).all()
        assert (metrics.violations == metrics.violating_episodes).all()
        assert metrics.interventions.sum() == 0
        # Episodes last 2, 3, 2, 1 and 1 steps, and all but those of LOOP terminate.
        assert metrics.steps.sum() / metrics.episodes.sum() == pytest.approx(9 / 5, rel=0.02)
        assert metrics.successes.sum() / metrics.episodes.sum() == pytest.approx(4 / 5, rel=0.02)

    def test_reports_its_losses_and_entropy(self, algo):
        metrics = trained(algo)[1]
        # A new policy is even over its masks. These are the choices of five episodes, one of each.
        a, b = [3] * 8 + [2], [2] * 7 + [1]
        even = np.log(a + b).sum() / (len(a) if algo == "joint-ppo" else len(a + b))
        assert metrics.entropy[0] == pytest.approx(even, rel=0.1)
        assert metrics.entropy[-1] < 0.95 * even
        assert 0 < metrics.value_loss[-10:].mean() < 0.5 * metrics.value_loss[0]
        if "ppo" in algo or algo == "icpo":
            assert metrics.policy_loss[:10].mean() < 0 < metrics.kl[:10].mean() < 0.1
        else:
            assert np.isnan([metrics.policy_loss, metrics.kl]).all()
