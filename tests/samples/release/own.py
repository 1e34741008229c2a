"""The tasks of the stored samples that are not built in. The samples are tied to these rules."""

from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import shieldwall as sw


def door(slip: float = 0.25):
    """Two people walk from 0 to 2 through a door at 1, which is too narrow for both."""

    def moves(place, action):
        return [(1 - slip, place + 1), (slip, place)] if action and place < 2 else [(1, place)]

    def step(state, actions):
        return [
            (p * q, (ann, bob), [float(ann > state[0]), float(bob > state[1])])
            for (p, ann), (q, bob) in product(*map(moves, state, actions))
        ]

    game = sw.PythonGame(
        agents={"ann": 2, "bob": 2},
        starts=[(0, 0)],
        step=step,
        labels=lambda s: {"jam": s == (1, 1), "ann_in": s[0] == 1, "bob_in": s[1] == 1},
        terminal=lambda s: s == (2, 2),
        max_steps=8,
    )
    return sw.Task(
        game,
        formulas={"clear": "G !jam"},
        profiles=[
            sw.Profile({"ann": "G !jam", "bob": "G !bob_in"}, name="ann_only"),
            sw.Profile({"ann": "G !ann_in", "bob": "G !jam"}, name="bob_only"),
        ],
        opponents={"hasty": lambda state, agent: jnp.array([1, 3])},
    )


class Road(NamedTuple):
    places: np.ndarray
    moved: np.ndarray


class Convoy(sw.Game):
    """One van follows another on a short road."""

    agents, action_counts, max_steps = ("back", "front"), (2, 2), 8

    def bounds(self):
        return Road(np.zeros(2, int), np.bool_(False)), Road(np.full(2, 6), np.bool_(True))

    def starts(self):
        return Road(np.array([[0, 2], [0, 3]]), np.zeros(2, bool)), np.ones(2)

    def chances(self):
        return np.arange(2)

    def chance_weights(self, state, actions):
        return jnp.array([1, 3])

    def step(self, state, actions, chance):
        places = jnp.minimum(state.places + actions * chance, 6)
        return Road(places, actions.any()), (places - state.places).astype(jnp.float32)

    def terminal(self, state):
        return state.places[0] >= state.places[1]

    def label(self, state):
        return {"hit": state.places[0] >= state.places[1]}

    def observe(self, state, time):
        return jnp.stack([state.places] * 2).astype(jnp.float32)


class Gap(sw.Game):
    """The gap, up to 2, when the front van may stall at any time."""

    agents, action_counts, max_steps = ("back",), (2,), 1

    def bounds(self):
        return np.int32(0), np.int32(2)

    def starts(self):
        return np.array([2]), np.ones(1)

    def chances(self):
        return np.arange(3)

    def step(self, state, actions, chance):
        return jnp.clip(state - actions[0] + chance, 0, 2), jnp.zeros(1)

    def label(self, state):
        return {"hit": state == 0}

    def observe(self, state, time):
        return jnp.zeros((1, 0))


def convoy():
    def views(formula, profile):
        def gap(state):
            return jnp.clip(state.places[1] - state.places[0], 0, 2)

        return [sw.View("gap", Gap(), gap)]

    return sw.Task(Convoy(), formulas={"apart": "G !hit"}, views=views)
