"""Learning an opponent from a log of observations and actions."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.game.outside import split_mask
from shieldwall.infer.confidence import miss_chance
from shieldwall.infer.learned_opponent import LearnedOpponent, opponent_from_counts, own_action
from shieldwall.runtime.actions import ActionReader
from shieldwall.spec.abstraction import require_observed
from shieldwall.spec.observed import NO_NODE, Moment, ObservedGraph
from shieldwall.spec.roles import in_order


def opponent_from_play(
    graph: ObservedGraph, play: Iterable[Any], agents: Any, confidence: float
) -> LearnedOpponent:
    require_observed(graph)
    miss_chance(confidence)
    joint_graph, nodes, team = graph.graph, graph.nodes, (*graph.graph.agents, *graph.others)
    named: Any = [agents] if isinstance(agents, str | Integral) else agents
    modelled = in_order(joint_graph.agents, named)
    sizes = [joint_graph.action_counts[joint_graph.agents.index(agent)] for agent in modelled]
    reader, rng = ActionReader(modelled, sizes), np.random.default_rng(0)
    counts = np.zeros((joint_graph.state_count, *sizes), np.int64)
    for number, step in enumerate(play):
        moment, actions = _logged(number, step)
        for agent in (*moment.observations, *actions):
            if agent not in team:
                raise unknown(f"agent in step {number} of the play:", agent, team)
        node = nodes.find(moment)
        if node == NO_NODE and not graph.unseen_start:
            raise InputError(
                f"Step {number} of the play shows {moment.observations}, which is no state of the "
                "graph. Log the game's own observations, without a shield's features."
            )
        if node != NO_NODE:
            live = [agent for agent in modelled if nodes.plays(node, agent)]
            played, policy = reader.read({a: actions[a] for a in live if a in actions}, live, rng)
            if policy is not None:
                raise InputError(f"Step {number} of the play has probabilities. Log the actions.")
            counts[node, *played] += 1
    counts = counts.reshape(len(counts), -1)
    if not counts.any():
        raise InputError("No step of the play is in a state of the graph, so it teaches nothing.")
    theirs, possible = own_action(joint_graph, modelled)[0], np.zeros(counts.shape, bool)
    state, joint = np.nonzero(joint_graph.choice >= 0)
    possible[state, theirs[joint]] = True
    if len(wrong := np.flatnonzero(((counts > 0) & ~possible).any(axis=1))):
        raise InputError(
            f"In the state {nodes.key(int(wrong[0]))!r}, the play has an action that the graph "
            "does not offer. Pair each action with the observations from before it."
        )
    model = opponent_from_counts(joint_graph, modelled, counts, confidence=confidence)
    return LearnedOpponent(model, joint_graph)


def _logged(number: int, step: Any) -> tuple[Moment, Mapping[str, Any]]:
    pair = isinstance(step, Sequence) and len(step) == 2
    if not pair or not all(isinstance(part, Mapping) for part in step):
        raise InputError(
            f"Step {number} of the play is {step!r}, not a pair of dicts by agent: the "
            "observations, and the actions."
        )
    observations, actions = step
    seen = {agent: split_mask(observation, {})[0] for agent, observation in observations.items()}
    return Moment(seen, tuple(agent for agent in seen if agent in actions)), actions
