"""Shields from own observations that keep success within reach."""

from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from shieldwall.game.success import successes
from shieldwall.graph.trace import Counterexample, counterexample
from shieldwall.solve.reach import NEVER, distances
from shieldwall.synthesis.certificate import Certificate
from shieldwall.synthesis.explicit.goal import GoalRegion
from shieldwall.synthesis.explicit.product import Product
from shieldwall.synthesis.own.search import Found
from shieldwall.synthesis.own.synthesis import OwnSynthesis

_ROUNDS = 8
_NOT_FOUND = (
    "No shield from own observations that keeps success within reach was found, though one may "
    "exist."
)


def keeping_goal(plain: OwnSynthesis) -> Certificate:
    """Avoids all that a central team must, and then the dead ends that the masks found still have.

    If the masks with the best return lead nowhere, it tries those that succeed most often.
    """
    product, game = plain.product, plain.task.game
    if len(plain.region.losing_starts):
        return plain.certificate()
    goal = successes(game, product.graph, product.state) & ~product.frontier
    region = GoalRegion(product, plain.region.safe, goal)
    if not region.winning[product.starts].all():
        cause, path = region.failure()
        return plain.refusal(counterexample(cause, game, product.graph, path, ()))
    for kind in (OwnSynthesis, _Succeeding):
        avoided = ~region.winning
        for turn in range(_ROUNDS):
            attempt = _as(kind, replace(plain, avoid=lambda _, nodes=avoided: nodes))  # type: ignore[misc]
            if attempt.found is None:
                if turn == 0 and kind is OwnSynthesis:
                    return attempt.certificate()
                break
            rows, node, taken, *_ = attempt.reachable
            dead = distances(rows, np.ones(len(taken), bool), goal[node]) == NEVER
            if not dead.any():
                return attempt.certificate()
            avoided = avoided | np.isin(np.arange(len(product)), node[dead])
    return plain.refusal(Counterexample(_NOT_FOUND))


def _as(kind: type[OwnSynthesis], other: OwnSynthesis) -> OwnSynthesis:
    return kind(**{field.name: getattr(other, field.name) for field in fields(other)})


class _Succeeding(OwnSynthesis):
    """Seeks the masks with the best chance of success, and reports the return that they leave."""

    @cached_property
    def _answer(self) -> Found | Counterexample:
        if not isinstance(found := _as(_PaidForSuccess, self)._answer, Found):
            return found
        pomdp = replace(found.pomdp, product=self.product)
        return replace(found, pomdp=pomdp, best_return=pomdp.best_return(found.masks))


class _PaidForSuccess(OwnSynthesis):
    @cached_property
    def product(self) -> Product:
        product = super().product
        graph, won = product.graph, successes(self.task.game, product.graph).astype(np.float32)
        sizes = np.diff(graph.edge_start[graph.row_start])
        gain = won[graph.successor] - won.repeat(sizes)
        reward, chances = np.repeat(gain[:, None], len(graph.agents), axis=1), graph.probability
        if chances is None:
            # Even ones serve as well as any to tell whether success is possible.
            chances = 1 / (outcomes := np.diff(graph.edge_start)).repeat(outcomes)
        return replace(product, graph=replace(graph, reward=reward, probability=chances))
