"""Small games with mistakes planted in them, for tests of proofs."""

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Game
from shieldwall.logic.monitor import Monitor
from shieldwall.prove.formulas import keep
from shieldwall.spec.task import Task
from shieldwall.spec.view import View


class Tank(Game):
    """A pump may add one unit, and chance may drain one. The state is the level, and a clock.

    At the time `weak`, the tank spills one unit sooner. The clock goes on by `tick`.
    """

    agents, action_counts, max_steps = ("pump",), (2,), 150

    def __init__(self, weak=-1, last=10**9, tick=1):
        self.weak, self.last, self.tick = weak, last, tick

    def bounds(self):
        return np.array([0, 0]), np.array([4, self.last])

    def starts(self):
        return np.array([[0, 0]]), np.ones(1)

    def chances(self):
        return np.arange(2)

    def step(self, state, actions, chance):
        level = jnp.clip(state[0] + actions[0] - chance, 0, 4)
        return jnp.stack([level, jnp.minimum(state[1] + self.tick, self.last)]), jnp.zeros(1)

    def label(self, state):
        return {"spill": state[0] + (state[1] == self.weak) >= 4, "empty": state[0] == 0}

    def observe(self, state, time):
        return state[None].astype(jnp.float32)


class Level(Tank):
    def bounds(self):
        return np.int32(0), np.int32(4)

    def starts(self):
        return np.array([0]), np.ones(1)

    def step(self, level, actions, chance):
        return jnp.clip(level + actions[0] - chance, 0, 4), jnp.zeros(1)

    def label(self, level):
        return {"spill": level == 4, "empty": level == 0}


_LEVEL = View("level", Level(), lambda state: state[0])


def tank(game, **more):
    return Task(game, formulas={"dry": "G !spill"}, views=lambda *_: [_LEVEL], **more)


class Gusty(Tank):
    """Chance is not listed. It drains up to 2 units, and its bounds also admit a rise."""

    def __init__(self, low=-1, high=2):
        super().__init__(last=0)
        self.low, self.high = low, high

    def chance_count(self):
        return 10**9

    def chance_bounds(self):
        return np.int32(self.low), np.int32(self.high)

    def sample_chance(self, key, state, actions):
        return jax.random.randint(key, (), 0, 3)


class Prefilled(Tank):
    """It starts at a level up to 2, and says that it may start up to `most`."""

    def __init__(self, most):
        super().__init__(last=0)
        self.most = most

    def sample_start(self, key):
        return jnp.stack([jax.random.randint(key, (), 0, 3), 0])

    def possible_start(self, state):
        return state[0] <= self.most


def masked(masks, *conjuncts):
    """Describes the system in which `masks(state)` is the shield."""

    def describe(system):
        for agent, row in enumerate(system.state.apply(masks).literals()):
            system.restrict(agent, row)
        keep(system, [Monitor.from_formula(text) for text in conjuncts])

    return describe


def careful(state):
    return jnp.stack([True, state[0] < 3])[None]
