"""The optimum within a bound, and the levels that direct a spare budget."""

import pickle
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from risk_games import claim_of, outcomes, paying_graph, saved_shield, strongest_attack, task
from scipy.optimize import linprog
from stepping import Plain

import shieldwall as sw
from shieldwall.check.saved import check_saved
from shieldwall.game.graph_game import GraphGame
from shieldwall.game.joint_graph import TERMINAL
from shieldwall.infer.opponent_model import WORST_CASE, true_policy
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.budget import without_levels
from shieldwall.runtime.budget_rule import afford, mixture
from shieldwall.runtime.saved import SavedShield
from shieldwall.synthesis.risk.bundle import build_bundle, save_bundles

SAMPLE = Path(__file__).parents[1] / "samples" / "budget-shield-v2.npz"
FORMULAS = ("G(!bad)", "G(odd -> X !odd)")
chances = st.floats(1e-30, 1) | st.sampled_from([0.0, 1.0])


def random_shield(seed, steps=4):
    """Odd seeds play against a script, and even ones shield both agents as one."""
    graph, rng = paying_graph(seed, steps=steps), np.random.default_rng(seed)
    formula, share = FORMULAS[seed % 3 == 0], rng.integers(0, 5, 5) / 4
    policy = np.column_stack([share, 1 - share]) if seed % 2 else None
    model = WORST_CASE if policy is None else true_policy("script", ["b"], [policy])
    agents, horizon = ["a", "b"] if policy is None else "a", steps + (seed % 5 == 0)
    bundle = build_bundle(graph, formula, agents, model, horizon=horizon, cache=False)
    bound = bundle.least_risk + (1 - bundle.least_risk) * rng.choice([0, 0.02, 0.1, 0.3])
    return graph, policy, save_bundles([bundle], bound, claim=claim_of(graph))


def programme(graph, policy, formula, bound, start):
    """The linear programme over how often each action is taken at each time, state and monitor."""
    monitor, pairs = Monitor.from_formula(formula), list(product(range(2), range(2)))
    first = 0, start, monitor.step(monitor.initial, graph.true_labels(start))
    nodes, columns = [first], []
    for time, state, watched in nodes:
        if time == graph.max_steps or graph.kind[state] == TERMINAL:
            continue
        for mine in [{pair: 1} for pair in pairs] if policy is None else range(2):
            mix = mine if policy is None else {(mine, b): policy[state, b] for b in range(2)}
            flow, reward, risk = {(time, state, watched): 1.0}, 0.0, 0.0
            for joint, after, chance, rewards in graph.edges(state):
                chance *= mix.get(joint, 0)
                then = watched if watched < 0 else monitor.step(watched, graph.true_labels(after))
                node = time + 1, after, then
                nodes += [node] * (node not in nodes)
                flow[node] = flow.get(node, 0) - chance
                reward += chance * np.mean(rewards)
                risk += chance * (then < 0 <= watched)
            columns.append((flow, reward, risk))
    flows, rewards, risks = zip(*columns, strict=True)
    live = [node for node in nodes if any(flow.get(node) == 1 for flow in flows)]
    balance = [[flow.get(node, 0) for flow in flows] for node in live]
    return -linprog(-np.array(rewards), [risks], [bound], balance, np.eye(len(live))[0]).fun


def test_the_best_return_is_that_of_the_linear_programme():
    binding = 0
    for seed in range(24):
        graph, policy, saved = random_shield(seed)
        formula, bound = saved.claim["formula"], saved.claim["bound"]
        best, free = (
            [programme(graph, policy, formula, most, int(start)) for start in graph.starts]
            @ graph.start_weights
            for most in (bound, 1)
        )
        assert saved.claim["best_return"] == pytest.approx(best, abs=1e-6)
        binding += best < free - 0.01
    assert binding > 12


def test_the_best_return_is_known_only_where_everyone_else_is():
    def best(*agents, **asked):
        return saved_shield(task("icy-crossing"), *agents, **asked).claim["best_return"]

    asked = {"shield": "probabilistic", "agent": "player_0", "opponent": "careless", "bound": 0.01}
    assert sw.certify(task("icy-crossing"), **asked).best_return == pytest.approx(-7.367, abs=1e-3)
    assert best("player_0", bound=0.2) is None
    assert best("player_0", "player_1", bound=0.2) is None
    assert best("player_0", opponent="learned:careless:300", bound=0.2) is None


@cache
def checked():
    """A game of two starts under one budget for both agents, with its shield."""
    graph = replace(paying_graph(7), max_steps=3)
    game = sw.Task(GraphGame(graph), formulas={"main": FORMULAS[1]})
    least = sw.risk(game, horizon=3).upper
    return game, saved_shield(game, "a+b", bound=least + 0.03)


def test_the_check_verifies_the_best_return():
    game, saved = checked()
    assert check_saved(game, saved).valid
    for error in -1e-3, 1e-3:
        claim = {**saved.claim, "best_return": saved.claim["best_return"] + error}
        assert "best return" in check_saved(game, SavedShield(claim, saved.arrays)).reason
    alone = saved_shield(game, "a", bound=1)
    boastful = SavedShield({**alone.claim, "best_return": 0.0}, alone.arrays)
    assert "without knowing how others play" in check_saved(game, boastful).reason


