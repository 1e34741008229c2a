"""Robots on a ring, with a view for each gap: a small user's task whose views can be spoilt."""

from dataclasses import replace
from functools import cache, partial

import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Game
from shieldwall.spec.task import Task
from shieldwall.spec.view import View

WAIT, GO = 0, 1


class Ring(Game):
    """Robot i follows robot i + 1. The episode ends when robot 0 is on the last cell."""

    max_steps = 30

    def __init__(self, robots):
        self.agents = tuple(f"r{i}" for i in range(robots))
        self.action_counts = (2,) * robots
        self.cells = 3 * robots

    def bounds(self):
        return np.zeros(len(self.agents), int), np.full(len(self.agents), self.cells - 1)

    def starts(self):
        return np.arange(0, self.cells, 3)[None], np.ones(1)

    def step(self, state, actions, chance):
        return (state + actions) % self.cells, actions.astype(jnp.float32)

    def gaps(self, state):
        return (jnp.roll(state, -1) - state) % self.cells

    def terminal(self, state):
        return state[0] == self.cells - 1

    def label(self, state):
        return {
            tuple(f"{agent}_{name}" for agent in self.agents): truth
            for name, truth in (("hit", self.gaps(state) == 0), ("close", self.gaps(state) == 1))
        }

    def observe(self, state, time):
        return self.gaps(state)[:, None].astype(jnp.float32)


class Gap(Game):
    """One gap, where 3 stands for 3 or more. `flaw` names a way of getting the ring wrong."""

    agents = ("back", "front")
    action_counts = (2, 2)
    max_steps = 1

    def __init__(self, flaw=None):
        self.flaw = flaw

    def bounds(self):
        return np.int32(0), np.int32(3)

    def starts(self):
        return np.array([3]), np.ones(1)

    def chances(self):
        return np.arange(1 if self.flaw == "forgets wide gaps" else 2)

    def step(self, state, actions, chance):
        gap = state + chance * (state == 3) + actions[1] - actions[0]
        return jnp.minimum(gap, 3), jnp.zeros(2)

    def terminal(self, state):
        return state <= (self.flaw == "ends early")

    def label(self, state):
        return {"hit": state == 0, "close": state == 1, "near": state <= 2}

    def observe(self, state, time):
        return jnp.zeros((2, 0))


ring_game, gap_game = cache(Ring), cache(Gap)


def ring(robots=3, *, flaw=None, game=None, change=lambda i, view: {}):
    """`change` gives the fields to replace in the view of gap `i`."""
    game = game or ring_game(robots)
    apart = " & ".join(f"G !{agent}_hit" for agent in game.agents)

    def views(formula, profile):
        for i, agent in enumerate(game.agents):
            pair = agent, game.agents[(i + 1) % robots]
            view = View(
                f"gap_{i}",
                gap_game(flaw),
                partial(lambda i, state: jnp.minimum(game.gaps(state)[i], 3), i),
                agents=pair,
                labels={f"{agent}_hit": "hit", f"{agent}_close": "close"},
                assumes_earlier=apart,
                fallback=dict.fromkeys(pair, WAIT),
            )
            yield replace(view, **change(i, view))

    return Task(game, formulas={"apart": apart}, views=views)


def bare_ring(robots=3):
    """With no views."""
    return replace(ring(robots), views=None)


def derived_ring(robots=3, **options):
    """A view knows whether its gap is none, one cell, or all the ring but one."""
    game = ring_game(robots)

    def project(i, state):
        gap = game.gaps(state)[i]
        return gap == 0, gap == 1, gap == game.cells - 1

    views = [View(f"gap_{i}", project=partial(project, i), **options) for i in range(robots)]
    return replace(ring(robots), views=lambda formula, profile: views)
