"""Each example is run as the script that it is, and its printed outcome is checked."""

import re
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

import shieldwall as sw

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(capsys, monkeypatch):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def numbers(pattern, text):
    return [float(number) for number in re.search(pattern, text).groups()]


def test_a_game_from_scratch(run):
    assert len((EXAMPLES / "bridge.py").read_text().splitlines()) < 60
    printed = run("bridge.py")
    assert numbers(r"none: (\d+) violations", printed)[0] > 100
    violations, interventions = numbers(r"contract: (\d+) violations, (\d+) interventions", printed)
    assert violations == 0 < interventions


def test_frozen_lake_without_a_fall(run):
    printed = run("frozen_lake.py")
    firm, large, small, bounded = (
        list(map(int, found)) for found in re.findall(r"200 episodes, (\d+) goals, (\d+)", printed)
    )
    assert firm == [200, 0] and large[0] > 50 and large[1] == 0 and small == [0, 0]
    assert bounded[0] > 10 and 0 < bounded[1] < 0.25 * 200 + 20


def test_a_team_learns_through_the_wrappers_of_jaxmarl(run):
    # Its first import leaves the process's original streams in place of the captured ones.
    with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
        pytest.importorskip("jaxmarl")
    printed = run("jaxmarl_training.py")
    first, last = map(float, re.findall(r"return (\S+)", printed))
    assert first < -30 and last > -15
    episodes, *wrongs = numbers(r"(\d+) episodes, (\d+) violations, (\d+) interventions", printed)
    assert episodes > 500 and wrongs == [0, 0]


@pytest.mark.slow
def test_the_foraging_package_never_fails_a_load(run):
    printed = run("foraging_package.py")
    assert "The model agreed" in printed
    assert numbers(r"bare: .* (\d+) failed loads", printed)[0] > 0
    steps, food, failed = numbers(r"shielded: (\d+) steps, (\d+) food, (\d+) failed", printed)
    assert (steps, failed) == (100_000, 0) and food > 500


def test_a_mistake_planted_in_the_foraging_model_is_caught():
    example = runpy.run_path(str(EXAMPLES / "foraging_package.py"))

    def mistaken(state, actions):
        """Forgets that a move can be blocked, and leave an agent beside the food."""
        leaving = [
            near and 0 < action < 5 for near, action in zip(state.beside, actions, strict=True)
        ]
        return [
            after
            for after in example["successors"](state, actions)
            if not any(left and near for left, near in zip(leaving, after.beside, strict=True))
        ]

    hooks = {name: example[name] for name in ("project", "labels")}
    result = sw.check_model(example["Foraging"](), example["model"](mistaken), **hooks)
    assert not result and "the model allows" in str(result)


@pytest.mark.slow
def test_torchrl_learns_under_a_contract(run):
    pytest.importorskip("torchrl")
    printed = run("torchrl_ppo.py")
    returns = [float(found) for found in re.findall(r"return (\S+)", printed)]
    assert returns[0] < -2 and returns[-1] > -1.2
    episodes, *wrongs = numbers(r"(\d+) episodes, (\d+) violations, (\d+) interventions", printed)
    assert episodes > 50 and wrongs == [0, 0]


@pytest.mark.slow
def test_rware_never_has_to_cancel_a_shielded_move(run):
    printed = run("rware_package.py")
    assert "The model agreed" in printed and "proved on the model" in printed
    assert numbers(r"bare: .* (\d+) cancelled", printed)[0] > 20
    made, cancelled = numbers(r"shielded: .* (\d+) moves made, (\d+) cancelled", printed)
    assert made > 1000 and cancelled == 0
