"""A Gymnasium environment under a shield, by way of a team of one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from pettingzoo import ParallelEnv

from shieldwall.envs.masked import StepResult
from shieldwall.envs.single_agent import SingleAgentEnv
from shieldwall.envs.wrapper import ShieldedEnv
from shieldwall.errors import InputError
from shieldwall.game.outside import Infos, narrowed
from shieldwall.runtime.saved import SavedShield


class SoloEnv(ParallelEnv):
    """A Gymnasium environment as a PettingZoo one, with the only one of a model's `agents`."""

    def __init__(self, env: gymnasium.Env[Any, Any], agents: Sequence[str]) -> None:
        if len(agents) != 1:
            raise InputError(
                f"A Gymnasium environment has one agent, and the model has {list(agents)}. Make "
                "the others part of the model's chance, or give a PettingZoo parallel environment."
            )
        self.env, self.possible_agents, self._agent = env, list(agents), agents[0]
        self.agents: list[str] = []
        self._own_masks = None
        if env.has_wrapper_attr("action_masks"):
            self._own_masks = env.get_wrapper_attr("action_masks")

    @staticmethod
    def hook(function: Any) -> Any:
        """A function of the Gymnasium environment as one of this. Anything else is left to fail."""
        return partial(_inside, function) if callable(function) else function

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], Infos]:
        result = self.env.reset(seed=seed, options=options)
        seen, info = _parts(result, "reset", "observation", "info")
        self.agents = [self._agent]
        return {self._agent: seen}, self._infos(info)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        agent, result = self._agent, self.env.step(actions[self._agent])
        names = "observation", "reward", "terminated", "truncated", "info"
        seen, reward, over, late, info = _parts(result, "step", *names)
        self.agents = [] if over or late else [agent]
        return {agent: seen}, {agent: reward}, {agent: over}, {agent: late}, self._infos(info)

    def _infos(self, info: dict[str, Any]) -> Infos:
        if callable(self._own_masks) and self.agents:
            info = {**info, "action_mask": narrowed(self._own_masks(), info.get("action_mask"))}
        return {self._agent: info}


def _inside(function: Callable[[Any], Any], solo: SoloEnv) -> Any:
    return function(solo.env)


def _parts(result: Any, method: str, *names: str) -> Any:
    if not (
        isinstance(result, tuple) and len(result) == len(names) and isinstance(result[-1], dict)
    ):
        raise InputError(
            f"The environment's {method}() must return ({', '.join(names)}), as Gymnasium asks."
        )
    return result


class ShieldedGymEnv(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """What `shield_env` returns for a Gymnasium environment.

    Each info also has the int8 `action_mask`, and the integers `violation`, `intervention` and
    `action`, as for a team.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], saved: SavedShield, *, mask: str, **options: Any
    ) -> None:
        # So that `spec.make()` gives a shielded environment, not the bare one.
        RecordConstructorArgs.__init__(
            self, saved=saved, mask=mask, _disable_deepcopy=True, **options
        )
        gymnasium.Wrapper.__init__(self, env)
        options |= {name: SoloEnv.hook(options[name]) for name in ("project", "labels")}
        place = "info" if mask == "observation" else mask
        self._team = ShieldedEnv(SoloEnv(env, saved.claim["agents"]), saved, mask=place, **options)
        self._single = SingleAgentEnv(self._team)
        self.observation_space = self._single.observation_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # The seed goes in unchanged, so it gives the episode that it gives without the shield.
        return self._single._look(*self._team.reset(seed, options))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._single.step(action)

    def action_masks(self) -> np.ndarray:
        """bool [actions]: what the agent may do now."""
        return self._single.action_masks()

    @property
    def episodes(self) -> int:
        """How many episodes have ended, or were given up for a reset after a step."""
        return self._team.episodes

    @property
    def violations(self) -> int:
        """How many episodes had a violation."""
        return self._team.violations

    @property
    def interventions(self) -> int:
        """How many actions the shield has replaced."""
        return self._team.interventions
