"""The rules of the warehouse."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, Labels
from shieldwall.tasks.parameters import MAX_STEPS, agent_labels, agent_names, one_of, within
from shieldwall.tasks.unrolled import any_of, cell_set, contains, nth_member, toggled
from shieldwall.tasks.warehouse import drawing
from shieldwall.tasks.warehouse.floor import DOWN, RIGHT, Floor, ahead
from shieldwall.tasks.warehouse.state import State

WAIT, FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE = range(5)


class Draw(NamedTuple):
    """What chance decides after a delivery.

    If both goals hold a shelf, a delivery at the first may bring a request for the shelf on the
    second, which is then delivered at once.
    """

    shelf: Int[Array, ""]  # the request that remains: those off the goals count first
    chained: Bool[Array, ""]  # whether that second delivery happens, where it can


@dataclass(eq=False)
class Warehouse(Game[State]):
    """Of several robots that head for one cell, the one with the lowest index gets it."""

    action_names = ("wait", "forward", "left", "right", "load")

    floor: Floor
    robots: int
    sensor_range: int
    reward: str
    quota: int | None
    max_inactive_steps: int | None
    max_steps: int

    def __post_init__(self) -> None:
        self.agents = agent_names(within("robots", self.robots, 2, min(8, 2 + self.floor.width)))
        self.action_counts = (5,) * self.robots
        within("sensor_range", self.sensor_range, 0, 5)
        one_of("reward", self.reward, ("individual", "shared", "two_stage"))
        within("max_steps", self.max_steps, 1, MAX_STEPS)
        for name in ("quota", "max_inactive_steps"):
            if (limit := getattr(self, name)) is not None:
                within(name, limit, 1, MAX_STEPS)

    def bounds(self) -> tuple[State, State]:
        floor, robots = self.floor, len(self.agents)
        flags = np.ones(robots, bool)
        high = State._make(
            [
                *(np.full(robots, n, np.int32) for n in (floor.width - 1, floor.height - 1, RIGHT)),
                flags,
                floor.rack_set,
                np.int32(floor.width * floor.height - 1),
                flags,
                flags if self.reward == "two_stage" else None,
                *(n and np.int32(n) for n in (self.quota, self.max_inactive_steps)),
            ]
        )
        return jax.tree.map(np.zeros_like, high), high

    def starts(self) -> tuple[State, np.ndarray]:
        """Robot 1 queues behind robot 0 with the requested shelf. Any others are in the top row."""
        floor, start = self.floor, self.bounds()[0]
        y, x = divmod(floor.goals[0], floor.width)
        start.x[:], start.y[:2] = (x, x, *range(len(self.agents) - 2)), (y - 1, y - 2)
        start.direction[:], start.loaded[1] = DOWN, True
        start.standing[:] = cell_set(floor.racks[1:], floor.racks[-1] + 1)
        start.request[...] = floor.cell(x, y - 2)
        return jax.tree.map(lambda leaf: leaf[None], start), np.ones(1)

    def _cells(self, state: State) -> list[Array]:
        return [self.floor.cell(state.x[i], state.y[i]) for i in range(len(self.agents))]

    def _carrying(self, state: State) -> list[Array]:
        """Who carries the requested shelf."""
        cells = self._cells(state)
        return [state.loaded[i] & (cell == state.request) for i, cell in enumerate(cells)]

    def _blocking(self, state: State) -> list[Array]:
        """Who is on the cell that the carrier of the requested shelf faces."""
        robots, carrying = range(len(self.agents)), self._carrying(state)
        faced = [ahead(state.x[j], state.y[j], state.direction[j]) for j in robots]
        return [
            any_of(
                carrying[j] & (x == state.x[i]) & (y == state.y[i])
                for j, (x, y) in enumerate(faced)
                if j != i
            )
            for i in robots
        ]

    def _moves(self, state: State, actions: Array) -> list[Array]:
        """Who gets to drive forward."""
        robots, here = range(len(self.agents)), self._cells(state)
        target = []
        for i in robots:
            x, y = ahead(state.x[i], state.y[i], state.direction[i])
            cell = self.floor.cell(x, y)
            free = self.floor.inside(x, y) & ~(state.loaded[i] & contains(state.standing, cell))
            target.append(jnp.where((actions[i] == FORWARD) & free, cell, here[i]))
        stays = [
            any_of((target[i] == here[j]) & (target[j] == here[i]) for j in robots)
            | any_of(target[j] == target[i] for j in robots[:i])
            for i in robots
        ]
        # Whoever stays holds up those behind it, one more on each pass.
        for _ in robots[1:]:
            stays = [
                stays[i] | any_of(stays[j] & (target[i] == here[j]) for j in robots if j != i)
                for i in robots
            ]
        return [~stay for stay in stays]

    def _drive(self, state: State, actions: Array) -> State:
        """The state once the robots have acted, before any delivery, with tuples for vectors."""
        floor, here, standing = self.floor, self._cells(state), list(state.standing)
        carrying, blocking, request = self._carrying(state), self._blocking(state), state.request
        robots = []
        for i, moves in enumerate(self._moves(state, actions)):
            x, y, direction, loaded = state.x[i], state.y[i], state.direction[i], state.loaded[i]
            obliged = blocking[i] & ~loaded & floor.in_queue(x, y) & (y < floor.height - 1)
            x, y = ahead(x, y, jnp.where(moves, direction, -1))
            request = jnp.where(carrying[i], floor.cell(x, y), request)
            # Left turns go up, left, down, right; a right turn ends opposite a left one.
            turns = (actions[i] == TURN_LEFT) | (actions[i] == TURN_RIGHT)
            turned = direction ^ 2 ^ (direction >> 1) ^ (actions[i] == TURN_RIGHT)
            toggles = (actions[i] == TOGGLE) & contains(floor.rack_set, here[i])
            toggles &= loaded | contains(state.standing, here[i])
            standing = toggled(standing, here[i], toggles)
            direction = jnp.where(turns, turned, direction)
            robots.append((x, y, direction, loaded ^ toggles, obliged & ~moves))
        *vectors, lingered = zip(*robots, strict=True)
        return State._make([*vectors, standing, request, lingered, None, None, None])

    def _on_goals(self, state: State) -> list[list[Array]]:
        """[goal][robot]: whether the robot is there with a shelf."""
        cells = self._cells(state)
        return [
            [state.loaded[i] & (cell == goal) for i, cell in enumerate(cells)]
            for goal in self.floor.goals
        ]

    def chances(self) -> Draw:
        others = len(self.floor.racks) - 1
        number = np.arange(2 * others - 1, dtype=np.int32)
        return Draw._make([number % others, number < others])

    def chance_weights(self, state: State, actions: Array) -> Int[Array, " chance"]:
        moved, (first, second) = self._drive(state, actions), self.floor.goals
        delivers = (moved.request == first) | (moved.request == second)
        can_chain = (moved.request == first) & any_of(self._on_goals(moved)[1])
        # A chain takes two draws among the other shelves, so each of its ends is that much rarer.
        others, draws = len(self.floor.racks) - 1, self.chances()
        return jnp.where(draws.chained, delivers | (draws.shelf == 0), can_chain * others)

    def _next_request(self, state: State, rank: Array, last_goal: Array) -> Array:
        """The cell of a shelf other than the one just delivered at `last_goal`."""
        first, second = self.floor.goals
        count = sum(jax.lax.population_count(word) for word in state.standing)
        cell = jnp.where(
            rank < count, nth_member(list(state.standing), rank), first + second - last_goal
        )
        for i, here in enumerate(self._cells(state)):
            under_way = state.loaded[i] & (here != first) & (here != second)
            cell, count = jnp.where(under_way & (rank == count), here, cell), count + under_way
        return cell

    def step(
        self, state: State, actions: Int[Array, " robots"], chance: Draw
    ) -> tuple[State, Float[Array, " robots"]]:
        moved, (first, second) = self._drive(state, actions), self.floor.goals
        on_first, on_second = self._on_goals(moved)
        at_first = moved.request == first
        at_second = (moved.request == second) | (at_first & any_of(on_second) & chance.chained)
        request = self._next_request(moved, chance.shelf, jnp.where(at_second, second, first))
        request = jnp.where(at_first | at_second, request, moved.request)
        after = State._make(map(_stacked, moved._replace(request=request)))

        robots, count = range(len(self.agents)), at_first.astype(jnp.int32) + at_second
        delivered = [on_first[i] & at_first | on_second[i] & at_second for i in robots]
        rewards = [count] * len(robots) if self.reward == "shared" else delivered
        if state.returning is not None:
            returning, loaded = state.returning, moved.loaded
            rewards = [(delivered[i] | returning[i] & ~loaded[i]) / 2 for i in robots]
            returning = jnp.stack([delivered[i] | returning[i] & loaded[i] for i in robots])
            after = after._replace(returning=returning)
        if state.deliveries is not None:
            after = after._replace(deliveries=jnp.clip(state.deliveries + count, max=self.quota))
        if state.inactive is not None:
            after = after._replace(inactive=jnp.where(count > 0, 0, state.inactive + 1))
        return after, jnp.stack([reward.astype(jnp.float32) for reward in rewards])

    def terminal(self, state: State) -> Bool[Array, ""]:
        counters = (state.deliveries, self.quota), (state.inactive, self.max_inactive_steps)
        return any_of(count == limit for count, limit in counters if limit is not None)

    def success(self, state: State) -> Bool[Array, ""]:
        """The quota is met. Without one: work goes on, and no robot holds up the carrier."""
        if state.deliveries is not None:
            return jnp.asarray(state.deliveries == self.quota)
        return ~self.terminal(state) & ~any_of(self._blocking(state))

    def label(self, state: State) -> Labels:
        in_queue = self.floor.in_queue(state.x, state.y)
        facts = {
            "queue_yield_ok": ~state.lingered,
            "at_goal": in_queue & (state.y == self.floor.height - 1),
            "in_queue_zone": in_queue,
            "loaded": state.loaded,
            "carrying_requested": jnp.stack(self._carrying(state)),
            "blocking_requested_carrier": jnp.stack(self._blocking(state)),
        }
        return {agent_labels(self.agents, name): truth for name, truth in facts.items()}

    def observe(self, state: State, time: Array) -> Float[Array, "robots features"]:
        """x, y, loaded, direction (one-hot) and on a highway; then seven numbers a nearby cell.

        These are a robot's presence, its direction (up if there is none), a shelf's presence, and
        whether that is requested.
        """
        floor, reach, cells = self.floor, self.sensor_range, self._cells(state)
        down, across = np.indices((2 * reach + 1,) * 2, np.int32).reshape(2, 1, -1) - reach
        x, y = state.x[:, None] + across, state.y[:, None] + down
        seen = jnp.where(floor.inside(x, y), floor.cell(x, y), -1)
        robot = [seen == cell for cell in cells]
        facing = sum(there * state.direction[i] for i, there in enumerate(robot))
        carried = any_of(there & state.loaded[i] for i, there in enumerate(robot))
        near = [
            any_of(robot),
            *(facing == direction for direction in range(4)),
            carried | contains(state.standing, seen),
            seen == state.request,
        ]
        own = [
            *(state.x, state.y, state.loaded),
            *(state.direction == direction for direction in range(4)),
            ~contains(floor.rack_set, jnp.stack(cells)),
        ]

        def columns(parts: list[Any]) -> Array:
            stacked = jnp.stack([part.astype(jnp.float32) for part in parts], axis=-1)
            return stacked.reshape(len(cells), -1)

        return jnp.concatenate([columns(own), columns(near)], axis=-1)

    def observation_bounds(self) -> tuple[float, np.ndarray]:
        flags = np.ones(6 + 7 * (2 * self.sensor_range + 1) ** 2)
        return 0.0, np.append([self.floor.width - 1, self.floor.height - 1], flags)

    def draw_text(self, state: State) -> str:
        return drawing.draw_text(self.floor, state)

    def draw_image(self, state: State) -> np.ndarray:
        return drawing.draw_image(self.floor, state)


def _stacked(field: Any) -> Any:
    return jnp.stack(field) if isinstance(field, tuple | list) else field
