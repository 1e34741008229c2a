"""Another party's PettingZoo environment: checking what it gives."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from pettingzoo import ParallelEnv

from shieldwall.errors import InputError, unknown
from shieldwall.logic.comparison import whole

Infos = dict[str, dict[str, Any]]
# From an agent and its observation in the environment, to its observation in the model.
Observe = Callable[[str, Any], Any]

_TRUTHS = (int, np.bool_, np.integer)


def split_mask(observation: Any, info: Mapping[str, Any]) -> tuple[Any, np.ndarray | None]:
    """An observation without its mask, and the mask, wherever PettingZoo allows it to be."""
    if not isinstance(observation, dict) or "action_mask" not in observation:
        return observation, info.get("action_mask")
    rest = {key: part for key, part in observation.items() if key != "action_mask"}
    seen = rest["observation"] if list(rest) == ["observation"] else rest
    return seen, narrowed(observation["action_mask"], info.get("action_mask"))


def narrowed(mask: Any, other: Any) -> Any:
    """What both allow, where an environment gives its mask in two places."""
    if other is None or other is mask:
        return mask
    if np.shape(mask) != np.shape(other):
        raise InputError(f"The environment gave two masks of unlike shapes: {mask!r}, {other!r}.")
    return np.asarray(mask) * np.asarray(other, bool)


def without_mask(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """The space of the observations that `split_mask` returns."""
    if not isinstance(space, spaces.Dict) or "action_mask" not in space.spaces:
        return space
    rest, _ = split_mask(dict(space.spaces), {})
    return spaces.Dict(rest) if isinstance(rest, dict) else rest


def require_hooks(**hooks: Any) -> None:
    for name, hook in hooks.items():
        if not callable(hook):
            raise InputError(f"{name}= must be a function of the environment, not {hook!r}.")


def require_observe(hook: Any) -> None:
    if hook is not None and not callable(hook):
        raise InputError(
            f"observe= must be a function of an agent and its observation, not {hook!r}."
        )


class Declared:
    """The agents and observation spaces that an environment began with, to hold it to them."""

    def __init__(self, env: ParallelEnv) -> None:
        self._env = env
        self._spaces = {a: without_mask(env.observation_space(a)) for a in env.possible_agents}
        self._shapes = {agent: space.shape for agent, space in self._spaces.items()}

    def require(self, observations: Mapping[str, Any]) -> None:
        for agent in self._env.agents:
            if agent not in self._spaces:
                raise unknown("agent in env.agents:", agent, self._spaces)
        for agent, space in self._spaces.items():
            seen = observations.get(agent)
            # The usual cases first: this runs at every step.
            if (() if type(seen) is int else getattr(seen, "shape", -1)) == self._shapes[agent]:
                continue
            if agent in observations and not _fits(space, split_mask(seen, {})[0]):
                raise InputError(
                    f"{agent} got the observation {observations[agent]!r:.200}, which has another "
                    f"width than its observation space, {space}."
                )


def _fits(space: spaces.Space[Any], seen: Any) -> bool:
    if (shape := space.shape) is not None:
        return getattr(seen, "shape", None) == shape or np.size(seen) == math.prod(shape)
    if isinstance(space, spaces.Dict):
        parts = space.spaces.items()
        return isinstance(seen, Mapping) and all(k in seen and _fits(s, seen[k]) for k, s in parts)
    if isinstance(space, spaces.Tuple):
        whole = isinstance(seen, Collection) and len(seen) == len(space)
        return whole and all(map(_fits, space.spaces, seen))
    return True


def checked_reset(
    env: ParallelEnv, seed: int | None, options: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], Infos]:
    result = env.reset(seed=seed) if options is None else env.reset(seed=seed, options=options)
    if not (isinstance(result, tuple) and len(result) == 2 and hasattr(env, "agents")):
        raise InputError(
            "The environment's reset() must set env.agents and return (observations, infos), as "
            "PettingZoo's parallel interface asks."
        )
    return result


def own_mask(agent: str, given: Any, count: int) -> np.ndarray:
    """bool [count]: the mask that the environment itself gave to an agent."""
    mask = np.asarray(given, bool)
    if mask.shape != (count,) or not mask.any():
        raise InputError(
            f"The environment gave {agent} the mask {given!r}. It must have {count} entries and "
            "allow at least one action."
        )
    return mask


def require_parallel(env: Any) -> None:
    if hasattr(env, "agent_iter"):
        raise InputError(
            "This is a turn-based (AEC) environment. Use its parallel_env(), or convert it with "
            "pettingzoo.utils.aec_to_parallel."
        )
    if isinstance(env, VectorEnv):
        raise InputError("This is a vector environment. Wrap each environment before it goes in.")
    if isinstance(env, type) or not hasattr(env, "possible_agents"):
        raise InputError(f"Expected a PettingZoo parallel environment, not {env!r}.")


def require_same_team(env: Any, agents: Sequence[str], action_counts: Sequence[int]) -> None:
    require_parallel(env)
    team = list(env.possible_agents)
    if set(team) != set(agents):
        raise InputError(
            f"The environment's possible_agents are {team}, but the model's are "
            f"{list(agents)}. Give the model the same names."
        )
    for agent, count in zip(agents, action_counts, strict=True):
        space = env.action_space(agent)
        if not isinstance(space, spaces.Discrete) or (space.n, space.start) != (count, 0):
            raise InputError(
                f"{agent} has the action space {space}, but Discrete({count}) in the model."
            )


def real_quantities(returned: Any, needed: Collection[str]) -> dict[str, int]:
    """The values of the `needed` quantities, which stand in the dict of labels."""
    for name in needed:
        if not isinstance(returned, Mapping) or name not in returned:
            raise InputError(
                f"labels(env) lacks the quantity {name!r}, which the formula compares. Give a dict "
                f"with its value beside the labels, as in {{{name!r}: 3}}, not {returned!r:.200}."
            )
    return {name: whole(name, returned[name]) for name in needed}


def real_labels(returned: Any, declared: frozenset[str], needed: Iterable[str]) -> Collection[str]:
    """The true labels, from a dict that has all the `needed` ones, or a set of `declared` ones."""
    if type(returned) is dict or isinstance(returned, Mapping):
        true = []
        for name in needed:
            holds = returned.get(name)
            # None, from a function that forgot to return, would be false for ever.
            if not isinstance(holds, _TRUTHS):
                if name not in returned:
                    raise InputError(
                        f"labels(env) lacks the label {name!r}. It gave {list(returned)}."
                    )
                raise InputError(f"labels(env) gave {holds!r} for {name!r}, not True or False.")
            if holds:
                true.append(name)
        return true
    listed = isinstance(returned, set | frozenset | list | tuple)
    if not listed or not all(isinstance(name, str) for name in returned):
        raise InputError(
            f"labels(env) must give a dict of labels to True or False, or the set of the true "
            f"ones, not {returned!r}."
        )
    # A misspelt label would otherwise be false for ever, and hide every violation.
    if not declared.issuperset(returned):
        raise unknown("label", min(set(returned) - declared, key=repr), sorted(declared))
    return returned
