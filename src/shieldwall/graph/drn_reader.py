"""Reads DRN text into a graph, a few megabytes of whole states at a time."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from shieldwall.errors import AmbiguityWarning, InputError, LimitError
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, TERMINAL, JointGraph
from shieldwall.graph import drn_rows, drn_values
from shieldwall.graph.drn_rows import SUM_TOLERANCE, Block
from shieldwall.graph.drn_scan import ACTION, EDGE, OTHER, STATE, Lines, scan
from shieldwall.limits import Limits

AGENT = "agent_0"
# DRN has no states without actions, so ours get a self-loop and one of these labels.
KINDS = {"shieldwall_terminal": TERMINAL, "shieldwall_frontier": FRONTIER}
_BLOCK = 2**20
# The most text for the header or for one state, and what each edge adds to that for a whole file.
_MOST_TEXT, _TEXT_PER_EDGE, _MOST_HEADER_LINES = 2**27, 256, 10**6
# A graph's rewards are float32, and each is a state's plus an action's.
_MOST_REWARD = 1e38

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
    """Reads one file. Each block of states is checked whole, and added to `blocks`."""

    def __init__(self, file: TextIO, path: str | Path, limits: Limits) -> None:
        self.file, self.path, self.limits = file, path, limits
        self.line = 0  # the lines before the present block
        self.declared = self.states = self.rows = self.edges = self.actions = 0
        self.placeholders: dict[str, str] = {}
        self.label_sets: dict[tuple[str, ...], int] = {}
        self.columns: dict[str, int] = {}
        self.reward_models: set[int] = set()
        self.doubted = self.chain = self.names_rewards = False
        self.blocks: list[Block] = []

    def read(self, reserved_labels: bool) -> JointGraph:
        header = self._header()
        self.declared = self._count(header, "nr_states")
        self.chain = header["type"][1][0].upper() == "DTMC"
        self.names_rewards = "reward_models" in header and bool(header["reward_models"][1])
        if self.declared > self.limits.max_states:
            raise self._too_large(f"{self.limits.max_states:,} states", "--max-states")
        if "nr_choices" in header:
            self._check_size(self._count(header, "nr_choices"), "actions")
        place = np.zeros(self.declared, np.int32)
        for lines, whole in self._blocks():
            self._add(lines, whole, place)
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

    def _blocks(self) -> Iterator[tuple[Lines, int]]:
        """The model's lines, numbered as in the file, and how many of them make whole states."""
        pending, room = b"", _MOST_TEXT + _TEXT_PER_EDGE * self.limits.max_edges
        while True:
            if len(pending) >= _MOST_TEXT:
                problem = (
                    f"one state takes over {_MOST_TEXT >> 20} MiB of text, which is the limit."
                )
                raise LimitError(str(self._error(problem, self.line + 1)))
            text = self.file.read(wanted := max(_BLOCK, len(pending)))
            more, ended = text.encode(), len(text) < wanted
            if (room := room - len(more)) < 0:
                raise self._too_large(
                    f"{_TEXT_PER_EDGE} bytes for each edge allowed", "--max-edges"
                )
            pending += more + b"\n" * ended
            if not (end := pending.rfind(b"\n") + 1):
                continue
            lines = scan(pending[:end])
            lines.number[:] += self.line + 1
            self._check_size(self.edges + lines.totals[EDGE], "edges")
            self._check_size(self.rows + lines.totals[ACTION], "actions")
            if lines.totals[OTHER]:
                odd = np.flatnonzero(lines.kind == OTHER)
                raise self._error(
                    "expected 'state NUMBER LABEL ...', 'action NAME' or "
                    "'SUCCESSOR : PROBABILITY', but found "
                    f"{lines.texts[lines.rest[odd[0]]].decode().strip()[:60]!r}.",
                    lines.number[odd[0]],
                )
            if ended:
                if len(lines.kind):
                    yield lines, len(lines.kind)
                return
            if lines.last_state_byte:  # that state may go on in the next block
                if lines.last_state:
                    yield lines, lines.last_state
                self.line = int(lines.number[lines.last_state]) - 1
                pending = pending[lines.last_state_byte :]

    def _mistake(self, lines: Lines, at: int, message: str) -> InputError:
        if drn_values.WHERE in message:
            state = np.flatnonzero(lines.kind[: at + 1] == STATE)[-1]
            head = np.flatnonzero(lines.kind[: at + 1] != EDGE)[-1]
            name = "" if head == state else lines.texts[lines.rest[head]].decode().strip()
            place = f"state {lines.target[state]}, action {(name or '0').split()[0][:60]}"
            message = message.replace(drn_values.WHERE, place)
        return self._error(message, lines.number[at])

    def _add(self, lines: Lines, whole: int, place: np.ndarray) -> None:
        if lines.kind[0] != STATE:
            raise self._error("an action or successor must follow a 'state' line.", lines.number[0])
        values, (states, actions, edges, _) = self._values(lines), lines.totals
        sizes = [states] * 2 + [states + actions] * 2 + [edges] * 3
        types = np.int32, np.int64, np.int64, float, np.int32, float, float
        block = Block._make(map(np.empty, sizes, types))
        given = lines.kind[:whole], lines.target, lines.rest, values, self.declared
        fault, at, states, rows, edges, widest, *sums = drn_rows.gather(
            *given, (self.states, self.rows, self.edges), place, *block
        )
        if fault:
            raise self._mistake(lines, at, self._complaint(fault, lines.target[at], states, sums))
        sizes = [states] * 2 + [rows] * 2 + [edges] * 3
        block = Block._make(part[:size] for part, size in zip(block, sizes, strict=True))
        if self.chain and widest > 1:
            state = np.argmax(np.diff(block.row_end, prepend=self.rows) > 1)
            raise self._error(
                f"state {self.states + state} has several actions, and a DTMC's have one. If they "
                "are choices, write '@type: MDP'.",
                lines.number[lines.kind == STATE][state],
            )
        exact = (block.low == block.high).all()
        self.blocks.append(block._replace(high=block.low) if exact else block)
        self.states, self.rows = self.states + states, self.rows + rows
        self.edges, self.actions = self.edges + edges, max(self.actions, widest)
        pairs = self.states * max(self.actions, len(self.columns) // 4)
        self._check_size(pairs, "pairs of a state and an action or label")

    def _complaint(self, fault: int, target: int, states: int, sums: list[float]) -> str:
        total = " to ".join(dict.fromkeys(f"{each:.12g}" for each in sums))
        return {
            drn_rows.OUT_OF_ORDER: "states must come in order: expected state "
            f"{self.states + states}, not {target}.",
            drn_rows.NO_SUCH_STATE: f"there is no state {target}: @nr_states is {self.declared}.",
            drn_rows.NO_ACTION: f"state {target} has no action. Give it one that stays there.",
            drn_rows.UNNAMED_ACTION: "a successor must follow an 'action' line.",
            drn_rows.WRONG_SUM: f"the probabilities of {drn_values.WHERE} sum to {total}, but must "
            f"sum to 1 (within {SUM_TOLERANCE:g}; fractions such as 1/3 are exact).",
        }[fault]

    def _values(self, lines: Lines) -> np.ndarray:
        """For each text, an edge's two ends, or a reward and a label set."""
        values, of_edge = np.empty((len(lines.texts), 2)), lines.text_kind == EDGE
        left = np.arange(len(values))
        texts = [lines.texts[i] for i in left[of_edge].tolist()]
        if texts and not b"".join(texts).translate(None, b"0123456789.eE+- \t"):
            with suppress(ValueError):  # plain decimals in bulk, should they all differ
                numbers = list(map(float, texts))
                if min(numbers) >= sys.float_info.min and max(numbers) <= 1:
                    values[of_edge], left = np.array(numbers)[:, None], left[~of_edge]
        parse = {STATE: self._state, ACTION: self._action, EDGE: self._edge}
        for i, kind in zip(left.tolist(), lines.text_kind[left].tolist(), strict=True):
            try:
                values[i] = parse[kind](lines.texts[i].decode())
            except InputError as error:
                raise self._mistake(lines, int(np.argmax(lines.rest == i)), str(error)) from None
        return values

    def _reward(self, text: str) -> tuple[float, str]:
        rewards, rest = drn_values.rewards(text, self.placeholders)
        if not rewards:
            return 0.0, rest
        low, high = rewards[0]
        if len(rewards) == 1 and abs(low) > _MOST_REWARD:
            raise InputError(
                f"the reward {low:g} is past {_MOST_REWARD:g}. Scale the rewards down."
            )
        self.reward_models.add(len(rewards) if low == high else 0)  # graphs hold no such intervals
        return low, rest

    def _doubt(self, text: str, reading: str) -> None:
        if not self.doubted:
            self.doubted = True
            warnings.warn(
                f"In {self.path}, {text.strip()[:60]!r} is read as Storm reads it, as {reading}",
                AmbiguityWarning,
                stacklevel=2,
            )

    def _state(self, text: str) -> tuple[float, float]:
        reward, rest = self._reward(text)
        labels, doubtful = drn_values.labels(rest)
        if doubtful:
            self._doubt(
                rest,
                f"the labels {list(labels[:8])}. Part labels by spaces, and give a comment a line "
                "of its own.",
            )
        for label in labels:
            self.columns.setdefault(label, len(self.columns))
        return reward, self.label_sets.setdefault(labels, len(self.label_sets))

    def _action(self, text: str) -> tuple[float, float]:
        name, after = [*text.split(maxsplit=1), "", ""][:2]
        reward, rest = self._reward(after)
        joined = self.names_rewards and "[" in name and rest == after
        if joined or re.search(r"[:\[]", rest.partition("//")[0]):
            self._doubt(
                text,
                f"the action {name[:60]!r} with the reward {reward:g}. Write a name of one word, a "
                "space and the rewards, and give each successor a line of its own.",
            )
        return reward, 0

    def _edge(self, text: str) -> tuple[float, float]:
        return drn_values.probability(text, self.placeholders)

    def _graph(self, reserved_labels: bool) -> JointGraph:
        if "init" not in self.columns:
            raise InputError(f"{self.path} has no start state. Give one the label init.")
        exact = all(block.low is block.high for block in self.blocks)
        parts, self.blocks = list(zip(*self.blocks, strict=True)), []
        high = parts.pop()
        parts[1:3] = [([0], *ends) for ends in parts[1:3]]
        label_set, row_start, edge_start, reward, successor, low = (
            np.concatenate(parts.pop(0)) for _ in range(6)
        )
        ends = low if exact else np.stack([low, np.concatenate(high)], axis=1)
        del high
        counts, sizes = row_start[1:] - row_start[:-1], edge_start[1:] - edge_start[:-1]
        table = np.zeros((len(self.label_sets), len(self.columns)), bool)
        for members, labels in zip(table, self.label_sets, strict=True):
            members[[self.columns[label] for label in labels]] = True
        starts = table[:, self.columns["init"]].take(label_set).nonzero()[0].astype(np.int32)

        kind, hidden = np.full(self.states, EXPANDED, np.int8), {"init"}
        for label in KINDS.keys() & self.columns:
            marked = np.flatnonzero(table[label_set, self.columns[label]])
            row = row_start[marked]
            stays = (sizes[row] == 1) & (successor[edge_start[row]] == marked)
            # On a state that can move, the label is not ours and must not take its moves away.
            ours = stays & (counts[marked] == 1)
            kind[marked[ours]] = np.maximum(kind[marked[ours]], KINDS[label])
            hidden |= {label} if ours.all() else set()
        if (kind != EXPANDED).any():
            rows = (kind == EXPANDED).repeat(counts)
            successor, ends = successor[rows.repeat(sizes)], ends[rows.repeat(sizes)]
            counts, sizes, reward = counts * (kind == EXPANDED), sizes[rows], reward[rows]
            row_start, edge_start = (np.append(0, np.cumsum(each)) for each in (counts, sizes))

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
            choice=np.where(numbers[:, None] < counts, numbers[:, None], np.int32(-1)).T.copy(),
            row_start=row_start,
            edge_start=edge_start,
            successor=successor,
            probability=ends if exact else None,
            interval=None if exact else ends,
            reward=reward.astype(np.float32).repeat(sizes)[:, None] if rewarded else None,
        )
