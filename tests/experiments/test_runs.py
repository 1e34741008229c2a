import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from small_runs import FLAGS, PARAMETERS, SETTINGS, STEPS, TASK, modified, outcome

import shieldwall as sw
from shieldwall.api.keywords import resolve
from shieldwall.experiments import batches
from shieldwall.experiments.comparison import arms_to_compare
from shieldwall.experiments.folder import RunFolder, find_runs
from shieldwall.experiments.plan import plan_of, request_of
from shieldwall.experiments.schedule import Slot, train_together
from shieldwall.learn.settings import Training
from shieldwall.spec.request import Request
from shieldwall.tasks.chicken.game import Chicken
from shieldwall.tasks.registry import open_task

SAMPLE = Path(__file__).parents[1] / "samples" / "run-v1"


def train(**changes):
    return sw.train(TASK, **{"steps": STEPS, "settings": SETTINGS, **PARAMETERS, **changes})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def runs(folder):
    return train(seeds=2, out=folder)


@pytest.fixture
def copy(runs, folder, tmp_path):
    return shutil.copytree(folder / "seed-0", tmp_path / "copy")


def test_a_run_folder_records_what_ran(runs, folder):
    record = RunFolder(folder / "seed-1").record
    assert (record.seed, record.arm, record.basis) == (1, "contract:formula", "proved")
    assert record.setup.parameters == {"grip": 0.9, "slide": 0.0, "max_steps": 20}
    assert record.setup.settings.items() > SETTINGS.items()
    assert {"shieldwall", "jax", "python"} <= record.versions.keys()
    result, metrics = runs[1].result, runs[1].metrics
    assert result.steps == metrics["steps"][-1] == STEPS
    assert 0 <= result.episodes - metrics["episodes"].sum() <= SETTINGS["envs"]
    assert result.violations == metrics["violations"].sum() == 0


def test_a_seed_gives_the_same_result_alone_and_another_seed_does_not(runs, folder, tmp_path):
    train(first_seed=1, out=tmp_path)
    assert outcome(tmp_path / "seed-1") == outcome(folder / "seed-1")
    assert outcome(folder / "seed-0")[1] != outcome(folder / "seed-1")[1]


def test_an_interrupted_run_resumes_to_the_same_result(runs, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "CHECKPOINT_SECONDS", 0)
    experiment, reported = runs[0].experiment, []

    def interrupt(steps):
        reported.append(steps)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_together([Slot(experiment, 0, tmp_path)], interrupt)
    assert 0 < RunFolder(tmp_path).metrics()["steps"][-1] <= reported[0] < STEPS
    with pytest.raises(sw.InputError, match="has not finished"):
        sw.open_run(tmp_path)
    train_together([Slot(experiment, 0, tmp_path)], reported.append)
    assert len(reported) == 4 and sum(reported[1:]) == STEPS  # it began at the checkpoint
    assert reported[1] == reported[0]
    assert outcome(tmp_path) == outcome(folder / "seed-0")
    assert not (tmp_path / "checkpoint.npz").exists()


def test_finished_runs_are_reused_and_other_settings_are_refused(runs, folder):
    before = modified(folder)
    assert [run.result for run in train(seeds=2, out=folder)] == [run.result for run in runs]
    for change, message in [
        ({"settings": SETTINGS | {"entropy": 0.5}}, "settings.entropy"),
        ({"steps": 64}, "its steps is 40000, not 64"),
        ({"shield": "none"}, "shield"),
        ({"grip": 0.5}, "parameters.grip"),
    ]:
        with pytest.raises(sw.InputError, match=message):
            train(seeds=3, out=folder, **change)
    assert modified(folder) == before


def test_a_run_outlives_its_profile_file(runs, tmp_path):
    profile = tmp_path / "mine.toml"
    profile.write_text('player_0 = "G(!collision)"\n')
    (run,) = train(profile=profile, steps=640, out=tmp_path / "out")
    profile.unlink()
    reopened = sw.open_run(tmp_path / "out")
    assert reopened.experiment.name == "contract:mine"
    seen, masks = np.eye(12)[[2, 2]], [[1, 1], [1, 0]]
    np.testing.assert_array_equal(reopened.policy(seen, masks), run.policy(seen, masks))
    assert reopened.policy(seen, masks)[1].tolist() == [1, 0]


def test_a_setup_holds_the_map_and_not_its_path(tmp_path):
    (tmp_path / "map.txt").write_text(".*.\n#A#\na..\n0.1\n")
    task, options = resolve("pressure-plate", {"layout": tmp_path / "map.txt"})
    plan = plan_of(task, options, Training())
    (tmp_path / "map.txt").unlink()
    again = open_task(plan.setup.task, plan.setup.parameters)
    same = plan_of(again, request_of(plan.setup, plan.limits, tmp_path), Training())
    assert same == plan
    assert len(again.game.agents) == 2


