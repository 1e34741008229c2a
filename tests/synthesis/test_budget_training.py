"""Probabilistic shields under learners, trained opponents and the PettingZoo interface."""

import json
import shutil
from functools import cache

import ferry
import jax
import numpy as np
import pytest
from risk_games import task
from scipy.stats import binom

import shieldwall as sw
from shieldwall.api.training import train
from shieldwall.experiments.budgets import budget_values
from shieldwall.experiments.exact import Evaluator
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.runtime.arrays import NUMPY
from shieldwall.runtime.budget_rule import BudgetLayout, projection
from shieldwall.runtime.layout import Reading

SHORT = {"skid": 0.1, "max_steps": 4}
BOUND = 0.25

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def run(folder):
    """Against a dove, going straight always pays best, and crashes in 34% of episodes."""
    shield = {"shield": "probabilistic", "mode": "projection", "bound": BOUND}
    (run,) = train(
        "chicken", steps=30_000, out=folder, agent="player_0", opponent="dove", **shield, **SHORT
    )
    return run


def test_a_learner_spends_its_budget_and_no_more(run):
    result = run.result
    assert binom.sf(result.violations - 1, result.episodes, BOUND) > 1e-6
    assert run.metrics["violations"][-10:].sum() > 0.2 * run.metrics["episodes"][-10:].sum()


def by_every_history(run):
    """The team return and risk of a projected policy against a dove, stepped under numpy."""
    rule, game = BudgetLayout.read(*run.experiment.shielded.saved), run.experiment.task.game
    graph, everything = sw.exact_graph(run.experiment.task).graph, np.ones((2, 2), bool)
    policy_of = jax.jit(run.policy)
    observe = cache(lambda state, time: game.observe(game.unflatten(graph.states[state]), time))

    def reading(state):
        return Reading(tuple(graph.states[state].tolist()), everything)

    def values(memory, state, time):
        (account,), total = memory.accounts, np.zeros(2)
        if time == game.max_steps:
            return np.array([0.0, account.spent])
        seen = np.hstack([observe(state, time), rule.features(memory, NUMPY)])
        policy = np.asarray(policy_of(seen, rule.allowed(memory, reading(state), NUMPY)), float)
        played = policy[0] / policy[0].sum()
        if not account.spent:
            risks = rule.tables[0].row(account.node, memory.steps_left, NUMPY)
            keep, cost = projection(risks, played, account.budget)
            played = keep * played + (1 - keep) * (risks == risks.min())
            memory = memory._replace(accounts=(account._replace(cost=cost),))
        for joint, after, chance, rewards in graph.edges(state):
            if joint[1] == 0 and played[joint[0]]:
                later = values(rule.advance(memory, joint, reading(after), NUMPY), after, time + 1)
                total += played[joint[0]] * chance * (later + np.array([np.mean(rewards), 0]))
        return total

    start = int(graph.starts[0])
    return values(rule.start(reading(start), 0, NUMPY), start, 0)


def test_a_policy_is_evaluated_exactly_under_its_budget(run):
    exact = run.exact().trained
    found = [exact.team_return, exact.violation_probability]
    assert found == pytest.approx(by_every_history(run), abs=1e-5)
    assert 0.2 < exact.violation_probability <= BOUND
    assert 0 <= exact.regret == run.experiment.shielded.best_return - exact.team_return


def test_too_many_budgets_give_a_reason_and_no_number(run):
    trainer = run.experiment.trainer
    process = Evaluator(trainer, DEFAULT_LIMITS)._unfold(run.experiment.evaluator._bare, 0)
    values = budget_values(process, trainer, run.weights, Limits(max_states=1), None)
    assert values.violation_probability is None and "--max-states" in values.reason


def test_a_run_keeps_the_budgets_that_it_was_trained_under(run, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "old")
    record = json.loads((copy / "seed-0/run.json").read_text())
    assert record.pop("shield_format") == 2
    (copy / "seed-0/run.json").write_text(json.dumps(record))
    opened = [sw.open_run(path).experiment.shielded.saved[0] for path in (folder, copy)]
    assert [saved.version for saved in opened] == [2, 1]


def test_a_trained_policy_is_an_opponent(run, folder, tmp_path):
    chicken, asked = task("chicken", **SHORT), {"agent": "player_1", "opponent": folder}
    certificate = sw.certify(chicken, shield="probabilistic", bound=0.4, **asked)
    certificate.save(tmp_path / "shield.npz")
    assert sw.check_shield(tmp_path / "shield.npz", task=chicken).valid
    # It has learned to go straight, so it is nearer to a hawk (0.344) than to a dove (0.039).
    assert 0.25 < certificate.details["least_risk"] <= 1 - 0.9**4

    env = sw.parallel_env(chicken, load=tmp_path / "shield.npz")
    assert env.possible_agents == ["player_1"]
    straight = []
    for seed in range(200):
        env.reset(seed=seed)
        straight.append(env.step({"player_1": 0})[0]["player_1"]["observation"][0])
    with np.load(tmp_path / "shield.npz") as arrays:
        swerves, goes = arrays["opponent_weights"][0, 0]
    assert np.mean(straight) == pytest.approx(1 - 0.9 * swerves / (swerves + goes), abs=0.1)


def test_a_run_is_no_opponent_where_it_learned_nothing(run, folder):
    with pytest.raises(sw.InputError, match="player_1 followed a fixed policy"):
        sw.risk(task("chicken", **SHORT), agent="player_0", opponent=folder)
    with pytest.raises(sw.InputError, match="of the task 'chicken'"):
        sw.risk(task("icy-crossing"), agent="player_0", opponent=folder)


def test_a_python_game_with_unequal_agents_is_shielded_and_checked(tmp_path):
    game = ferry.task()
    sw.certify(game, shield="probabilistic", agent="cart", bound=0.3).save(tmp_path / "cart.npz")
    assert sw.check_shield(tmp_path / "cart.npz", task=game).valid
    renamed = sw.Task(ferry.game(starts=[(0, 1)]), formulas=game.formulas)
    assert not sw.check_shield(tmp_path / "cart.npz", task=renamed).valid


def test_training_against_a_learned_opponent_keeps_the_bound():
    asked = {"agent": "player_0", "opponent": "learned:careless:3000", "bound": 0.01}
    (run,) = train("icy-crossing", steps=20_000, shield="probabilistic", **asked)
    assert run.result.success_rate > 0.9
    assert binom.sf(run.result.violations - 1, run.result.episodes, 0.01) > 1e-6


def test_without_a_shield_a_learner_hunts_the_stag_and_is_gored():
    (run,) = train("stag-hunt", steps=20_000, shield="none", agent="player_0", opponent="hunter")
    assert run.result.team_return > 9.5
    assert run.result.violation_rate > 0.1
