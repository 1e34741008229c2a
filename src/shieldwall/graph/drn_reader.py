"""Reads DRN text into a graph, a few megabytes of whole states at a time."""

import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO, TypeVar

import numpy as np

from shieldwall.errors import AmbiguityWarning, InputError, LimitError
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, TERMINAL, JointGraph
from shieldwall.graph import drn_values
from shieldwall.graph.drn_scan import ACTION, EDGE, OTHER, STATE, Lines, scan
from shieldwall.limits import Limits

T = TypeVar("T")

AGENT = "agent_0"
# DRN has no states without actions, so ours get a self-loop and one of these labels.
KINDS = {"shieldwall_terminal": TERMINAL, "shieldwall_frontier": FRONTIER}
# Storm rounds to ten digits. A row that misses by more is a mistake, not rounding.
_SUM_TOLERANCE = 1e-9
_BLOCK = 2**20
# The most text for the header or for one state, and what each edge adds to that for a whole file.
_MOST_TEXT, _TEXT_PER_EDGE, _MOST_HEADER_LINES = 2**27, 256, 10**6

SECTIONS = (
    "type",
    "value_type",
    "parameters",
    "placeholders",
    "reward_models",
    "nr_states",
    "nr_choices",
)
_VALUE_TYPES = ("double", "rational", "double-interval", "rational-interval")


