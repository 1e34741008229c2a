"""Small PettingZoo environments in plain Python, which share no code with the built-in tasks."""

import random

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from shieldwall.errors import InputError
from shieldwall.spec.abstraction import AgentSafetyState


class Machine(ParallelEnv):
    """Everyone observes one integer. `move(state, actions, rng)` gives the next one.

    `done(state, time)` lists the agents whose game ends, and `legal(state)` gives a mask.
    """

    def __init__(self, move, *, start=None, done=None, legal=None, agents=("me",), limit=None):
        self.metadata, self.possible_agents, self.agents = {"name": "machine"}, list(agents), []
        self.move, self.start, self.done, self.legal = move, start, done, legal
        self.limit, self.rng = limit, random.Random(0)
        self.seen, self.choices = spaces.Discrete(1000), spaces.Discrete(2)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def observe(self):
        return self.now

    def show(self, agents):
        info = {"action_mask": np.array(self.legal(self.now), np.int8)} if self.legal else {}
        return dict.fromkeys(agents, self.observe()), dict.fromkeys(agents, info)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = random.Random(seed)
        self.now, self.time = self.start(self.rng) if self.start else 0, 0
        self.agents = list(self.possible_agents)
        return self.show(self.agents)

    def step(self, actions):
        live = self.agents
        assert sorted(actions) == sorted(live)
        assert not self.legal or all(self.legal(self.now)[a] for a in actions.values())
        self.now, self.time = self.move(self.now, actions, self.rng), self.time + 1
        over = self.done(self.now, self.time) if self.done else ()
        terminated = {agent: agent in over for agent in live}
        truncated = {agent: self.time == self.limit and agent not in over for agent in live}
        self.agents = [agent for agent in live if not terminated[agent] and not truncated[agent]]
        observations, infos = self.show(live)
        return observations, dict.fromkeys(live, -1.0), terminated, truncated, infos


class Avoid:
    """For a `Machine`: each agent's unsafe states, by name."""

    def __init__(self, **unsafe):
        self.agent_ids, self.unsafe = tuple(unsafe), unsafe

    def abstract_state(self, observation):
        return AgentSafetyState({a for a, states in self.unsafe.items() if observation in states})

    def is_safe(self, state, agent_id):
        if agent_id not in self.agent_ids:
            raise InputError(f"Unknown agent {agent_id!r}.")
        return agent_id not in state.unsafe_agents


class Crossing(Machine):
    """The icy crossing, with the task's observations."""

    def __init__(self):
        players = ("player_0", "player_1")

        def move(cells, actions, rng):
            return tuple(
                min(cell + (rng.random() < (0.9 if actions[player] else 0.05)), 5)
                for cell, player in zip(cells, players, strict=True)
            )

        super().__init__(
            move,
            start=lambda rng: (0, 0),
            done=lambda cells, time: players if cells == (5, 5) else (),
            agents=players,
            limit=20,
        )
        self.seen = spaces.Box(0, 1, (12,), np.float32)

    def observe(self):
        seen = np.zeros(12, np.float32)
        seen[self.now[0]] = seen[6 + self.now[1]] = 1
        return seen


def careless(rng):
    """The policy of that name for player_1 of a `Crossing`."""

    def policy(observation, mask=None):
        waits = observation[6:].argmax() <= 2 and observation[:6].argmax() <= 3
        return int(not waits or rng.random() < 0.2)

    return policy


def run(env, policy, episodes, seed=0):
    """Plays a shielded environment by `policy(agent, observation, mask)`, and returns it."""
    for episode in range(episodes):
        seen, _ = env.reset(seed=None if episode else seed)
        while env.agents:
            actions = {
                a: policy(a, seen[a]["observation"], seen[a]["action_mask"]) for a in env.agents
            }
            seen, *_ = env.step(actions)
    return env


def boldest(agent, observation, mask):
    return int(np.flatnonzero(mask)[-1])
