"""A PettingZoo environment of which nothing is known but what it shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from shieldwall.errors import InputError, unknown
from shieldwall.game.outside import (
    Declared,
    Infos,
    checked_reset,
    own_mask,
    require_parallel,
    split_mask,
)
from shieldwall.runtime.actions import ActionReader
from shieldwall.runtime.arrays import draw_allowed
from shieldwall.spec.observed import Moment, Policy

Policies = Mapping[str, Policy]


class BlackBox:
    """Steps an environment, plays the `others` in it, and ends each episode by `max_steps`.

    Attributes:
        agents: Those that are not `others`.
        action_counts: How many actions each of them has.
        moment: What the environment shows now.
        masks: int8: the environment's own, for each agent that acts next, or else all ones.
        acting: Those of `agents` that act next. It is empty once the episode is over for them.
        terminated: Those whose game the last step ended.
        time: The steps so far.
    """

    def __init__(self, env: ParallelEnv, others: Policies, max_steps: int) -> None:
        require_parallel(env)
        team = list(env.possible_agents)
        require_policies("others", others, team)
        self.env, self.others, self.max_steps = env, dict(others), max_steps
        self._declared = Declared(env)
        self._all = {agent: np.ones(_action_count(env, agent), np.int8) for agent in team}
        for mask in self._all.values():
            mask.flags.writeable = False
        self._reader = ActionReader(team, [len(mask) for mask in self._all.values()])
        self.agents = tuple(agent for agent in team if agent not in others)
        self.action_counts = tuple(len(self._all[agent]) for agent in self.agents)
        if not self.agents:
            raise InputError("Every agent is in others=, so none is left to shield. Leave one out.")
        self.moment = Moment({}, ())
        self.masks: dict[str, np.ndarray] = {}
        self.acting: list[str] = []
        self.terminated: list[str] = []
        self.time = 0

    def reset(self, seed: int | None, options: Mapping[str, Any] | None = None) -> Infos:
        observations, infos = checked_reset(self.env, seed, options)
        self._declared.require(observations)
        if late := [agent for agent in self._all if agent not in self.env.agents]:
            raise InputError(
                f"{late[0]} is not in env.agents after reset(). All of possible_agents must play "
                "from the start."
            )
        self.time = 0
        self._look(tuple(self._all), observations, infos, {})
        return infos

    def step(
        self, actions: Mapping[str, int], rng: np.random.Generator
    ) -> tuple[Mapping[str, float], Infos]:
        """The rewards and infos of one step. `actions` has one for each agent in `acting`."""
        before = self.moment.playing
        joint = {
            a: self.choose(a, self.others[a], rng) if a in self.others else actions[a]
            for a in before
        }
        observations, rewards, terminations, truncations, infos = self.env.step(joint)
        self._declared.require(observations)
        if not set(before).issuperset(self.env.agents):
            raise InputError("An agent came back into env.agents. One that has left must stay out.")
        self.time += 1
        self._look(before, observations, infos, terminations, truncations)
        return rewards, infos

    def choose(self, agent: str, policy: Policy, rng: np.random.Generator) -> int:
        """The action of `policy`, for an agent that acts next."""
        if isinstance(policy, str):
            return draw_allowed(self.masks[agent], rng)
        given = policy(self.moment.observations[agent], self.masks[agent])
        action = self._reader.read({agent: given}, (agent,), rng)[0][self._reader.places[agent]]
        if not self.masks[agent][action]:
            raise InputError(
                f"The policy of {agent} chose {action}, which the environment's mask "
                f"{self.masks[agent].tolist()} rules out."
            )
        return action

    def _look(
        self,
        before: tuple[str, ...],
        observations: Mapping[str, Any],
        infos: Infos,
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool] | None = None,
    ) -> None:
        self.terminated = [a for a in before if terminations.get(a)]
        alive = [a for a in before if a not in self.terminated]
        going = [a for a in alive if a in self.env.agents and not (truncations or {}).get(a)]
        # A time limit ends no game, but an agent that is cut while others go on has left it.
        playing = tuple(going or alive)
        if self.time >= self.max_steps:
            going = []
        seen, self.masks = {}, {}
        for agent in before:
            if agent not in observations:
                raise InputError(
                    f"{agent} got no observation. An agent must get one on every step, the one "
                    "that ends its game included."
                )
            seen[agent], mask = split_mask(observations[agent], infos.get(agent, {}))
            if agent in going:
                self.masks[agent] = every = self._all[agent]
                if mask is not None:
                    self.masks[agent] = own_mask(agent, mask, len(every)).astype(np.int8)
        self.moment = Moment(seen, playing)
        self.acting = [agent for agent in going if agent not in self.others]


def require_policies(option: str, policies: Any, agents: Sequence[str]) -> None:
    if not isinstance(policies, Mapping):
        raise InputError(f"{option}= must be a dict from agents to policies, not {policies!r}.")
    for agent, policy in policies.items():
        if agent not in agents:
            raise unknown(f"agent in {option}=:", agent, agents)
        if not callable(policy) and policy != "random":
            raise InputError(
                f"In {option}=, give {agent} a function of (observation, mask) or 'random', "
                f"not {policy!r}."
            )


def _action_count(env: ParallelEnv, agent: str) -> int:
    space = env.action_space(agent)
    if not isinstance(space, spaces.Discrete) or space.start != 0:
        raise InputError(f"{agent} has the action space {space}, but a shield needs Discrete(n).")
    return int(space.n)


def require_graph_agents(box: BlackBox, agents: Sequence[str], counts: Sequence[int]) -> None:
    """Refuse an environment whose agents a graph lacks, or has with other actions."""
    known = dict(zip(agents, counts, strict=True))
    found = dict(zip(box.agents, box.action_counts, strict=True))
    if not found.items() <= known.items():
        raise InputError(
            f"The environment's agents have these numbers of actions: {found}. The graph is about "
            f"another game, with {known}."
        )
