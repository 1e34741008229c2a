"""The rules of level-based foraging."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.foraging import drawing
from shieldwall.tasks.foraging.field import Field, Placement
from shieldwall.tasks.foraging.state import State
from shieldwall.tasks.parameters import MAX_STEPS, agent_labels, agent_names, within
from shieldwall.tasks.unrolled import any_of

STAY, NORTH, SOUTH, WEST, EAST, LOAD = range(6)


@dataclass(eq=False)
class Foraging(Game[State]):
    """Only the start is random."""

    action_names = ("stay", "north", "south", "west", "east", "load")

    field: Field
    failed_load_penalty: float
    normalise_rewards: bool
    max_steps: int

    def __post_init__(self) -> None:
        within("max_steps", self.max_steps, 1, MAX_STEPS)
        self.agents = agent_names(self.field.agents)
        self.action_counts = (6,) * self.field.agents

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
        field = self.field
        places = [
            f"at_{row}_{column}" for row in range(field.rows) for column in range(field.columns)
        ]
        cells = np.arange(len(places), dtype=np.int32)
        levels = np.arange(1, field.max_food_level + 1, dtype=np.int32)
        beside, strong = jnp.stack(state.beside()), state.level >= state.food_level
        facts = {
            "load_attempted": state.failed | state.loaded,
            "failed_load": state.failed,
            "successful_load": state.loaded,
            "coop_load_ok": ~state.coop_violation,
            "adjacent_food": beside,
            "can_load_solo": beside & strong,
            "needs_partner": beside & ~strong,
            "partner_adjacent_same_food": beside & (beside.sum() > 1),
        }
        return {
            "food_available": state.food_level > 0,
            "all_food_collected": state.food_level == 0,
            "joint_load_ready": jnp.stack(state.ready()).any(),
            **{agent_labels(self.agents, name): truth for name, truth in facts.items()},
            tuple(f"food_level_{level}" for level in levels): state.food_level == levels,
            tuple(f"food_{place}" for place in places): (
                state.food_row * field.columns + state.food_column == cells
            ),
            agent_labels(self.agents, *places): (
                (state.row * field.columns + state.column)[:, None] == cells[None]
            ),
        }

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
        return drawing.draw_text(self.field, state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(self.field, state)
