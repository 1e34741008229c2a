"""Finding a rule for a game that is too large to list, and checking it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rule_games import lane, vault

import shieldwall as sw
from shieldwall.check.saved import check_saved
from shieldwall.runtime.rule import Rule
from shieldwall.runtime.saved import SavedShield

SAMPLE = Path(__file__).parents[1] / "samples" / "rules-shield-v1.npz"


def test_the_rule_is_the_loosest_and_reads_no_clock():
    certificate = sw.certify(lane(), sees="own")
    assert certificate.basis == "proved"
    assert certificate.details["rule"] == ["every agent:", "  never go if gap <= 1"]


def test_the_prover_finds_what_play_does_not():
    def danger(dials, action):
        return (action == 1) & (dials == jnp.array([917, 358, 642])).all()

    certificate = sw.certify(vault(danger), sees="own")
    assert certificate.certified and certificate.details["allowed_in_play"] > 0.99


@pytest.mark.slow
def test_no_action_need_always_be_safe():
    certificate = sw.certify(vault(lambda dials, action: action == (dials[1] >= 4)), sees="own")
    assert certificate.details["rule"][1:] == [
        "  never action 0 if obs[1] <= 3",
        "  never action 1 if obs[1] >= 4",
    ]


@pytest.mark.slow
def test_a_no_says_whether_there_is_none():
    none = sw.certify(lane(), sees="own", formula="hit")
    assert none.counterexample.cause.startswith("No shield exists")
    blind = sw.certify("path-finding", map="open", agents=9, radius=1, sees="own")
    assert "may exist" in blind.counterexample.cause
    assert "cannot tell these two situations apart" in blind.counterexample.cause


@pytest.mark.slow
def test_a_rule_moves_to_another_map_and_team(tmp_path):
    certificate = sw.certify("path-finding", map="open", agents=4, sees="own")
    assert len(certificate.details["rule"]) == 1 + 10 + 4 and not certificate.details["needs_legal"]
    certificate.save(path := tmp_path / "shield.npz")
    assert sw.check_shield(path, map="rooms", agents=3).basis == "proved"
    assert not sw.check_shield(path, radius=1)


def test_the_sample_holds_for_other_lanes_only_if_it_is_safe_there():
    saved = SavedShield.load(SAMPLE)
    assert check_saved(lane(), saved) and check_saved(lane(carts=5, room=20), saved)
    assert not check_saved(lane(carts=5, scale=2.0), saved)
    assert not check_saved(lane(scale=2.0), saved)


@pytest.mark.parametrize(
    ("claim", "arrays"),
    [
        ({"rule": ["every agent:", "  never go if gap <= 2"]}, {}),
        ({"rule": ["every agent:", "  never go if gap <= 0"]}, {"thresholds": np.float32([1])}),
        ({}, {"spans": np.float32([[[0, 6]]])}),
        ({}, {"invariant_more": np.zeros(1)}),
        ({"formula": "G hit"}, {}),
        ({"best_return": 20}, {}),
        ({"observation_size": 3}, {}),
    ],
)
def test_check_refuses_a_changed_file(claim, arrays):
    saved = SavedShield.load(SAMPLE)
    assert not check_saved(lane(), SavedShield(saved.claim | claim, saved.arrays | arrays))


def random_rule(rng):
    gates = np.concatenate([rng.integers(2 * (7 + 4 * k), size=(4, 3)) for k in range(3)])
    return {
        "features": np.int32([0, 2, 4]),
        "spans": np.float32([[[-9, 9]], [[0, 1]], [[0, 1]]]),
        "whole": np.array([True, False, True]),
        "columns": np.int32([0, 0, 0, 1, 1, 2]),
        "bits": np.int32([-1, 0, 4, -1, -1, -1]),
        "thresholds": np.float32([rng.integers(-9, 9), 0, 0, *rng.random(2), 1]),
        "gates": gates.astype(np.int32),
        "levels": np.int32([4, 8, 12]),
        "outputs": rng.integers(38, size=(3, 2)).astype(np.int32),
    }


def test_numpy_jax_and_each_part_agree_with_gates_taken_one_by_one():
    rng = np.random.default_rng(0)
    for _ in range(5):
        rule = Rule.from_arrays(random_rule(rng), 3)
        compiled = jax.jit(lambda *given, rule=rule: rule.masks(rule.values(*given, jnp), jnp))
        for _ in range(20):
            seen = np.float32(np.c_[rng.integers(-9, 10, 3), np.full(3, np.nan), rng.random(3)])
            legal = rng.random((3, 2)) < 0.5
            masks = rule.masks(rule.values(seen, legal, np), np)
            assert (masks == compiled(seen, legal)).all()
            for agent, (whole, _, part) in enumerate(seen):
                nodes = [False, whole >= rule.thresholds[0], int(whole) & 1, whole < 0]
                nodes += [*(part >= rule.thresholds[3:5]), legal[agent, 1]]
                for gate in rule.gates:
                    test, then, otherwise = (bool(nodes[k // 2]) != k % 2 for k in gate)
                    nodes.append(then if test else otherwise)
                assert list(masks[agent]) == [
                    bool(nodes[k // 2]) != k % 2 for k in rule.outputs[agent]
                ]
                own = Rule.from_arrays(rule.only([agent]).to_arrays(), 3)
                assert (
                    own.masks(own.values(seen[[agent]], legal[[agent]], np), np) == masks[agent]
                ).all()


@pytest.mark.parametrize("name", ["features", "columns", "bits", "gates", "levels", "outputs"])
def test_an_index_out_of_range_is_refused(name):
    arrays = random_rule(np.random.default_rng(0))
    arrays[name].flat[-1] = 38
    with pytest.raises(ValueError, match="out of"):
        Rule.from_arrays(arrays, 3)
