"""The rules of the icy crossing."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.icy_crossing import drawing
from shieldwall.tasks.icy_crossing.state import CROSSING, END, State
from shieldwall.tasks.odds import coin
from shieldwall.tasks.parameters import MAX_STEPS, within

BRAKE, GO = range(2)


class IcyCrossing(Game[State]):
    """Each car drives from cell 0 to `END` of its lane. The lanes share the cell `CROSSING`."""

    agents = ("player_0", "player_1")
    action_counts = (2, 2)
    action_names = ("brake", "go")

    def __init__(self, *, grip: float = 0.9, slide: float = 0.05, max_steps: int = 20) -> None:
        self.advance = np.stack([coin("slide", slide), coin("grip", grip)])  # [action, moves?]
        self.max_steps = within("max_steps", max_steps, 1, MAX_STEPS)

    def bounds(self) -> tuple[State, State]:
        return State._make([np.zeros(2, np.int32)]), State._make([np.full(2, END, np.int32)])

    def starts(self) -> tuple[State, np.ndarray]:
        return State._make([np.zeros((1, 2), np.int32)]), np.ones(1)

    def chances(self) -> np.ndarray:
        """How far each car moves."""
        return np.indices((2, 2), np.int32).reshape(2, -1).T

    def chance_weights(self, state: State, actions: Int[Array, " 2"]) -> Int[Array, " chance"]:
        first, second = jnp.asarray(self.advance)[actions]
        return jnp.outer(first, second).ravel()

    def step(
        self, state: State, actions: Int[Array, " 2"], chance: Int[Array, " 2"]
    ) -> tuple[State, Float[Array, " 2"]]:
        rewards = jnp.where(state.cells < END, -1, 0).astype(jnp.float32)
        return State(jnp.minimum(state.cells + chance, END)), rewards

    def terminal(self, state: State) -> Bool[Array, ""]:
        return (state.cells == END).all()

    def label(self, state: State) -> Labels:
        waiting, crossing = state.cells == CROSSING - 1, state.cells == CROSSING
        return {
            "collision": crossing.all(),
            "player_1_took_priority": waiting[0] & crossing[1],
            ("player_0_waiting", "player_1_waiting"): waiting,
            ("player_0_crossing", "player_1_crossing"): crossing,
            ("player_0_arrived", "player_1_arrived"): state.cells == END,
        }

    def observe(self, state: State, time: Array) -> Float[Array, "2 12"]:
        """Both see the cell of player_0 and then that of player_1, each one-hot."""
        return jnp.stack([self.global_state(state, time)] * 2)

    def observation_bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def global_state(self, state: State, time: Array) -> Float[Array, " 12"]:
        return jax.nn.one_hot(state.cells, END + 1, dtype=jnp.float32).ravel()

    def draw_text(self, state: State) -> str:
        return drawing.draw_text(state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(state)
