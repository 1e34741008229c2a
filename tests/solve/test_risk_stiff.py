"""Slowly mixing and stiff models, which only policy iteration can close."""

import copy
from fractions import Fraction

import numpy as np
import pytest
from exact_risk import explicit, random_model
from storm_oracle import storm_model, storm_risks

import shieldwall as sw
from shieldwall import kernels
from shieldwall.graph import drn_rows, drn_scan
from shieldwall.solve.risk import bellman, elimination, policy, problem, quotient, support
from shieldwall.solve.risk.bellman import is_inductive
from shieldwall.solve.risk.bounds import risk_bounds
from shieldwall.solve.risk.elimination import Factors, decimals
from shieldwall.solve.risk.problem import risk_problem

pytestmark = pytest.mark.usefixtures("compiled")
both_directions = pytest.mark.parametrize("maximal", [False, True])
HALF = Fraction(1, 2)


def assert_closed_around(bounds, risks):
    assert bounds.converged
    for lower, risk, upper in zip(bounds.lower, risks, bounds.upper, strict=True):
        assert Fraction(lower) <= risk <= Fraction(upper)


def two_arms_file(path, length):
    """Haddad and Monmege's chain: a run takes about 2^length steps, and its risk is 0.7."""
    lines = [f"@type: DTMC\n@nr_states\n{2 * length + 1}\n@model"]
    for s in range(2 * length + 1):
        row = {s + (1 if s > length else -1): 0.5, length: 0.5}
        row = {s: 1} if s in (0, 2 * length) else {s - 1: 0.7, s + 1: 0.3} if s == length else row
        lines.append(f"state {s} {'init' * (s == length)}{'unsafe' * (s == 0)}\naction 0")
        lines += [f"{to} : {p}" for to, p in row.items()]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("length", [20, 40, 100, 1100])
def test_a_chain_is_closed_however_long_its_runs_are(tmp_path, length):
    risk = sw.risk(two_arms_file(tmp_path / "arms.drn", length))
    assert risk.converged and Fraction(risk.lower) <= Fraction(7, 10) <= Fraction(risk.upper)


@both_directions
@pytest.mark.parametrize("kind", ["mdp", "known"])
@pytest.mark.parametrize("scales", [(1, 1, 10**12), (1, 10**8, 10**30), (1, 10**20, 10**60)])
def test_random_stiff_models_are_closed(kind, scales, maximal):
    for seed in [*range(20, 45), 60, 89, 146]:
        model = random_model(kind, seed, size=6 + maximal, scales=scales)
        bounds = risk_bounds(model.problem(), maximal=maximal, inductive=False)
        assert_closed_around(bounds, model.risk(maximal))


@both_directions
def test_choices_that_differ_far_below_rounding_are_told_apart(maximal):
    """Each step of the left arm may be taken a little more boldly, which moves the risk a lot."""
    length, bold = 80, Fraction(51, 100)
    states = [[[{s + (1 if s > length else -1): HALF, length: HALF}]] for s in range(2 * length)]
    for s in range(1, length):
        states[s].insert(s % 2, [{s - 1: bold, length: 1 - bold}])
    states[0], states[length] = [], [[{length - 1: HALF, length + 1: HALF}]]
    bounds = risk_bounds(explicit([*states, []], {0}).problem(), maximal=maximal, inductive=False)
    odds = (2 * bold) ** (length - 1) if maximal else 1
    assert bounds.converged
    assert Fraction(bounds.lower[length]) <= odds / (1 + odds) <= Fraction(bounds.upper[length])


def mdp(successor, weights):
    """From arrays [states, actions, entries]. Two states follow: an unsafe one and a safe one."""
    states, actions, entries = successor.shape
    return risk_problem(
        action_start=actions * np.minimum(np.arange(states + 3), states),
        entry_start=entries * np.arange(states * actions + 1),
        successor=successor,
        probability=weights / weights.sum(axis=2, keepdims=True),
        unsafe=np.arange(states + 2) == states,
    )


def leaking(states, leak, actions=2, seed=0):
    """Well mixed, so factors fill in. Action `a` leaks to the unsafe state with odds a + 1 : 1."""
    draw = np.random.default_rng(seed)
    successor = draw.integers(0, states, (states, actions, 5))
    successor[..., 3:] = states, states + 1
    weights = draw.random((states, actions, 5)) + 0.1
    weights[..., 4] *= leak
    weights[..., 3] = weights[..., 4] * np.arange(1, actions + 1)
    return mdp(successor, weights)


@both_directions
@pytest.mark.parametrize(("states", "leak"), [(40, 1e-40), (1500, 1e-7), (1500, 1e-12)])
def test_rare_leaks_from_a_well_mixed_model(states, leak, maximal):
    bounds = risk_bounds(leaking(states, leak), maximal=maximal, inductive=False)
    assert_closed_around(bounds, [Fraction(2, 3) if maximal else HALF] * states + [1, 0])


