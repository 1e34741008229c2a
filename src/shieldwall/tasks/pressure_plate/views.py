"""One view for each door of Pressure Plate: its holder and the runner.

The view knows whether the holder is on its plate, and the runner's cell in the four rows around
the door. All the cells further up are one zone, and so are all those further down. The adversary
may block any move, open or shut any other door, and end the episode after any step.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shieldwall.game.game import Game, Labels
from shieldwall.logic.syntax import parse
from shieldwall.spec.profile import Profile
from shieldwall.spec.view import View
from shieldwall.tasks.pressure_plate import specification
from shieldwall.tasks.pressure_plate.game import STAY, PressurePlate, State
from shieldwall.tasks.pressure_plate.layout import Cell, Layout

MOVES = ((0, -1), (0, 1), (-1, 0), (1, 0), (0, 0))
FAR_UP, FAR_DOWN = 0, 1

# What each label of the game, for door {i} and the runner {r}, is called in a view.
_LABELS = {
    "goal_achieved": "ended",
    "door_{i}_open": "open",
    "plate_{i}_pressed": "open",
    "agent_{i}_on_plate": "open",
    "agent_{i}_on_plate_{i}": "open",
    "agent_{i}_holds_door_{i}_ok": "holds_ok",
    "{r}_waits_for_door_{i}_ok": "waits_ok",
    "{r}_crossing_door_{i}": "crossing",
    "{r}_before_door_{i}": "before",
    "{r}_waiting_at_door_{i}": "waiting",
    "{r}_in_door_{i}": "inside",
    "{r}_after_door_{i}": "after",
}


class DoorState(NamedTuple):
    door: Array  # It never changes. With it one game, compiled once, serves every door.
    zone: Array  # the runner's
    is_open: Array
    left: Array
    pushed: Array
    crossed: Array
    ended: Array


class _Door(NamedTuple):
    """One door's tables. Each lists what can happen from any cell of a zone."""

    runner: np.ndarray  # [zone, is open, action, outcome]: the next zone
    holder: np.ndarray  # [is open, action, outcome]: whether it is open next
    aims: np.ndarray  # [zone, action]: whether the runner makes for the door
    before: np.ndarray  # [zone], as are the next three
    waiting: np.ndarray
    inside: np.ndarray
    after: np.ndarray
    returns: np.ndarray  # [ended, is open, zone]: whether a way back is certain


def _zone(layout: Layout, door: int, x: Any, y: Any) -> Any:
    """The zone of the cell (x, y), for numbers or JAX arrays."""
    row = y - layout.door_rows[door] + 1
    return (row > 3) * FAR_DOWN + ((row >= 0) & (row <= 3)) * (2 + row * layout.width + x)


def _flood(seeds: set[Cell], free: set[Cell]) -> set[Cell]:
    """`seeds` and the free cells that a walk from them reaches."""
    seen, pending = set(seeds), list(seeds)
    while pending:
        x, y = pending.pop()
        found = {(x + right, y + down) for right, down in MOVES} & free
        pending += found - seen
        seen |= found
    return seen


def _ways_back(layout: Layout, door: int, free: set[Cell], is_open: bool) -> tuple[set[Cell], ...]:
    """The cells with a way back before `door`: given one before the next door, and in any case."""
    shut = {c for i, cells in enumerate(layout.doors) if i != door or not is_open for c in cells}
    before = {cell for cell in free if cell[1] > layout.door_rows[door]}
    walked = _flood(before - shut, free - shut)
    certain = before | {(x + right, y + down) for x, y in walked for right, down in MOVES}
    if door + 1 == len(layout.doors):
        return certain, certain
    row = layout.door_rows[door + 1]
    arrivals = {(x, y + 1) for x, y in free if y == row} & free
    beyond = {cell for cell in free if cell[1] < row} | set(layout.doors[door + 1])
    return (certain | beyond if arrivals <= certain else certain), certain


def _door_tables(layout: Layout, door: int, free: set[Cell]) -> _Door:
    zones, row, cells = 2 + 4 * layout.width, layout.door_rows[door], set(layout.doors[door])
    zone_of = {cell: _zone(layout, door, *cell) for cell in free}
    members: list[list[Cell]] = [[] for _ in range(zones)]
    for cell, zone in zone_of.items():
        members[zone].append(cell)

    def throughout(region: set[Cell]) -> list[bool]:
        return [all(cell in region for cell in own) for own in members]

    # A move may always be blocked, so staying is an outcome, and it fills the spare places.
    runner = np.zeros((zones, 2, len(MOVES), layout.width + 1), np.int32)
    runner += np.arange(zones, dtype=np.int32)[:, None, None, None]
    holder = np.zeros((2, len(MOVES), 2), bool)
    holder[1] = True
    aims = np.zeros((zones, len(MOVES)), bool)
    plate_x, plate_y = layout.plates[door]
    for action, (right, down) in enumerate(MOVES):
        for zone, own in enumerate(members):
            targets = {(x + right, y + down) for x, y in own} & free
            aims[zone, action] = bool(targets & cells)
            for is_open, entered in enumerate((targets - cells, targets)):
                others = sorted({zone_of[cell] for cell in entered} - {zone})
                runner[zone, is_open, action, : len(others)] = others
        if action != STAY:
            holder[0, action, 0] = (plate_x - right, plate_y - down) in free
            holder[1, action, 0] = (plate_x + right, plate_y + down) not in free
    ways = [_ways_back(layout, door, free, is_open) for is_open in (False, True)]
    return _Door(
        runner,
        holder,
        aims,
        before=np.array(throughout({cell for cell in free if cell[1] > row})),
        waiting=np.array(throughout({(x, y + 1) for x, y in cells})),
        inside=np.array(throughout(cells)),
        after=np.array(throughout({cell for cell in free if cell[1] < row})),
        # The next door's conjunct says nothing about the step that ends an episode.
        returns=np.array([[throughout(way[ended]) for way in ways] for ended in (0, 1)]),
    )


