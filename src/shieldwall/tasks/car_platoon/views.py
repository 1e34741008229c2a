"""One view for each gap of the platoon: a car and the one ahead, which may do anything."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shieldwall.game.game import Game, Labels
from shieldwall.spec.profile import Profile
from shieldwall.spec.view import View
from shieldwall.tasks.car_platoon.game import CarPlatoon, State


class PairGame(Game[State]):
    """A platoon of two, in which a crash at a neighbouring gap may also stop either car.

    To assume that away for the step being made would be circular: each neighbour would assume the
    same of this gap. So the view foresees that step, with its gap still exact, and ends there.
    """

    agents = ("agent_0",)
    action_counts = (3,)
    action_names = CarPlatoon.action_names
    max_steps = 1

    def __init__(self, platoon: CarPlatoon) -> None:
        self.pair = CarPlatoon(platoon.road, cars=2, start_gap=platoon.start_gap, max_steps=1)

    def bounds(self) -> tuple[State, State]:
        return self.pair.bounds()

    def starts(self) -> tuple[State, np.ndarray]:
        return self.pair.starts()

    def chances(self) -> np.ndarray:
        """The action of the car ahead, and for each of the two whether another crash stops it."""
        return np.indices((3, 2, 2), np.int32).reshape(3, -1).T

    def step(self, state: State, actions: Array, chance: Array) -> tuple[State, Array]:
        after, rewards = self.pair.step(state, actions, chance[0])
        damaged = after.damaged | (chance[1:] == 1)
        return after._replace(speed=after.speed * ~damaged, damaged=damaged), rewards

    def terminal(self, state: State) -> Array:
        return state.damaged.any() | ~self.pair.road.safe(state.gap[0])

    def label(self, state: State) -> Labels:
        return self.pair.label(state)

    def observe(self, state: State, time: Array) -> Array:
        return self.pair.observe(state, time)

    def draw_text(self, state: Any) -> str:
        return self.pair.draw_text(state)


def _project(gap: int, state: State) -> State:
    cars, own = slice(gap, gap + 2), slice(gap, gap + 1)
    # Whether a car led smoothly depends on the gap behind it, so the view leaves that out.
    unknown = jnp.zeros(1, bool)
    return State(
        state.speed[cars], state.gap[own], state.damaged[cars], state.follow_violation[own], unknown
    )


def gap_views(game: CarPlatoon) -> Callable[[str, Profile], list[View]]:
    """The function for `Task.views`. The views are the same for every formula and profile."""

    @cache
    def views() -> list[View]:
        pair, result = PairGame(game), []
        exact = set(game.label_names) - {"agent_0_smooth_lead_ok"}
        known = [name for name in pair.label_names if name in exact]
        for gap, agent in enumerate(game.agents):
            near = game.agents[max(gap - 1, 0) : gap + 2]
            intact = [f"{car}_gap_safe" if car == agent else f"!{car}_crashed" for car in near]
            view = View(
                f"gap_{gap}",
                pair,
                partial(_project, gap),
                agents=(agent,),
                labels={agent + name.removeprefix("agent_0"): name for name in known},
                assumes_earlier=f"G({' & '.join(intact)})",
            )
            result.append(view)
        return result

    return lambda formula, profile: views()
