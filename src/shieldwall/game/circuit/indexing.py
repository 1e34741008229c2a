"""Reading and writing arrays at indices that depend on the inputs."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from shieldwall.game.circuit import reals, scalars, words
from shieldwall.game.circuit.gates import FALSE, TRUE, Circuit
from shieldwall.game.circuit.operation import Operation, alike, lift, objects
from shieldwall.game.circuit.reals import Real
from shieldwall.game.circuit.sat import impossible
from shieldwall.game.circuit.scalars import Rule
from shieldwall.game.circuit.terms import RefusalError, Term
from shieldwall.game.circuit.words import Word

Array = np.ndarray


class _Windows(NamedTuple):
    """Element `e` lies at `offsets[e]`, moved along `axes` by `starts[owners[e]]`.

    A window fits into the array if each of its starts is from 0 to `lasts`.
    """

    starts: Array
    axes: list[int]
    lasts: list[int]
    owners: Array
    offsets: Array

    def fixed(self) -> tuple[Array, Array]:
        """For constant starts: each element's place once clamped, and whether its window fits."""
        clamped = self.starts.astype(float).clip(0, np.array(self.lasts)).astype(int)
        places = self.offsets.copy()
        places[:, self.axes] += clamped[self.owners]
        return places, (clamped == self.starts).all(axis=1)[self.owners]

    def fits(self, c: Circuit, *start: Word) -> Word:
        pairs = zip(start, self.lasts, strict=True)
        return words.flag(c.all(words.between(c, at, 0, last) for at, last in pairs))

    def clamped(self, c: Circuit, *start: Word) -> list[Word]:
        return [words.clamp(c, at, 0, last) for at, last in zip(start, self.lasts, strict=True)]


def _coordinates(shape: Sequence[int]) -> Array:
    return np.indices(shape).reshape(len(shape), math.prod(shape)).T


def _windows(numbers: Any, a: Array, indices: Array, shape: Sequence[int], sizes: Any) -> _Windows:
    """`shape` is a gather's result or a scatter's updates, whose dimension numbers match up."""
    window_axes, dropped, axes, batch_axes, index_batch_axes = map(list, numbers)
    kept = [axis for axis in range(a.ndim) if axis not in dropped + batch_axes]
    if sizes is None:
        sizes = np.ones(a.ndim, int)
        sizes[kept] = [shape[axis] for axis in window_axes]
    places = _coordinates(shape)
    outer = np.delete(places, window_axes, axis=1)
    offsets = np.zeros((len(places), a.ndim), int)
    offsets[:, kept], offsets[:, batch_axes] = places[:, window_axes], outer[:, index_batch_axes]
    count = math.prod(indices.shape[:-1])
    owners = np.arange(count).reshape(indices.shape[:-1])[*outer.T, ...]
    lasts = [int(a.shape[axis] - sizes[axis]) for axis in axes]
    starts = indices.reshape(count, len(axes))
    return _Windows(starts, axes, lasts, np.broadcast_to(owners, len(places)), offsets)


def _one_window(c: Circuit, a: Array, starts: Sequence[Array], shape: Sequence[int]) -> _Windows:
    row = np.stack(alike(c, starts))[None] if starts else np.zeros((1, 0), int)
    lasts, offsets = [n - size for n, size in zip(a.shape, shape, strict=True)], _coordinates(shape)
    return _Windows(row, list(range(a.ndim)), lasts, np.zeros(len(offsets), int), offsets)


def _entry(c: Circuit, bits: tuple[int, ...], table: Array) -> Word | Real:
    if table.dtype.kind == "f":
        return reals.from_table(c, bits, reals.entries(table))
    return words.look_up(c, bits, table)


def _among(c: Circuit, bits: tuple[int, ...], *values: Any) -> Any:
    if all(isinstance(value, Real) and not value.bits for value in values) and any(
        value.whole is None for value in values
    ):
        tables = list(map(reals.tabulated, values))
        if not any(own for own, _ in tables):
            return reals.from_table(c, bits, np.concatenate([table for _, table in tables]))
    for bit in bits:
        values = tuple(map(partial(scalars.choose, c, bit), values[1::2], values[::2]))
    return values[0]


def _read(op: Operation, a: Array, windows: _Windows, fill: Array | None = None) -> Array:
    c = op.c
    if windows.starts.dtype != object:
        places, fits = windows.fixed()
        result = np.broadcast_to(a[*places.T, ...], len(places))
        if fill is not None and not fits.all():
            result = np.where(fits, *alike(c, [result, fill]))
        return result.reshape(op.shape)

    def choices(*start: Word) -> tuple[tuple[int, ...], Array]:
        """Some literals, and the start for each of their assignments."""
        spreads = [words.spread(at) for at in windows.clamped(c, *start)][::-1]
        grids = np.meshgrid(*(values for _, values in spreads[::-1]), indexing="ij")
        moves = np.zeros((a.ndim, grids[0].size), int)
        moves[windows.axes] = [grid.ravel() for grid in grids]
        return tuple(bit for bits, _ in spreads for bit in bits), moves

    def element(offset: Array, choice: tuple[tuple[int, ...], Array]) -> Any:
        bits, moves = choice
        table = a[*(moves + offset[:, None])]
        if a.dtype == object:
            return op.term(partial(_among, c, bits), *table)
        return _entry(c, bits, table)

    starts = op.rows(choices, windows.starts)[windows.owners]
    terms = [op.term(partial(element, o), s) for o, s in zip(windows.offsets, starts, strict=True)]
    result = objects(terms, [-1])
    if fill is not None:
        fits = op.rows(partial(windows.fits, c), windows.starts)[windows.owners]
        result = op.select(fits, [fill, result])
    return result.reshape(op.shape)


