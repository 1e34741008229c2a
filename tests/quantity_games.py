"""Games with quantities, each with a twin that has a hand-made label for every comparison."""

import random
import re
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from ring import WAIT, Gap, Ring

import shieldwall as sw

RELATIONS = ("<", "<=", ">", ">=", "==", "!=")
_COMPARISON = re.compile(r"-?\w+ (?:<=|>=|==|!=|<|>) -?\w+")


def by_hand(*texts):
    """The texts with the labels c0, c1, ... for their comparisons, and Python code for each."""
    names = {}
    rewritten = [
        _COMPARISON.sub(lambda found: names.setdefault(found[0], f"c{len(names)}"), text)
        for text in texts
    ]
    return rewritten, {name: code for code, name in names.items()}


def evaluated(code, quantities):
    return {name: eval(text, {}, quantities) for name, text in code.items()}


def random_formula(seed):
    draw = random.Random(seed)

    def atom():
        sides = [draw.choice(["left", "right", "tilt"]), str(draw.randint(-2, 4))]
        if draw.random() < 0.3:
            sides = draw.sample(["left", "right", "tilt"], 2)
        return f" {draw.choice(RELATIONS)} ".join(draw.sample(sides, 2))

    shape = draw.choice(["G(# | #)", "G(# -> X #)", "G(# -> F[0:2] #)", "(# | #) W (# & full)"])
    return re.sub("#", lambda _: atom(), shape)


def levels(state):
    return {"left": state[0], "right": state[1], "tilt": state[0] - state[1]}


def flow(state, actions):
    pumped = [level + action - 1 for level, action in zip(state, actions, strict=True)]
    return [
        (weight, tuple(min(max(x, 0), 4) for x in (pumped[0] + rain, pumped[1])), actions)
        for rain, weight in ((0, 3), (1, 1))
    ]


def python_tanks(code=None, **changes):
    """Two agents drain, hold or fill a tank each, and rain may fall into the left one."""
    given = {
        "agents": {"ann": 3, "bob": 3},
        "starts": [(1, 1)],
        "step": flow,
        "labels": lambda state: {"full": state[1] == 4, **evaluated(code or {}, levels(state))},
        "quantities": levels if code is None else None,
        "max_steps": 8,
    }
    return sw.PythonGame(**given | changes)


class Tanks(sw.Game):
    """The same, in JAX. The left level has a narrow type, and the right one has no sign."""

    agents, action_counts, max_steps = ("ann", "bob"), (3, 3), 8

    def bounds(self):
        return np.zeros(2, int), np.full(2, 4)

    def starts(self):
        return np.array([[1, 1]]), np.ones(1)

    def chances(self):
        return np.array([[0, 0], [1, 0]])

    def chance_weights(self, state, actions):
        return np.array([3, 1])

    def step(self, state, actions, chance):
        return jnp.clip(state + actions - 1 + chance, 0, 4), actions

    def label(self, state):
        return {"full": state[1] == 4}

    def quantities(self, state):
        left, right, tilt = levels(state).values()
        return {"left": left.astype(jnp.int8), "right": right.astype(jnp.uint32), "tilt": tilt}

    def observe(self, state, time):
        return jnp.stack([state, state])


class MeasuredRing(Ring):
    """With no labels at all."""

    label = sw.Game.label
    rough_states = property(lambda self: self.cells ** len(self.agents))

    def quantities(self, state):
        return {tuple(f"gap_{agent}" for agent in self.agents): self.gaps(state)}


class LabelledRing(Ring):
    rough_states = MeasuredRing.rough_states

    def __init__(self, robots, code):
        super().__init__(robots)
        self.code = code

    def label(self, state):
        gaps = self.gaps(state)
        return evaluated(self.code, {f"gap_{a}": gaps[i] for i, a in enumerate(self.agents)})


class MeasuredGap(Gap):
    label = sw.Game.label

    def quantities(self, state):
        return {"gap": state}


def with_gap_views(task):
    """Each view knows its gap up to 3, which also stands for more."""
    game, small = task.game, MeasuredGap()

    def view(i):
        pair = game.agents[i], game.agents[(i + 1) % len(game.agents)]
        return sw.View(
            f"gap_{i}",
            small,
            lambda state: jnp.minimum(game.gaps(state)[i], 3),
            agents=pair,
            labels={f"gap_{pair[0]}": "gap"},
            assumes_earlier=" & ".join(f"G(gap_{agent} > 0)" for agent in game.agents),
            fallback=dict.fromkeys(pair, WAIT),
        )

    return replace(task, views=lambda formula, profile: list(map(view, range(len(game.agents)))))
