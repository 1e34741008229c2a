"""Arenas in which agents remember something of what they saw and did."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from shieldwall.game.joint_graph import joint_actions
from shieldwall.solve.product import Rows
from shieldwall.synthesis.own.pomdp import DecPomdp

# From an agent, its last memory (None at first), its move and its new view, to its new memory.
Recall = Callable[[int, Any, int, int], Hashable]


class Exhausted(Exception):
    """The work that was set aside has been done."""


class Budget:
    """Counts work, so that no result depends on a clock."""

    def __init__(self, left: int) -> None:
        self.left = left

    def spend(self, work: int) -> None:
        self.left -= work
        if self.left < 0:
            raise Exhausted


def with_states(base: DecPomdp, agents: Collection[int], states: int, budget: Budget) -> DecPomdp:
    """Each of `agents` has so many memory states, and the search chooses what they mean."""
    updates = tuple(states if agent in agents else 1 for agent in range(len(base.updates)))
    return _expand(base, updates, lambda agent, _, move, __: move % updates[agent], budget)


def with_notes(
    base: DecPomdp, agents: Collection[int], levels: Sequence[np.ndarray], budget: Budget
) -> DecPomdp:
    """Each of `agents` keeps, for each feature, the last value that was not its commonest.

    `levels` holds each agent's features, [nodes, features].
    """
    unusual: dict[int, list[int]] = {}
    for agent in agents:
        own = levels[agent]
        commonest = [np.bincount(feature).argmax() for feature in own.T]
        views, nodes = np.unique(base.view[:, agent], return_index=True)
        shown = np.where(own[nodes] == commonest, -1, own[nodes])
        unusual |= zip(views.tolist(), shown.tolist(), strict=True)

    @cache
    def note(notes: tuple[int, ...] | None, view: int) -> tuple[int, ...]:
        budget.spend(len(unusual[view]) // 4)
        pairs = zip(notes or unusual[view], unusual[view], strict=True)
        return tuple(old if new < 0 else new for old, new in pairs)

    def recall(agent: int, notes: Any, _: int, view: int) -> Hashable:
        return note(notes, view) if agent in agents else 0

    return _expand(base, base.updates, recall, budget)


def with_knowledge(base: DecPomdp, agents: Collection[int], budget: Budget) -> DecPomdp:
    """Each of `agents` tracks the nodes that the team could be in, if all play safely."""
    known: dict[tuple[int, Any, int], dict[int, frozenset[int]]] = {}

    def recall(agent: int, belief: Any, action: int, view: int) -> Hashable:
        if agent not in agents:
            return 0
        if (agent, belief, action) not in known:
            after = set(base.starts.tolist())
            if belief is not None:
                rows = base.row_of[np.ix_(list(belief), base.moves[:, agent] == action)]
                after = {n for row in set(rows[rows >= 0].tolist()) for n in base.successors(row)}
                budget.spend(10 + rows.size + len(after))
            known[agent, belief, action] = split(after, base.view[:, agent])
        return known[agent, belief, action][view]

    return _expand(base, base.updates, recall, budget)


def split(nodes: Iterable[int], view: np.ndarray) -> dict[int, frozenset[int]]:
    """The nodes by their view."""
    groups = defaultdict(list)
    for node in sorted(nodes):
        groups[view.item(node)].append(node)
    return {seen: frozenset(group) for seen, group in groups.items()}


def _expand(base: DecPomdp, updates: tuple[int, ...], recall: Recall, budget: Budget) -> DecPomdp:
    counts, agents = base.product.graph.action_counts, range(len(updates))
    sizes = np.multiply(counts, updates)
    budget.spend(int(np.prod(sizes, dtype=float)) * int(base.playing.sum()))
    moves = joint_actions(sizes.tolist())
    below = np.ravel_multi_index(tuple((moves // np.array(updates)).T), counts)
    views: dict[tuple[int, Hashable], int] = {(0, None): 0}
    meaning: list[tuple[int, Hashable]] = [(0, None)]
    number: dict[tuple[int, ...], int] = {}
    nodes: list[tuple[int, ...]] = []  # the node of `base`, then each agent's view

    def enter(node: int, before: Iterable[int], move: Iterable[int]) -> int:
        own = []
        for agent, last, mine, seen in zip(agents, before, move, plain[node], strict=True):
            key = (seen, recall(agent, meaning[last][1], mine, seen) if seen else None)
            if key not in views:
                views[key] = len(meaning)
                meaning.append(key)
            own.append(views[key])
        if (state := (node, *own)) not in number:
            number[state] = len(nodes)
            nodes.append(state)
        return number[state]

    plain, nothing, listed = base.view.tolist(), [0] * len(updates), moves.tolist()
    starts = [enter(node, nothing, nothing) for node in base.starts.tolist()]
    row_start, edge_start, target, base_row, row_of = [0], [0], [], list[int](), []
    for node, *own in nodes:  # the list grows on the way
        rows, mine = dict[tuple[int, ...], int](), base.row_of[node, below]
        for joint in np.flatnonzero(mine >= 0).tolist():
            row = mine.item(joint)
            after = [enter(each, own, listed[joint]) for each in base.successors(row)]
            budget.spend(len(after) * len(updates))
            mine[joint] = rows.setdefault((row, *after), len(base_row))
            if mine[joint] == len(base_row):
                base_row.append(row)
                target += after
                edge_start.append(len(target))
        budget.spend(1 + len(mine) // 8)
        row_start.append(len(base_row))
        row_of.append(mine)

    table, seen = np.array(nodes, np.int32), np.array([seen for seen, _ in meaning])
    legal = np.zeros((len(seen), sizes.max()), bool)
    for agent, count in enumerate(counts):
        own_views = np.flatnonzero(base.owner[seen] == agent)
        offered = base.legal[seen[own_views], :count]
        legal[own_views, : sizes[agent]] = offered.repeat(updates[agent], axis=1)
    return DecPomdp(
        product=base.product,
        node=base.node[table[:, 0]],
        rows=Rows(np.array(row_start), np.array(edge_start), np.array(target, np.int32)),
        graph_row=base.graph_row[base_row],
        row_of=np.array(row_of, np.int32),
        starts=np.array(starts, np.int32),
        view=table[:, 1:],
        legal=legal,
        updates=updates,
    )