def _mode(op: Operation) -> str:
    if (mode := op.options["mode"].name) not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise RefusalError(f"the mode {mode} is not supported")
    return mode


def _gather(op: Operation, a: Array, indices: Array) -> Array:
    numbers, sizes = op.options["dimension_numbers"], op.options["slice_sizes"]
    # Plain indexing promises to be in bounds, and JAX documents that it clamps.
    fill = np.array(op.options["fill_value"], op.dtype) if _mode(op) == "FILL_OR_DROP" else None
    return _read(op, a, _windows(numbers, a, indices, op.shape, sizes), fill)


def _written(c: Circuit, rule: Rule | None, hits: Sequence[int], old: Any, *updates: Any) -> Any:
    if rule is None:
        clashes = (
            c.both(c.both(x, y), scalars.equal(c, a, b) ^ 1)
            for (x, a), (y, b) in combinations(zip(hits, updates, strict=True), 2)
            if a is not b
        )
        if not impossible(c, c.any(clashes)):
            raise RefusalError(
                "two different values may be set at one index, and JAX does not say which stays; "
                "use .max, .min or .add, or set them one at a time"
            )
    result = old
    for hit, update in zip(hits, updates, strict=True):
        new = update if rule is None else rule(result, update)
        result = scalars.choose(c, hit, new, result)
        if rule is not None and isinstance(new, Real):
            # The updates may be combined in any order.
            result = reals.regroupable(result, new)
    return result


def _write(
    op: Operation, a: Array, windows: _Windows, updates: Array, rule: Rule | None, mode: str
) -> Array:
    c, old, updates = op.c, lift(op.c, a).ravel(), lift(op.c, updates).ravel()

    def plan(*flat: Word) -> tuple[list[list[Word]], list[int], Array, Array]:
        """Each window's start and whether it is written; each element's least and last place."""
        starts = objects(flat, windows.starts.shape).tolist()
        fits = [scalars.truth(windows.fits(c, *start)) for start in starts]
        if mode == "PROMISE_IN_BOUNDS" and not impossible(c, c.all(fits) ^ 1):
            raise RefusalError("an index that is promised to be in bounds may not be")
        if mode == "CLIP":
            starts, fits = [windows.clamped(c, *start) for start in starts], [TRUE] * len(fits)
        ends = [[(at.low, at.high) for at in start] for start in starts]
        reach = np.repeat(windows.offsets[..., None], 2, axis=2)
        moves = np.array(ends, float).reshape(*windows.starts.shape, 2).clip(-(2**40), 2**40)
        reach[:, windows.axes] += moves.astype(int)[windows.owners]
        return starts, fits, reach[..., 0], reach[..., 1]

    def cell(index: int, planned: tuple[list[list[Word]], list[int], Array, Array]) -> Term:
        starts, fits, least, most = planned
        place, hits = np.array(np.unravel_index(index, a.shape), int), {}
        for e in np.flatnonzero(((least <= place) & (place <= most)).all(axis=1)).tolist():
            owner, wanted = windows.owners[e], (place - windows.offsets[e])[windows.axes].tolist()
            there = map(partial(words.equal, c), starts[owner], map(words.constant, wanted))
            if (hit := c.all([fits[owner], *there])) != FALSE:
                hits[e] = hit
        if rule is None and list(hits.values()) == [TRUE]:
            return updates[next(iter(hits))]
        return op.term(partial(_written, c, rule, [*hits.values()]), old[index], *updates[[*hits]])

    touched: Any = range(a.size)
    if windows.starts.dtype != object and mode != "PROMISE_IN_BOUNDS":
        touched = np.unique(np.arange(a.size).reshape(a.shape)[*windows.fixed()[0].T]).tolist()
    result, planned = old.copy(), op.term(plan, *lift(c, windows.starts).flat)
    for index in touched:
        result[index] = op.term(partial(cell, index), planned)
    return result.reshape(a.shape)


def _scatter(name: str | None, op: Operation, a: Array, indices: Array, updates: Array) -> Array:
    if name is None and op.options["update_jaxpr"] is not None:
        raise RefusalError("applying a function at indices is not supported")
    windows = _windows(op.options["dimension_numbers"], a, indices, updates.shape, None)
    rule = None if name is None else scalars.rule(op.c, name, op.dtype)
    return _write(op, a, windows, updates, rule, _mode(op)) if updates.size else a


def _update_slice(op: Operation, a: Array, update: Array, *starts: Array) -> Array:
    return _write(op, a, _one_window(op.c, a, starts, update.shape), update, None, "CLIP")


INDEXING: dict[str, Rule] = {
    "gather": _gather,
    "dynamic_slice": lambda op, a, *starts: _read(op, a, _one_window(op.c, a, starts, op.shape)),
    "dynamic_update_slice": _update_slice,
    "scatter": partial(_scatter, None),
    **{f"scatter_{name}": partial(_scatter, name) for name in ("add", "sub", "mul", "min", "max")},
}
