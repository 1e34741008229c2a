import numpy as np
import pytest
from scipy.stats import binom, binomtest

from shieldwall.errors import InputError
from shieldwall.infer.confidence import (
    clopper_pearson,
    discovered_intervals,
    miss_chance,
    row_levels,
    undiscovered_mass,
    unseen_mass,
)


@pytest.mark.parametrize(("hits", "trials"), [(0, 100), (1, 1), (3, 10), (50, 50), (17, 4000)])
def test_intervals_are_the_exact_binomial_ones(hits, trials):
    expected = binomtest(hits, trials).proportion_ci(0.99, method="exact")
    assert clopper_pearson(hits, trials, 0.01) == pytest.approx(expected, rel=1e-6)


def test_nothing_is_ruled_out_by_never_being_seen():
    assert clopper_pearson(0, 0, 0.05).tolist() == [0, 1]
    low, high = clopper_pearson(0, 1000, 1e-4)
    assert (low, high) == (0, pytest.approx(1 - (1e-4 / 2) ** (1 / 1000)))


@pytest.mark.parametrize(("hits", "trials"), [(1, 10), (40, 10**5), (10**6, 10**8)])
def test_the_tails_are_right_at_the_tiny_levels_of_large_models(hits, trials):
    low, high = clopper_pearson(hits, trials, 2e-25)
    for tail in binom.sf(hits - 1, trials, low), binom.cdf(hits, trials, high):
        assert 0.99e-25 < tail <= 1e-25


def test_exact_coverage_is_at_least_the_level_and_not_far_above():
    hits, chances = np.arange(61), np.linspace(0.001, 0.999, 300)[:, None]
    low, high = clopper_pearson(hits, 60, 0.1).T
    missed = (binom.pmf(hits, 60, chances) * ((chances < low) | (chances > high))).sum(axis=1)
    assert 0.08 < missed.max() <= 0.1


def test_only_the_corrected_levels_survive_peeking():
    draws = np.random.default_rng(0).random((200, 150)) < 0.3
    hits, sizes = draws.cumsum(axis=1), np.arange(1, 151)

    def ever_wrong(fixed_size):
        level = row_levels(sizes, 1, 0.1, rows=1, fixed_size=fixed_size)
        low, high = np.moveaxis(clopper_pearson(hits, sizes, level), -1, 0)
        return ((low > 0.3) | (high < 0.3)).any(axis=1).mean()

    assert ever_wrong(False) <= 0.1 < ever_wrong(True)


def test_the_levels_of_any_number_of_rows_stay_within_the_whole():
    for rows in 1, 7, 5000:
        ones = np.ones(rows)
        assert 4 * row_levels(ones, 4, 0.05, rows=None, fixed_size=True).sum() < 0.05
        assert 4 * row_levels(ones, 4, 0.05, rows=rows, fixed_size=True).sum() == pytest.approx(
            0.05
        )


def test_the_unseen_mass_is_covered_as_often_as_promised():
    rng, wrong, slack = np.random.default_rng(1), 0, []
    chances = np.array([0.95, 0.04, 0.01])
    for draws in rng.choice(3, (2000, 40), p=chances):
        seen, first = np.unique(draws, return_index=True)
        bound = unseen_mass(len(seen), len(draws) - 1 - first.max(), 0.5)
        wrong += bound < 1 - chances[seen].sum()
        slack.append(bound)
    assert 0 < wrong / 2000 <= 0.5
    assert np.median(slack) < 0.15


def test_a_discovered_outcome_is_missed_with_its_own_share_of_the_level():
    hits, chances = np.arange(1, 61), np.geomspace(1e-9, 0.999, 600)[:, None]
    low, high = discovered_intervals(hits, 60, 0.1).T
    missed = (binom.pmf(hits, 60, chances) * ((chances < low) | (chances > high))).sum(axis=1)
    assert 0.07 < (missed / chances[:, 0]).max() <= 0.1


@pytest.mark.parametrize(
    ("chances", "least"), [([0.97] + [0.001] * 30, 0.1), ([0.3] * 3 + [0.002] * 50, 0.0)]
)
def test_the_undiscovered_mass_is_covered_at_every_size_at_once(chances, least):
    sizes, wrong = np.arange(1, 201), []
    bounds = undiscovered_mass(np.arange(1, 60)[:, None], sizes, 0.4)
    for draws in np.random.default_rng(2).choice(len(chances), (1500, 200), p=chances):
        new = np.isin(sizes - 1, np.unique(draws, return_index=True)[1])
        rest = 1 - (np.take(chances, draws) * new).cumsum()
        wrong.append((rest > bounds[new.cumsum() - 1, sizes - 1]).any())
    assert least < np.mean(wrong) <= 0.4


@pytest.mark.parametrize("confidence", [0, 1, 95, float("nan"), "0.95", None])
def test_a_confidence_lies_strictly_between_0_and_1(confidence):
    with pytest.raises(InputError, match="strictly between 0 and 1"):
        miss_chance(confidence)
