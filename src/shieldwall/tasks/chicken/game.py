"""The rules of Skidding Chicken."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.chicken import drawing
from shieldwall.tasks.chicken.state import STRAIGHT, SWERVE, State
from shieldwall.tasks.odds import coin
from shieldwall.tasks.parameters import MAX_STEPS, within

_PAYOFF = np.array([[2, 1], [3, 0]], np.float32)  # [my move, the other's]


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
        return drawing.draw_text(state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(state)