def walk(states, seed):
    """A line with short steps, and an end of each kind: slow, with many near ties."""
    draw = np.random.default_rng(seed)
    steps = draw.integers(1, 4, (states, 2, 1)) * [-1, 1]
    successor = np.arange(states)[:, None, None] + steps
    successor = np.where(successor < 0, states + 1, np.minimum(successor, states))
    return mdp(successor, 1 + draw.integers(0, 2, successor.shape) / 50)


@both_directions
def test_slow_walks_agree_with_storm_and_stay_inductive(monkeypatch, maximal):
    factored = []
    monkeypatch.setattr(policy, "Factors", lambda *given: factored.append(1) or Factors(*given))
    for seed in range(4):
        model = walk(150, seed)
        bounds = risk_bounds(model, maximal=maximal)
        assert bounds.converged and is_inductive(model, bounds.upper, maximal=maximal)
        absorbing = risk_problem(
            action_start=model.action_start + np.maximum(np.arange(153) - 150, 0),
            entry_start=[*model.entry_start, 601, 602],
            successor=[*model.successor, 150, 151],
            probability=[*model.probability, 1, 1],
            unsafe=model.unsafe,
        )
        risk = storm_risks(storm_model(absorbing), maximal=maximal, method="optimistic")
        assert (bounds.lower - 1e-9 <= risk).all() and (risk <= bounds.upper + 1e-9).all()
    assert factored


def factors_of(chain, allowance=np.inf, numbers=np.array):
    rows = (part.astype(np.uint32) for part in (chain.entry_start, chain.successor))
    own = np.arange(chain.rows, dtype=np.uint32)
    return Factors(own, *rows, numbers(chain.probability), allowance)


@pytest.mark.parametrize(("states", "numbers"), [(30, decimals), (30, np.array), (1500, np.array)])
def test_elimination_solves_the_equations(states, numbers):
    for seed in range(3):
        chain, gains = leaking(states, 0.01, 1, seed), np.random.default_rng(seed).random(states)
        moves = np.zeros((states, states + 2))
        np.add.at(moves, (np.arange(states).repeat(5), chain.successor), chain.probability)
        factors = factors_of(chain, numbers=numbers)
        assert bool(len(factors.core)) == (states > 30)
        solved = factors.solve(numbers(gains)).astype(float)
        assert solved - moves[:, :states] @ solved == pytest.approx(gains, abs=1e-10)


def test_a_state_that_restarts_anywhere_costs_linear_work():
    states = 20_000
    line = np.column_stack([np.arange(2, states + 1), np.zeros(states - 1, int)])
    chain = risk_problem(
        action_start=np.minimum(np.arange(states + 2), states),
        entry_start=[0, *range(states, 3 * states, 2)],
        successor=[*range(states), *line.ravel()],
        probability=[1 / states] * states + [0.5] * line.size,
        unsafe=np.arange(states + 1) == states,
    )
    factors = factors_of(chain)
    assert factors.complete and factors.work < 30 * states


def test_factors_that_would_fill_the_memory_are_not_made(monkeypatch):
    monkeypatch.setattr("scipy.sparse.linalg.splu", None)
    assert not factors_of(leaking(40_000, 1e-9, 1)).complete
    assert not factors_of(leaking(1500, 1e-9, 1), allowance=1e5).complete
    assert not factors_of(leaking(200, 1e-9, 1), 1e3, decimals).complete


def test_both_tiers_give_the_same_bits(monkeypatch, tmp_path):
    compared = set()

    def both(kernel, *arguments):
        copies = copy.deepcopy(arguments)
        result = kernel.compiled(*arguments)
        np.testing.assert_equal(kernel.interpreted(*copies), result)
        for ours, theirs in zip(copies, arguments, strict=True):
            assert not isinstance(ours, np.ndarray) or ours.tobytes() == theirs.tobytes(), kernel
        compared.add(kernel)
        return result

    monkeypatch.setattr(kernels.Kernel, "__call__", both)
    sw.risk(two_arms_file(tmp_path / "arms.drn", 20))
    for seed in range(12):
        kind = ("mdp", "worst-case", "all-learned")[seed % 3]
        risk_bounds(random_model(kind, seed).problem(), maximal=seed % 2)
    risk_bounds(walk(60, 0), maximal=True)
    modules = drn_rows, drn_scan, bellman, elimination, policy, problem, quotient, support
    found = (each for module in modules for each in vars(module).values())
    assert compared == {each for each in found if isinstance(each, kernels.Kernel) and each.tiered}
