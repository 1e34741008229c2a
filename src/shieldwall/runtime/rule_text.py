"""A rule in words. They are read off the netlist, so they cannot say anything else than it does."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from shieldwall.runtime.rule import COMPARE, Rule

# For some columns of a rule, the least value and the first that is too great.
_Condition = tuple[tuple[int, float, float], ...]
_MAX_CONDITIONS, _MAX_DEPTH = 200, 40


class Names(NamedTuple):
    """What a game calls things. Features and actions that have no name go by their numbers."""

    agents: Sequence[object]
    features: Sequence[str] = ()
    actions: Sequence[str] = ()

    def action(self, action: int) -> str:
        return str(self.actions[action]) if action < len(self.actions) else f"action {action}"

    def feature(self, place: int, width: int) -> str:
        if place >= width:
            return f"legal({self.action(place - width)})"
        return str(self.features[place]) if len(self.features) == width else f"obs[{place}]"


class _TooLongError(Exception):
    pass


def describe(rule: Rule, names: Names, action_counts: Sequence[int]) -> list[str]:
    """A line for each ban, under the agents that have it. A long rule gets only a summary."""
    teams: dict[tuple[int, ...], list[int]] = {}
    for agent, (row, count) in enumerate(zip(rule.outputs.tolist(), action_counts, strict=True)):
        teams.setdefault(tuple(row[:count]), []).append(agent)
    lines = []
    for row, team in teams.items():
        own = rule.only(team[:1])
        try:
            bans = [
                f"never {names.action(action)}{_text(own, condition, names)}"
                for action, conditions in enumerate(_banned(own)[: len(row)])
                for condition in conditions
            ]
        except _TooLongError:
            read = ", ".join(names.feature(place, rule.width) for place in own.features.tolist())
            bans = [f"a circuit of {len(own.gates):,} gates that reads {read}"]
        who = ", ".join(str(names.agents[agent]) for agent in team)
        lines.append("every agent:" if len(teams) == 1 else f"{who}:")
        lines += ["  " + ban for ban in bans or ["any legal action"]]
    return lines


def _banned(rule: Rule) -> list[list[_Condition]]:
    """For each action of a rule's one agent, the conditions of which any bans it."""
    if len(rule.levels) > _MAX_DEPTH or (rule.bits != COMPARE).any():
        raise _TooLongError
    first = 1 + len(rule.columns)

    @cache
    def where(literal: int) -> set[_Condition]:
        node, negated = divmod(literal, 2)
        if node == 0:
            return {()} if negated else set()
        if node < first:
            column, edge = int(rule.columns[node - 1]), float(rule.thresholds[node - 1])
            return {((column, -math.inf, edge) if negated else (column, edge, math.inf),)}
        test, then, otherwise = rule.gates[node - first].tolist()
        if negated and otherwise == 0:
            found = where(test ^ 1) | where(then ^ 1)
        else:
            found = _both(where(test), where(then ^ negated))
            found |= _both(where(test ^ 1), where(otherwise ^ negated))
        if len(found) > _MAX_CONDITIONS:
            raise _TooLongError
        return found

    return [sorted(where(literal ^ 1)) for literal in rule.outputs[0].tolist()]


def _both(these: set[_Condition], those: set[_Condition]) -> set[_Condition]:
    found = set()
    for this in these:
        for that in those:
            ranges: dict[int, tuple[float, float]] = {}
            for column, low, end in (*this, *that):
                least, most = ranges.get(column, (low, end))
                ranges[column] = max(low, least), min(end, most)
            if all(low < end for low, end in ranges.values()):
                found.add(tuple((column, *ranges[column]) for column in sorted(ranges)))
    return found


def _text(rule: Rule, condition: _Condition, names: Names) -> str:
    parts = []
    for column, low, end in condition:
        name, spans = names.feature(int(rule.features[column]), rule.width), rule.spans[column]
        whole = rule.whole[column]
        if whole:
            low, end = np.ceil(low), np.ceil(end)
        least, most = (
            np.format_float_positional(np.float32(edge), trim="-") for edge in (low, end - whole)
        )
        below = f"{'<=' if whole else '<'} {most}"
        if whole and (spans.min(), spans.max()) == (0, 1) and 1 in (low, end) and low < end:
            parts.append(name if low == 1 else f"not {name}")
        elif whole and end - low == 1:
            parts.append(f"{name} = {least}")
        elif low == -math.inf:
            parts.append(f"{name} {below}")
        else:
            parts.append(f"{name} >= {least}" if end == math.inf else f"{least} <= {name} {below}")
    return " if " + " and ".join(parts) if parts else ""
