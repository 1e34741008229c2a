"""Small games in which agents see only a part of the state, and brute force to solve them."""

import itertools
import random
from dataclasses import dataclass
from typing import NamedTuple

import shieldwall as sw
from shieldwall.logic.monitor import Monitor
from shieldwall.synthesis.own.synthesis import OwnSynthesis


def solve(game, formula="G(!bad)", obligations=(), **options):
    task = game if isinstance(game, sw.Task) else sw.Task(game)
    monitors = [Monitor.from_formula(text) for text in (formula, *obligations)]
    return OwnSynthesis(task, monitors[0], monitors[1:], **options)


class Corridor(NamedTuple):
    secret: int
    place: int
    fallen: bool = False


def secret_game(length=3, doors=2, shown=True, may_leave=False):
    """A sign at the start names the safe door at the end. The last action leaves, unpaid."""

    def step(state, actions):
        if state.place < length:
            return [(1, state._replace(place=state.place + 1), 0)]
        if actions[0] == doors:
            return [(1, state._replace(place=length + 1), 0)]
        fallen = actions[0] != state.secret
        return [(1, Corridor(state.secret, length + 1, fallen), 1 - fallen)]

    return sw.PythonGame(
        agents={"walker": doors + may_leave},
        starts=[Corridor(secret, 0) for secret in range(doors)],
        step=step,
        labels=lambda state: {"bad": state.fallen},
        terminal=lambda state: state.place > length,
        observe=lambda s: [[s.place, s.secret if shown and s.place == 0 else -1]],
    )


@dataclass(frozen=True)
class Hall:
    secret: int
    place: int = 0
    lamp: int = 0
    fallen: bool = False


def lamp_game(lies=0.0, wait=0, guide_sees=True, may_leave=False):
    """The guide sees which door is safe, and sets a lamp that the walker sees for one step."""

    def step(state, actions):
        guide, walker = actions
        if state.place == 0:
            shown = [(1 - lies, guide), (lies, 1 - guide)]
            return [(p, Hall(state.secret, 1, lamp), 0) for p, lamp in shown if p]
        if state.place <= wait:
            return [(1, Hall(state.secret, state.place + 1), 0)]
        fallen = walker == 1 - state.secret
        return [(1, Hall(state.secret, wait + 2, 0, fallen), int(walker == state.secret))]

    return sw.PythonGame(
        agents={"guide": 2, "walker": 2 + may_leave},
        starts=[Hall(0), Hall(1)],
        step=step,
        labels=lambda state: {"bad": state.fallen},
        terminal=lambda state: state.place == wait + 2,
        observe=lambda s: {"guide": [s.place, s.secret * guide_sees], "walker": [s.place, s.lamp]},
    )


class Tiny:
    """A random game of two agents with two actions each. State -1 is bad, and -2 is the end."""

    horizon = 4
    joint = tuple(itertools.product(range(2), repeat=2))

    def __init__(self, seed, states=5, looks=2):
        rng = random.Random(seed)
        self.starts = rng.sample(range(states), rng.choice([1, 2]))
        self.looks = {s: [rng.randrange(looks), rng.randrange(looks)] for s in range(-2, states)}
        self.legal = {
            s: [rng.choice([(0,), (1,), *[(0, 1)] * 30]) for _ in range(2)] for s in range(states)
        }
        places = [-2, *[-1] * (states - 1), *range(states), *range(states)]
        self.steps = {
            (s, actions): (sorted(set(rng.sample(places, rng.choice([1, 1, 2])))), rng.randrange(4))
            for s in range(states)
            for actions in self.joint
        }
        self.game = sw.PythonGame(
            agents={"first": 2, "second": 2},
            starts=self.starts,
            step=lambda s, a: [(1, after, self.steps[s, a][1]) for after in self.steps[s, a][0]],
            labels=lambda s: {"bad": s == -1},
            terminal=lambda s: s < 0,
            legal=lambda s: [list(own) for own in self.legal[s]],
            observe=lambda s: [[look] for look in self.looks[s]],
            max_steps=self.horizon,
        )

    def views(self, state):
        return [(i, self.looks[state][i], self.legal[state][i]) for i in range(2)]

    def safe_masks(self, masks=None):
        """All safe masks without memory, each given on just the views that it lets be met."""
        masks, queue = masks or {}, list(self.starts)
        for state in queue:
            if state == -1:
                return
            for view in self.views(state) if state >= 0 else ():
                if view not in masks:
                    for mask in {view[2], view[2][:1], view[2][1:]} - {()}:
                        yield from self.safe_masks(masks | {view: mask})
                    return
            for actions in self.allowed(masks, state):
                queue += [after for after in self.steps[state, actions][0] if after not in queue]
        yield masks

    def allowed(self, masks, state):
        return itertools.product(*(masks[view] for view in self.views(state))) if state >= 0 else ()

    def best_return(self, masks):
        def value(state, left):
            if (state, left) not in known:
                steps = [self.steps[state, a] for a in self.allowed(masks, state) if left]
                worths = (r + sum(value(s, left - 1) for s in to) / len(to) for to, r in steps)
                known[state, left] = max(worths, default=0)
            return known[state, left]

        known = {}
        return sum(value(start, self.horizon) for start in self.starts) / len(self.starts)

    def has_safe_policy(self, memory, rules=None):
        """Whether agents with so many memory states, and one action each time, can stay safe."""
        rules, queue = rules or {}, [(start, (0, 0)) for start in self.starts]
        for state, notes in queue:
            if state == -1:
                return False
            if state >= 0:
                keys = list(zip(self.views(state), notes, strict=True))
                for key in keys:
                    if key not in rules:
                        choices = itertools.product(key[0][2], range(memory))
                        return any(self.has_safe_policy(memory, rules | {key: c}) for c in choices)
                actions, notes = zip(*(rules[key] for key in keys), strict=True)
                queue += [
                    (s, notes) for s in self.steps[state, actions][0] if (s, notes) not in queue
                ]
        return True
