"""Small random games, and their shields worked out the slow and obvious way."""

import math
from itertools import combinations, product

import numpy as np

from shieldwall.game.joint_graph import EXPANDED, TERMINAL, JointGraph
from shieldwall.logic.monitor import REJECT, Monitor

LABELS = ("a", "b", "c")
FORMULAS = (
    "true",
    "G a",
    "G(a | b)",
    "G(!b -> X c)",
    "G(!c -> X X a)",
    "G(!a -> F[0:2] b)",
    "a W !c",
    "G(b | X(a | c))",
)


def subsets(items):
    return [part for size in range(1, len(items) + 1) for part in combinations(items, size)]


class SmallGame:
    """`steps[state][joint action]` lists (successor, probability, reward); empty if terminal."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        size = int(rng.integers(3, 9))
        self.counts = tuple(rng.integers(1, 4, rng.integers(1, 4)).tolist())
        self.agents = tuple(f"p{i}" for i in range(len(self.counts)))
        self.labels = [{name for name in LABELS if rng.random() < 0.75} for _ in range(size)]
        self.starts = list(range(rng.integers(1, 3)))
        self.horizon = int(rng.integers(1, 6))
        self.steps = []
        for state in range(size):
            legal = [[a for a in range(n) if a == 0 or rng.random() < 0.85] for n in self.counts]
            terminal = state > 0 and rng.random() < 0.15
            self.steps.append(
                {} if terminal else {j: self._outcomes(size) for j in product(*legal)}
            )

    def _outcomes(self, size):
        successors = self.rng.choice(size, 1 + (self.rng.random() < 0.3), replace=False).tolist()
        chances = [1.0] if len(successors) == 1 else [0.25, 0.75]
        return [
            (s, p, int(self.rng.integers(-3, 4))) for s, p in zip(successors, chances, strict=True)
        ]

    def monitor(self):
        return Monitor.from_formula(FORMULAS[self.rng.integers(len(FORMULAS))])

    def graph(self):
        every = list(product(*map(range, self.counts)))
        rows = [outcomes for steps in self.steps for outcomes in steps.values()]
        edges = np.array([edge for row in rows for edge in row])
        choice = [[list(s).index(j) if j in s else -1 for j in every] for s in self.steps]
        return JointGraph(
            agents=self.agents,
            action_counts=self.counts,
            label_names=LABELS,
            states=np.arange(len(self.steps), dtype=np.int32)[:, None],
            kind=np.array([EXPANDED if steps else TERMINAL for steps in self.steps], np.int8),
            labels=np.array([[name in true for name in LABELS] for true in self.labels]),
            starts=np.array(self.starts, np.int32),
            start_weights=np.full(len(self.starts), 1 / len(self.starts)),
            choice=np.array(choice, np.int32),
            row_start=np.cumsum([0, *map(len, self.steps)]),
            edge_start=np.cumsum([0, *map(len, rows)]),
            successor=edges[:, 0].astype(np.int32),
            probability=edges[:, 1].copy(),
            reward=np.repeat(edges[:, 2:], len(self.agents), axis=1).astype(np.float32),
            max_steps=self.horizon,
        )

    def enter(self, monitors, memory, state):
        """The node on entering `state`, or None on a violation. No memory means a start."""
        memory = memory or [monitor.initial for monitor in monitors]
        after = tuple(m.step(q, self.labels[state]) for m, q in zip(monitors, memory, strict=True))
        return None if REJECT in after else (state, after)

    def safe_nodes(self, monitors):
        """{node: {joint action: its successor nodes}}."""
        found, waiting = {}, [self.enter(monitors, None, start) for start in self.starts]
        while waiting:
            node = waiting.pop()
            if node is not None and node not in found:
                found[node] = {
                    joint: [self.enter(monitors, node[1], after) for after, _, _ in outcomes]
                    for joint, outcomes in self.steps[node[0]].items()
                }
                waiting += [after for nodes in found[node].values() for after in nodes]
        return found

    def winning(self, monitors, agent=None):
        """{winning node: its safe joint actions}; with `agent`, safe whatever the others do."""
        nodes = self.safe_nodes(monitors)
        region = set(nodes)
        while True:
            safe = {n: {j for j, ends in nodes[n].items() if set(ends) <= region} for n in region}
            if agent is not None:
                for node, joints in safe.items():
                    risky = {j[agent] for j in nodes[node] if j not in joints}
                    safe[node] = {j for j in joints if j[agent] not in risky}
            smaller = {node for node in region if safe[node] or not nodes[node]}
            if smaller == region:
                return safe
            region = smaller

    def first_violation(self, monitors, allowed, formula):
        """The first step at which play within `allowed(node)` can violate `formula`, or None."""
        both = [*monitors, formula]
        level, seen, step = {self.enter(both, None, start) for start in self.starts}, set(), 0
        while level:
            if None in level:
                return step
            seen |= level
            level = {
                self.enter(both, memory, after)
                for state, memory in level
                for joint in allowed((state, memory[:-1]))
                for after, _, _ in self.steps[state][joint]
            } - seen
            step += 1
        return None

    def worth(self, monitors, allowed, node, joint, steps, known):
        return sum(
            chance
            * (
                reward
                + self.value(
                    monitors, allowed, self.enter(monitors, node[1], after), steps - 1, known
                )
            )
            for after, chance, reward in self.steps[node[0]][joint]
        )

    def value(self, monitors, allowed, node, steps, known):
        if (node, steps) not in known:
            joints = allowed(node) if steps else ()
            worths = [self.worth(monitors, allowed, node, j, steps, known) for j in joints]
            known[node, steps] = max(worths, default=0.0)
        return known[node, steps]

    def best_return(self, monitors, allowed):
        starts = [self.enter(monitors, None, start) for start in self.starts]
        return np.mean([self.value(monitors, allowed, n, self.horizon, {}) for n in starts])


def size(box):
    return sum(map(len, box)), math.prod(map(len, box))


def all_boxes(counts, joints):
    sides = [subsets(range(count)) for count in counts]
    return [box for box in product(*sides) if set(product(*box)) <= joints]


def largest(boxes):
    best = max(map(size, boxes))
    return {box for box in boxes if size(box) == best}


def box_of(masks):
    return tuple(tuple(np.flatnonzero(mask).tolist()) for mask in masks)
