"""The rules of Connector."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.connector import drawing
from shieldwall.tasks.connector.board import Board
from shieldwall.tasks.connector.state import State
from shieldwall.tasks.parameters import MAX_STEPS, agent_labels, agent_names, one_of, within
from shieldwall.tasks.unrolled import any_of, cell_set, contains, toggled

STAY, UP, RIGHT, DOWN, LEFT = range(5)
REWARDS = ("dense", "sparse", "shared_dense", "shared_sparse")
_STEP_COST = 0.03


class Connector(Game[State]):
    """Of several agents that head for one cell, the one with the highest index gets it."""

    action_names = ("stay", "up", "right", "down", "left")

    def __init__(self, board: Board, *, reward: str = "dense", max_steps: int = 50) -> None:
        self.board = board
        self.reward = one_of("reward", reward, REWARDS)
        self.max_steps = within("max_steps", max_steps, 1, MAX_STEPS)
        self.agents = agent_names(len(board.starts))
        self.action_counts = (5,) * len(self.agents)
        self.reserved = np.array([cell_set(cells, board.size) for cells in board.reserved])

    def _state(self, heads: Any, wires: Any, flag: bool) -> State:
        fields = (
            np.array(heads, np.int32),
            np.array([cell_set(cells, self.board.size) for cells in wires]),
            np.full((len(heads),) * 2, flag),
        )
        return State._make(fields)

    def bounds(self) -> tuple[State, State]:
        agents, size = len(self.agents), self.board.size
        low = self._state([0] * agents, [()] * agents, False)
        return low, self._state([size - 1] * agents, [range(size)] * agents, True)

    def starts(self) -> tuple[State, np.ndarray]:
        start = self._state(self.board.starts, zip(self.board.starts), False)
        return jax.tree.map(lambda leaf: leaf[None], start), np.ones(1)

    def connected(self, state: State) -> Bool[Array, " agents"]:
        return state.head == np.array(self.board.targets, np.int32)

    def _destination(self, state: State, agent: int, action: Any) -> Array:
        """The cell that the action leads to: the head's own, unless it is a legal move."""
        board, head = self.board, state.head[agent]
        row = head // board.columns + (action == DOWN) - (action == UP)
        column = head % board.columns + (action == RIGHT) - (action == LEFT)
        cell = row * board.columns + column
        foreign = cell_set(set(board.targets) - {board.targets[agent]}, board.size)
        barred = contains(functools.reduce(operator.or_, state.wire, foreign), cell)
        barred |= (row < 0) | (row >= board.rows) | (column < 0) | (column >= board.columns)
        return jnp.where(barred | (head == board.targets[agent]), head, cell)

    def legal(self, state: State) -> Bool[Array, "agents actions"]:
        actions = np.arange(5, dtype=np.int32)
        cells = [self._destination(state, i, actions) for i in range(len(self.agents))]
        return (jnp.stack(cells) != state.head[:, None]) | (actions == STAY)[None]

    def step(
        self, state: State, actions: Int[Array, " agents"], chance: Any
    ) -> tuple[State, Float[Array, " agents"]]:
        agents, waiting = range(len(self.agents)), ~self.connected(state)
        wanted = [self._destination(state, i, actions[i]) for i in agents]
        heads, wires, trespassed = [], [], []
        for i in agents:
            here = state.head[i]
            head = jnp.where(any_of(cell == wanted[i] for cell in wanted[i + 1 :]), here, wanted[i])
            heads.append(head)
            wires.append(toggled(state.wire[i], head, head != here))
            trespassed.append(
                [
                    (head != here) & waiting[j] & (contains(cells, here) | contains(cells, head))
                    if j != i and cells.any()
                    else False
                    for j, cells in enumerate(self.reserved)
                ]
            )
        after = State(jnp.array(heads), jnp.array(wires), jnp.array(trespassed))
        cost = _STEP_COST if self.reward.endswith("dense") else 0.0
        rewards = waiting * (self.connected(after).astype(jnp.float32) - cost)
        if self.reward.startswith("shared"):
            rewards = jnp.full_like(rewards, rewards.sum())
        return after, rewards

    def terminal(self, state: State) -> Bool[Array, ""]:
        """Every agent is connected or blocked."""
        return ~self.legal(state)[:, UP:].any()

    def success(self, state: State) -> Bool[Array, ""]:
        return self.connected(state).all()

    def label(self, state: State) -> Labels:
        board, agents = self.board, self.agents
        connected, legal = self.connected(state), self.legal(state)
        others = ~np.eye(len(agents), dtype=bool)
        # [i, j]: the wire of i lies on a cell that j has reserved and still needs.
        in_the_way = (state.wire[:, None] & self.reserved[None] != 0).any(-1)
        in_the_way &= others & ~connected[None]
        on_reserved = [contains(cells, state.head[i]) for i, cells in enumerate(self.reserved)]
        facts = {
            "connected": connected,
            "blocked": ~connected & ~legal[:, 1:].any(-1),
            "on_reserved_route": jnp.stack(on_reserved),
            "reserved_route_blocked": in_the_way.any(0),
            "reserved_route_clear_ok": ~in_the_way.any(0),
            "keeps_reserved_routes_clear_ok": ~in_the_way.any(1),
            "respects_reservations_ok": ~state.trespassed.any(1),
        }
        labels: Labels = {agent_labels(agents, name): truth for name, truth in facts.items()}
        labels[agent_labels(agents, "can_noop", "can_up", "can_right", "can_down", "can_left")] = (
            legal
        )
        for i, j in np.argwhere(others):
            labels[f"{agents[i]}_keeps_{agents[j]}_reserved_route_clear_ok"] = ~in_the_way[i, j]
            labels[f"{agents[i]}_respects_{agents[j]}_reservation_ok"] = ~state.trespassed[i, j]
        for name, cell in (("at", state.head), ("target", jnp.array(board.targets))):
            places = (f"{name}_{r}_{c}" for r in range(board.rows) for c in range(board.columns))
            labels[agent_labels(agents, *places)] = cell[:, None] == jnp.arange(board.size)[None]
        return labels

    def _grid(self, state: State) -> Int[Array, " cells"]:
        """0 for an empty cell; 3i + 1, 3i + 2 and 3i + 3 for agent i's trail, head and target."""
        cells = np.arange(self.board.size, dtype=np.int32)
        grid = jnp.zeros_like(cells)
        for i, target in enumerate(self.board.targets):
            grid = jnp.where(cells == target, 3 * i + 3, grid)
            own = 3 * i + 1 + (cells == state.head[i])
            grid = jnp.where(contains(state.wire[i], cells), own, grid)
        return grid

    def observe(self, state: State, time: Array) -> Float[Array, "agents features"]:
        """The grid row by row, which of the agent's actions are legal, the time, and its index."""
        agents = len(self.agents)
        grid, clock = jnp.tile(self._grid(state), (agents, 1)), jnp.full((agents, 1), time)
        parts = [grid, self.legal(state), clock, jnp.arange(agents)[:, None]]
        return jnp.concatenate([part.astype(jnp.float32) for part in parts], axis=-1)

    def observation_bounds(self) -> tuple[float, np.ndarray]:
        agents = len(self.agents)
        return 0.0, np.array(
            [3 * agents] * self.board.size + [1] * 5 + [self.max_steps, agents - 1]
        )

    def draw_text(self, state: State) -> str:
        return drawing.draw_text(self.board, state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(self.board, state)
