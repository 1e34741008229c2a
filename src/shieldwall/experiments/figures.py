"""The figures of `compare` and `report`."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shieldwall.experiments.picture import MAKER, Picture, Shape, Text, text_width
from shieldwall.experiments.summary import Group
from shieldwall.files import check_output

# Paul Tol's "bright" scheme, which readers with colour blindness can tell apart, and black.
COLOURS = ("#EE6677", "#CCBB44", "#66CCEE", "#AA3377", "#228833", "#4477AA", "#000000", "#BBBBBB")
_GREY = "#595959"

# In points.
_WIDTH, _MARGIN, _LINE, _PLOT_HEIGHT, _DASH, _KEY = 648, 12, 12, 170, 6, 24


class _Entry(NamedTuple):
    """A part of the legend. Its `note` is a line of its own, after a dashed key if `dashed`."""

    label: str
    colour: str
    note: str = ""
    dashed: bool = False


def check_figure(path: Path) -> None:
    """Refuses a place that holds anything but a figure, each of which names its maker."""
    makers = MAKER.encode(), b"matplotlib.org"  # which drew those of earlier releases
    check_output(path, "figure", lambda found: any(map(found.read_bytes().__contains__, makers)))


def draw_curves(title: str, groups: Sequence[Group], paths: Sequence[Path]) -> None:
    """Return and cumulative violations in training, with each group's best return dashed."""
    page, steps = _Page(title), max(group.steps[-1] for group in groups)
    bests = [group.best_return for group in groups if group.best_return is not None]
    heights = np.concatenate([bests, *(part for group in groups for part in group.return_band)])
    heights = heights[np.isfinite(heights)] if np.isfinite(heights).any() else np.zeros(1)
    low, high = heights.min(), heights.max()
    room = 0.05 * (high - low if high - low > 1e-9 * abs(high) else max(abs(high), 1))
    returns = page.chart("team return in training", steps, low - room, high + room, (0, 0.5))
    most = 1.05 * max(1, *(np.nanmax(group.violation_band) for group in groups))
    violations = page.chart("episodes with a violation, so far", steps, -most / 30, most, (0.5, 1))
    entries, levels = [], defaultdict[int, list[tuple[float, str]]](list)
    for group, colour in zip(groups, cycle(COLOURS)):
        returns.curve(group.steps, group.return_band, colour)
        violations.curve(group.steps, group.violation_band, colour)
        # Arms without violations all lie on the axis, so the legend says which they are.
        notes = ["no violation"] * (not any(group.values("violations").values()))
        if (best := group.best_return) is not None:
            notes.insert(0, f"its best return: {best:.4g}")
            levels[round(returns.points(0, best)[0, 1] / 2)].append((best, colour))
        entries.append(_Entry(group.label, colour, "; ".join(notes), best is not None))
    for level in levels.values():  # lines that would hide each other take turns
        for turn, (best, colour) in enumerate(level):
            (left, y), (right, _) = returns.points([0, steps], best)
            page.shapes.append(Shape(_dashes(left, right, y)[turn :: len(level)], colour, 1.2))
    page.finish(entries, 2).save(paths)


def draw_choices(title: str, group: Group, paths: Sequence[Path]) -> None:
    """The share of training episodes that the selector gave to each profile."""
    page, played = _Page(title), group.choices.sum(0)
    chart = page.chart("share of episodes", group.steps[-1], 0, 1, (0, 1))
    shares = group.choices[:, played > 0] / played[played > 0]
    entries = list(map(_Entry, group.record.profiles, cycle(COLOURS)))
    for entry, share, top in zip(entries, shares, shares.cumsum(0), strict=True):
        chart.area(group.steps[played > 0], top - share, top, entry.colour, 0.85)
    page.finish(entries, 3).save(paths)


