"""Mistakes in a user's own game must never end in a certificate for some other game."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import shieldwall as sw

SAFE = {"formula": "G !fallen", "shield": "joint"}


@dataclass
class Ledge(sw.Game):
    """Action 1 earns 1 and steps towards the edge."""

    edge: int = 3
    agents, action_counts, max_steps = ("walker",), (2,), 5

    def bounds(self):
        return np.int32(0), np.int32(4)

    def starts(self):
        return np.int32([0]), np.ones(1)

    def step(self, state, actions, chance):
        return jnp.minimum(state + actions[0], 4), actions.astype(jnp.float32)

    def label(self, state):
        return {"fallen": state >= self.edge}

    def observe(self, state, time):
        return jnp.full((1, 1), state, jnp.float32)


def variant(**methods):
    return type("Variant", (Ledge,), methods)()


def test_a_game_in_use_cannot_change():
    game = Ledge()
    assert sw.certify(game, **SAFE).best_return == 2
    with pytest.raises(sw.InputError, match="Make a new game"):
        game.edge = 1
    assert sw.certify(Ledge(edge=1), **SAFE).best_return == 0


def test_the_checker_reads_the_rules_as_they_are_now(tmp_path):
    edge = [3]
    game = variant(label=lambda self, state: {"fallen": state >= edge[0]})
    sw.certify(game, **SAFE).save(tmp_path / "shield")
    assert sw.check_shield(tmp_path / "shield", task=game).valid
    edge[0] = 1
    assert not sw.check_shield(tmp_path / "shield", task=game).valid


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": lambda self, s, a, c: (s + 0.25 * a[0], jnp.zeros(1))}, "only integers"),
        ({"starts": lambda self: (np.array([0.5]), np.ones(1))}, "only integers"),
        ({"bounds": lambda self: (0.0, 4.0)}, "only integers"),
        ({"label": lambda self, s: {"fallen": s > 2, ("fallen",): s > 0}}, "Two labels"),
        ({"chance_weights": lambda self, s, a: jnp.ones(2, int)}, "must be 1 integers"),
        ({"chance_weights": lambda self, s, a: jnp.ones(1)}, "must be 1 integers"),
        ({"step": lambda self, s, a, c: (s, jnp.full(1, jnp.inf))}, "infinite"),
        ({"step": lambda self, s, a, c: (s if a[0] else 0, jnp.zeros(1))}, r"test_game\.py, line"),
        ({"label": lambda self, s: {"fallen": s.place}}, r"test_game\.py, line \d+\): AttributeE"),
    ],
)
def test_mistakes_are_named(methods, message):
    with pytest.raises(sw.InputError, match=message):
        sw.certify(variant(**methods), **SAFE)


def test_labels_count_against_the_limits():
    many = tuple(f"label_{i}" for i in range(200))
    game = variant(label=lambda self, s: {"fallen": s > 2, many: s > np.arange(200)})
    with pytest.raises(sw.LimitError, match="201 labels"):
        sw.certify(game, max_edges=20.0, **SAFE)


def test_an_episode_that_starts_in_a_terminal_state_ends_at_once():
    env = sw.parallel_env(variant(terminal=lambda self, state: state == 0), **SAFE)
    env.reset(seed=0)
    _, rewards, terminated, _, _ = env.step({"walker": 0})
    assert (rewards, terminated, env.agents) == ({"walker": 0}, {"walker": True}, [])


@pytest.mark.parametrize("shield", ["local", "contract"])
def test_stopping_at_violations_changes_no_answer(shield):
    # Whoever falls slides on, and breaks the obligation only two steps past the frontier.
    rules = {
        "step": lambda self, s, a, c: (jnp.minimum(s + (a[0] | (s >= 2)), 4), a * 1.0),
        "label": lambda self, s: {"fallen": s >= 2, "bottom": s == 4},
    }
    options = {"shield": shield, "formula": "G !fallen", "profile": {"walker": "G !bottom"}}
    whole, stopped = (sw.certify(variant(**rules, finite=f), **options) for f in (True, False))
    assert stopped.certified
    for key in ("safe_states", "winning_states", "mask_sizes", "permissiveness", "best_return"):
        assert getattr(stopped, key) == getattr(whole, key)


def test_a_violation_that_endless_obligations_tolerate_is_not_certified():
    found = sw.certify("car-platoon", profile={"agent_0": "true"}, max_states=30_000)
    assert not found.certified
    assert "As far as the game was explored" in found.counterexample.cause
