"""Whether the runner has a way back, with no loop at run time, so that a proof can read it."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its parts load on first use
from jaxtyping import Array, Bool, Int

from shieldwall.game.dtypes import written
from shieldwall.tasks.pressure_plate.layout import Layout


def can_return(
    layout: Layout, x: Int[Array, ""], y: Int[Array, ""], is_open: Bool[Array, " doors"]
) -> Bool[Array, " doors"]:
    """For each door, whether a walk from (x, y) gets below its row, teammates aside."""
    doors, rows = len(layout.doors), np.array(layout.door_rows, np.int32)
    if doors <= 3:
        # Few enough cases to walk them all beforehand.
        table = np.array([_lowest_rows(layout, opened) for opened in range(1 << doors)])
        return jnp.asarray(table)[jnp.sum(is_open << np.arange(doors, dtype=np.int32)), y, x] > rows
    if written.get():
        return _flooded(layout, x, y, is_open) > rows

    areas, passable = _areas(layout, is_open)
    near = np.array([scipy.ndimage.binary_dilation(area) for area in areas])
    leads = [
        (np.nonzero(area)[0].max() > rows) & own for area, own in zip(areas, passable, strict=True)
    ]
    links = {
        (a, b): passable[a] & passable[b]
        for a, b in combinations(range(len(areas)), 2)
        if (near[a] & areas[b]).any()
    }
    entered = jnp.asarray(np.moveaxis(near, 0, 2))[y, x]
    return (y > rows) | (entered[:, None] & jnp.stack(_spread(leads, links))).any(axis=0)


def _areas(layout: Layout, is_open: Array) -> tuple[list[np.ndarray], list[Array]]:
    """The connected pieces of the floor and of each door, and whether each can be walked on."""
    kinds = np.zeros((layout.height, layout.width), int)
    for kind, cells in enumerate((*layout.doors, layout.walls), 1):
        for x, y in cells:
            kinds[y, x] = kind
    areas, passable = [], []
    for kind in range(len(layout.doors) + 1):
        pieces, count = scipy.ndimage.label(kinds == kind)
        areas += [pieces == piece + 1 for piece in range(count)]
        passable += [is_open[kind - 1] if kind else jnp.ones((), bool)] * count
    return areas, passable


def _spread(leads: list[Array], links: dict[tuple[int, int], Array]) -> list[Array]:
    """For each area, the union of `leads` over all that the links that hold connect it to.

    Areas are taken out one by one, as in Gaussian elimination, and their neighbours are linked
    in their place. A corridor so costs a few operations for each room.
    """
    beside: dict[int, dict[int, Array]] = {area: {} for area in range(len(leads))}
    for (a, b), link in links.items():
        beside[a][b] = beside[b][a] = link
    leads, removed = list(leads), []
    while beside:
        area = min(beside, key=lambda area: len(beside[area]))
        removed.append((area, own := beside.pop(area)))
        for other, link in own.items():
            leads[other] |= link & leads[area]
            del beside[other][area]
        for a, b in combinations(own, 2):
            beside[a][b] = beside[b][a] = own[a] & own[b] | beside[a].get(b, False)
    for area, own in reversed(removed):
        for other, link in own.items():
            leads[area] |= link & leads[other]
    return leads


def _lowest_rows(layout: Layout, opened: int) -> np.ndarray:
    """The greatest y that a walk from each cell reaches, given the bit set of open doors."""
    free = np.ones((layout.height, layout.width), bool)
    shut = [cell for i, door in enumerate(layout.doors) if not opened >> i & 1 for cell in door]
    for x, y in (*layout.walls, *shut):
        free[y, x] = False
    lowest = np.indices(free.shape, np.int32)[0]
    while True:
        near = np.pad(lowest * free, 1)
        sides = near[:-2, 1:-1], near[2:, 1:-1], near[1:-1, :-2], near[1:-1, 2:]
        lower = np.maximum.reduce([lowest, *sides])
        if (lower == lowest).all():
            return lowest
        lowest = lower


def _flooded(layout: Layout, x: Array, y: Array, is_open: Array) -> Array:
    """The greatest y that a walk reaches. The first run folders hold a hash of this program."""
    row = jnp.arange(layout.height)
    free = np.full(layout.height, (1 << layout.width) - 1, np.int32)
    for i, j in layout.walls:
        free[j] &= ~(1 << i)
    for i, door in enumerate(layout.doors):
        free = free & ~jnp.where((row == door[0][1]) & ~is_open[i], sum(1 << x for x, _ in door), 0)

    def spread(flood: tuple[Array, Array]) -> tuple[Array, Array]:
        seen = jnp.pad(flood[1], 1)
        near = seen[:-2] | seen[2:] | flood[1] << 1 | flood[1] >> 1
        return flood[1], flood[1] | near & free

    start = jnp.where(row == y, 1 << x, 0)
    _, seen = jax.lax.while_loop(lambda f: (f[0] != f[1]).any(), spread, (0 * start, start))
    return jnp.max(jnp.where(seen != 0, row, 0))
