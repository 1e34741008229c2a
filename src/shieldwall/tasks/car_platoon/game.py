"""The rules of the car platoon."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.car_platoon import drawing
from shieldwall.tasks.car_platoon.road import ACCELERATE, BRAKE, Road
from shieldwall.tasks.car_platoon.state import State
from shieldwall.tasks.parameters import MAX_STEPS, agent_labels, agent_names, within

# Every label is a column of the graph, so only a small game names the gaps past `max_gap`, and
# none names those past the default instance's widest.
_SMALL_GAME, _MAX_NAMED_GAP = 20_000, 620


@dataclass(eq=False)
class CarPlatoon(Game[State]):
    """Chance drives car 0. Agent `i` drives car `i + 1`, and gap `i` lies ahead of it."""

    action_names = ("brake", "coast", "accelerate")
    finite = False

    road: Road
    cars: int = 3
    start_gap: int = 10
    violation_penalty: float = 0.0
    end_on_violation: bool = False
    max_steps: int = 100

    def __post_init__(self) -> None:
        road, cars = self.road, within("cars", self.cars, 2, 100)
        within("start_gap", self.start_gap, road.min_gap + 1, road.max_gap - 1)
        within("max_steps", self.max_steps, 1, MAX_STEPS)
        self.agents, self.action_counts = agent_names(cars - 1), (3,) * (cars - 1)
        # No episode gets this far, so stopping gaps here bounds the state and changes no play.
        self.widest_gap = road.max_gap + self.max_steps * (road.max_speed - road.min_speed)
        # Given the two speeds, a safe gap is always even or always odd.
        gaps = (road.max_gap - road.min_gap) // 2
        self.rough_states = len(road.speeds) ** cars * gaps ** (cars - 1)

    def _uniform(self, speed: int, gap: int, flag: bool) -> State:
        agents = len(self.agents)
        fields = np.int32(speed), np.int32(gap), flag, flag, flag
        sizes = agents + 1, agents, agents + 1, agents, agents
        return State._make(map(np.full, sizes, fields))

    def bounds(self) -> tuple[State, State]:
        low = self._uniform(self.road.min_speed, self.road.min_gap, False)
        return low, self._uniform(self.road.max_speed, self.widest_gap, True)

    def starts(self) -> tuple[State, np.ndarray]:
        start = self._uniform(0, self.start_gap, False)
        return jax.tree.map(lambda leaf: leaf[None], start), np.ones(1)

    def chances(self) -> np.ndarray:
        """The leader's action."""
        return np.arange(3, dtype=np.int32)

    def chance_weights(self, state: State, actions: Array) -> Int[Array, " chance"]:
        speed = state.speed[0]
        brake = (speed > self.road.min_speed) * jnp.where(speed > 10, 2, 1)
        accelerate = (speed < self.road.max_speed) * jnp.where(speed < 0, 2, 1)
        return jnp.stack([brake, jnp.int32(1), accelerate])

    def step(
        self, state: State, actions: Int[Array, " agents"], chance: Int[Array, ""]
    ) -> tuple[State, Float[Array, " agents"]]:
        road, pairs = self.road, state.pairs
        tight = road.tight(pairs)
        risky = tight | ~road.room(pairs)
        follow_violation = (actions == ACCELERATE) & risky
        lead_violation = (actions == BRAKE) & ~tight & jnp.pad(risky[1:], (0, 1))

        speed = road.new_speed(state.speed, jnp.append(chance, actions)) * ~state.damaged
        gap = jnp.clip(road.new_gap(pairs, speed[:-1], speed[1:]), road.min_gap, self.widest_gap)
        # All gaps move before any crash stops a car.
        crashed = gap == road.min_gap
        damaged = state.damaged | jnp.pad(crashed, (0, 1)) | jnp.pad(crashed, (1, 0))
        after = State(speed * ~damaged, gap, damaged, follow_violation, lead_violation)
        return after, -gap.astype(jnp.float32) - self.violation_penalty * ~road.safe(gap)

    def terminal(self, state: State) -> Bool[Array, ""]:
        return ~self.road.safe(state.gap).all() & self.end_on_violation

    def success(self, state: State) -> Bool[Array, ""]:
        """No car is damaged and every gap is safe."""
        return self.road.safe(state.gap).all() & ~state.damaged.any()

    def label(self, state: State) -> Labels:
        road, pairs = self.road, state.pairs
        facts = {
            "gap_safe": road.safe(pairs.gap),
            "crashed": pairs.gap <= road.min_gap,
            "too_far": pairs.gap >= road.max_gap,
            "near_min_gap": road.near_min(pairs.gap),
            "near_max_gap": road.near_max(pairs.gap),
            "closing_fast": pairs.speed > pairs.front_speed,
            "opening_fast": pairs.speed < pairs.front_speed,
            "safe_to_accelerate_if_front_coasts": road.room(pairs),
            "damaged": pairs.damaged,
            "front_damaged": pairs.front_damaged,
            "conservative_follow_ok": ~state.follow_violation,
            "smooth_lead_ok": ~state.lead_violation,
        }

        def each_value(name: str, field: Array, values: Sequence[int]) -> Labels:
            names = agent_labels(self.agents, *(f"{name}_{n}".replace("-", "m") for n in values))
            return {names: field[:, None] == np.array(values, np.int32)[None]}

        widest = self.widest_gap if self.rough_states <= _SMALL_GAME else road.max_gap
        gaps = range(road.min_gap, min(widest, _MAX_NAMED_GAP) + 1)
        return {
            **{agent_labels(self.agents, name): truth for name, truth in facts.items()},
            **each_value("velocity", pairs.speed, road.speeds),
            **each_value("front_velocity", pairs.front_speed, road.speeds),
            **each_value("distance", pairs.gap, gaps),
        }

    def observe(self, state: State, time: Array) -> Float[Array, "agents features"]:
        """The agent's own speed, the speed of the car ahead, and the gap between them."""
        pairs = state.pairs
        return jnp.stack([pairs.speed, pairs.front_speed, pairs.gap], axis=-1).astype(jnp.float32)

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        road = self.road
        return (
            np.array([road.min_speed, road.min_speed, road.min_gap]),
            np.array([road.max_speed, road.max_speed, self.widest_gap]),
        )

    def draw_text(self, state: State) -> str:
        return drawing.draw_text(state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(self.road, state)
