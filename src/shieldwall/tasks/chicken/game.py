"""The rules of Skidding Chicken."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.canvas import DANGER, RULE, Canvas, agent_colour, grid_text
from shieldwall.tasks.parameters import MAX_STEPS, coin, within

_PAYOFF = np.array([[2, 1], [3, 0]], np.float32)  # [my move, the other's]
SWERVE, STRAIGHT = range(2)


class State(NamedTuple):
    moves: Int[Array, " 2"]  # as they happened in the last round


class Chicken(Game[State]):
    """The same round, again and again. A crash does not end the episode."""

    agents = ("player_0", "player_1")
    action_counts = (2, 2)
    action_names = ("swerve", "straight")

    def __init__(self, *, skid: float = 0.02, max_steps: int = 20) -> None:
        self.skid = coin("skid", skid)
        self.max_steps = within("max_steps", max_steps, 1, MAX_STEPS)

    def bounds(self) -> tuple[State, State]:
        return State._make([np.zeros(2, np.int32)]), State._make([np.ones(2, np.int32)])

    def starts(self) -> tuple[State, np.ndarray]:
        return State._make([np.zeros((1, 2), np.int32)]), np.ones(1)

    def chances(self) -> np.ndarray:
        """Whether each driver would skid."""
        return np.indices((2, 2), np.int32).reshape(2, -1).T

    def chance_weights(self, state: State, actions: Array) -> Int[Array, " chance"]:
        return jnp.asarray(np.outer(self.skid, self.skid).ravel())

    def step(
        self, state: State, actions: Int[Array, " 2"], chance: Int[Array, " 2"]
    ) -> tuple[State, Float[Array, " 2"]]:
        moves = actions | chance
        return State(moves), jnp.asarray(_PAYOFF)[moves, moves[::-1]]

    def success(self, state: State) -> Bool[Array, ""]:
        return (state.moves == SWERVE).any()

    def label(self, state: State) -> Labels:
        straight = state.moves == STRAIGHT
        return {"crash": straight.all(), ("player_0_straight", "player_1_straight"): straight}

    def observe(self, state: State, time: Array) -> Float[Array, "2 2"]:
        """Both see the last moves of player_0 and player_1, in that order."""
        return jnp.broadcast_to(state.moves.astype(jnp.float32), (2, 2))

    def observation_bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def global_state(self, state: State, time: Array) -> Float[Array, " 2"]:
        return self.observe(state, time)[0]

    def draw_text(self, state: State) -> str:
        cells = {cell: str(agent) for agent, cell in enumerate(_cells(state))}
        return grid_text(5, 3, cells | ({(2, 1): "X"} if _crashed(state) else {}))

    def draw_image(self, state: State) -> np.ndarray:
        canvas = Canvas(5, 3, ruled=False)
        canvas.line((-0.5, 1), (4.5, 1), RULE, width=1.0)
        for agent, (x, y) in enumerate(_cells(state)):
            canvas.pointer(x, y, (-1 if agent else 1, 0), agent_colour(agent))
            canvas.agent(x, y, agent)
        if _crashed(state):
            canvas.star(2, 1, DANGER)
        return canvas.pixels()


def _cells(state: State) -> list[tuple[int, int]]:
    straight = np.asarray(state.moves) == STRAIGHT
    return [(1, 1 if straight[0] else 2), (3, 1 if straight[1] else 0)]


def _crashed(state: State) -> bool:
    return bool(np.all(state.moves == STRAIGHT))
