"""The rules of the single track."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.parameters import MAX_STEPS, agent_labels, agent_names, one_of, within
from shieldwall.tasks.railway import drawing
from shieldwall.tasks.railway.state import (
    DONE,
    HEADINGS,
    MOVING,
    PHASES,
    READY,
    STOPPED,
    WAITING,
    State,
)

NOTHING, LEFT, FORWARD, RIGHT, STOP = range(5)


@dataclass(eq=False, kw_only=True)
class Railway(Game[State]):
    """Train 0 runs from column 1 to the last one, and train 1 the other way. Nothing is random."""

    length: int
    reward: str
    progress_reward_scale: float
    arrival_bonus: float
    deadlock_penalty: float
    step_penalty: float
    team_endings: bool
    max_steps: int

    def __post_init__(self) -> None:
        within("length", self.length, 2, 200)
        within("max_steps", self.max_steps, 1, MAX_STEPS)
        one_of("reward", self.reward, ("progress", "native"))
        self.agents, self.action_counts = agent_names(2), (5, 5)
        self.action_names = ("nothing", "left", "forward", "right", "stop")
        self.entries = np.array([1, self.length], np.int32)
        self.targets = self.entries[::-1].copy()

    def _uniform(self, phase: int, column: int, flag: bool, time: int) -> State:
        clock = np.int32(time) if self.reward == "native" else None
        trains = np.full(2, phase, np.int32), np.full(2, column, np.int32)
        return State._make([*trains, np.bool_(flag), np.full(2, flag), clock])

    def bounds(self) -> tuple[State, State]:
        return (
            self._uniform(WAITING, 0, False, 0),
            self._uniform(DONE, self.length, True, self.max_steps),
        )

    def starts(self) -> tuple[State, np.ndarray]:
        return jax.tree.map(lambda leaf: leaf[None], self.bounds()[0]), np.ones(1)

    def step(
        self, state: State, actions: Int[Array, " 2"], chance: Any
    ) -> tuple[State, Float[Array, " 2"]]:
        phase, on_track = state.phase, state.column > 0
        go = (actions != NOTHING) & (actions != STOP)
        asks = jnp.where(phase == MOVING, actions != STOP, go & (on_track | (phase == READY)))
        wanted = jnp.where(on_track, state.column + HEADINGS, self.entries)
        # A train can only meet the other head on, so an occupied cell never frees up in time.
        occupied = asks & (wanted == state.column[::-1])
        outranked = np.array([False, True]) & asks[0] & (wanted[0] == wanted[1])
        moves = asks & ~occupied & ~outranked
        arrives = moves & (wanted == self.targets)
        idle = jnp.where(on_track, STOPPED, jnp.maximum(phase, READY))
        after = State(
            phase=jnp.where(arrives, DONE, jnp.where(moves, MOVING, idle)),
            column=jnp.where(arrives, 0, jnp.where(moves, wanted, state.column)),
            deadlocked=occupied.all(),
            pressed_on=moves & ~arrives & (phase[::-1] != DONE),
            time=None if state.time is None else jnp.minimum(state.time + 1, self.max_steps),
        )
        if state.time is None:
            rewards = self.progress_reward_scale * (moves & on_track) + self.arrival_bonus * arrives
            rewards -= self.deadlock_penalty * after.deadlocked + self.step_penalty
        else:
            rewards = -self._lateness(after, arrives) * (state.time == self.max_steps - 1)
        return after, jnp.where(self.finished(state), 0, rewards).astype(jnp.float32)

    def _lateness(self, state: State, arrives: Array) -> Int[Array, " 2"]:
        """What the timetable charges each train when time runs out."""
        under_way = jnp.abs(self.targets - state.column) + 2
        late = jnp.where(state.column > 0, under_way, self.length)
        return jnp.where(state.phase == DONE, arrives, late)

    def terminal(self, state: State) -> Bool[Array, ""]:
        return (state.phase == DONE).all()

    def finished(self, state: State) -> Bool[Array, " 2"]:
        return super().finished(state) if self.team_endings else state.phase == DONE

    def legal(self, state: State) -> Bool[Array, "2 actions"]:
        return (state.phase != DONE)[:, None] | (np.arange(5) == NOTHING)[None]

    def label(self, state: State) -> Labels:
        return {
            agent_labels(self.agents, "deadlocked"): jnp.full(2, state.deadlocked),
            ("agent_0_yields_to_agent_1_ok", "agent_1_yields_to_agent_0_ok"): ~state.pressed_on,
            agent_labels(self.agents, "moving"): state.phase == MOVING,
        }

    def observe(self, state: State, time: Array) -> Float[Array, "2 features"]:
        """The phase and column, each one-hot, of the agent's own train and then of the other."""
        phase = jax.nn.one_hot(state.phase, len(PHASES), dtype=jnp.float32)
        column = jax.nn.one_hot(state.column - 1, self.length, dtype=jnp.float32)
        return jnp.concatenate([phase, column, phase[::-1], column[::-1]], axis=-1)

    def observation_bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def draw_text(self, state: State) -> str:
        return drawing.draw_text(self.length, state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(self.length, state)
