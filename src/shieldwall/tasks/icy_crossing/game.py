"""The rules of the icy crossing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.canvas import DANGER, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.parameters import MAX_STEPS, coin, within

BRAKE, GO = range(2)
CROSSING, END = 3, 5


class State(NamedTuple):
    cells: Int[Array, " 2"]  # each car's place in its own lane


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
        """The crossing from above: player_0 drives to the right, and player_1 downwards."""
        cells = {
            _cell(agent, place): "-|"[agent] for agent in range(2) for place in range(END + 1)
        } | {(CROSSING, CROSSING): "+"}
        first, second = map(_cell, range(2), state.cells)
        cells |= {first: "X"} if first == second else {first: "0", second: "1"}
        return grid_text(END + 1, END + 1, cells)

    def draw_image(self, state: State) -> np.ndarray:
        canvas = Canvas(END + 1, END + 1, ruled=False)
        for agent in range(2):
            for place in range(END + 1):
                canvas.square(*_cell(agent, place), pale(agent_colour(agent)), size=0.94)
        first, second = map(_cell, range(2), state.cells)
        if first == second:
            canvas.star(*first, DANGER)
        else:
            canvas.agent(*first, 0)
            canvas.agent(*second, 1)
        return canvas.pixels()


def _cell(agent: int, place: int) -> tuple[int, int]:
    return (CROSSING, int(place)) if agent else (int(place), CROSSING)
