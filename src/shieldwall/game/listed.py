"""A listed graph as a game, so that compiled code can play it."""

from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.errors import InputError
from shieldwall.game.draw import draw_between, thresholds
from shieldwall.game.game import Game, Labels
from shieldwall.game.joint_graph import EXPANDED, JointGraph
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.comparison import Comparison
from shieldwall.logic.monitor import Monitor

DEFAULT_MAX_STEPS = 100
_ONE_HOT_STATES = 256


class Listing(NamedTuple):
    """A graph whose `states` are their own numbers, and what a simulator needs besides.

    Attributes:
        finished: bool [states, agents].
        success: bool [states].
    """

    graph: JointGraph
    finished: np.ndarray
    success: np.ndarray


class ListedGame(Game[Any]):
    """A game that is played from tables. Its state is one number: an index into the graph.

    An outcome of chance is the position of an edge in its row. Draws follow the graph's float64
    probabilities to 2^-62, apart from a row's rounding error, which its likeliest edge takes.
    `chance_weights` is much coarser, so exact work reads `listed_graph`. Without probabilities
    the outcomes can be listed but not drawn. Play ends at a frontier state, as a failure.
    """

    # The limits that `listing` was made under, once it is made.
    listed_within: Limits | None = None

    def listing(self, limits: Limits = DEFAULT_LIMITS) -> Listing:
        raise NotImplementedError

    def forget_derived(self) -> None:
        for name in ("_x64", "field_bounds", "_bool_fields", "graph", "_tables"):
            vars(self).pop(name, None)

    def listed_graph(
        self, stop: Monitor | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> JointGraph:
        """All that is known, whatever `stop` is: the numbering must not depend on a formula."""
        return self.listing(limits).graph

    @cached_property
    def graph(self) -> JointGraph:
        return self.listing().graph

    @cached_property
    def observations(self) -> np.ndarray:
        """float32 [states, agents or 1, features]. By default, the state's number."""
        return numbering_features(self.graph.state_count)[:, None]

    def bounds(self) -> tuple[Any, Any]:
        return np.int32(0), np.int32(self.graph.state_count - 1)

    def starts(self) -> tuple[Any, np.ndarray]:
        return self.graph.starts, self.graph.start_weights

    def sample_start(self, key: Array) -> Array:
        starts = self.graph.starts
        ends = thresholds(self.graph.start_weights, np.array([0, len(starts)]))
        return jnp.asarray(starts)[draw_between(key, ends, 0, len(starts), len(starts))]

    def chances(self) -> np.ndarray:
        return np.arange(self.chance_count(), dtype=np.int32)

    def chance_count(self) -> int:
        return self._tables.widest

    def chance_weights(self, state: Array, actions: Array) -> Int[Array, " chance"]:
        first, count = self._edges(state, actions)
        weights = jnp.asarray(self._tables.weight).at[first + self.chances()].get(mode="clip")
        return jnp.where(self.chances() < count, weights, 0)

    def sample_chance(self, key: Array, state: Array, actions: Array) -> Array:
        if self._tables.ends is None:
            raise InputError(
                "This model gives successors without probabilities, so it can be certified but "
                "not played. Give it probabilities, or shield the real environment with shield_env."
            )
        first, count = self._edges(state, actions)
        return draw_between(key, self._tables.ends, first, count, self.chance_count())

    def step(self, state: Array, actions: Array, chance: Array) -> tuple[Array, Array]:
        first, count = self._edges(state, actions)
        edge = first + jnp.minimum(chance, count - 1)
        after = jnp.asarray(self._tables.successor)[edge]
        return jnp.where(after < 0, state, after), jnp.asarray(self._tables.reward)[edge]

    def _edges(self, state: Array, actions: Array) -> tuple[Array, Array]:
        """The first edge of a joint action's row, and how many it has."""
        joint: Any = 0
        for agent, count in enumerate(self.action_counts):
            joint = joint * count + actions[agent]
        row = jnp.asarray(self._tables.row)[state, joint]
        edge_start = jnp.asarray(self._tables.edge_start)
        return edge_start[row], edge_start[row + 1] - edge_start[row]

    def label(self, state: Array) -> Labels:
        names = self.graph.label_names
        return {names: jnp.asarray(self.graph.labels)[state]} if names else {}

    @cached_property
    def quantity_names(self) -> tuple[str, ...]:
        return self.graph.quantity_names

    def quantities(self, state: Any) -> dict[Any, Any]:
        """Of a state that is known, not traced: they may be too wide for JAX."""
        return self.graph.quantities_in(int(state))

    def _compared(self, state: Array, comparisons: list[Comparison]) -> Array:
        return jnp.asarray(self.graph.valuation(list(map(str, comparisons))))[state]

    def observe(self, state: Array, time: Array) -> Float[Array, "agents features"]:
        seen = jnp.asarray(self.observations)[state]
        return jnp.broadcast_to(seen, (len(self.agents), seen.shape[-1]))

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.observations.min((0, 1)), self.observations.max((0, 1))
        # Gymnasium warns about a feature whose bounds are equal.
        return low, np.where(high > low, high, low + 1)

    def terminal(self, state: Array) -> Bool[Array, ""]:
        return jnp.asarray(self.graph.kind)[state] != EXPANDED

    def finished(self, state: Array) -> Bool[Array, " agents"]:
        return jnp.asarray(self.listing().finished)[state] | self.terminal(state)

    def success(self, state: Array) -> Bool[Array, ""]:
        return jnp.asarray(self.listing().success)[state]

    def legal(self, state: Array) -> Bool[Array, "agents actions"]:
        return jnp.asarray(self._tables.legal)[state]

    def draw_text(self, state: Any) -> str:
        names = self.graph.names
        return f"state {int(state)}" if names is None else repr(names[int(state)])

    @cached_property
    def _tables(self) -> "_Tables":
        return _tables(self.graph)


def numbering_features(states: int) -> np.ndarray:
    """float32 [states, features] that tell states apart: one-hot for a few, else binary digits."""
    if states <= _ONE_HOT_STATES:
        return np.eye(states, dtype=np.float32)
    digits = np.arange(states)[:, None] >> np.arange((states - 1).bit_length())
    return (digits & 1).astype(np.float32)


class _Tables(NamedTuple):
    """A graph in 32 bits. One more row, whose one edge stays put, takes unavailable actions."""

    row: np.ndarray
    edge_start: np.ndarray
    successor: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    ends: np.ndarray | None
    legal: np.ndarray
    widest: int


def _tables(graph: JointGraph) -> _Tables:
    agents, edges = len(graph.agents), len(graph.successor)
    edge_start = np.append(graph.edge_start, edges + 1)
    sizes = np.diff(edge_start)
    row = np.where(graph.choice < 0, len(sizes) - 1, graph.row_start[:-1, None] + graph.choice)
    reward = np.zeros((edges + 1, agents), np.float32)
    if graph.reward is not None:
        reward[:-1] = graph.reward
    weight, ends = np.ones(edges + 1), None
    if graph.probability is not None:
        probability = np.append(graph.probability, 1.0)
        weight, ends = np.ceil(probability * 2**29), thresholds(probability, edge_start)

    available = (graph.choice >= 0).reshape(-1, *graph.action_counts)
    legal = np.zeros((graph.state_count, agents, max(graph.action_counts)), bool)
    for agent, count in enumerate(graph.action_counts):
        others = tuple(axis + 1 for axis in range(agents) if axis != agent)
        legal[:, agent, :count] = available.any(others)
    (uneven,) = np.nonzero(legal.sum(2).prod(1) != (graph.choice >= 0).sum(1))
    if len(uneven):
        raise InputError(
            f"In state {uneven[0]}, which actions an agent has depends on the others' choices. "
            "A game needs every combination of the agents' own actions."
        )
    legal[graph.kind != EXPANDED, :, 0] = True
    return _Tables(
        row.astype(np.int32),
        edge_start.astype(np.int32),
        np.append(graph.successor, -1).astype(np.int32),
        reward,
        weight.astype(np.int32),
        ends,
        legal,
        int(sizes.max()),
    )
