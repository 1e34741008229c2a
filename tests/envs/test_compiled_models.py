"""`check_model` and `shield_env` with models that are compiled, or read only observations."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import ferry
import jax.numpy as jnp
import numpy as np
import pytest
import ring
from pettingzoo.test import parallel_api_test
from real_ring import SENSORS, STATE, RealRing, episodes_with_a_hit, hits

import shieldwall as sw

HOOKS = {"project": ferry.project, "labels": ferry.real_labels}


def same(agent, observation):
    return observation


class Ferry(sw.Game):
    """`ferry.game()` in JAX. Chance says whose move succeeds."""

    agents, action_counts, max_steps = tuple(ferry.AGENTS), (2, 3), 20

    def __init__(self, **changes):
        vars(self).update(changes)

    def bounds(self):
        return np.zeros(2, int), np.full(2, ferry.END)

    def starts(self):
        return np.array([[0, 0], [1, 0]]), np.ones(2)

    def chances(self):
        return np.array(list(product([0, 1], repeat=2)))

    def chance_weights(self, state, actions):
        return jnp.array([1, 3, 3, 9])

    def step(self, state, actions, lucky):
        moved = state + (actions == ferry.GO) * lucky - (actions == ferry.REVERSE)
        return jnp.maximum(moved, 0), jnp.zeros(2)

    def finished(self, state):
        return state >= ferry.END

    def terminal(self, state):
        return (state >= ferry.END).all()

    def label(self, state):
        return {"sunk": (state == ferry.FERRY).all()}

    def observe(self, state, time):
        return jnp.stack([state, state]).astype(jnp.float32)


class Unlisted(Ferry):
    """A move fails on one number in a million, which only the circuit can find."""

    def chance_count(self):
        return 10**12

    def chance_bounds(self):
        return np.zeros(2, int), np.full(2, 10**6 - 1)

    def step(self, state, actions, numbers):
        return Ferry.step(self, state, actions, numbers != 271_828)


@pytest.mark.parametrize("kind", [Ferry, Unlisted])
def test_a_true_compiled_model_passes(kind):
    result = sw.check_model(ferry.RealFerry(), kind(), **HOOKS, observe=same, steps=500)
    assert (bool(result), result.steps, result.coverage) == (True, 500, None)


class Masked(ferry.RealFerry):
    def reset(self, seed=None, options=None):
        seen, _ = super().reset(seed)
        return seen, {"cart": {}, "truck": {"action_mask": [1, 1, 0]}}


@pytest.mark.parametrize(
    ("real", "model", "message"),
    [
        (ferry.RealFerry(stride=2), Ferry(), "the model allows"),
        (ferry.RealFerry(stride=2), Unlisted(), "which no outcome of chance gives"),
        (ferry.RealFerry(slip=0.8), Ferry(), "the model's probability is"),
        (Masked(), Ferry(), "truck may take [0, 1] in the environment, but [0, 1, 2] in"),
        (None, Unlisted(possible_chance=lambda s, a, n: (n < 1000).all()), "no outcome of"),
        (None, Ferry(starts=lambda: (np.zeros((1, 2), int), np.ones(1))), "allows [0, 0]"),
        (None, Ferry(possible_start=lambda s: s[0] == 0), "possible_start is false"),
        (None, Ferry(bounds=lambda: (np.zeros(2, int), np.full(2, 2))), "outside the model's"),
        (None, Ferry(label=lambda s: {"sunk": s[0] > 9}), "sunk is True in the environment"),
        (None, Ferry(terminal=lambda s: (s == 2).all()), "the model ends at [2, 2]"),
        (None, Ferry(finished=lambda s: s > 9), "has left, but still has a choice"),
        (None, Ferry(finished=lambda s: s >= 2), "has finished in the model, but still plays"),
        (None, Ferry(observe=lambda s, t: jnp.stack([s, s % 2])), "of truck's observation is 2.0"),
        (None, ferry.game(observe=lambda s: [s, s[::-1]]), "feature 0 of truck's observation"),
    ],
)
def test_each_kind_of_mistake_is_found(real, model, message):
    result = sw.check_model(real or ferry.RealFerry(), model, **HOOKS, observe=same, steps=5000)
    assert not result and message in str(result)


@pytest.mark.parametrize(
    ("model", "hooks", "message"),
    [
        (Ferry(), {"project": lambda env: [0]}, "states are 2 integers"),
        (Ferry(), {"project": lambda env: [0.5, 0]}, "made of integers"),
        (Ferry(), {"observe": True}, "observe= must be a function"),
        (Ferry(), {"observe": lambda agent, seen: [0, 0, 0]}, "has the shape"),
        (Unlisted(chance_bounds=lambda: None), {}, "Describe them with chance_bounds"),
    ],
)
def test_what_cannot_be_compared_is_refused(model, hooks, message):
    with pytest.raises(sw.InputError, match=message):
        sw.check_model(ferry.RealFerry(), model, **HOOKS | hooks)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, large = tmp_path_factory.mktemp("shields"), ring.Ring(3)
    large.rough_states = 10**12  # so that it is not listed
    options = {
        "table": {"shield": "joint"},
        "views": {"views": True},
        "observations": {"sees": "own"},
        "rules": {"masks": lambda seen, agent: jnp.array([True, seen[0] > 1])},
    }
    for layout, given in options.items():
        sw.certify(ring.ring(game=large if layout == "rules" else None), **given).save(
            folder / f"{layout}.npz"
        )
        assert sw.load_shield(folder / f"{layout}.npz").claim["layout"] == layout
    return {layout: folder / f"{layout}.npz" for layout in options}


def hooks_for(layout):
    return STATE if layout in ("table", "views") else SENSORS


def test_the_ring_is_true_to_its_model_and_collides():
    assert sw.check_model(RealRing(), ring.ring(), labels=hits, **STATE, **SENSORS, steps=300)
    assert episodes_with_a_hit(real := RealRing(), real) > 10


@pytest.mark.parametrize("layout", ["table", "views", "observations", "rules"])
def test_every_layout_shields_an_outside_environment(files, layout):
    env = sw.shield_env(real := RealRing(), files[layout], labels=hits, **hooks_for(layout))
    assert episodes_with_a_hit(env, real) == env.violations == 0 < env.interventions
    assert env.episodes == 40
    parallel_api_test(env, 50)

    env = sw.shield_env(real := RealRing(3), files[layout], labels=hits, **hooks_for(layout))
    with pytest.raises(sw.ShieldError):
        episodes_with_a_hit(env, real)


def test_own_observations_need_no_hook_at_all():
    """Agents leave one at a time here."""
    env = sw.shield_env(real := ferry.RealFerry(), sw.certify(ferry.task(), sees="own"))
    for _ in ferry.play(env, 50, lambda agent: ferry.GO):
        assert not ferry.real_labels(real)["sunk"]
    assert env.interventions > 0 and real.places == {"cart": ferry.END, "truck": ferry.END}


def test_a_rule_that_relies_on_legal_actions_is_given_the_environments():
    def legal(state):
        return jnp.array([[True] * 3, [True, False, True]])

    def everything(seen, agent):
        return jnp.ones(3, bool)

    shield = sw.certify(
        Ferry(legal=legal, rough_states=10**12), formula="G !sunk", masks=everything
    )
    with pytest.raises(sw.InputError, match="gave cart no action_mask"):
        sw.shield_env(ferry.RealFerry(), shield).reset()

    class Barred(ferry.RealFerry):
        def observe(self):
            masks = {"cart": [1, 1], "truck": [1, 0, 1]}
            seen = super().observe()
            return {a: {"observation": seen[a], "action_mask": masks[a]} for a in seen}

    env = sw.shield_env(real := Barred(), shield)
    for _ in ferry.play(env, 3, lambda agent: ferry.GO):
        assert real.places["truck"] == 0


@pytest.mark.parametrize(
    ("layout", "hooks", "message"),
    [
        ("rules", STATE, "Omit project="),
        ("rules", {}, "should be 1 numbers in a row"),
        ("rules", SENSORS | {"labels": 3}, "labels= must be a function"),
        ("views", {"labels": hits}, "it needs project="),
        ("views", STATE | SENSORS | {"labels": hits}, "and no observe="),
        ("views", STATE, "labels= must be a function"),
        ("views", STATE | {"labels": lambda env: {"r0_hitt"}}, "Give a dict"),
        ("views", STATE | {"labels": lambda env: {"r0_hit": False}}, "lacks the label"),
    ],
)
def test_hooks_that_do_not_suit_the_shield_are_named(files, layout, hooks, message):
    with pytest.raises(sw.InputError, match=message):
        sw.shield_env(RealRing(), files[layout], **hooks).reset()


WITHOUT_JAX = """
import sys
import shieldwall as sw
from real_ring import *
for file, hooks in zip(sys.argv[1:], [STATE, STATE, SENSORS, SENSORS]):
    env = sw.shield_env(real := RealRing(), file, labels=hits, **hooks)
    assert episodes_with_a_hit(env, real, 2) == 0
assert "jax" not in sys.modules
"""


def test_shield_env_on_a_file_does_not_import_jax(files):
    command = [sys.executable, "-c", WITHOUT_JAX, *map(str, files.values())]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
