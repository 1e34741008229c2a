"""The syntax tree of a formula, and how it is printed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")

WORD = r"[A-Za-z_.][A-Za-z0-9_.]*"
QUOTED = r'"(?:[^"\\]|\\.)*"'
_PLAIN_LABEL = re.compile(rf"(?![FGX]|(?:[URVWM]|xor|(?i:true|false))\Z){WORD}")


class Op(StrEnum):
    """The kinds of formula. An operator's value is how it is printed."""

    LABEL = "label"
    TRUE = "true"
    FALSE = "false"
    NOT = "!"
    AND = "&"
    OR = "|"
    XOR = "xor"
    IMPLIES = "->"
    IFF = "<->"
    NEXT = "X"
    EVENTUALLY = "F"
    ALWAYS = "G"
    UNTIL = "U"
    WEAK_UNTIL = "W"
    RELEASE = "R"
    STRONG_RELEASE = "M"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Formula:
    """A node of the syntax tree. `str` gives text that parses back to the same meaning.

    `&`, `|` and `xor` take two or more operands. `X`, `F` and `G` speak of the steps from `first`
    to `last`, counted from now; a `last` of None means no end. A label that `compares` is the name
    of a comparison, and is printed without quotes.
    """

    op: Op
    operands: tuple["Formula", ...] = ()
    label: str = ""
    first: int = 0
    last: int | None = None
    compares: bool = False

    def fold(self, combine: Callable[["Formula", list[T]], T]) -> T:
        """Combines each node with its operands' results, left to right and without recursion."""
        nodes, pending = [], [self]
        while pending:
            nodes.append(pending.pop())
            pending += nodes[-1].operands
        results: list[T] = []
        for node in reversed(nodes):
            start = len(results) - len(node.operands)
            results[start:] = [combine(node, results[start:])]
        return results[0]

    def atoms(self) -> Iterator["Formula"]:
        """The nodes that are labels, from left to right."""
        pending = [self]
        while pending:
            node = pending.pop()
            if node.op is Op.LABEL:
                yield node
            pending += node.operands[::-1]

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels named, with the comparisons, in order of first appearance."""
        return tuple(dict.fromkeys(atom.label for atom in self.atoms()))

    def __str__(self) -> str:
        return self.fold(_print)

    def __repr__(self) -> str:
        return f"<Formula {self}>"


def quote(label: str) -> str:
    """The label as a formula must spell it, whatever else is declared. Spot reads it alike."""
    return label if _PLAIN_LABEL.fullmatch(label) else string_literal(label)


def string_literal(text: str) -> str:
    """In double quotes, escaped as formulas, HOA and Graphviz all expect."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def unquoted(literal: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", literal[1:-1])


def _print(node: Formula, texts: list[str]) -> str:
    if node.compares:
        return node.label
    if not texts:
        return quote(node.label) if node.op is Op.LABEL else node.op.value
    texts = [
        f"({text})" if len(operand.operands) > 1 or operand.compares else text
        for operand, text in zip(node.operands, texts, strict=True)
    ]
    if len(texts) > 1:
        return f" {node.op} ".join(texts)
    if node.op is Op.NOT:
        return f"!{texts[0]}"
    if node.op is Op.NEXT:
        steps = "" if node.first == 1 else f"[{node.first}]"
    elif node.last is None:
        steps = f"[{node.first}:]" if node.first else ""
    else:
        steps = f"[{node.first}:{node.last}]"
    return f"{node.op}{steps}{'' if texts[0].startswith('(') else ' '}{texts[0]}"
