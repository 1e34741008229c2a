"""A layout's rule, under numpy or compiled, behind the methods of the oracles."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import ShieldError
from shieldwall.play.shield import Shield
from shieldwall.runtime.actions import existing_actions
from shieldwall.runtime.layout import Reading
from shieldwall.runtime.layouts import read_layout
from shieldwall.runtime.stepper import Stepper


class Plain(Stepper):
    """It takes flattened states, and knows nothing of what the rules offer."""

    def __init__(self, saved):
        super().__init__(read_layout([saved]))

    def start(self, state):
        self.move(None, Reading(state, existing_actions(self.layout.action_counts)))

    def advance(self, executed, state):
        self.move(executed, Reading(state, existing_actions(self.layout.action_counts)))


class Compiled:
    def __init__(self, game, saved):
        self.game, self.shield = game, Shield(game, read_layout([saved]))
        self.layout = self.shield.layout

    def _call(self, method, *arguments):
        return eqx.filter_jit(getattr(Shield, method))(self.shield, *arguments)

    def _enter(self, method, state, *before):
        self.state = self.game.unflatten(np.array(state))
        self.memory = self._call(method, *before, self.state)
        if self._call("failed", self.memory):
            raise ShieldError

    def start(self, state):
        self._enter("start", state)

    def advance(self, executed, state):
        self._enter("advance", state, self.memory, jnp.array(executed))

    def allowed(self):
        return np.asarray(self._call("allowed", self.memory, self.state))

    def allowed_joint(self):
        return np.asarray(self._call("allowed_joint", self.memory, self.state))

    def features(self):
        return np.asarray(self._call("features", self.memory))
