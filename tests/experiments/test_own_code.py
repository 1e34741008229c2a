"""Learners and networks that are written outside the package."""

import csv
import json
import shutil
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_runs import PARAMETERS, TASK, modified

import shieldwall as sw
from shieldwall.experiments.sweep_file import read_sweep
from shieldwall.experiments.sweeps import jobs_of, perform
from shieldwall.learn.settings import Code, resolve_settings

TESTS = Path(__file__).parents[1]
EXAMPLES, SAMPLE = TESTS.parent / "examples", TESTS / "samples" / "run-v2" / "own-code"
SMALL = {"envs": 4, "rollout": 16}
REGRET = 1.0  # an untrained team has 5.5
NETWORK = """
import equinox as eqx, jax

class Gated(eqx.Module):
    value: eqx.nn.Linear
    gate: eqx.nn.Linear

    def __init__(self, inputs, outputs, *, key):
        keys = jax.random.split(key)
        self.value, self.gate = (eqx.nn.Linear(inputs, outputs, key=key) for key in keys)

    def __call__(self, x):
        return self.value(x) * jax.nn.sigmoid(self.gate(x))
"""


def train(**changes):
    return sw.train(TASK, **{"steps": 64, "settings": SMALL, **PARAMETERS, **changes})[0]


class Reckless(sw.Learner):
    """Wants the last action, whatever the masks say, and counts its updates."""

    defaults = {"gain": 1.0, "rounds": 2, "style": "bold"}  # noqa: RUF012

    def init(self, key, example):
        return {"updates": jnp.zeros(())}, ()

    def policy(self, weights, observations, masks, progress):
        return jnp.zeros(masks.shape).at[..., -1].set(self.settings.gain)

    def update(self, weights, state, batch, key, progress):
        taken = jnp.take_along_axis(batch.masks, batch.actions[..., None], -1)
        counted = {"updates": weights["updates"] + self.settings.rounds}
        return counted, state, {"kl": (~taken[..., 0] & batch.active).sum()}


def test_no_learner_gets_past_the_masks():
    run = train(algo=Reckless, steps=640, settings=SMALL | {"rounds": 3})
    assert run.result.violations == 0 and not run.metrics["kl"].any()
    assert run.weights.networks["own"].unpacked()["updates"] == 30
    assert run.exact().trained.violation_probability == 0
    assert run.exact().unshielded.violation_probability > 0.5
    assert "Reckless" in run._repr_html_()


def test_a_learners_own_settings_have_the_types_of_their_defaults():
    def resolved(**given):
        return resolve_settings("Reckless", given, {"entropy": 0.1}, Code(Reckless)).as_dict()

    stored = resolved(gain=2, rounds=1e2)
    assert repr([stored[name] for name in Reckless.defaults]) == "[2.0, 100, 'bold']"
    assert resolved(**json.loads(json.dumps(stored))) == stored and "entropy" not in stored
    for given, cause in [
        ({"rounds": 1.5}, "whole number"),
        ({"gain": float("nan")}, "a number"),
        ({"style": 1}, "text"),
        ({"gian": 1}, "gain"),
        ({"recurrent": True}, "does not apply"),
    ]:
        with pytest.raises(sw.InputError, match=cause):
            resolved(**given)


@pytest.mark.parametrize(
    ("method", "body", "cause"),
    [
        ("init", lambda *_: jnp.zeros(3), r"not \(weights, state\)"),
        ("init", lambda *_: 1 / 0, "Faulty.init.*ZeroDivisionError"),
        ("policy", lambda *_: jnp.zeros(3), "the masks' shape"),
        ("update", lambda *_: ({"updates": jnp.zeros(2)}, (), {}), "must keep its shape"),
        ("update", lambda _, weights, *rest: (weights, (), {"loss": 0.0}), "policy_loss"),
    ],
)
def test_a_faulty_learner_is_told_why_and_leaves_no_folder(method, body, cause, tmp_path):
    with pytest.raises(sw.InputError, match=cause):
        train(algo=type("Faulty", (Reckless,), {method: body}), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_probabilities_that_are_none_stop_the_run():
    with pytest.raises(sw.InputError, match="negative or not numbers"):
        train(algo=Reckless, settings=SMALL | {"gain": -1})


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (eqx.nn.MLP, "does not fit: missing a required argument"),
        (lambda inputs, outputs, key: eqx.nn.Linear(inputs, 7, key=key), r"the shape \(7,\)"),
        (lambda inputs, outputs, key: jnp.tanh, "takes an Equinox module"),
        ("net.py", "Name it as 'file.py:name'"),
    ],
)
def test_a_faulty_network_is_told_why(network, cause):
    with pytest.raises(sw.InputError, match=cause):
        train(network=network)


@pytest.mark.slow
def test_a_module_with_its_weights_is_the_first_policy_of_every_agent():
    features = train(shield="none").weights.scales.observations.mean.shape[-1]
    module = eqx.nn.MLP(features, 2, 5, 1, key=jax.random.key(3))
    run = train(network=module, shield="none", settings=SMALL | {"learning_rate": 0})
    seen = np.random.default_rng(0).normal(size=(2, features)).astype(np.float32)
    scaled = run.weights.scales.observations.standardise(seen)
    expected = jax.nn.softmax(jax.vmap(module)(scaled))
    np.testing.assert_allclose(run.policy(seen, np.ones((2, 2), bool)), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["mappo", "joint-ppo", "iql", "pqn-vdn", "icpo"])
