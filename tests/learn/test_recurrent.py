"""Policies with a memory of the episode."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import secret_game

import shieldwall as sw
from shieldwall.experiments.replay import play
from shieldwall.learn.controllers import Memory, Percept
from shieldwall.learn.descent import flattened
from shieldwall.learn.recurrent import make_unit, recalled, replayed
from shieldwall.learn.settings import resolve_settings

SAMPLE = Path(__file__).parents[1] / "samples" / "agent-v2.npz"
RECURRENT = {"recurrent": True}
MASKS = np.array([[True, True, False]] * 2)


def sights(coins):
    """What the two agents observe at each step."""
    return [np.array([[(2 * coin - 1) * (t == 0), t] for coin in coins], float) for t in range(3)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("secret")


@pytest.fixture(scope="module")
def run(folder):
    return sw.train(secret_game.task(), sees="own", settings=RECURRENT, steps=8000, out=folder)[0]


def test_the_secret_is_remembered_and_shown_in_a_replay(run):
    assert run.result.team_return > 0.95 and run.result.violations == 0
    assert sum(play(run, seed, 3)[-1].team_return for seed in range(4)) >= 3.5
    assert "recurrent" in run.exact().trained.reason


@pytest.mark.slow
@pytest.mark.parametrize(("recurrent", "least", "most"), [(True, 0.95, 1), (False, 0.4, 0.6)])
def test_with_defaults_only_a_memory_beats_chance(recurrent, least, most):
    (run,) = sw.train(secret_game.task(), settings={"recurrent": recurrent})
    assert least < run.result.team_return <= most


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo", ["mappo", "joint-ppo", "ippo-lagrangian", "pqn-vdn", "iql", "iql-lagrangian"]
)
def test_the_other_learners_remember_too(algo):
    (run,) = sw.train(secret_game.task(), algo=algo, settings=RECURRENT, steps=16_000)
    assert run.result.team_return > 0.95


def test_exported_agents_remember_as_the_run_does(run, folder):
    files = sw.export(folder / "seed-0", out=folder / "team", task=secret_game.task())
    agents = [sw.load_agent(path, seed=0) for path in files.values()]
    for coins in [(0, 1), (1, 0), (1, 1)]:
        memory = None
        for agent in agents:
            agent.reset()
        for seen in sights(coins):
            expected, memory = run.act(seen, MASKS, memory)
            for agent, own in zip(agents, seen, strict=True):
                agent.act(own)
            np.testing.assert_allclose([a.probabilities for a in agents], expected, atol=1e-5)
        assert tuple(np.argmax(expected, -1)) == coins


def test_a_stored_agent_with_a_memory_still_names_its_coin():
    agent = sw.load_agent(SAMPLE, seed=0)
    for coin in (0, 1, 0):
        agent.reset()
        for seen in sights([coin]):
            agent.act(seen[0])
        assert agent.probabilities[coin] > 0.9 and agent.probabilities[secret_game.JUMP] == 0


def test_a_memory_cannot_be_left_out_or_misshapen(run):
    with pytest.raises(sw.InputError, match="call `act`"):
        run.policy(sights([0, 0])[0], MASKS)
    with pytest.raises(sw.InputError, match=r"takes the shape \(2, 64\)"):
        run.act(sights([0, 0])[0], MASKS, np.zeros(64))


def test_a_replayed_memory_is_the_one_that_acted_and_ends_with_its_episode():
    rng, networks = (
        np.random.default_rng(0),
        {"memory": make_unit(jax.random.key(0), 2, False, 3, 4)},
    )
    seen = rng.normal(size=(6, 5, 2, 3)).astype(np.float32)
    begins = rng.random((6, 5, 1, 1)) < 0.3
    begins[3, 0] = True

    def in_turn(seen):
        held = [jnp.ones((5, 2, 4))]
        for inputs, stale in zip(seen, begins, strict=True):
            percept = Percept(inputs, None, None, Memory(held[-1], stale))
            held.append(recalled(networks, percept).memory.held)
        return np.array(held)

    held = in_turn(seen)
    percept = flattened(Percept(seen, None, None, Memory(held[:-1], begins)))
    np.testing.assert_allclose(
        replayed(networks, percept, 6).memory.held, flattened(held[1:]), atol=1e-5
    )
    other = in_turn(np.concatenate([seen[:3] + 1, seen[3:]]))
    np.testing.assert_array_equal(other[4:, 0], held[4:, 0])
    assert not np.allclose(other[3, 0], held[3, 0])


def test_the_setting_is_stored_only_where_it_matters_and_refused_where_it_cannot_work():
    assert "recurrent" not in resolve_settings("ippo").as_dict()
    with pytest.raises(sw.InputError, match="does not apply to icpo"):
        resolve_settings("icpo", RECURRENT)
    with pytest.raises(sw.InputError, match=r"must divide envs \(6\)"):
        resolve_settings("ippo", RECURRENT | {"envs": 6})
