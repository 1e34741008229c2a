"""Choosing the action that an agent in several derived views can always fall back on."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import joint_actions
from shieldwall.spec.view import View
from shieldwall.synthesis.views.derived import DerivedView

# How many choices may be taken back.
_RETRIES = 200


def fallbacks(
    views: Sequence[View], realisable: Callable[[View, Mapping[str, int]], bool]
) -> dict[str, int]:
    """An action for each agent that is in several views; if possible, such that all are won."""
    homes: dict[str, list[View]] = {}
    for view in views:
        for agent in view.agents:
            homes.setdefault(agent, []).append(view)
    options = {agent: _options(agent, own) for agent, own in homes.items() if len(own) > 1}
    first = {agent: actions[0] for agent, actions in options.items()}
    if all(len(actions) == 1 for actions in options.values()):
        return first
    if any(not realisable(view, first) and not realisable(view, {}) for view in views):
        return first
    agents, chosen, retries = list(options), dict[str, int](), 0
    untried = [iter(options[agents[0]])]
    while untried and retries < _RETRIES:
        agent = agents[len(untried) - 1]
        if (action := next(untried[-1], None)) is None:
            untried.pop()
            chosen.pop(agent)
            continue
        chosen[agent] = action
        if not all(
            realisable(view, chosen) for view in homes[agent] if _fixed(view, chosen, first)
        ):
            retries += 1
        elif len(untried) == len(agents):
            return chosen
        else:
            untried.append(iter(options[agents[len(untried)]]))
    return first


def _fixed(view: View, chosen: Mapping[str, int], shared: Mapping[str, int]) -> bool:
    return all(agent in chosen for agent in view.agents if agent in shared)


def _options(agent: str, views: Sequence[View]) -> list[int]:
    """The action that the views name; or else all, those that change the least first."""
    derived = [view for view in views if isinstance(view, DerivedView)]
    silent = [view for view in derived if agent not in view.fallback]
    given = {view.name: view.fallback.get(agent) for view in views if view not in silent}
    if given:
        action, *others = set(given.values())
        if action is None or others:
            raise InputError(
                f"{agent} is in several views, so all of them must give it the same fallback "
                f"action. They give it {given}."
            )
        return [action]
    return np.argsort(sum(_change(agent, view) for view in derived), kind="stable").tolist()


def _change(agent: str, view: DerivedView) -> np.ndarray:
    """For each action of the agent, how many numbers of the view it changes on average."""
    steps, side, counts = view.source.steps, view.agents.index(agent), view.graph.action_counts
    action = joint_actions(counts)[steps.joint, side]
    changed = (steps.states[steps.source] != steps.states[steps.target]).sum(axis=1)
    taken = np.bincount(action, minlength=counts[side])
    return np.where(
        taken, np.bincount(action, changed, counts[side]) / np.maximum(taken, 1), np.inf
    )
