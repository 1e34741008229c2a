from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from risk_games import random_graph, saved_shield, strongest_attack, task
from stepping import Plain

from shieldwall.api.risk import risk
from shieldwall.check.budget import check_budget
from shieldwall.check.saved import check_saved
from shieldwall.errors import InputError, LimitError, ShieldError
from shieldwall.game.graph_game import GraphGame
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.task import Task

SAMPLE = Path(__file__).parents[1] / "samples" / "budget-shield-v1.npz"
TEMPORAL = "G(odd -> X !odd)"


def changed(saved, claim=(), **arrays):
    return SavedShield({**saved.claim, **dict(claim)}, {**saved.arrays, **arrays})


@pytest.fixture(scope="module")
def sample():
    """certify icy-crossing --shield probabilistic --agent player_1 --opponent careless, at 0.02."""
    return SavedShield.load(SAMPLE)


def test_the_sample_is_valid_and_runs(sample):
    verdict = check_saved(task("icy-crossing"), sample)
    assert (verdict.valid, verdict.basis) == (True, "proved")
    assert f"for player_1 of violating {sample.claim['formula']} is at most 0.02" in verdict.reason
    stepper = Plain(sample)
    stepper.start((0, 0))
    assert stepper.allowed()[1].any() and stepper.features()[1, 0] == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("name", "agents", "options", "basis"),
    [
        ("chicken", ["player_0", "player_1"], {"bound": 0.4, "mode": "projection"}, "proved"),
        ("chicken", ["player_0+player_1"], {"bound": 0.05, "horizon": 25}, "proved"),
        ("icy-crossing", ["player_0"], {"bound": 0.05, "opponent": "learned:careless:300"},
         "statistical"),
        ("icy-crossing", ["player_0"], {"bound": 0.5, "formula": "G(collision -> X !collision)"},
         "proved"),
    ],
)  # fmt: skip
def test_shields_of_every_kind_are_accepted(name, agents, options, basis):
    verdict = check_saved(task(name), saved_shield(task(name), *agents, **options))
    assert (verdict.valid, verdict.basis) == (True, basis)


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"bound": 0.016}, "above its bound"),
        ({"opponent": {"name": "uniform", "agents": ["player_0"]}}, "imply"),
        ({"opponent": {"name": "worst-case", "agents": []}}, "imply"),
        ({"opponent": {"name": "nobody", "agents": ["player_0"]}}, "no opponent 'nobody'"),
        ({"opponent": {"name": "careless", "agents": ["player_1"]}}, "also shields"),
        ({"formula": "G(!collision)"}, "not that of its budgets"),
        ({"name": "probabilistic:worst-case"}, "does not fit its opponent model"),
    ],
)
def test_a_claim_that_the_risks_do_not_support_is_rejected(sample, claim, reason):
    verdict = check_saved(task("icy-crossing"), changed(sample, claim))
    assert not verdict.valid and reason in verdict.reason


def test_the_other_players_labels_are_rejected(sample):
    icy = task("icy-crossing")
    lenient = saved_shield(icy, "player_1", opponent="careless", bound=0.02, formula="no_collision")
    verdict = check_saved(icy, SavedShield(sample.claim, lenient.arrays))
    assert not verdict.valid and "misses a violation in the state (2, 3)" in verdict.reason


def test_other_rules_are_rejected_even_if_the_file_does_not_list_them(sample):
    silent = changed(sample, {"parameters": {}})
    assert "imply" in check_saved(task("icy-crossing", slide=0.051), silent).reason
    assert "only 20 of 21" in check_saved(task("icy-crossing", max_steps=21), silent).reason


def test_an_empty_confidence_set_proves_nothing():
    icy = task("icy-crossing")
    saved = saved_shield(icy, "player_0", opponent="learned:careless:300", bound=0.05)
    empty = changed(saved, opponent_intervals=saved.arrays["opponent_intervals"] / 10)
    assert "plays otherwise" in check_saved(icy, empty).reason


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("risks", lambda risks: risks.astype(np.float32)),
        ("risks", lambda risks: risks[1:]),
        ("risks", lambda risks: risks - 1),
        ("risks", lambda risks: risks * np.nan),
        ("nodes", lambda nodes: nodes + 1),
        ("nodes", lambda nodes: nodes[:, :1]),
        ("letter", lambda letter: letter + 9),
        ("transitions", lambda table: table + 2),
    ],
)
def test_damaged_arrays_are_reported(sample, name, spoil):
    key = f"budget_0_{name}"
    with pytest.raises(InputError, match="damaged"):
        check_saved(task("icy-crossing"), changed(sample, **{key: spoil(sample.arrays[key])}))


