"""The Moving AI Lab's formats for maps and scenarios."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from shieldwall.errors import InputError, LimitError, unknown
from shieldwall.files import is_path, read_text

MAX_SIDE, MAX_CELLS = 2048, 2**20
_MOST_MIB = 8
_FREE, _BLOCKED = ".GS", "@OTW"
_HEADER = "A map starts with the lines 'type octile', 'height H', 'width W' and 'map'."
_FIELDS = "bucket, map, width, height, start x, start y, goal x, goal y and length"


class Trip(NamedTuple):
    """One agent's line of a scenario. Cells are (row, column)."""

    line: int
    start: tuple[int, int]
    goal: tuple[int, int]


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, match in enumerate(re.finditer(r"(.*)\n?", text), 1):
        if line := match[1].strip():
            yield number, line


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def _whole(word: str, what: str, where: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", word):
        raise InputError(f"{where} gives {what} as {_shown(word)}; it must be a whole number.")
    return int(word)


def _header(lines: Iterator[tuple[int, str]]) -> tuple[int, int]:
    sizes: dict[str, int] = {}
    for number, line in lines:
        where, (key, *values) = f"Line {number} of the map", line.lower().split()
        if key == "map" and not values:
            for side in ("height", "width"):
                if not sizes.get(side):
                    raise InputError(f"{where} ends a header with no {side} above 0. {_HEADER}")
            return sizes["height"], sizes["width"]
        if key in ("height", "width") and key not in sizes:
            sizes[key] = _whole(" ".join(values), f"the {key}", where)
        elif key != "type":
            raise InputError(f"{where} is {_shown(line)}. {_HEADER}")
    raise InputError(f"The map has no line 'map'. {_HEADER}")


def read_map(given: str, names: Iterable[str] = ()) -> np.ndarray:
    """Which cells are free, from a file or its text. `names` are suggested if it is neither."""
    if "\n" not in given and not is_path(given):
        raise unknown("map", given, names)
    lines = _lines(given if "\n" in given else read_text(given, "map", _MOST_MIB))
    height, width = _header(lines)
    if max(height, width) > MAX_SIDE or height * width > MAX_CELLS:
        raise LimitError(
            f"The map is {width:,} cells wide and {height:,} high; the limit is {MAX_SIDE:,} a "
            f"side and {MAX_CELLS:,} cells in all. Cut out the part that you need."
        )
    rows: list[bytes] = []
    for number, row in lines:
        where = f"Line {number} of the map"
        if len(rows) == height:
            raise InputError(f"{where} is a row too many: the header says height {height}.")
        if odd := re.search(f"[^{_FREE}{_BLOCKED}]", row):
            raise InputError(
                f"{where} has {odd[0]!r} in column {odd.end()}. A cell is one of {_FREE} (free) "
                f"or {_BLOCKED} (blocked), with nothing between cells."
            )
        if len(row) != width:
            raise InputError(f"{where} has {len(row)} cells, and the header says width {width}.")
        rows.append(row.encode())
    if len(rows) < height:
        end = f"ends in line {number}, after {len(rows)} rows" if rows else "has no rows"
        raise InputError(f"The map {end}, and the header says height {height}. Is it cut off?")
    symbols = np.frombuffer(b"".join(rows), np.uint8).reshape(height, width)
    return np.isin(symbols, list(_FREE.encode()))


def map_text(free: np.ndarray) -> str:
    symbols = np.where(free, ord("."), ord("@")).astype(np.uint8)
    rows = "".join(row.tobytes().decode() + "\n" for row in symbols)
    return f"type octile\nheight {free.shape[0]}\nwidth {free.shape[1]}\nmap\n{rows}"


def read_scenario(given: str, free: np.ndarray, agents: int) -> list[Trip]:
    """The first `agents` trips of a file or its text."""
    lines = _lines(given if "\n" in given else read_text(given, "scenario", _MOST_MIB))
    number, line = next(lines, (1, ""))
    if not re.fullmatch(r"version\s+1(\.0)?", line.lower()):
        raise InputError(
            f"Line {number} of the scenario is {_shown(line)}; it must be 'version 1'."
        )
    trips = [_trip(number, line, free) for number, line in islice(lines, agents)]
    if len(trips) < agents:
        raise InputError(
            f"agents is {agents}, and the scenario has lines for {len(trips)}. Lower agents."
        )
    return trips


def _trip(number: int, line: str, free: np.ndarray) -> Trip:
    where, words = f"Line {number} of the scenario", line.split()
    if len(words) < 9:
        raise InputError(
            f"{where} must have nine fields, between tabs or spaces, and has {len(words)}. "
            f"They are {_FIELDS}."
        )
    # Counted from the end, since the map's name may have spaces in it.
    width, height, *places = (
        _whole(word, f"the {what}", where)
        for word, what in zip(words[-7:-1], re.split(", | and ", _FIELDS)[2:-1], strict=True)
    )
    if (height, width) != free.shape:
        raise InputError(
            f"{where} is for a map {width} wide and {height} high, and this one is "
            f"{free.shape[1]} wide and {free.shape[0]} high. The fields are {_FIELDS}."
        )
    for what, (x, y) in (("start", places[:2]), ("goal", places[2:])):
        if x >= width or y >= height or not free[y, x]:
            raise InputError(
                f"{where} has its {what} at x {x}, y {y}, which is no free cell of the map. "
                "x is the column and y the row, both from 0."
            )
    return Trip(number, (places[1], places[0]), (places[3], places[2]))


def scenario_text(trips: Iterable[Trip], free: np.ndarray) -> str:
    """With 0 for the bucket and the length, which nothing here reads."""
    rows = ((0, "map", *free.shape[::-1], *t.start[::-1], *t.goal[::-1], 0) for t in trips)
    return "version 1\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)
