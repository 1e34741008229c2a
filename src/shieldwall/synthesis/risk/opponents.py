"""The model of an opponent, on the states of a graph."""

from typing import Any

import jax
import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import JointGraph
from shieldwall.game.opponent import action_weights
from shieldwall.game.sampling import in_batches
from shieldwall.infer.learned_opponent import watched_opponent
from shieldwall.infer.opponent_model import WORST_CASE, OpponentModel, true_policy
from shieldwall.spec.roles import Roles
from shieldwall.spec.task import Task
from shieldwall.timing import compiling
from shieldwall.xla import FOR_PLAYING, supported

_BLOCK = 4096


def model_of(
    task: Task, graph: JointGraph, roles: Roles
) -> tuple[OpponentModel, np.ndarray | None]:
    """Also the opponent's weights in every state, if any: int32 [states, others, actions]."""
    game, opponent = task.game, roles.opponent
    if opponent is None:
        return WORST_CASE, None
    places = [game.agent_index(agent) for agent in roles.others]

    def weights(vector: Any) -> Any:
        return action_weights(game, opponent, game.unflatten(vector), places)

    size, states = min(graph.state_count, _BLOCK), graph.states.astype(np.int32)
    with compiling():
        compiled = jax.jit(jax.vmap(weights)).lower(states[:size]).compile(supported(FOR_PLAYING))
    table = in_batches(compiled, size, states)
    bad = (table < 0).any(axis=(1, 2)) | (table.sum(axis=2, dtype=np.int64) >= 2**31).any(axis=1)
    if bad.any():
        raise InputError(
            f"In the state {graph.states[bad][0].tolist()}, the opponent {opponent.name!r} has the "
            f"weights {table[bad][0].tolist()}. None may be negative, and their sum must be below "
            "2^31."
        )
    own = [table[:, i, : game.action_counts[place]] for i, place in enumerate(places)]
    truth = true_policy(opponent.name, roles.others, own)
    return watched_opponent(graph, truth, roles.watching) if roles.watching else truth, table
