"""An environment that reports one agent's cost, as a safety model defines it."""

from collections.abc import Mapping
from typing import Any

from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from shieldwall.envs.masked import StepResult
from shieldwall.errors import InputError
from shieldwall.game.outside import Infos, require_parallel, split_mask
from shieldwall.spec.abstraction import (
    SafetyAbstraction,
    TemporalSafety,
    require_agent,
    require_model,
)


class LabelledEnv(BaseParallelWrapper):
    """Any PettingZoo parallel environment, with the cost of `agent_id` in that agent's info.

    `cost` is 1.0 when the agent's new observation is unsafe, else 0.0, and `cumulative_cost` is
    the sum over the episode. The first observation counts too, as it does in a graph. Nothing else
    changes, and the model alone decides what is safe.

    Attributes:
        abstraction: The safety model.
        agent_id: The tracked agent.
        safety_state: The model's abstract state for the tracked agent's latest observation.
        cumulative_cost: The episode's cost so far.
    """

    def __init__(self, env: ParallelEnv, abstraction: SafetyAbstraction, agent_id: str) -> None:
        require_parallel(env)
        require_model(abstraction, list(env.possible_agents), agent_id)
        super().__init__(env)
        self.abstraction, self.agent_id = abstraction, agent_id
        self.safety_state: Any = None
        self.cumulative_cost = 0.0

    def safe(self, observation: Any, agent_id: str) -> bool:
        """The model's verdict on one observation. A formula reads it as an episode's first."""
        require_agent(self.abstraction, agent_id)
        state = self.abstraction.abstract_state(split_mask(observation, {})[0])
        return bool(self.abstraction.is_safe(state, agent_id))

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.safety_state, self.cumulative_cost = None, 0.0
        return observations, self._charge(observations, infos)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        was_playing = self.agent_id in self.env.agents
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        # Some environments go on repeating the last observation of an agent that has left.
        if was_playing or self.agent_id in self.env.agents:
            if self.agent_id not in observations:
                raise InputError(
                    f"{self.agent_id} made a step and got no observation, so the step cannot be "
                    "labelled. An agent must get one on the step that ends its game, too."
                )
            infos = self._charge(observations, infos)
        return observations, rewards, terminations, truncations, infos

    def _charge(self, observations: Mapping[str, Any], infos: Infos) -> Infos:
        agent, model = self.agent_id, self.abstraction
        if agent not in observations:
            return infos
        seen, _ = split_mask(observations[agent], {})
        if isinstance(model, TemporalSafety):
            self.safety_state = model.abstract_state(seen, self.safety_state)
        else:
            self.safety_state = model.abstract_state(seen)
        cost = 0.0 if model.is_safe(self.safety_state, agent) else 1.0
        self.cumulative_cost += cost
        # A copy, since an environment may hand the same dict to every agent.
        own = {**infos.get(agent, {}), "cost": cost, "cumulative_cost": self.cumulative_cost}
        return {**infos, agent: own}
