"""A monitor that runs inside compiled code."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from shieldwall.game.game import Game
from shieldwall.logic.monitor import REJECT, Monitor

# Up to this many entries, one look-up in a table of all valuations beats walking the diagram.
_TABLE_ENTRIES = 2**14


def watch(game: Game[Any], monitor: Monitor, before: Any, state: Any) -> Int[Array, ""]:
    """The monitor's state after it reads the true labels of `state`. `REJECT` is for good."""
    if monitor.initial == REJECT:
        return jnp.int32(REJECT)
    truth, count = game.valuation(state, monitor.labels), len(monitor.labels)
    live = jnp.maximum(before, 0)
    if monitor.states << count <= _TABLE_ENTRIES:
        bits = 1 << np.arange(count, dtype=np.int32)
        table = monitor.table(np.arange(1 << count)[:, None] & bits > 0)
        after = jnp.asarray(table)[live, jnp.sum(truth * bits)]
    else:
        test, low, high = map(jnp.asarray, (monitor.test, monitor.low, monitor.high))

        def descend(_: Any, node: Array) -> Array:
            return jnp.where(node < 0, node, jnp.where(truth[test[node]], high[node], low[node]))

        leaf = jnp.asarray(monitor.roots)[live]
        if monitor.depth:
            leaf = jax.lax.fori_loop(0, monitor.depth, descend, leaf)
        after = -leaf - 2
    return jnp.where(before == REJECT, REJECT, after)
