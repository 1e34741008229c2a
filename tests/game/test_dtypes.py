"""Whatever types a game is written in, all who run it run the same game."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shieldwall as sw
from shieldwall.game.draw import draw_weighted
from shieldwall.game.opponent import Opponent, action_weights
from shieldwall.game.sampling import Sampler
from shieldwall.graph.explore import explore

SAFE = {"formula": "G dry", "shield": "joint"}


class Place(NamedTuple):
    far: object
    wet: object


class Pier(sw.Game):
    """Two steps are dry and the third is not. The label overflows in eight bits."""

    agents, action_counts, max_steps = ("walker",), (2,), 4

    def __init__(self, bounds=int, starts=bool, far=np.int32):
        self.types = bounds, starts, far

    def bounds(self):
        flag, _, far = self.types
        return Place(far(0), flag(0)), Place(far(3), flag(1))

    def starts(self):
        return Place(np.zeros(1, self.types[2]), np.zeros(1, self.types[1])), np.ones(1)

    def step(self, state, actions, chance):
        far = jnp.minimum(state.far + actions[0], 3).astype(self.types[2])
        return Place(far, far * 100 > 250), actions

    def label(self, state):
        return {"dry": ~state.wet & (state.far * 100 < 250)}

    def observe(self, state, time):
        return state.far.reshape(1, 1)


def changed(base=Pier, **rules):
    return type("Changed", (base,), rules)


def wet_from_three(self, state, actions, chance):
    far = jnp.minimum(state.far + actions[0], 3)
    return Place(far.astype(self.types[2]), far == 3), actions


@pytest.mark.parametrize(
    ("types", "x64"),
    [((int, bool, np.int8), False), ((int, int, np.uint8), False), ((bool, int, np.int64), True)],
)
def test_the_proof_and_the_simulator_agree(types, x64):
    def label(self, state):
        return {"dry": ~state.wet, "near": state.far * 100 < 250}

    game = changed(step=wet_from_three, label=label)(*types)
    with jax.enable_x64(x64):
        for formula in ("G dry", "G near"):
            assert sw.certify(game, shield="joint", formula=formula).best_return == 2
        env = sw.parallel_env(game, shield="joint", formula="G(dry & near)")
        env.reset(seed=0)
        assert [env.step({"walker": 1})[1]["walker"] for _ in range(4)] == [1, 1, 0, 0]
        assert env.violations == 0
        state = game.sample_start(jax.random.key(0))
        assert [leaf.dtype for leaf in state] == [np.int32, bool]


def test_the_simulator_keeps_the_64_bit_mode_of_the_proof():
    def label(self, state):
        return {"dry": state.far * np.int64(2**40) < np.int64(3 * 2**40)}

    with jax.enable_x64(True):
        env = sw.parallel_env(changed(label=label)(), **SAFE)
        env.reset(seed=0)
        assert [env.step({"walker": 1})[1]["walker"] for _ in range(4)] == [1, 1, 0, 0]
    assert env.violations == 0


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"label": lambda _, s: {"dry": ~s.far}}, "negative number"),
        ({"step": lambda _, s, a, c: (Place(s.far, a[0] * 2), a)}, "outside the game's bounds"),
        ({"bounds": lambda _: (Place(0, 0), Place(np.int64(2**32), 1))}, "32 bits"),
        ({"sample_chance": lambda _, key, s, a: jax.random.bernoulli(key)}, "no chances"),
    ],
)
def test_what_a_cast_would_hide_is_refused(rules, message):
    with pytest.raises(sw.InputError, match=message):
        sw.certify(changed(**rules)(), **SAFE)


class Die(sw.Game):
    agents, action_counts, max_steps = ("thrower",), (3,), 1

    def __init__(self, weights):
        self.weights = weights

    def bounds(self):
        return 0, 3

    def starts(self):
        return np.array([3]), np.ones(1)

    def chances(self):
        return np.arange(3, dtype=np.uint8)

    def chance_weights(self, state, actions):
        return self.weights(state)

    def step(self, state, actions, chance):
        return chance, jnp.zeros(1)

    def label(self, state):
        return {"thrown": state < 3}

    def observe(self, state, time):
        return jnp.zeros((1, 1))


def throws(game):
    sampler = Sampler(game, (), 4096)
    given = np.full((4096, 1), 3, np.int32), np.zeros((4096, 1)), np.random.default_rng(0)
    return np.bincount(sampler.step(*given).states[:, 0], minlength=3) / 4096


@pytest.mark.parametrize(
    "weights",
    [
        lambda state: [10**30, 2 * 10**30, 2 * 10**30],
        lambda state: jnp.array([1, 2, 2]) * 10**9 + (state - state),
    ],
)
def test_large_weights_keep_their_odds(weights):
    graph = explore(Die(weights))
    assert [edge.env_prob for edge in graph.edges(0)][:3] == [0.2, 0.4, 0.4]
    assert throws(Die(weights)) == pytest.approx([0.2, 0.4, 0.4], abs=0.03)


@pytest.mark.parametrize(
    "weights",
    [
        lambda state: np.array([5 * 10**9 + 1, 1, 1]),
        lambda state: jnp.asarray(np.full((4, 3), 2**32 + 1))[state],
        lambda state, kept=np.full((4, 3), 2**32 + 1): jnp.asarray(kept)[state],  # noqa: B008
        lambda state: jnp.full(3, 3 * 10**9, jnp.uint32),
        lambda state: jnp.array([1, 1, 2]) - state // 3 * jnp.array([2, 0, 0]),
        lambda state: jnp.zeros(3, int),
        lambda state: np.array([0.5, 0.25, 0.25]),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_explorer_and_sampler(weights):
    for use in (explore, throws):
        with pytest.raises(sw.InputError, match="weight"):
            use(Die(weights))


def test_an_opponents_weights_are_exact_or_refused():
    def of(weights):
        return action_weights(Die(None), Opponent("rival", lambda *_: weights), jnp.int32(3), [0])

    assert of(np.array([5, 1, 0]) * 10**9).tolist() == [[5, 1, 0]]
    with pytest.raises(sw.InputError, match=r"rival.*below 2\^31"):
        of(np.array([2**32 + 1, 1, 0]))


def test_a_draw_is_the_remainder_of_its_96_bits():
    weights = np.array([2**31 - 1, 5, 2**31 - 2, 2**30], np.int32)
    keys = jax.random.split(jax.random.key(0), 64)
    words = jax.vmap(lambda key: jax.random.bits(key, (3,), jnp.uint32))(keys).tolist()
    ends = np.cumsum(weights, dtype=np.int64)
    exact = [(ends <= (a << 64 | b << 32 | c) % int(ends[-1])).sum() for a, b, c in words]
    assert jax.jit(jax.vmap(draw_weighted, (0, None)))(keys, weights).tolist() == exact


def test_start_weights_of_any_size_are_drawn_from():
    def starts(weights):
        game = changed(Die, starts=lambda _: (np.arange(3), np.array(weights)))(None)
        keys = jax.random.split(jax.random.key(0), 2000)
        return np.bincount(jax.jit(jax.vmap(game.sample_start))(keys), minlength=3) / 2000

    assert starts([1e308, 1e290, 1e308]) == pytest.approx([0.5, 0, 0.5], abs=0.04)
    with pytest.raises(sw.InputError, match="positive weight"):
        starts([1, -1, 1])
