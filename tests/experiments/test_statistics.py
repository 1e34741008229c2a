import numpy as np
import pytest
from scipy import stats

from shieldwall.experiments.statistics import (
    binomial_share,
    bootstrap_band,
    bootstrap_means,
    paired,
    trailing_means,
)


@pytest.mark.parametrize(("hits", "trials"), [(0, 100), (1, 1), (7, 20), (180, 250_000)])
def test_binomial_intervals_are_scipys_exact_ones(hits, trials):
    share = binomial_share(hits, trials)
    expected = stats.binomtest(hits, trials).proportion_ci(method="exact")
    assert (share.low, share.high) == pytest.approx(tuple(expected), abs=1e-9)
    assert share.value == hits / trials


def test_no_episodes_give_no_share():
    assert binomial_share(0, 0) is None


def test_the_bootstrap_agrees_with_scipys():
    values = np.random.default_rng(3).exponential(size=30)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=1).confidence_interval
    (estimate,) = bootstrap_means([values])
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), abs=0.02)
    assert estimate == pytest.approx(bootstrap_means([values[:7], values, values + 1])[1])


def test_constant_data_and_single_seeds():
    estimates = bootstrap_means([[2.0, 2.0, 2.0], [], [2.0]])
    assert estimates == [(2.0, 2.0, 2.0, 3), None, (2.0, None, None, 1)]


@pytest.mark.parametrize("seeds", [2, 3, 6, 7, 20])
def test_bands_equal_those_of_plain_resampling(seeds):
    rng = np.random.default_rng(seeds)
    table = np.where(rng.random((seeds, 40)) < 0.1, np.nan, rng.normal(size=(seeds, 40)))
    table[0] = rng.normal(size=40)
    counts = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), 10_000)
    with np.errstate(invalid="ignore"):
        means = counts @ np.nan_to_num(table) / (counts @ ~np.isnan(table))
    expected = np.nanquantile(means, (0.025, 0.975), axis=0)
    # With few seeds, a tail that falls between two resamples takes one of them.
    np.testing.assert_allclose(bootstrap_band(table)[1:], expected, atol=0.03 * (seeds < 7) + 1e-12)


def test_missing_points_are_left_out_and_never_read_as_zero():
    mean, low, high = bootstrap_band([[np.nan, -5.0, -1.0], [np.nan, np.nan, -3.0]])
    np.testing.assert_array_equal(mean, [np.nan, -5.0, -2.0])
    np.testing.assert_array_equal(low, [np.nan, -5.0, -3.0])
    np.testing.assert_array_equal(high, [np.nan, -5.0, -1.0])


def test_pairing_removes_what_seeds_share():
    first = {seed: 100.0 * seed + 1 for seed in range(6)}
    second = {seed: 100.0 * seed for seed in reversed(range(1, 9))}
    assert paired(first, second) == [1.0] * 5
    assert paired({0: 1.0}, {1: 1.0}) == []


def test_a_lone_quick_episode_is_pooled_with_those_before_it():
    counts, means = np.array([1, 0, 3, 1, 0, 8]), np.array([5, np.nan, -15, 9, np.nan, 2])
    np.testing.assert_allclose(trailing_means(means, counts, 4), [np.nan, np.nan, -10, -9, -9, 2])
    np.testing.assert_allclose(trailing_means(means, counts, 99)[-2:], [np.nan, -15 / 13])
    assert np.isnan(trailing_means(np.full(2, np.nan), np.zeros(2, int), 4)).all()
