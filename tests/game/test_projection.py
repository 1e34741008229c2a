import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ring import Gap, ring_game

from shieldwall.runtime.projection import Projection
from shieldwall.spec.projection import write_projection
from shieldwall.spec.view import View

TABLE = np.arange(12).reshape(3, 4) ** 2


class Wide(Gap):
    def bounds(self):
        return np.int32(-1000), np.int32(1000)


FUNCTIONS = [
    lambda s: s[0] // (s[1] | 1) + 7 * (s[2] % 3) + 31 * (s[3] % -4),
    lambda s: jnp.clip(s[0] - s[-1], -2, 3) * abs(s[1]) + jnp.sign(-s[2]),
    lambda s: jnp.where((s[0] > 1) & ~(s[1] <= 0) | (s[2] != 3), s[0], s[3] ^ ~s[1]),
    lambda s: (s >= 2).any() + 2 * (s > -5).all() + 4 * s.sum() + s.max() * s[1:].min(),
    lambda s: s[np.array([3, 0])].prod() + s[::2][1] - s[::-1][0],
    lambda s: s[s[0] & 3] + jnp.asarray(TABLE)[abs(s[1]) % 3, s[2] % 4],
    lambda s: s[s[0]],
    lambda s: (jnp.roll(s, 1) * jnp.arange(4)).reshape(2, 2).T.sum(axis=0)[1],
    lambda s: jnp.diff(jnp.stack([s[2], s[0], s[1]]))[1] + jnp.concatenate([s, s[:1]])[4],
    lambda s: (s[0] << (s[1] & 3)) + (s[2] >> 1) + (jax.lax.shift_right_logical(77, s[3]) & 1),
    lambda s: s[0].astype(bool) + 2 * jnp.isin(s[1], np.array([1, 4])) + s[2] ** 2,
    lambda s: s[0] * 400,
    lambda s: jnp.int32(5),
]


def test_the_program_agrees_with_the_functions_it_was_written_from():
    game = Wide()
    views = [View(str(i), game, function) for i, function in enumerate(FUNCTIONS)]
    program = Projection(**json.loads(json.dumps(write_projection(ring_game(4), views))))
    states = np.random.default_rng(0).integers(-9, 10, (2000, 4), np.int32)
    values = jax.jit(jax.vmap(lambda s: jnp.stack([f(s) for f in FUNCTIONS])))(states)
    expected = np.where(abs(values) <= 1000, values + 1000, -1)
    np.testing.assert_array_equal(program.keys(states), expected)
    np.testing.assert_array_equal(program.keys(states[0]), expected[0])
    np.testing.assert_array_equal(jax.jit(lambda s: program.keys(s, jnp))(states), expected)


@pytest.mark.parametrize(
    "line",
    [["field", 2], ["field", -1], ["add", 0, 1], ["add", 0], ["eval", 0, 0], ["constant", 2**31]],
)
def test_a_malformed_program_is_refused(line):
    with pytest.raises(ValueError, match="line 1"):
        Projection(2, [["field", 0], line], [1])
