"""The largest boxes inside a set of joint actions, and the choice among them.

A box is one non-empty set of actions for each agent, as bool [agents, actions]. One box is larger
than another if the sum of its sides is, and then if their product is.
"""

import numpy as np

from shieldwall.kernels import checkpoint, kernel

# Finding the largest box is NP-hard. Past these, the search settles for what it has found.
MAX_BRANCHES = 200_000
MAX_TIES = 256

_OUT, _OPEN, _KEPT = 0, 1, 2


def largest_boxes(
    patterns: np.ndarray, joint: np.ndarray, anchors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """All largest boxes in each non-empty pattern, bool [patterns, joint actions].

    Where `anchors` is not -1, only boxes that hold that joint action count. Returns the offsets of
    each pattern's boxes, the boxes in a fixed order, and whether every search was complete.

    This is branch and bound: take a forbidden joint action inside the box, and either drop one of
    its components or keep that component for good.
    """
    offsets = np.zeros(len(patterns) + 1, np.int64)
    boxes = np.zeros((len(patterns) + MAX_TIES, joint.shape[1], joint.max() + 1), bool)
    done, complete = 0, True
    while done < len(patterns):
        if done:
            boxes = np.concatenate((boxes, boxes))
        done, whole = _search(patterns, joint, anchors, done, offsets, boxes)
        complete &= whole
    return offsets, boxes[: offsets[-1]], complete


@kernel(tiered=True)
def _search(
    patterns: np.ndarray, joint: np.ndarray, anchors: np.ndarray, done: int, offsets: np.ndarray,
    boxes: np.ndarray,
) -> tuple[int, bool]:  # fmt: skip
    """Goes on while `boxes` has room. Gives the patterns done, and whether these were complete."""
    _, agents, actions = boxes.shape
    stack = np.empty((agents * actions + 2, agents, actions), np.int8)
    forbidden = np.empty(len(joint), np.int64)
    sides = np.empty(agents, np.int64)
    complete = True
    for p in range(done, len(patterns)):
        first = offsets[p]
        if first + MAX_TIES > len(boxes):
            return p, complete
        for agent in range(agents):
            for action in range(actions):
                stack[0, agent, action] = _OUT
        count = 0
        for j in range(len(joint)):
            if patterns[p, j]:
                for agent in range(agents):
                    stack[0, agent, joint[j, agent]] = _OPEN
            else:
                forbidden[count] = j
                count += 1
        if anchors[p] >= 0:
            for agent in range(agents):
                stack[0, agent, joint[anchors[p], agent]] = _KEPT
        top = ties = branches = best_sum = best_volume = 0
        while top >= 0:
            checkpoint()
            branches += 1
            if branches > MAX_BRANCHES and ties:
                complete = False
                break
            total, volume = 0, 1
            for agent in range(agents):
                sides[agent] = 0
                for action in range(actions):
                    sides[agent] += stack[top, agent, action] != _OUT
                total += sides[agent]
                volume *= sides[agent]
            if volume == 0 or total < best_sum or (total == best_sum and volume < best_volume):
                top -= 1
                continue
            # The conflict with the fewest ways out; a side's last action is no way out.
            fewest, culprit, dropped = agents + 1, 0, 0
            for i in range(count):
                ways, last = 0, 0
                for agent in range(agents):
                    status = stack[top, agent, joint[forbidden[i], agent]]
                    if status == _OUT:
                        ways = agents + 1
                        break
                    if status == _OPEN and sides[agent] > 1:
                        ways, last = ways + 1, agent
                if ways < fewest:
                    fewest, culprit, dropped = ways, last, joint[forbidden[i], last]
                    if ways <= 1:
                        break
            if fewest > agents:
                if total > best_sum or volume > best_volume:
                    best_sum, best_volume, ties = total, volume, 0
                if ties < MAX_TIES:
                    for agent in range(agents):
                        for action in range(actions):
                            boxes[first + ties, agent, action] = stack[top, agent, action] != _OUT
                    ties += 1
                top -= 1
            elif fewest == 0:
                top -= 1
            else:
                if fewest > 1:
                    for agent in range(agents):
                        for action in range(actions):
                            stack[top + 1, agent, action] = stack[top, agent, action]
                    stack[top, culprit, dropped] = _KEPT
                    top += 1
                stack[top, culprit, dropped] = _OUT
        offsets[p + 1] = first + ties
    return len(patterns), complete


def members(boxes: np.ndarray, action_counts: tuple[int, ...]) -> np.ndarray:
    """bool [boxes, joint actions]: the joint actions inside each box."""
    inside = np.ones((len(boxes), 1), bool)
    for agent, count in reversed(list(enumerate(action_counts))):  # numpy likes long last axes
        inside = boxes[:, agent, :count, None] & inside[:, None, :]
        inside = inside.reshape(len(boxes), count * inside.shape[2])
    return inside


@kernel(tiered=True)
def most_rewarding(
    begin: np.ndarray, end: np.ndarray, inside: np.ndarray, first_row: np.ndarray,
    state: np.ndarray, choice: np.ndarray, worth: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """For each node, the box from `begin` up to `end` that holds the best row; the first if equal.

    `inside` is from `members`, and `worth` [rows, 2] is compared by `_better`.
    """
    chosen = np.empty(len(begin), np.int64)
    for node in range(len(begin)):
        chosen[node] = begin[node]
        if end[node] - begin[node] < 2:
            continue
        best = -1
        for box in range(begin[node], end[node]):
            checkpoint()
            for joint in range(inside.shape[1]):
                if inside[box, joint]:
                    row = first_row[node] + choice[state[node], joint]
                    if best < 0 or _better(worth, row, best):
                        best, chosen[node] = row, box
    return chosen


@kernel(tiered=True)
def best_actions(
    safe: np.ndarray, first_row: np.ndarray, state: np.ndarray, choice: np.ndarray,
    worth: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """bool [nodes, joint actions]: the safe ones that no other safe one beats."""
    optimal = np.empty(safe.shape, np.bool_)
    for node in range(len(safe)):
        best = -1
        for joint in range(safe.shape[1]):
            row = first_row[node] + choice[state[node], joint]
            if safe[node, joint] and (best < 0 or _better(worth, row, best)):
                best = row
        for joint in range(safe.shape[1]):
            row = first_row[node] + choice[state[node], joint]
            optimal[node, joint] = safe[node, joint] and not _better(worth, best, row)
    return optimal


@kernel(inline="always")
def _better(worth: np.ndarray, row: int, other: int) -> bool:
    """By the first column, then the second. Rewards are float32, so tiny differences are noise."""
    # The factor makes numba subtract in float64, as Python does.
    gain, sooner = 1.0 * worth[row, 0] - worth[other, 0], 1.0 * worth[row, 1] - worth[other, 1]
    noise = 2e-7 * (1 + abs(worth[other, 0]))
    return gain > noise or (gain >= -noise and sooner > 2e-7 * (1 + abs(worth[other, 1])))
