"""Why a shield from views masks an action: a trace of the view that masks it."""

from collections.abc import Iterator

import numpy as np

from shieldwall.errors import InputError, NoShieldError
from shieldwall.graph.trace import counterexample
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.view import View
from shieldwall.synthesis.explicit.explain import Explanation, Query, asked_actions, with_others
from shieldwall.synthesis.explicit.masks import sides
from shieldwall.synthesis.explicit.product import letter_tables
from shieldwall.synthesis.views.composition import Composition


def explain_views(team: Composition, query: Query) -> list[Explanation]:
    """Given a state, in every view; otherwise in the one that masks such an action soonest."""
    if isinstance(query.action, list | tuple):
        raise InputError("A joint action needs --shield joint, which views do not give.")
    if not team.realisable:
        raise NoShieldError(f"{team.certificate.name} has no masks. {team.counterexample}")
    places = {view: fits for view, fits in _fitting(team, query) if len(fits)}
    needed = len(team.views) if query.state is not None and query.where is None else 1
    if len(places) < needed:
        raise InputError("Under this shield the team never reaches such a state.")
    found, asked = [], asked_actions(team.task, query)
    for view, fits in places.items():
        solved = team.solutions[view]
        nodes = solved.reachable.base_node[fits]
        masked = sides(solved.product.available[nodes], solved.graph.action_counts)
        agents = list(map(team.task.game.agent_index, view.agents))
        masked &= ~solved.masks[nodes] & asked[agents, : masked.shape[2]]
        for first in np.flatnonzero(masked.any(axis=(1, 2)))[:1].tolist():
            path = solved.product.path(solved.reachable, int(fits[first]), solved.actions)
            found.append((len(path), view, int(nodes[first]), np.argwhere(masked[first]).tolist()))
    if query.state is None:
        found = sorted(found, key=lambda each: each[0])[:1]
    return [_explain(team, view, node, *pair) for _, view, node, pairs in found for pair in pairs]


def _fitting(team: Composition, query: Query) -> Iterator[tuple[View, np.ndarray]]:
    """Each view that can tell, with the places among its reachable nodes that fit the query."""
    fits = {view: np.ones(team.graphs[view].graph.state_count, bool) for view in team.views}
    if (state := query.state) is not None:
        low, high = team.task.game.field_bounds
        if len(state) != len(low) or (state < low).any() or (state > high).any():
            raise InputError(f"A state has {len(low)} fields within the bounds, not {list(state)}.")
        for view, key in zip(fits, team.projection.keys(np.array(state, np.int32)), strict=True):
            fits[view] &= team.graphs[view].keys == key
    if query.where is not None:
        monitor = compile_formula(team.task, query.where, team.limits)
        told = {view: _holds(team, view, monitor) for view in fits}
        fits = {view: fits[view] & own for view, own in told.items() if own is not None}
        if not fits:
            raise InputError(f"No one view knows all the labels of {query.where}. Use fewer.")
    for view, own in fits.items():
        solved = team.solutions[view]
        yield view, np.flatnonzero(own[solved.product.state[solved.reachable.base_node]])


def _holds(team: Composition, view: View, condition: Monitor) -> np.ndarray | None:
    """bool [states]; None unless the view knows the labels exactly."""
    graph = team.graphs[view].exactly(condition.labels)
    if len(graph.label_names) < len(condition.labels):
        return None
    letter, (table,) = letter_tables(graph, [condition])
    return np.asarray(table[0, letter] != REJECT)


def _explain(team: Composition, view: View, node: int, side: int, action: int) -> Explanation:
    solved, game, agent = team.solutions[view], team.task.game, view.agents[side]
    joints, region = with_others(solved, node, side, action), solved.regions[0]
    if team.kind == "local":
        region = solved.regions[side]
        node = int(solved.own_nodes(region)[node])
    joint, after, state = region.quickest_loss(node, joints)
    here = int(region.product.state[node])
    path, rejecting = region.play_out([(-1, here), (joint, state)], node, after)
    cause = f"{agent} may not play {game.action_names[action] if game.action_names else action}: "
    broken = region.product.monitors[rejecting[0]] if rejecting else None
    owner = None
    if broken is None:
        cause += "what may follow is safe only if agents do more than their fallback actions."
    else:
        owner = agent if team.kind == "local" else view.agents[rejecting[0]]
        cause += (
            f"it endangers the obligation of {owner}, {broken.formula}, which can then be violated "
            f"by step {len(path) - 1}."
        )
    trace = counterexample(cause, view.game, solved.graph, path, broken.labels if broken else ())
    found = team.within(view, trace)
    return Explanation(agent, action, broken.formula if broken else None, owner, found)