def test_games_of_ones_own_are_told_apart_by_their_rules():
    def setup(skid):
        task = sw.Task(Chicken(skid=skid), formulas={"safe": "G(!crash)"})
        return plan_of(task, Request(shield="none"), Training()).setup

    assert setup(0.1) == setup(0.1) != setup(0.3)


def test_opening_a_run_never_imports_what_it_names(copy, tmp_path):
    code, marker = tmp_path / "own.py", tmp_path / "imported"
    code.write_text(f"open({str(marker)!r}, 'w')\nfrom shieldwall.tasks.icy_crossing import task\n")
    record = json.loads((copy / "run.json").read_text())
    record["setup"]["task"] = f"{code}:task"
    (copy / "run.json").write_text(json.dumps(record))
    with pytest.raises(sw.InputError, match="--task"):
        sw.open_run(copy)
    assert not marker.exists()
    assert sw.open_run(copy, task=open_task(TASK, PARAMETERS)).result.seed == 0


@pytest.mark.parametrize("name", ["run.json", "result.json", "weights.npz", "metrics.csv"])
def test_a_cut_off_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:100])
    with pytest.raises(sw.InputError, match=name):
        sw.open_run(copy)


def test_a_later_format_is_refused(copy):
    record = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(record | {"version": 99}))
    with pytest.raises(sw.InputError, match="Upgrade"):
        sw.open_run(copy)


def test_the_sample_run_still_opens_and_means_the_same():
    (folder,) = find_runs(SAMPLE)
    exact = sw.open_run(SAMPLE).exact()
    assert exact.trained.model_dump() == pytest.approx(folder.exact.trained.model_dump(), abs=1e-4)


def test_train_prints_the_promised_keys(runs, command):
    status, out, _ = command("train", *FLAGS, "--seeds", 2, "--json")
    answer = json.loads(out)
    assert status == 0 and answer["steps_per_second"] > 0
    for printed, run in zip(answer["runs"], runs, strict=True):
        for key in ("steps", "episodes", "violations", "team_return", "success_rate"):
            assert printed[key] == getattr(run.result, key)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo", "ipo"], "'ippo'"),
        (["--setting", "learnin_rate=1"], "'learning_rate'"),
        (["--setting", "discount=high"], "must be a number"),
        (["--setting", "discount"], "KEY=VALUE"),
        (["--steps", "0"], "number of steps"),
        (["--seeds", "0"], "number of seeds"),
        (["--first-seed", "-1"], "first seed"),
        (["--shield", "joint"], "joint-ppo"),
    ],
)
def test_bad_input_leaves_no_folder(command, tmp_path, flags, message):
    status, _, err = command("train", *FLAGS, *flags, "--out", tmp_path / "out")
    assert status == 2 and message in err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_compare_trains_each_arm_as_train_would(runs, folder, command, tmp_path):
    flags = ["compare", *FLAGS, "--profile", tmp_path / "p.toml", "--seeds", 2, "--out", tmp_path]
    (tmp_path / "p.toml").write_text('player_0 = "G(!collision)"\nplayer_1 = "G(!collision)"\n')
    status, out, _ = command(*flags, "--json")
    arms = json.loads(out)["arms"]
    assert status == 0 and list(arms) == ["none", "contract:p"]
    assert all(run["violations"] > 0 for run in arms["none"])
    assert outcome(tmp_path / "contract-p" / "seed-1") == outcome(folder / "seed-1")
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")
    assert f"0 of {sum(run.result.episodes for run in runs):,}" in command(*flags)[1]


def test_compare_reports_an_arm_without_a_shield_and_runs_the_rest(command, tmp_path):
    (tmp_path / "p.toml").write_text('player_0 = "true"\n')
    flags = ["--profile", tmp_path / "p.toml", "--seeds", 1, "--out", tmp_path, "--json"]
    status, out, _ = command("compare", *FLAGS, *flags)
    answer = json.loads(out)
    assert status == 0 and list(answer["arms"]) == ["none"]
    assert "not certified" in answer["no_shield"]["contract:p"]


def test_the_arms_of_pressure_plate():
    task = open_task("pressure-plate", {})
    arms = arms_to_compare(task, Request(profiles=("profile_0001",)))
    plans = [plan_of(task, arm, Training()) for arm in arms]
    assert [plan.arm for plan in plans] == [
        *("none", "local:runner_alone", "local:runner_stays_out", "local:holders_stay"),
        "contract:profile_0001",
    ]
    assert {plan.setup.formula for plan in plans} == {"runner_requires_open_doors"}


def test_a_game_without_profiles_compares_a_risk_bound_against_the_same_opponent():
    plain, shielded = arms_to_compare(open_task("chicken", {}), Request())
    assert (plain.shield, shielded.shield) == ("none", "probabilistic")
    assert (plain.agents, plain.opponent) == (shielded.agents, shielded.opponent)
    assert (shielded.opponent, shielded.bound) == ("dove", 0.02)  # the least risk is 0.00797
