import json
from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageSequence

from shieldwall.api.training import train
from shieldwall.experiments.animation import write_gif
from shieldwall.experiments.replay import Frame, play
from shieldwall.play.build import shielded_task
from shieldwall.spec.request import Request
from shieldwall.tasks.registry import load_task


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def run(folder):
    return train("railway", steps=512, settings={"hidden": [4], "epochs": 1}, out=folder)[0]


def pictures(path):
    with Image.open(path) as gif:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def test_frames_show_the_masks_that_the_team_obeyed(run):
    *steps, last = play(run, seed=0, steps=100)
    assert [frame.time for frame in (*steps, last)] == list(range(len(steps) + 1))
    assert steps[1].allowed.tolist() == [[True] * 5, [True, False, False, False, True]]
    assert all(frame.allowed[[0, 1], frame.executed].all() for frame in steps)
    assert last.memory == ("monitor 0", "monitor 0") and last.monitor == 0
    assert run.experiment.task.game.success(last.state)
    assert last.team_return == pytest.approx(9 - 0.01 * last.time, abs=1e-5)


def test_the_command_writes_a_frame_for_each_state(run, folder, command):
    status, out, _ = command("replay", folder, "--steps", 4, "--json")
    result = json.loads(out)
    assert (status, result["steps"], result["violated"]) == (0, 4, False)
    assert len(pictures(folder / "seed-0" / "replay.gif")) == 5


def test_bad_input(tmp_path, command):
    status, _, error = command("replay", tmp_path)
    assert status == 2 and "There is no run" in error
    status, _, error = command("replay", tmp_path, "--out", tmp_path / "run.json")
    assert status == 2 and "end the name in .gif" in error


def always(name, options, policy, *, central=False):
    """A stand-in for a run whose team has learned the one distribution `policy`."""
    trainer = SimpleNamespace(
        central=central, blank_memory=None, inputs=lambda *_: (), act=lambda *_: (policy, None)
    )
    experiment = SimpleNamespace(trainer=trainer, shielded=shielded_task(load_task(name), options))
    return SimpleNamespace(experiment=experiment, weights=namedtuple("Weights", "profile")(0))


def test_a_central_team_without_a_shield_shows_its_violation():
    both_forward = np.eye(25, dtype=np.float32)[12]
    frames = play(always("railway", Request(shield="none"), both_forward, central=True), 0, 6)
    assert frames[0].executed.tolist() == [2, 2]
    assert [frame.monitor is None for frame in frames] == [False] * 5 + [True] * 2


def test_a_probabilistic_shield_shows_its_budget():
    options = Request(shield="probabilistic", agents=("player_0",), opponent="dove", bound=0.1)
    frames = play(always("chicken", options, np.full((2, 2), 0.5, np.float32)), 0, 1)
    assert frames[0].memory == ("monitor 0, budget 0.1", "")


def test_every_fact_of_a_frame_changes_its_picture(tmp_path):
    """Here for a game that has only a text picture, and no names for its actions."""
    game = SimpleNamespace(
        agents=("a",),
        action_counts=(10,),
        action_names=(),
        draw_image=lambda _: None,
        draw_text=str,
    )
    every = np.ones((1, 10), bool)
    base = Frame(0, "here", 0.0, 0, ("monitor 0",), every, every, np.array([0]))
    changes = {
        "state": "there\n" + "x" * 100,
        "monitor": None,
        "memory": ("monitor 1",),
        "allowed": np.arange(10)[None] < 9,
        "executed": np.array([1]),
    }
    frames = [base, *(replace(base, **{name: value}) for name, value in changes.items())]
    write_gif(tmp_path / "out.gif", "title", game, frames)
    assert len({picture.tobytes() for picture in pictures(tmp_path / "out.gif")}) == len(frames)
