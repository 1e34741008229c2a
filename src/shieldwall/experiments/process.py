"""Every episode of a shielded game, as a finite decision process over its graph.

A node is a state of the graph with the shield's memory and the state of the monitor that counts
violations. The running shield and monitor are stepped themselves, so this is what training sees.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from shieldwall.errors import ShieldwallError
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, TERMINAL, JointGraph, joint_actions
from shieldwall.game.sampling import in_batches
from shieldwall.game.watch import watch
from shieldwall.limits import Limits
from shieldwall.logic.monitor import REJECT
from shieldwall.play.episode import Episode, Opponents, ShieldedGame, require_sound
from shieldwall.solve.product import spans
from shieldwall.xla import FOR_PLAYING, full_precision, tuned

_NODE_BLOCK, _EDGE_BLOCK = 512, 8192
PAST_FRONTIER = "episodes go on past a violation, where the graph of this endless game stops"


class NotExactError(ShieldwallError):
    """The graph does not determine the answer. The message says why."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DecisionProcess:
    """Nodes, and the choices (allowed joint actions) of each, sorted by node.

    Attributes:
        episodes: One `Episode` of numpy arrays [nodes, ...]; its `time` is 0.
        start: float64 [nodes], the chance of starting there.
        terminal, frontier, violated, success: bool [nodes].
        chooser: int [choices], the node of each choice.
        joint: int [choices], its joint action.
        reward: float64 [choices], its expected team reward.
        moves: float64 [choices, nodes], its chance of leading to each node.
        scripts: For each scripted agent, its policy: float64 [nodes, actions].
        timed: Whether observations show the time.
    """

    env: ShieldedGame
    episodes: Episode
    start: np.ndarray
    terminal: np.ndarray
    frontier: np.ndarray
    violated: np.ndarray
    success: np.ndarray
    chooser: np.ndarray
    joint: np.ndarray
    reward: np.ndarray
    moves: csr_array
    scripts: dict[int, np.ndarray]
    timed: bool

    @cached_property
    def best_return(self) -> float | None:
        """The best return of a central policy for the learners, unless a frontier hides it."""
        game, chance = self.env.game, np.ones(len(self.joint))
        actions = joint_actions(game.action_counts)
        learners = actions * ~np.array(self.env.scripted)
        for agent, script in self.scripts.items():
            chance *= script[self.chooser, actions[self.joint, agent]]
        # An option is a node with the learners' part of a joint action.
        own = np.ravel_multi_index(tuple(learners.T), game.action_counts)[self.joint]
        options, option = np.unique(self.chooser * len(actions) + own, return_inverse=True)
        mix = csr_array((chance, (option, np.arange(len(option)))))
        mix.eliminate_zeros()
        moves, reward = mix @ self.moves, mix @ self.reward
        deciding, first = np.unique(options // len(actions), return_index=True)
        value = np.zeros(len(self.start))
        for _ in range(game.max_steps):
            gains = np.maximum.reduceat(reward + moves @ value, first)
            value = np.where(self.frontier, np.nan, 0.0)
            value[deciding] = gains
        best = float(self.start[self.start > 0] @ value[self.start > 0])
        return None if np.isnan(best) else best


def unfold(
    env: ShieldedGame, graph: JointGraph, limits: Limits, profile: int = 0
) -> DecisionProcess:
    """All that the masks let happen within the time limit."""
    if graph.team_reward is None or graph.probability is None or graph.basis == "statistical":
        raise NotExactError("the graph has no exact probabilities and rewards")
    nodes = _Nodes(env, graph)
    begun = in_blocks(_begin, (env, np.array(profile, np.int32)), graph.states[graph.starts])
    start = nodes.number(graph.starts, *begun)
    parts, done, edges = [], 0, 0
    for _ in range(env.game.max_steps):
        level = np.arange(done, len(nodes))
        level, done = level[graph.kind[nodes.table[level, 0]] == EXPANDED], len(nodes)
        for begin in range(0, len(level), _NODE_BLOCK):
            parts.append(_expand(nodes, level[begin : begin + _NODE_BLOCK]))
            edges += len(parts[-1][-1])
            if edges > limits.max_edges or len(nodes) > limits.max_states:
                raise NotExactError("its episodes unfold past --max-states or --max-edges")
    if not parts:
        raise NotExactError("no start state has a successor")
    chooser, joint, row, edge, target = map(np.concatenate, zip(*parts, strict=True))
    offsets = np.append(0, np.cumsum(np.diff(graph.edge_start)[row]))
    episodes, kind = nodes.episodes(slice(None)), graph.kind[nodes.table[:, 0]]
    return DecisionProcess(
        env=env,
        episodes=episodes,
        start=np.bincount(start, graph.start_weights, len(nodes)),
        terminal=kind == TERMINAL,
        frontier=kind == FRONTIER,
        violated=nodes.table[:, 1] == REJECT,
        success=in_blocks(_success, env, episodes),
        chooser=chooser,
        joint=joint,
        reward=graph.team_reward[row],
        moves=csr_array((graph.probability[edge], target, offsets), (len(row), len(nodes))),
        scripts=_scripts(env, episodes),
        timed=_shows_time(env, episodes),
    )


def in_blocks(function: Callable[..., Any], fixed: Any, *each: Any, size: int = _NODE_BLOCK) -> Any:
    """`function(fixed, *entries)` for every entry of `each`, with one compilation for all sizes."""
    return in_batches(lambda *block: _mapped(function, fixed, block), size, *each)


@tuned(FOR_PLAYING, eqx.filter_jit)
@full_precision()
def _mapped(function: Callable[..., Any], fixed: Any, block: Any) -> Any:
    return jax.vmap(lambda entries: function(fixed, *entries))(block)


class _Nodes:
    """Numbers nodes as they are met. A row of `table` is (state, monitor state, memory...)."""

    def __init__(self, env: ShieldedGame, graph: JointGraph) -> None:
        self.env, self.graph = env, graph
        memory = eqx.filter_eval_shape(env.reset, jax.random.key(0)).memory
        self._leaves, self._structure = jax.tree.flatten(memory)
        if any(leaf.dtype.kind not in "biu" for leaf in self._leaves):
            raise NotExactError("the shield's memory is continuous")
        self.table = np.zeros((0, 2 + sum(leaf.size for leaf in self._leaves)), np.int64)
        self._numbers: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self.table)

    def number(self, state: np.ndarray, watched: np.ndarray, memory: Any) -> np.ndarray:
        rows = np.column_stack(
            [state, watched, *(leaf.reshape(len(state), -1) for leaf in jax.tree.leaves(memory))]
        ).astype(np.int64)
        order = np.lexsort(rows.T)
        first = np.append(True, np.diff(rows[order], axis=0).any(1))
        distinct = rows[order[first]]
        known = self._numbers
        found = np.array([known.setdefault(row.tobytes(), len(known)) for row in distinct])
        self.table = np.concatenate([self.table, distinct[found >= len(self)]])
        numbers = np.empty(len(rows), np.int32)
        numbers[order] = found[np.cumsum(first) - 1]
        return numbers

    def episodes(self, which: np.ndarray | slice) -> Episode:
        rows, fields, offset = self.table[which], [], 2
        for leaf in self._leaves:
            field = rows[:, offset : offset + leaf.size]
            fields.append(field.reshape(len(rows), *leaf.shape).astype(leaf.dtype))
            offset += leaf.size
        return Episode(
            self.env.game.unflatten(self.graph.states[rows[:, 0]]),
            np.zeros(len(rows), np.int32),  # type: ignore[arg-type]
            jax.tree.unflatten(self._structure, fields),
            rows[:, 1].astype(np.int32),  # type: ignore[arg-type]
        )


