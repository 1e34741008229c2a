"""Soundness with no tolerance at all: every float is compared with the answer in fractions."""

from fractions import Fraction

import numpy as np
import pytest
from exact_risk import KINDS, explicit, random_model

from shieldwall.solve.risk import mdp
from shieldwall.solve.risk.bellman import DOWN, action_bounds, action_risks, is_inductive
from shieldwall.solve.risk.bounds import horizon_table, risk_bounds
from shieldwall.solve.risk.policy import PolicyIteration
from shieldwall.solve.risk.quotient import UPPER

pytestmark = pytest.mark.usefixtures("compiled")
both_directions = pytest.mark.parametrize("maximal", [False, True])


def exact(values):
    return [Fraction(value) for value in values]


def below(lower, upper):
    return all(Fraction(a) <= Fraction(b) for a, b in zip(lower, upper, strict=True))


def sound_bounds(model, maximal=False, **options):
    problem = model.problem()
    bounds = risk_bounds(problem, maximal=maximal, **options)
    risk = model.risk(maximal)
    assert below(bounds.lower, risk) and below(risk, bounds.upper)
    assert below(model.step(exact(bounds.upper), maximal), bounds.upper)
    assert is_inductive(problem, bounds.upper, maximal=maximal)
    return bounds


@both_directions
@pytest.mark.parametrize("kind", KINDS)
def test_bounds_enclose_the_risk_and_are_inductive(kind, maximal):
    for seed in range(30):
        assert sound_bounds(random_model(kind, seed), maximal).converged, seed


@both_directions
@pytest.mark.parametrize("kind", KINDS)
def test_bounds_pushed_as_far_as_floats_go_stay_sound(kind, maximal):
    gaps = [
        sound_bounds(random_model(kind, seed, scales=[1]), maximal, gap=0, time_limit=0.1).gap
        for seed in range(100, 115)
    ]
    assert np.median(gaps) < 1e-12


@both_directions
@pytest.mark.parametrize("kind", ["mdp", "known", "worst-case"])
def test_stiff_random_models_are_closed(kind, maximal):
    for seed in range(20):
        assert sound_bounds(random_model(kind, seed, scales=[1, 1, 10**4]), maximal).converged


@both_directions
@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_near_underflow_cost_only_tightness(kind, maximal):
    for seed in range(8):
        model = random_model(kind, seed, size=4, scales=[1, 10**18, 10**170])
        sound_bounds(model, maximal, time_limit=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_action_bounds_are_sound_and_tight_for_any_vector(kind):
    draw = np.random.default_rng(0)
    for seed in range(40):
        model = random_model(kind, seed)
        values = draw.random(6) ** draw.choice([0, 1, 1, 1, 50, 2000], 6)
        values[draw.random(6) < 0.2] = values[0]
        truth = [q for state in model.q(exact(values)) for q in state]
        lower = action_bounds(model.problem(), values, DOWN)
        upper = action_risks(model.problem(), values)
        assert below(lower, truth) and below(truth, upper)
        assert (upper - lower).max() < 1e-13


@both_directions
@pytest.mark.parametrize("kind", KINDS)
def test_the_horizon_table_is_what_a_shield_needs(kind, maximal):
    for seed in range(10):
        model = random_model(kind, seed)
        problem = model.problem()
        table = horizon_table(problem, 4, maximal=maximal)
        risk = exact(table[0])
        for steps in range(1, 5):
            risk = model.step(risk, maximal)
            risks = np.split(action_risks(problem, table[steps - 1]), problem.action_start[1:-1])
            best = max if maximal else min
            assert [best(q, default=0) for q in risks][1:] == list(table[steps, 1:])
        bounds = risk_bounds(problem, maximal=maximal, horizon=4)
        assert below(bounds.lower, risk) and below(risk, table[4]) and bounds.gap < 1e-12
        assert (bounds.upper == table[4]).all()


def test_a_positive_risk_never_underflows_to_zero():
    tiny = Fraction(1, 10**200)
    model = explicit([[[{s + 1: tiny, 4: 1 - tiny}]] for s in range(3)] + [[], []], {3})
    assert sound_bounds(model).upper[0] > 0
    assert horizon_table(model.problem(), 3)[:, 0].astype(bool).tolist() == [0, 0, 0, 1]


def test_an_adversary_who_may_wait_does_not_hold_the_upper_bound_up():
    half = Fraction(1, 2)
    model = explicit([[[{1: 1}, {2: half, 3: half}]], [[{0: 1}]], [], []], {2})
    assert sound_bounds(model).converged


def test_an_opponent_never_observed_may_wait_too():
    half = Fraction(1, 2)
    model = explicit([[[{0: 1}, {1: half, 2: half}]], [], []], {1})
    action = [((0, 1), row) for _, row in model.states[0][0]]
    model = model._replace(kind="learned-opponent", states=[[action], [], []])
    assert sound_bounds(model).converged


def test_the_opponent_sees_the_action():
    pennies = explicit([[[{1: 1}, {2: 1}], [{2: 1}, {1: 1}]], [], []], {1})
    assert sound_bounds(pennies).lower[0] == 1


def stiff_ring():
    rare = Fraction(1, 10**8)
    return explicit([[[{1: 1}]], [[{0: 1 - 3 * rare, 2: rare, 3: 2 * rare}]], [], []], {2})


@pytest.mark.parametrize("inductive", [False, True])
@pytest.mark.parametrize("wrong", [0.3333, 0.3334, np.nan])
def test_a_wrong_linear_solve_is_not_believed(monkeypatch, wrong, inductive):
    def evaluate(iteration, old, side):
        values = old.copy()
        values[:2] = type(old[0])(wrong)
        return values

    assert sound_bounds(stiff_ring()).converged
    monkeypatch.setattr(PolicyIteration, "_evaluate", evaluate)
    bounds = risk_bounds(stiff_ring().problem(), time_limit=0.05, inductive=inductive)
    assert (bounds.lower[:2] <= 1 / 3).all() and (bounds.upper[:2] >= 1 / 3).all()


def test_upper_bounds_that_fail_the_last_check_are_not_returned(monkeypatch):
    def spoil(quotient, *_):
        quotient.bounds[2:, UPPER] = 0.3

    monkeypatch.setattr(mdp, "_narrow", spoil)
    assert sound_bounds(stiff_ring()).upper[0] == 1


def test_an_upper_bound_need_not_be_inductive():
    problem = stiff_ring().problem()
    assert is_inductive(problem, [0.4, 0.4, 1, 0])
    for wrong in [0.4, 0.5, 1, 0], [0.4, 0.4, 0.9, 0], [np.nan, 0.4, 1, 0], [1, 1, 1]:
        assert not is_inductive(problem, wrong)
