from dataclasses import replace

import numpy as np
import pytest
from plate_maps import MAPS
from small_games import LABELS, SmallGame

import shieldwall as sw
from shieldwall.game.graph_game import GraphGame
from shieldwall.graph.shared import graph_of
from shieldwall.synthesis.search.clauses import Clause, Grammar, Steps, spell

FORMULAS = list(sw.load_task("pressure-plate").formulas)


def unhinted(task, without="nothing"):
    alphabets = {a: [x for x in labels if without not in x] for a, labels in task.alphabets.items()}
    return replace(task, profiles=(), alphabets=alphabets)


def assert_as_reported(task, result, **options):
    for found in result.profiles:
        certificate = sw.certify(task, profile=found.obligations, **options)
        assert certificate.certified
        assert certificate.best_return == found.best_return
        assert certificate.permissiveness == found.permissiveness


@pytest.mark.parametrize("without", ["nothing", "holds_door"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_optimum_is_found_on_pressure_plate(formula, without):
    task = unhinted(sw.load_task("pressure-plate"), without)
    result = sw.search(task, formula=formula, top=2)
    assert result.profiles[0].best_return == pytest.approx(4.7525, abs=1e-5)
    assert_as_reported(task, result, formula=formula)
    keys = [(round(found.best_return, 4), found.permissiveness) for found in result.profiles]
    assert keys == sorted(keys, reverse=True)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("name", MAPS)
def test_it_matches_the_written_profiles_on_other_maps(name, formula):
    task = sw.load_task("pressure-plate", layout=MAPS[name])
    written = [sw.certify(task, profile=profile, formula=formula) for profile in task.profiles]
    best = max(each.best_return for each in written if each.certified)
    found = sw.search(unhinted(task, "holds_door"), formula=formula, top=1).profiles[0]
    assert found.best_return >= best - 1e-5


@pytest.mark.parametrize("name", ["foraging", "railway", "connector", "car-platoon"])
def test_it_matches_each_default_contract(name):
    task = sw.load_task(name)
    result = sw.search(unhinted(task), budget=2, top=1)
    assert result.profiles[0].best_return >= sw.certify(task).best_return - 1e-5
    assert_as_reported(task, result)


def test_counterexamples_guide_it_when_no_alphabet_can_spell_the_formula():
    task = unhinted(sw.load_task("pressure-plate"), "can_return")
    assert not sw.search(task, budget=0).profiles
    result = sw.search(task, top=1)
    assert result.profiles[0].best_return == pytest.approx(4.7525, abs=1e-5)
    assert_as_reported(task, result)


def test_with_no_time_it_gives_the_plain_profile():
    result = sw.search("pressure-plate", budget=0)
    assert result.candidates == 1
    assert [found.best_return for found in result.profiles] == [pytest.approx(-20.95)]


def test_without_rewards_the_profiles_differ():
    plate = sw.load_task("pressure-plate")
    game = GraphGame(replace(graph_of(plate.game), reward=None, probability=None))
    task = sw.Task(game, formulas=plate.formulas, alphabets=plate.alphabets)
    result = sw.search(task, top=4)
    assert [found.best_return for found in result.profiles] == [None] * 4
    assert_as_reported(task, result)
    sizes = {sw.certify(task, profile=found.obligations).mask_sizes for found in result.profiles}
    assert len(sizes) == 4


def test_it_says_so_when_no_shield_can_exist():
    with pytest.raises(sw.NoShieldError, match="No contract exists"):
        sw.search("pressure-plate", formula="X X goal_achieved")


def test_clauses_are_weighed_as_their_monitors_judge_them():
    for game in map(SmallGame, range(3)):
        grammar = Grammar(game.graph(), [LABELS])
        source, target = np.random.default_rng(0).integers(len(game.labels), size=(2, 12))
        weight = 2.0 ** np.arange(12)
        weighed = grammar.broken(Steps(source, target, weight))
        for clause, found in zip(grammar.clauses, weighed, strict=True):
            monitor = sw.Monitor.from_formula(spell([clause])[0][1:])  # the body alone
            traces = [[game.labels[s], game.labels[t]] for s, t in zip(source, target, strict=True)]
            broken = [monitor.first_violation(t[not clause.delayed :]) is not None for t in traces]
            assert found == weight @ broken, clause


def test_clauses_with_one_response_share_a_trigger():
    a, b, c = ("a", True), ("b", False), ("Go", True)
    clauses = [Clause((a,), True, c), Clause((b, c), True, c), Clause((), False, b)]
    assert spell(clauses) == ["G(!b)", 'G((a | (!b & "Go")) -> X "Go")']
