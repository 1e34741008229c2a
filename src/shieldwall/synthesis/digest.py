"""A certificate's fields as rows for people, which stay few however large the team."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from shieldwall.display import cell

# Up to so many agents or views are shown one by one.
_FEW = 8
_LONGEST_FORMULA = 400


def rows_of(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        name = "shield" if key == "name" else key.replace("_", " ")
        if value is None or key == "warnings":
            continue
        if key == "obligations":
            yield from ((f"  {who}", _cut(text)) for who, text in alike(value).items())
        elif key == "assumptions":
            yield from (("assumes", sentence) for sentence in value)
        elif key == "features":
            yield name, alike({agent: _ranges(read) for agent, read in value.items()}, exact=True)
        elif key == "rule":
            yield from (("" if k else name, line) for k, line in enumerate(value))
        elif (
            isinstance(value, Mapping)
            and sum(type(n) is int for n in value.values()) == len(value) > _FEW
        ):
            low, high = min(value.values()), max(value.values())
            each = cell(low) if low == high else f"{cell(low)} to {cell(high)}"
            yield name, f"{each} in each of {len(value):,}, {cell(sum(value.values()))} in all"
        else:
            yield name, _cut(value) if key == "formula" else value


def alike(texts: Mapping[str, str], *, exact: bool = False) -> Mapping[str, str]:
    """Of many agents, one stands for all whose texts are the same, or the same but for numbers."""
    if len(texts) <= _FEW:
        return texts
    kinds: dict[str, list[str]] = {}
    for agent, text in texts.items():
        kinds.setdefault(text if exact else re.sub(r"\d+", "0", text), []).append(agent)
    shown, groups = {}, list(kinds.values())
    for first, *others in groups[:_FEW]:
        varied = any(texts[other] != texts[first] for other in others)
        who = f"{first} and {len(others):,} more" if others else first
        shown[who] = texts[first] + ", or the like with other numbers" * varied
    if rest := sum(map(len, groups[_FEW:])):
        shown[f"{rest:,} more"] = "not shown"
    return shown


def _cut(text: str) -> str:
    if len(text) <= _LONGEST_FORMULA:
        return text
    return f"{text[: _LONGEST_FORMULA // 2]} ... {text[-60:]}"


def _ranges(numbers: list[int]) -> str:
    """Rising numbers, as in "0-3 7"."""
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    ends = ((run[0][1], run[-1][1]) for run in runs)
    return " ".join(f"{low}-{high}" if low < high else str(low) for low, high in ends) or "none"
