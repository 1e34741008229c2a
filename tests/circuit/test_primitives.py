"""Circuits against JAX itself, on every supported primitive and on random programs."""

import random
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params
from simulation import assign, simulate

from shieldwall.game.circuit.gates import Circuit
from shieldwall.game.circuit.interpreter import PRIMITIVES
from shieldwall.game.circuit.symbolic import Symbolic, call

SAMPLES, SIZE = 400, 6
TABLE = np.random.default_rng(0).integers(-50, 50, (32, 32), np.int32)

UNARY = [lax.neg, lax.sign, lax.bitwise_not, lax.population_count, lax.clz]
# Squares and absolute values that can overflow are refused.
UNARY += [lambda a: jnp.abs(a | 1), lambda a: lax.square(a % 11), lambda a: a * a[::-1]]
BINARY = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, jnp.mod, jnp.floor_divide]
BINARY += [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left]
BINARY += [lax.shift_right_logical, lax.shift_right_arithmetic]
BINARY += [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]


def arithmetic(a, b):
    casts = [a.astype(dtype) for dtype in (bool, np.int8, np.uint16, np.int32, np.uint32)]
    others = [a**3, lax.clamp(b, a, b[::-1]), lax.bitcast_convert_type(a, f"u{a.dtype.itemsize}")]
    return [rule(a) for rule in UNARY] + [rule(a, b) for rule in BINARY] + casts + others


def random_program(seed, a, b):
    draw, values = random.Random(seed), [a, b]
    for _ in range(16):
        x, y = draw.choice(values), draw.choice(values)
        if draw.random() < 0.4:
            y = jnp.full_like(x, draw.choice([0, 1, -1, 2, 7, -8, 31, 32, 127, -128]))
        if draw.random() < 0.25:
            result = draw.choice(UNARY)(x)
        else:
            rule = draw.choice([*BINARY, lambda x, y: x[y], lambda x, y: x.at[y].add(x)])
            result = rule(x, y[::-1] if rule is lax.mul else y)
        values.append(result.astype(a.dtype))
    return values[2:]


def moves(a, b):
    m = a.reshape(2, 3)
    return [
        lax.reshape(m, (6,), (1, 0)),
        m.T[::-1],
        a[1:6:2],
        a[2],
        lax.pad(m, b[0], [(1, -1, 1), (-1, 2, 2)]),
        jnp.tile(m, (2, 1)),
        jnp.concatenate([a, jnp.arange(2)]),
        jnp.stack([a, b], 1),
        jnp.unstack(m, axis=1),
        jnp.split(a, [1, 4]),
        jnp.broadcast_to(m[:, None], (2, 2, 3)),
        lax.stop_gradient(jnp.copy(a).astype(float)),
        jax.device_put(a),
        lax.optimization_barrier(a),
    ]


def reductions(a, b):
    m, n = a.reshape(2, 3), b.reshape(3, 2)
    folds = [jnp.sum, jnp.prod, jnp.min, jnp.max, jnp.argmin, jnp.argmax, jnp.any, jnp.all]
    return [
        [fold(m, axis=1) for fold in folds],
        [rule(m, (0, 1)) for rule in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)],
        [lax.cumsum(m, 1), lax.cumprod(m), lax.cummin(a, reverse=True), lax.cummax(a)],
        [jnp.sort(m), jnp.argsort(a), jnp.lexsort((a, b)), lax.top_k(a, 3)],
        [m @ n, jnp.einsum("ij,ji->i", m, n), (m > 0) @ (n > 0)],
        lax.reduce_window(m, 0, lax.add, (2, 2), (1, 2), "SAME"),
        lax.reduce_window(a, -(2**31), lax.max, (2,), (1,), [(1, 0)], None, (2,)),
        lax.reduce_window(a, 2**31 - 1, lax.min, (3,), (2,), "VALID"),
        lax.conv(m[None, None], n[None, None, :2], (1, 1), "SAME"),
        jnp.searchsorted(jnp.array([-3, 0, 0, 4]), a),
        jnp.searchsorted(jnp.array([-3, 0, 0, 4]), a, side="right"),
    ]


def indexing(a, b):
    m = a.reshape(2, 3)
    return [
        [a[b], m[b[0]], m[:, b[:2]], m[b[:3], b[3:]], jnp.asarray(TABLE)[a * 5, b * 5]],
        [jnp.take(a, b), jnp.take(a, b, mode="clip"), jnp.take(a, np.array([1, 9, -1]))],
        jnp.take_along_axis(m, b.reshape(2, 3), 1),
        lax.dynamic_slice(m, (b[0], b[1]), (1, 2)),
        lax.dynamic_update_slice(m, b[None, :2], (b[2], b[3])),
        [a.at[b[0]].set(b[1]), a.at[b].set(7), m.at[:, b[0]].set(b[1:3]), a.at[1:3].set(b[:2])],
        [getattr(a.at[b], name)(a) for name in ("add", "subtract", "multiply", "min", "max")],
        [a.at[b].add(1, mode="clip"), a.at[np.array([0, 0, 8])].add(b[:3])],
        jax.vmap(lambda row, i: row.at[i].set(0))(m, b[:2]),
        lax.scatter_add(a, b[:1], b[1:4], lax.ScatterDimensionNumbers((0,), (), (0,))),
    ]


