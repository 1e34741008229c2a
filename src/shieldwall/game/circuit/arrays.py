"""Primitives that rearrange, reduce, sort and multiply arrays."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shieldwall.game.circuit import scalars, words
from shieldwall.game.circuit.gates import FALSE, Circuit
from shieldwall.game.circuit.operation import Operation, alike, lift, objects
from shieldwall.game.circuit.reals import Real
from shieldwall.game.circuit.sat import impossible
from shieldwall.game.circuit.scalars import Rule
from shieldwall.game.circuit.terms import RefusalError
from shieldwall.game.circuit.words import Word
from shieldwall.logic.circuit import pairwise

Array = np.ndarray


def _along(axis: int, op: Operation) -> list[int]:
    return [size if i == axis else 1 for i, size in enumerate(op.shape)]


def _iota(op: Operation) -> Array:
    axis = op.options["dimension"]
    counted = np.arange(op.shape[axis]).astype(op.dtype)
    return np.broadcast_to(counted.reshape(_along(axis, op)), op.shape)


def _broadcast(op: Operation, a: Array) -> Array:
    axes = op.options["broadcast_dimensions"]
    sizes = dict(zip(axes, a.shape, strict=True))
    shape = [sizes.get(axis, 1) for axis in range(len(op.shape))]
    return np.broadcast_to(a.transpose(np.argsort(axes)).reshape(shape), op.shape)


def _reshape(op: Operation, a: Array) -> Array:
    order = op.options.get("dimensions")
    return (a if order is None else a.transpose(order)).reshape(op.shape)


def _slice(op: Operation, a: Array) -> Array:
    steps = op.options["strides"] or [1] * a.ndim
    cuts: Any = map(slice, op.options["start_indices"], op.options["limit_indices"], steps)
    return a[*cuts, ...]


def _padded(c: Circuit, a: Array, filler: Array, amounts: Sequence[Sequence[int]]) -> Array:
    """Each axis has an amount before, after and between its entries. A negative one cuts."""
    a, filler = alike(c, [a, filler])
    for axis, (before, after, between) in enumerate(amounts):
        size = a.shape[axis]
        length = before + after + size + max(size - 1, 0) * between
        source, gap = np.divmod(np.arange(length) - before, between + 1)
        inside = (gap == 0) & (source >= 0) & (source < size)
        edge = np.broadcast_to(filler, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))
        a = np.concatenate([a, edge], axis).take(np.where(inside, source, size), axis)
    return a


def _unstack(op: Operation, a: Array) -> list[Array]:
    moved = np.moveaxis(a, op.options["axis"], 0)
    return [moved[i, ...] for i in range(len(moved))]


MOVES: dict[str, Rule] = {
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda op, a: a.reshape(op.shape),
    "transpose": lambda op, a: a.transpose(op.options["permutation"]),
    "rev": lambda op, a: np.flip(a, op.options["dimensions"]) if a.ndim else a,
    "slice": _slice,
    "pad": lambda op, a, filler: _padded(op.c, a, filler, op.options["padding_config"]),
    "tile": lambda op, a: np.tile(a, op.options["reps"]),
    "concatenate": lambda op, *parts: np.concatenate(alike(op.c, parts), op.options["dimension"]),
    "stack": lambda op, *parts: np.stack(alike(op.c, parts), op.options["axis"]),
    "unstack": _unstack,
    "split": lambda op, a: np.split(a, np.cumsum(op.options["sizes"])[:-1], op.options["axis"]),
    "copy": lambda op, a: a,
    "stop_gradient": lambda op, a: a,
    "device_put": lambda op, *arrays: list(arrays),
    "optimization_barrier": lambda op, *arrays: list(arrays),
}


def _neutral(name: str, dtype: np.dtype) -> Array:
    if name in ("min", "max") and dtype.kind != "b":
        ends: Any = (-np.inf, np.inf)
        if dtype.kind != "f":
            ends = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array(ends[name == "min"], dtype)
    return np.array({"and": -1, "mul": 1, "min": 1}.get(name, 0)).astype(dtype)


def _last(a: Array, axes: Sequence[int]) -> Array:
    """With these axes merged into a last one."""
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    size = math.prod(a.shape[axis] for axis in axes)
    return a.transpose([*kept, *axes]).reshape([*(a.shape[axis] for axis in kept), size])


def _folded(name: str, op: Operation, rows: Array) -> Array:
    if rows.shape[-1] == 0:
        return np.broadcast_to(_neutral(name, op.dtype), rows.shape[:-1])
    rule = scalars.rule(op.c, name, op.dtype)
    return op.rows(lambda *values: pairwise(rule, values), rows)


def _reduce(name: str, op: Operation, a: Array) -> Array:
    return _folded(name, op, _last(a, op.options["axes"]))


def _cumulate(name: str, op: Operation, a: Array) -> Array:
    rule, step = scalars.rule(op.c, name, op.dtype), -1 if op.options["reverse"] else 1
    result = lift(op.c, a).copy()
    line = np.moveaxis(result, op.options["axis"], 0)[::step]
    for i in range(1, len(line)):
        line[i : i + 1] = op.each(rule, line[i - 1 : i], line[i : i + 1])
    return result


def _arg_extreme(greatest: bool, op: Operation, a: Array) -> Array:
    c = op.c

    def better(first: tuple[Any, Word], second: tuple[Any, Word]) -> tuple[Any, ...]:
        lower, upper = (first, second) if greatest else (second, first)
        later = scalars.less(c, lower[0], upper[0])
        return tuple(map(partial(scalars.choose, c, later), second, first))

    def rule(*values: Any) -> Any:
        pairs = [(value, words.constant(i)) for i, value in enumerate(values)]
        return scalars.convert(c, op.dtype, pairwise(better, pairs)[1])

    return op.rows(rule, _last(a, op.options["axes"]))


def _sorted(op: Operation, arrays: Sequence[Array], keys: int, falling: bool) -> list[Array]:
    """A stable sort of the last axis, by as many rounds of neighbours' swaps as it is long."""
    c, size = op.c, arrays[0].shape[-1]
    lines = [lift(c, a).copy() for a in arrays]

    def disordered(*values: Any) -> Word:
        swap = FALSE
        for a, b in reversed(list(zip(values[:keys], values[keys:], strict=True))):
            a, b = (b, a) if falling else (a, b)
            tied = FALSE if swap == FALSE else c.both(scalars.equal(c, a, b), swap)
            swap = c.either(scalars.less(c, b, a), tied)
        return words.flag(swap)

    if size * lines[0].size > 1_000_000:
        raise RefusalError(f"an array of the shape {lines[0].shape} is too large to sort")
    for turn in range(size):
        sides = np.s_[..., turn % 2 : size - 1 : 2], np.s_[..., turn % 2 + 1 : size : 2]
        swap = op.each(disordered, *(line[side] for side in sides for line in lines[:keys]))
        for line in lines:
            pair = [line[side] for side in sides]
            line[sides[0]], line[sides[1]] = op.select(swap, pair), op.select(swap, pair[::-1])
    return lines


