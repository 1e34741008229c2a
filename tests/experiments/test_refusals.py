"""What the commands that train refuse, and what they leave alone."""

import json
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from release_samples import CONVOY, FINISHED, FOLDER, INTERRUPTED, SMALL
from small_runs import modified

import shieldwall as sw
from shieldwall.experiments.experiment import TrainedRun
from shieldwall.experiments.replay import play
from shieldwall.experiments.workers import on_cluster
from shieldwall.learn import memory
from shieldwall.learn.trainer import Trainer
from shieldwall.play.episode import ShieldedGame

pytestmark = pytest.mark.filterwarnings("ignore:The runs in .* without proof")

CHECKPOINT = Path("runs/table/seed-0/checkpoint.npz")


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(tmp_path):
    with chdir(shutil.copytree(FOLDER, tmp_path / "samples")):
        yield


def change_checkpoint(name, value):
    with np.load(CHECKPOINT) as stored:
        arrays = dict(stored)
    np.savez(CHECKPOINT, **arrays | {name: np.full_like(arrays[name], value)})


def mark_as_another_runs():
    record = json.loads(CHECKPOINT.with_name("run.json").read_text())
    CHECKPOINT.with_name("run.json").write_text(json.dumps(record | {"mark": "another"}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: CHECKPOINT.write_bytes(CHECKPOINT.read_bytes()[:-200]), "cut off"),
        (lambda: shutil.copy("runs/budget/seed-0/checkpoint.npz", CHECKPOINT), "does not fit"),
        pytest.param(
            lambda: change_checkpoint(".state.key", 1),
            "another seed",
            marks=pytest.mark.skipif(jax.__version__ == "0.10.0", reason="it has no Philox"),
        ),
        (lambda: change_checkpoint(".state.update", -1), "do not add up"),
        (mark_as_another_runs, "another run"),
    ],
)
def test_a_wrong_checkpoint_is_named_and_kept(spoil, message):
    spoil()
    before = modified(CHECKPOINT.parent)
    with pytest.raises(sw.InputError, match=f"checkpoint.npz.*{message}.*Delete it"):
        sw.train(**INTERRUPTED["table"], out="runs/table")
    assert modified(CHECKPOINT.parent) == before


def test_evaluating_under_other_limits_loses_nothing(command):
    def evaluated(*flags):
        answer = json.loads(command("evaluate", "runs/chicken", "--json", *flags)[1])
        return answer["runs"][0]["exact"]["trained"]["team_return"]

    stored = Path("runs/chicken/seed-0/exact.json")
    assert evaluated("--max-states", 1) is None
    assert not stored.exists()
    value, kept = evaluated(), stored.read_text()
    assert value == json.loads(kept)["trained"]["team_return"] is not None
    assert evaluated("--max-states", 1) is None
    assert stored.read_text() == kept


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("train chicken --shield none --out mine", "seed-0/shield.npz"),
        ("train chicken --shield none --out mine", "seed-0/run.json"),
        ("train chicken --shield none --out mine", "seed-0"),
        ("compare railway --out mine", "compare.svg"),
        ("compare railway --out mine", "failures.json"),
        ("sweep sweep.toml --out mine --task own.py:door", "failures.json"),
        ("report runs/chicken --out mine", "report.html"),
        ("report runs/chicken --out mine", "summary.csv"),
        ("report runs/chicken --out mine", "figure-1-1.pdf"),
        ("replay runs/chicken --out mine/notes.gif", "notes.gif"),
    ],
)
def test_out_destroys_no_file_of_another_kind(command, line, file):
    path = Path("mine", file)
    path.parent.mkdir(parents=True)
    path.write_text("my notes")
    before = modified(Path("mine"))
    status, _, err = command(*line.split())
    assert status == 2 and path.name in err
    assert modified(Path("mine")) == before


def test_a_report_replaces_an_earlier_one(command):
    assert [command("report", "runs/chicken")[0] for _ in range(2)] == [0, 0]


def test_a_path_that_is_too_long():
    with pytest.raises(sw.InputError, match="too long"):
        sw.train("chicken", shield="none", out="x" * 300)
    with pytest.raises(sw.InputError, match="too long"):
        sw.open_run("x" * 300)


