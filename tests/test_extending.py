"""A new backend or option reaches every command without a change to any of them."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import shieldwall as sw
from shieldwall.runtime.layouts import LAYOUTS
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.request import DEFAULTS, OPTIONS
from shieldwall.synthesis.backends import BACKENDS

SOURCE = Path(__file__).with_name("toy_backend.py")
TOY = f"{SOURCE}:task"


@pytest.fixture(autouse=True)
def unregistered():
    yield
    BACKENDS.pop("bans", None), LAYOUTS.pop("bans", None)


def test_the_toy_is_short():
    assert len(SOURCE.read_text().splitlines()) < 60


def test_certify_and_check(command, tmp_path):
    path = tmp_path / "bans.npz"
    assert command("certify", TOY, "--shield", "bans", "--out", path)[0] == 0
    saved = SavedShield.load(path)
    assert saved.arrays["masks"].tolist() == [[True, True], [True, False]]
    assert command("check", path, "--task", TOY)[0] == 0
    SavedShield(saved.claim, {"masks": np.ones((2, 2), bool)}).save(path)
    assert command("check", path, "--task", TOY)[0] == 1
    with pytest.raises(sw.InputError, match="--bound does not apply to --shield bans"):
        sw.certify(TOY, shield="bans", bound=0.1)


def test_parallel_env_and_train():
    env = sw.parallel_env(TOY, shield="bans")
    observations, _ = env.reset(seed=0)
    assert observations["b"]["action_mask"].tolist() == [1, 0]
    assert env.step({"a": 1, "b": 1})[4]["b"]["action"] == 0
    (run,) = sw.train(TOY, shield="bans", steps=512)
    assert run.result.violations == 0 < run.result.episodes


def test_a_sweep(tmp_path):
    file = tmp_path / "sweep.toml"
    file.write_text(f"tasks = '{TOY}'\nshields = 'bans'\nsteps = 512\n")
    assert sw.sweep(file, out=tmp_path / "runs", task=TOY, workers=1).ran == 1
    assert sw.open_run(tmp_path / "runs", task=TOY).result.violations == 0


@pytest.mark.parametrize("name", ["certify", "train", "compare", "parallel_env", "jax_env"])
def test_an_editor_can_complete_every_option(name):
    parameters = inspect.signature(getattr(sw, name)).parameters
    for field, option in OPTIONS.items():
        assert parameters[option.keyword or field].default in (None, DEFAULTS[field])
