"""A policy's values under a probabilistic shield, by following every budget that it can meet.

All steps that buy the same mixture of levels give a node the same budget. So a step is one product
of sparse matrices, and the running shield is asked once for each budget, not for each edge.
"""

from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from shieldwall.experiments.folder import Values
from shieldwall.experiments.process import PAST_FRONTIER, DecisionProcess, in_blocks
from shieldwall.game.game import flatten
from shieldwall.game.joint_graph import joint_actions
from shieldwall.learn.program import Weights
from shieldwall.learn.trainer import Trainer
from shieldwall.limits import Limits
from shieldwall.play.episode import Episode, ShieldedGame
from shieldwall.play.shield import JAX
from shieldwall.runtime.layout import Reading
from shieldwall.solve.product import spans

# The chance of all episodes that are left out: at most, for values that count as exact, and before
# the evaluation gives up.
_NEGLIGIBLE, _HOPELESS = 1e-6, 0.01
_BLOCK, _EDGES_A_BUDGET = 2048, 3
_TOO_MANY = "the shield's budgets are past --max-states or --max-edges"


def budget_values(
    process: DecisionProcess, trainer: Trainer, weights: Weights, limits: Limits, best: float | None
) -> Values:
    """`process` is that of the game without a shield, and `best` the optimum within the bound."""
    env, steps = trainer.env, trainer.env.game.max_steps
    if trainer.central and env.shield.layout.projects:
        return Values(reason="a projection of one joint action can only be sampled")
    choices, scripted, first = _choices(process)
    bought, arrivals = _guarded_actions(env)[1][process.joint[choices]], process.moves[choices].T
    node = np.flatnonzero(process.start)
    mass, memory = process.start[node], in_blocks(_start, env, _at(process.episodes.state, node))
    ended, total, left_out, doubtful = np.zeros(len(process.start)), 0.0, 0.0, 0.0
    strayed, steps_left, purchases = False, None, None
    most = min(limits.max_states, limits.max_edges // (_EDGES_A_BUDGET * steps))
    for time in range(steps + 1):
        going = (np.diff(first)[node] > 0) & (time < steps)
        strayed |= time < steps and bool(process.frontier[node].any())
        if time < steps and (process.frontier & ~process.violated)[node].any():
            return Values(reason=PAST_FRONTIER)
        kept = going & _likeliest(mass * going, most, _NEGLIGIBLE / 2 / steps)
        ended += np.bincount(node, mass * (~going), len(ended))
        ended += np.bincount(node, mass * (going & ~kept & process.violated[node]), len(ended))
        left_out += mass[going & ~kept].sum()
        doubtful += mass[going & ~kept & ~process.violated[node]].sum()
        if doubtful > _HOPELESS:
            return Values(reason=_TOO_MANY)
        if not kept.any():
            break
        node, mass = node[kept], mass[kept]
        episodes = _at(process.episodes, node)
        if purchases is None:
            memory = _at(memory, kept)
        else:
            before = env, steps_left
            memory = in_blocks(_deliver, before, _at(purchases, kept), episodes.state, size=_BLOCK)
        steps_left = np.asarray(memory.steps_left[0])
        episodes = episodes._replace(memory=memory, time=np.full(len(node), time, np.int32))
        policy, offers, refused = in_blocks(_buy, (trainer, weights, env), episodes, size=_BLOCK)

        entry, choice = spans(first, node)
        chance = policy[entry, process.joint[choices[choice]]] * scripted[choice]
        entry, choice, chance = (each[chance > 0] for each in (entry, choice, chance))
        totals = np.bincount(entry, chance, len(node))
        if refused[entry, bought[choice]].any() or not (totals > 0).all():
            return Values(reason="the policy proposes actions that the masks forbid")
        flow = chance * (mass / totals)[entry]
        total += flow @ process.reward[choices[choice]]
        distinct, column = _distinct(_at(offers, (entry, bought[choice])))
        after = (arrivals @ csr_array((flow, (choice, column)), (len(choices), len(flow)))).tocoo()
        node, mass, purchases = after.row, after.data, _at(distinct, after.col)

    risk = min(float(ended[process.violated].sum()), 1.0)
    if left_out > _NEGLIGIBLE:
        return Values(
            reason=f"{_TOO_MANY}; the violation probability is from "
            f"{risk * (1 - 1e-5):.6g} to {(risk + doubtful) * (1 + 1e-5):.6g}"
        )
    if strayed:
        return Values(violation_probability=risk, reason=PAST_FRONTIER)
    return Values(
        team_return=total,
        success_rate=min(float(ended[process.success].sum()), 1.0),
        violation_probability=risk,
        best_return=best,
        regret=None if best is None else best - total,
    )


def _at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _choices(process: DecisionProcess) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The choices that the scripted agents can make, their chances, and each node's first."""
    actions, chance = joint_actions(process.env.game.action_counts), np.ones(len(process.joint))
    for agent, script in process.scripts.items():
        chance *= script[process.chooser, actions[process.joint, agent]]
    choices = np.flatnonzero(chance)
    first = np.searchsorted(process.chooser[choices], np.arange(len(process.start) + 1))
    return choices, chance[choices], first


def _guarded_actions(env: ShieldedGame) -> tuple[np.ndarray, np.ndarray]:
    """The joint actions that budgets tell apart, and which of them each joint action is."""
    layout: Any = env.shield.layout
    joint = joint_actions(env.game.action_counts)
    guarded = np.isin(range(joint.shape[1]), [a for table in layout.tables for a in table.agents])
    distinct, number = np.unique(joint * guarded, axis=0, return_inverse=True)
    return distinct, number.ravel()


def _likeliest(mass: np.ndarray, most: int, spared: float) -> np.ndarray:
    """bool: at most `most` entries, and not the least ones that together weigh up to `spared`."""
    order = np.argsort(mass)
    fewer = max(int(np.searchsorted(mass[order].cumsum(), spared)), len(mass) - max(most, 1))
    kept = np.ones(len(mass), bool)
    kept[order[:fewer]] = False
    return kept


def _distinct(tree: Any) -> tuple[Any, np.ndarray]:
    """The distinct entries of a batch, and which of them each entry is."""
    columns = [c for leaf in jax.tree.leaves(tree) for c in leaf.reshape(len(leaf), -1).T]
    rows = np.array([c for c in columns if (c != c[0]).any()] or columns[:1], np.int64)
    order = np.lexsort(rows)
    fresh = np.append(True, np.diff(rows[:, order]).any(axis=0))
    number = np.empty(len(order), np.int64)
    number[order] = np.cumsum(fresh) - 1
    return _at(tree, order[fresh]), number


def _start(env: ShieldedGame, state: Any) -> Any:
    return env.shield.start(state)


def _buy(fixed: tuple[Trainer, Weights, ShieldedGame], episode: Episode) -> Any:
    """The weight of each joint action, and what each budgets' action buys or overdraws."""
    trainer, weights, env = fixed
    layout: Any = env.shield.layout
    policy, memory = trainer.probabilities(weights, episode, env), episode.memory
    if not trainer.central:
        policy, memory = layout.executions(memory, policy, JAX)
    return policy, *jax.vmap(lambda own: layout.buy(memory, own, JAX))(_guarded_actions(env)[0])


def _deliver(fixed: tuple[ShieldedGame, Any], purchases: Any, state: Any) -> Any:
    env, steps_left = fixed
    layout: Any = env.shield.layout
    reading = Reading(flatten(state), env.game.available(state))
    return layout.deliver(purchases, steps_left, reading, JAX)
