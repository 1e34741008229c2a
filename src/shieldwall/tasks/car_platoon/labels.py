"""The labels of the car platoon."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array

from shieldwall.game.game import Labels
from shieldwall.tasks.parameters import agent_labels

if TYPE_CHECKING:
    from shieldwall.tasks.car_platoon.game import CarPlatoon, State

# Every label is a column of the graph, so only a small game names the gaps past `max_gap`, and
# none names those past the default instance's widest.
_SMALL_GAME, _MAX_NAMED_GAP = 20_000, 620


def label_platoon(game: "CarPlatoon", state: "State") -> Labels:
    road, pairs = game.road, state.pairs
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
        names = agent_labels(game.agents, *(f"{name}_{n}".replace("-", "m") for n in values))
        return {names: field[:, None] == np.array(values, np.int32)[None]}

    widest = game.widest_gap if game.rough_states <= _SMALL_GAME else road.max_gap
    gaps = range(road.min_gap, min(widest, _MAX_NAMED_GAP) + 1)
    return {
        **{agent_labels(game.agents, name): truth for name, truth in facts.items()},
        **each_value("velocity", pairs.speed, road.speeds),
        **each_value("front_velocity", pairs.front_speed, road.speeds),
        **each_value("distance", pairs.gap, gaps),
    }
