"""What a game does in one state, with exact integer weights, straight from its rules."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.game.game import Game, flatten
from shieldwall.game.joint_graph import EXPANDED, TERMINAL, JointGraph, joint_actions
from shieldwall.game.quantities import Gauge
from shieldwall.logic.comparison import step_of
from shieldwall.logic.ending import ENDED

Vector = tuple[int, ...]

# Every float64 is a whole multiple of 1 / UNIT.
UNIT = 2**1074
_MAX_OUTCOMES = 2**24


def exact(number: float) -> int:
    """`number * UNIT`, without rounding."""
    top, bottom = number.as_integer_ratio()
    return top * (UNIT // bottom)


class Situation(NamedTuple):
    """A state's true labels and, unless it is terminal, what can happen next.

    Attributes:
        labels: As a monitor reads them, with the quantities.
        outcomes: For each available joint action, the weight of each successor.
        rewards: For each of them, the expected team reward. Empty if the game has none.
    """

    labels: Collection[str]
    terminal: bool
    outcomes: dict[Vector, dict[Vector, int]]
    rewards: dict[Vector, float]


class Rules:
    """Asks a game about one state at a time. `graph` is that of a game played from one."""

    def __init__(self, game: Game[Any], graph: JointGraph | None) -> None:
        if (steps := math.prod(game.action_counts) * game.chance_count()) > _MAX_OUTCOMES:
            raise LimitError(f"Each state has {steps:,} outcomes, too many to check.")
        self._game, self._joint = game, joint_actions(game.action_counts)
        self._graph = graph
        self._compiled = jax.jit(self._play)
        self._gauge = Gauge(game, 1)

    def situation(self, state: Vector) -> Situation:
        if self._graph is not None:
            return self._listed(state[0])
        truth, terminal, available, successors, paid, weights = map(
            np.asarray, self._compiled(np.array(state, np.int32))
        )
        outcomes: dict[Vector, dict[Vector, int]] = {}
        rewards: dict[Vector, float] = {}
        for actions, reached, earned, shares in zip(
            self._joint, successors, paid.mean(axis=-1, dtype=np.float64), weights, strict=True
        ):
            if not terminal and available[np.arange(len(actions)), actions].all():
                if shares.min() < 0 or not shares.any():
                    raise InputError(
                        f"In the state {state}, the chance weights of the actions "
                        f"{actions.tolist()} must be integers from 0 to 2^31 - 1, and not all 0."
                    )
                row = outcomes[tuple(actions.tolist())] = Counter()
                some = shares > 0
                rewards[tuple(actions.tolist())] = np.average(earned[some], weights=shares[some])
                for successor, weight in zip(reached.tolist(), shares.tolist(), strict=True):
                    if weight > 0:
                        row[tuple(successor)] += weight
        labels = frozenset(self._game.label_names[i] for i in np.flatnonzero(truth))
        step = step_of(labels | {ENDED} if terminal else labels, self._gauge.named(state))
        return Situation(step, bool(terminal), outcomes, rewards)

    def _play(self, vector: Any) -> tuple[Any, ...]:
        game = self._game
        state = game.unflatten(vector)

        def each_chance(actions: Any) -> tuple[Any, Any, Any]:
            after, rewards = jax.vmap(lambda c: game.step(state, actions, c))(game.chances())
            return jax.vmap(flatten)(after), rewards, game.chance_weights(state, actions)

        facts = game.valuation(state), game.terminal(state), game.available(state)
        return (*facts, *jax.vmap(each_chance)(self._joint))

    def _listed(self, state: int) -> Situation:
        """A game that is played from a graph has no other rules than that graph."""
        graph = self._graph
        outcomes: dict[Vector, dict[Vector, int]] = {}
        rewards: dict[Vector, float] = {}
        assert graph is not None
        if graph.probability is None:
            raise InputError("A risk bound cannot be checked on a game without probabilities.")
        for edge in graph.edges(state) if graph.kind[state] == EXPANDED else ():
            if edge.env_prob:
                outcomes.setdefault(edge.joint_action, {})[edge.successor,] = exact(edge.env_prob)
                if edge.rewards is not None:
                    earned = edge.env_prob * math.fsum(edge.rewards) / len(edge.rewards)
                    rewards[edge.joint_action] = rewards.get(edge.joint_action, 0.0) + earned
        labels, terminal = graph.true_labels(state), graph.kind[state] == TERMINAL
        step = step_of(labels | {ENDED} if terminal else labels, graph.quantities_in(state))
        return Situation(step, terminal, outcomes, rewards)
