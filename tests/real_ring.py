"""The ring of robots as an outside environment, with hooks. Nothing here imports JAX."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class RealRing(ParallelEnv):
    """`ring.Ring`, written apart from it. A robot sees the gap ahead in a dict, in centimetres."""

    def __init__(self, stride=1):
        self.possible_agents, self.stride, self.metadata = ["r0", "r1", "r2"], stride, {}
        self.seen = spaces.Dict(gap=spaces.Discrete(900))

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return spaces.Discrete(2)

    def gaps(self):
        return [(self.places[(i + 1) % 3] - self.places[i]) % 9 for i in range(3)]

    def by_agent(self, *columns):
        return tuple(dict(zip(self.possible_agents, column, strict=True)) for column in columns)

    def reset(self, seed=None, options=None):
        self.agents, self.places = list(self.possible_agents), [0, 3, 6]
        return self.by_agent([{"gap": 100 * gap} for gap in self.gaps()], [{}] * 3)

    def step(self, actions):
        self.places = [(self.places[i] + self.stride * actions[f"r{i}"]) % 9 for i in range(3)]
        over = self.places[0] == 8
        self.agents = [] if over else self.agents
        seen = [{"gap": 100 * gap} for gap in self.gaps()]
        return self.by_agent(seen, [0.0] * 3, [over] * 3, [False] * 3, [{}] * 3)


STATE = {"project": lambda env: env.places}
SENSORS = {"observe": lambda agent, seen: [seen["gap"] / 100]}


def hits(env):
    return {f"r{i}_hit": gap == 0 for i, gap in enumerate(env.gaps())}


def episodes_with_a_hit(env, real, episodes=40):
    rng, count = np.random.default_rng(0), 0
    for _ in range(episodes):
        env.reset()
        hit = False
        while env.agents:
            env.step({agent: int(rng.integers(2)) for agent in env.agents})
            hit |= 0 in real.gaps()
        count += hit
    return count
