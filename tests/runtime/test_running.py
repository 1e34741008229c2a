import subprocess
import sys
from pathlib import Path

import ferry
import numpy as np
import pytest

import shieldwall as sw
from shieldwall.runtime.named import holds_model
from shieldwall.runtime.saved import SavedShield

SAMPLE = Path(__file__).parents[1] / "samples" / "ferry-shield.npz"

DEPLOYED = """
import sys
import shieldwall as sw

shield = sw.load_shield(sys.argv[1], seed=0)
shield.reset((1, 0))
shield.act({"cart": 0, "truck": 1})
shield.advance((1, 1))
print(shield.masks()["truck"].tolist(), shield.act({"cart": 0, "truck": 1})["truck"] != 1)
print(sorted({"jax", "jaxlib", "numba", "scipy", "pettingzoo", "oxidd", "lark"} & set(sys.modules)))
"""


def test_a_stored_sample_is_stepped_with_numpy_alone():
    printed = subprocess.check_output([sys.executable, "-c", DEPLOYED, SAMPLE], text=True)
    assert printed.splitlines() == ["[1, 0, 1] True", "[]"]


def test_an_environment_is_shielded_from_a_file_without_jax():
    code = (
        "import sys, ferry, shieldwall as sw\n"
        "env = sw.shield_env(ferry.RealFerry(), sys.argv[1], project=ferry.project,"
        " labels=ferry.real_labels)\n"
        "list(ferry.play(env, 3, lambda agent: 1))\n"
        "print(env.episodes, {'jax', 'numba'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, SAMPLE]
    assert subprocess.check_output(command, cwd=SAMPLE.parents[1], text=True) == "3 set()\n"


@pytest.mark.parametrize("kind", ["contract", "joint"])
def test_numpy_and_compiled_shields_give_the_same_masks(kind, tmp_path):
    task = ferry.task()
    sw.certify(task, shield=kind).save(tmp_path / "shield.npz")
    shield, env = sw.load_shield(tmp_path / "shield.npz"), sw.parallel_env(task, shield=kind)
    rng = np.random.default_rng(0)
    for episode in range(30):
        seen, _ = env.reset(seed=episode)
        shield.reset(tuple(seen["cart"]["observation"]))
        while env.agents:
            assert np.array_equal(shield.joint_mask(), env.joint_mask())
            for agent in env.agents:
                assert np.array_equal(shield.masks()[agent], seen[agent]["action_mask"])
            seen, *_ = env.step(shield.act({a: rng.integers(n) for a, n in ferry.AGENTS.items()}))
            shield.advance(tuple(next(iter(seen.values()))["observation"]))
    assert shield.interventions > 0 and (env.interventions, env.violations) == (0, 0)


def test_a_compiled_game_is_stepped_by_its_own_states(tmp_path):
    sw.certify("pressure-plate").save(tmp_path / "shield.npz")
    shield, env = sw.load_shield(tmp_path / "shield.npz"), sw.parallel_env("pressure-plate")
    rng = np.random.default_rng(0)
    for episode in range(10):
        seen, _ = env.reset(seed=episode)
        shield.reset(env.game_state())
        while env.agents:
            assert all(np.array_equal(m, seen[a]["action_mask"]) for a, m in shield.masks().items())
            seen, *_ = env.step(shield.act({agent: rng.integers(5) for agent in env.agents}))
            shield.advance(env.game_state())
    with pytest.raises(sw.ShieldError, match="outside what the shield covers"):
        shield.reset([9] * 12)
    with pytest.raises(sw.InputError, match=r"has 2\. Give the game's whole state"):
        shield.reset([0, 0])
    with pytest.raises(sw.InputError, match="made of integers"):
        shield.reset("start")


def test_calls_out_of_order_are_refused():
    shield, stay = sw.load_shield(SAMPLE), {"cart": 0, "truck": 0}
    with pytest.raises(sw.InputError, match=r"reset\(state\)"):
        shield.masks()
    shield.reset((0, 0))
    with pytest.raises(sw.InputError, match=r"act\(actions\) before"):
        shield.advance((0, 0))
    shield.act(stay)
    with pytest.raises(sw.InputError, match="already called"):
        shield.act(stay)
    with pytest.raises(sw.ShieldError, match="did not foresee"):
        shield.advance((1, 0))
    with pytest.raises(sw.InputError, match=r"reset\(state\)"):
        shield.act(stay)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("masks", np.zeros_like),
        ("masks", lambda masks: masks[:, :1]),
        ("model/choice", lambda choice: choice + 1),
        ("model/successor", lambda successor: successor + 99),
        ("model/names", lambda text: text[:-9]),
        ("model/label_names", lambda text: text[:-1]),
        ("model/edge_start", lambda starts: starts[:3]),
    ],
)
def test_a_damaged_file_is_reported(name, damage, tmp_path):
    saved = SavedShield.load(SAMPLE)
    SavedShield(saved.claim, {**saved.arrays, name: damage(saved.arrays[name])}).save(
        tmp_path / "s"
    )
    with pytest.raises(sw.InputError, match="damaged"):
        sw.load_shield(tmp_path / "s")


def test_a_file_cannot_name_code(tmp_path):
    saved = SavedShield.load(SAMPLE)
    SavedShield({**saved.claim, "layout": "os"}, saved.arrays).save(tmp_path / "s")
    with pytest.raises(sw.InputError, match="layout 'os', which this release lacks"):
        sw.load_shield(tmp_path / "s")


def test_a_file_is_tied_to_the_names_and_steps_of_its_model():
    saved = SavedShield.load(SAMPLE)
    assert holds_model(saved, ferry.game().graph)
    assert not holds_model(saved, ferry.game(starts=[(0, 0)]).graph)
