"""The labels of Connector."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Labels
from shieldwall.tasks.parameters import agent_labels
from shieldwall.tasks.unrolled import contains

if TYPE_CHECKING:
    from shieldwall.tasks.connector.game import Connector, State


def label_connector(game: "Connector", state: "State") -> Labels:
    board, agents = game.board, game.agents
    connected, legal = game.connected(state), game.legal(state)
    others = ~np.eye(len(agents), dtype=bool)
    # [i, j]: the wire of i lies on a cell that j has reserved and still needs.
    in_the_way = (state.wire[:, None] & game.reserved[None] != 0).any(-1)
    in_the_way &= others & ~connected[None]
    on_reserved = [contains(cells, state.head[i]) for i, cells in enumerate(game.reserved)]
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
    labels[agent_labels(agents, "can_noop", "can_up", "can_right", "can_down", "can_left")] = legal
    for i, j in np.argwhere(others):
        labels[f"{agents[i]}_keeps_{agents[j]}_reserved_route_clear_ok"] = ~in_the_way[i, j]
        labels[f"{agents[i]}_respects_{agents[j]}_reservation_ok"] = ~state.trespassed[i, j]
    for name, cell in (("at", state.head), ("target", jnp.array(board.targets))):
        places = (f"{name}_{r}_{c}" for r in range(board.rows) for c in range(board.columns))
        labels[agent_labels(agents, *places)] = cell[:, None] == jnp.arange(board.size)[None]
    return labels