class DoorGame(Game[DoorState]):
    """A holder and the runner at one door. An outcome of chance is the adversary's move."""

    agents = ("holder", "runner")
    action_counts = (len(MOVES),) * 2
    action_names = PressurePlate.action_names
    max_steps = 1

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        floor = {(x, y) for x in range(layout.width) for y in range(layout.height)} - layout.walls
        free = _flood(set(layout.starts), floor)
        doors = [_door_tables(layout, door, free) for door in range(len(layout.doors))]
        self.tables = _Door(*map(np.stack, zip(*doors, strict=True)))

    def bounds(self) -> tuple[DoorState, DoorState]:
        doors, zones = self.tables.before.shape
        low, high = (0, 0, *[False] * 5), (doors - 1, zones - 1, *[True] * 5)
        return DoorState._make(map(np.array, low)), DoorState._make(map(np.array, high))

    def starts(self) -> tuple[DoorState, np.ndarray]:
        layout, doors = self.layout, range(len(self.layout.doors))
        starts = [
            (i, _zone(layout, i, *layout.starts[-1]), layout.starts[i] == layout.plates[i])
            + (False,) * 4
            for i in doors
        ]
        return DoorState._make(map(np.array, zip(*starts, strict=True))), np.ones(len(doors))

    def chances(self) -> np.ndarray:
        """Which outcome the holder's move has, which the runner's, and whether it all ends."""
        return np.indices((2, self.layout.width + 1, 2), np.int32).reshape(3, -1).T

    def step(self, state: DoorState, actions: Array, chance: Array) -> tuple[DoorState, Array]:
        tables, door = jax.tree.map(jnp.asarray, self.tables), state.door
        was_open, ended = state.is_open.astype(jnp.int32), chance[2] == 1
        is_open = tables.holder[door, was_open, actions[0], chance[0]]
        zone = tables.runner[door, state.zone, was_open, actions[1], chance[1]]
        left = state.is_open & ~is_open & ~ended
        pushed = tables.aims[door, state.zone, actions[1]] & ~state.is_open
        was_inside = tables.inside[door, state.zone]
        crossed = jnp.where(was_inside, tables.after[door, zone], tables.inside[door, zone])
        return DoorState(door, zone, is_open, left, pushed, crossed, ended), jnp.zeros(2)

    def terminal(self, state: DoorState) -> Array:
        return state.ended

    def label(self, state: DoorState) -> Labels:
        ended, is_open = state.ended.astype(jnp.int32), state.is_open.astype(jnp.int32)
        return {
            "ended": state.ended,
            "open": state.is_open,
            "holds_ok": ~state.left,
            "waits_ok": ~state.pushed,
            "crossing": state.crossed,
            "returns": jnp.asarray(self.tables.returns)[state.door, ended, is_open, state.zone],
            **{
                place: jnp.asarray(getattr(self.tables, place))[state.door, state.zone]
                for place in ("before", "waiting", "inside", "after")
            },
        }

    def observe(self, state: DoorState, time: Array) -> Array:
        return jnp.zeros((2, 0))

    def draw_text(self, state: DoorState) -> str:
        row, x = divmod(int(state.zone) - 2, self.layout.width)
        place = {FAR_UP: "far above it", FAR_DOWN: "far below it"}.get(
            int(state.zone), f"at ({x}, {self.layout.door_rows[state.door] - 1 + row})"
        )
        return f"door {state.door} is {'open' if state.is_open else 'shut'}; the runner is {place}"


def door_views(game: PressurePlate) -> Callable[[str, Profile], list[View]]:
    """The function for `Task.views`."""
    layout, runner = game.layout, game.agents[-1]
    doors = range(len(layout.doors))
    door_game = cache(partial(DoorGame, layout))

    def project(door: int, state: State) -> DoorState:
        zone = _zone(layout, door, state.x[-1], state.y[-1])
        flags = state.left[door], state.pushed[door], state.crossed[door]
        is_open = game.open_doors(state)[door]
        return DoorState(jnp.asarray(door), zone, is_open, *flags, game.terminal(state))

    def views(formula: str, profile: Profile) -> list[View]:
        texts = (formula, *profile.obligations.values())
        named = {label for text in texts for label in parse(text, game.label_names).labels}
        routes = [*specification.return_routes(len(doors)), "true"]
        result, returning = [], False
        for i in doors:
            labels = {true.format(i=i, r=runner): own for true, own in _LABELS.items()}
            # The way back leads through the later doors too, which their own views must keep open.
            way_back = f"{runner}_can_return_before_door_{i}"
            returning |= way_back in named
            view = View(
                f"door_{i}",
                door_game(),
                partial(project, i),
                agents=(game.agents[i], runner),
                labels=labels | ({way_back: "returns"} if returning else {}),
                understates=[way_back] if returning else [],
                assumes=routes[i + 1] if returning else "true",
                fallback={runner: STAY},
            )
            result.append(view)
        return result

    return views
