"""A shield from views, for compiled code."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from shieldwall.errors import InputError
from shieldwall.game.game import flatten
from shieldwall.play.shield import Shield
from shieldwall.runtime.saved import SavedShield
from shieldwall.runtime.views import LOST, SavedViews
from shieldwall.spec.task import Task


class ViewShield(Shield):
    """Its memory is each view's node. It fails on any step that some view did not foresee."""

    views: SavedViews = eqx.field(static=True)

    @property
    def certain(self) -> bool:
        return True

    def start(self, state: Any, profile: Any = 0) -> Int[Array, " views"]:
        return self._playable(self.views.start(flatten(state), jnp), state)

    def allowed(self, memory: Any, state: Any) -> Bool[Array, "agents actions"]:
        # No view allows anything once the episode is over, but a learner still reads a mask.
        over = self.game.terminal(state)
        return self.game.available(state) & (self.views.masks(memory, jnp) | over)

    def advance(self, memory: Any, executed: Int[Array, " agents"], state: Any) -> Any:
        return self._playable(self.views.advance(memory, executed, flatten(state), jnp), state)

    def failed(self, memory: Any) -> Bool[Array, ""]:
        return (memory == LOST).any()

    def _playable(self, nodes: Array, state: Any) -> Array:
        """Fail at once if an agent is left without an action, as when a view ends too early."""
        return jnp.where(self.allowed(nodes, state).any(axis=1).all(), nodes, LOST)


def view_shield(task: Task, saved: SavedShield) -> Shield:
    views, game = SavedViews.read(saved), task.game
    if (views.projection.fields, views.action_counts) != (
        len(game.field_bounds[0]),
        tuple(game.action_counts),
    ):
        raise InputError("The saved shield was built for a game with other states or actions.")
    return ViewShield(game, views)
