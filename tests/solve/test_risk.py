"""Known answers, Storm, and the faults that users of other solvers have met."""

import json
import time

import numpy as np
import pytest
from exact_risk import explicit
from storm_oracle import storm_model, storm_risks

from shieldwall import timing
from shieldwall.errors import InputError, LimitError
from shieldwall.graph.drn import read_drn
from shieldwall.solve.risk import support
from shieldwall.solve.risk.bellman import action_risks, is_inductive
from shieldwall.solve.risk.bounds import horizon_table, risk_bounds
from shieldwall.solve.risk.problem import risk_problem

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.mark.reference
@pytest.mark.parametrize("key", ["pmin", "pmax", "pmin_20", "pmax_20"])
def test_reference_answers(reference_data, key):
    answers = json.loads((reference_data / "mdp/answers.json").read_text())
    assert answers
    maximal, horizon = "max" in key, 20 if "20" in key else None
    for name, answer in answers.items():
        graph = read_drn(reference_data / "mdp" / name)
        problem = risk_problem(
            action_start=graph.row_start,
            entry_start=graph.edge_start,
            successor=graph.successor,
            probability=graph.probability,
            unsafe=graph.valuation(["unsafe"]),
        )
        bounds = risk_bounds(problem, maximal=maximal, horizon=horizon, time_limit=20)
        [start] = graph.starts
        assert start == answer["initial"]
        # The answer is rounded to the nearest float, so it cannot cross a bound that is a float.
        assert bounds.lower[start] <= answer[key] <= bounds.upper[start], name
        assert bounds.converged == (bounds.gap <= 1e-6)
        assert bounds.converged or answer["stiff"], name
        tight = risk_bounds(problem, maximal=maximal, horizon=horizon, inductive=False)
        assert tight.converged and tight.lower[start] <= answer[key] <= tight.upper[start], name
        assert horizon or is_inductive(problem, bounds.upper, maximal=maximal)


def chain(rows, unsafe):
    return explicit([[[row]] if row else [] for row in rows], unsafe).problem()


def two_arms(length, left=0.7):
    """From the middle, enter an arm. Each step in it leads outwards or back to the middle."""
    rows = [{s + (1 if s > length else -1): 0.5, length: 0.5} for s in range(2 * length + 1)]
    rows[0], rows[length], rows[-1] = {}, {length - 1: left, length + 1: 1 - left}, {}
    return chain(rows, {0})


def assert_closed(bounds, state, risk):
    assert bounds.converged and bounds.gap <= 1e-6
    assert bounds.lower[state] <= risk <= bounds.upper[state]


@pytest.mark.parametrize("maximal", [False, True])
class TestSlowConvergence:
    @pytest.mark.parametrize("rare", [1e-7, 1e-9, 1e-18, 1e-60])
    def test_a_small_change_is_not_convergence(self, maximal, rare):
        problem = chain([{0: 1 - 2 * rare, 1: rare, 2: rare}, {}, {}], {1})
        assert_closed(risk_bounds(problem, maximal=maximal), 0, 0.5)

    @pytest.mark.parametrize("length", [20, 24, 28])
    def test_two_arms(self, maximal, length):
        assert_closed(risk_bounds(two_arms(length), maximal=maximal), length, 0.7)

    def test_a_certain_risk_is_found_from_the_supports(self, maximal):
        bounds = risk_bounds(chain([{1: 1.0, 2: 1e-18}, {0: 1.0}, {}], {2}), maximal=maximal)
        assert bounds.lower.tolist() == [1, 1, 1]

    def test_where_no_floats_are_inductive_the_gap_is_admitted(self, maximal):
        bounds = risk_bounds(two_arms(60), maximal=maximal, time_limit=0.1)
        assert not bounds.converged and bounds.lower[60] <= 0.7 <= bounds.upper[60]
        assert is_inductive(two_arms(60), bounds.upper, maximal=maximal)


def test_a_long_walk_is_solved_by_factorising_its_band():
    size = 5001
    rows = [{}] + [{s - 1: 0.5, s + 1: 0.5} for s in range(1, size - 1)] + [{}]
    assert_closed(risk_bounds(chain(rows, {0})), 1250, 0.75)


@pytest.mark.parametrize("horizon", [None, 200, 10**12])
def test_without_time_the_bounds_are_wide_but_sound(horizon):
    problem = two_arms(3)
    bounds = risk_bounds(problem, horizon=horizon, time_limit=0)
    closed = risk_bounds(problem, horizon=horizon)
    assert_closed(closed, 0, 1)
    assert not bounds.converged and bounds.upper[-1] == 0
    assert (bounds.lower <= closed.lower).all() and (closed.upper <= bounds.upper).all()


def test_compilation_does_not_use_up_the_time_limit(monkeypatch):
    skipped, clock, reverse = [0.0], time.perf_counter, support._reverse
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + skipped[0])
    monkeypatch.setattr(timing, "_compile_seconds", 0.0)

    def compiled_in_an_hour(*arguments):
        with timing.compiling():
            skipped[0] += 3600
        return reverse(*arguments)

    monkeypatch.setattr(support, "_reverse", compiled_in_an_hour)
    assert risk_bounds(two_arms(3)).converged and skipped[0]


def test_a_huge_horizon_ends_when_it_meets_the_unbounded_risk():
    assert_closed(risk_bounds(two_arms(3), horizon=10**12), 3, 0.7)


