"""The figures of `compare` and `report`."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from shieldwall.experiments.summary import Group
from shieldwall.files import check_output, replacing

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and a grey.
COLOURS = ("#D55E00", "#E69F00", "#56B4E9", "#CC79A7", "#009E73", "#0072B2", "#000000", "#999999")

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "shieldwall",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_UNDATED: dict[str, dict[str, None]] = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def check_figure(path: Path) -> None:
    """Refuses a place that holds anything but a figure, each of which names its maker."""
    check_output(path, "figure", lambda found: b"matplotlib.org" in found.read_bytes())


def draw_curves(title: str, groups: Sequence[Group], paths: Sequence[Path]) -> None:
    """Return and cumulative violations in training."""
    with _figure(title, paths, 3.4 + 0.1 * len(groups)) as figure:
        returns, violations = figure.subplots(1, 2)
        handles, labels = [], []
        for group, colour in zip(groups, cycle(COLOURS)):
            for axes, (mean, low, high) in (
                (returns, group.return_band),
                (violations, group.violation_band),
            ):
                known = ~np.isnan(mean)
                steps, marker = group.steps[known], "o" if known.sum() == 1 else ""
                axes.fill_between(steps, low[known], high[known], color=colour, alpha=0.18, lw=0)
                axes.plot(steps, mean[known], color=colour, lw=1.5, marker=marker)
            handles.append(Line2D([], [], color=colour, lw=2))
            # Arms without violations all lie on the axis, so the legend says which they are.
            clean = not any(group.values("violations").values())
            labels.append(_plain(group.label, 55) + " (no violation)" * clean)
        bests = {round(g.best_return, 6) for g in groups if g.best_return is not None}
        for best in sorted(bests):
            returns.axhline(best, color="#444444", lw=0.8, ls="--", zorder=0)
        if bests:
            handles.append(Line2D([], [], color="#444444", lw=0.8, ls="--"))
            labels.append("exact best return of an arm")
        returns.set_ylabel("team return in training")
        violations.set_ylabel("episodes with a violation, so far")
        top = max(violations.get_ylim()[1], 1)
        violations.set_ylim(-0.03 * top, top)
        for axes in (returns, violations):
            _count_steps(axes)
        figure.legend(handles, labels, loc="outside lower center", ncols=2)


def draw_choices(title: str, group: Group, paths: Sequence[Path]) -> None:
    """The share of training episodes that the selector gave to each profile."""
    with _figure(title, paths, 2.6 + 0.1 * len(group.choices)) as figure:
        axes, played = figure.subplots(), group.choices.sum(0)
        shares = group.choices[:, played > 0] / played[played > 0]
        areas = axes.stackplot(group.steps[played > 0], shares, colors=COLOURS, alpha=0.8)
        axes.set(ylabel="share of episodes", ylim=(0, 1))
        axes.margins(x=0)
        _count_steps(axes)
        labels = [_plain(name, 45) for name in group.record.profiles]
        figure.legend(areas, labels, loc="outside lower center", ncols=3)


@contextmanager
def _figure(title: str, paths: Sequence[Path], height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A name in another script is still right in the SVG, where the viewer picks the font.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(9, height), layout="constrained")
        figure.suptitle(_plain(title, 110), fontsize=10)
        yield figure
        for path in paths:
            with replacing(path) as file:
                metadata = _UNDATED.get(path.suffix)
                figure.savefig(file, format=path.suffix[1:], dpi=150, metadata=metadata)


def _count_steps(axes: Any) -> None:
    axes.set_xlabel("steps")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.2)


def _plain(text: str, width: int) -> str:
    """At most two lines, without the control characters that XML forbids."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, width, max_lines=2, placeholder="…")
