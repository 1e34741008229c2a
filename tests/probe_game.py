"""A game of separate rooms, each with values that can be worked out by hand."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.opponent import Opponent
from shieldwall.logic.monitor import Monitor
from shieldwall.play.episode import Opponents, ShieldedGame
from shieldwall.play.shield import Shield
from shieldwall.runtime.layout import Unshielded

FIRST, SECOND, LOOP, GATE, OPEN, RISK, LOCKED, END, CRASH = range(9)
STARTS = (FIRST, LOOP, GATE, OPEN, RISK)


class State(NamedTuple):
    room: np.ndarray


class Probe(Game):
    """Agent a has three actions and agent b two. Rewards are in hundreds, to test the scaling.

    FIRST   pays b 100, which finishes b, and leads to SECOND, which pays a 100.
    LOOP    pays 50 at every step until the time limit.
    OPEN    pays each agent 200 for action 1, and else 50.
    GATE    leads to LOCKED, which looks like OPEN, but there action 1 is illegal.
    RISK    pays a 100 for action 2, which is a violation, and else 50.
    """

    agents = ("a", "b")
    action_counts = (3, 2)
    max_steps = 3

    def __init__(self, starts=STARTS):
        self.rooms = np.array(starts, np.int32)

    def bounds(self):
        return State(np.int32(0)), State(np.int32(CRASH))

    def starts(self):
        return State(self.rooms), np.ones(len(self.rooms))

    def step(self, state, actions, chance):
        room, is_a = state.room, np.array([True, False])
        crash = (room == RISK) & (actions[0] == 2)
        after = jnp.array([SECOND, END, LOOP, LOCKED, END, END, END, END, END])[room]
        rewards = (
            100.0 * jnp.where(is_a, room == SECOND, room == FIRST)
            + 50.0 * (room == LOOP)
            + jnp.where(actions == 1, 200.0, 50.0) * ((room == OPEN) | (room == LOCKED))
            + jnp.where(crash, 100.0, 50.0) * (is_a & (room == RISK))
        )
        return State(jnp.where(crash, CRASH, after)), rewards

    def label(self, state):
        return {"crash": state.room == CRASH}

    def observe(self, state, time):
        seen = jnp.where(state.room == LOCKED, OPEN, state.room) == np.arange(RISK + 1)
        return jnp.tile(1000.0 + 300.0 * seen, (2, 1))

    def terminal(self, state):
        return state.room >= END

    def finished(self, state):
        return self.terminal(state) | (np.array([False, True]) & (state.room == SECOND))

    def legal(self, state):
        return jnp.tile((state.room != LOCKED) | (np.arange(3) != 1), (2, 1))


def probe_env(starts=STARTS, scripted=None, layout=Unshielded, **fields):
    """The agents that `scripted` marks always take action 0."""
    game, meek = Probe(starts), Opponent("meek", lambda state, agent: jnp.array([1, 0, 0]))
    shield = Shield(game, layout(action_counts=tuple(game.action_counts), **fields))
    opponents = scripted and Opponents(scripted, game, meek)
    return ShieldedGame(shield, Monitor.from_formula("G !crash"), opponents)
