"""Numbering the distinct rows of a boolean matrix."""

import numpy as np


def distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and for each row of `matrix` its number among them, as int32."""
    if 0 < matrix.shape[1] <= 8:  # each row is one byte, so counting takes the place of sorting
        byte = sum(column * np.uint8(128 >> i) for i, column in enumerate(matrix.T))
        present = np.bincount(byte, minlength=256) > 0
        rows = np.unpackbits(present.nonzero()[0].astype(np.uint8)[:, None], 1, matrix.shape[1])
        return rows.astype(matrix.dtype), (present.cumsum(dtype=np.int32) - 1)[byte]
    packed = np.packbits(matrix, axis=1)
    words = np.zeros((len(matrix), packed.shape[1] // 8 * 8 + 8), np.uint8)
    words[:, : packed.shape[1]] = packed
    words = words.view(np.uint64)
    order = np.lexsort(words.T)
    words = words[order]
    first = np.ones(len(matrix), bool)
    first[1:] = (words[1:] != words[:-1]).any(axis=1)
    number = np.empty(len(matrix), np.int32)
    number[order] = np.cumsum(first) - 1
    return matrix[order[first]], number


def numbered_on(rows: np.ndarray, numbers: dict[bytes, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number, going on from those in `numbers`; and where the new ones first are."""
    known, rows = len(numbers), np.ascontiguousarray(rows, np.int32)
    keys = rows.view(f"V{4 * rows.shape[1]}").ravel().tolist()
    found = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
    distinct, first = np.unique(found, return_index=True)
    return found, first[distinct >= known]
