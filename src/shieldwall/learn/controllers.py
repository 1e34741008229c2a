"""Who decides: each agent for itself, or one controller for all.

Learners see only controllers, so the same PPO is independent or joint.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from shieldwall.learn import masked
from shieldwall.play.episode import Episode, Outcome, ShieldedGame


class Memory(NamedTuple):
    """What recurrent controllers bring to a state."""

    held: Float[Array, "*batch controllers width"]
    stale: Bool[Array, "*batch 1 1"]  # an episode begins here, so `held` counts as zeros


class Percept(NamedTuple):
    """What the controllers have before them in one state."""

    observations: Float[Array, "*batch controllers features"]
    masks: Bool[Array, "*batch controllers actions"]
    critic_inputs: Float[Array, "*batch rows state_features"] | None  # None: the observations
    memory: Memory | None = None


@dataclass(frozen=True)
class Decentralised:
    """A controller for each agent that is not scripted."""

    agents: tuple[int, ...]
    central_critic: bool = False

    def own(self, per_agent: Array) -> Array:
        """The rows of the agents that learn."""
        everyone = len(self.agents) == len(per_agent)
        return per_agent if everyone else per_agent[np.array(self.agents)]

    def look(self, env: ShieldedGame, episode: Episode) -> Percept:
        state = env.global_state(episode)[None] if self.central_critic else None
        return Percept(self.own(env.observe(episode)), self.own(env.allowed(episode)), state)

    def finished(self, env: ShieldedGame, episode: Episode) -> Bool[Array, " controllers"]:
        return self.own(env.game.finished(episode.state)) | env.game.terminal(episode.state)

    def team_policy(
        self, policy: Float[Array, "controllers actions"], masks: Bool[Array, "agents actions"]
    ) -> Float[Array, "agents actions"]:
        """A row for every agent. Those of scripted agents are even over their masks."""
        if len(self.agents) == len(masks):
            return policy
        return masked.uniform(masks).at[np.array(self.agents)].set(policy)

    def step(
        self, env: ShieldedGame, episode: Episode, choices: Array, policy: Array, key: Array
    ) -> tuple[Episode, Outcome]:
        """Play the `choices`, drawn from `policy`, which a projecting shield needs to know."""
        if any(env.scripted):
            choices = jnp.zeros(len(env.scripted), jnp.int32).at[np.array(self.agents)].set(choices)
            policy = self.team_policy(policy, env.allowed(episode))
        return env.step(episode, choices, key, policy)


@dataclass(frozen=True)
class Centralised:
    """One controller that sees the global state, picks a joint action and earns the mean reward."""

    def own(self, per_agent: Float[Array, " agents"]) -> Float[Array, " 1"]:
        return per_agent.mean(keepdims=True)

    def look(self, env: ShieldedGame, episode: Episode) -> Percept:
        return Percept(env.global_state(episode)[None], env.allowed_joint(episode)[None], None)

    def finished(self, env: ShieldedGame, episode: Episode) -> Bool[Array, " 1"]:
        return env.game.terminal(episode.state)[None]

    def step(
        self, env: ShieldedGame, episode: Episode, choices: Array, policy: Array, key: Array
    ) -> tuple[Episode, Outcome]:
        counts = env.game.action_counts
        strides = np.array([math.prod(counts[i + 1 :]) for i in range(len(counts))], np.int32)
        return env.step(episode, choices // strides % np.array(counts, np.int32), key)


Controllers = Decentralised | Centralised
