"""The sweeps of backward induction, on all nodes or on one of each sort."""

from typing import NamedTuple

import numpy as np

from shieldwall.kernels import checkpoint, kernel

# Values this close differ only by the order of a sum.
_ROUNDING = 1e-12


class Choices(NamedTuple):
    """The rows that each chooser may take. They lead to places, which have values.

    Most rows are certain, and pay what any other step into their target pays. Such a plain row is a
    mere index, which makes a sweep several times quicker. The others are mixed.
    """

    place: np.ndarray  # uint32 [choosers], whose value it decides
    floor: np.ndarray  # float64 [choosers], 0 if it has no rows and otherwise -inf
    entry: np.ndarray  # float64 [places], what a plain row into it pays
    plain_start: np.ndarray  # uint32 [choosers + 1]
    plain: np.ndarray  # uint32 [plain rows]
    mixed_chooser: np.ndarray  # uint32 [mixed rows]
    mixed_reward: np.ndarray  # float64 [mixed rows]
    mixed_start: np.ndarray  # uint32 [mixed rows + 1]
    mixed_target: np.ndarray  # uint32 [mixed edges]
    mixed_chance: np.ndarray  # float64 [mixed edges]


@kernel(tiered=True, error_model="numpy")
def sweep(choices: Choices, value: np.ndarray, total: np.ndarray, left: int, most: int) -> int:
    """Make up to `most` of the `left` sweeps, and give how many are left then.

    Each renews `value` and adds it to `total`. It stops before one in which two choosers of a place
    disagree.
    """
    place, entry, places = choices.place, choices.entry, len(value)
    best, entering = np.empty(len(place)), np.empty(places)
    for i in range(places):
        entering[i] = entry[i] + value[i]
    for _ in range(min(most, left)):
        checkpoint()
        _best_of(choices.plain_start, choices.plain, entering, choices.floor, best)
        for row, chooser in enumerate(choices.mixed_chooser):
            expected = choices.mixed_reward[row]
            for edge in range(choices.mixed_start[row], choices.mixed_start[row + 1]):
                expected += choices.mixed_chance[edge] * value[choices.mixed_target[edge]]
            best[chooser] = max(best[chooser], expected)
        # Each place's first chooser has the place's own number.
        for chooser in range(places, len(place)):
            if abs(best[chooser] - best[place[chooser]]) > _ROUNDING * (1 + abs(best[chooser])):
                return left
        low, high = np.inf, -np.inf
        for i in range(places):
            low, high = min(low, best[i] - value[i]), max(high, best[i] - value[i])
            value[i], entering[i] = best[i], entry[i] + best[i]
            total[i] += best[i]
        left -= 1
        # No later sweep adds less than `low` or more than `high` to any place.
        if (high - low) * left < 1e-10:
            for i in range(places):
                total[i] += left * (value[i] + low * (left + 1) / 2)
                value[i] += left * low
            return 0
    return left


@kernel(fastmath={"nnan", "nsz", "reassoc"})
def _best_of(
    start: np.ndarray, index: np.ndarray, values: np.ndarray, floor: np.ndarray, best: np.ndarray
) -> None:
    for chooser in range(len(best)):
        most = floor[chooser]
        for i in range(start[chooser], start[chooser + 1]):
            most = values[index[i]] if values[index[i]] > most else most
        best[chooser] = most


def lumped(choices: Choices, sort: np.ndarray, first: np.ndarray) -> Choices:
    """The same choices with each `sort` of node as one place, whose `first` node is given.

    Nodes of a sort that lead to the same sorts must get the same value, so one stands for them all.
    The others stay as choosers, and `sweep` notices if they part ways.
    """
    mixed = np.zeros(len(sort), bool)
    mixed[choices.mixed_chooser] = True
    kept, start, plain = _distinct_choosers(choices.plain_start, choices.plain, sort, first, mixed)
    chooser = np.empty(len(sort), np.uint32)
    chooser[kept] = np.arange(len(kept))
    return choices._replace(
        place=sort[kept],
        floor=choices.floor[kept],
        entry=choices.entry[first],
        plain_start=start,
        plain=plain,
        mixed_chooser=chooser[choices.mixed_chooser],
        mixed_target=sort[choices.mixed_target],
    )


@kernel()
def _distinct_choosers(
    old_start: np.ndarray, old: np.ndarray, sort: np.ndarray, first: np.ndarray, mixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that stay, and for each the set of sorts that its plain rows lead to."""
    kept, start = np.empty(len(sort), np.int64), np.zeros(len(sort) + 1, np.uint32)
    plain, met = np.empty(len(old), np.uint32), np.full(len(first), -1)
    twin_at = np.full(1 << int(np.log2(len(sort)) + 1), -1, np.int32)  # a cache, by hash
    count = 0
    for turn in range(len(first) + len(sort)):
        leads = turn < len(first)
        node = first[turn] if leads else turn - len(first)
        if not leads and first[sort[node]] == node:
            continue
        end, digest = np.int64(start[count]), _scattered(len(first) + sort[node])
        for row in range(old_start[node], old_start[node + 1]):
            target = sort[old[row]]
            if met[target] != turn:
                met[target], plain[end] = turn, target
                end, digest = end + 1, digest + _scattered(target)
        slot = np.int64(digest >> np.uint64(1)) & len(twin_at) - 1
        twin = twin_at[slot]
        same = not (leads or mixed[node]) and twin >= 0 and sort[kept[twin]] == sort[node]
        if same and start[twin + 1] - start[twin] == end - start[count]:
            for row in range(start[twin], start[twin + 1]):
                same &= met[plain[row]] == turn
            if same:
                continue
        if not mixed[node]:
            twin_at[slot] = count
        kept[count], start[count + 1] = node, end
        count += 1
    return kept[:count], start[: count + 1], plain[: start[count]]


@kernel(inline="always")
def _scattered(number: int) -> np.uint64:
    bits = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(20)
