"""The rules of path finding.

A prover translates positions, legal moves, labels and the crop into a circuit. None of them reads
a goal, the distance table or chance, and agents see each other by their offsets, not via a grid.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.parameters import MAX_REWARD, MAX_STEPS, agent_labels, agent_names, within
from shieldwall.tasks.path_finding import drawing
from shieldwall.tasks.path_finding.routes import Routes

MAX_AGENTS, MAX_RADIUS = 256, 5
WAIT, UP, DOWN, LEFT, RIGHT = range(5)
_DOWNWARDS, _RIGHTWARDS = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]], np.int32)  # of each move
_FAR = 8  # a goal further off than this, in rows or in columns, looks the same


class State(NamedTuple):
    row: Int[Array, " agents"]
    column: Int[Array, " agents"]
    goal: Int[Array, " agents"]  # its number in `Routes.goals`
    swapped: Bool[Array, " agents"]  # it has just changed places with another
    arrived: Bool[Array, " agents"]  # it stands on its goal or, if lifelong, has just reached one


class PathFinding(Game[State]):
    """No move is cancelled: agents that collide share a cell, or pass through each other.

    Attributes:
        feature_names: What each feature of an observation is. Offsets are (rows, columns).
    """

    action_names = ("wait", "up", "down", "left", "right")

    def __init__(
        self,
        routes: Routes,
        *,
        radius: int = 2,
        progress_reward: float = 0.0,
        collision_penalty: float = 0.0,
        max_steps: int = 256,
    ) -> None:
        self.routes = routes
        self.radius = within("radius", radius, 1, MAX_RADIUS)
        self.progress_reward = within("progress_reward", progress_reward, 0, MAX_REWARD)
        self.collision_penalty = within("collision_penalty", collision_penalty, 0, MAX_REWARD)
        self.max_steps = within("max_steps", max_steps, 1, MAX_STEPS)
        self.agents = agent_names(routes.agents)
        self.action_counts = (5,) * routes.agents
        self._others = ~np.eye(routes.agents, dtype=bool)
        self._walls = np.pad(~routes.free, radius, constant_values=True)
        span = range(-radius, radius + 1)
        self._crop = np.array([c for c in itertools.product(span, span) if any(c)], np.int32).T
        self.feature_names = (
            *(f"{what}({r},{c})" for what in ("blocked", "agent") for r, c in self._crop.T),
            *(f"closer({move})" for move in self.action_names[UP:]),
            *("goal_rows", "goal_columns"),
        )
        # How many other goals can follow each, or 1 where none does.
        self._choices = routes.goals.size - 1 if routes.lifelong else np.ones_like(routes.goals[0])
        if routes.fixed is None:
            self.rough_states = (len(routes.cells.row) * len(routes.goals.row)) ** routes.agents
        else:
            ways = routes.cells.size[routes.fixed[0]].tolist()
            ways += routes.goals.size[routes.fixed[1]].tolist() * routes.lifelong
            self.rough_states = math.prod(ways)

    def bounds(self) -> tuple[State, State]:
        def state(*values: int, flag: bool) -> State:
            count = len(self.agents)
            numbers = [np.full(count, value, np.int32) for value in values]
            return State._make([*numbers, np.full(count, flag), np.full(count, flag)])

        (rows, columns), goals = self.routes.free.shape, len(self.routes.goals.row)
        return state(0, 0, 0, flag=False), state(rows - 1, columns - 1, goals - 1, flag=True)

    def _start(self, cell: Any, goal: Any) -> State:
        row, column = (jnp.asarray(part)[cell] for part in self.routes.cells[:2])
        arrived = self._on_goal(row, column, goal) & (not self.routes.lifelong)
        return State(row, column, goal, jnp.zeros_like(arrived), arrived)

    def starts(self) -> tuple[State, np.ndarray]:
        cells, goals, weights = self.routes.listed()
        with jax.ensure_compile_time_eval():
            return jax.tree.map(np.asarray, self._start(cells, goals)), weights

    def sample_start(self, key: Array) -> State:
        return self._start(*self.routes.draw(key))

    def possible_start(self, state: State) -> Bool[Array, ""]:
        """True of every start state. It says nothing of goals, so it holds of some others too."""
        if self.routes.fixed is None:
            placed = ~self._blocked(state, 0, 0)[:, 0] & ~self._together(state).any(1)
        else:
            row, column = (part[self.routes.fixed[0]] for part in self.routes.cells[:2])
            placed = (state.row == row) & (state.column == column)
        return (placed & ~state.swapped).all()

    def chance_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """An outcome says, for each agent, how many goals lie between its own and its next."""
        low = np.zeros(len(self.agents), np.int32)
        return low, low + self._choices.max() - 1

    def chance_count(self) -> int:
        return int(self._choices.max()) ** len(self.agents)

    def chances(self) -> np.ndarray:
        each = range(self._choices.max())
        return np.array(list(itertools.product(each, repeat=len(self.agents))), np.int32)

    def chance_weights(self, state: State, actions: Array) -> Int[Array, " chance"]:
        choices = jnp.asarray(self._choices)[state.goal]
        return (choices[None] > self.chances()).all(1).astype(jnp.int32)

    def sample_chance(self, key: Array, state: State, actions: Array) -> Int[Array, " agents"]:
        choices = jnp.asarray(self._choices)[state.goal]
        return jax.random.randint(key, choices.shape, 0, choices, jnp.int32)

    def _blocked(self, state: State, down: Any, right: Any) -> Bool[Array, "agents offsets"]:
        row = state.row[:, None] + np.reshape(down + self.radius, (1, -1))
        column = state.column[:, None] + np.reshape(right + self.radius, (1, -1))
        return jnp.asarray(self._walls)[row, column]

    def _together(self, state: State) -> Bool[Array, "agents agents"]:
        return _stands_at(state, state) & self._others

    def _goal_offset(self, row: Array, column: Array, goal: Array) -> tuple[Array, Array]:
        goals = self.routes.goals
        return jnp.asarray(goals.row)[goal] - row, jnp.asarray(goals.column)[goal] - column

    def _on_goal(self, row: Array, column: Array, goal: Array) -> Array:
        down, right = self._goal_offset(row, column, goal)
        return (down == 0) & (right == 0)

    def legal(self, state: State) -> Bool[Array, "agents actions"]:
        moves = ~self._blocked(state, _DOWNWARDS, _RIGHTWARDS)
        return jnp.concatenate([jnp.ones((len(self.agents), 1), bool), moves], axis=1)

    def closer(self, state: State) -> Bool[Array, "agents moves"]:
        """Which of up, down, left and right shorten the shortest path to the agent's goal."""
        row, column, goal = (field[:, None] for field in state[:3])
        next_cell = row + _DOWNWARDS[None], column + _RIGHTWARDS[None]
        return self.legal(state)[:, UP:] & self.routes.closer(goal, row, column, *next_cell)

    def collided(self, state: State) -> Bool[Array, " agents"]:
        return state.swapped | self._together(state).any(1)

    def step(
        self, state: State, actions: Int[Array, " agents"], chance: Int[Array, " agents"]
    ) -> tuple[State, Float[Array, " agents"]]:
        legal = self.legal(state)
        up, down, left, right = (legal[:, a] & (actions == a) for a in (UP, DOWN, LEFT, RIGHT))
        row = jnp.where(up, state.row - 1, jnp.where(down, state.row + 1, state.row))
        column = jnp.where(left, state.column - 1, jnp.where(right, state.column + 1, state.column))
        after = state._replace(row=row, column=column)
        took = _stands_at(after, state)
        swapped = (took & took.T & ~_stands_at(state, state)).any(1)
        arrived = self._on_goal(row, column, state.goal)
        after = after._replace(swapped=swapped, arrived=arrived)
        rewards = arrived.astype(jnp.float32)
        if self.routes.lifelong:
            goals = self.routes.goals
            first, count = (jnp.asarray(part)[state.goal] for part in (goals.first, goals.size))
            following = state.goal + 1 + chance
            following = jnp.where(following < first + count, following, following - count)
            # This changes nothing, but shows a prover the field's bounds without the tables.
            following = jnp.clip(following, 0, len(goals.row) - 1)
            after = after._replace(goal=jnp.where(arrived, following, state.goal))
        else:
            # Leaving the goal takes the pay back, so stepping off and on earns nothing.
            rewards -= state.arrived
        closer = self.routes.closer(state.goal, state.row, state.column, row, column)
        progress = jnp.where(closer, 1.0, -1.0) * (up | down | left | right)
        rewards += self.progress_reward * progress - self.collision_penalty * self.collided(after)
        return after, rewards

    def terminal(self, state: State) -> Bool[Array, ""]:
        return jnp.zeros((), bool) if self.routes.lifelong else state.arrived.all()

    def label(self, state: State) -> Labels:
        collided = self.collided(state)
        return {
            "collision": collided.any(),
            agent_labels(self.agents, "collided"): collided,
            agent_labels(self.agents, "arrived"): state.arrived,
        }

    def _occupied(self, state: State) -> Bool[Array, "agents offsets"]:
        span = np.arange(-self.radius, self.radius + 1, dtype=np.int32)[None, :, None]
        # [other, offset, agent]: with the agents last, the comparisons run on whole vectors.
        down, right = ((place[:, None] - place[None])[:, None] == span for place in state[:2])
        square = (down[:, :, None] & right[:, None]).any(0).reshape(-1, len(self.agents))
        centre = len(square) // 2
        return jnp.concatenate([square[:centre], square[centre + 1 :]]).T

    def observe(self, state: State, time: Array) -> Float[Array, "agents features"]:
        """The features of `feature_names`. None depends on the map's size, the team or the time."""
        offset = jnp.clip(jnp.stack(self._goal_offset(*state[:3]), axis=1), -_FAR, _FAR)
        parts = self._blocked(state, *self._crop), self._occupied(state), self.closer(state), offset
        return jnp.concatenate([part.astype(jnp.float32) for part in parts], axis=1)

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        flags = len(self.feature_names) - 2
        return np.array([0] * flags + [-_FAR] * 2), np.array([1] * flags + [_FAR] * 2)

    def _drawn(self, state: State) -> list[drawing.Agent]:
        goals, collided = self.routes.goals, np.asarray(self.collided(state))
        cells = zip(state.column.tolist(), state.row.tolist(), strict=True)
        return [
            (i, cell, (int(goals.column[goal]), int(goals.row[goal])), bool(collided[i]))
            for i, (cell, goal) in enumerate(zip(cells, state.goal.tolist(), strict=True))
        ]

    def draw_text(self, state: State) -> str:
        return drawing.draw_text(self.routes.free, self._drawn(state))

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(self.routes.free, self._drawn(state))


def _stands_at(these: State, those: State) -> Bool[Array, "agents agents"]:
    """[i, j]: agent i's cell in `these` is agent j's in `those`."""
    return (these.row[:, None] == those.row[None]) & (these.column[:, None] == those.column[None])
