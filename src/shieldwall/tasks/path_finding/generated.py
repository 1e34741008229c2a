"""The maps that have a name. Each is an array [rows, columns] of which cells are free.

Saved shields and runs hold only the name, so a map must never change: `RandomState` is the
generator whose numbers NumPy keeps the same across releases.
"""

from collections.abc import Callable

import numpy as np


def _loop() -> np.ndarray:
    free = np.ones((3, 3), bool)
    free[1, 1] = False
    return free


def _scattered() -> np.ndarray:
    return np.random.RandomState(0).permutation(32 * 32).reshape(32, 32) >= 102


def _rooms() -> np.ndarray:
    inside = np.arange(31) % 4 < 3
    free = inside[:, None] & inside[None]
    random = np.random.RandomState(0)
    for side in (free, free.T):
        for wall in range(3, 31, 4):
            side[wall, np.arange(0, 31, 4) + random.randint(3, size=8, dtype=np.int32)] = True
    return free


def _aisles() -> np.ndarray:
    return (np.arange(22) % 3 == 0)[:, None] | (np.arange(34) % 8 < 2)[None]


GENERATED: dict[str, Callable[[], np.ndarray]] = {
    "loop": _loop,
    "open": lambda: np.ones((8, 8), bool),
    "scattered": _scattered,
    "rooms": _rooms,
    "aisles": _aisles,
}
