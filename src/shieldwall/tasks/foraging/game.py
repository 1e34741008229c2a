"""The rules of level-based foraging."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.foraging.field import Field, Placement
from shieldwall.tasks.foraging.labels import label_foraging
from shieldwall.tasks.parameters import MAX_STEPS, agent_names, within
from shieldwall.tasks.unrolled import any_of

STAY, NORTH, SOUTH, WEST, EAST, LOAD = range(6)


class State(NamedTuple):
    row: Int[Array, " agents"]
    column: Int[Array, " agents"]
    level: Int[Array, " agents"]
    # Once the food is taken, these are -1, -1 and 0.
    food_row: Int[Array, ""]
    food_column: Int[Array, ""]
    food_level: Int[Array, ""]
    # About the last step:
    failed: Bool[Array, " agents"]  # it tried to load, and the food was too heavy
    loaded: Bool[Array, " agents"]
    coop_violation: Bool[Array, " agents"]  # it was ready, and did not try

    def beside(self) -> list[Array]:
        """Whose cell shares an edge with the food's."""
        return [
            jnp.abs(self.row[i] - self.food_row) + jnp.abs(self.column[i] - self.food_column) == 1
            for i in range(len(self.row))
        ]

    def ready(self) -> list[Array]:
        """Who is beside the food, too weak for it alone, and has enough help there."""
        beside = self.beside()
        enough = sum(near * self.level[i] for i, near in enumerate(beside)) >= self.food_level
        return [near & enough & (self.level[i] < self.food_level) for i, near in enumerate(beside)]


class Foraging(Game[State]):
    """Only the start is random."""

    action_names = ("stay", "north", "south", "west", "east", "load")

    def __init__(
        self,
        field: Field,
        *,
        failed_load_penalty: float = 0.0,
        normalise_rewards: bool = True,
        max_steps: int = 50,
    ) -> None:
        self.field = field
        self.failed_load_penalty = failed_load_penalty
        self.normalise_rewards = normalise_rewards
        self.max_steps = within("max_steps", max_steps, 1, MAX_STEPS)
        self.agents = agent_names(field.agents)
        self.action_counts = (6,) * field.agents

    def bounds(self) -> tuple[State, State]:
        field = self.field

        def uniform(agent: tuple[int, ...], food: tuple[int, ...], flag: bool) -> State:
            each = [np.full(field.agents, value, np.int32) for value in agent]
            return State._make([*each, *map(np.int32, food), *[np.full(field.agents, flag)] * 3])

        corner = field.rows - 1, field.columns - 1
        return (
            uniform((0, 0, 1), (-1, -1, 0), False),
            uniform((*corner, field.max_level), (*corner, field.max_food_level), True),
        )

    def _placed(self, placement: Placement) -> State:
        cells, levels, food, food_level = (part.astype(np.int32) for part in placement)
        width, flags = self.field.columns, cells < 0
        places = *divmod(cells, width), levels, *divmod(food, width), food_level
        return State._make([*places, flags, flags, flags])

    def starts(self) -> tuple[State, np.ndarray]:
        placements, weights = self.field.placements()
        return self._placed(placements), weights

    def sample_start(self, key: Array) -> State:
        return self._placed(self.field.sample(key))

    def _move(self, state: State, actions: Array) -> list[Array]:
        """Each agent's next cell, as row << 5 | column."""
        agents = range(len(self.agents))
        here, claimed = [state.row[i] << 5 | state.column[i] for i in agents], []
        for i in agents:
            row = state.row[i] + (actions[i] == SOUTH) - (actions[i] == NORTH)
            column = state.column[i] + (actions[i] == EAST) - (actions[i] == WEST)
            barred = (row == state.food_row) & (column == state.food_column)
            barred |= (row < 0) | (row >= self.field.rows)
            barred |= (column < 0) | (column >= self.field.columns)
            claimed.append(jnp.where(barred, here[i], row << 5 | column))
        # An agent that is held back claims its own cell again, which may hold back the next one.
        for _ in agents[1:]:
            contested = [any_of(claimed[j] == claimed[i] for j in agents if j != i) for i in agents]
            claimed = [jnp.where(contested[i], here[i], claimed[i]) for i in agents]
        return claimed

    def step(
        self, state: State, actions: Int[Array, " agents"], chance: Any
    ) -> tuple[State, Float[Array, " agents"]]:
        cells = jnp.stack(self._move(state, actions))
        tries = [near & (actions[i] == LOAD) for i, near in enumerate(state.beside())]
        lift = sum(own * state.level[i] for i, own in enumerate(tries))
        lifted, tried = lift >= state.food_level, jnp.stack(tries)
        after = State(
            row=cells >> 5,
            column=cells & 31,
            level=state.level,
            food_row=jnp.where(lifted, -1, state.food_row),
            food_column=jnp.where(lifted, -1, state.food_column),
            food_level=jnp.where(lifted, 0, state.food_level),
            failed=tried & ~lifted,
            loaded=tried & lifted,
            coop_violation=jnp.stack(state.ready()) & ~tried,
        )
        worth = 1 / jnp.maximum(lift, 1) if self.normalise_rewards else state.food_level
        return after, after.loaded * state.level * worth - after.failed * self.failed_load_penalty

    def terminal(self, state: State) -> Bool[Array, ""]:
        return state.food_level == 0

    def label(self, state: State) -> Labels:
        return label_foraging(self, state)

    def observe(self, state: State, time: Array) -> Float[Array, "agents features"]:
        """Row, column and level: of the food, of the agent, then of the others in their order."""
        agents = range(len(self.agents))
        food = [state.food_row, state.food_column, state.food_level]
        each = [[state.row[i], state.column[i], state.level[i]] for i in agents]
        seen = [[food, each[i], *each[:i], *each[i + 1 :]] for i in agents]
        return jnp.array(seen, jnp.float32).reshape(len(agents), -1)

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (
            np.concatenate([bound[3:6], np.column_stack(bound[:3]).ravel()])
            for bound in self.bounds()
        )
        return low, high

    def draw_text(self, state: State) -> str:
        from shieldwall.tasks.foraging.drawing import draw_text

        return draw_text(self.field, state)

    def draw_image(self, state: State) -> np.ndarray:
        from shieldwall.tasks.foraging.drawing import draw_image

        return draw_image(self.field, state)
