"""Comparisons of a game's integer quantities, such as `level <= 5`.

To a monitor, a comparison is one more label, named by its own text. Games, graphs and circuits all
answer such a name from their quantities. So whatever runs a monitor can run one that compares.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from shieldwall.errors import InputError, unknown
from shieldwall.logic.formula import QUOTED, string_literal, unquoted

TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_SIGNS = {"\u2264": "<=", "\u2265": ">=", "\u2260": "!="}
_MIRRORED = str.maketrans("<>", "><")

_NAME = r"[A-Za-z_][A-Za-z0-9_.]*+"
_TERM = rf"{_NAME}|{QUOTED}|-?[0-9]{{1,100}}(?![A-Za-z0-9_.])"
_RELATION = "|".join(sorted([*TESTS, *_SIGNS], key=len, reverse=True))
# No term begins like the rest of <->, <=> or <>, so this never matches a part of an operator.
CHAIN = rf"(?:{_TERM})(?:\s*(?:{_RELATION})\s*(?:{_TERM}))++"


class Comparison(NamedTuple):
    """A quantity against another, or against a constant. `str` gives its name as a label."""

    left: str
    relation: str
    right: str | int

    @property
    def quantities(self) -> tuple[str, ...]:
        return (self.left, self.right) if isinstance(self.right, str) else (self.left,)

    def sides(self, known: Collection[str], value: Callable[[str], Any]) -> tuple[Any, Any]:
        """The `value` of each quantity, which must be `known`; a constant stays a Python int."""
        for name in self.quantities:
            if name not in known:
                raise unknown_quantity(name, known)
        return value(self.left), value(self.right) if isinstance(self.right, str) else self.right

    def holds(self, known: Collection[str], value: Callable[[str], Any]) -> Any:
        """For Python's integers and numpy's, which compare exactly whatever their range."""
        return TESTS[self.relation](*self.sides(known, value))

    def renamed(self, names: Mapping[str, str]) -> "Comparison":
        right = names[self.right] if isinstance(self.right, str) else self.right
        return Comparison(names[self.left], self.relation, right)

    def __str__(self) -> str:
        left, right = (
            side if isinstance(side, int) or re.fullmatch(_NAME, side) else string_literal(side)
            for side in (self.left, self.right)
        )
        return f"{left} {self.relation} {right}"


def read_chain(text: str) -> list[Comparison]:
    """The comparisons in a match of `CHAIN`. `ValueError` says why it means none."""
    parts = re.findall(f"{_RELATION}|{_TERM}", text, re.DOTALL)
    relations = [_SIGNS.get(part, part) for part in parts[1::2]]
    terms: list[str | int] = [
        unquoted(part) if part[0] == '"' else int(part) if part[0] in "-0123456789" else part
        for part in parts[::2]
    ]
    if len(relations) > 1 and {relation[0] for relation in relations} not in ({"<"}, {">"}):
        raise ValueError("a chain runs one way, as in 0 <= x < 5; join other comparisons with &")
    found = []
    for left, relation, right in zip(terms, relations, terms[1:], strict=False):
        if isinstance(left, int):
            left, relation, right = right, relation.translate(_MIRRORED), left
        if isinstance(left, int):
            raise ValueError("one side of a comparison must be a quantity")
        found.append(Comparison(left, relation, right))
    return found


@lru_cache(maxsize=1 << 14)
def comparison_named(label: str) -> Comparison | None:
    """The comparison that has this name, if any has."""
    try:
        (found,) = read_chain(label) if re.fullmatch(CHAIN, label, re.DOTALL) else []
    except ValueError:
        return None
    return found if str(found) == label else None


def require_comparison(label: str, labels: Iterable[str]) -> Comparison:
    """What a name stands for that is none of the `labels`."""
    if (found := comparison_named(label)) is None:
        raise unknown("label", label, labels)
    return found


def covers(names: Collection[str], label: str) -> bool:
    """Whether `label` is among these labels and quantities, or compares only those."""
    if label in names:
        return True
    found = comparison_named(label)
    return found is not None and all(name in names for name in found.quantities)


def step_of(true_labels: Collection[str], quantities: Mapping[str, int]) -> Collection[str]:
    """A state's facts, as `Monitor.step` reads them."""
    return {**dict.fromkeys(true_labels, True), **quantities} if quantities else true_labels


def unknown_quantity(name: str, known: Collection[str]) -> InputError:
    advice = "" if known else " Give the game `quantities` to compare."
    return InputError(f"{unknown('quantity', name, sorted(known))}{advice}")


def require_apart(labels: Collection[str], quantities: Collection[str]) -> None:
    """Refuses names that a formula, an alphabet or a dict of a step could mean in two ways."""
    own = frozenset(quantities)
    for name in own:
        if comparison_named(name):
            raise InputError(f"The quantity {name!r} is named like a comparison. Rename it.")
    for label in labels if own else ():
        if label in own:
            raise InputError(f"{label!r} is both a label and a quantity. Rename one of them.")
        if (found := comparison_named(label)) and not own.isdisjoint(found.quantities):
            raise InputError(
                f"The label {label!r} is named like a comparison of the game's quantities. Rename "
                "it, or leave it out: a formula can make that comparison itself."
            )


def whole(name: str, value: Any) -> int:
    """The value of a quantity, as a Python int."""
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise not_whole(name, repr(value))


def not_whole(name: str, found: str) -> InputError:
    return InputError(
        f"The quantity {name!r} is {found}, and must be an integer. Count a fraction in whole "
        "units, such as centimetres, and make a truth a label."
    )
