"""A policy's expected return, success rate and violation probability, computed without sampling."""

from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from shieldwall.errors import LimitError
from shieldwall.experiments.budgets import budget_values
from shieldwall.experiments.folder import Exact, Values
from shieldwall.experiments.process import (
    PAST_FRONTIER,
    DecisionProcess,
    NotExactError,
    in_blocks,
    unfold,
)
from shieldwall.game.joint_graph import joint_actions
from shieldwall.graph.shared import graph_of
from shieldwall.learn.program import Weights
from shieldwall.learn.trainer import Trainer
from shieldwall.limits import Limits
from shieldwall.play.episode import Episode, ShieldedGame
from shieldwall.play.shield import Shield
from shieldwall.runtime.budget_rule import BudgetLayout
from shieldwall.runtime.layout import Unshielded


class Evaluator:
    """Exact values of what one trainer learns. Episodes are unfolded once, for all its seeds."""

    def __init__(self, trainer: Trainer, limits: Limits, optimum: float | None = None) -> None:
        """`optimum` is the best return within a probabilistic shield's bound."""
        self._trainer, self._limits, self._optimum = trainer, limits, optimum
        self._unfolded: dict[tuple[bool, int], DecisionProcess | str] = {}
        self._too_large: str | None = None

    def __call__(self, weights: Weights) -> Exact:
        if isinstance(self._trainer.env.shield.layout, Unshielded):
            return Exact(trained=self.values(weights, shielded=False), unshielded=None)
        return Exact(
            trained=self.values(weights, shielded=True),
            unshielded=self.values(weights, shielded=False),
        )

    @cached_property
    def _bare(self) -> ShieldedGame:
        env = self._trainer.env
        bare = Unshielded(action_counts=tuple(env.game.action_counts))
        return ShieldedGame(Shield(env.game, bare), env.monitor, env.opponents)

    def values(self, weights: Weights, *, shielded: bool) -> Values:
        if self._trainer.settings.recurrent:
            return Values(reason="a recurrent policy depends on the whole episode, not on a state")
        # Budgets are too many to unfold, so they are followed through the game without a shield.
        budgeted = shielded and isinstance(self._trainer.env.shield.layout, BudgetLayout)
        shielded = shielded and not budgeted
        env = self._trainer.env if shielded else self._bare
        key = shielded, int(weights.profile) * shielded
        if key not in self._unfolded:
            self._unfolded[key] = self._unfold(env, key[1])
        process = self._unfolded[key]
        if isinstance(process, str):
            return Values(reason=process)
        if budgeted:
            return budget_values(process, self._trainer, weights, self._limits, self._optimum)
        fixed = self._trainer, weights, env
        return policy_values(process, lambda episodes: in_blocks(_policy, fixed, episodes))

    def _unfold(self, env: ShieldedGame, profile: int) -> DecisionProcess | str:
        if env.shield.layout.continuous:
            return "the shield's memory is continuous"
        if self._too_large is None:
            try:
                graph = graph_of(env.game, env.monitor, self._limits)
            except LimitError:
                self._too_large = "the graph is past --max-states or --max-edges"
        try:
            return self._too_large or unfold(env, graph, self._limits, profile)
        except NotExactError as error:
            return str(error)


def _policy(fixed: tuple[Trainer, Weights, ShieldedGame], episode: Episode) -> Any:
    trainer, weights, env = fixed
    return trainer.probabilities(weights, episode, env)


def policy_values(process: DecisionProcess, policy: Any) -> Values:
    """Push the distribution over nodes through an episode, in float64.

    `policy` maps a batch of episodes to probabilities: [nodes, agents, actions] of agents that
    choose independently, or [nodes, joint actions].
    """
    mass, total, strayed = process.start, 0.0, np.zeros(len(process.start), bool)
    staying = process.terminal | process.frontier
    for time in range(process.env.game.max_steps):
        if time == 0 or process.timed:
            episodes = process.episodes._replace(time=np.full(len(mass), time, np.int32))  # type: ignore[arg-type]
            choose = _choice_matrix(process, jax.device_get(policy(episodes)))
            step, reward = choose @ process.moves, choose @ process.reward
        strayed |= process.frontier & (mass > 0)
        total += mass @ reward
        mass = mass @ step + mass * staying
    best = process.best_return
    risk = min(float(mass[process.violated].sum()), 1.0)
    if strayed.any():
        # What follows a violation cannot undo it, so its probability is still exact.
        settled = process.violated[strayed].all()
        return Values(violation_probability=risk if settled else None, reason=PAST_FRONTIER)
    return Values(
        team_return=total,
        success_rate=min(float(mass[process.success].sum()), 1.0),
        violation_probability=risk,
        best_return=best,
        regret=None if best is None else best - total,
        reason=PAST_FRONTIER if best is None else None,
    )


def _choice_matrix(process: DecisionProcess, probabilities: np.ndarray) -> csr_array:
    """float64 [nodes, choices]: the chance that each node makes each of its choices."""
    chooser, joint, nodes = process.chooser, process.joint, len(process.start)
    probabilities = probabilities.astype(np.float64)
    if probabilities.ndim == 2:
        chance = probabilities[chooser, joint]
    else:
        chance = np.ones(len(joint))
        for agent, own in enumerate(joint_actions(process.env.game.action_counts).T):
            script = process.scripts.get(agent)
            chance *= (probabilities[:, agent] if script is None else script)[chooser, own[joint]]
    # Networks give float32, whose rows sum to one only within rounding.
    totals = np.bincount(chooser, chance, nodes)[chooser]
    if not np.allclose(totals, 1, atol=1e-4):
        raise NotExactError("The policy proposes actions that the masks forbid.")
    offsets = np.searchsorted(chooser, np.arange(nodes + 1))
    return csr_array((chance / totals, np.arange(len(joint)), offsets), (nodes, len(joint)))
