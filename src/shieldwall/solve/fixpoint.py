"""Winning regions of safety games, with chance as an adversary.

`choice[state[n], j]` says which of node `n`'s rows the joint action `j` takes, or is -1. `own[j]`
is the part of joint action `j` that the shield controls; an empty `own` means all of it.
"""

import numpy as np

from shieldwall.kernels import kernel
from shieldwall.solve.product import Rows

WINNING = np.iinfo(np.int32).max


@kernel()
def losing_times(
    rows: Rows,
    state: np.ndarray,
    choice: np.ndarray,
    own: np.ndarray,
    lost: np.ndarray,
    exact: bool,
) -> np.ndarray:
    """For each node, `WINNING`, or the steps within which a violation can be forced.

    Nodes marked `lost` get 0; others without rows are winning. Without `exact` the finite times
    are mere marks, and far fewer sweeps are needed.
    """
    row_start, edge_start, target = rows
    count = len(state)
    time = np.full(count, WINNING, np.int32)
    for node in range(count):
        if lost[node]:
            time[node] = 0
    verdict = np.zeros(own.max() + 1 if len(own) else 0, np.int8)  # unseen, safe so far, unsafe
    sweep, changed = 0, True
    while changed:
        sweep, changed = sweep + 1, False
        needed = sweep if exact else WINNING

        def safe(row: int, needed: int) -> bool:
            fine = True
            for edge in range(edge_start[row], edge_start[row + 1]):
                fine &= target[edge] >= 0 and time[target[edge]] >= needed
            return fine

        for step in range(count):
            # Losses travel against the edges, mostly but not always towards lower numbers.
            node = count - 1 - step if sweep % 2 else step
            if time[node] != WINNING or row_start[node] == row_start[node + 1]:
                continue
            holds = False
            if len(own):
                for action in range(len(verdict)):
                    verdict[action] = 0
                for joint in range(len(own)):
                    taken = choice[state[node], joint]
                    if taken >= 0 and verdict[own[joint]] != 2:
                        verdict[own[joint]] = 1 if safe(row_start[node] + taken, needed) else 2
                for action in range(len(verdict)):
                    holds |= verdict[action] == 1
            else:
                for row in range(row_start[node], row_start[node + 1]):
                    if safe(row, needed):
                        holds = True
                        break
            if not holds:
                time[node], changed = sweep, True
    return time


@kernel()
def safe_actions(
    rows: Rows, state: np.ndarray, choice: np.ndarray, winning: np.ndarray
) -> np.ndarray:
    """bool [nodes, joint actions]: at winning nodes, those whose successors are all winning."""
    row_start, edge_start, target = rows
    safe = np.zeros((len(state), choice.shape[1]), np.bool_)
    for node in range(len(state)):
        if not winning[node]:
            continue
        for joint in range(choice.shape[1]):
            if choice[state[node], joint] >= 0:
                row, fine = row_start[node] + choice[state[node], joint], True
                for edge in range(edge_start[row], edge_start[row + 1]):
                    fine &= target[edge] >= 0 and winning[target[edge]]
                safe[node, joint] = fine
    return safe


@kernel()
def rows_taken(
    row_start: np.ndarray, state: np.ndarray, choice: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """bool [rows]: those that some joint action in `actions` [nodes, joint actions] takes."""
    taken = np.zeros(row_start[-1], np.bool_)
    for node in range(len(state)):
        for joint in range(choice.shape[1]):
            if actions[node, joint] and choice[state[node], joint] >= 0:
                taken[row_start[node] + choice[state[node], joint]] = True
    return taken
