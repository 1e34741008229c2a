from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shieldwall as sw
from shieldwall.api.keywords import resolve
from shieldwall.game.watch import watch
from shieldwall.play.build import from_saved, shielded_task
from shieldwall.play.episode import require_sound
from shieldwall.play.shield import JAX, Shield
from shieldwall.runtime.layouts import read_layout
from shieldwall.runtime.lookup import Lookup
from shieldwall.spec.request import Request
from shieldwall.synthesis.certificate import certified_shield


def arm(**options):
    return shielded_task(*resolve("pressure-plate", options))


@eqx.filter_jit
def play(env, profile=0):
    """Outcomes [episodes, steps] of proposals that ignore the masks and lean upwards."""

    def episode(key):
        def step(now, key):
            act_key, key = jax.random.split(key)
            proposed = jax.random.choice(act_key, jnp.array([0, 0, 1, 2, 3, 4]), (3,))
            after, outcome = env.step(now, proposed, key)
            fresh = env.reset(key, profile)
            return jax.tree.map(
                lambda a, b: jnp.where(outcome.terminated, a, b), fresh, after
            ), outcome

        return jax.lax.scan(step, env.reset(key, profile), jax.random.split(key, 50))[1]

    return jax.vmap(episode)(jax.random.split(jax.random.key(0), 1000))


@pytest.mark.parametrize("shield", ["local", "joint", "contract"])
def test_reckless_play_stays_safe(shield):
    outcomes = play(arm(shield=shield).env)
    assert outcomes.intervened.any()
    assert not outcomes.violation.any()
    assert not outcomes.failed.any()


def test_the_same_play_is_unsafe_without_a_shield():
    outcomes = play(arm(shield="none").env)
    assert outcomes.violation.any()
    assert not outcomes.intervened.any()


@pytest.mark.slow
def test_a_library_runs_the_profile_that_an_episode_starts_with():
    names = ["runner_stays_out", "holders_preserve_return_routes"]
    library = arm(profile=names).env
    assert library.shield.layout.profiles == tuple(names)
    for number, name in enumerate(names):
        together, alone = play(library, jnp.int32(number)), play(arm(profile=name).env)
        assert (together.executed == alone.executed).all()
    features = library.shield.features(library.reset(jax.random.key(0), 1).memory)
    assert features[0].tolist() == [0, 1, 1, 0]
    assert play(library, jnp.int32(2)).failed.all()


@pytest.mark.slow
def test_a_table_without_room_for_every_memory_gives_the_same_masks():
    env, layout = arm().env, read_layout([certified_shield(sw.certify("pressure-plate"))])
    dense = layout.nodes
    sizes = np.append(layout.radix[1:], dense.shape[-1]) // layout.radix
    profile, state, code = np.nonzero(dense >= 0)
    keys = np.column_stack([profile, state, *np.unravel_index(code, sizes, order="F")])
    sparse = Lookup.of(keys[np.argsort(dense[dense >= 0])].astype(np.int32))
    other = replace(env, shield=Shield(env.game, replace(layout, nodes=sparse)))
    assert (play(other).executed == play(env).executed).all()


def test_small_tables_share_their_shapes_and_keep_their_memories():
    envs = [arm().env, arm(shield="local", profile="runner_alone").env]
    forms = [(env.shield.form, [table.shape for table in env.shield.tables]) for env in envs]
    assert forms[0] == forms[1]
    plain = read_layout([certified_shield(sw.certify("pressure-plate"))])
    padded = envs[0].shield.layout
    assert len(padded.masks) > len(plain.masks)
    for name in ("letter", "transitions", "nodes", "masks"):
        own, grown = getattr(plain, name), np.array(getattr(padded, name))
        inside = tuple(map(slice, own.shape))
        np.testing.assert_array_equal(grown[inside], own)
        grown[inside] = beyond = -1 if name in ("transitions", "nodes") else 0
        assert (grown == beyond).all()
    assert plain.padded().states.numbers == plain.states.numbers


def test_an_unknown_state_is_an_error_for_good():
    env = arm().env
    start = env.reset(jax.random.key(0))
    crowded = start.state._replace(x=0 * start.state.x)
    lost = env.shield.advance(start.memory, jnp.zeros(3, int), crowded)
    assert not env.shield.allowed(lost, crowded).any()
    with pytest.raises(sw.ShieldError):
        require_sound(env.shield.failed(env.shield.advance(lost, jnp.zeros(3, int), start.state)))


@pytest.mark.parametrize(
    ("options", "fails"),
    [
        ({"shield": "joint"}, True),
        ({"shield": "probabilistic", "bound": 0}, True),
        ({"shield": "probabilistic", "bound": 0.1}, False),
    ],
)
def test_a_violation_is_an_error_under_a_shield_that_promises_none(options, fails):
    def task(bad):
        game = sw.PythonGame(
            agents={"me": 1},
            starts=[0],
            step=lambda state, actions: [(1.0, 1, 0.0)],
            labels=lambda state: {"bad": state == bad},
        )
        return sw.Task(game, formulas={"safe": "G !bad"})

    saved = certified_shield(sw.certify(task(None), **options))
    env = from_saved(task(1), [saved], Request()).env
    key = jax.random.key(0)
    outcome = jax.jit(lambda: env.step(env.reset(key), jnp.zeros(1, int), key)[1])()
    assert outcome.violation and outcome.failed == fails
    with pytest.raises(sw.ShieldError, match="was violated") if fails else nullcontext():
        require_sound(outcome.failed, outcome.violation)


def test_lookup_is_exact():
    rng = np.random.default_rng(0)
    for count in (1, 2, 3000):
        rows = np.unique(rng.integers(-9, 9, (count, 3)).astype(np.int8), axis=0)
        asked = np.concatenate([rows, rng.integers(-9, 9, (500, 3)), rows.astype(int) + 256])
        number = {tuple(row): i for i, row in enumerate(rows.tolist())}
        found = jax.jit(jax.vmap(partial(JAX.find, Lookup.of(rows))))(asked.astype(np.int32))
        assert found.tolist() == [number.get(tuple(row), -1) for row in asked.tolist()]


def test_the_compiled_monitor_of_a_wide_formula_agrees_with_the_plain_one():
    game = sw.load_task("pressure-plate").game
    cells = " | ".join(f"agent_1_at_{x}_{y}" for x in range(4) for y in range(2, 7))
    monitor = sw.Monitor.from_formula(f"G(door_0_open -> X({cells}))")
    x, y = np.random.default_rng(0).integers(0, [[[2]], [[7]]], (2, 300, 3)).astype(np.int32)
    states = game.unflatten(np.column_stack([x, y, 0 * x, 0 * y]))
    before = np.arange(300) % 3 - 1
    after = jax.jit(jax.vmap(lambda q, state: watch(game, monitor, q, state)))(before, states)
    true = [
        {game.label_names[i] for i in np.flatnonzero(row)}
        for row in jax.vmap(game.valuation)(states)
    ]
    assert after.tolist() == list(map(monitor.step, before.tolist(), true))
    assert set(after.tolist()) == {-1, 0, 1}
