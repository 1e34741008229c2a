"""Pressure Plate for teams of any size."""

from shieldwall.tasks.pressure_plate.layout import Layout


def corridor(agents: int) -> Layout:
    """A map like the built-in ones for any team, also past the ten that the text format spells."""
    width, rows = 7, [3 * (agents - 1 - i) - 1 for i in range(agents - 1)]
    doors = tuple(((1 + 4 * (i % 2), y),) for i, y in enumerate(rows))
    floor = rows[0] + 3
    starts = tuple((i % width, floor + i // width) for i in range(agents))
    return Layout(
        width=width,
        height=starts[-1][1] + 1,
        walls=frozenset((x, y) for y in rows for x in range(width)) - {door[0] for door in doors},
        doors=doors,
        plates=tuple((6 * (i % 2), y + 2) for i, y in enumerate(rows)),
        goal=(3, 0),
        starts=starts,
    )
