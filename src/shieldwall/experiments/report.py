"""A folder of runs as one HTML page, with its tables as CSV and its figures as SVG and PDF."""

import base64
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from shieldwall.errors import InputError, unknown
from shieldwall.experiments.figures import COLOURS, check_figure, draw_choices, draw_curves
from shieldwall.experiments.folder import FAILURES, Failures, find_runs, read_stored, write_csv
from shieldwall.experiments.statistics import Estimate
from shieldwall.experiments.summary import MEASURES, PAIRED, Group, Problem, problems_of
from shieldwall.files import check_output, replacing
from shieldwall.progress import progress

# What every page and table of a report holds, by which an earlier one is known.
_PAGE_MARK, _TABLE_MARK = b": shieldwall report</title>", b"problem,group,"


def write_report(folder: Path, out: Path, *, baseline: str | None = None) -> list[Path]:
    """Report on all runs below `folder`. Returns the files written, the page first.

    The page shows each group's differences from the arm `baseline` under the same learner; by
    default, from that learner's first arm. The CSV file has the other pairs too.
    """
    runs = find_runs(folder)
    problems = problems_of(runs)
    if not problems:
        raise InputError(f"No run in {str(folder)!r} has finished. Repeat its command to resume.")
    arms = sorted({group.record.arm for problem in problems for group in problem.groups})
    if baseline is not None and baseline not in arms:
        raise unknown("arm", baseline, arms)
    page_file, sections = out / "report.html", []
    tables = {
        out / "runs.csv": _run_rows(problems),
        out / "summary.csv": _summary_rows(problems),
        out / "differences.csv": _difference_rows(problems, baseline),
        out / "curves.csv": _curve_rows(problems),
    }
    drawings = [
        [
            (title, draw, [out / f"figure-{number}-{place}.{kind}" for kind in ("svg", "pdf")])
            for place, (title, draw) in enumerate(_figures(problem), 1)
        ]
        for number, problem in enumerate(problems, 1)
    ]
    pictures = [path for own in drawings for _, _, paths in own for path in paths]
    check_output(page_file, "report", lambda path: _PAGE_MARK in path.read_bytes())
    for path in tables:
        check_output(path, "report table", lambda path: path.read_bytes().startswith(_TABLE_MARK))
    for path in pictures:
        check_figure(path)
    for path, rows in tables.items():
        write_csv(path, next(rows), rows)
    with progress("Drawing", len(problems)) as advance:
        for number, problem in enumerate(problems, 1):
            figures = []
            for title, draw, paths in drawings[number - 1]:
                draw(paths)
                data = base64.b64encode(paths[0].read_bytes()).decode()
                figures.append({"title": title, "name": paths[0].stem, "data": data})
            shown = problem.against(baseline)
            sections.append({"problem": problem, "figures": figures, "differences": shown})
            advance(number)
    templates = Environment(
        loader=PackageLoader("shieldwall.experiments", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = _number
    page = templates.get_template("report.html").render(
        name=folder.resolve().name,
        sections=sections,
        paired=PAIRED,
        unfinished=[run.path.relative_to(folder) for run in runs if not run.result],
        failures=[
            failure
            for path in sorted(folder.rglob(FAILURES))
            for failure in read_stored(path, Failures).failures
        ],
        versions=sorted({item for run in runs for item in run.record.versions.items()}),
    )
    with replacing(page_file) as file:
        file.write(page.encode())
    return [page_file, *tables, *pictures]


def _figures(problem: Problem) -> Iterator[tuple[str, Callable[[Sequence[Path]], None]]]:
    """One figure for all groups while colours last; else for each learner, or for each arm."""
    splits: list[Callable[[Group], str]] = [
        lambda group: problem.title,
        lambda group: f"{problem.title}: {group.family}",
        lambda group: f"{problem.title}: {group.record.arm}",
    ]
    layouts = []
    for split in splits:
        parts: dict[str, list[Group]] = {}
        for group in problem.groups:
            parts.setdefault(split(group), []).append(group)
        if split is not splits[0] or len(problem.groups) <= len(COLOURS):
            layouts.append(
                [
                    (title, groups[begin : begin + len(COLOURS)])
                    for title, groups in parts.items()
                    for begin in range(0, len(groups), len(COLOURS))
                ]
            )
    for title, groups in min(layouts, key=len):
        yield title, partial(draw_curves, title, groups)
    for group in problem.groups:
        if group.record.profiles:
            title = f"The selector's choices: {group.label}"
            yield title, partial(draw_choices, title, group)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{round(value, 12) + 0.0:.{4 if abs(value) >= 1 else 3}g}"


_IDENTITY = ("problem", "group", "algo", "arm")


def _groups(problems: Sequence[Problem]) -> Iterator[tuple[list[Any], Group]]:
    for problem in problems:
        for group in problem.groups:
            yield [problem.title, group.label, group.record.setup.algo, group.record.arm], group


def _columns(*names: str) -> list[str]:
    return [name + part for name in names for part in ("", "_low", "_high")]


def _cells(*estimates: Estimate | None) -> list[float | None]:
    parts = [part for each in estimates for part in (each[:3] if each else [None] * 3)]
    return [None if part is None else float(f"{part:.6g}") for part in parts]


def _run_rows(problems: Sequence[Problem]) -> Iterator[list[Any]]:
    yield [*_IDENTITY, "seed", "steps", "episodes", *MEASURES, "final_profile"]
    for identity, group in _groups(problems):
        for seed, run in group.runs.items():
            result, measured = run.result, (measure(run) for measure in MEASURES.values())
            yield [*identity, seed, result.steps, result.episodes, *measured, result.profile]


def _summary_rows(problems: Sequence[Problem]) -> Iterator[list[Any]]:
    yield [*_IDENTITY, "seeds", "steps", "best_return", *_columns(*MEASURES, "violating_share")]
    for identity, group in _groups(problems):
        cells = _cells(*map(group.estimate, MEASURES), group.violating_share)
        yield [*identity, len(group.runs), int(group.steps[-1]), group.best_return, *cells]


def _difference_rows(problems: Sequence[Problem], baseline: str | None) -> Iterator[list[Any]]:
    yield ["problem", "group", "minus", "seeds", *_columns(*PAIRED)]
    for problem in problems:
        for first, second, estimates in problem.differences(baseline):
            seeds = len(first.runs.keys() & second.runs.keys())
            yield [problem.title, first.label, second.label, seeds, *_cells(*estimates.values())]


def _curve_rows(problems: Sequence[Problem]) -> Iterator[list[Any]]:
    yield [*_IDENTITY, "steps", *_columns("team_return", "violations_so_far")]
    for identity, group in _groups(problems):
        for steps, *point in zip(
            group.steps, *group.return_band, *group.violation_band, strict=True
        ):
            yield [*identity, int(steps), *(float(f"{part:.6g}") for part in point)]
