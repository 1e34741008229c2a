"""One agent's side of a PettingZoo environment, as a Gymnasium environment."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from shieldwall.errors import InputError, ShieldError, unknown
from shieldwall.game.outside import require_parallel, split_mask, without_mask
from shieldwall.runtime.arrays import draw_allowed
from shieldwall.runtime.draws import Draws

Policy = Callable[[Any, np.ndarray], Any]


class SingleAgentEnv(gymnasium.Env[Any, Any]):
    """The Gymnasium view of one agent in a shielded PettingZoo environment.

    Observations come without their mask, which `action_masks` gives, as sb3-contrib expects. The
    episode ends when this agent's does.

    Args:
        env: A parallel environment with masks in its observations or infos.
        agent: The agent that the trainer controls. It may be left out if there is just one.
        others: How the other agents play: a function from an observation and an int8 mask to an
            action, or "random" for an even draw from the mask; or a dict of these by agent.

    Attributes:
        parallel_env: `env`, which counts violations and interventions.
    """

    def __init__(
        self,
        env: ParallelEnv,
        agent: str | None = None,
        *,
        others: Policy | str | Mapping[str, Policy | str] | None = None,
    ) -> None:
        require_parallel(env)
        team = list(env.possible_agents)
        if agent is None and len(team) > 1:
            raise InputError(f"Name the agent to control: one of {', '.join(map(str, team))}.")
        if agent is not None and agent not in team:
            raise unknown("agent", agent, team)
        self.parallel_env, self.agent = env, team[0] if agent is None else agent
        self._policies = _policies(others, [other for other in team if other != self.agent])
        self.observation_space = without_mask(env.observation_space(self.agent))
        self.action_space = env.action_space(self.agent)
        self.metadata = {"render_modes": [], **getattr(env, "metadata", {})}
        self.render_mode = getattr(env, "render_mode", None)
        self.np_random = Draws()
        self._views: dict[str, tuple[Any, np.ndarray]] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            # The environment inside may seed itself just as Gymnasium does, and would then share
            # its draws with the random policies.
            seed = int(self.np_random.integers(2**31))
        return self._look(*self.parallel_env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env, agent = self.parallel_env, self.agent
        if not self._views or agent not in env.agents:
            raise InputError("No episode is running. Call reset() before step().")
        actions = {a: action if a == agent else self._choice(a) for a in env.agents}
        observations, rewards, terminated, truncated, infos = env.step(actions)
        seen, info = self._look(observations, infos)
        return seen, float(rewards[agent]), bool(terminated[agent]), bool(truncated[agent]), info

    def action_masks(self) -> np.ndarray:
        """bool [actions]: what the agent may do now."""
        if not self._views:
            raise InputError("There is no episode yet. Call reset() first.")
        return self._views[self.agent][1].astype(bool)

    def render(self) -> Any:
        return self.parallel_env.render()

    def close(self) -> None:
        self.parallel_env.close()

    def _choice(self, agent: str) -> Any:
        policy, (seen, mask) = self._policies[agent], self._views[agent]
        return policy(seen, mask) if callable(policy) else draw_allowed(mask, self.np_random)

    def _look(self, observations: Any, infos: Any) -> tuple[Any, dict[str, Any]]:
        for agent in {self.agent, *self.parallel_env.agents}:
            seen, mask = split_mask(observations[agent], infos[agent])
            if mask is None:
                raise InputError(f"{agent} has no action_mask. Shield the environment first.")
            mask = np.asarray(mask, np.int8)
            if agent in self.parallel_env.agents and not mask.any():
                raise ShieldError(f"The mask of {agent} allows no action.")
            self._views[agent] = seen, mask
        return self._views[self.agent][0], dict(infos[self.agent])


def _policies(others: Any, agents: list[str]) -> dict[str, Policy | str]:
    policies = dict(others) if isinstance(others, Mapping) else dict.fromkeys(agents, others)
    for agent in policies:
        if agent not in agents:
            raise unknown("other agent", agent, agents)
    for agent in agents:
        if not callable(policies.get(agent)) and policies.get(agent) != "random":
            raise InputError(
                f"Say how {agent} plays. In others=, give a function of (observation, mask) or "
                f"'random', not {policies.get(agent)!r}."
            )
    return policies
