"""Random games, with views that cover them by construction, and random formulas to ask of them."""

from itertools import product

import jax.numpy as jnp
import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.joint_graph import joint_actions
from shieldwall.spec.task import Task
from shieldwall.spec.view import View

COUNTS = (2, 3, 2, 2)  # The last agent is in no view, and the second is in both.
FIELDS = np.array(list(product(range(3), repeat=3)))
PATTERNS = (
    "G({} | {})",
    "G({} | {} | {})",
    "G({} -> X {})",
    "G({} -> X({} | {}))",
    "G(({} & X {}) -> X X {})",
    "G({} -> F[0:2] {})",
    "G({} -> ({} W {}))",
    "X G[0:2]({} | {})",
    "G({} -> ({} <-> X {}))",
)


class Tabled(Game):
    """A state is a number. `after` is [states, joint actions, outcomes]."""

    max_steps = 10

    def __init__(self, agents, counts, after, offered, ends, labels):
        self.agents, self.action_counts = agents, counts
        self.after, self.offered, self.ends, self.labels = after, offered, ends, labels

    def bounds(self):
        return np.int32(0), np.int32(len(self.after) - 1)

    def starts(self):
        return np.zeros(1, np.int32), np.ones(1)

    def chances(self):
        return np.arange(self.after.shape[2])

    def step(self, state, actions, chance):
        joint = jnp.ravel_multi_index(tuple(actions), self.action_counts, mode="clip")
        return jnp.asarray(self.after)[state, joint, chance], jnp.zeros(len(self.agents))

    def legal(self, state):
        return jnp.asarray(self.offered)[state]

    def terminal(self, state):
        return jnp.asarray(self.ends)[state]

    def label(self, state):
        return {tuple(self.labels): jnp.asarray(np.stack(list(self.labels.values()), 1))[state]}

    def observe(self, state, time):
        return jnp.zeros((len(self.agents), 0))


def random_game(rng):
    """Three fields. Each moves by its own agent, and now and then by the others and by chance."""
    joint = joint_actions(COUNTS)
    moves = np.stack([np.array([(0, 1, 2), (1, 0, 2), (2, 0, 1)])] * 3)
    moves[:, 1, 1] = rng.choice([0, 2], 3, p=[0.7, 0.3])
    fields = np.stack([moves[i][FIELDS[:, i, None], joint[:, i]] for i in range(3)], axis=-1)
    fields = np.repeat(fields[:, :, None], 2, axis=2)
    upset = (rng.random(fields.shape) < 0.01) & (joint[:, None, :3] > 0)
    after = np.where(upset, rng.integers(3, size=fields.shape), fields) @ (9, 3, 1)
    offered = rng.random((27, 4, 3)) < 0.98
    offered[..., 0] = True
    labels = {f"{name}{i}": FIELDS[:, i] == v for i in range(3) for v, name in enumerate("abc")}
    labels["d"] = rng.random(27) < 0.8
    ends = (rng.random(27) < 0.15) & (np.arange(27) > 0)
    return Tabled(("p", "q", "r", "s"), COUNTS, after, offered, ends, labels)


def random_view(game, first, rng):
    """Fields and agents `first` and the next, with just the steps that its assumptions leave."""
    pair = slice(first, first + 2)
    key, joint = FIELDS[:, pair] @ (3, 1), joint_actions(COUNTS)
    outside = f"c{2 - 2 * first}"
    when = rng.choice(["never", "assumes", "assumes_earlier"])
    trusted = ~game.labels[outside] | (when == "never")
    compared = trusted | (when != "assumes")
    own = np.ravel_multi_index(tuple(joint[:, pair].T), COUNTS[pair])
    legal = game.offered[:, np.arange(4), joint].all(axis=2) & (trusted & ~game.ends)[:, None]
    after = np.zeros((9, 6, 9), np.int32) + np.arange(9)[:, None, None]
    for state, action in np.ndindex(9, 6):
        found = game.after[legal & (key == state)[:, None] & (own == action)]
        if compared[found].any():
            after[state, action] = np.resize(np.unique(key[found[compared[found]]]), 9)

    def throughout(truth):
        return np.array([truth[(key == state) & compared].all(axis=0) for state in range(9)])

    names = [f"{name}{i}" for i in (first, first + 1) for name in "abc"]
    labels = {name: throughout(game.labels[name]) for name in (*names, "d")}
    offered, ends = throughout(game.offered[:, pair]), throughout(game.ends)
    return View(
        f"from_{first}",
        Tabled(game.agents[pair], COUNTS[pair], after, offered, ends, labels),
        lambda state: state % 9 if first else state // 3,
        understates=["d"],
        fallback={"q": 0},
        **({} if when == "never" else {str(when): f"G !{outside}"}),
    )


def random_task(rng):
    game = random_game(rng)
    views = [random_view(game, first, rng) for first in (0, 1)]
    return Task(game, views=lambda formula, profile: views)


def random_request(task, rng):
    """A formula, and obligations that mostly hold its conjuncts and what the views assume."""
    parts, promised = [], {}
    for _ in range(rng.integers(1, 4)):
        view = task.views("", None)[rng.integers(2)]
        names = rng.choice([*view.labels, *list(view.labels)[:-1] * 2], 3)
        parts.append(rng.choice(PATTERNS).format(*(rng.choice(["", "!"]) + n for n in names)))
        if rng.random() < 0.8:
            promised.setdefault(str(rng.choice(view.agents)), []).append(parts[-1])
    for agent, assumed in (("p", "G !c0"), ("r", "G !c2")):
        if rng.random() < 0.7:
            promised.setdefault(agent, []).append(assumed)
    return " & ".join(parts), {agent: " & ".join(own) for agent, own in promised.items()}
