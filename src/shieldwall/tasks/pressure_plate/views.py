"""One view for each door of Pressure Plate: its holder and the runner."""

from collections.abc import Callable
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import scipy  # its parts load on first use
from jaxtyping import Array

from shieldwall.logic.syntax import parse
from shieldwall.spec.profile import Profile
from shieldwall.spec.view import View
from shieldwall.tasks.pressure_plate import specification
from shieldwall.tasks.pressure_plate.game import PressurePlate, State, on

# The label that shows each of the state's facts about the last step.
_FLAGS = {
    "left": "agent_{i}_holds_door_{i}_ok",
    "pushed": "{r}_waits_for_door_{i}_ok",
    "crossed": "{r}_crossing_door_{i}",
}


def _project(game: PressurePlate, door: int, flags: tuple[str, ...], state: State) -> list[Array]:
    """The runner's cell counts in the four rows around the door; further off, only its side."""
    row = jnp.clip(state.y[-1] - game.layout.door_rows[door], -2, 3)
    column = jnp.where((row > -2) & (row < 3), state.x[-1], 0)
    return [row, column, game.open_doors(state)[door], *(getattr(state, f)[door] for f in flags)]


def door_views(game: PressurePlate) -> Callable[[str, Profile], list[View]]:
    """The function for `Task.views`."""
    runner, doors = game.agents[-1], len(game.layout.doors)
    routes = [*specification.return_routes(doors), "true"]

    @cache
    def view(door: int, flags: tuple[str, ...], assumes: str) -> View:
        project, agents = partial(_project, game, door, flags), (game.agents[door], runner)
        return View(f"door_{door}", project=project, agents=agents, assumes=assumes)

    def views(formula: str, profile: Profile) -> list[View]:
        texts = (formula, *profile.obligations.values())
        named = {label for text in texts for label in parse(text, game.label_names).labels}
        result, returning = [], False
        for i in range(doors):
            flags = tuple(f for f, label in _FLAGS.items() if label.format(i=i, r=runner) in named)
            # The way back leads through the later doors too, which their own views must keep open.
            returning |= f"{runner}_can_return_before_door_{i}" in named
            result.append(view(i, flags, routes[i + 1] if returning else "true"))
        return result

    return views


def runner_on_floor(game: PressurePlate, state: State) -> Array:
    """The task's invariant. From a wall or a sealed pocket, there would be no way back."""
    floor = np.ones((game.layout.width, game.layout.height), bool)
    for cell in game.layout.walls:
        floor[cell] = False
    pieces = scipy.ndimage.label(floor)[0]
    cells = [(x, y) for x, y in np.argwhere(pieces == pieces[game.layout.starts[-1]]).tolist()]
    return on(state.x[-1], state.y[-1], *cells)
