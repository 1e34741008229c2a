"""Why there are no masks: situations that look alike, yet call for different actions."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from shieldwall.synthesis.own.memory import Budget, Exhausted, split
from shieldwall.synthesis.own.pomdp import DecPomdp, numbered

Belief = frozenset[int]
# Each joint move taken (-1 at first), with the node of a Dec-POMDP that it led to.
Walk = list[tuple[int, int]]


class Clash(NamedTuple):
    """Walks to nodes that look alike to `agents`.

    Attributes:
        disjoint: Whether no action of theirs is safe in all of those nodes.
    """

    agents: tuple[int, ...]
    walks: list[Walk]
    disjoint: bool


def proved_clash(pomdp: DecPomdp, agents: tuple[int, ...], budget: Budget) -> Clash | None:
    """A proof that no masks exist with any memory, or None.

    `agents` pool all that they ever saw, and are helped by teammates who see the true state and
    signal as well as they can. Masks would give this stronger team a safe strategy. Whether it
    has one is a game on beliefs, the sets of nodes that `agents` cannot tell apart.
    """
    view, part = numbered(pomdp.view[:, agents]), numbered(pomdp.moves[:, agents])

    def beliefs(nodes: Iterable[int]) -> list[Belief]:
        return list(split((node for node in nodes if pomdp.playing[node]), view).values())

    queue = beliefs(pomdp.starts.tolist())
    starts, seen = list(queue), set(queue)
    options: dict[Belief, list[tuple[int, list[Belief]]]] = {}
    with suppress(Exhausted):  # a belief that was not reached in time counts as safe
        for belief in queue:
            options[belief] = [
                (action, beliefs(after))
                for action in range(part.max() + 1)
                for after in _least_outcomes(pomdp, belief, part == action, budget)
            ]
            for after in (after for _, option in options[belief] for after in option):
                if after not in seen:
                    seen.add(after)
                    queue.append(after)
    lost = _losing_order(options)

    def soonest(among: list[Belief]) -> Belief:
        return min((belief for belief in among if belief in lost), key=lost.__getitem__)

    if not any(belief in lost for belief in starts):
        return None
    belief = soonest(starts)
    walks = {node: [(-1, node)] for node in sorted(belief)}
    while options[belief]:
        action, option = max(options[belief], key=lambda option: lost[soonest(option[1])])
        belief, before, walks = soonest(option), walks, {}
        for node, walk in before.items():
            for joint in np.flatnonzero((part == action) & (pomdp.row_of[node] >= 0)).tolist():
                for later in belief.intersection(pomdp.successors(pomdp.row_of[node, joint])):
                    walks.setdefault(later, [*walk, (joint, later)])
    safe = {node: frozenset(part[pomdp.row_of[node] >= 0].tolist()) for node in sorted(belief)}
    return Clash(agents, [walks[node] for node in _fewest(safe)], True)


def _least_outcomes(
    pomdp: DecPomdp, belief: Belief, joints: np.ndarray, budget: Budget
) -> list[Belief]:
    """The least sets of successors that one of the safe `joints` at each node can leave."""
    unions = [Belief()]
    for node in sorted(belief):
        rows = sorted(set(pomdp.row_of[node, joints].tolist()) - {-1})
        own = [Belief(n for n in pomdp.successors(row) if pomdp.playing[n]) for row in rows]
        budget.spend(2 + sum(1 + len(union) // 8 for union in unions) * len(own))
        joined, unions = dict.fromkeys(union | more for union in unions for more in own), []
        for union in sorted(joined, key=len):
            budget.spend(len(unions) // 8)
            if not any(smaller <= union for smaller in unions):
                unions.append(union)
    return unions


def _losing_order(options: dict[Belief, list[tuple[int, list[Belief]]]]) -> dict[Belief, int]:
    """The beliefs that lose, numbered so that each option of one has an outcome numbered lower."""
    users = defaultdict(list)
    for belief, own in options.items():
        for i, (_, option) in enumerate(own):
            for after in option:
                users[after].append((belief, i))
    open_ = {belief: set(range(len(own))) for belief, own in options.items()}
    order = [belief for belief, own in options.items() if not own]
    for after in order:
        for belief, i in users[after]:
            if i in open_[belief]:
                open_[belief].remove(i)
                if not open_[belief]:
                    order.append(belief)
    return {belief: i for i, belief in enumerate(order)}


def _fewest(safe: dict[int, frozenset[int]]) -> list[int]:
    """A few nodes that share no safe action, where all together share none."""
    kinds = {actions: node for node, actions in reversed(safe.items())}
    for first, second in combinations(kinds, 2):
        if not first & second:
            return sorted([kinds[first], kinds[second]])
    for actions in list(kinds):
        if not frozenset.intersection(*(other for other in kinds if other != actions)):
            del kinds[actions]
    return sorted(kinds.values())


def likely_clash(pomdp: DecPomdp) -> Clash | None:
    """Where one attempt at a safe policy without memory gets stuck. It proves nothing."""
    came: dict[int, tuple[int, int]] = dict.fromkeys(pomdp.starts.tolist(), (-1, -1))
    move, chooser = np.full((2, len(pomdp.legal)), -1)
    queue, first = deque(came), None
    while queue:
        node = queue.popleft()
        if not pomdp.playing[node]:
            continue
        views, joints = pomdp.view[node], np.flatnonzero(pomdp.row_of[node] >= 0)
        differs = (pomdp.moves[joints] != move[views]) & (move[views] >= 0)
        best = int(differs.sum(axis=1).argmin())
        for agent in np.flatnonzero(differs[best]).tolist():
            pair = [int(chooser[views[agent]]), node]
            disjoint = not pomdp.safe_moves[pair, agent].all(axis=0).any()
            if disjoint or first is None:
                first = Clash((agent,), [walk_to(each, came) for each in pair], disjoint)
            if disjoint:
                return first
        fresh = move[views] < 0
        move[views[fresh]], chooser[views[fresh]] = pomdp.moves[joints[best], fresh], node
        for after in pomdp.successors(pomdp.row_of[node, joints[best]]):
            if after not in came:
                came[after] = int(joints[best]), node
                queue.append(after)
    return first


def walk_to(node: int, came: dict[int, tuple[int, int]]) -> Walk:
    """`came` gives the joint move into each node and the node before; both are -1 at a start."""
    walk = []
    while node >= 0:
        walk.append((came[node][0], node))
        node = came[node][1]
    return walk[::-1]
