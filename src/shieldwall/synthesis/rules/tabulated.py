"""A user's mask function on a game that can be listed, where play under it is followed exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, LimitError, users_code
from shieldwall.game.game import Game
from shieldwall.game.padding import listed_observations
from shieldwall.game.sampling import in_batches
from shieldwall.graph.trace import Counterexample, counterexample
from shieldwall.solve.product import REJECTED, spans
from shieldwall.synthesis.explicit.masks import sides
from shieldwall.synthesis.explicit.product import Path
from shieldwall.synthesis.own.pomdp import numbered
from shieldwall.synthesis.own.search import Found
from shieldwall.synthesis.own.synthesis import OwnSynthesis
from shieldwall.timing import compiling

_BATCH, _MAX_CALLS = 1024, 5_000_000


class MaskFunction:
    """`function(observation, agent)` on many observations: compiled if JAX can trace it."""

    def __init__(self, function: Callable[..., Any], game: Game[Any]) -> None:
        self._function, self._game, self._calls = function, game, 0
        self._compiled: dict[int, Any] = {}

    def call(self, seen: np.ndarray, agent: int) -> np.ndarray:
        self._calls += 1
        if self._calls > _MAX_CALLS:
            raise LimitError(f"The mask function would be called over {_MAX_CALLS:,} times.")
        name, counts = self._game.agents[agent], self._game.action_counts
        with users_code(f"Calling the mask function for {name}"):
            mask = np.asarray(self._function(seen.copy(), agent))
        fits = mask.shape in ((counts[agent],), (max(counts),)) and mask.dtype.kind in "biuf"
        if not fits or ((mask != 0) & (mask != 1)).any():
            raise InputError(
                f"The mask function gave {mask.tolist()!r:.80} for {name}. It must give True or "
                f"False for each of that agent's {counts[agent]} actions."
            )
        return mask[: counts[agent]] != 0

    def __call__(self, seen: np.ndarray, agent: int) -> np.ndarray:
        """bool [observations, the agent's actions]."""
        _, first, kinds = np.unique(numbered(seen.view(np.int32)), True, True)
        if agent not in self._compiled:
            self.call(seen[0], agent)
            self._compiled[agent] = self._traced(seen.shape[1], agent)
        if (compiled := self._compiled[agent]) is None:
            return np.array([self.call(row, agent) for row in seen[first]])[kinds]
        masks = in_batches(compiled, _BATCH, seen[first])
        return masks[kinds, : self._game.action_counts[agent]] != 0

    def _traced(self, width: int, agent: int) -> Any:
        # A listed game is Python, and so its functions take numpy's arithmetic for granted.
        if listed_observations(self._game) is not None:
            return None
        batched = jax.jit(jax.vmap(lambda seen: jnp.asarray(self._function(seen, agent))))
        try:
            with compiling():
                return batched.lower(np.zeros((_BATCH, width), np.float32)).compile()
        except Exception:
            # It ran on numbers, so it is plain Python.
            return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Tabulated(OwnSynthesis):
    """A table of what `masks` gives for every observation that play under it can meet."""

    masks: MaskFunction

    @cached_property
    def _observe(self) -> Callable[..., np.ndarray]:
        game = self.task.game
        if (table := listed_observations(game)) is not None:
            shape = len(game.agents), table.shape[2]
            return lambda rows, time: np.broadcast_to(table[rows[:, 0]], (len(rows), *shape))

        def observe(vector: Any, time: Any) -> Any:
            return jnp.asarray(game.observe(game.unflatten(vector), time), jnp.float32)

        return jax.jit(jax.vmap(observe, (0, None)))

    def _seen(self, nodes: np.ndarray, time: int) -> np.ndarray:
        states = self.product.graph.states[self.product.state[nodes]].astype(np.int32)
        with users_code("Observing the game's states"):
            return in_batches(lambda rows: self._observe(rows, np.int32(time)), _BATCH, states)

    def _masks_at(self, nodes: np.ndarray) -> np.ndarray:
        """bool [nodes, agents, actions]. An agent that has finished is not asked."""
        game, graph = self.task.game, self.product.graph
        masks = sides(self.product.available[nodes], graph.action_counts)
        seen = self._seen(nodes, 0)
        states = graph.states[self.product.state[nodes]].astype(np.int32)
        acting = ~in_batches(self._finished, _BATCH, states)
        for agent, count in enumerate(game.action_counts):
            if (rows := acting[:, agent]).any():
                masks[rows, agent, :count] &= self.masks(seen[rows, agent], agent)
        return masks

    @cached_property
    def _finished(self) -> Callable[..., Any]:
        game = self.task.game
        return jax.jit(jax.vmap(lambda vector: game.finished(game.unflatten(vector))))

    @cached_property
    def _answer(self) -> Found | Counterexample:
        product, graph, rows = self.product, self.product.graph, self.product.rows
        masks = np.zeros((len(product), len(graph.agents), max(graph.action_counts)), bool)
        parents = np.full((len(product), 2), -1)
        violated = f"{self.formula.formula} is violated"
        for start in graph.starts[product.starts == REJECTED][:1]:
            return self._refusal(violated, parents, REJECTED, [(-1, int(start))])
        reached, layer = np.zeros(len(product), bool), np.unique(product.starts)
        while len(layer):
            reached[layer] = True
            for node in layer[product.frontier[layer]][:1]:
                return self._refusal("the state is one that was not explored", parents, node, [])
            if not len(layer := layer[~product.terminal[layer]]):
                break
            masks[layer] = own = self._masks_at(layer)
            for k, agent in np.argwhere(~own.any(axis=2))[:1]:
                cause = f"the masks leave {graph.agents[agent]} no legal action"
                return self._refusal(cause, parents, layer[k], [])
            taken = product.available[layer]
            for agent, actions in enumerate(graph.joint_actions.T):
                taken &= own[:, agent][:, actions]
            source, joint = np.nonzero(taken)
            source = layer[source]
            owner, edges = spans(rows.edge_start, product.row(source, joint))
            targets = rows.target[edges]
            for k in owner[targets == REJECTED][:1]:
                state = dict(product.outcomes(source[k], joint[k]))[REJECTED]
                return self._refusal(violated, parents, source[k], [(int(joint[k]), state)])
            layer, first = np.unique(targets, return_index=True)
            layer, first = layer[~reached[layer]], owner[first[~reached[layer]]]
            parents[layer] = np.column_stack([source[first], joint[first]])
        return self._tabulated(np.flatnonzero(reached & ~product.terminal), masks)

    def _refusal(self, what: str, parents: np.ndarray, node: int, path: Path) -> Counterexample:
        while node >= 0:
            path.insert(0, (int(parents[node, 1]), int(self.product.state[node])))
            node = parents[node, 0]
        cause = f"At step {len(path) - 1} of a run under the masks, {what}."
        return counterexample(cause, self.task.game, self.product.graph, path, self.formula.labels)

    def _tabulated(self, nodes: np.ndarray, masks: np.ndarray) -> Found:
        """A table tells fewer observations apart than the function may, so that is checked."""
        pomdp, game = self.pomdp, self.task.game
        views, table = pomdp.view[self.place[nodes]], np.zeros_like(pomdp.legal)
        table[views] = masks[nodes]
        steady = (table[views] == masks[nodes]).all()
        if any(len(sensor.features) < sensor.width for sensor in self.sensors):
            steady &= listed_observations(game) is not None or self._timeless(nodes)
        if not steady:
            raise InputError(
                "The masks depend on the time, on a feature that is not finite, on differences of "
                "a few millionths, or on more than the observation. A saved shield reads none of "
                "these. Keep a clock in the state if they need one."
            )
        return Found(pomdp=pomdp, masks=table, best_return=pomdp.best_return(table), maximal=False)

    def _timeless(self, nodes: np.ndarray) -> bool:
        """Whether each observation gets the same mask at every time."""
        seen = self._seen(nodes, 0)
        for agent in range(len(self.task.game.agents)):
            first = np.unique(numbered(seen[:, agent].view(np.int32)), return_index=True)[1]
            masks = self.masks(seen[first, agent], agent)
            for time in range(1, self.task.game.max_steps):
                if (self.masks(self._seen(nodes[first], time)[:, agent], agent) != masks).any():
                    return False
        return True