class Reader:
    """Reads one file. Each block of states is checked whole, and adds to the arrays in `parts`."""

    def __init__(self, file: TextIO, path: str | Path, limits: Limits) -> None:
        self.file, self.path, self.limits = file, path, limits
        self.line = 0  # the lines before the present block
        self.declared = self.states = self.rows = self.edges = self.actions = 0
        self.placeholders: dict[str, str] = {}
        self.label_sets: dict[tuple[str, ...], int] = {}
        self.columns: dict[str, int] = {}
        self.reward_models: set[int] = set()
        self.doubted = False
        self.parts: dict[str, list[np.ndarray]] = defaultdict(list)

    def read(self, reserved_labels: bool) -> JointGraph:
        header = self._header()
        self.declared = self._count(header, "nr_states")
        if self.declared > self.limits.max_states:
            raise self._too_large(f"{self.limits.max_states:,} states", "--max-states")
        if "nr_choices" in header:
            self._check_size(self._count(header, "nr_choices"), "actions")
        for lines in self._blocks():
            self._add(lines)
        for name, found in ("nr_states", self.states), ("nr_choices", self.rows):
            if name in header and (count := self._count(header, name)) != found:
                raise self._error(
                    f"@{name} is {count}, but the model has {found}. Is the file cut off?",
                    header[name][0],
                )
        return self._graph(reserved_labels)

    def _error(self, message: str, line: int) -> InputError:
        return InputError(f"{self.path}, line {max(line, 1)}: {message}")

    def _too_large(self, limit: str, flag: str) -> LimitError:
        return LimitError(f"{self.path} has more than {limit}. Raise {flag} to read it.")

    def _check_size(self, size: int, things: str) -> None:
        if size > self.limits.max_edges:
            raise self._too_large(f"{self.limits.max_edges:,} {things}", "--max-edges")

    def _header(self) -> dict[str, tuple[int, list[str]]]:
        """For each section, its line number and its words."""
        header: dict[str, tuple[int, list[str]]] = {}
        words, room = None, _MOST_TEXT // 4
        while text := self.file.readline(room):
            self.line, room = self.line + 1, room - len(text)
            if not room or self.line > _MOST_HEADER_LINES:
                raise LimitError(f"{self.path} has no @model line anywhere near its start.")
            if not (line := text.partition("//")[0].strip()):
                continue
            if line == "@model":
                break
            name, *rest = line.replace(":", " ", 1).split() or [line]
            if name[0] == "@" and name[1:] in SECTIONS and name[1:] not in header:
                words = rest
                header[name[1:]] = self.line, words
            elif name[0] == "@" or words is None:
                raise self._error(
                    f"expected one each of @{', @'.join(SECTIONS)} and then @model, "
                    f"but found {line[:60]!r}.",
                    self.line,
                )
            elif next(reversed(header)) != "placeholders":
                words += line.split()
            elif name[0] != "$" or not rest or name in self.placeholders:
                problem = f"expected a new placeholder, as in '$0 : 0.25', not {line[:60]!r}."
                raise self._error(problem, self.line)
            else:
                value = " ".join(rest)
                self.placeholders[name] = self.placeholders.get(value, value)
        else:
            raise self._error("the file ends without an @model line.", self.line)
        for name in "type", "nr_states":
            if name not in header:
                raise self._error(f"@{name} must come before @model.", self.line)
        if "parameters" in header and header["parameters"][1]:
            raise self._error("give the parameters values first.", header["parameters"][0])
        for name, allowed in ("type", ("MDP", "DTMC")), ("value_type", _VALUE_TYPES):
            number, words = header.get(name, (0, [allowed[0]]))
            if (value := " ".join(words)).lower() not in map(str.lower, allowed):
                choices = " or ".join(allowed)
                raise self._error(f"@{name} must be {choices}, not {value[:60]!r}.", number)
        return header

    def _count(self, header: dict[str, tuple[int, list[str]]], name: str) -> int:
        number, words = header[name]
        if not re.fullmatch("[0-9]{1,18}", text := " ".join(words)):
            raise self._error(f"@{name} needs one whole number, not {text[:60]!r}.", number)
        return int(text)

    def _blocks(self) -> Iterator[Lines]:
        """The model's lines, numbered as in the file, and never cut within a state."""
        pending, room = b"", _MOST_TEXT + _TEXT_PER_EDGE * self.limits.max_edges
        while True:
            if len(pending) >= _MOST_TEXT:
                problem = (
                    f"one state takes over {_MOST_TEXT >> 20} MiB of text, which is the limit."
                )
                raise LimitError(str(self._error(problem, self.line + 1)))
            more = self.file.read(max(_BLOCK, len(pending))).encode()
            if (room := room - len(more)) < 0:
                raise self._too_large(
                    f"{_TEXT_PER_EDGE} bytes for each edge allowed", "--max-edges"
                )
            pending += more or b"\n"
            if not (end := pending.rfind(b"\n") + 1):
                continue
            lines = scan(pending[:end])
            lines.number[:] += self.line + 1
            self._check_size(self.edges + int(np.count_nonzero(lines.kind == EDGE)), "edges")
            self._check_size(self.rows + int(np.count_nonzero(lines.kind == ACTION)), "actions")
            if (odd := np.flatnonzero(lines.kind == OTHER)).size:
                raise self._error(
                    "expected 'state NUMBER LABEL ...', 'action NAME' or "
                    "'SUCCESSOR : PROBABILITY', but found "
                    f"{lines.texts[lines.rest[odd[0]]].decode().strip()[:60]!r}.",
                    lines.number[odd[0]],
                )
            if not more:
                if len(lines.kind):
                    yield lines
                return
            if lines.last_state:  # which may go on in the next block
                keep = np.flatnonzero(lines.kind == STATE)[-1]
                if keep:
                    yield Lines._make([*(part[:keep] for part in lines[:4]), *lines[4:]])
                self.line, pending = int(lines.number[keep]) - 1, pending[lines.last_state :]

    def _distinct(self, lines: Lines, at: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        """The distinct rests of the lines `at`, and which of them each line has."""
        rest, used = lines.rest[at], np.zeros(len(lines.texts), bool)
        used[rest] = True
        return [lines.texts[i] for i in np.flatnonzero(used).tolist()], (used.cumsum() - 1)[rest]

    def _parse(
        self, lines: Lines, at: np.ndarray, parse: Callable[[str], T]
    ) -> tuple[list[T], np.ndarray]:
        texts, which = self._distinct(lines, at)
        values: list[T] = []
        try:
            values.extend(parse(text.decode()) for text in texts)
        except InputError as error:
            raise self._mistake(lines, at[np.argmax(which == len(values))], str(error)) from None
        return values, which

    def _mistake(self, lines: Lines, at: int, message: str) -> InputError:
        if drn_values.WHERE in message:
            state = np.flatnonzero(lines.kind[: at + 1] == STATE)[-1]
            head = np.flatnonzero(lines.kind[: at + 1] != EDGE)[-1]
            name = "" if head == state else lines.texts[lines.rest[head]].decode().strip()
            place = f"state {lines.target[state]}, action {(name or '0').split()[0][:60]}"
            message = message.replace(drn_values.WHERE, place)
        return self._error(message, lines.number[at])

    def _add(self, lines: Lines) -> None:
        def refuse(at: np.ndarray, message: Callable[[int], str]) -> None:
            if at.size:
                raise self._mistake(lines, at[0], message(at[0]))

        kind, target = lines.kind, lines.target
        if kind[0] != STATE:
            raise self._error("an action or successor must follow a 'state' line.", lines.number[0])
        states, edges = np.flatnonzero(kind == STATE), np.flatnonzero(kind == EDGE)
        expected = self.states + np.arange(len(states))
        refuse(
            states[target[states] != expected],
            lambda at: (
                f"states must come in order: expected state {expected[states == at][0]}, "
                f"not {target[at]}."
            ),
        )
        named = np.flatnonzero(target >= self.declared)
        refuse(named, lambda at: f"there is no state {target[at]}: @nr_states is {self.declared}.")

        # As in Storm, a state's only action needs no line of its own.
        following = np.append(kind[1:], STATE)
        heads = np.flatnonzero((kind == ACTION) | ((kind == STATE) & (following == EDGE)))
        counts = np.diff(np.searchsorted(heads, states), append=len(heads))
        refuse(
            states[counts == 0],
            lambda at: f"state {target[at]} has no action. Give it one that stays there.",
        )
        unnamed = states[(following[states] == EDGE) & (counts > 1)]
        refuse(unnamed + 1, lambda _: "a successor must follow an 'action' line.")

        of_state, which = self._parse(lines, states, self._state)
        reward = np.array([each for each, _ in of_state])[which].repeat(counts)
        self.parts["label_set"].append(np.array([each for _, each in of_state], np.int32)[which])
        written = kind[heads] == ACTION
        of_action, which = self._parse(lines, heads[written], self._action)
        reward[written] += np.array(of_action, float)[which]
        self.parts["reward"].append(reward)
        self.parts["counts"].append(counts)

        first = np.searchsorted(edges, heads)
        row = np.arange(len(heads)).repeat(np.diff(first, append=len(edges)))
        self._add_edges(lines, heads, row, target[edges], *self._probabilities(lines, edges))
        self.states, self.rows = self.states + len(states), self.rows + len(heads)
        self.edges, self.actions = self.edges + len(edges), max(self.actions, int(counts.max()))
        pairs = self.states * max(self.actions, len(self.columns) // 4)
        self._check_size(pairs, "pairs of a state and an action or label")

    def _reward(self, text: str) -> tuple[float, str]:
        rewards, rest = drn_values.rewards(text, self.placeholders)
        if not rewards:
            return 0.0, rest
        low, high = rewards[0]
        self.reward_models.add(len(rewards) if low == high else 0)  # graphs hold no such intervals
        return low, rest

    def _state(self, text: str) -> tuple[float, int]:
        reward, rest = self._reward(text)
        labels, doubtful = drn_values.labels(rest)
        if doubtful and not self.doubted:
            self.doubted = True
            warnings.warn(
                f"In {self.path}, {rest.strip()[:60]!r} is read as Storm reads it, as the labels "
                f"{list(labels[:8])}. Part labels by spaces, and give a comment a line of its own.",
                AmbiguityWarning,
                stacklevel=2,
            )
        for label in labels:
            self.columns.setdefault(label, len(self.columns))
        return reward, self.label_sets.setdefault(labels, len(self.label_sets))

    def _action(self, text: str) -> float:
        return self._reward("".join(text.split(maxsplit=1)[1:]))[0]

    def _probabilities(self, lines: Lines, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        texts, which = self._distinct(lines, edges)
        if not b"".join(texts).translate(None, b"0123456789.eE+- \t"):
            with suppress(ValueError):  # plain decimals in bulk, should they all differ
                values = np.fromiter(map(float, texts), float, len(texts))
                if ((values >= sys.float_info.min) & (values <= 1)).all():
                    return (values := values[which]), values
        ends, which = self._parse(
            lines, edges, lambda text: drn_values.probability(text, self.placeholders)
        )
        low, high = np.array(ends).reshape(-1, 2).T
        return low[which], high[which]

    def _add_edges(
        self,
        lines: Lines,
        heads: np.ndarray,
        row: np.ndarray,
        successor: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
    ) -> None:
        if not high.all():
            row, successor, low, high = (each[high > 0] for each in (row, successor, low, high))
        if (np.diff(key := row * self.declared + successor) <= 0).any():  # a successor may repeat
            _, first, group = np.unique(key, return_index=True, return_inverse=True)
            order = np.argsort(first)
            low, high = (np.bincount(group, ends)[order] for ends in (low, high))
            row, successor = row[first[order]], successor[first[order]]
        sizes = np.bincount(row, minlength=len(heads))
        least, most = (np.bincount(row, ends, len(heads)) for ends in (low, high))
        miss = np.maximum(least - 1, 1 - most)
        if (wrong := np.flatnonzero(miss > _SUM_TOLERANCE)).size:
            total = " to ".join(dict.fromkeys(f"{ends[wrong[0]]:.12g}" for ends in (least, most)))
            raise self._mistake(
                lines,
                heads[wrong[0]],
                f"the probabilities of {drn_values.WHERE} sum to {total}, but must sum to 1 "
                f"(within {_SUM_TOLERANCE:g}; fractions such as 1/3 are exact).",
            )
        scale = np.where(miss > sizes * sys.float_info.epsilon, np.clip(1, least, most), 1.0)[row]
        exact = np.array_equal(low, high)
        self.parts["low"].append(low := low / scale)
        self.parts["high"].append(low if exact else np.maximum(low, np.minimum(high / scale, 1)))
        self.parts["successor"].append(successor.astype(np.int32))
        self.parts["sizes"].append(sizes)

    def _graph(self, reserved_labels: bool) -> JointGraph:
        if "init" not in self.columns:
            raise InputError(f"{self.path} has no start state. Give one the label init.")
        exact = all(a is b for a, b in zip(self.parts["low"], self.parts["high"], strict=True))
        names = "label_set", "counts", "sizes", "reward", "successor", "low"
        label_set, counts, sizes, reward, successor, low = (
            np.concatenate(self.parts.pop(name)) for name in names
        )
        ends = low if exact else np.stack([low, np.concatenate(self.parts["high"])], axis=1)
        self.parts.clear()
        table = np.zeros((len(self.label_sets), len(self.columns)), bool)
        for members, labels in zip(table, self.label_sets, strict=True):
            members[[self.columns[label] for label in labels]] = True
        starts = np.flatnonzero(table[label_set, self.columns["init"]]).astype(np.int32)

        kind, hidden = np.full(self.states, EXPANDED, np.int8), {"init"}
        for label in KINDS.keys() & self.columns:
            marked = np.flatnonzero(table[label_set, self.columns[label]])
            row = (np.cumsum(counts) - 1)[marked]
            stays = (sizes[row] == 1) & (successor[np.cumsum(sizes)[row] - 1] == marked)
            # On a state that can move, the label is not ours and must not take its moves away.
            ours = stays & (counts[marked] == 1)
            kind[marked[ours]] = np.maximum(kind[marked[ours]], KINDS[label])
            hidden |= {label} if ours.all() else set()
        if (kind != EXPANDED).any():
            rows = (kind == EXPANDED).repeat(counts)
            successor, ends = successor[rows.repeat(sizes)], ends[rows.repeat(sizes)]
            counts, sizes, reward = counts * (kind == EXPANDED), sizes[rows], reward[rows]

        shown = [label for label in self.columns if reserved_labels or label not in hidden]
        numbers = np.arange(max(int(counts.max()), 1), dtype=np.int32)
        rewarded = self.reward_models == {1}
        return JointGraph(
            agents=(AGENT,),
            action_counts=(len(numbers),),
            label_names=tuple(shown),
            states=np.arange(self.states, dtype=np.int32)[:, None],
            kind=kind,
            labels=table[:, [self.columns[label] for label in shown]].take(label_set, axis=0),
            starts=starts,
            start_weights=np.full(len(starts), 1 / len(starts)),
            choice=np.where(numbers < counts[:, None], numbers, np.int32(-1)),
            row_start=np.append(0, np.cumsum(counts)),
            edge_start=np.append(0, np.cumsum(sizes)),
            successor=successor,
            probability=ends if exact else None,
            interval=None if exact else ends,
            reward=reward.astype(np.float32).repeat(sizes)[:, None] if rewarded else None,
        )
