"""From masks on a Dec-POMDP to each agent's table, with as few memory states as merging finds."""

from collections import defaultdict

import numpy as np

from shieldwall.runtime.observations import AgentTable
from shieldwall.solve.product import spans
from shieldwall.synthesis.own.pomdp import numbered
from shieldwall.synthesis.own.search import Found
from shieldwall.synthesis.own.sensors import Sensor

# What a memory state does: for each observation, the mask and the state after each allowed action.
Behaviour = dict[int, tuple[tuple[int, ...], tuple[int, ...]]]
_MERGES_TRIED = 64


def agent_table(found: Found, agent: int, sensor: Sensor, place: np.ndarray) -> AgentTable:
    """`place` gives the row of `sensor.levels` for each node of the product."""
    pomdp = found.pomdp
    count = pomdp.product.graph.action_counts[agent]
    nodes = pomdp.under(found.masks).base_node
    view, playing = pomdp.view[nodes, agent], pomdp.playing[nodes]
    masks, legal = pomdp.actions(found.masks, agent), pomdp.actions(pomdp.legal, agent)
    masks[0, 0] = legal[0, 0] = True  # as at the end of any episode
    seen = sensor.levels[place[pomdp.node[nodes]]]
    if not _determines(numbered(seen)[playing], legal[view[playing]]):
        seen = np.column_stack([seen, legal[view]])
    symbol = numbered(seen)
    example = np.empty(symbol.max() + 1, int)
    # Where an episode's end looks like a state in play, the latter is written last.
    for chosen in (~playing, playing):
        example[symbol[chosen]] = np.flatnonzero(chosen)

    if _determines(symbol[playing], masks[view[playing]]):
        state, shown = np.zeros(len(example), int), np.arange(len(example))
        own, after = masks[view[example]], np.zeros((len(example), count), int)
    else:
        by_node = np.zeros(len(pomdp.node), int)
        by_node[nodes] = symbol
        state, shown, own, after = _automaton(found, agent, nodes, by_node, masks)
    return AgentTable(
        features=sensor.features,
        edges=sensor.edges,
        keys=_small(np.column_stack([state, seen[example[shown]]])),
        masks=own,
        updates=_small(after),
    )


def _determines(number: np.ndarray, rows: np.ndarray) -> bool:
    pairs = numbered(np.column_stack([number, rows]))
    return len(np.unique(pairs)) == len(np.unique(number))


def _small(array: np.ndarray) -> np.ndarray:
    return array.astype(np.min_scalar_type(-int(array.max()) - 1))


def _automaton(
    found: Found, agent: int, nodes: np.ndarray, symbol: np.ndarray, masks: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each row's memory state, observation, mask and updates."""
    pomdp, count = found.pomdp, masks.shape[1]
    # Before merging, a memory state is the last view and action, or 0 at the start.
    source, joints = np.nonzero(pomdp.joint(found.masks, nodes))
    owner, edges = spans(pomdp.rows.edge_start, pomdp.row_of[nodes[source], joints])
    last = pomdp.view[nodes[source], agent] * count
    last = last + pomdp.moves[joints, agent] // pomdp.updates[agent]
    last = np.append(np.zeros_like(pomdp.starts), last[owner])
    target = np.append(pomdp.starts, pomdp.rows.target[edges])
    steps = np.unique(np.column_stack([last, symbol[target], pomdp.view[target, agent]]), axis=0)
    behaviours = defaultdict[int, Behaviour](dict)
    for state, seen, view in steps[steps[:, 2] > 0].tolist():
        actions = tuple(np.flatnonzero(masks[view]).tolist())
        behaviours[state][seen] = actions, tuple(view * count + action for action in actions)
    merged = _merge(behaviours, np.unique(last).tolist())

    rows: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
    for state, seen, view in steps[np.argsort(steps[:, 2] > 0, kind="stable")].tolist():
        after = [merged.get(view * count + action, 0) for action in range(count)]
        rows[merged[state], seen] = masks[view], np.array(after)
    return (*np.array(list(rows)).T, *map(np.array, zip(*rows.values(), strict=True)))


def _merge(behaviours: dict[int, Behaviour], states: list[int]) -> dict[int, int]:
    """A new number for each state, shared only by states that no future tells apart."""
    parent: dict[int, int] = {}

    def root(state: int) -> int:
        while state in parent:
            state = parent[state]
        return state

    def join(first: int, second: int) -> bool:
        pending, joined, added = [(first, second)], [], []
        while pending:
            into, other = sorted(map(root, pending.pop()))
            if into == other:
                continue
            parent[other] = into
            joined.append(other)
            for seen, (actions, after) in behaviours[other].items():
                if seen not in behaviours[into]:
                    behaviours[into][seen] = actions, after
                    added.append((into, seen))
                elif behaviours[into][seen][0] == actions:
                    pending += zip(behaviours[into][seen][1], after, strict=True)
                else:
                    for state in joined:
                        del parent[state]
                    for state, key in added:
                        del behaviours[state][key]
                    return False
        return True

    kept: list[int] = []
    for state in states:
        if state not in parent and not any(join(each, state) for each in kept[:_MERGES_TRIED]):
            kept.append(state)
    number = {state: i for i, state in enumerate(sorted(set(map(root, states))))}
    return {state: number[root(state)] for state in states}
