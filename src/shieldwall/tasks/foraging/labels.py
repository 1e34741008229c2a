"""The labels of level-based foraging."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Labels
from shieldwall.tasks.parameters import agent_labels

if TYPE_CHECKING:
    from shieldwall.tasks.foraging.game import Foraging, State


def label_foraging(game: "Foraging", state: "State") -> Labels:
    field = game.field
    places = [f"at_{row}_{column}" for row in range(field.rows) for column in range(field.columns)]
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
        **{agent_labels(game.agents, name): truth for name, truth in facts.items()},
        tuple(f"food_level_{level}" for level in levels): state.food_level == levels,
        tuple(f"food_{place}" for place in places): (
            state.food_row * field.columns + state.food_column == cells
        ),
        agent_labels(game.agents, *places): (
            (state.row * field.columns + state.column)[:, None] == cells[None]
        ),
    }