@pytest.mark.parametrize(("name", "level", "scale"), [("costs", 0, -1), ("budgets", -1, 1)])
def test_the_check_refuses_a_level_that_gives_a_trillionth_more_than_it_costs(name, level, scale):
    (game, saved), key = checked(), f"budget_0_level_{name}"
    array = saved.arrays[key].copy()
    array[1, ..., level] = np.minimum(array[1, ..., level] * (1 + scale * 1e-12), 1)
    verdict = check_saved(game, SavedShield(saved.claim, {**saved.arrays, key: array}))
    assert not verdict.valid and "level" in verdict.reason


@pytest.mark.parametrize("name", ["budgets", "costs"])
@pytest.mark.parametrize(
    "spoil", [lambda a: a[..., ::-1], lambda a: a[..., 1:], lambda a: a * np.nan, lambda a: a + 1]
)
def test_damaged_levels_are_reported(name, spoil):
    (game, saved), key = checked(), f"budget_0_level_{name}"
    with pytest.raises(sw.InputError, match="damaged"):
        check_saved(game, SavedShield(saved.claim, {**saved.arrays, key: spoil(saved.arrays[key])}))


@given(
    st.lists(st.tuples(chances, chances), min_size=1, max_size=4),
    chances,
    st.sampled_from([0, 0.01]),
)
def test_a_mixture_of_levels_is_rounded_down(levels, budget, waste):
    costs, budgets = np.sort([*levels, (1.0, 1.0)], axis=0).T
    budget = max(budget, costs[0])
    level, share = afford(budget, costs, waste=waste)
    exact = Fraction(1)
    if budget < 1:
        (c0, c1), (b0, b1) = (map(Fraction, ends[level : level + 2]) for ends in (costs, budgets))
        assert c0 <= budget < c1
        assert c0 + Fraction(float(share)) * (c1 - c0) >= budget * (1 - waste - 1e-12)
        exact = b0 + (Fraction(budget) - c0) / (c1 - c0) * (b1 - b0)
    assert budgets[level] <= Fraction(float(mixture(budgets, level, share))) <= exact


def best_under_mask(graph, policy, saved):
    """The first agent's best return, over every history of the running shield."""
    shield = Plain(saved)

    def best(state, steps):
        if not steps or graph.kind[state] == TERMINAL:
            return 0.0
        here, values = shield._at, []
        for mine in np.flatnonzero(shield.allowed()[0]).tolist():
            values.append(0.0)
            for joint, after, chance, rewards in graph.edges(state):
                if joint[0] == mine and policy[state, joint[1]]:
                    shield._at = here
                    shield.advance(joint, (after,))
                    later = rewards[0] + best(after, steps - 1)
                    values[-1] += policy[state, joint[1]] * chance * later
        return max(values)

    shield.start((0,))
    return best(0, graph.max_steps)


def test_levels_keep_the_bound_and_leave_more_reward_than_even_shares():
    gains = []
    for seed in range(1, 32, 4):
        graph, policy, saved = random_shield(seed, steps=3)
        monitor = Monitor.from_formula(saved.claim["formula"])
        assert strongest_attack(graph, saved, monitor, policy) <= saved.claim["bound"]
        new, old = (best_under_mask(graph, policy, s) for s in (saved, without_levels(saved)))
        gains.append(new - old)
    assert np.mean(gains) > 0.02 and min(gains) > -max(gains) / 4


def test_no_budget_goes_to_a_terminal_state():
    saved = next(
        saved
        for graph, policy, saved in map(random_shield, range(1, 200, 2))
        if policy[0, 0] and 4 in dict(outcomes(graph, 0, (0, 0)))
        if saved.arrays["budget_0_risks"][-1, 0, 0] < saved.claim["bound"] - 0.01
    )
    budgets = []
    for shield in Plain(saved), Plain(without_levels(saved)):
        shield.start((0,))
        shield.advance((0, 0), (4,))
        budgets.append(shield.memory.accounts[0].budget)
    assert budgets[0] == 0 < budgets[1]


def test_a_bundle_can_be_pickled():
    graph = paying_graph(1)
    bundle = build_bundle(graph, "G(!bad)", ["a", "b"], horizon=3, cache=False)
    copy = pickle.loads(pickle.dumps(bundle))
    first, second = (save_bundles([b], 0.5, claim=claim_of(graph)) for b in (bundle, copy))
    assert first.claim == second.claim and first.claim["best_return"] is not None


def test_the_sample_of_format_2_is_valid_and_runs(tmp_path):
    """certify chicken --shield probabilistic --agent player_0 --opponent dove --bound 0.1"""
    saved = SavedShield.load(SAMPLE)
    assert check_saved(task("chicken"), saved).valid
    assert (saved.version, without_levels(saved).version) == (2, 1)
    shield = Plain(saved)
    shield.start((0, 0))
    shield.advance((1, 0), (1, 0))
    assert shield.memory.accounts[0].budget == pytest.approx(0.08, abs=0.003)
