"""The saved form: stepping it, cutting it up, damaging it, and checking it."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from own_games import Tiny, lamp_game, secret_game, solve

import shieldwall as sw
from shieldwall.check.observations import check_observations
from shieldwall.check.verdict import RefutedError
from shieldwall.errors import InputError
from shieldwall.runtime.observations import SavedObservations, levels_of
from shieldwall.runtime.saved import SavedShield
from shieldwall.synthesis.certificate import certified_shield


def saved_for(game, *args, **options):
    return certified_shield(solve(game, *args, **options).certificate())


@pytest.fixture(scope="module")
def lamp():
    game = lamp_game(wait=1, may_leave=True)
    return sw.Task(game), saved_for(game)


def test_a_file_reads_back_and_one_part_holds_nothing_of_the_others(lamp, tmp_path):
    task, saved = lamp
    saved.save(tmp_path / "lamp.npz")
    loaded = SavedShield.load(tmp_path / "lamp.npz")
    assert check_observations(task, loaded).basis == "proved"
    assert (loaded.claim["layout"], loaded.claim["sees"]) == ("observations", "own")
    walker = SavedObservations.read(loaded).only(["walker"])
    alone = SavedShield(walker.claim(), walker.to_arrays())
    assert "guide" not in str(alone.claim) and 2 * len(alone.arrays) == len(saved.arrays)
    for name, array in alone.arrays.items():
        assert np.array_equal(array, saved.arrays[name.replace("agent_0", "agent_1")])
    assert SavedObservations.read(alone).start([[0, 0]]).mask.shape == (1, 3)


def test_levels_are_intervals():
    edges = np.array([0, 1, 1, 2, 5, 6], np.float32)
    numbers = np.array([-np.inf, -1, -0.0, 0.5, 1, 2, 5.5, 6, np.inf, np.nan], np.float32)
    for xp in (np, jnp):
        assert levels_of(numbers, edges, xp).tolist() == [-1, -1, 0, 0, 1, -1, 2, -1, -1, -1]


def test_numpy_and_jax_step_alike(lamp):
    shield, rng = SavedObservations.read(lamp[1]), np.random.default_rng(0)
    start = jax.jit(jax.vmap(lambda *given: shield.start(*given, xp=jnp)))
    advance = jax.jit(jax.vmap(lambda *given: shield.advance(*given, xp=jnp)))

    def inputs(place):
        seen = np.stack([np.full((400, 2), place), rng.choice([0, 0, 0, 1, 0.5], (400, 2))], -1)
        return seen.astype(np.float32), rng.random((400, 2, 3)) < 0.9

    given = inputs(0)
    plain, compiled = shield.start(*given), start(*given)
    for place in (1, 2, 3):
        actions = np.where(rng.random((400, 2)) < 0.9, plain.mask.argmax(-1), rng.integers(-2, 5))
        given = actions, *inputs(place)
        plain, compiled = shield.advance(plain, *given), advance(compiled, *given)
        assert np.array_equal(plain.row, compiled.row) and np.array_equal(plain.mask, compiled.mask)
        assert 0.05 < shield.failed(plain).mean() < 0.95


def test_an_unknown_observation_or_a_masked_action_fails_for_good():
    shield = SavedObservations.read(saved_for(secret_game(length=1)))
    done, free = [[True, False]], [[True, True]]
    for seen in ([0, 0.5], [0, np.nan], [1, 0], [0, 1.0001]):
        lost = shield.start([seen])
        assert shield.failed(lost).all() and not lost.mask.any()
        assert shield.failed(shield.advance(lost, [0], [[1, -1]], done)).all()
    door = shield.advance(shield.start([[0, 1]]), [0], [[1, -1]])
    assert shield.failed(shield.advance(door, [0], [[2, -1]], done)).all()
    assert shield.advance(door, [1], [[2, -1]]).mask.tolist() == done
    # Who has finished may see anything, but must not come back.
    ended = shield.advance(door, [1], [[7, 7]], done)
    assert shield.advance(ended, [0], [[8, 8]], done).mask.tolist() == done
    assert shield.failed(shield.advance(ended, [0], [[1, -1]], free)).all()


def test_legal_actions_are_read_where_they_tell_more():
    game = sw.PythonGame(
        agents={"walker": 3, "idler": 1},
        starts=[0, 1],
        step=lambda s, a: [(1, 2 if a[0] == s else s, 0)],
        labels=lambda s: {"bad": s == 2},
        legal=lambda s: [[0, 1, 2] if s else [0, 1], [0]],
        observe=lambda s: [[5], [1, 2, 3]],
    )
    saved = saved_for(game)
    assert check_observations(sw.Task(game), saved).valid
    walker = SavedObservations.read(saved).only(["walker"])
    assert walker.start([[5]], [[1, 1, 0]]).mask.tolist() == [[False, True, False]]
    assert walker.start([[5]], [[1, 1, 1]]).mask.tolist() == [[True, False, True]]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("features", lambda a: a + 1),
        ("features", lambda a: a[::-1]),
        ("features", lambda a: a.astype(float)),
        ("edges", lambda a: a[::-1]),
        ("edges", lambda a: a[:2]),
        ("edges", lambda a: a * np.float32("nan")),
        ("keys", lambda a: a[:, :2]),
        ("keys", lambda a: a - 1),
        ("keys", lambda a: np.concatenate([a[:-1], a[:1]])),
        ("masks", lambda a: a[1:]),
        ("masks", lambda a: a.astype(int)),
        ("updates", lambda a: a + 2),
        ("updates", lambda a: a[:, :1]),
    ],
)
def test_a_damaged_file_is_refused(lamp, name, damage):
    arrays, name = lamp[1].arrays, f"agent_1/{name}"
    with pytest.raises(InputError, match="damaged"):
        SavedObservations.read(replace(lamp[1], arrays={**arrays, name: damage(arrays[name])}))


def test_the_checker_rejects_any_further_action_and_any_empty_mask():
    tried = 0
    for seed in range(25):
        solved = solve(Tiny(seed).game, memory=False)
        if solved.found is None:
            continue
        saved = certified_shield(solved.certificate())
        for name, row, action in itertools.product(
            ["agent_0/masks", "agent_1/masks"], [0, 1], [0, 1]
        ):
            masks = saved.arrays[name].copy()
            if row < len(masks) and masks[row].tolist() == [False, True]:  # not an episode's end
                masks[row, action] ^= True
                changed = replace(saved, arrays={**saved.arrays, name: masks})
                with pytest.raises(RefutedError):
                    check_observations(solved.task, changed)
                tried += 1
    assert tried >= 20


def test_the_checker_rejects_false_claims(lamp):
    task, saved = lamp

    def reason(task=task, arrays=(), **claim):
        changed = SavedShield({**saved.claim, **claim}, {**saved.arrays, **dict(arrays)})
        with pytest.raises(RefutedError) as refuted:
            check_observations(task, changed)
        return str(refuted.value)

    assert "best return" in reason(best_return=0.99)
    extra = {
        f"agent_1/{name}": saved.arrays[f"agent_1/{name}"][
            [*range(len(saved.arrays["agent_1/keys"])), 0]
        ]
        for name in ("keys", "masks", "updates")
    }
    extra["agent_1/keys"][-1, 0] = 1  # the first observation, with a memory of it already
    assert "No play reaches" in reason(arrays=extra)
    assert "X bad be violated" in reason(obligations={"guide": "true", "walker": "X bad"})
    forgetful = {"agent_1/updates": 0 * saved.arrays["agent_1/updates"]}
    assert reason(arrays=forgetful)
    assert reason(sw.Task(lamp_game(wait=1, may_leave=True, lies=0.1)))
    # The guide's masks need the secret, which this guide does not see.
    assert reason(sw.Task(lamp_game(wait=1, may_leave=True, guide_sees=False)))
    with pytest.raises(InputError, match="'features'"):
        reason(features={"guide": [0], "walker": [0, 1]})


def test_the_checker_rejects_reading_the_time(lamp):
    class Clocked(type(game := lamp_game(wait=1, may_leave=True))):
        def observe(self, state, time):
            return super().observe(state, time).at[1, 1].add(time == self.max_steps)

    game.__class__ = Clocked
    with pytest.raises(RefutedError, match="walker reads feature 1, which depends on the time"):
        check_observations(sw.Task(game), lamp[1])
