"""Following a graph's rows and edges, many at once."""

import numpy as np

from shieldwall.logic.monitor import Monitor

# A monitor's transitions over the distinct valuations, and which of those each state has.
Judge = tuple[np.ndarray, np.ndarray]


def judge_of(monitor: Monitor, truth: np.ndarray) -> Judge:
    """`truth` is bool [states, the monitor's labels]."""
    _, first, letter = np.unique(row_keys(truth), return_index=True, return_inverse=True)
    return monitor.table(truth[first]), letter


def spans(start: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All numbers from `start[o]` up to `start[o + 1]`, after the place of their o in `owners`."""
    first, count = start[owners], start[owners + 1] - start[owners]
    numbers = np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())
    return np.repeat(np.arange(len(owners)), count), numbers


def row_keys(rows: np.ndarray) -> np.ndarray:
    """Each row of integers as one value that can be sorted, and hashed after `tolist`."""
    padded = np.zeros((len(rows), rows.shape[1] + 1), np.int32)  # never of zero width
    padded[:, 1:] = rows
    return padded.view(f"V{4 * padded.shape[1]}").ravel()
