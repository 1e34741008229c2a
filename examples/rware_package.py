"""Eight robots in the rware package, shielded from their own sensors: no move is ever cancelled.

rware cancels a move into a taken or contested cell, and a loaded robot's move into a shelf. The
model knows where the robots are, but of the shelves only whether one is in a robot's way.
Needs: pip install rware
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pettingzoo import ParallelEnv
from rware.warehouse import Action, RewardType, Warehouse

import shieldwall as sw

N, ROWS, COLUMNS, RANGE = 8, 11, 10, 2
AGENTS = [f"robot_{i}" for i in range(N)]
FORWARD = Action.FORWARD.value
HEADINGS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}  # in rware's order
STEPS = np.array(list(HEADINGS.values()))
TURNED = np.array([[0, 1, 2, 3], [0, 1, 2, 3], [2, 3, 1, 0], [3, 2, 0, 1], [0, 1, 2, 3]])


class Rware(ParallelEnv):
    """The package speaks Gymnasium, with tuples for teams. This makes it speak PettingZoo."""

    possible_agents = AGENTS

    def __init__(self):
        self.game = Warehouse(3, 8, 1, N, 0, RANGE, N, None, 200, RewardType.INDIVIDUAL)

    def observation_space(self, agent):
        return self.game.observation_space[AGENTS.index(agent)]

    def action_space(self, agent):
        return self.game.action_space[AGENTS.index(agent)]

    def reset(self, seed=None, options=None):
        self.seen, _ = self.game.reset(seed=seed)
        self.agents, self.cancelled = list(AGENTS), np.zeros(N, bool)
        return dict(zip(AGENTS, self.seen, strict=True)), {agent: {} for agent in AGENTS}

    def step(self, actions):
        asked = np.array([actions[agent] for agent in AGENTS])
        self.seen, rewards, over, _, _ = self.game.step(asked.tolist())
        # rware overwrites a move that it cancels.
        self.cancelled = asked != [robot.req_action.value for robot in self.game.agents]
        self.agents = [] if over else list(AGENTS)
        parts = self.seen, rewards, [False] * N, [over] * N, [{}] * N
        return tuple(dict(zip(AGENTS, part, strict=True)) for part in parts)


class State(NamedTuple):
    place: Any  # (x, y) of each robot
    heading: Any
    obstructed: Any  # it is loaded, and faces a shelf
    cancelled: Any  # its last move was


def same(these, those):
    """[i, j]: the cell `these[i]` is `those[j]`, of another robot."""
    return (these[:, None] == those[None]).all(-1) & ~np.eye(N, dtype=bool)


class Model(sw.Game):
    """Chance says whose move is cancelled if anything is in its way, and who is obstructed next."""

    agents, action_counts, max_steps = tuple(AGENTS), (5,) * N, 200
    action_names = ("wait", "forward", "turn_left", "turn_right", "load")
    feature_names = (
        *("obstructed", "robot_ahead"),
        *(f"{what}({way})" for what in ("heading", "rival_heading") for way in HEADINGS),
    )
    rough_states = (ROWS * COLUMNS * 8) ** N

    def bounds(self):
        corner, no = np.tile([COLUMNS - 1, ROWS - 1], (N, 1)), np.zeros(N, bool)
        return State(0 * corner, np.full(N, 0), no, no), State(corner, np.full(N, 3), ~no, ~no)

    def starts(self):
        """Just one. `possible_start` describes them all."""
        state = self.bounds()[0]._replace(place=np.array([(x, 0) for x in range(N)]))
        return jax.tree.map(lambda field: field[None], state), np.ones(1)

    def possible_start(self, state):
        return ~same(state.place, state.place).any() & ~state.cancelled.any()

    def ahead(self, state):
        return state.place + jnp.asarray(STEPS)[state.heading]

    def chance_count(self):
        return 4**N

    def chance_bounds(self):
        return np.zeros((2, N), bool), np.ones((2, N), bool)

    def sample_chance(self, key, state, actions):
        return jax.random.bernoulli(key, np.array([[0.9], [0.1]]), (2, N))

    def step(self, state, actions, chance):
        moving, ahead, (unlucky, obstructed) = actions == FORWARD, self.ahead(state), chance
        in_the_way = same(ahead, state.place) | (same(ahead, ahead) & moving[None])
        cancelled = moving & unlucky & (state.obstructed | in_the_way.any(1))
        target = jnp.clip(ahead, 0, self.bounds()[1].place)
        place = jnp.where((moving & ~cancelled)[:, None], target, state.place)
        heading = jnp.asarray(TURNED)[actions, state.heading]
        return State(place, heading, obstructed, cancelled), jnp.zeros(N)

    def label(self, state):
        return {"cancelled": state.cancelled.any()}

    def observe(self, state, time):
        ahead, facing = self.ahead(state), state.heading[:, None] == np.arange(4)[None]
        rivals = (same(ahead, ahead)[:, :, None] & facing[None]).any(1)
        flags = jnp.stack([state.obstructed, same(ahead, state.place).any(1)], axis=1)
        return jnp.concatenate([flags, facing, rivals], axis=1).astype(jnp.float32)


def observe(agent, seen):
    """The model's observation, from nothing but the robot's own in rware."""
    loaded, facing = seen[2], seen[3:7]
    # By row and column: whether a robot is there, its heading, whether a shelf is.
    cells = seen[8:].reshape(2 * RANGE + 1, 2 * RANGE + 1, 7)
    x, y = RANGE + STEPS[facing.argmax()]
    rivals = [cells[y - dy, x - dx, [0, 1 + way]].all() for way, (dx, dy) in enumerate(STEPS)]
    return np.array([loaded * cells[y, x, 5], cells[y, x, 0], *facing, *(rivals * (1 - facing))])


def project(env):
    """Only `check_model` needs the true state. The shield does not."""
    robots = env.game.agents
    obstructed = np.array([observe(None, seen)[0] > 0 for seen in env.seen])
    places, headings = [(r.x, r.y) for r in robots], [r.dir.value for r in robots]
    return State(np.array(places), np.array(headings), obstructed, env.cancelled)


def labels(env):
    return {"cancelled": env.cancelled.any()}


def play(env, bare, steps):
    """Random actions, half of them forward, that ignore all masks. Counts moves made and not."""
    made = cancelled = 0
    env.reset(seed=0)
    for actions in np.random.default_rng(0).choice(5, (steps, N), p=[0.05, 0.5, 0.15, 0.15, 0.15]):
        if not env.agents:
            env.reset()
        env.step(dict(zip(AGENTS, actions.tolist(), strict=True)))
        made += sum(
            (robot.x, robot.y) != (robot.prev_x, robot.prev_y) for robot in bare.game.agents
        )
        cancelled += bare.cancelled.sum()
    return f"{steps} steps, {made} moves made, {cancelled} cancelled"


if __name__ == "__main__":
    model, env = Model(), Rware()
    if not sw.check_model(env, model, project=project, labels=labels, observe=observe, steps=200):
        raise SystemExit(1)
    certificate = sw.certify(model, formula="G !cancelled", sees="own")
    print(f"{certificate.basis} on the model:", *certificate.details["rule"], sep="\n")
    print("bare:", play(env, env, 100))
    print("shielded:", play(sw.shield_env(env, certificate, observe=observe), env, 600))
