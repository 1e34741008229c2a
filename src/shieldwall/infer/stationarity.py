"""Testing whether what follows a state and a joint action depends on the time."""

import math

import numpy as np

# The chance that a Markov game is ever blamed.
FALSE_ALARM = 1e-6


def timed_step(row: np.ndarray, time: np.ndarray, outcome: np.ndarray) -> int | None:
    """A step whose outcome, in its row, is far more frequent at its time than at others.

    Each such triple is tried by the ratio of two likelihoods: that of one unknown chance at that
    time and another elsewhere, averaged over both, and the greatest that a single chance gives.
    Its expectation is at most 1, however play adapts (Wasserman, Ramdas and Balakrishnan,
    "Universal inference", 2020).
    """
    from scipy.special import betaln, xlogy

    if not len(row):
        return None
    at_time, with_outcome = _paired(row, time), _paired(row, outcome)
    _, first, hits = np.unique(_paired(at_time, outcome), return_index=True, return_counts=True)
    total, trials, all_hits = (np.bincount(g)[g[first]] for g in (row, at_time, with_outcome))
    other_hits, misses = all_hits - hits, total - all_hits
    apart = betaln(hits + 1, trials - hits + 1)
    apart += betaln(other_hits + 1, total - trials - other_hits + 1)
    together = xlogy(all_hits, all_hits / total) + xlogy(misses, misses / total)
    evidence = np.where(hits * total > all_hits * trials, apart - together, -np.inf)
    suspect = evidence.max() > math.log(len(first) / FALSE_ALARM)
    return int(first[evidence.argmax()]) if suspect else None


def _paired(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A number from 0 up for each distinct pair."""
    return np.unique(left * (right.max() + 1) + right, return_inverse=True)[1]
