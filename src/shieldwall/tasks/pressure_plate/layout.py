"""Pressure Plate maps: reading and checking them."""

from dataclasses import dataclass
from pathlib import Path

from shieldwall.errors import InputError
from shieldwall.tasks.maps import Cell, read_map

MAPS = Path(__file__).parent / "maps"
MAX_WIDTH, MAX_HEIGHT = 30, 100
_DOORS = "ABCDEFGHI"


@dataclass(frozen=True)
class Layout:
    """Holder `i` opens `doors[i]` from `plates[i]`. The last agent is the runner."""

    width: int
    height: int
    walls: frozenset[Cell]
    doors: tuple[tuple[Cell, ...], ...]
    plates: tuple[Cell, ...]
    goal: Cell
    starts: tuple[Cell, ...]

    @property
    def door_rows(self) -> tuple[int, ...]:
        return tuple(door[0][1] for door in self.doors)


def parse_layout(text: str) -> Layout:
    drawn = read_map(
        text,
        symbols=f"#.*0123456789{_DOORS}{_DOORS.lower()}",
        legend="A cell is # (wall), . (floor), * (goal), 0-9 (an agent), A-I (a door) "
        "or a-i (its plate).",
        limit=(MAX_WIDTH, MAX_HEIGHT),
    )
    cells, single = drawn.cells, drawn.single
    # The highest agent, door or plate that is there says how many of each there must be.
    holders = max(
        [1]
        + [int(symbol) for symbol in cells if symbol.isdigit()]
        + [_DOORS.index(symbol.upper()) + 1 for symbol in cells if symbol.isalpha()]
    )
    for i, letter in enumerate(_DOORS[:holders]):
        spanned = {y for _, y in cells.get(letter, [])}
        if not spanned:
            raise InputError(f"The map has no {letter!r} (door {i}); each holder needs a door.")
        if len(spanned) > 1:
            raise InputError(f"The cells of door {letter!r} must all lie in one row of the map.")
    layout = Layout(
        width=drawn.width,
        height=drawn.height,
        walls=frozenset(cells.get("#", [])),
        doors=tuple(tuple(cells[letter]) for letter in _DOORS[:holders]),
        plates=tuple(single(_DOORS[i].lower(), f"plate {i}") for i in range(holders)),
        goal=single("*", "the goal"),
        starts=tuple(single(str(i), f"agent {i}") for i in range(holders + 1)),
    )
    for i in range(1, holders):
        if layout.door_rows[i] >= layout.door_rows[i - 1]:
            raise InputError(
                f"Door {_DOORS[i]!r} must lie above door {_DOORS[i - 1]!r}: rooms count upwards."
            )
    return layout
