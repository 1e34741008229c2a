"""Games for the tests of probabilistic shields, and exact answers about them."""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np

from shieldwall.errors import ShieldError
from shieldwall.game.joint_graph import EXPANDED, TERMINAL, JointGraph
from shieldwall.runtime.arrays import NUMPY
from shieldwall.runtime.budget_rule import BudgetLayout, projection
from shieldwall.runtime.layout import Reading
from shieldwall.spec.request import Request
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.certify import certify
from shieldwall.tasks.registry import load_task


@cache
def task(name, **parameters):
    """Loaded once, so that its graph is explored once."""
    return load_task(name, parameters)


def options(*agents, **others):
    return Request(**{"shield": "probabilistic", "agents": agents, **others})


def saved_shield(task, *agents, **others):
    return certified_shield(certify(task, options(*agents, **others)))


def random_graph(seed, *, action_counts=(2, 2), steps=3):
    """Five states: 3 is `bad`, 4 is terminal. Probabilities are sixty-fourths, and so exact."""
    rng = np.random.default_rng(seed)
    joint = int(np.prod(action_counts))
    successor, probability, edge_start = [], [], [0]
    for _ in range(4 * joint):
        row = rng.multinomial(64, rng.dirichlet([0.4, 0.4, 0.4, 0.15, 0.05]))
        successor += np.flatnonzero(row).tolist()
        probability += (row[row > 0] / 64).tolist()
        edge_start.append(len(successor))
    return JointGraph(
        agents=tuple("abc"[: len(action_counts)]),
        action_counts=action_counts,
        label_names=("bad", "odd"),
        states=np.arange(5, dtype=np.int32)[:, None],
        kind=np.array([EXPANDED] * 4 + [TERMINAL], np.int8),
        labels=np.array([[state == 3, state % 2] for state in range(5)], bool),
        starts=np.zeros(1, np.int32),
        start_weights=np.ones(1),
        choice=np.array([range(joint)] * 4 + [[-1] * joint], np.int32),
        row_start=np.array([0, 1, 2, 3, 4, 4]) * joint,
        edge_start=np.array(edge_start),
        successor=np.array(successor, np.int32),
        probability=np.array(probability),
        max_steps=steps,
    )


def paying_graph(seed, **options):
    """A `random_graph` with rewards that are higher where the risk is, and at times two starts."""
    graph, rng = random_graph(seed, **options), np.random.default_rng([seed, 1])
    reward = rng.integers(-2, 5, (len(graph.successor), 2)) + 6 * (graph.successor == 3)[:, None]
    starts = {"starts": np.int32([0, 2]), "start_weights": np.array([0.75, 0.25])}
    return replace(graph, reward=reward.astype(np.float32), **(starts if seed % 4 == 3 else {}))


def claim_of(graph):
    counts = list(graph.action_counts)
    return {"task": "test", "parameters": {}, "agents": list(graph.agents), "action_counts": counts}


def outcomes(graph, state, joint):
    edges = [edge for edge in graph.edges(state) if edge.joint_action == joint]
    total = sum(Fraction(edge.env_prob) for edge in edges)
    return [(edge.successor, Fraction(edge.env_prob) / total) for edge in edges]


class Always:
    """Stands for a generator whose every draw is the same."""

    def __init__(self, word):
        self.random = lambda size: np.full(size, word / 2**32)


def strongest_attack(graph, saved, monitor, opponent=None, *, refill=False):
    """The greatest chance of a violation that the first of two agents can reach under a shield.

    It searches every history in rational arithmetic, stepping the shield itself. The other agent
    draws by `opponent[state]`, or joins the attack. `refill` restores the budget at every step,
    which makes the shield a threshold on each action's risk.
    """
    rule, known = BudgetLayout.read(saved), {}

    def reading(state):
        return Reading(tuple(graph.states[state].tolist()), np.ones((2, 2), bool))

    def risks(memory):
        return rule.tables[0].row(memory.accounts[0].node, memory.steps_left, NUMPY)

    def executing(memory, watched, state, steps, action):
        def against(theirs):
            total = 0
            for after, chance in outcomes(graph, state, (action, theirs)):
                later = rule.advance(memory, (action, theirs), reading(after), NUMPY)
                total += chance * attack(later, watched, after, steps - 1)
            return total

        if opponent is None:
            return max(map(against, range(2)))
        return sum(Fraction(p) * against(b) for b, p in enumerate(opponent[state]) if p)

    def projected(memory, watched, state, steps, weights):
        policy = np.array([weights, [1.0, 0.0]])
        keep = Fraction(float(projection(risks(memory), policy[0], memory.accounts[0].budget)[0]))
        total = 0
        for (proposed, weight), (word, chance) in product(
            enumerate(weights), [(0, keep), (2**32 - 1, 1 - keep)]
        ):
            if weight and chance > 2.0**-53:
                executed, committed = rule.act(
                    memory, reading(state), (proposed, 0), policy, Always(word), NUMPY
                )
                risk = executing(committed, watched, state, steps, int(executed[0]))
                total += Fraction(weight) * chance * risk
        return total

    def attack(memory, before, state, steps):
        if memory.failed:
            raise ShieldError
        watched = monitor.step(before, graph.true_labels(state))
        if watched < 0:
            return 1
        if not steps or graph.kind[state] == TERMINAL:
            return 0
        (account,) = memory.accounts
        if refill:
            account = account._replace(budget=max(saved.claim["bound"], risks(memory).min()))
            memory = memory._replace(accounts=(account,))
        key = watched, state, steps, int(account.node), float(account.budget), bool(account.spent)
        if key not in known:
            if saved.claim["mode"] == "mask" or account.spent:
                mask = rule.allowed(memory, reading(state), NUMPY)[0]
                play, moves = executing, np.flatnonzero(mask).tolist()
            else:
                play, moves = projected, [[1.0, 0.0], [0.0, 1.0], [0.25, 0.75]]
            known[key] = max(play(memory, watched, state, steps, move) for move in moves)
        return known[key]

    start = int(graph.starts[0])
    return attack(rule.start(reading(start), 0, NUMPY), monitor.initial, start, graph.max_steps)
