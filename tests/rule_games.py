"""Small users' games for shields that are rules. With `large`, they refuse to be listed."""

import jax
import jax.numpy as jnp
import numpy as np

import shieldwall as sw

WAIT, GO = 0, 1
HUGE = 10**12


class Lane(sw.Game):
    """Carts follow each other. Each has a gap ahead, and sees it scaled, and then the time."""

    max_steps, action_names, feature_names = 20, ("wait", "go"), ("gap", "time")

    def __init__(self, carts=3, room=7, scale=1.0, large=True):
        self.agents, self.action_counts = tuple(f"cart_{i}" for i in range(carts)), (2,) * carts
        self.room, self.scale, self.rough_states = room, scale, HUGE * large

    def bounds(self):
        return np.zeros(len(self.agents), int), np.full(len(self.agents), self.room)

    def starts(self):
        return np.full((1, len(self.agents)), 3), np.ones(1)

    def step(self, gaps, actions, chance):
        return jnp.clip(gaps - actions + jnp.roll(actions, -1), 0, self.room), 1.0 * actions

    def label(self, gaps):
        return {"hit": (gaps == 0).any()}

    def observe(self, gaps, time):
        return jnp.stack([gaps * self.scale, jnp.full(len(gaps), time)], axis=1)


def lane(carts: int = 3, room: int = 7, scale: float = 1.0, large: bool = True):
    return sw.Task(Lane(carts, room, scale, large), formulas={"apart": "G !hit"})


def keep_clear(observation, agent):
    return jnp.array([True, observation[0] > 1])


class Vault(sw.Game):
    """Three dials show any of 10^9 numbers. Opening is bad if `danger` says so of them."""

    agents, action_counts, max_steps, rough_states = ("clerk",), (2,), 10, HUGE

    def __init__(self, danger):
        self.danger = danger

    def bounds(self):
        return np.zeros(4, int), np.array([999, 999, 999, 1])

    def starts(self):
        return np.zeros((1, 4), int), np.ones(1)

    def chance_bounds(self):
        return np.zeros(3, np.int32), np.full(3, 999, np.int32)

    def chance_count(self):
        return 1000**3

    def sample_chance(self, key, state, actions):
        return jax.random.randint(key, (3,), 0, 1000)

    def step(self, state, actions, dials):
        return jnp.append(dials, self.danger(state[:3], actions[0])), jnp.zeros(1)

    def label(self, state):
        return {"alarm": state[3] == 1}

    def observe(self, state, time):
        return state[None, :3].astype(jnp.float32)


def vault(danger):
    return sw.Task(Vault(danger), formulas={"quiet": "G !alarm"})
