"""Any shield's own stepping rule, run on the game without a graph: exhaustively, or by play."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import users_code
from shieldwall.game.game import Game, flatten
from shieldwall.game.joint_graph import EXPANDED, TERMINAL, JointGraph
from shieldwall.game.listed import ListedGame
from shieldwall.game.sampling import in_batches, weighted_starts
from shieldwall.play.shield import Shield
from shieldwall.runtime.layout import Unshielded
from shieldwall.runtime.view_tables import SavedViews
from shieldwall.solve.distinct import numbered_on
from shieldwall.timing import compiling
from shieldwall.xla import tuned

BATCH = 512
_QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
# In place of the number of an outcome of chance.
DRAWN, START = -1, -2


class Nodes(NamedTuple):
    """Situations of a game under a shield."""

    rows: np.ndarray  # int32 [nodes, the state's fields and then the shield's memory]
    masks: np.ndarray  # bool [nodes, agents, actions]
    truth: np.ndarray  # bool [nodes, labels]
    terminal: np.ndarray
    success: np.ndarray
    failed: np.ndarray

    def at(self, index: Any) -> "Nodes":
        return Nodes(*(field[index] for field in self))


def joined(parts: Sequence[Nodes]) -> Nodes:
    return Nodes(*map(np.concatenate, zip(*parts, strict=True)))


class Walker:
    """Steps many nodes at once, with one compiled function. `truth` is that of the `labels`."""

    def __init__(self, shield: Shield, labels: Sequence[str]) -> None:
        self.game, self._shield, self._labels = shield.game, shield, tuple(labels)
        self._starts, self.start_weights = weighted_starts(self.game)
        self.fields = self._starts.shape[1]
        with compiling(), users_code("Tracing the game's rules"):
            state = self.game.unflatten(self._starts[0])
            self._memory = jax.eval_shape(lambda: shield.start(jax.tree.map(jnp.asarray, state)))
        self._width = self.fields + sum(leaf.size for leaf in jax.tree.leaves(self._memory))
        self._run = tuned(_QUICK_TO_COMPILE, eqx.filter_jit)(self._every)

    @property
    def exact(self) -> bool:
        """Whether a row holds the whole memory."""
        return all(leaf.dtype.kind in "bi" for leaf in jax.tree.leaves(self._memory))

    def starts(self, chosen: np.ndarray) -> Nodes:
        rows = np.pad(self._starts[chosen], ((0, 0), (0, self._width - self.fields)))
        idle = np.zeros((len(rows), len(self.game.agents)), np.int32)
        return self.step(rows, idle, np.full(len(rows), START))[0]

    def step(
        self, rows: np.ndarray, actions: np.ndarray, outcomes: np.ndarray, seed: int = 0
    ) -> tuple[Nodes, np.ndarray]:
        """Where each step leads, and the weight of its outcome if that is given by number."""
        given = [each.astype(np.int32) for each in (rows, actions, outcomes)]
        with compiling(), users_code("Tracing the game's rules"):
            run = partial(self._run, self._shield, np.array(seed, np.uint32))
            *facts, weights = in_batches(run, BATCH, *given)
        return Nodes(*facts), weights

    def _every(self, shield: Shield, seed: Any, *steps: Any) -> Any:
        keys = jax.random.split(jax.random.key(seed), BATCH)
        return jax.vmap(lambda *step: self._one(shield, *step))(keys, *steps)

    def _one(self, shield: Shield, key: Any, row: Any, actions: Any, outcome: Any) -> Any:
        game, (leaves, structure) = self.game, jax.tree.flatten(self._memory)
        ends = self.fields + np.cumsum([0, *(leaf.size for leaf in leaves)])
        vector, *parts, _ = jnp.split(row, ends)
        pairs = zip(parts, leaves, strict=True)
        memory = jax.tree.unflatten(
            structure, [x.reshape(y.shape).astype(y.dtype) for x, y in pairs]
        )
        before, number = game.unflatten(vector), jnp.maximum(outcome, 0)
        chance = jax.tree.map(
            lambda drawn, listed: jnp.where(outcome == DRAWN, drawn, jnp.asarray(listed)[number]),
            game.sample_chance(key, before, actions),
            game.chances(),
        )
        vector = jnp.where(outcome == START, vector, flatten(game.step(before, actions, chance)[0]))
        state = game.unflatten(vector)
        memory = jax.tree.map(
            lambda first, later: jnp.where(outcome == START, first, later),
            shield.start(state),
            shield.advance(memory, actions, state),
        )
        kept = [jnp.ravel(leaf).astype(jnp.int32) for leaf in jax.tree.leaves(memory)]
        return (
            jnp.concatenate([vector, *kept]),
            shield.allowed(memory, state),
            game.valuation(state, self._labels),
            game.terminal(state),
            game.success(state),
            shield.failed(memory),
            game.chance_weights(before, actions)[number],
        )

    def closure(
        self, roots: Nodes, weights: np.ndarray, steps: int, *, until_success: bool = False
    ) -> tuple[JointGraph, Nodes] | None:
        """All that the masks let happen from `roots`, as a graph with one state for each node.

        None if that takes more than so many `steps`, or the shield fails, or, if so asked, as soon
        as a success is met. The graph does not say which joint action takes which row.
        """
        numbers: dict[bytes, int] = {}
        starts, fresh = _numbered(roots, numbers)
        layers, choices, sizes, targets, shares = [fresh], [], [], [], []
        chances = self.game.chance_count()
        while len(fresh.rows):
            if fresh.failed.any() or (until_success and fresh.success.any()):
                return None
            sides = fresh.masks.sum(axis=2)
            counts = np.where(fresh.terminal, 0, sides.prod(axis=1, dtype=np.float64))
            if (steps := steps - math.ceil(min(counts.sum() * chances, steps + 1))) < 0:
                return None
            choices.append(counts.astype(np.int64))
            if not counts.any():
                break
            owner, actions = _combinations(fresh.masks, choices[-1])
            outcomes = np.tile(np.arange(chances), len(owner))
            after, weight = self.step(
                fresh.rows[owner.repeat(chances)], actions.repeat(chances, axis=0), outcomes
            )
            weight = weight.reshape(-1, chances).astype(np.float64)
            possible = weight > 0
            found, fresh = _numbered(after.at(possible.ravel()), numbers)
            layers.append(fresh)
            targets.append(found)
            sizes.append(possible.sum(axis=1))
            shares.append((weight / weight.sum(axis=1, keepdims=True))[possible])
        game, nodes = self.game, joined(layers)
        known = not isinstance(game, ListedGame) or game.graph.probability is not None
        graph = JointGraph(
            agents=game.agents,
            action_counts=game.action_counts,
            label_names=self._labels,
            states=nodes.rows[:, : self.fields],
            kind=np.where(nodes.terminal, TERMINAL, EXPANDED).astype(np.int8),
            labels=nodes.truth,
            starts=starts,
            start_weights=weights,
            choice=np.zeros((len(nodes.rows), 0), np.int32),
            row_start=np.cumsum(np.concatenate([[0], *choices])),
            edge_start=np.cumsum(np.concatenate([[0], *sizes])),
            successor=np.concatenate([starts[:0], *targets]),
            probability=np.concatenate([[], *shares]) if known else None,
            max_steps=game.max_steps,
        )
        return graph, nodes


class ViewWalker(Walker):
    """Views step many nodes at once under numpy, which is quicker than to compile them."""

    def __init__(self, game: Game[Any], views: SavedViews, labels: Sequence[str]) -> None:
        super().__init__(Shield(game, Unshielded(action_counts=views.action_counts)), labels)
        self._views = views

    def step(
        self, rows: np.ndarray, actions: np.ndarray, outcomes: np.ndarray, seed: int = 0
    ) -> tuple[Nodes, np.ndarray]:
        after, weights = super().step(rows[:, : self.fields], actions, outcomes, seed)
        if outcomes[0] == START:
            memory = self._views.start(after.rows)
        else:
            memory = self._views.advance(rows[:, self.fields :], actions, after.rows)
        masks = after.masks & self._views.masks(memory)
        failed = (memory < 0).any(axis=1) | ~(masks.any(axis=2).all(axis=1) | after.terminal)
        rows = np.hstack([after.rows, memory], dtype=np.int32)
        return after._replace(rows=rows, masks=masks, failed=failed), weights


def _numbered(nodes: Nodes, numbers: dict[bytes, int]) -> tuple[np.ndarray, Nodes]:
    """The number of each node, and those that were not in `numbers` before."""
    found, first = numbered_on(nodes.rows, numbers)
    return found, nodes.at(first)


def _combinations(masks: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first `counts` joint actions in each node's masks: their nodes, and their actions."""
    owner = np.repeat(np.arange(len(counts)), counts)
    rest = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    allowed, sides = np.argsort(~masks, axis=2, kind="stable"), masks.sum(axis=2)
    actions = np.empty((len(owner), masks.shape[1]), np.int32)
    for agent in range(masks.shape[1]):
        rest, place = np.divmod(rest, sides[owner, agent])
        actions[:, agent] = allowed[owner, agent, place]
    return owner, actions
