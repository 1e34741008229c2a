"""What follows a DRN line's keyword: numbers, intervals, placeholders, rewards and labels.

Each function raises `InputError` without a place, which the reader adds. It also puts the
state and action where a message has `WHERE`.
"""

import math
import re
import sys
from collections.abc import Mapping

from shieldwall.errors import InputError

Ends = tuple[float, float]  # of an interval; the same twice for a number
WHERE = "<state and action>"

_DECIMAL = r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_NUMBER = re.compile(rf"({_DECIMAL})(?:\s*/\s*({_DECIMAL}))?")
_INTERVAL = re.compile(r"[\[(]([^,]*),([^,]*)[\])]")
_REWARD = r"(?:\s*+[\[(][^][()]*+[\])]\s*+|[^][(),]*+)"
_REWARDS = re.compile(rf"\s*\[({_REWARD}(?:,{_REWARD})*+)\]")
# Storm takes a quoted text only before a space or another quote, and a word only before a space.
_LABEL = re.compile(r'"([^"]++)"(?![^\s"])|(?<![^\s"])([^\s"]++)(?!")', re.ASCII)


def number(text: str) -> float:
    """The float nearest to a decimal or to a fraction of whole numbers."""
    if match := _NUMBER.fullmatch(text := text.strip()):
        try:
            parts = [part for part in match.groups() if part]
            whole = len(parts) == 2 and all(part.lstrip("+-").isdigit() for part in parts)
            top, bottom = map(int if whole else float, [*parts, "1"][:2])
            value: float = top / bottom
        except (ZeroDivisionError, OverflowError, ValueError):
            value = math.inf
        if math.isfinite(value):
            return value
    raise InputError(f"expected a number such as 0.25, 1e-6 or 1/3, not {text[:60]!r}.")


def _ends(text: str, placeholders: Mapping[str, str]) -> tuple[str, str]:
    if (text := text.strip()).startswith("$"):
        if text not in placeholders:
            raise InputError(f"{text[:60]} is not among the @placeholders.")
        text = placeholders[text]
    match = _INTERVAL.fullmatch(text)
    return (match[1].strip(), match[2].strip()) if match else (text, text)


def probability(text: str, placeholders: Mapping[str, str]) -> Ends:
    text = text.partition("//")[0].strip()
    low, high = (_probability(end) for end in _ends(text, placeholders))
    if low > high:
        raise InputError(f"the interval {text[:60]} of {WHERE} runs backwards.")
    return low, high


def _probability(text: str) -> float:
    if (value := number(text)) >= sys.float_info.min:
        return value
    if re.match(r"[^eE/]*[1-9]", text):
        # Dropping a positive one, however small, could turn a certain risk into none.
        negative = math.copysign(1, value) < 0
        rule = "is negative" if negative else "is too small for a float (2.3e-308)"
        raise InputError(f"the probability {text[:60]} of {WHERE} {rule}.")
    return 0.0


def rewards(text: str, placeholders: Mapping[str, str]) -> tuple[list[Ends], str]:
    """The rewards in brackets that `text` starts with, if any, and what follows them."""
    if not text.lstrip().startswith("["):
        return [], text
    if not (match := _REWARDS.match(text)):
        raise InputError(f"expected rewards such as [1, 0.5], not {text.strip()[:60]!r}.")
    found = [_ends(part, placeholders) for part in re.findall(rf"({_REWARD}),", match[1] + ",")]
    return [(number(low), number(high)) for low, high in found], text[match.end() :]


def labels(text: str) -> tuple[tuple[str, ...], bool]:
    """The labels as Storm finds them, and whether the writer may have meant others."""
    found = _LABEL.findall(text)
    doubtful = bool(_LABEL.sub("", text).strip())
    for _, word in found:
        if word.startswith("["):
            raise InputError(
                f"found {word[:60]!r} among the labels. Put rewards first, or the label in quotes."
            )
        doubtful |= bool(re.search(r"^//|\s|[,;]$", word))
    return tuple(dict.fromkeys(quoted or word for quoted, word in found)), doubtful