class Crowd(sw.Game):
    max_steps = 2

    def __init__(self, agents, actions):
        self.agents, self.action_counts = tuple(map(str, range(agents))), (actions,) * agents

    def bounds(self):
        return np.int32(0), np.int32(1)

    def starts(self):
        return np.zeros(1, int), np.ones(1)

    def step(self, state, actions, chance):
        return state, jnp.zeros(len(self.agents))

    def label(self, state):
        return {"bad": state == 1}

    def observe(self, state, time):
        return jnp.zeros((len(self.agents), 40))


@pytest.mark.parametrize(
    ("agents", "actions", "arguments", "message"),
    [
        (2, 2, {"settings": {"hidden": [4096] * 8}}, "weights"),
        (2, 2, {"settings": {"envs": 2**16, "rollout": 64, "hidden": [4096]}}, "envs, rollout"),
        (8, 2, {"algo": "iql", "settings": {"replay_size": 1e7}}, "replay_size"),
        (2, 60_000, {"algo": "iql"}, "60000"),
        (2, 100_000, {}, "100,000 actions"),
        (100, 2, {"algo": "joint-ppo", "shield": "joint"}, r"about 10\^30 joint actions"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_made(
    monkeypatch, agents, actions, arguments, message
):
    monkeypatch.setattr(memory, "_memory", lambda: 8 * 2**30)
    with pytest.raises(sw.LimitError, match=message):
        sw.train(Crowd(agents, actions), formula="G !bad", **{"shield": "none"} | arguments)


def test_steps_may_be_written_as_a_power_of_ten(command):
    (run,) = sw.train(**FINISHED["chicken"] | {"steps": 1.28e2}, out="runs/chicken")
    flags = ["train", "chicken", "--shield", "none", "--out", "runs/chicken", "--json"]
    flags += [f"--setting={key}={value}" for key, value in SMALL.items()]
    printed = json.loads(command(*flags, "--steps", "1.28e2")[1])
    assert printed["runs"][0]["steps"] == run.result.steps == 128
    for wrong in ("1.5", "1e400", "nan"):
        status, _, err = command(*flags, "--steps", wrong)
        assert status == 2 and "whole number" in err


def test_a_policy_refuses_other_shapes():
    run = sw.open_run("runs/loaded", task=CONVOY)
    seen, masks = np.zeros((2, 2)), np.ones((2, 2))
    assert run.policy(seen, masks).sum() == pytest.approx(2)
    for wrong in (seen[:, :1], seen[:1], seen[0], seen[None], np.zeros((2, 3)), [[0], [0, 0]]):
        with pytest.raises(sw.InputError, match=r"observations .* \(2, 2\)"):
            run.policy(wrong, masks)
        with pytest.raises(sw.InputError, match="masks"):
            run.policy(seen, wrong)


def test_a_violation_that_a_shield_promised_to_prevent_stops_everything():
    run = sw.open_run("runs/loaded", task=CONVOY)
    experiment, env = run.experiment, run.experiment.shielded.env
    # The shield keeps another formula than this one, which the first step violates.
    broken = ShieldedGame(env.shield, sw.Monitor.from_formula("X hit", labels=["hit"]))
    trainer = Trainer(broken, "ippo", 64, SMALL)
    spoilt = type(experiment)(
        experiment.plan, experiment.task, replace(experiment.shielded, env=broken)
    )
    spoilt_run = TrainedRun(run.result, run.metrics, spoilt, run.weights)
    for work in (
        lambda: trainer.train(0),
        lambda: trainer.evaluate(run.weights, 0),
        lambda: play(spoilt_run, 0, 5),
        spoilt_run.exact,
    ):
        with pytest.raises(sw.ShieldError, match="violated"):
            work()


def test_a_dask_worker_with_another_version_is_reported(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "other/shieldwall-0.0.9.dist-info").mkdir(parents=True)
    metadata = "Metadata-Version: 2.1\nName: shieldwall\nVersion: 0.0.9\n"
    (tmp_path / "other/shieldwall-0.0.9.dist-info/METADATA").write_text(metadata)
    with (
        distributed.LocalCluster(
            n_workers=1,
            host="127.0.0.1",
            processes=True,
            dashboard_address=None,
            local_directory=tmp_path / "dask",
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert list(on_cluster(abs, [[-1]], cluster.scheduler_address)) == [(-1, 1)]
        client.run(exec, f"import sys; sys.path.insert(0, {str(tmp_path / 'other')!r})")
        ((_, answer),) = on_cluster(abs, [[-1]], cluster.scheduler_address)
    assert "another version of shieldwall: 0.0.9" in str(answer)
