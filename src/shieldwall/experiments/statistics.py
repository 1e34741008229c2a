"""95% intervals over seeds. The same numbers always give the same interval."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_TAILS = (0.025, 0.975)
_RESAMPLES = 10_000
# So many columns are resampled at once: enough to share the calls, and few enough to stay in cache.
_COLUMNS = 16
# Up to here the resamples mostly repeat one another, so each distinct one is taken once.
_FEW_SEEDS = 6


class Estimate(NamedTuple):
    """A value from `samples` seeds or episodes. One seed gives no interval."""

    value: float
    low: float | None
    high: float | None
    samples: int


def trailing_means(means: np.ndarray, counts: np.ndarray, least: int) -> np.ndarray:
    """Each row's mean, pooled with as many rows before it as it takes to hold `least` samples.

    Rows that have too few behind them give NaN, unless all rows together have too few.
    """
    held = np.append(0, np.cumsum(counts))
    sums = np.append(0, np.cumsum(np.nan_to_num(means) * counts))
    first = np.searchsorted(held, held[1:] - max(min(least, held[-1]), 1), "right") - 1
    with np.errstate(invalid="ignore"):
        return np.where(first < 0, np.nan, (sums[1:] - sums[first]) / (held[1:] - held[first]))


def bootstrap_band(values: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of each column of [seeds, points], and its percentile bootstrap interval.

    NaN marks a missing value, which is left out. A column of nothing else gives NaN.
    """
    table = np.asarray(values, float)
    known, filled = ~np.isnan(table), np.nan_to_num(table)
    with np.errstate(invalid="ignore"):
        mean = filled.sum(0) / known.sum(0)
    band = np.array([mean, mean])
    alike: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(np.fmin.reduce(table) < np.fmax.reduce(table)).tolist():
        alike.setdefault(known[:, column].tobytes(), []).append(column)
    for present, columns in alike.items():
        counts, sizes, options = _resamples(present)
        for begin in range(0, len(columns), _COLUMNS):
            part = columns[begin : begin + _COLUMNS]
            means = filled[:, part].T @ counts / sizes
            band[:, part] = np.quantile(means, _TAILS, axis=1, overwrite_input=True, **options)
    return mean, band[0], band[1]


@lru_cache(maxsize=32)
def _resamples(present: bytes) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Counts [seeds, resamples] of the `present` seeds, their sums, and how to rank them."""
    counts = _counts(len(present)) * np.frombuffer(present, bool)
    counts, options = counts[counts.any(1)], {}
    if len(present) <= _FEW_SEEDS:
        codes = counts @ (_FEW_SEEDS + 1) ** np.arange(len(present))
        _, first, repeats = np.unique(codes, return_index=True, return_counts=True)
        counts, options = counts[first], {"weights": repeats, "method": "inverted_cdf"}
    return np.ascontiguousarray(counts.T, float), counts.sum(1, float), options


@lru_cache(maxsize=4)
def _counts(seeds: int) -> np.ndarray:
    return np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)


def bootstrap_means(samples: Sequence[Sequence[float]]) -> list[Estimate | None]:
    """The mean of each sample, which has one value for each of its seeds. None if it is empty."""
    estimates: list[Estimate | None] = [None] * len(samples)
    for size in set(map(len, samples)) - {0}:
        places = [place for place, sample in enumerate(samples) if len(sample) == size]
        band = np.transpose(bootstrap_band(np.transpose([samples[place] for place in places])))
        for place, (mean, low, high) in zip(places, band.tolist(), strict=True):
            low, high = (low, high) if size > 1 else (None, None)
            estimates[place] = Estimate(mean, low, high, size)
    return estimates


def paired(first: Mapping[int, float], second: Mapping[int, float]) -> list[float]:
    """`first` minus `second`, for the seeds that both have."""
    return [first[seed] - second[seed] for seed in sorted(first.keys() & second.keys())]


def binomial_share(hits: int, trials: int) -> Estimate | None:
    """A share with its exact (Clopper-Pearson) interval, which stays honest at zero hits."""
    from scipy.special import betaincinv

    if not trials:
        return None
    low = betaincinv(hits, trials - hits + 1, _TAILS[0]) if hits else 0.0
    high = betaincinv(hits + 1, trials - hits, _TAILS[1]) if hits < trials else 1.0
    return Estimate(hits / trials, float(low), float(high), trials)