def _sort(op: Operation, *arrays: Array) -> list[Array]:
    axis, keys = op.options["dimension"], op.options["num_keys"]
    if keys < len(arrays) and not op.options["is_stable"]:
        raise RefusalError("the order of ties in an unstable sort is not specified")
    lines = _sorted(op, [np.moveaxis(a, axis, -1) for a in arrays], keys, False)
    return [np.moveaxis(line, -1, axis) for line in lines]


def _top_k(op: Operation, a: Array) -> list[Array]:
    c, axis = op.c, op.options.get("axis", -1)
    if not op.options.get("is_stable", True):
        raise RefusalError("the order of its ties is not specified")
    a = np.moveaxis(a, axis, -1)
    values, places = _sorted(op, [a, np.broadcast_to(np.arange(a.shape[-1]), a.shape)], 1, True)

    def without_tied_zeros(*row: Real) -> bool:
        zeros = [scalars.equal(c, value, Real(words.ZERO)) for value in row]
        if not impossible(c, c.any(c.both(x, y) for x, y in combinations(zeros, 2))):
            raise RefusalError("it puts 0.0 before -0.0; use integers, or argsort")
        return True

    if op.dtype.kind == "f":
        places = op.each(lambda _, place: place, op.rows(without_tied_zeros, a)[..., None], places)
    return [np.moveaxis(line[..., : op.options["k"]], -1, axis) for line in (values, places)]


