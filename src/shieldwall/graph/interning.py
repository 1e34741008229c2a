"""Compiled bookkeeping for exploration: numbering keys, and merging outcomes into rows."""

import numpy as np

from shieldwall.kernels import checkpoint, kernel

_MIX = np.uint64(0x9E3779B97F4A7C15)

# What `add_rows` can find wrong with a game.
FINE, OUT_OF_BOUNDS, NO_OUTCOME, NO_ACTION = range(4)


class KeySet:
    """Numbers distinct keys in the order of their arrival."""

    def __init__(self, words: int) -> None:
        self.keys = np.empty((0, words), np.uint32)
        self.slots = np.zeros(1, np.int32)
        self.count = 0

    def reserve(self, more: int) -> None:
        if self.count + more > len(self.keys):
            known = self.keys[: self.count]
            size = 1 << (self.count + more).bit_length()
            self.keys = np.empty((size, known.shape[1]), np.uint32)
            self.slots = np.zeros(2 * size, np.int32)
            _intern_all(known, self.keys, self.slots, 0)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """The numbers of `keys`, uint32 [count, words]."""
        self.reserve(len(keys))
        numbers, self.count = _intern_all(keys, self.keys, self.slots, self.count)
        return numbers


@kernel(inline="always")
def _mix(digest: np.uint64, value: int) -> np.uint64:
    digest = (digest ^ np.uint64(value)) * _MIX
    return digest ^ digest >> np.uint64(32)


@kernel(inline="always")
def _intern(given: np.ndarray, i: int, keys: np.ndarray, slots: np.ndarray, count: int) -> int:
    """The number of `given[i]`, which is `count` if it is new. A slot holds a number plus one."""
    digest = np.uint64(0)
    for word in range(keys.shape[1]):
        digest = _mix(digest, given[i, word])
    slot = np.int64(digest >> np.uint64(1)) & len(slots) - 1
    number = -1
    while number < 0:
        if slots[slot] == 0:
            slots[slot] = count + 1
            for word in range(keys.shape[1]):
                keys[count, word] = given[i, word]
        number = slots[slot] - 1
        for word in range(keys.shape[1]):
            if number >= 0 and keys[number, word] != given[i, word]:
                number = -1
        slot = slot + 1 & len(slots) - 1
    return number


@kernel(tiered=True)
def _intern_all(
    given: np.ndarray, keys: np.ndarray, slots: np.ndarray, count: int
) -> tuple[np.ndarray, int]:
    numbers = np.empty(len(given), np.int32)
    for i in range(len(given)):
        numbers[i] = _intern(given, i, keys, slots, count)
        count += numbers[i] == count
    return numbers, count


@kernel(tiered=True, error_model="numpy")
def add_rows(
    available: np.ndarray,
    words: np.ndarray,
    weights: np.ndarray,
    rewards: np.ndarray,
    columns: np.ndarray,
    joint: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
    count: int,
    choice: np.ndarray,
    row_start: np.ndarray,
    edge_start: np.ndarray,
    successor: np.ndarray,
    probability: np.ndarray,
    reward: np.ndarray,
) -> tuple[int, int, int, int]:
    """Append the rows of some `columns` of `Expansion.expand`, merging equal successors and rows.

    `choice` and `row_start` begin at the first of these states, and all arrays must have room.
    Returns the number of keys, and a fault with the state and joint action that showed it.
    """
    agents, actions, outcomes, _ = rewards.shape
    width = len(words)
    found = np.empty((outcomes, width), np.uint32)
    weight = np.empty(outcomes, np.int64)
    earned = np.empty((outcomes, agents))
    size = 4
    while size < 2 * actions:
        size *= 2
    row_of = np.empty(size, np.int64)  # by hash; rows of earlier states count as free slots
    for i in range(size):
        row_of[i] = -1
    row = row_start[0]
    for b, column in enumerate(columns):
        for j in range(actions):
            checkpoint()
            choice[b, j] = -1
            legal = True
            for agent in range(agents):
                legal &= available[column, agent, joint[j, agent]]
            if not legal:
                continue
            distinct = total = 0
            for k in range(outcomes):
                share = weights[j, k, column]
                if share < 0:
                    return count, OUT_OF_BOUNDS, b, j
                if share == 0:
                    continue
                at = distinct
                for other in range(distinct):
                    same = True
                    for word in range(width):
                        same &= found[other, word] == words[word, j, k, column]
                    if same:
                        at = other
                if at == distinct:
                    distinct += 1
                    weight[at] = 0
                    for word in range(width):
                        found[at, word] = words[word, j, k, column]
                    for agent in range(agents):
                        earned[at, agent] = 0.0
                weight[at] += share
                total += share
                for agent in range(agents):
                    earned[at, agent] += 1.0 * share * rewards[agent, j, k, column]
            if total == 0:
                return count, NO_OUTCOME, b, j

            # Write the row, then keep it only if this state has no equal one.
            first, digest = edge_start[row], np.uint64(0)
            for at in range(distinct):
                number = _intern(found, at, keys, slots, count)
                count += number == count
                successor[first + at] = number
                probability[first + at] = weight[at] / total
                for agent in range(agents):
                    reward[first + at, agent] = earned[at, agent] / weight[at]
                digest = _mix(digest, number)
            slot = np.int64(digest >> np.uint64(1)) & size - 1
            while row_of[slot] >= row_start[b]:
                old = edge_start[row_of[slot]]
                same = edge_start[row_of[slot] + 1] - old == distinct
                for at in range(distinct if same else 0):
                    same &= successor[old + at] == successor[first + at]
                    same &= probability[old + at] == probability[first + at]
                    for agent in range(agents):
                        same &= reward[old + at, agent] == reward[first + at, agent]
                if same:
                    break
                slot = slot + 1 & size - 1
            if row_of[slot] < row_start[b]:
                row_of[slot] = row
                row += 1
                edge_start[row] = first + distinct
            choice[b, j] = row_of[slot] - row_start[b]
        if row == row_start[b]:
            return count, NO_ACTION, b, 0
        row_start[b + 1] = row
    return count, FINE, 0, 0


@kernel(tiered=True)
def copy_rows(
    owner: np.ndarray,
    row_start: np.ndarray,
    edge_start: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    new_edge_start: np.ndarray,
    new_edges: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Lay out, state by state, the rows of each one's `owner` (-1 for none)."""
    (successor, probability, reward), (to_successor, to_probability, to_reward) = edges, new_edges
    row = edge = new_edge_start[0] = 0
    for source in owner:
        if source < 0:
            continue
        for old_row in range(row_start[source], row_start[source + 1]):
            for old in range(edge_start[old_row], edge_start[old_row + 1]):
                to_successor[edge], to_probability[edge] = successor[old], probability[old]
                for agent in range(reward.shape[1]):
                    to_reward[edge, agent] = reward[old, agent]
                edge += 1
            row += 1
            new_edge_start[row] = edge
