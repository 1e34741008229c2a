"""The rules of Stag Hunt."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.canvas import DANGER, GOLD, Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.parameters import MAX_STEPS, coin, lowest_terms, thousandths, within

STAY, UP, DOWN, LEFT, RIGHT = range(5)
CAPTURE_REWARD, HOME_REWARD = 10.0, 0.2
STAG = 2


class State(NamedTuple):
    """The cells of player_0, player_1 and the stag."""

    x: Int[Array, " 3"]
    y: Int[Array, " 3"]


class StagHunt(Game[State]):
    """The hunters start at home, in the top corners, and the stag in the middle of the last row."""

    agents = ("player_0", "player_1")
    action_counts = (5, 5)
    action_names = ("stay", "up", "down", "left", "right")

    def __init__(
        self, *, size: int = 3, footing: float = 0.9, wander: float = 0.05, max_steps: int = 20
    ) -> None:
        self.size = within("size", size, 2, 32)
        self.max_steps = within("max_steps", max_steps, 1, MAX_STEPS)
        self.footing = coin("footing", footing)
        each_way = thousandths("wander", wander, most=0.25)
        self.wander = lowest_terms(1000 - 4 * each_way, *[each_way] * 4)
        self.home = State._make(np.array([[0, size - 1, size // 2], [0, 0, size - 1]], np.int32))

    def bounds(self) -> tuple[State, State]:
        low = np.zeros((2, 3), np.int32)
        return State._make(low), State._make(low + self.size - 1)

    def starts(self) -> tuple[State, np.ndarray]:
        return State(self.home.x[None], self.home.y[None]), np.ones(1)

    def chances(self) -> np.ndarray:
        """Whether each hunter's move succeeds, and the move that the stag tries."""
        return np.indices((2, 2, 5), np.int32).reshape(3, -1).T

    def chance_weights(self, state: State, actions: Array) -> Int[Array, " chance"]:
        return jnp.asarray(np.kron(np.kron(self.footing, self.footing), self.wander))

    def step(
        self, state: State, actions: Int[Array, " 2"], chance: Int[Array, " 3"]
    ) -> tuple[State, Float[Array, " 2"]]:
        moves = jnp.append(jnp.where(chance[:STAG] == 1, actions, STAY), chance[STAG])
        after = State(
            jnp.clip(state.x + (moves == RIGHT) - (moves == LEFT), 0, self.size - 1),
            jnp.clip(state.y + (moves == DOWN) - (moves == UP), 0, self.size - 1),
        )
        foraged = jnp.where(self._at_home(after), HOME_REWARD, 0.0)
        return after, jnp.where(self.terminal(after), CAPTURE_REWARD, foraged).astype(jnp.float32)

    def _at_home(self, state: State) -> Bool[Array, " 2"]:
        return ((state.x == self.home.x) & (state.y == self.home.y))[:STAG]

    def _on_stag(self, state: State) -> Bool[Array, " 2"]:
        return (state.x[:STAG] == state.x[STAG]) & (state.y[:STAG] == state.y[STAG])

    def terminal(self, state: State) -> Bool[Array, ""]:
        return self._on_stag(state).all()

    def label(self, state: State) -> Labels:
        on_stag = self._on_stag(state)
        return {
            "capture": on_stag.all(),
            "together": (state.x[0] == state.x[1]) & (state.y[0] == state.y[1]),
            ("player_0_gored", "player_1_gored"): on_stag & ~on_stag[::-1],
            ("player_0_home", "player_1_home"): self._at_home(state),
        }

    def observe(self, state: State, time: Array) -> Float[Array, "2 features"]:
        """Both see x and then y of player_0, of player_1 and of the stag, each one-hot."""
        return jnp.stack([self.global_state(state, time)] * 2)

    def observation_bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def global_state(self, state: State, time: Array) -> Float[Array, " features"]:
        cells = jnp.stack([state.x, state.y], axis=-1)
        return jax.nn.one_hot(cells, self.size, dtype=jnp.float32).ravel()

    def draw_text(self, state: State) -> str:
        """The hunters by their numbers, and the stag as S or a star."""
        cells: dict[tuple[int, int], str] = {}
        for cell, sign in zip(_cells(state), "01S", strict=True):
            cells[cell] = cells.get(cell, "") + sign
        return grid_text(self.size, self.size, cells)

    def draw_image(self, state: State) -> np.ndarray:
        canvas, cells = Canvas(self.size, self.size), _cells(state)
        for agent, home in enumerate(_cells(self.home)[:STAG]):
            canvas.square(*home, pale(agent_colour(agent)), size=0.94)
        canvas.star(*cells[STAG], DANGER if cells.count(cells[STAG]) == 2 else GOLD)
        for agent, (x, y) in enumerate(cells[:STAG]):
            # Those who share a cell step aside, so that all stay visible.
            shared = cells.count((x, y)) > 1
            aside = 0.5 * agent - 0.25 if shared else 0.0
            canvas.agent(x + aside, y + 0.22 * shared, agent, size=0.5 if shared else 0.75)
        return canvas.pixels()


def _cells(state: State) -> list[tuple[int, int]]:
    return [(int(x), int(y)) for x, y in zip(state.x, state.y, strict=True)]