def _products(op: Operation, a: Array, b: Array) -> Array:
    """The sums of products along the last axis, with broadcasting."""
    if op.dtypes[0] != op.dtypes[1] or not np.can_cast(op.dtypes[0], op.dtype):
        raise RefusalError(f"it mixes {op.dtypes[0]}, {op.dtypes[1]} and {op.dtype}")
    a, b = np.broadcast_arrays(*(lift(op.c, op.converted(x, op.dtypes[0])) for x in (a, b)))
    shape, times = a.shape[:-1], scalars.rule(op.c, "mul", op.dtype)

    def total(at: tuple[int, ...]) -> Any:
        return _folded("add", op, op.each(times, a[at], b[at])[None])[0]

    if a.shape[-1] == 0:
        return np.zeros(shape, op.dtype)
    return objects([op.term(partial(total, at)) for at in np.ndindex(shape)], shape)


def _dot(op: Operation, a: Array, b: Array) -> Array:
    def grouped(x: Array, summed: Sequence[int], batch: Sequence[int]) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        return x.transpose([*batch, *free, *summed]).reshape(sizes)

    a, b = map(grouped, (a, b), *op.options["dimension_numbers"])
    return _products(op, a[:, :, None], b[:, None]).reshape(op.shape)


def _windows(
    op: Operation, a: Array, filler: Array, sizes: Sequence[int], dilations: tuple[str, str]
) -> Array:
    """Every window over the last axes: the axes of `a`, and then those of a window."""
    apart, inside = (op.options[name] for name in dilations)
    others = a.ndim - len(sizes)
    amounts = [(*ends, gap - 1) for ends, gap in zip(op.options["padding"], apart, strict=True)]
    a = _padded(op.c, a, filler, [(0, 0, 0)] * others + amounts)
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, inside, strict=True)]
    view: Any = sliding_window_view(a, spans, tuple(range(others, a.ndim)))
    return view[
        ..., *(slice(None, None, step) for step in (*op.options["window_strides"], *inside))
    ]


def _reduce_window(name: str, op: Operation, a: Array) -> Array:
    sizes, dilations = op.options["window_dimensions"], ("base_dilation", "window_dilation")
    view = _windows(op, a, _neutral(name, op.dtype), sizes, dilations)
    return _folded(name, op, _last(view, range(a.ndim, view.ndim)))


def _convolve(op: Operation, a: Array, kernel: Array) -> Array:
    if op.options["feature_group_count"] > 1 or op.options["batch_group_count"] > 1:
        raise RefusalError("groups are not supported")
    a_order, kernel_order, order = op.options["dimension_numbers"]
    a, kernel = a.transpose(a_order), kernel.transpose(kernel_order)
    zero, dilations = np.zeros((), op.dtypes[0]), ("lhs_dilation", "rhs_dilation")
    view = _windows(op, a, zero, kernel.shape[2:], dilations)
    patches = _last(view, [1, *range(a.ndim, view.ndim)])[:, None]
    weights = kernel.reshape(len(kernel), *[1] * (a.ndim - 2), -1)
    return _products(op, patches, weights).transpose(np.argsort(order))


def _select(op: Operation, index: Array, *cases: Array) -> Array:
    def checked(at: Word) -> Word:
        if not impossible(op.c, words.between(op.c, at, 0, len(cases) - 1) ^ 1):
            raise RefusalError("its index may be out of range, where the result is not specified")
        return words.narrowed(at, 0, len(cases) - 1)

    boolean = op.dtypes[0].kind == "b" and len(cases) == 2
    return op.select(index if boolean else op.each(checked, index), cases)


def _bitcast(op: Operation, a: Array) -> Array:
    if op.dtypes[0].itemsize != op.dtype.itemsize or {op.dtypes[0].kind, op.dtype.kind} - {*"iu"}:
        raise RefusalError("only integers of the same width are supported")
    return op.converted(a, op.dtypes[0])


_FOLDS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
COMPUTATIONS: dict[str, Rule] = {
    "convert_element_type": lambda op, a: op.converted(a, op.dtypes[0]),
    "bitcast_convert_type": _bitcast,
    "select_n": _select,
    **{f"reduce_{name}": partial(_reduce, name) for name in ("and", "or", "xor")},
    **{f"reduce_{name}": partial(_reduce, rule) for name, rule in _FOLDS.items()},
    **{f"cum{name}": partial(_cumulate, rule) for name, rule in _FOLDS.items()},
    **{f"reduce_window_{n}": partial(_reduce_window, _FOLDS[n]) for n in ("sum", "min", "max")},
    "argmax": partial(_arg_extreme, True),
    "argmin": partial(_arg_extreme, False),
    "sort": _sort,
    "top_k": _top_k,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
}
