"""Confidence sets for distributions that are known only by their samples.

A row is one unknown distribution. `miss` is the chance, over the data, that any interval of any
row is wrong: one minus the confidence.
"""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from shieldwall.errors import InputError

# Far more than the error of scipy's inverse beta functions, and far less than any interval.
_WIDEN = 1e-9


def miss_chance(confidence: float) -> float:
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise InputError(
            f"The confidence is {confidence!r}; it must lie strictly between 0 and 1, such as 0.95."
        )
    return 1.0 - confidence


def clopper_pearson(hits: ArrayLike, trials: ArrayLike, level: ArrayLike) -> np.ndarray:
    """float64 [..., 2]: intervals that each miss their probability with a chance of `level`.

    Without trials the interval is [0, 1]. Without hits its upper end is still above 0.
    """
    from scipy.special import betainccinv, betaincinv

    hit, tail = np.asarray(hits, np.float64), np.asarray(level, np.float64) / 2
    other = np.asarray(trials, np.float64) - hit
    low = np.where(hit > 0, betaincinv(np.maximum(hit, 1), other + 1, tail), 0.0)
    high = np.where(other > 0, betainccinv(hit + 1, np.maximum(other, 1), tail), 1.0)
    return np.stack([low * (1 - _WIDEN), np.minimum(high * (1 + _WIDEN), 1.0)], axis=-1)


def row_levels(
    samples: ArrayLike,
    outcomes: ArrayLike,
    miss: float,
    *,
    rows: int | None,
    fixed_size: bool = False,
) -> np.ndarray:
    """The level of each row's intervals, such that all of them together miss with `miss`.

    Args:
        samples: How many each row has.
        outcomes: The most outcomes that each row can have, seen or not.
        rows: How many rows exist. With None, `samples` must be in the order in which the rows were
            first tried, and the j-th gets the share 1 / (j (j + 1)), which sums to one.
        fixed_size: Whether `samples` were settled before any was drawn. Otherwise each size n gets
            the share 1 / (n (n + 1)), so the intervals hold at all sizes at once: play may depend
            on what it saw, and a model may be rebuilt as its data grow.
    """
    size = np.maximum(np.asarray(samples, np.float64), 1)
    place = np.arange(1.0, len(size) + 1)
    shares = place * (place + 1) if rows is None else np.full(len(size), float(max(rows, 1)))
    return miss / (shares * np.asarray(outcomes) * (1 if fixed_size else size * (size + 1)))


def discovered_intervals(hits: ArrayLike, trials: ArrayLike, level: ArrayLike) -> np.ndarray:
    """float64 [..., 2]: intervals for the seen outcomes of a row that may have any number more.

    They all hold but for the chance `level`, of which an outcome of probability p has the share p.
    Above its frequency, the frequency is a smaller share than that. Below it, h hits or more are at
    most p / frequency times as likely as h - 1 hits or more in one trial less.
    """
    hit, size = np.asarray(hits, np.float64), np.asarray(trials, np.float64)
    own = np.asarray(level) * hit / size
    low, high = clopper_pearson(hit - 1, size - 1, own), clopper_pearson(hit, size, own)
    return np.stack([low[..., 0], high[..., 1]], axis=-1)


def undiscovered_mass(distinct: ArrayLike, trials: ArrayLike, level: ArrayLike) -> np.ndarray:
    """A bound on the chance of a new outcome, wrong at any number of trials with at most `level`.

    While the new outcomes have the mass m, the repeats before the next one, times -log(1 - m), are
    at most an exponential variable. As m only falls, the repeats of all j such waits, times the
    last of these factors, are at most a gamma variable. Each j has the share 1 / (j (j + 1)).
    """
    from scipy.special import gammainccinv

    seen, level = np.asarray(distinct, np.float64), np.asarray(level)
    repeats, most = np.asarray(trials) - seen, gammainccinv(seen, level / (seen * (seen + 1)))
    bound = -np.expm1(-most / np.maximum(repeats, 1)) * (1 + _WIDEN)
    return np.where(repeats > 0, np.minimum(bound, 1.0), 1.0)


def unseen_mass(distinct: int, streak: int, miss: float) -> float:
    """A bound on the chance of a new outcome, when the last `streak` draws brought none.

    While j outcomes are known and the rest have the mass m, a streak that long has the chance
    (1 - m)^streak. Giving each j the level miss / (j (j + 1)) needs no limit on the outcomes.
    """
    if not streak:
        return 1.0
    level = miss / (distinct * (distinct + 1))
    return min(float(-np.expm1(np.log(level) / streak)) * (1 + _WIDEN), 1.0)
