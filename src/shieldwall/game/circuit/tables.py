"""Tables that list only some values of their keys, as shared decision diagrams."""

from collections.abc import Sequence

import numpy as np

from shieldwall.game.circuit import words
from shieldwall.game.circuit.gates import FALSE, Circuit
from shieldwall.game.circuit.words import Word

_ABSENT = 2**31 - 1


def member(c: Circuit, keys: Sequence[Word], rows: np.ndarray) -> int:
    """Whether the words have the values of one of `rows[count, words]`."""
    return _diagrams(c, keys, rows, np.ones((len(rows), 1), bool), FALSE)[0]


def select(c: Circuit, keys: Sequence[Word], rows: np.ndarray, truth: np.ndarray) -> list[int]:
    """A literal for each column of `truth[count, columns]`. Off the distinct rows, any value."""
    return _diagrams(c, keys, rows, truth, None)


def look_up(c: Circuit, keys: Sequence[Word], rows: np.ndarray, values: np.ndarray) -> Word:
    """`values[count]`, none of them negative. Off the distinct rows, any of them or 0."""
    most = int(values.max(initial=0))
    if not most:
        return words.ZERO
    truth = values[:, None] >> np.arange(most.bit_length()) & 1 == 1
    return words.clamp(c, words.from_bits(select(c, keys, rows, truth)), 0, most)


def row_bits(keys: Sequence[Word], rows: np.ndarray) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The words' bits, highest first; their values in each row; and the rows that are in range."""
    places = [(k, i) for k, key in enumerate(keys) for i in reversed(range(len(key.bits)))]
    matrix = np.zeros((len(rows), len(places)), bool)
    for column, (k, i) in enumerate(places):
        matrix[:, column] = rows[:, k].astype(np.int64) >> i & 1
    fits = ((rows >= [key.low for key in keys]) & (rows <= [key.high for key in keys])).all(axis=1)
    return [keys[k].bits[i] for k, i in places], matrix, np.asarray(fits)


def _diagrams(
    c: Circuit, keys: Sequence[Word], rows: np.ndarray, truth: np.ndarray, elsewhere: int | None
) -> list[int]:
    bits, matrix, fits = row_bits(keys, rows)
    matrix, truth = matrix[fits], truth[fits]
    if not len(matrix) or not bits:
        return list(map(int, truth.any(axis=0)))
    order = np.lexsort(np.packbits(matrix, axis=1).T[::-1])
    matrix, differs = matrix[order], np.diff(matrix[order], axis=0)
    # The first bit in which each row departs from the one before.
    fork = np.append(-1, np.where(differs.any(axis=1), differs.argmax(axis=1), len(bits)))
    heads = np.flatnonzero(fork < len(bits))
    nodes = truth[order[heads]].astype(np.int64)
    for level in reversed(range(len(bits))):
        begins = fork[heads] < level
        children = np.full((2, int(begins.sum()), truth.shape[1]), _ABSENT, np.int64)
        children[matrix[heads, level].astype(int), begins.cumsum() - 1] = nodes
        filler = children[::-1] if elsewhere is None else elsewhere
        otherwise, then = np.where(children == _ABSENT, filler, children)
        pairs, number = np.unique(then << 32 | otherwise, return_inverse=True)
        made = [c.choose(bits[level], pair >> 32, pair & _ABSENT) for pair in pairs.tolist()]
        nodes, heads = np.array(made, np.int64)[number].reshape(then.shape), heads[begins]
    return list(nodes[0].tolist())
