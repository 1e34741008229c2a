"""Writes an automaton as HOA or Graphviz text, with guards of polynomial length."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shieldwall.errors import LimitError
from shieldwall.logic.automaton import REJECT, Automaton, Nodes, below, leaf
from shieldwall.logic.formula import quote, string_literal

# A part of a guard that is needed twice is given a name if it is longer than this.
_LONGEST_REPEATED = 60
MAX_GUARD_NODES = 500_000

_NO, _YES = -1, -2


def hoa(automaton: Automaton, labels: Sequence[str], formula: str) -> str:
    guards = _Guards(automaton, [str(number) for number in range(len(labels))], "t")
    lines = [
        "HOA: v1",
        f"name: {string_literal(' '.join(formula.splitlines()))}",
        f"States: {len(automaton.roots)}",
        *(["Start: 0"] if automaton.roots else []),
        " ".join([f"AP: {len(labels)}", *map(string_literal, labels)]),
        *(f"Alias: {name} {text}" for name, text in guards.definitions),
        "acc-name: all",
        "Acceptance: 0 t",
        "properties: trans-labels explicit-labels state-acc deterministic",
        "--BODY--",
    ]
    for state, edges in enumerate(guards.edges):
        lines.append(f"State: {state}")
        lines += [f"[{guard}] {target}" for target, guard in edges]
    return "\n".join([*lines, "--END--", ""])


def dot(automaton: Automaton, labels: Sequence[str], formula: str) -> str:
    guards = _Guards(automaton, [quote(label) for label in labels], "true")
    caption = "\n".join([formula, *(f"{name} = {text}" for name, text in guards.definitions)])
    lines = [f"label={_dot_text(caption)}", "rankdir=LR", "node [shape=circle]"]
    if automaton.roots:
        lines += ["start [shape=point]", "start -> 0"]
    for state, edges in enumerate(guards.edges):
        lines += [f"{state} -> {target} [label={_dot_text(guard)}]" for target, guard in edges]
    return "digraph monitor {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _dot_text(text: str) -> str:
    """Graphviz reads entities such as `&lt;` even in plain strings, and limits their length."""
    text = re.sub(r"&(?=[#\w]+;)", "&amp;", "\n".join(text.splitlines()))
    pieces = [text[start : start + 2000] for start in range(0, len(text), 2000)]
    return " + ".join(string_literal(piece).replace("\n", "\\n") for piece in pieces)


class _Text(NamedTuple):
    text: str
    joined_by: str = ""


class _Guards:
    """`edges[state]` lists (target, guard). A guard may use the names in `definitions`.

    A guard is a BDD with the leaves `_NO` and `_YES`. Where all its paths to one leaf meet in a
    node, it is written as a conjunction or disjunction of the parts above and below that node.
    """

    def __init__(self, automaton: Automaton, names: Sequence[str], true: str) -> None:
        self._table = Nodes()
        self._nodes: list[tuple[int, int, int]] = []
        # For each leaf and node, the nearest pointer that is on all paths from the node to it.
        self._meeting: dict[int, list[int]] = {_YES: [], _NO: []}
        self._names = names
        self._texts = {_YES: _Text(true)}
        self.definitions: list[tuple[str, str]] = []
        guards = self._by_target(automaton)
        parts = self._decompose([guard for targets in guards for guard in targets.values()])
        uses = Counter(part for _, *halves in parts.values() for part in halves)
        for node, (operator, first, second) in parts.items():
            text = self._write(node, operator, first, second)
            if uses[node] > 1 and len(text.text) > _LONGEST_REPEATED:
                self.definitions.append((f"@g{len(self.definitions)}", text.text))
                text = _Text(self.definitions[-1][0])
            self._texts[node] = text
        self.edges = [
            [(target, self._texts[targets[target]].text) for target in sorted(targets)]
            for targets in guards
        ]

    def _by_target(self, automaton: Automaton) -> list[dict[int, int]]:
        """For each state, the guard of each successor."""
        guards = {leaf(state): {state: _YES} for state in range(len(automaton.roots))}
        guards[REJECT] = {}
        size = 0
        for node, (test, low, high) in enumerate(automaton.nodes):
            off, on = guards[low], guards[high]
            guards[node] = {
                target: self._node(test, off.get(target, _NO), on.get(target, _NO))
                for target in off | on
            }
            size += len(guards[node])
            if size > MAX_GUARD_NODES:
                raise LimitError(
                    f"This monitor's edges hold over {MAX_GUARD_NODES:,} tests of labels, too many "
                    "to write out. Export each conjunct of the formula by itself."
                )
        return [guards[root] for root in automaton.roots]

    def _node(self, test: int, low: int, high: int) -> int:
        node = self._table.pointer(test, low, high)
        if node == len(self._nodes):
            self._nodes.append((test, low, high))
            for end, other in ((_YES, _NO), (_NO, _YES)):
                meeting = self._meeting[end]
                paths = {low, high} - {other}
                while len(paths) > 1:
                    highest = max(paths)
                    paths = paths - {highest} | {meeting[highest]}
                meeting.append(paths.pop())
        return node

    def _above(self, node: int, cut: int, end: int) -> int:
        """The function of `node` with the leaf `end` in place of the node `cut`."""
        copies = {cut: end, _YES: _YES, _NO: _NO}
        for pointer in below(self._nodes, [node], cut):
            test, low, high = self._nodes[pointer]
            copies[pointer] = self._node(test, copies[low], copies[high])
        return copies[node]

    def _split(self, node: int) -> tuple[str, int, int]:
        """An operator and two smaller parts; without an operator, the node's own branches."""
        for operator, end in (("&", _YES), ("|", _NO)):
            cut = self._meeting[end][node]
            if cut != end:
                return operator, self._above(node, cut, end), cut
        return "", *self._nodes[node][1:]

    def _decompose(self, guards: list[int]) -> dict[int, tuple[str, int, int]]:
        """The split of every part of `guards`, with parts before the wholes that use them."""
        parts = {}
        pending: list[tuple[int, tuple[str, int, int] | None]] = [(g, None) for g in guards]
        while pending:
            node, split = pending.pop()
            if split:
                parts[node] = split
            elif node >= 0 and node not in parts:
                split = self._split(node)
                pending += [(node, split), (split[1], None), (split[2], None)]
        return parts

    def _write(self, node: int, operator: str, first: int, second: int) -> _Text:
        if operator:
            return _join(operator, self._texts[first], self._texts[second])
        name = self._names[self._nodes[node][0]]
        on, off = _Text(name), _Text(f"!{name}")
        if first < 0:
            return on if second == _YES else off
        return _join("|", _join("&", on, self._texts[second]), _join("&", off, self._texts[first]))


def _join(operator: str, *parts: _Text) -> _Text:
    texts = [p.text if p.joined_by in ("", operator) else f"({p.text})" for p in parts]
    return _Text(f" {operator} ".join(texts), operator)
