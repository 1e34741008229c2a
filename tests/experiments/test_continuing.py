"""Watching a run, going on from it, and trying its policy on other terms."""

import json
import shutil

import numpy as np
import pytest
from release_samples import FINISHED, FOLDER
from small_runs import FLAGS, PARAMETERS, SETTINGS, STEPS, TASK, modified, outcome

import shieldwall as sw
from shieldwall.experiments import batches, sweeps
from shieldwall.experiments.folder import RunFolder
from shieldwall.limits import DEFAULT_LIMITS


def train(**changes):
    return sw.train(TASK, **{"steps": STEPS, "settings": SETTINGS, **PARAMETERS, **changes})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("first")


@pytest.fixture(scope="module")
def first(folder):
    return train(out=folder)[0]


@pytest.fixture
def copy(first, folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def test_the_metrics_show_the_policy_settling(first):
    entropy = first.metrics["entropy"]
    assert entropy[-1] < entropy[0] <= np.log(2)
    assert first.metrics["value_loss"][-1] < first.metrics["value_loss"][0]
    assert np.isfinite(first.metrics["policy_loss"]).all() and (first.metrics["kl"] > -1e-6).all()


@pytest.mark.slow
def test_tensorboard_reads_each_row_once(first, copy, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    for out in (tmp_path / "new", copy, copy):  # as it trains, and twice for a finished run
        train(out=out, tensorboard=True)
        events = reader.EventAccumulator(str(out / "seed-0"), purge_orphaned_data=False).Reload()
        assert set(events.Tags()["scalars"]) == set(first.metrics) - {"steps"}
        shown = events.Scalars("entropy")
        assert [event.step for event in shown] == first.metrics["steps"].tolist()
        assert [event.value for event in shown] == pytest.approx(first.metrics["entropy"])
    with pytest.raises(sw.InputError, match="--out"):
        train(tensorboard=True)


def test_a_run_starts_from_trained_weights(first, folder, tmp_path):
    frozen = {key: SETTINGS[key] for key in SETTINGS if key != "hidden"} | {"learning_rate": 0}
    (run,) = train(init=folder, steps=64, first_seed=7, settings=frozen, out=tmp_path)
    for name, layers in first.weights.networks.items():
        np.testing.assert_array_equal(run.weights.networks[name][0].weight, layers[0].weight)
    assert run.exact().trained.team_return == pytest.approx(
        first.exact().trained.team_return, abs=0.05
    )
    with pytest.raises(sw.InputError, match="its init is"):
        train(steps=64, first_seed=7, settings=frozen | {"hidden": [8]}, out=tmp_path)


def test_weights_that_do_not_fit_leave_no_folder(first, folder, tmp_path):
    with pytest.raises(sw.InputError, match="--init does not fit"):
        train(init=folder, settings=SETTINGS | {"hidden": [9]}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_tasks_own_parameter_keeps_its_name(tmp_path):
    (tmp_path / "own.py").write_text(
        "def task(init=0, batch=0):\n    raise ValueError(init + batch)"
    )
    with pytest.raises(sw.InputError, match="42"):
        sw.train(f"{tmp_path}/own.py:task", init=40, batch=2)


@pytest.mark.slow
def test_a_finished_run_takes_more_steps(first, folder, copy):
    (run,) = train(steps=2 * STEPS, out=copy)
    assert run.result.steps == run.metrics["steps"][-1] == 2 * STEPS
    assert outcome(copy / "seed-0" / f"after-{STEPS}-steps") == outcome(folder / "seed-0")
    old = run.metrics["steps"] <= STEPS
    assert run.metrics["entropy"][~old].max() < first.metrics["entropy"][0] * 0.9
    assert run.metrics["episodes"][old].sum() == pytest.approx(first.result.episodes, rel=0.03)
    cut_short = run.result.episodes - run.metrics["episodes"].sum()
    assert first.result.episodes - first.metrics["episodes"].sum() <= cut_short <= 8
    before = modified(copy)
    assert train(steps=2 * STEPS, out=copy)[0].result == run.result
    assert modified(copy) == before
    # A seed that is trained in one go has the same rows, so a report takes both.
    both = train(steps=2 * STEPS, seeds=2, out=copy)
    np.testing.assert_array_equal(*(each.metrics["steps"] for each in both))


@pytest.mark.parametrize("checkpoint_seconds", [0, 1e9])
@pytest.mark.slow
def test_the_further_steps_survive_an_interruption(copy, tmp_path, monkeypatch, checkpoint_seconds):
    whole = shutil.copytree(copy, tmp_path / "whole")
    train(steps=2 * STEPS, out=whole)

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batches, "CHECKPOINT_SECONDS", checkpoint_seconds)
        patch.setattr(batches, "write_stored", stop)  # after the new weights, before the result
        train(steps=2 * STEPS, out=copy)
    with pytest.raises(sw.InputError, match="finish that run"):
        train(steps=3 * STEPS, out=copy)
    train(steps=2 * STEPS, out=copy)
    assert outcome(copy / "seed-0") == outcome(whole / "seed-0")


def test_a_released_run_takes_more_steps(tmp_path):
    out = shutil.copytree(FOLDER / "runs" / "chicken", tmp_path / "chicken")
    old = RunFolder(out / "seed-0").result
    (run,) = sw.train(**FINISHED["chicken"] | {"steps": 3 * old.steps}, out=out)
    assert run.result.steps == 3 * old.steps and run.result.violations >= old.violations
    assert np.isnan(run.metrics["entropy"][0]) and run.metrics["entropy"][-1] > 0


def test_a_folder_keeps_the_edition_of_defaults_that_it_began_with(tmp_path):
    old, new = shutil.copytree(FOLDER / "runs" / "chicken", tmp_path / "old"), tmp_path / "new"
    for out in (old, new):
        sw.train(**FINISHED["chicken"], first_seed=1, out=out)
    released = RunFolder(old / "seed-0").record.setup
    shutil.rmtree(old / "seed-0")
    sw.train(**FINISHED["chicken"], first_seed=2, out=old)
    assert RunFolder(old / "seed-2").record.setup == released
    assert (
        RunFolder(new / "seed-1").record.setup.settings["discount"] < released.settings["discount"]
    )


@pytest.mark.parametrize(("edition", "steps", "entropy"), [(1, 100_000, 0.03), (2, 300_000, 0.08)])
def test_a_sweep_may_name_its_edition(edition, steps, entropy, tmp_path):
    five = "{ task = 'pressure-plate', set = { layout = 'linear-5' } }"
    (tmp_path / "a.toml").write_text(f"tasks = [{five}]\nshields = 'none'\ndefaults = {edition}")
    (job,), _ = sweeps.planned(tmp_path / "a.toml", tmp_path / "out", (), 1, DEFAULT_LIMITS)
    assert (job.plan.setup.steps, job.plan.setup.settings["entropy"]) == (steps, entropy)


def test_a_policy_plays_under_another_shield_and_with_other_parameters(first, folder, command):
    before, own = modified(folder), first.exact()
    assert sw.evaluate(first).team_return == first.result.team_return
    bare = sw.evaluate(first, shield="none", exact=True)
    assert bare.arm == "none" and bare.exact.trained == own.unshielded
    flags = "--set", "slide=0.3", "--shield", "none", "--episodes", 4000, "--json"
    (icy,) = json.loads(command("evaluate", folder, *flags)[1])["runs"]
    risk = icy["exact"]["trained"]["violation_probability"]
    assert risk != pytest.approx(own.unshielded.violation_probability)
    assert icy["violation_rate"] == pytest.approx(risk, abs=0.03)
    assert modified(folder) == before


@pytest.mark.slow
def test_the_memory_of_a_shield_that_the_policy_never_had_is_hidden(first):
    options = {"shield": "probabilistic", "agent": "player_0", "bound": 0.05, "opponent": "polite"}
    with pytest.raises(sw.InputError, match="its learning agents are"):
        sw.evaluate(first, slide=0.1, **options)
    alone = train(shield="none", agent="player_0", opponent="polite", steps=64)[0]
    played = sw.evaluate(alone, slide=0.1, episodes=2000, **options)
    assert played.arm.startswith("probabilistic") and played.violation_rate < 0.07


def test_a_task_that_the_policy_does_not_fit_is_refused(first, folder, command):
    with pytest.raises(sw.InputError, match="its features are 12"):
        sw.evaluate(first, on="chicken", shield="none", formula="true")
    status, _, err = command("train", *FLAGS, "--init", folder / "nowhere")
    assert status == 2 and "no folder" in err


@pytest.mark.slow
def test_a_run_from_a_trained_one_succeeds_at_once(tmp_path):
    sw.train("pressure-plate", steps=20_000, out=tmp_path)
    (anew,), (started,) = (
        sw.train("pressure-plate", steps=512, first_seed=1, init=init) for init in (None, tmp_path)
    )
    assert anew.result.success_rate < 0.5 and started.result.success_rate > 0.8