def sparse_mdp(seed, states=300):
    """Moves are short and often certain, which makes many end components."""
    draw = np.random.default_rng(seed)
    absorbing = draw.random(states) < 0.08
    actions = np.where(absorbing, 1, draw.integers(1, 4, states))
    row_state = np.repeat(np.arange(states), actions)
    sizes = np.where(absorbing[row_state], 1, draw.choice([1, 2, 3, 3, 4], len(row_state)))
    source = np.repeat(row_state, sizes)
    shares = draw.integers(1, 10, len(source))
    entry_start = np.append(0, np.cumsum(sizes))
    return risk_problem(
        action_start=np.append(0, np.cumsum(actions)),
        entry_start=entry_start,
        successor=(source + draw.integers(-3, 5, len(source)) * ~absorbing[source]) % states,
        probability=shares / np.repeat(np.add.reduceat(shares, entry_start[:-1]), sizes),
        unsafe=draw.random(states) < 0.08,
    )


@pytest.mark.parametrize("horizon", [None, 15])
@pytest.mark.parametrize("maximal", [False, True])
def test_storm_agrees_in_sound_mode(maximal, horizon):
    for seed in range(15):
        problem = sparse_mdp(seed)
        risk = storm_risks(storm_model(problem), maximal=maximal, horizon=horizon)
        bounds = risk_bounds(problem, maximal=maximal, horizon=horizon)
        assert bounds.converged and ((risk > 0.01) & (risk < 0.99)).any()
        assert (bounds.lower - 1e-9 <= risk).all() and (risk <= bounds.upper + 1e-9).all()
        assert ((bounds.upper == 0) == (risk == 0)).all()


def one_step(**changes):
    """State 1 has two actions. State 0 is safe and terminal, state 2 unsafe."""
    arrays = {
        "action_start": [0, 0, 2, 2],
        "entry_start": [0, 1, 3],
        "successor": [2, 0, 2],
        "probability": [1, 0.9, 0.1],
        "unsafe": [False, False, True],
    }
    return risk_problem(**arrays | changes)


def test_a_phantom_successor_gets_all_the_mass_that_it_may_have():
    problem = one_step(probability=[1, 0.9, 0], probability_upper=[1, 1, 0.03])
    assert action_risks(problem, [0, 0, 1]) == pytest.approx([1, 0.03], abs=1e-12)
    assert_closed(risk_bounds(problem), 1, 0.03)


def test_a_row_that_misses_one_by_rounding_is_read_as_scaled():
    bounds = risk_bounds(one_step(probability=[1, 0.3333333333 * 2, 0.3333333333]), horizon=1)
    assert_closed(bounds, 1, 1 / 3)


@pytest.mark.parametrize("horizon", [None, 0, 3])
def test_a_problem_without_actions(horizon):
    problem = one_step(action_start=[0, 0, 0, 0], entry_start=[0], successor=[], probability=[])
    for maximal in False, True:
        bounds = risk_bounds(problem, maximal=maximal, horizon=horizon)
        assert bounds.lower.tolist() == bounds.upper.tolist() == [0, 0, 1]


TWO_ROWS = {"action_start": [0, 0, 1, 1], "row_start": [0, 2]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probability": [1, 0.5, 0.4]}, "state 1, action 1 sum to 0.9,"),
        ({"probability": [1, 1.2, 2.0]}, "state 1, action 1 sum to 3.2,"),
        ({"probability": [1, 1.1, -0.1]}, "state 1, action 1 must be numbers from 0 to 1"),
        ({"probability": [np.nan, 0.9, 0.1]}, "state 1, action 0 must be numbers"),
        ({"probability": [1, 0, 0], "probability_upper": [1, 0.5, 0.4]}, "between 0 and 0.9"),
        ({"probability_upper": [1, 0.8, 1]}, "lower ends below upper ends"),
        ({"probability": [1, 1]}, "probability must hold 3 numbers"),
        ({"successor": [2, 0, 3]}, "from 0 to 2"),
        ({"successor": [2, 0, -1]}, "from 0 to 2"),
        ({"action_start": [0, 3, 2, 2]}, "action_start must hold"),
        ({"entry_start": [0, 1, 4]}, "entry_start must hold"),
        ({"row_start": [0, 0, 2]}, "row_start must hold"),
        (TWO_ROWS | {"weight": [0.5, 0.4]}, "weights of state 1, action 0 sum to 0.9"),
        (TWO_ROWS | {"weight_upper": [1, 1]}, "needs the lower ends"),
        ({"relative_error": -1}, "relative_error"),
    ],
)
def test_bad_problems_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        one_step(**changes)


def test_bad_options_are_refused():
    for options in {"gap": -1}, {"gap": np.nan}, {"time_limit": np.nan}, {"horizon": -1}:
        with pytest.raises(InputError, match="0 or more"):
            risk_bounds(one_step(), **options)
    with pytest.raises(LimitError, match="Shorten the horizon"):
        horizon_table(one_step(), 10**9)
    with pytest.raises(InputError, match="Expected 3 risks"):
        action_risks(one_step(), [0, 1])


def test_the_callers_arrays_are_left_writable():
    probability = np.array([1, 0.9, 0.1])
    one_step(probability=probability)
    assert probability.flags.writeable