@cache
def small(seed):
    """A random game and its shield, at a bound with a little to spend."""
    graph = random_graph(seed)
    game = Task(GraphGame(graph), formulas={"main": TEMPORAL})
    least = risk(game, agent="a", horizon=3).upper
    saved = saved_shield(game, "a", bound=least + (1 - least) / 8)
    assert check_saved(game, saved).valid
    return graph, game, saved


def breaks_the_guarantee(graph, saved):
    try:
        found = strongest_attack(graph, saved, Monitor.from_formula(TEMPORAL))
    except (InputError, ShieldError, ValueError):
        return True  # it cannot be loaded, or it fails or has no action in play
    return found > Fraction(saved.claim["bound"])


def mutant(saved, name, place, amount):
    array = saved.arrays[f"budget_0_{name}"].copy()
    place %= array.size
    if name == "risks":
        array.flat[place] = min(array.flat[place], 1) * amount / 4
    else:
        array.flat[place] = amount - 1
    return changed(saved, **{f"budget_0_{name}": array})


def accepted(game, saved):
    try:
        return check_saved(game, saved).valid
    except InputError:
        return False


@settings(max_examples=150)
@given(
    st.integers(0, 3),
    st.sampled_from(["risks", "nodes", "transitions", "letter"]),
    st.integers(0, 200),
    st.integers(0, 4),
)
def test_no_accepted_mutant_breaks_the_guarantee(seed, name, place, amount):
    graph, game, saved = small(seed)
    spoilt = mutant(saved, name, place, amount)
    assert not (accepted(game, spoilt) and breaks_the_guarantee(graph, spoilt))


@pytest.mark.parametrize("name", ["risks", "nodes", "transitions", "letter"])
def test_each_kind_of_mutation_can_break_the_guarantee_and_is_then_rejected(name):
    graph, game, saved = small(1)
    places = reversed(range(saved.arrays[f"budget_0_{name}"].size))
    mutants = (mutant(saved, name, place, 1) for place in places)
    assert not accepted(game, next(each for each in mutants if breaks_the_guarantee(graph, each)))


def test_a_risk_that_is_short_by_one_part_in_a_trillion_is_rejected(sample):
    risks = sample.arrays["budget_0_risks"].copy()
    risks[-1, 0, 0] *= 1 - 1e-12
    assert not check_saved(task("icy-crossing"), changed(sample, budget_0_risks=risks)).valid


def test_a_game_without_probabilities_cannot_support_a_bound():
    graph, _, saved = small(0)
    with pytest.raises(InputError, match="without probabilities"):
        check_saved(Task(GraphGame(replace(graph, probability=None))), saved)


def test_a_stored_policy_cannot_pass_for_the_worst_case():
    weights = np.tile(np.int32([1, 0]), (4, 1, 1))
    saved = saved_shield(task("chicken"), "player_0", opponent="dove", bound=0.01)
    opponent = {"name": "worst-case", "agents": ["player_1"]}
    claim = {"name": "probabilistic:worst-case", "opponent": opponent}
    verdict = check_saved(task("chicken"), changed(saved, claim, opponent_weights=weights))
    assert not verdict.valid and "does not fit" in verdict.reason


def test_a_file_cannot_be_checked_against_one_opponent_and_play_another():
    saved = saved_shield(task("chicken"), "player_0", opponent="learned:dove:300", bound=0.05)
    hawk = np.tile(np.int32([0, 1]), (4, 1, 1))
    with pytest.raises(InputError, match="two models"):
        check_saved(task("chicken"), changed(saved, opponent_weights=hawk))


def test_a_shield_on_a_model_of_another_environment_is_tested_and_never_proved():
    game = Task(GraphGame(replace(random_graph(0), basis="tested")), formulas={"main": TEMPORAL})
    saved = saved_shield(game, "a", bound=1)
    verdict = check_saved(game, saved)
    assert (verdict.valid, verdict.basis) == (True, "tested")
    assert not check_saved(game, changed(saved, {"basis": "proved"})).valid


@pytest.mark.parametrize("limit", ["max_states", "max_edges"])
def test_the_check_keeps_to_its_limits(sample, limit):
    with pytest.raises(LimitError, match=f"more than 20 .* --{limit.replace('_', '-')}"):
        check_budget(task("icy-crossing"), sample, Limits(**{limit: 20}))