class _Chart(NamedTuple):
    """A pair of axes, where a value lies at `origin + scale * value`."""

    shapes: list[Shape]
    origin: np.ndarray
    scale: np.ndarray

    def points(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        return self.origin + self.scale * np.column_stack(np.broadcast_arrays(x, y))

    def area(self, x: np.ndarray, low: ArrayLike, high: ArrayLike, ink: str, alpha: float) -> None:
        if len(x):
            outline = np.concatenate([self.points(x, low), self.points(x, high)[::-1]])
            self.shapes.append(Shape([outline], ink, 0, alpha))

    def curve(self, steps: np.ndarray, band: Sequence[np.ndarray], colour: str) -> None:
        known = np.isfinite(band).all(0)
        mean, low, high = np.array(band)[:, known]
        self.area(steps[known], low, high, colour, 0.18)
        line = self.points(steps[known], mean)
        if len(line) == 1:
            self.shapes.append(Shape([line + np.array([(4, 0), (0, 4), (-4, 0), (0, -4)])], colour))
        elif len(line):
            self.shapes.append(Shape([line], colour, 1.5))


class _Page:
    """A title, over a row of charts, over a legend."""

    def __init__(self, title: str) -> None:
        self.shapes: list[Shape] = []
        self.texts = [
            Text(line, _WIDTH / 2, _MARGIN + _LINE * (row + 0.6), 0.5, 10)
            for row, line in enumerate(_lines(title, _WIDTH - 2 * _MARGIN, 10))
        ]
        self._top = _MARGIN + _LINE * (len(self.texts) + 2)

    def chart(
        self, name: str, steps: float, low: float, high: float, span: tuple[float, float]
    ) -> _Chart:
        """Axes from 0 to `steps` and from `low` to `high`, within that `span` of the width."""
        across, up = _ticks(0, steps, least=1), _ticks(low, high)
        left = span[0] * _WIDTH + _MARGIN + 5 + max(map(text_width, up.values()))
        right, top, bottom = span[1] * _WIDTH - 1.5 * _MARGIN, self._top, self._top + _PLOT_HEIGHT
        scale = np.array([(right - left) / steps, (top - bottom) / (high - low)])
        chart = _Chart(self.shapes, np.array([left, bottom - low * scale[1]]), scale)
        columns = [chart.points(tick, [low, high]) for tick in across]
        rows = [chart.points([0, steps], tick) for tick in up]
        self.shapes.append(Shape([*columns, *rows], "#ebebeb", 0.7))
        self.shapes.append(Shape([chart.points([0, 0, steps], [high, low, low])], _GREY, 0.8))
        for line, words in zip(columns, across.values(), strict=True):
            self.texts.append(Text(words, line[0, 0], bottom + _LINE, 0.5))
        for line, words in zip(rows, up.values(), strict=True):
            self.texts.append(Text(words, left - 5, line[0, 1] + 3, 1))
        self.texts.append(Text(name, left, top - _LINE / 2))
        self.texts.append(Text("steps", (left + right) / 2, bottom + 2 * _LINE, 0.5))
        return chart

    def finish(self, entries: Sequence[_Entry], columns: int) -> Picture:
        width, y = (_WIDTH - 4 * _MARGIN) / columns, self._top + _PLOT_HEIGHT + 3.5 * _LINE
        for begin in range(0, len(entries), columns):
            row = enumerate(entries[begin : begin + columns])
            y = max(self._entry(entry, 3 * _MARGIN + i * width, y, width) for i, entry in row) + 4
        return Picture(_WIDTH, y, self.shapes, self.texts)

    def _entry(self, entry: _Entry, x: float, y: float, width: float) -> float:
        """Returns the baseline that would come next."""
        self.shapes.append(Shape([np.array([(x, y - 3), (x + _KEY - 2, y - 3)])], entry.colour, 3))
        for line in _lines(entry.label, width - _KEY - _MARGIN, 9):
            self.texts.append(Text(line, x + _KEY + 4, y))
            y += _LINE
        if entry.dashed:
            self.shapes.append(Shape(_dashes(x, x + _KEY, y - 3), entry.colour, 1.2))
        if entry.note:
            self.texts.append(Text(entry.note, x + _KEY + 4, y, 0, 8, _GREY))
        return y + _LINE * bool(entry.note)


def _dashes(left: float, right: float, y: float) -> list[np.ndarray]:
    return [np.array([(x, y), (x + 0.7 * _DASH, y)]) for x in np.arange(left, right - 4, _DASH)]


def _ticks(low: float, high: float, least: float = 0) -> dict[float, str]:
    """Up to eight round values, at least `least` apart, and how they are written."""
    rough = max((high - low) / 7, least)
    power = math.floor(math.log10(rough))
    step = next(each * 10.0**power for each in (1, 2, 5, 10) if each * 10.0**power >= rough)
    unit, letter = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if step >= pair[0] / 2), (1, "")
    )
    values = step * np.arange(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)
    return {value: f"{value / unit:.12g}{letter}" if value else "0" for value in values.tolist()}


def _lines(text: str, width: float, size: float) -> list[str]:
    """At most two, without the control characters that XML forbids."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text[:400])
    letters = int(len(plain) * width / max(text_width(plain, size), width))
    fitting = letters if letters == len(plain) else int(0.95 * letters)
    return textwrap.wrap(plain, max(fitting, 2), max_lines=2, placeholder="…") or [" "]
