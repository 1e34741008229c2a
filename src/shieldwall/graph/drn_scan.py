"""The compiled step of the DRN reader that takes lines apart and knows no grammar of values.

Models repeat a few probabilities and label sets endlessly. So the rest of each line is only given
a number here, and Python reads each distinct one once.
"""

from typing import NamedTuple

import numpy as np

from shieldwall.kernels import checkpoint, kernel

STATE, ACTION, EDGE, OTHER = range(4)
_TAB, _NEWLINE, _SPACE, _SLASH, _ZERO, _COLON, _BRACKET = b"\t\n /0:["
_STATE, _ACTION = (int.from_bytes(word) for word in (b"state", b"action"))


class Lines(NamedTuple):
    """The lines that are neither blank nor comments."""

    kind: np.ndarray
    target: np.ndarray  # the state that a STATE or EDGE line names
    rest: np.ndarray  # its place in `texts`; an OTHER line is there whole
    number: np.ndarray  # counted from 0
    texts: list[bytes]
    text_kind: np.ndarray  # the kind of the lines that have each text
    totals: list[int]  # the lines of each kind
    last_state: int  # the last STATE line
    last_state_byte: int


def scan(text: bytes) -> Lines:
    """`text` must end with a newline."""
    assert text.endswith(b"\n")
    most = len(text) // 2 + 1  # memory that is never touched costs nothing
    (kind, text_kind), target = np.empty((2, most), np.int8), np.empty(most, np.int64)
    rest, number, offset = np.empty((3, most + 1), np.int32)
    table, pool = np.zeros(1 << most.bit_length(), np.int32), np.empty(len(text), np.uint8)
    lines, totals = (kind, target, rest, number), np.zeros(4, np.int64)
    found, used, *last_state = _scan(
        np.frombuffer(text, np.uint8), *lines, text_kind, totals, offset, table, pool
    )
    texts = pool[:used].tobytes().split(b"\n")[:-1]
    kinds = text_kind[: len(texts)]
    return Lines._make(
        [*(part[:found] for part in lines), texts, kinds, totals.tolist(), *last_state]
    )


@kernel(tiered=True)
def _scan(
    text: np.ndarray,
    kinds: np.ndarray,
    targets: np.ndarray,
    rests: np.ndarray,
    numbers: np.ndarray,
    text_kind: np.ndarray,
    totals: np.ndarray,
    offset: np.ndarray,
    table: np.ndarray,
    pool: np.ndarray,
) -> tuple[int, int, int, int]:
    # No loop passes a newline, so none leaves the text.
    at = found = distinct = used = count = last_state = last_state_byte = 0
    while at < len(text):
        checkpoint()
        line = at
        while text[at] == _SPACE or text[at] == _TAB:
            at += 1
        if text[at] == _SLASH and text[at + 1] == _SLASH:
            while text[at] != _NEWLINE:
                at += 1
        if text[at] != _NEWLINE:
            first, word, target, kind = at, 0, 0, OTHER
            while text[at] > _COLON and at < first + 7:
                word = word * 256 + text[at]
                at += 1
            spaced = text[at] == _SPACE or text[at] == _TAB
            while text[at] == _SPACE or text[at] == _TAB:
                at += 1
            if word == _ACTION and spaced:
                kind = ACTION
            else:
                digits = at
                while _ZERO <= text[at] < _COLON and at < digits + 18:
                    target = target * 10 + text[at] - _ZERO
                    at += 1
                if at > digits and word == _STATE and spaced:
                    if text[at] <= _SPACE or text[at] == _BRACKET:
                        kind, last_state, last_state_byte = STATE, found, line
                elif at > digits and word == 0:
                    while text[at] == _SPACE or text[at] == _TAB:
                        at += 1
                    if text[at] == _COLON:
                        kind = EDGE
                        at += 1
            if kind == OTHER:
                at = first

            # The rest goes to the end of the pool, and stays there only if it is new.
            size = slot = 0
            while True:
                pool[used + size] = text[at]
                slot = (slot * 1_000_003 + text[at]) & 0xFFFFFFFFFF
                size += 1
                if text[at] == _NEWLINE:
                    break
                at += 1
            slot = (slot ^ (slot >> 19)) & (len(table) - 1)
            while table[slot]:
                old, same = offset[table[slot] - 1], 0
                while same < size and pool[old + same] == pool[used + same]:
                    same += 1
                if same == size and text_kind[table[slot] - 1] == kind:
                    break
                slot = (slot + 1) & (len(table) - 1)
            if not table[slot]:
                offset[distinct], text_kind[distinct] = used, kind
                distinct += 1
                used += size
                table[slot] = distinct
            kinds[found], targets[found], rests[found] = kind, target, table[slot] - 1
            numbers[found] = count
            totals[kind] += 1
            found += 1
        at += 1
        count += 1
    return found, used, last_state, last_state_byte
