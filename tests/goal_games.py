"""Small games with a goal, and brute force for what a shield leaves of it."""

import itertools
import random
from fractions import Fraction

import shieldwall as sw

JOINT = list(itertools.product(range(2), repeat=2))
HOLE, GOAL = 9, 3


def ledge(max_steps=20):
    """The goal is three steps ahead. A jump into the hole ends the episode at once."""
    return sw.PythonGame(
        agents={"walker": 3},
        starts=[0],
        step=lambda at, a: [(1, (at, at + 1, HOLE)[a[0]], 0)],
        labels=lambda at: {"goal": at == GOAL, "hole": at == HOLE},
        terminal=lambda at: at in (GOAL, HOLE),
        success=lambda at: at == GOAL,
        max_steps=max_steps,
    )


class Maze:
    """A random game of two agents. Some successes do not end it, and some ends are no success."""

    def __init__(self, seed, *, blind=False):
        rng = random.Random(seed)
        self.states = states = range(rng.randint(5, 9))
        self.horizon, self.starts = rng.randint(2, 6), [0, 1][: rng.randint(1, 2)]
        self.bad = {s for s in states[2:] if rng.random() < 0.2}
        self.rung = {s for s in states if rng.random() < 0.4}
        self.ends = {states[-1], *(s for s in states[2:] if rng.random() < 0.2)}
        self.won = {states[-1], *(s for s in states[2:] if rng.random() < 0.1)}
        self.moves, self.observe = {}, lambda s: {"a": [s], "b": [s // 2 if blind else s]}
        for state in states:
            trap = state > 1 and rng.random() < 0.2
            for joint in JOINT:
                after = [state] if trap else rng.sample(states, rng.choice([1, 1, 1, 2]))
                shares = [1] if len(after) == 1 else [Fraction(1, 4), Fraction(3, 4)]
                self.moves[state, joint] = dict(zip(after, shares, strict=True)), rng.randint(-2, 2)
        self.game = sw.PythonGame(
            agents={"a": 2, "b": 2},
            starts=self.starts,
            step=lambda s, a: [
                (float(p), n, self.moves[s, a][1]) for n, p in self.after(s, a).items()
            ],
            labels=lambda s: {"bad": s in self.bad, "rung": s in self.rung},
            terminal=self.ends.__contains__,
            success=self.won.__contains__,
            observe=self.observe,
            max_steps=self.horizon,
        )

    def after(self, state, joint):
        return self.moves[state, joint][0]

    def labels(self, state):
        return {name for name in ("bad", "rung") if state in getattr(self, name)}

    def product(self, monitor, allowed=lambda path: JOINT):
        """Nodes (state, monitor state) to their choices, and the starts. None is a violation.

        `allowed` gets a path to the node, as pairs of a joint action and a state.
        """

        def enter(before, state):
            memory = monitor.step(before, self.labels(state))
            return None if memory < 0 else (state, memory)

        starts = [enter(monitor.initial, state) for state in self.starts]
        paths = {node: [(None, node[0])] for node in starts if node}
        choices, pending = {}, list(paths)
        for node in pending:
            choices[node] = []
            for joint in () if node[0] in self.ends else allowed(paths[node]):
                choices[node].append({})
                for state, chance in self.after(node[0], joint).items():
                    choices[node][-1][new := enter(node[1], state)] = chance
                    if new and new not in paths:
                        paths[new] = [*paths[node], (joint, state)]
                        pending.append(new)
        return choices, starts

    def pending(self, monitor, node):
        """Whether repeating the labels of an end would violate the formula."""
        memory = node[1]
        for _ in range(monitor.states + 1):
            memory = monitor.step(memory, self.labels(node[0]))
        return node[0] in self.ends and memory < 0

    def kept(self, choices, *, goal=False, barred=()):
        """The largest set of nodes in which the team can stay, with a way to success if asked."""
        nodes = set(choices) - set(barred)
        while True:
            inside = {n: [c for c in choices[n] if c.keys() <= nodes] for n in nodes}
            inside = {n: own for n, own in inside.items() if own or n[0] in self.ends}
            fewer = hopeful(inside, lambda n: n[0] in self.won) if goal else set(inside)
            if fewer == nodes:
                return inside
            nodes = fewer


def allowed_by(certificate, path, seen=lambda state: state):
    """For `Maze.product`: the joint actions that the saved shield allows, by running it."""
    certificate.save(path)
    shield = sw.load_shield(path)

    def allowed(steps):
        shield.reset(seen(steps[0][1]))
        for joint, state in steps[1:]:
            assert tuple(shield.act(dict(zip("ab", joint, strict=True))).values()) == joint
            shield.advance(seen(state))
        return list(itertools.compress(JOINT, shield.joint_mask().ravel()))

    return allowed


def hopeful(choices, won):
    """The nodes from which some choices and some luck lead to one that is `won`."""
    found = set(filter(won, choices))
    for _ in choices:
        found |= {n for n, own in choices.items() if any(found & c.keys() for c in own)}
    return found


def best_chance(choices, won, starts, horizon):
    value = {node: int(won(node)) for node in choices}
    for _ in range(horizon):
        value = {
            node: max((sum(p * value[n] for n, p in c.items()) for c in own), default=value[node])
            for node, own in choices.items()
        }
    return float(sum(value[node] for node in starts) / len(starts))
