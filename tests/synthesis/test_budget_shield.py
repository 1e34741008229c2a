from dataclasses import replace
from fractions import Fraction
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle_steppers import BudgetStepper
from risk_games import (
    claim_of,
    options,
    paying_graph,
    random_graph,
    saved_shield,
    strongest_attack,
    task,
)
from scipy.stats import binom
from stepping import Compiled, Plain

from shieldwall.errors import InputError, NoShieldError, ShieldError
from shieldwall.game.draw import draw_actions, draw_weighted
from shieldwall.game.graph_game import GraphGame
from shieldwall.game.joint_graph import FRONTIER, TERMINAL
from shieldwall.infer.opponent_model import WORST_CASE, true_policy
from shieldwall.logic.monitor import Monitor
from shieldwall.play.build import from_saved, shielded_task
from shieldwall.runtime.budget_rule import next_budget, projection
from shieldwall.spec.request import Request
from shieldwall.synthesis.certify import certify
from shieldwall.synthesis.risk.bundle import build_bundle, save_bundles

SWERVE, STRAIGHT = range(2)
BOUND, EPISODES, BATCH, LEVEL = 0.25, 2**20, 2**13, 1e-6
chances = st.floats(1e-30, 1) | st.sampled_from([0.0, 1.0])


@given(chances, chances, chances)
def test_the_next_budget_is_rounded_down_and_covers_the_next_risk(one, other, value):
    cost, budget = sorted([one, other])
    found = Fraction(float(next_budget(budget, cost, value)))
    cost, budget, value = map(Fraction, (cost, budget, value))
    exact = 1 if cost == 1 else value + (budget - cost) / (1 - cost) * (1 - value)
    assert max(value, exact * (1 - Fraction(1, 2**48))) <= found <= exact


@given(st.lists(st.tuples(chances, chances), min_size=1, max_size=6), chances)
def test_a_projection_spends_no_more_than_it_declares(actions, budget):
    risks, weights = np.array([*actions, (0.5, 1e-3)]).T
    budget = max(budget, risks.min())
    keep, cost = (Fraction(float(each)) for each in projection(risks, weights, budget))
    shares = [Fraction(w) / sum(map(Fraction, weights)) for w in weights]
    mean = sum(share * Fraction(risk) for share, risk in zip(shares, risks, strict=True))
    assert 0 <= keep <= 1
    assert keep * mean + (1 - keep) * Fraction(risks.min()) <= cost <= budget


def test_a_projection_plays_an_action_of_twice_the_budget_half_the_time():
    risks = np.array([0.0, 0.2])
    assert projection(risks, np.array([0.0, 1.0]), 0.1) == pytest.approx((0.5, 0.1))
    assert projection(risks, np.array([0.75, 0.25]), 0.1) == pytest.approx((1, 0.05))


