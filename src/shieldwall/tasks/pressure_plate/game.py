"""The rules of Pressure Plate."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.dtypes import written
from shieldwall.game.game import Game, Labels
from shieldwall.tasks.parameters import MAX_REWARD, MAX_STEPS, agent_names, within
from shieldwall.tasks.pressure_plate import drawing
from shieldwall.tasks.pressure_plate.labels import label_plate
from shieldwall.tasks.pressure_plate.layout import Cell, Layout
from shieldwall.tasks.pressure_plate.state import State
from shieldwall.tasks.unrolled import any_of

UP, DOWN, LEFT, RIGHT, STAY = range(5)


def on(x: Array, y: Array, *cells: Cell) -> Array:
    """Whether (x, y) is one of `cells`."""
    hit = jnp.zeros(jnp.shape(x), bool)
    for row in sorted({cell[1] for cell in cells}):
        # A row's cells are the bits of one word, which is far quicker than a table look-up.
        bits = sum(1 << column for column, cell_y in cells if cell_y == row)
        hit |= (y == row) & (jax.lax.shift_right_logical(jnp.int32(bits), x) & 1 == 1)
    return hit


@dataclass(eq=False)
class PressurePlate(Game[State]):
    """Agents move one after another, in an order that chance picks."""

    action_names = ("up", "down", "left", "right", "stay")

    layout: Layout
    success_reward: float = 0.0
    timestep_penalty: float = 0.0
    max_steps: int = 50
    sensor_range: int = 3

    def __post_init__(self) -> None:
        within("success_reward", self.success_reward, -MAX_REWARD, MAX_REWARD)
        within("timestep_penalty", self.timestep_penalty, -MAX_REWARD, MAX_REWARD)
        within("max_steps", self.max_steps, 1, MAX_STEPS)
        within("sensor_range", self.sensor_range, 0, 61)
        layout = self.layout
        self.agents = agent_names(len(layout.starts))
        self.action_counts = (5,) * len(self.agents)
        # A holder seldom gets past its own door, which shuts when it leaves its plate.
        floor = set(itertools.product(range(layout.width), range(layout.height))) - {*layout.walls}
        reach = (sum(y > row for _, y in floor) for row in (*layout.door_rows, -1))
        self.rough_states = math.prod(max(cells - i, 1) for i, cells in enumerate(reach))

    def bounds(self) -> tuple[State, State]:
        low = self._placed([(0, 0)] * len(self.agents))
        high = self._placed([(self.layout.width - 1, self.layout.height - 1)] * len(self.agents))
        return low, high._replace(left=~low.left, pushed=~low.left, crossed=~low.left)

    def starts(self) -> tuple[State, np.ndarray]:
        return jax.tree.map(lambda leaf: leaf[None], self._placed(self.layout.starts)), np.ones(1)

    def _placed(self, cells: Any) -> State:
        x, y = np.array(cells, np.int32).T
        flags: Any = np.zeros(len(self.layout.doors), bool)
        return State(x, y, flags, flags, flags)

    def chances(self) -> np.ndarray:
        """Every order of moving: which agent goes first, which second, and so on."""
        return np.array(list(itertools.permutations(range(len(self.agents)))), np.int32)

    def chance_count(self) -> int:
        return math.factorial(len(self.agents))

    def chance_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.agents)
        return np.zeros(count, np.int32), np.full(count, count - 1, np.int32)

    def possible_chance(self, state: State, actions: Array, chance: Array) -> Bool[Array, ""]:
        return (chance[:, None] == np.arange(len(self.agents))[None]).any(axis=0).all()

    def sample_chance(self, key: Array, state: State, actions: Array) -> Array:
        if self.chance_count() > 24:
            return jax.random.permutation(key, len(self.agents))
        return jnp.asarray(self.chances())[jax.random.randint(key, (), 0, self.chance_count())]

    def open_doors(self, state: State) -> list[Array]:
        plates = self.layout.plates
        return [(state.x[i] == x) & (state.y[i] == y) for i, (x, y) in enumerate(plates)]

    def step(
        self, state: State, actions: Int[Array, " agents"], chance: Int[Array, " agents"]
    ) -> tuple[State, Float[Array, " agents"]]:
        # Agents are unrolled into scalars: batched, that vectorises far better than a short axis.
        layout, agents = self.layout, range(len(self.agents))
        was_open = self.open_doors(state)
        here, wanted = [], []
        for i in agents:
            x = state.x[i] + (actions[i] == RIGHT) - (actions[i] == LEFT)
            y = state.y[i] + (actions[i] == DOWN) - (actions[i] == UP)
            shut = [on(x, y, *door) & ~was_open[d] for d, door in enumerate(layout.doors)]
            blocked = (x < 0) | (x >= layout.width) | (y < 0) | (y >= layout.height)
            blocked |= on(x, y, *layout.walls) | any_of(shut)
            here.append(state.y[i] << 5 | state.x[i])
            wanted.append(jnp.where(blocked, here[i], y << 5 | x))
        here = _move_in_turn(here, wanted, chance)

        xs, ys = [cell & 31 for cell in here], [cell >> 5 for cell in here]
        reached = any_of([on(x, y, layout.goal) for x, y in zip(xs, ys, strict=True)])
        left, crossed = [], []
        for d, door in enumerate(layout.doors):
            left.append(was_open[d] & ~on(xs[d], ys[d], layout.plates[d]) & ~reached)
            was_in = on(state.x[-1], state.y[-1], *door)
            crossed.append(jnp.where(was_in, ys[-1] < door[0][1], on(xs[-1], ys[-1], *door)))
        # `shut` is still the runner's, who is last.
        after = State(*map(jnp.stack, (xs, ys, left, shut, crossed)))
        bonus = self.success_reward * reached - self.timestep_penalty
        return after, jnp.stack([self._shaping(i, xs[i], ys[i]) + bonus for i in agents])

    def _shaping(self, agent: int, x: Array, y: Array) -> Array:
        target_x, target_y = (*self.layout.plates, self.layout.goal)[agent]
        room = sum((y <= row).astype(jnp.int32) for row in self.layout.door_rows)
        distance = jnp.abs(x - target_x) + jnp.abs(y - target_y)
        return jnp.where(room == agent, -distance / 10, room - len(self.layout.doors))

    def terminal(self, state: State) -> Bool[Array, ""]:
        return on(state.x, state.y, self.layout.goal).any()

    def label(self, state: State) -> Labels:
        return label_plate(self.layout, state)

    def _layers(self, state: State, x: Array, y: Array) -> list[Array]:
        """Agents, plates, closed doors and the goal, on the cells (x, y)."""
        layout, is_open = self.layout, self.open_doors(state)
        return [
            any_of([(x == state.x[i]) & (y == state.y[i]) for i in range(len(self.agents))]),
            on(x, y, *layout.plates),
            any_of([on(x, y, *door) & ~is_open[d] for d, door in enumerate(layout.doors)]),
            on(x, y, layout.goal),
        ]

    def observe(self, state: State, time: Array) -> Float[Array, "agents features"]:
        """Four square crops around the agent, then its x and y. Walls are not shown."""
        reach = self.sensor_range // 2
        down, across = np.indices((2 * reach + 1,) * 2, np.int32).reshape(2, 1, -1) - reach
        x, y = state.x[:, None], state.y[:, None]
        parts = [*self._layers(state, x + across, y + down), x, y]
        return jnp.concatenate([part.astype(jnp.float32) for part in parts], axis=-1)

    def observation_bounds(self) -> tuple[float, np.ndarray]:
        crops = np.ones(4 * (self.sensor_range // 2 * 2 + 1) ** 2)
        return 0.0, np.append(crops, [self.layout.width - 1, self.layout.height - 1])

    def global_state(self, state: State, time: Array) -> Float[Array, " features"]:
        y, x = jnp.indices((self.layout.height, self.layout.width)).reshape(2, -1)
        agents, plates, doors, goal = self._layers(state, x, y)
        positions = jnp.stack([state.x, state.y], axis=-1).ravel()
        parts = [agents, on(x, y, *self.layout.walls), doors, plates, goal, positions]
        return jnp.concatenate([part.astype(jnp.float32) for part in parts])

    def draw_text(self, state: State) -> str:
        return drawing.draw_text(self.layout, state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(self.layout, state)


def _move_in_turn(here: list[Array], wanted: list[Array], order: Array) -> list[Array]:
    """Each agent's cell after all have tried for the one they want, in this order."""

    def turn(cells: list[Array], mover: Array) -> tuple[list[Array], None]:
        target = sum(jnp.where(mover == i, cell, 0) for i, cell in enumerate(wanted))
        free = ~any_of(cell == target for cell in cells)
        return [jnp.where(free & (mover == i), target, cell) for i, cell in enumerate(cells)], None

    def noted(moved: list[Array], mover: Array) -> tuple[list[Array], None]:
        target = wanted[0]
        for i, cell in enumerate(wanted[1:], 1):
            target = jnp.where(mover == i, cell, target)
        free = ~any_of(cell == target for cell in map(jnp.where, moved, wanted, here))
        return [own | free & (mover == i) for i, own in enumerate(moved)], None

    # Past three, XLA would fuse unrolled turns into code whose work grows exponentially.
    if len(here) <= 3:
        for i in range(len(here)):
            here, _ = turn(here, order[i])
        return here
    if written.get():  # The first run folders hold a hash of this program.
        return jax.lax.scan(turn, here, order)[0]
    # Noting only who has moved shows a prover at once that an agent ends in one of two cells.
    moved = jax.lax.scan(noted, [jnp.zeros((), bool)] * len(here), order)[0]
    return list(map(jnp.where, moved, wanted, here))
