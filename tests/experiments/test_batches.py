"""Runs that train as one program, against the same runs trained alone."""

import json

import numpy as np
import pytest
from small_runs import PARAMETERS, SETTINGS, STEPS, TASK, outcome

import shieldwall as sw
from shieldwall.experiments import batches, schedule, sweeps
from shieldwall.experiments.folder import RunFolder, find_runs
from shieldwall.experiments.schedule import Slot, train_together
from shieldwall.limits import DEFAULT_LIMITS

SEEDS = 3


def train(**changes):
    usual = {"shield": "none", "steps": STEPS, "seeds": SEEDS, "settings": SETTINGS}
    return sw.train(TASK, **usual | PARAMETERS | changes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("batch")


@pytest.fixture(scope="module")
def batch(folder):
    return train(batch=True, out=folder)


@pytest.fixture
def sizes(monkeypatch):
    """The size of each batch that is trained."""
    seen, finish = [], batches._Batch.finish

    def counted(self, *arguments):
        seen.append(len(self.members))
        finish(self, *arguments)

    monkeypatch.setattr(batches._Batch, "finish", counted)
    return seen


def assert_alike(ours, theirs):
    """Rounding differs, which has not yet changed a drawn action in the first rows."""
    for name, column in theirs.items():
        np.testing.assert_allclose(ours[name][:5], column[:5], rtol=1e-3, atol=1e-5, err_msg=name)


def test_each_seed_of_a_batch_gets_its_own_counts(batch, sizes):
    alone = train()
    assert sizes == [1] * SEEDS
    assert len({run.result.violations for run in batch}) == SEEDS
    for ours, theirs in zip(batch, alone, strict=True):
        assert_alike(ours.metrics, theirs.metrics)
        assert ours.result.seed == theirs.result.seed
        assert ours.result.violations == ours.metrics["violations"].sum() > 0
        assert ours.result.team_return == pytest.approx(theirs.result.team_return, abs=0.5)


def interrupted(experiment, seeds, out, chunks):
    left = iter(range(chunks - 1))

    def advance(steps):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_together([Slot(experiment, seed, out / f"seed-{seed}") for seed in seeds], advance)


def test_an_interrupted_batch_resumes_to_the_same_results(batch, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "CHECKPOINT_SECONDS", 0)
    interrupted(batch[0].experiment, range(SEEDS), tmp_path, chunks=1)
    assert len(list(tmp_path.glob("*/checkpoint.npz"))) == SEEDS
    train(batch=True, out=tmp_path)
    for seed in range(SEEDS):
        assert outcome(tmp_path / f"seed-{seed}") == outcome(folder / f"seed-{seed}")


def test_runs_at_different_stages_all_finish(batch, tmp_path, monkeypatch, sizes):
    monkeypatch.setattr(batches, "CHECKPOINT_SECONDS", 0)
    interrupted(batch[0].experiment, [1], tmp_path, chunks=2)
    runs = train(batch=True, seeds=SEEDS + 1, out=tmp_path)
    assert sorted(sizes) == [1, 1, SEEDS]
    for ours, theirs in zip(runs, batch, strict=False):
        assert_alike(ours.metrics, theirs.metrics)
        assert ours.result.steps == STEPS
        assert ours.result.violations == ours.metrics["violations"].sum()


def test_a_batch_is_cut_to_fit_the_memory(batch, monkeypatch, sizes):
    monkeypatch.setattr("shieldwall.learn.memory._MAX_RUNS", 4)
    assert len(train(batch=True, seeds=6, steps=64)) == 6
    assert sizes == [3, 3]


def test_an_accelerator_batches_unasked(batch, monkeypatch, sizes):
    monkeypatch.setattr("shieldwall.experiments.plan.jax.default_backend", lambda: "gpu")
    train(steps=64)
    train(steps=64, batch=False)
    assert sizes == [SEEDS, 1, 1, 1]


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs a batched sweep over three values of a setting, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    monkeypatch.setattr(sweeps, "use_one_thread", lambda: None)
    monkeypatch.setattr(
        sweeps,
        "in_processes",
        lambda work, groups, *_: ((unit, work(unit)) for group in groups for unit in group),
    )

    def run(varied):
        settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in SETTINGS.items())
        (tmp_path / "sweep.toml").write_text(
            f'tasks = {{ task = "{TASK}", set = {{ slide = 0.0 }} }}\nshields = "none"\n'
            f"steps = {STEPS}\n[settings]\n{settings}[vary]\n{varied}\n"
        )
        jobs, out = sweeps.planned(tmp_path / "sweep.toml", tmp_path / "out", (), 9, DEFAULT_LIMITS)
        return sweeps.run_sweep(jobs, out, batch=True)

    return run


@pytest.mark.slow
def test_cells_of_one_shape_share_a_batch_and_keep_their_settings(sweep, sizes, tmp_path):
    assert sweep("learning_rate = [0, 1e-3, 1e-2]").ran == 3 and sizes == [3]
    for run in find_runs(tmp_path / "out"):
        (alone,) = train(seeds=1, settings=run.record.setup.settings)
        assert_alike(run.metrics(), alone.metrics)


@pytest.mark.slow
def test_a_cell_that_diverges_stops_no_other(sweep, tmp_path, monkeypatch):
    advance = batches.Trainer.advance

    def fragile(self, state, updates=None):
        if np.any(np.asarray(self._traced.entropy) == 1):
            raise sw.InputError("Training diverged")
        return advance(self, state, updates)

    monkeypatch.setattr(batches.Trainer, "advance", fragile)
    result = sweep("entropy = [0.0, 1.0, 0.1]")
    (failure,) = result.failures
    assert result.ran == 2 and "diverged" in failure.error
    assert RunFolder(result.out / failure.name / "seed-0").record.setup.settings["entropy"] == 1


def test_threads_train_on_devices_of_their_own_to_the_same_result(tmp_path, monkeypatch):
    train(seeds=1, first_seed=1, steps=640, out=tmp_path / "alone")
    devices, advance = set(), batches.Trainer.advance

    def watched(self, state, updates=None):
        state, metrics = advance(self, state, updates)
        devices.update(state.update.devices() if len(metrics.steps) else ())
        return state, metrics

    monkeypatch.setenv("PJRT_NPROC", "1")
    monkeypatch.setattr(schedule, "core_count", lambda: 2)
    monkeypatch.setattr(batches.Trainer, "advance", watched)
    train(seeds=2, steps=640, batch=False, out=tmp_path / "both")
    assert len(devices) == 2
    assert outcome(tmp_path / "both" / "seed-1") == outcome(tmp_path / "alone" / "seed-1")
