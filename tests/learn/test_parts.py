"""The learners' shared parts, against hand calculations and other implementations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

from shieldwall.learn import masked
from shieldwall.learn.descent import deal
from shieldwall.learn.learner import adjusted_multiplier
from shieldwall.learn.network import Layer, forward, make_network, normalised_relu, tanh
from shieldwall.learn.rollout import Metrics
from shieldwall.learn.scales import Moments
from shieldwall.learn.settings import resolve_settings
from shieldwall.learn.targets import lambda_returns, one_step
from shieldwall.learn.trust_region import conjugate_gradient, constrained_step
from shieldwall.xla import full_precision


def test_a_huge_forbidden_logit_gets_no_probability():
    probabilities, _ = jax.jit(masked.softmax)(np.array([0, 2e10]), np.array([True, False]))
    assert probabilities.tolist() == [1, 0]


def test_masked_entropy_has_finite_gradients():
    def entropy(logits):
        return masked.entropy(*masked.softmax(logits, np.array([True, False, True])))

    found, gradient = jax.jit(jax.value_and_grad(entropy))(np.zeros(3))
    assert found == pytest.approx(np.log(2))
    assert gradient == pytest.approx([0, 0, 0], abs=1e-7)


def test_exploration_stays_inside_the_mask():
    policy = jax.jit(masked.epsilon_greedy)(np.array([2, 9, 4.0]), np.array([1, 0, 1], bool), 0.5)
    assert policy.tolist() == [0.25, 0, 0.75]


def test_the_target_is_over_allowed_actions():
    best = masked.maximum(np.array([2, 9, 4.0]), np.array([True, False, True]))
    assert one_step(1.0, best, False, 0.9) == pytest.approx(4.6)


def test_a_time_limit_bootstraps_and_a_termination_does_not():
    # Two environments. The second step, worth 3, belongs to the next episode.
    rewards, next_values = np.array([[1, 1], [3, 3.0]]), np.array([[10, 10], [0, 0.0]])
    truncated = np.array([[True, False], [False, False]])
    returns = jax.jit(lambda_returns)(rewards, next_values, truncated[:, ::-1], truncated, 0.9, 0.8)
    assert returns[0] == pytest.approx([10, 1])


def test_lambda_returns_follow_their_definition():
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(2, 12, 30))
    terminated, truncated = rng.random((2, 12, 30)) < 0.15

    def expected(t, env):
        later = values[t, env]
        if not truncated[t, env] and t < 11:
            later = 0.4 * later + 0.6 * expected(t + 1, env)
        return rewards[t, env] + (0 if terminated[t, env] else 0.9 * later)

    found = jax.jit(lambda_returns)(rewards, values, terminated, truncated, 0.9, 0.6)
    wanted = [[expected(t, env) for env in range(30)] for t in range(12)]
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("limit", "episodes", "violating", "after"),
    [(0, 8, 0, 1), (0, 0, 0, 1), (0.5, 0, 0, 1), (0.25, 8, 4, 2), (0.125, 8, 0, 0.5), (1, 8, 0, 0)],
)
def test_the_multiplier_follows_finished_episodes(limit, episodes, violating, after):
    settings = resolve_settings("ippo-lagrangian", {"cost_limit": limit, "multiplier_rate": 4})
    metrics = Metrics(*[0] * len(Metrics._fields))
    metrics = metrics._replace(episodes=episodes, violating_episodes=violating)
    assert adjusted_multiplier(1.0, metrics, settings) == after


def test_tanh_and_its_slope():
    x = np.linspace(-30, 30, 6001, dtype=np.float32)
    found, slope = jax.jit(jax.vmap(jax.value_and_grad(tanh)))(x)
    np.testing.assert_allclose(found, np.tanh(x), atol=1e-4)
    np.testing.assert_allclose(slope, 1 - np.tanh(x) ** 2, atol=2e-4)


@pytest.mark.parametrize("rows", [2, 20], ids=["few", "many"])
@pytest.mark.parametrize("copies", [1, 3])
def test_each_controller_reads_its_own_inputs_and_parameters(copies, rows):
    rng = np.random.default_rng(0)
    first = Layer(rng.normal(size=(copies, 4, 6)), rng.normal(size=(copies, 3 // copies, 6)))
    second = Layer(rng.normal(size=(copies, 6, 2)), rng.normal(size=(copies, 1, 2)))
    inputs = rng.normal(size=(rows, 7, 3, 4))
    found = np.asarray(jax.jit(full_precision()(forward))((first, second), inputs))
    for controller in range(3):
        own = controller % copies
        hidden = np.tanh(
            inputs[:, :, controller] @ first.weight[own] + first.bias.reshape(3, 6)[controller]
        )
        expected = hidden @ second.weight[own] + second.bias[own]
        np.testing.assert_allclose(found[:, :, controller], expected, atol=1e-3)


def test_a_layer_is_normalised_over_its_units_in_a_batch_of_any_size():
    network = make_network(jax.random.key(0), 3, False, (4, 6, 2), 1.0)
    inputs = np.random.default_rng(0).normal(size=(200, 3, 4))
    run = jax.jit(lambda inputs: full_precision()(forward)(network, inputs, normalised_relu))
    np.testing.assert_allclose(run(inputs)[:2], run(inputs[:2]), atol=1e-5)


def test_minibatches_cover_the_rollout_once():
    rows = np.arange(48).reshape(12, 2, 2)
    hands = jax.jit(lambda rows: jax.vmap(deal(rows, 3))(jnp.arange(3)))(rows)
    assert hands.tolist() == [rows[hand::3].tolist() for hand in range(3)]


def test_running_moments_equal_those_of_all_samples():
    samples = np.random.default_rng(0).normal(1000, 3, (3, 50, 2)) + np.arange(3)[:, None, None]
    moments = Moments(0.0, np.zeros(2), np.ones(2))
    for batch in samples:
        moments = moments.including(batch)
    assert moments.mean == pytest.approx(samples.mean((0, 1)))
    assert moments.variance == pytest.approx(samples.var((0, 1)))


@jax.jit
def trust_step(fisher, g, b, excess):
    natural = [conjugate_gradient(lambda x: fisher @ x, right, 8) for right in (g, b)]
    return constrained_step(g, b, *natural, excess, 0.5)


def test_the_trust_region_step_agrees_with_a_general_solver():
    rng, cases = np.random.default_rng(0), set()
    for _ in range(40):
        root, (g, b), excess = rng.normal(size=(4, 4)), rng.normal(size=(2, 4)), rng.normal()
        fisher = root @ root.T + np.eye(4)
        region = {"type": "ineq", "fun": lambda x, h=fisher: 1 - x @ h @ x}
        limit = {"type": "ineq", "fun": lambda x, b=b, excess=excess: -excess - b @ x}
        safest = minimize(b.dot, np.zeros(4), constraints=[region], tol=1e-10).x
        feasible = excess + b @ safest < 0
        best = minimize((-g).dot, safest, constraints=[region, limit], tol=1e-10).x

        step, recovering = trust_step(fisher, g, b, excess)
        assert recovering == (not feasible)
        np.testing.assert_allclose(step, best if feasible else safest, atol=5e-3)
        cases.add((bool(feasible), bool(feasible and excess + b @ best < -1e-4)))
    assert len(cases) == 3  # recovery, on the limit, and inside it


@pytest.mark.parametrize("excess", [-0.5, 0.0, 0.5, 5.0])
def test_the_trust_region_step_survives_degenerate_gradients(excess):
    zero, unit = np.zeros(4), np.eye(4)[0]
    assert trust_step(np.eye(4), zero, zero, excess)[0].tolist() == [0] * 4
    assert trust_step(np.eye(4), unit, zero, excess)[0] == pytest.approx(unit)
    assert trust_step(np.eye(4), unit, unit, excess)[0] == pytest.approx(max(-excess, -1) * unit)
