"""The search for the safe masks of a Dec-POMDP that keep the best return."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice

import numpy as np
from scipy.sparse import csr_array

from shieldwall.solve.product import spans
from shieldwall.synthesis.explicit.solution import falls_short
from shieldwall.synthesis.own.clauses import Clauses, Growth
from shieldwall.synthesis.own.pomdp import DecPomdp, numbered

# How often one attempt plans anew around what was refused, and the work that any attempt counts.
_PLANS, _OVERHEAD = 6, 20_000
# How many changes a variation tries until one can be made safe, and at how many nodes it must be.
_TRIALS, _PLACES = 500, 20


@dataclass(frozen=True, eq=False)
class Found:
    """Safe masks on a Dec-POMDP.

    Attributes:
        masks: bool [views, moves]; empty at the views that they never let an agent have.
        best_return: None if the game has no returns.
        maximal: Whether it is proved that no safe masks allow all of this and more.
    """

    pomdp: DecPomdp
    masks: np.ndarray
    best_return: float | None
    maximal: bool

    def reaches(self, goal: float | None) -> bool:
        return not falls_short(self.best_return, goal)

    def beats(self, other: "Found") -> bool:
        return not other.reaches(self.best_return)


def search(pomdp: DecPomdp, effort: int) -> tuple[Found | None, bool]:
    """The best masks found within `effort`, and whether the search came to its end.

    Each attempt grows masks around a good policy, and must allow something that each earlier one
    masked. So on a small game the attempts run through all maximal masks.
    """
    clauses = Clauses(pomdp)
    growth = Growth(clauses, [])
    if not growth.exists:
        return None, growth.exists is False
    ceiling = pomdp.best_return(pomdp.legal)
    if ceiling is None or not pomdp.playing.any():
        return Found(pomdp, growth.complete(clauses.risk), ceiling, growth.exact), True
    planner, agents = Planner(pomdp), pomdp.view.shape[1]
    owner = np.repeat(pomdp.owner, pomdp.legal.shape[1])
    best, masked = None, list[np.ndarray]()
    tried = set[bytes]()
    for attempt in count():
        if attempt == 1:
            # Safe masks that allow only the best moves, if there are any, need no luck with ties.
            strict = Growth(Clauses(planner.only_best()), [])
            if strict.exists:
                growth.offer(np.flatnonzero(strict.complete(clauses.risk)))
            effort -= strict.work
        elif best is not None and attempt > 1 + agents:
            _vary(planner, growth, best.masks, tried)
        elif attempt:
            # One agent goes first, and the others must put up with what it wants.
            _follow(planner, growth, owner == attempt - 2)
        _follow(planner, growth, owner >= 0)
        masks = growth.complete(clauses.risk)
        masked.append(_masked(clauses, masks))
        effort -= growth.work
        if growth.insisted or masks.sum() < growth.allowed.sum():
            # What was asked for where the team never goes may have stood in the way of the rest.
            again = Growth(clauses, [], masks)
            if again.exists:
                masks, growth = again.complete(clauses.risk), again
                masked.append(_masked(clauses, masks))
            effort -= again.work
        maximal = growth.exact and not growth.insisted and masks.sum() == growth.allowed.sum()
        found = Found(pomdp, masks, pomdp.best_return(masks), bool(maximal))
        best = found if best is None or found.beats(best) else best
        effort -= planner.spent() + _OVERHEAD
        ended = best.reaches(ceiling) or not len(masked[-1])
        if ended or (attempt and effort <= 0):
            break
        growth = Growth(clauses, masked)
        if not growth.exists:
            ended = growth.exists is False
            break
    return best, ended


def _masked(clauses: Clauses, masks: np.ndarray) -> np.ndarray:
    """The entries of which other masks must allow one, if anything new is to happen."""
    return np.flatnonzero(clauses.possible & ~masks & masks.any(axis=1, keepdims=True))


def _follow(planner: "Planner", growth: Growth, among: np.ndarray) -> None:
    """Allow what the best policy does, as far as it can be; then what the next best does."""
    for _ in range(_PLANS):
        need = planner.needs(~growth.refused.reshape(planner.pomdp.legal.shape)) * among
        entries = _by_weight(need * ~growth.allowed)
        growth.offer(entries)
        if growth.allowed[entries].all():
            return


def _vary(planner: "Planner", growth: Growth, masks: np.ndarray, tried: set[bytes]) -> None:
    """Insist on a promising change to `masks` that is not among `tried`, and keep what fits it."""
    pomdp, regrets = planner.pomdp, planner.regrets(masks)
    nodes, joints = np.unravel_index(_by_weight(regrets.ravel()), regrets.shape)
    entries = pomdp.view[nodes] * masks.shape[1] + pomdp.moves[joints]
    lacking = np.where(masks.ravel()[entries], 0, entries)
    change = numbered(lacking)
    order = _by_weight(np.bincount(change, regrets[nodes, joints]))
    first = np.unique(change, return_index=True)[1][order]
    # Changes to one agent's mask come first: far more of them can be made safe.
    first = first[np.argsort((lacking[first] > 0).sum(axis=1), kind="stable")]
    for pair in islice((pair for pair in first if lacking[pair].tobytes() not in tried), _TRIALS):
        tried.add(lacking[pair].tobytes())
        if growth.insist(int(nodes[pair]), int(joints[pair])):
            for alike in np.flatnonzero(change == change[pair])[1:_PLACES]:
                growth.insist(int(nodes[alike]), int(joints[alike]))
            break
    growth.offer(_by_weight(planner.needs(masks)))


def _by_weight(weights: np.ndarray) -> np.ndarray:
    """The entries of positive weight, the heaviest first."""
    entries = np.flatnonzero(weights > 0)
    return entries[np.argsort(-weights[entries].astype(np.float32), kind="stable")]


class Planner:
    """Says which entries matter for the return. It guides the search and proves nothing."""

    def __init__(self, pomdp: DecPomdp) -> None:
        payoffs, horizon = pomdp.payoffs, pomdp.product.graph.max_steps
        assert payoffs is not None and horizon is not None
        self.pomdp, self._horizon, self._plans = pomdp, horizon, 0
        self._reward = payoffs.reward[pomdp.graph_row]
        chance = payoffs.probability[spans(payoffs.edge_start, pomdp.graph_row)[1]]
        shape = len(pomdp.graph_row), len(pomdp.node)
        self._step = csr_array((chance, pomdp.rows.target, pomdp.rows.edge_start), shape=shape)

    def spent(self) -> int:
        """The work since the last call."""
        plans, self._plans = self._plans, 0
        return plans * (
            self._horizon * (self._step.nnz + 1000) // 500 + self.pomdp.row_of.size // 8
        )

    def _plan(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's worth, and the joint move and expected visits of a best policy by node."""
        pomdp, self._plans = self.pomdp, self._plans + 1
        joint = pomdp.joint(masks) & (pomdp.row_of >= 0)
        while True:  # leave out what leads to a node without moves
            stuck = pomdp.playing & ~joint.any(axis=1)
            doomed = joint & (self._step @ stuck.astype(float) > 0)[pomdp.row_of]
            if not doomed.any():
                break
            joint &= ~doomed
        whole, mean = (self._step @ pomdp.values(pomdp.rows_taken(joint))).T
        # A little of the mean over all horizons makes the sooner of two equal returns win.
        worth = self._reward + 0.99 * whole + 0.01 * (mean - whole / self._horizon)
        chosen = np.where(joint, worth[pomdp.row_of], -np.inf).argmax(axis=1)
        live = np.flatnonzero(joint.any(axis=1))
        onward = self._step[pomdp.row_of[live, chosen[live]]].T.tocsr()
        here = np.bincount(pomdp.starts, pomdp.product.graph.start_weights, len(pomdp.node))
        visits = np.zeros(len(pomdp.node))
        for _ in range(min(self._horizon, 1000)):
            visits[live] += here[live]
            if not (here := onward @ here[live]).any():
                break
        return worth, chosen, visits

    def needs(self, masks: np.ndarray) -> np.ndarray:
        """float [entries]: how often a best policy within `masks` uses each."""
        pomdp, (_, chosen, visits) = self.pomdp, self._plan(masks)
        entries = pomdp.view * masks.shape[1] + pomdp.moves[chosen]
        return np.bincount(entries.ravel(), visits.repeat(entries.shape[1]), masks.size)

    def regrets(self, masks: np.ndarray) -> np.ndarray:
        """float [nodes, joint moves]: what each masked one seems to offer a best policy."""
        pomdp, (_, chosen, visits) = self.pomdp, self._plan(masks)
        worth = self._central[pomdp.row_of]
        gain = worth - worth[np.arange(len(chosen)), chosen, None]
        return np.maximum(gain, 0) * visits[:, None] * ((pomdp.row_of >= 0) & ~pomdp.joint(masks))

    def only_best(self) -> DecPomdp:
        """The game in which a joint move counts as safe only if no other is worth more."""
        row_of = self.pomdp.row_of
        worth = np.where(row_of >= 0, self._central[row_of], -np.inf)
        most = worth.max(axis=1, keepdims=True)
        best = worth >= most - 1e-7 * (1 + np.abs(most))
        return replace(self.pomdp, row_of=np.where(best, row_of, -1))

    @cached_property
    def _central(self) -> np.ndarray:
        return self._plan(self.pomdp.legal)[0]