def test_every_kind_of_learner_trains_a_network(algo):
    def network(inputs, outputs, key):
        return eqx.nn.MLP(inputs, outputs, 16, 1, key=key)

    run = train(algo=algo, network=network, steps=20_000, settings={})
    assert run.result.violations == 0 and run.exact().trained.regret < REGRET


@pytest.mark.slow
def test_a_run_belongs_to_its_network(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NETWORK)
    run = train(network="net.py:Gated", steps=8000, out="run")
    assert run.exact().trained.regret < REGRET
    before = modified(tmp_path / "run")
    with pytest.raises(sw.InputError, match=r"never causes code to be imported.*--network"):
        sw.open_run("run")
    with pytest.raises(sw.InputError, match="an agent's file cannot hold"):
        sw.export("run", out="team")
    with pytest.raises(sw.InputError, match="as one of the task's opponents"):
        sw.risk(TASK, **PARAMETERS, agent="player_0", opponent="run")

    Path("net.py").write_text(NETWORK.replace("sigmoid", "tanh"))
    with pytest.raises(sw.InputError, match="other code"):
        sw.open_run("run", network="net.py:Gated")
    with pytest.raises(sw.InputError, match="other code"):
        train(network="net.py:Gated", steps=8000, out="run")
    assert modified(tmp_path / "run") == before

    Path("net.py").write_text(NETWORK + "# A comment changes nothing.\n")
    status, out, _ = command("evaluate", "run", "--network", "net.py:Gated", "--json")
    exact = json.loads(out)["runs"][0]["exact"]["trained"]
    assert status == 0 and exact == run.exact().trained.model_dump()


@pytest.mark.filterwarnings("ignore:The runs in")
def test_a_stored_run_of_own_code_opens(tmp_path):
    """It also began from another run's weights, and was given more steps."""
    folder = shutil.copytree(SAMPLE, tmp_path / "copy")
    run = sw.open_run(folder, algo=Reckless)
    assert run.result.steps == 128 and run.weights.networks["own"].unpacked()["updates"] == 6


def test_a_sweep_imports_only_what_is_trusted_and_tells_its_code_apart(tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.py").write_text(NETWORK)

    def jobs(networks, trusted):
        (tmp_path / "sweep.toml").write_text(f"tasks = 'railway'\nnetworks = {networks}")
        cells = read_sweep(tmp_path / "sweep.toml", max_runs=9)
        return jobs_of(cells, tmp_path, tmp_path / "out", trusted)

    plain, own = jobs(["mlp", "a.py:Gated"], ["a.py:Gated"])
    assert plain.path == jobs(["mlp"], [])[0].path != own.path
    with pytest.raises(sw.InputError, match="give the same name with --network"):
        jobs(["a.py:Gated"], [])
    with pytest.raises(sw.InputError, match="two networks called 'Gated'"):
        jobs(both := ["a.py:Gated", "b.py:Gated"], both)


def test_the_example_learner_in_a_sweep_and_its_report(tmp_path, command):
    shutil.copy(EXAMPLES / "reinforce.py", tmp_path)
    grid = (EXAMPLES / "reinforce.toml").read_text()
    for old, new in {'"ippo", ': "", '"none", ': "", "100_000": "40_000", "= 3": "= 2"}.items():
        assert old in grid
        grid = grid.replace(old, new)
    (tmp_path / "grid.toml").write_text(grid)
    out, trust = tmp_path / "out", ("--algo", "reinforce.py:Reinforce")
    flags = "--out", out, "--workers", 1, "--json"
    assert json.loads(command("sweep", tmp_path / "grid.toml", *trust, *flags)[1])["ran"] == 2
    assert json.loads(command("sweep", tmp_path / "grid.toml", *trust, *flags)[1])["skipped"] == 2
    assert "Reinforce" in sw.report(out).read_text()
    with (out / "report" / "runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["violations"] for row in rows] == ["0", "0"]
    assert all(float(row["success_rate"]) > 0.9 for row in rows)


@pytest.mark.slow
def test_code_travels_to_a_worker_that_has_no_copy(tmp_path, monkeypatch):
    monkeypatch.setattr("shieldwall.experiments.sweeps.use_one_thread", lambda: None)
    (tmp_path / "net.py").write_text(NETWORK)
    grid = "tasks = 'chicken'\nshields = 'none'\nsteps = 1\nnetworks = 'net.py:Gated'"
    (tmp_path / "sweep.toml").write_text(grid + "\n[vary]\nentropy = [0.0, 0.5]")
    cells = read_sweep(tmp_path / "sweep.toml", max_runs=2)
    jobs = jobs_of(cells, tmp_path, tmp_path / "out", ["net.py:Gated"])
    (tmp_path / "net.py").unlink()
    answers = perform([type(job)(**vars(job) | {"files": {}}) for job in jobs])
    setups = [json.loads(files["run.json"])["setup"] for files in answers]
    assert [(s["network"], s["settings"]["entropy"]) for s in setups] == [
        ("Gated", 0),
        ("Gated", 0.5),
    ]
