"""Winning regions of safety games, with chance as an adversary.

`choice[state[n], j]` says which of node `n`'s rows the joint action `j` takes, or is -1. `own[j]`
is the part of joint action `j` that the shield controls; an empty `own` means all of it.
"""

import numpy as np

from shieldwall.kernels import checkpoint, kernel
from shieldwall.solve.product import Rows

WINNING = np.iinfo(np.int32).max


@kernel(tiered=True)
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
    time, actions = np.empty(count, np.int32), 0
    for node in range(count):
        time[node] = 0 if lost[node] else WINNING
    for action in own:
        actions = action + 1 if action >= actions else actions
    verdict = np.empty(actions, np.int32)  # unseen, safe so far, unsafe

    def safe(row: int, needed: int) -> bool:
        fine = True
        for edge in range(edge_start[row], edge_start[row + 1]):
            fine &= target[edge] >= 0 and time[target[edge]] >= needed
        return fine

    sweep, changed = 0, True
    while changed:
        sweep, changed = sweep + 1, False
        needed = sweep if exact else WINNING
        for step in range(count):
            checkpoint()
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


@kernel(tiered=True)
def safe_actions(
    rows: Rows, state: np.ndarray, choice: np.ndarray, winning: np.ndarray
) -> np.ndarray:
    """bool [nodes, joint actions]: at winning nodes, those whose successors are all winning."""
    row_start, edge_start, target = rows
    safe = np.zeros((len(state), choice.shape[1]), np.bool_)
    widest = 0
    for node in range(len(state)):
        count = row_start[node + 1] - row_start[node]
        widest = count if count > widest else widest
    # Many joint actions share a row, so a node's rows are judged first. Entry 0 is for no row.
    stays = np.zeros(widest + 1, np.bool_)
    for node in range(len(state)):
        checkpoint()
        if not winning[node]:
            continue
        first, own = row_start[node], state[node]
        for row in range(first, row_start[node + 1]):
            fine = True
            for edge in range(edge_start[row], edge_start[row + 1]):
                fine &= target[edge] >= 0 and winning[target[edge]]
            stays[row - first + 1] = fine
        for joint in range(choice.shape[1]):
            safe[node, joint] = stays[choice[own, joint] + 1]
    return safe


@kernel(tiered=True)
def rows_taken(
    row_start: np.ndarray, state: np.ndarray, choice: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """bool [rows]: those that some joint action in `actions` [nodes, joint actions] takes."""
    taken = np.zeros(row_start[-1], np.bool_)
    for node in range(len(state)):
        first, own = row_start[node], state[node]
        for joint in range(choice.shape[1]):
            if actions[node, joint] and choice[own, joint] >= 0:
                taken[first + choice[own, joint]] = True
    return taken
