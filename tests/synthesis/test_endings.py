"""An episode's end excuses what is pending, unless the ending is strict."""

import itertools
import json
from collections import Counter
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from goal_games import Maze, allowed_by, ledge

import shieldwall as sw
from shieldwall.experiments.comparison import arms_to_compare
from shieldwall.logic.ending import ENDED, excusable, under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.request import Request

DEADLINES = ("G(rung -> F[0:2] !rung)", "F[0:3] rung & G !bad", "G(bad -> X rung)")


@pytest.mark.parametrize(
    "formula",
    [
        "G !a",
        "G(a -> X a)",
        "G(a -> X !a)",
        "F[0:40] a",
        "G(a -> F[1:5] b) & G(c -> X[2] !b)",
        "(a W (b & X c)) | G[2:4] d",
        "G((a xor b) -> X(c R (d | X a)))",
    ],
)
def test_a_strict_monitor_repeats_the_last_step(formula):
    plain = Monitor.from_formula(formula)
    strict, differs = under("strict", plain), False
    for state, truth in itertools.product(
        range(plain.states), np.ndindex(*[2] * len(plain.labels))
    ):
        step, last = set(itertools.compress(plain.labels, truth)), state
        for _ in range(2 * plain.states):
            last = plain.step(last, step)
        assert strict.step(state, step) == plain.step(state, step)
        assert (strict.step(state, step | {ENDED}) == REJECT) == (last == REJECT)
        differs |= last == REJECT != plain.step(state, step)
    assert excusable(plain) == differs and not excusable(strict)


@pytest.mark.parametrize("options", [{"shield": "joint"}, {"shield": "contract"}, {"sees": "own"}])
def test_warnings_refusals_and_checks_equal_brute_force(options, tmp_path):
    met, file = Counter(), tmp_path / "shield.npz"
    for seed in range(24 if "sees" in options else 36):
        maze, monitor = Maze(seed), Monitor.from_formula(DEADLINES[seed % 3])
        if not (plain := sw.certify(maze.game, formula=monitor.formula, **options)):
            continue
        choices, starts = maze.product(monitor)
        pending = {node for node in choices if maze.pending(monitor, node)}
        leans = any("leans on" in warning for warning in plain.warnings)
        if "sees" not in options:
            assert leans == bool(pending & maze.product(monitor, allowed_by(plain, file))[0].keys())
        plain.save(file)
        if "sees" not in options or seed < 6:
            assert sw.check_shield(file, task=maze.game, ending="strict").valid != leans
        strict = sw.certify(maze.game, formula=monitor.formula, ending="strict", **options)
        assert strict.certified == all(s in maze.kept(choices, barred=pending) for s in starts)
        assert not any("leans on" in warning for warning in strict.warnings)
        if strict and "sees" not in options:
            assert not pending & maze.product(monitor, allowed_by(strict, file))[0].keys()
        met[leans, strict.certified] += 1
    assert met[True, True] and met[False, True]


@pytest.mark.parametrize(
    "options",
    [
        {"shield": "local"},
        {"shield": "joint"},
        {},
        {"sees": "own"},
        {"masks": lambda seen, agent: [False, False, True]},
        {"shield": "probabilistic", "agent": "walker", "bound": 0.1},
    ],
)
def test_a_deadline_is_not_met_by_falling(options, tmp_path):
    game, file = ledge(), tmp_path / "shield.npz"
    lenient = sw.certify(game, formula="F[0:2] goal", **options)
    assert (
        lenient and "leans on" in lenient.warnings[-1] and lenient.warnings[-1].endswith("0 -> 9")
    )
    lenient.save(file)
    assert SavedShield.load(file).ending == "excuse" and sw.check_shield(file, task=game).valid
    assert not sw.check_shield(file, task=game, ending="strict").valid
    assert not sw.certify(game, formula="F[0:2] goal", ending="strict", **options)
    if "masks" not in options:
        sw.certify(game, formula="F[0:3] goal", ending="strict", **options).save(file)
        assert "excuses nothing" in sw.check_shield(file, task=game).reason


def test_risk_follows_the_ending(command):
    assert sw.risk(sw.Task(ledge()), formula="F[0:2] goal").upper == 0
    output = command(
        "risk", "goal_games:ledge", "--formula", "F[0:2] goal", "--ending", "strict", "--json"
    )[1]
    assert json.loads(output)["lower"] == 1
    with pytest.raises(sw.InputError, match="ending"):
        sw.risk(sw.Task(ledge()), formula="G !hole", ending="strikt")


class Ramp(sw.Game):
    """Each step moves on. The second action jumps off, which ends the episode."""

    agents, action_counts, max_steps = ("walker",), (2,), 9

    def bounds(self):
        return np.zeros(2, np.int32), np.array([2, 1], np.int32)

    def starts(self):
        return np.zeros((1, 2), np.int32), np.ones(1)

    def step(self, state, actions, chance):
        return jnp.stack([jnp.minimum(state[0] + 1 - actions[0], 2), actions[0]]), jnp.zeros(1)

    def terminal(self, state):
        return (state[0] == 2) | (state[1] == 1)

    def label(self, state):
        return {"goal": state[0] == 2, "fallen": state[1] == 1}

    def observe(self, state, time):
        return state[None].astype(jnp.float32)


@pytest.mark.parametrize(
    "options", [{"views": True}, {"masks": lambda seen, agent: jnp.ones(2, bool), "max_states": 2}]
)
def test_a_proof_from_the_step_follows_the_ending(options, tmp_path):
    game, file = Ramp(), tmp_path / "shield.npz"
    lenient = sw.certify(game, formula="F[0:3] goal", **options)
    assert lenient and "leans on" in lenient.warnings[-1]
    lenient.save(file)
    assert not sw.check_shield(file, task=game, ending="strict").valid
    assert not sw.certify(game, formula="F[0:3] goal", ending="strict", **options)
    sw.certify(game, formula="F[0:3](goal | fallen)", ending="strict", **options).save(file)
    assert "excuses nothing" in sw.check_shield(file, task=game).reason


def test_violations_are_counted_under_the_ending(tmp_path):
    for ending, violations in ("excuse", 0), ("strict", 1):
        env = sw.parallel_env(ledge(), shield=None, formula="F[0:3] goal", ending=ending)
        env.reset(seed=0)
        assert env.step({"walker": 2})[4]["walker"]["violation"] == violations
    arms = arms_to_compare(sw.Task(ledge()), Request(formula="F[0:3] goal", ending="strict"))
    assert [arm.ending for arm in arms] == ["strict", "strict"]


def test_a_saved_strict_shield_says_so():
    path = Path(__file__).parents[1] / "samples" / "strict-shield-v2.npz"
    assert (SavedShield.load(path).ending, SavedShield.load(path).version) == ("strict", 2)
    assert sw.check_shield(path, task=ledge()).valid
    env = sw.parallel_env(ledge(), load=path)
    assert env.reset(seed=0)[0]["walker"]["action_mask"].tolist() == [0, 1, 0]
