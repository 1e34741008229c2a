"""Probabilistic shields under learners, trained opponents and the PettingZoo interface."""

import ferry
import numpy as np
import pytest
from risk_games import task
from scipy.stats import binom

import shieldwall as sw
from shieldwall.api.training import train

SHORT = {"skid": 0.1, "max_steps": 4}
BOUND = 0.25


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
