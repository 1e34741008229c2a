"""Exported agents: the same policy as in training, with numpy alone."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from own_games import lamp_game

import shieldwall as sw
from shieldwall.experiments.export import _file_names, _policy
from shieldwall.files import read_archive, write_archive
from shieldwall.learn.algorithms import learner_for
from shieldwall.learn.controllers import Percept
from shieldwall.learn.network import Layer
from shieldwall.learn.program import Weights
from shieldwall.learn.scales import Moments, Scales
from shieldwall.learn.settings import resolve_settings

SAMPLE = Path(__file__).parents[1] / "samples" / "agent-v1.npz"
GAME = lamp_game(wait=1, may_leave=True)
ALGOS = ["ippo", "mappo", "iql", "pqn-vdn", "ippo-lagrangian", "iql-lagrangian", "icpo"]


def train(out, **options):
    return sw.train(GAME, formula="G(!bad)", steps=1, out=out, **options)[0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run = train(folder, sees="own", observe_memory=True)
    return run, folder, sw.export(folder / "seed-0", out=folder / "team", task=GAME)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("algo", ALGOS)
def test_every_learners_policy_is_reproduced(algo, shared):
    rng, learner = np.random.default_rng(0), learner_for(resolve_settings(algo, {}, None))
    copies, greedy = 1 if shared else 3, "q" in algo

    def draw(*shape):
        return rng.normal(size=shape).astype(np.float32)

    def network():
        first = Layer(draw(copies, 5, 8), draw(copies, 3 // copies, 8))
        return first, Layer(draw(copies, 8, 4 + greedy), draw(copies, 1, 4 + greedy))

    names = ["q", *["cost_q"] * learner.constrained] if greedy else ["actor", "critic"]
    scales = Scales(Moments(1, draw(copies, 5), draw(copies, 5) ** 2), None, None, None)
    weights = Weights({name: network() for name in names}, np.float32(0.7), scales, 0)
    seen, masks = 3 * draw(50, 3, 5), rng.random((50, 3, 4)) < 0.7
    masks[..., 0], masks[:, 1, 3] = True, False  # the second agent has three actions
    with jax.numpy_rank_promotion("allow"):
        percept = scales.percept(Percept(seen, masks, None))
        expected = np.asarray(learner.policy(weights.networks, weights.multiplier, percept, None))
    for agent, count in enumerate([4, 3, 4]):
        policy = _policy(weights, agent, count)
        steps = zip(seen[:, agent], masks[:, agent, :count], strict=True)
        found = [policy.step(*given, policy.blank)[0] for given in steps]
        np.testing.assert_allclose(found, expected[:, agent, :count], atol=1e-5)


@pytest.mark.slow
def test_an_exported_team_plays_the_trained_policy_with_its_memory(trained):
    run, _, files = trained
    assert [path.name for path in files.values()] == ["guide.npz", "walker.npz"]
    assert "guide" not in str(read_archive(files["walker"], "agent", 1)[0])
    agents = {name: sw.load_agent(path, seed=0) for name, path in files.items()}
    env = sw.parallel_env(GAME, formula="G(!bad)", sees="own", observe_memory=True)
    for seed in range(10):
        given, _ = env.reset(seed=seed)
        for agent in agents.values():
            agent.reset()
        while env.agents:
            seen = np.stack([given[name]["observation"] for name in agents])
            masks = [np.resize([*given[name]["action_mask"], 0], 3) for name in agents]
            expected = np.asarray(run.policy(seen, masks))
            actions = {name: agents[name].act(seen[i, :2]) for i, name in enumerate(agents)}
            for row, agent in zip(expected, agents.values(), strict=True):
                own = agent.probabilities
                np.testing.assert_allclose(own, row[: len(own)], atol=1e-6)
            given, *_ = env.step(actions)
    assert seen.shape == (2, 4) and run.exact().trained.violation_probability == 0


def test_only_agent_files_are_replaced(trained, tmp_path):
    (tmp_path / "walker.npz").write_text("notes")
    with pytest.raises(sw.InputError, match="left as it is"):
        sw.export(trained[1], out=tmp_path, task=GAME)
    assert [path.name for path in tmp_path.iterdir()] == ["walker.npz"]
    assert sw.export(trained[1], out=trained[1] / "team", task=GAME) == trained[2]


def test_file_names_are_safe_and_distinct():
    names = _file_names(["../up", "Bot", "bot", "a b", "a/b", "NUL", 7, ""])
    assert names == ["up", "Bot+1", "bot+2", "a-b+3", "a-b+4", "NUL+5", "7", "unnamed"]


def test_a_run_on_the_true_state_is_refused(command, tmp_path):
    status, _, error = command("export", SAMPLE.parent / "run-v1", "--out", tmp_path / "team")
    assert status == 2 and "--sees own" in error and not (tmp_path / "team").exists()


def test_the_stored_sample_runs_where_jax_cannot_be_imported():
    code = f"""
import sys
sys.modules.update(jax=None, numba=None, scipy=None)
import shieldwall as sw
walker = sw.load_agent({str(SAMPLE)!r}, seed=0)
for lamp in (0, 1):
    walker.reset()
    print([walker.act(seen) for seen in ([0, 0], [1, lamp], [2, 0])][-1])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert sorted(done.stdout.split()) == ["0", "1"]


def test_an_agent_stops_at_what_its_shield_did_not_foresee():
    walker = sw.load_agent(SAMPLE)
    for seen in ([0], [0, 0, 1, 0], [0, np.inf]):
        with pytest.raises(sw.InputError, match="observation of walker"):
            walker.act(seen)
    with pytest.raises(sw.ShieldError):
        walker.act([9, 9])
    with pytest.raises(sw.InputError, match="reset"):
        walker.act([0, 0])
    walker.reset()
    assert walker.act([0, 0]) in range(3)


@pytest.mark.parametrize(
    ("changed", "replaced"),
    [
        ({"actions": 2}, {}),
        ({"name": "guide"}, {}),
        ({"widths": [2, 9]}, {}),
        ({"claim": None}, {}),
        ({"policy": {"kind": "other", "limit": 5}}, {}),
        ({}, {"policy/mean": np.full(4, np.nan, np.float32)}),
        ({}, {"policy/0/1/weight": np.zeros((2, 2), np.float32)}),
        ({}, {"policy/more": np.zeros(1, np.float32)}),
        ({}, {"shield/agent_0/masks": np.ones((1, 3), bool)}),
    ],
)
def test_a_damaged_agent_is_refused(changed, replaced, tmp_path):
    header, arrays = read_archive(SAMPLE, "agent", 1)
    write_archive(tmp_path / "agent.npz", "agent", 1, header | changed, arrays | replaced)
    with pytest.raises(sw.InputError, match="damaged"):
        sw.load_agent(tmp_path / "agent.npz")