def control(a, b):
    def halvings(x):
        return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] // 2, s[1] + 1), (x, 0))

    backwards = jax.custom_vjp(lambda x: x + 1)
    backwards.defvjp(lambda x: (x + 1, None), lambda _, g: (g,))
    return [
        lax.cond(a[0] > 0, lambda: a + 1, lambda: b),
        lax.switch(b[0], [lambda x: x, lambda x: -x, lambda x: x * 2], a),
        lax.scan(lambda s, x: (s + x * b[0], s), a[0], b, reverse=True),
        lax.fori_loop(0, 3, lambda i, s: s + a[i], 0),
        lax.fori_loop(a[0], b[0], lambda i, s: s + i, 0),
        [halvings(a[1]), jax.vmap(halvings)(b[:2])],
        [jax.nn.relu(a), jax.checkpoint(lambda x: x + 1)(a), backwards(a)],
    ]


def floats(a, b):
    x, y = a[:3].astype(jnp.float32), b[:3].astype(jnp.float32)
    rough = [jnp.exp, jnp.tanh, lax.logistic, jnp.sin, jnp.cos, jnp.sqrt, jnp.log, jnp.log1p]
    return [
        [x / 7, x / 7 > 0.5, x / 10 >= 0.5, jnp.round(x / 7 * 7).astype(int), x * y - x == y],
        [
            x * 0.1 + y * 0.3,
            (x + 1) + 0.1,
            x * 3 * 0.1,
            x / 3 / 7,
            (x / 7).sum(),
            x[:2] / 7 @ y[:2],
        ],
        [jnp.floor(x / 4), jnp.ceil(x / 4), lax.round(x / 2), (x / 4).astype(int), jnp.sign(x / 3)],
        [jnp.clip(x / 3, -1, 0.5), jnp.abs(x / 3), -x / 3, x % 2.5, (x + 0.5) ** -2, 2.0**x],
        [rule(jnp.abs(x) + 1) for rule in (*rough, lax.rsqrt)],
        [jnp.sqrt(x**2 + y**2) <= 5, jnp.where(y != 0, x / y, 0), jnp.isfinite(x / 3)],
        [jnp.where(x > 0, x / 2, jnp.inf).min(), jnp.argsort(x / 2), jax.nn.one_hot(a[0], 4)],
        [jnp.asarray(TABLE[0] / 9)[a], (jnp.arange(5) / 7)[b], (x / 7).at[b[:3]].add(y / 3)],
        (a * 2**24 + b).astype(jnp.float32),
    ]


# Each has a dtype, and the range of its inputs unless ranges are drawn from all of the dtype.
PROGRAMS = {
    "int8": (arithmetic, np.int8, None),
    "int32": (arithmetic, np.int32, None),
    "uint16": (arithmetic, np.uint16, None),
    "extreme reductions": (reductions, np.int32, None),
    **{f.__name__: (f, np.int32, (-7, 8)) for f in (moves, reductions, indexing, control, floats)},
    **{f"random {seed}": (partial(random_program, seed), np.int16, None) for seed in range(4)},
}


def ranges(draw, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = np.array([least, least + 3, -9, -1, 0, 1, 5, 33, most - 2, most]).clip(least, most)
    low, high = np.sort(draw.choice(ends, (2, 2, SIZE)), axis=0)
    low[:, 0], high[:, 0] = least, most
    return low, high


@cache
def jitted(name):
    return jax.jit(PROGRAMS[name][0])


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_circuit_equals_jax(name):
    _, dtype, bounds = PROGRAMS[name]
    draw, c = np.random.default_rng(list(PROGRAMS).index(name)), Circuit()
    low, high = ranges(draw, dtype) if bounds is None else np.full((SIZE, 2, 2), bounds).T
    shape = (SAMPLES, 2, SIZE)
    kinds = [low, high, low + 1, draw.integers(-2, 34, shape), draw.integers(-1, 2, shape)]
    kinds += [draw.integers(low, high + 1, shape)] * 4
    values = np.choose(draw.integers(0, len(kinds), shape), kinds).clip(low, high).astype(dtype)
    unknowns = Symbolic.fresh(c, low, high, dtype)
    inputs = assign(unknowns, values)
    results = call(c, jitted(name), unknowns[0], unknowns[1])
    runs = [jitted(name)(*row) for row in values]
    truths = zip(*map(jax.tree.leaves, runs), strict=True)
    for (path, result), truth in zip(jax.tree.leaves_with_path(results), truths, strict=True):
        got, truth, where = simulate(result, inputs), np.array(truth), jax.tree_util.keystr(path)
        if result.dtype.kind == "f":
            least, most = np.moveaxis(got, -1, 0)
            assert ((least <= truth) & (truth <= most)).all(), where
            np.testing.assert_allclose(least, most, rtol=1e-4, atol=1e-3, err_msg=where)
        else:
            np.testing.assert_array_equal(got, truth, err_msg=where)
            ends = np.array([(word.low, word.high) for word in result.words()]).T
            flat = truth.reshape(SAMPLES, -1)
            assert ((ends[0] <= flat) & (flat <= ends[1])).all(), where


def test_every_supported_primitive_is_exercised():
    def names(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name.replace("-", "_")
            if equation.primitive.name == "call_hi_primitive":
                expand = partial(equation.primitive.to_lojax, **equation.params)
                yield from names(jax.make_jaxpr(expand)(*(v.aval for v in equation.invars)).jaxpr)
            for inner in jaxprs_in_params(equation.params):
                yield from names(inner)

    used = set()
    for name, (_, dtype, _) in PROGRAMS.items():
        used.update(names(jax.make_jaxpr(jitted(name))(*np.zeros((2, SIZE), dtype)).jaxpr))
    # In JAX 0.10.0 these two are not primitives yet.
    absent = {"stack", "unstack"} if jax.__version__ == "0.10.0" else set()
    assert sorted(PRIMITIVES - used - absent) == []
