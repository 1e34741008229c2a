"""Reading the observations and legal actions that a deployed agent hands over."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.runtime.layout import Layout, Reading


def read_observation(agent: str, given: Any, widths: range) -> np.ndarray:
    """float32 [features], padded to the greatest of `widths`."""
    seen = _numbers(given)
    if seen is None or seen.ndim > 1 or seen.size not in widths:
        sizes = f"{widths[0]} to " * (len(widths) > 1) + str(widths[-1])
        held = f"is {given!r:.60}" if seen is None else f"has the shape {seen.shape}"
        raise InputError(
            f"The observation of {agent} {held}, and should be {sizes} numbers in a row. "
            "Give the game's plain array for that agent, without a mask."
        )
    padded = np.zeros(widths[-1], np.float32)
    with np.errstate(over="ignore"):
        padded[: seen.size] = seen
    return padded


def read_legal(agent: str, given: Any, count: int) -> np.ndarray:
    """bool [count]. None stands for all. It may be padded to a teammate's number of actions."""
    if given is None:
        return np.ones(count, bool)
    legal = _numbers(given)
    fits = legal is not None and legal.ndim == 1 and len(legal) >= count
    if legal is None or not fits or legal[count:].any() or ((legal != 0) & (legal != 1)).any():
        raise InputError(
            f"The legal actions of {agent} are {given!r:.60}. "
            f"Give True or False for each of its {count} actions."
        )
    return legal[:count].astype(bool)


def own_reading(layout: Layout, agents: Sequence[str], observations: Any, legal: Any) -> Reading:
    """For a layout with `widths`. Both are by agent; one without an observation has finished."""
    counts = layout.action_counts
    observations = _by_agent("observations", observations, agents)
    legal = {} if legal is None else _by_agent("legal actions", legal, agents)
    # No table knows NaN, so an agent that was left out cannot come back with a stale memory.
    seen = np.full((len(agents), max(widths[-1] for widths in layout.widths)), np.nan, np.float32)
    available = np.zeros((len(agents), max(counts)), bool)
    available[:, 0] = True
    for i, agent in enumerate(agents):
        if agent not in observations:
            continue
        seen[i] = read_observation(agent, observations[agent], layout.widths[i])
        if layout.needs_legal and legal.get(agent) is None:
            raise InputError(
                "The observations of this game do not show which actions are legal, and the masks "
                f"depend on that. Pass `legal`, with True or False for each action of {agent}."
            )
        available[i, : counts[i]] = read_legal(agent, legal.get(agent), counts[i])
    finished = np.array([agent not in observations for agent in agents])
    return Reading((), available, finished, observations=seen)


def _by_agent(what: str, given: Any, agents: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        if getattr(given, "ndim", 0) == 2 and len(given) == len(agents):
            return dict(zip(agents, given, strict=True))
        raise InputError(
            f"This shield reads each agent's own observation, not the state. Give the {what} as a "
            f"dict by agent, or as an array with a row for each, not as {given!r:.60}."
        )
    for agent in given.keys() - set(agents):
        raise unknown("agent", agent, agents)
    return given


def _numbers(given: Any) -> np.ndarray | None:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None