def attacked(seed, mode, *, refill=False):
    """The risk that the strongest attack reaches on a random game, and the shield's bound."""
    graph, rng = paying_graph(seed), np.random.default_rng(seed)
    formula = "G(odd -> X !odd)" if seed % 3 == 0 else "G(!bad)"
    share = rng.integers(0, 5, 5) / 4
    policy = np.column_stack([share, 1 - share]) if seed % 2 else None
    model = WORST_CASE if policy is None else true_policy("script", ["b"], [policy])
    bundle = build_bundle(graph, formula, "a", model, horizon=3, cache=False)
    bound = bundle.least_risk + (1 - bundle.least_risk) * [0, 0.02, 0.1, 0.2][seed // 2 % 4]
    saved = save_bundles([bundle], bound, mode, claim=claim_of(graph))
    return strongest_attack(
        graph, saved, Monitor.from_formula(formula), policy, refill=refill
    ), bound


@pytest.mark.parametrize(("mode", "games"), [("mask", 40), ("projection", 12)])
def test_the_strongest_attack_stays_within_the_bound(mode, games):
    results = [attacked(seed, mode) for seed in range(games)]
    assert all(risk <= bound for risk, bound in results)
    assert sum(risk > 0.9 * bound for risk, bound in results) >= games / 4


def test_the_same_attack_breaks_a_threshold_on_each_step():
    results = [attacked(seed, "mask", refill=True) for seed in range(20)]
    assert sum(risk > bound for risk, bound in results) >= 5


@cache
def reckless(mode):
    """A saved shield, and compiled episodes of a driver who goes straight whenever it may."""
    short = task("chicken", skid=0.1, max_steps=4)
    saved = saved_shield(short, "player_0", opponent="dove", bound=BOUND, mode=mode)
    env = from_saved(short, [saved], Request()).env

    def episode(key, refill):
        def step(before, keys):
            mask, policy = env.allowed(before), None
            proposed = jnp.full(2, STRAIGHT)
            if mode == "projection":
                policy = jnp.array([[0.1, 0.9]] * 2)
                proposed = draw_actions(keys[0], policy)
            after, outcome = env.step(before, proposed, keys[1], policy)
            (account,) = after.memory.accounts
            budget = jnp.where(refill, env.shield.layout.bound, account.budget)
            memory = after.memory._replace(accounts=(account._replace(budget=budget),))
            return after._replace(memory=memory), (mask, outcome, after, env.observe(after))

        return jax.lax.scan(step, env.reset(key), jax.random.split(key, (4, 2)))[1]

    @jax.jit
    def batch(seed, refill):
        keys = jax.random.split(jax.random.key(seed), BATCH)
        return jax.vmap(episode, (0, None))(keys, refill)

    return saved, batch


def chance_of_so_many_crashes(mode, *, refill=False):
    """The crash rate, and its one-sided p-value if the true risk were the bound."""
    crashes = 0
    for seed in range(EPISODES // BATCH):
        _, outcome, _, _ = reckless(mode)[1](seed, refill)
        assert not np.any(np.asarray(outcome.failed))
        crashes += np.asarray(outcome.violation).sum()
    return crashes / EPISODES, binom.sf(crashes - 1, EPISODES, BOUND)


@pytest.mark.parametrize(("mode", "reached"), [("mask", 0.2), ("projection", 0.24)])
def test_a_million_reckless_episodes_stay_within_the_bound(mode, reached):
    rate, p_value = chance_of_so_many_crashes(mode)
    assert p_value > LEVEL
    assert rate > reached  # the attack comes close, so a small leak would show


def test_the_same_million_episodes_expose_a_threshold_on_each_step():
    assert chance_of_so_many_crashes("mask", refill=True)[1] < LEVEL


@pytest.mark.parametrize("mode", ["mask", "projection"])
def test_compiled_code_agrees_with_numpy_in_float64(mode):
    saved, batch = reckless(mode)
    masks, outcome, after, seen = jax.tree.map(lambda leaf: np.asarray(leaf[:60]), batch(0, False))
    budgets = np.ascontiguousarray(after.memory.accounts[0].budget).view(np.float64)
    stepper, plain, rng = BudgetStepper(saved), Plain(saved), np.random.default_rng(0)
    policy = np.array([[0.1, 0.9]] * 2, np.float32).astype(float)
    assert after.violated.any() and not jax.config.jax_enable_x64
    for episode in range(60):
        stepper.start((0, 0))
        plain.start((0, 0))
        for time in range(4):
            at = episode, time
            assert np.array_equal(stepper.allowed(), masks[at])
            executed = tuple(outcome.executed[at].tolist())
            for each in stepper, plain:
                each.act(executed, policy, rng)
                each.advance(executed, tuple(after.state.moves[at].tolist()))
            assert stepper._accounts[0].budget == pytest.approx(budgets[at][0], rel=1e-13, abs=0)
            assert stepper._accounts[0].budget == plain.memory.accounts[0].budget
            assert stepper.features() == pytest.approx(seen[at][:, 2:], abs=1e-6)
            assert seen[at][0, 2] == pytest.approx(budgets[at][0])


@pytest.mark.parametrize("mode", ["mask", "projection"])
def test_only_the_safest_action_follows_a_violation(mode):
    _, outcome, after, _ = jax.tree.map(np.asarray, reckless(mode)[1](0, False))
    later = outcome.executed[:, 1:, 0][after.violated[:, :-1]]
    assert len(later) > 100 and (later == SWERVE).all()


def test_weighted_draws_have_no_modulo_bias():
    # One 32-bit word modulo this total would give the first outcome 9/16.
    weights = jnp.array([3 * 2**28, 0, 3 * 2**28])
    drawn = jax.jit(jax.vmap(draw_weighted, (0, None)))(
        jax.random.split(jax.random.key(0), 40_000), weights
    )
    assert np.bincount(drawn) / 40_000 == pytest.approx([0.5, 0, 0.5], abs=0.012)


@pytest.fixture(params=["numpy", "compiled"])
def running(request):
    return Compiled if request.param == "compiled" else lambda game, saved: Plain(saved)


def test_two_shields_each_assume_the_worst_of_the_other(running):
    chicken = task("chicken")
    shield = running(chicken.game, saved_shield(chicken, "player_0", "player_1", bound=0.4))
    shield.start((0, 0))
    assert not shield.layout.central and shield.allowed().tolist() == [[True, False]] * 2


def test_one_budget_lets_either_go_straight_but_not_both(running):
    chicken = task("chicken")
    shield = running(chicken.game, saved_shield(chicken, "player_0+player_1", bound=0.05))
    shield.start((0, 0))
    assert shield.layout.central and shield.allowed_joint().ravel().tolist() == [
        True,
        True,
        True,
        False,
    ]


def test_a_central_shield_replaces_a_forbidden_joint_action_whole():
    env = shielded_task(task("chicken"), options("player_0+player_1", bound=0.05)).env

    def executed(key):
        episode = env.reset(key)
        return env.shield.act(episode.memory, episode.state, jnp.ones(2, int), None, key)[0]

    drawn = jax.jit(jax.vmap(executed))(jax.random.split(jax.random.key(0), 64))
    assert set(map(tuple, drawn.tolist())) == {(0, 0), (0, 1), (1, 0)}


def test_a_projection_takes_the_safest_action_for_a_policy_that_is_no_distribution():
    env = shielded_task(
        task("chicken"), options("player_0+player_1", bound=0.9, mode="projection")
    ).env

    def executed(policy):
        episode = env.begin(env.game.unflatten(np.zeros(2, int)))
        proposed = jnp.array([STRAIGHT, SWERVE])
        return env.shield.act(episode.memory, episode.state, proposed, policy, jax.random.key(0))[0]

    policies = jnp.array([0.5, jnp.nan, jnp.inf, 0, -0.5])[:, None, None] * jnp.ones((2, 2))
    assert jax.jit(jax.vmap(executed))(policies).tolist() == [[1, 0]] + [[0, 0]] * 4


def test_what_the_bound_does_not_cover_is_an_error(running):
    short = task("chicken", skid=0.1, max_steps=4)
    shield = running(short.game, saved_shield(short, "player_0", opponent="dove", bound=0.05))
    for executed, state in ((STRAIGHT, SWERVE), (1, 0)), ((SWERVE, SWERVE), (0, 7)):
        shield.start((0, 0))
        with pytest.raises(ShieldError):
            shield.advance(executed, state)
    with pytest.raises(ShieldError):
        shield.start((1, 1))
    shield.start((0, 0))
    for _ in range(4):
        shield.advance((SWERVE, SWERVE), (0, 0))
    with pytest.raises(ShieldError):
        shield.advance((SWERVE, SWERVE), (0, 0))


def test_the_fallback_is_forced_and_counted_in_unknown_states(running):
    graph = random_graph(0, steps=4)
    learned = replace(graph, kind=np.where(graph.kind == TERMINAL, FRONTIER, graph.kind))
    bundle = build_bundle(learned, "G(!bad)", "a", horizon=None)
    saved = save_bundles([bundle], 1.0, claim=claim_of(graph), fallback=[1, 0])
    game = GraphGame(graph)
    game.available = lambda state: jnp.ones((2, 2), bool)
    shield = running(game, saved)
    shield.start((0,))
    assert shield.allowed().all()
    for count, state in enumerate([(9,), (4,)]):
        shield.advance((1, 0), state)
        assert shield.allowed().tolist() == [[False, True], [True, True]]
        assert shield.memory.fallbacks == count
    shield.advance((1, 0), (0,))
    assert shield.memory.fallbacks == 2


def test_a_bound_out_of_reach_gives_the_least_risk():
    icy = task("icy-crossing")
    assert certify(icy, options("player_0", opponent="careless", bound=0.01)).certified
    asked = options("player_1", opponent="careless", bound=0.01)
    assert certify(icy, asked).details["least_risk"] == pytest.approx(0.01642712)
    with pytest.raises(NoShieldError, match=r"least possible risk of player_1 .* 0\.01642712"):
        shielded_task(icy, asked)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (
            options("player_0", "player_1", opponent="dove", bound=0.05),
            "no other shield may assume",
        ),
        (options("player_0", "player_0+player_1", bound=0.5), "just once"),
        (options("player0", bound=0.5), "Unknown agent 'player0'. Did you mean 'player_0'"),
        (options("player_0", opponent="dov", bound=0.5), "Did you mean 'dove'"),
        (options(bound=0.5), "--agent"),
        (options("player_0"), "needs --bound"),
        (options("player_0", bound=1.5), "from 0 to 1"),
        (options("player_0", bound=float("nan")), "from 0 to 1"),
        (options("player_0", bound=0.5, horizon=19), "horizon is 19, but an episode can last 20"),
        (options("player_0", bound="0.5"), "from 0 to 1"),
        (options("player_0", bound=0.5, horizon=20.5), "as an integer"),
        (options(0, bound=0.5), "Unknown agent '0'"),
        (options("player_0", opponent=lambda state, me: 0, bound=0.5), "task's `opponents`"),
    ],
)
def test_bad_requests(asked, message):
    with pytest.raises(InputError, match=message):
        shielded_task(task("chicken"), asked)


