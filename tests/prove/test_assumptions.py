"""A proof is about the game as it is played: its draws, its types, and where it may begin."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from prove_games import masked
from rule_games import keep_clear, lane

import shieldwall as sw
from shieldwall.play.build import shielded_task
from shieldwall.prove.induction import prove
from shieldwall.spec.request import Request

LEVEL = masked(lambda state: jnp.ones((1, 2), bool), "G !uneven")


class Scales(sw.Game):
    """Chance puts a weight in each pan. They stay level as long as it treats both alike."""

    agents, action_counts, max_steps = ("grocer",), (2,), 10

    def bounds(self):
        return np.zeros(2, int), np.full(2, 5)

    def starts(self):
        return np.zeros((1, 2), int), np.ones(1)

    def step(self, pans, actions, chance):
        return jnp.clip(pans + chance, 0, 5), jnp.zeros(1)

    def label(self, pans):
        return {"uneven": pans[0] != pans[1]}

    def observe(self, pans, time):
        return pans[None] * 1.0


def scales(**rules):
    return type("Variant", (Scales,), {"__module__": __name__, **rules})()


def apart(self, key, *_):
    return jax.random.randint(key, (2,), 0, 2)


def alike(self, key, *_):
    return jnp.full(2, jax.random.randint(key, (), 0, 2))


def pairs(self):
    return np.array([[0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"sample_chance": apart}, "does not say what it can draw"),
        ({"sample_chance": apart, "chances": pairs}, "do not list"),
        (
            {
                "sample_chance": apart,
                "chances": lambda _: np.array([[0, 0], [0, 1], [1, 0], [1, 1]]),
                "chance_weights": lambda *_: np.array([1, 0, 0, 1]),
            },
            "do not list",
        ),
        ({"sample_start": apart}, "does not list"),
    ],
)
def test_a_game_that_draws_what_it_does_not_list_is_not_proved(rules, words):
    proof = prove(scales(**rules), LEVEL)
    assert not proof.proved and words in proof.reason


def test_a_game_that_draws_from_its_lists_is_proved():
    rules = {"chances": pairs, "starts": lambda self: (pairs(self), np.ones(2))}
    assert prove(scales(sample_chance=alike, sample_start=alike, **rules), LEVEL).proved


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"sample_chance": apart, "chance_bounds": lambda _: (0, 1)}, r"int32\[2\]"),
        (
            {
                "sample_chance": lambda _, key, *more: jax.random.uniform(key),
                "chance_bounds": lambda _: (0, 1),
            },
            "float32",
        ),
        (
            {
                "sample_start": lambda *_: jnp.array([0, 7]),
                "possible_start": lambda _, pans: (pans % 7 == 0).all(),
            },
            "outside its bounds",
        ),
    ],
)
def test_a_description_that_does_not_fit_the_draws_is_an_error(rules, words):
    with pytest.raises(sw.InputError, match=words):
        prove(scales(**rules), LEVEL)


@pytest.mark.parametrize("wide", [False, True])
def test_a_proof_is_in_the_mode_in_which_the_game_was_first_used(wide):
    # Only in 32 bits does the product wrap around to zero, and tip the scales.
    game = scales(
        chances=lambda _: np.array([1, 2**20]),
        step=lambda _, pans, actions, chance: (pans.at[0].max(chance * 4096 == 0), jnp.zeros(1)),
    )
    with jax.enable_x64(wide):
        game.freeze()
    with jax.enable_x64(not wide):
        assert prove(game, LEVEL).proved == wide


def test_a_rule_begins_only_where_its_invariant_holds():
    env = shielded_task(lane(), Request(masks=keep_clear)).env

    def fails(gaps):
        return env.shield.failed(env.begin(gaps).memory)

    gaps = np.int32([[3, 3, 3], [1, 7, 2], [3, 0, 3]])
    assert jax.jit(jax.vmap(fails))(gaps).tolist() == [False, False, True]
