"""Games written as a newcomer would, with no views."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Game
from shieldwall.spec.task import Task

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)])


class Floor(NamedTuple):
    cell: jnp.ndarray
    crashed: jnp.ndarray


class Depot(Game):
    """Carts on a square floor. One label tells of any crash, and so does one flag."""

    max_steps = 20
    action_names = ("east", "south", "west", "north", "wait")

    def __init__(self, carts, side=4):
        self.agents = tuple(f"cart_{i}" for i in range(carts))
        self.action_counts, self.side = (5,) * carts, side
        self.rough_states = side ** (2 * carts)
        self.pairs = np.array(list(combinations(range(carts), 2))).T

    def bounds(self):
        shape = len(self.agents), 2
        return Floor(np.zeros(shape, int), False), Floor(np.full(shape, self.side - 1), True)

    def starts(self):
        cell = np.stack(np.divmod(2 * np.arange(len(self.agents)), self.side), axis=-1)
        return Floor(cell[None], np.zeros(1, bool)), np.ones(1)

    def together(self, one, other):
        return (one[self.pairs[0]] == other[self.pairs[1]]).all(axis=-1)

    def step(self, state, actions, chance):
        cell = jnp.clip(state.cell + jnp.asarray(MOVES)[actions], 0, self.side - 1)
        swapped = self.together(cell, state.cell) & self.together(state.cell, cell)
        crashed = state.crashed | (swapped | self.together(cell, cell)).any()
        return Floor(cell, crashed), (cell != state.cell).any(axis=-1).astype(jnp.float32)

    def label(self, state):
        meeting = self.together(state.cell, state.cell)
        names = tuple(f"meet_{i}_{j}" for i, j in self.pairs.T)
        crowded = (state.cell[:, 0] == 1).sum() > 4
        return {"crashed": state.crashed, "meet": meeting.any(), names: meeting, "crowd": crowded}

    def observe(self, state, time):
        return state.cell.astype(jnp.float32)


class Water(NamedTuple):
    level: jnp.ndarray
    pump: jnp.ndarray
    meter: jnp.ndarray


class Tanks(Game):
    """Each keeper turns a pump down, leaves it or turns it up. Rain falls on one tank at a time.

    Each time that a meter comes round, there is a surge. A pump cannot be turned past its ends.
    """

    max_steps = 40

    def __init__(self, tanks, depth=12, period=4):
        self.agents = tuple(f"keeper_{i}" for i in range(tanks))
        self.action_counts, self.depth, self.period = (3,) * tanks, depth, period
        self.rough_states = (5 * depth) ** tanks

    def filled(self, *values):
        return Water(*(np.full(len(self.agents), value) for value in values))

    def bounds(self):
        return self.filled(0, -3, 0), self.filled(self.depth, 1, self.period - 1)

    def starts(self):
        return Water(*(field[None] for field in self.filled(2, 0, 0))), np.ones(1)

    def chances(self):
        return np.arange(len(self.agents))

    def legal(self, state):
        return jnp.stack([state.pump > -3, state.pump > -9, state.pump < 1], axis=-1)

    def step(self, state, actions, chance):
        rain = jnp.arange(len(self.agents)) == chance
        inflow = state.pump + rain + 3 * (state.meter == self.period - 1)
        level = jnp.clip(state.level + inflow, 0, self.depth)
        after = Water(level, state.pump + actions - 1, (state.meter + 1) % self.period)
        return after, level.astype(jnp.float32)

    def label(self, state):
        return {tuple(f"spill_{i}" for i in range(len(self.agents))): state.level == self.depth}

    def observe(self, state, time):
        return jnp.stack(state, axis=-1).astype(jnp.float32)


@cache
def depot(carts):
    game = Depot(carts)
    pairs = " | ".join(name for name in game.label_names if name.startswith("meet_"))
    formulas = {"flag": "G !crashed", "label": "G !meet", "pairs": f"G !({pairs})"}
    return Task(game, formulas=formulas | {"count": "G !crowd"})


@cache
def tanks(count, **options):
    dry = " & ".join(f"G !spill_{i}" for i in range(count))
    return Task(Tanks(count, **options), formulas={"dry": dry})