def _expand(nodes: _Nodes, which: np.ndarray) -> tuple[np.ndarray, ...]:
    """The node, joint action and row of each choice, and the edge and target of each outcome."""
    env, graph = nodes.env, nodes.graph
    episodes, state = nodes.episodes(which), nodes.table[which, 0]
    allowed, failed = in_blocks(_choices, env, episodes)
    require_sound(failed)
    chooser, joint = np.nonzero(allowed & (graph.choice[state] >= 0))
    row = graph.row_start[state[chooser]] + graph.choice[state[chooser], joint]
    choice, edge = spans(graph.edge_start, row)
    before = jax.tree.map(lambda leaf: leaf[chooser[choice]], (episodes.watched, episodes.memory))
    successor, executed = graph.successor[edge], graph.joint_actions[joint[choice]]
    after = in_blocks(_advance, env, *before, executed, graph.states[successor], size=_EDGE_BLOCK)
    return which[chooser], joint, row, edge, nodes.number(successor, *after)


def _begin(fixed: tuple[ShieldedGame, Any], vector: Any) -> tuple[Any, Any]:
    env, profile = fixed
    episode = env.begin(env.game.unflatten(vector), profile)
    return episode.watched, episode.memory


def _choices(env: ShieldedGame, episode: Episode) -> tuple[Any, Any]:
    return env.allowed_joint(episode), env.failed(episode)


def _advance(
    env: ShieldedGame, watched: Any, memory: Any, executed: Any, vector: Any
) -> tuple[Any, Any]:
    state = env.game.unflatten(vector)
    return watch(env.game, env.monitor, watched, state), env.shield.advance(memory, executed, state)


def _success(env: ShieldedGame, episode: Episode) -> Any:
    return env.game.success(episode.state)


def _scripts(env: ShieldedGame, episodes: Episode) -> dict[int, np.ndarray]:
    if env.opponents is None:
        return {}
    weights = in_blocks(Opponents.weights, env.opponents, episodes.state).astype(np.float64)
    policies = (weights / weights.sum(-1, keepdims=True)).swapaxes(0, 1)
    return dict(zip(np.flatnonzero(env.scripted).tolist(), policies, strict=True))


def _shows_time(env: ShieldedGame, episodes: Episode) -> bool:
    """Whether anything that a learner can see reads the time at all."""
    state = jax.tree.map(lambda leaf: leaf[0], episodes.state)
    program = jax.make_jaxpr(
        lambda time, state: (env.game.observe(state, time), env.game.global_state(state, time))
    )(jnp.int32(0), state).jaxpr
    read = [*program.outvars, *(name for step in program.eqns for name in step.invars)]
    return any(name is program.invars[0] for name in read)