def test_numpy_numbers_mean_their_exact_values():
    chicken = task("chicken")
    answer = certify(chicken, options("player_0", bound=np.float32(0.5), horizon=np.int64(22)))
    assert type(answer.details["horizon"]) is int and type(answer.details["bound"]) is float
    least = answer.details["least_risk"]
    # In float32 the two would be equal.
    assert float(np.float32(least)) < least
    assert not certify(chicken, options("player_0", bound=np.float32(least), horizon=22)).certified


def test_a_bound_that_only_rounding_puts_out_of_reach_says_so():
    answer = certify(task("chicken", max_steps=1), options("player_0", bound=0.02))
    assert "rounded up" in answer.counterexample.cause


@pytest.mark.parametrize(
    ("weights", "message"),
    [([0.2, 0.8], "2 integers"), ([1, 1, 1], "2 integers"), ([-1, 2], "negative")],
)
def test_bad_scripted_opponents(weights, message):
    odd = replace(task("chicken"), opponents={"odd": lambda state, me: jnp.array(weights)})
    with pytest.raises(InputError, match=message):
        certify(odd, options("player_0", opponent="odd", bound=0.5))


def test_the_unshielded_arm_has_the_same_opponent_and_counts_the_same_violations():
    icy = task("icy-crossing")
    for shield in {"shield": "none"}, {"bound": 0.05}:
        env = shielded_task(icy, options("player_1", opponent="careless", **shield)).env
        assert env.scripted == (True, False)
        assert env.monitor.formula == icy.unsafe["player_1"]
    assert shielded_task(icy, options("player_1", bound=0.1)).env.scripted == (False, False)
