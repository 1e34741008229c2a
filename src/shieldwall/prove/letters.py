"""Relating a monitor's memory to the nodes of a view. The result is a guess, to be proved."""

from collections.abc import Sequence

import numpy as np

from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.gates import Circuit
from shieldwall.game.circuit.sat import Solver
from shieldwall.game.circuit.words import Word
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.prove.cuts import Cut
from shieldwall.runtime.view_tables import ViewTable


def letters_of(
    solver: Solver, key: Sequence[Word], rows: np.ndarray, labels: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of one of the key's `rows` and the labels' truth in some state that has that key."""
    c: Circuit = solver.circuit
    given, values, _ = tables.row_bits(key, rows)
    if not (cut := Cut(c, labels, given)).width:
        return np.arange(len(rows)), cut.run(values)[:, 0]
    which, letters = [], []
    for row, own in enumerate(values):
        assumed = (np.array(given, int) ^ ~own).tolist()
        while (model := solver.solve(assumed)) is not None:
            which.append(row)
            letters.append(model.truths(labels))
            flags = list(map(words.flag, labels))
            assumed.append(tables.member(c, flags, letters[-1][None].astype(int)) ^ 1)
    return np.array(which, int), np.array(letters, bool).reshape(-1, len(labels))


def safe_memory(
    table: ViewTable, monitor: Monitor, node: np.ndarray, letters: np.ndarray
) -> np.ndarray:
    """bool [monitor states, nodes]: where no path of the table makes the monitor reject.

    A node may have any of the `letters` that are paired with it.
    """
    after, successors = monitor.table(letters), table.successors.reshape(len(table.keys), -1)
    # The added last column is for LOST, which is -1.
    safe = np.ones((monitor.states, len(table.keys) + 1), bool)
    while True:
        onward = np.array([own[successors].all(axis=1) for own in safe])
        state, pair = np.nonzero(safe[:, node] & ((after == REJECT) | ~onward[after, node]))
        if not len(pair):
            return safe[:, :-1]
        safe[state, node[pair]] = False
