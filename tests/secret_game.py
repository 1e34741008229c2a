"""A game that only an agent with a memory can win."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import shieldwall as sw

LEFT, RIGHT, JUMP = range(3)


class State(NamedTuple):
    secrets: np.ndarray
    stage: np.ndarray
    fallen: np.ndarray


class Secret(sw.Game):
    """Each agent sees its own coin at the first step, and earns 1 for naming it at the third."""

    agents = ("a", "b")
    action_counts = (3, 3)
    max_steps = 3

    def bounds(self):
        low = State(np.zeros(2, np.int32), np.int32(0), np.int32(0))
        return low, State(np.ones(2, np.int32), np.int32(3), np.int32(1))

    def starts(self):
        coins = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.int32)
        return State(coins, np.zeros(4, np.int32), np.zeros(4, np.int32)), np.ones(4)

    def step(self, state, actions, chance):
        fallen = (actions == JUMP).any().astype(jnp.int32)
        right = (state.stage == 2) & (actions == state.secrets)
        return State(state.secrets, state.stage + 1, fallen), 1.0 * right

    def label(self, state):
        return {"fallen": state.fallen == 1}

    def observe(self, state, time):
        coin = jnp.where(state.stage == 0, 2.0 * state.secrets - 1, 0.0)
        return jnp.stack([coin, jnp.full(2, 1.0 * state.stage)], -1)

    def terminal(self, state):
        return state.stage == 3


def task():
    nobody_falls = sw.Profile({"a": "G !fallen", "b": "G !fallen"}, name="nobody_falls")
    return sw.Task(Secret(), formulas={"safe": "G !fallen"}, profiles=(nobody_falls,))


def never_jump(observation, agent):
    return jnp.arange(3) != JUMP
