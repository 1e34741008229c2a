"""Certified risks of player_0 against careless at the icy crossing, from sampled counts."""

import functools

import numpy as np

from shieldwall.api.learning import exact_graph, shield_bundle
from shieldwall.game.joint_graph import EXPANDED
from shieldwall.graph.play import play
from shieldwall.infer.confidence import unseen_mass
from shieldwall.infer.intervals import Tally, open_graph, supported_graph
from shieldwall.infer.learned_opponent import opponent_from_counts, watched_opponent
from shieldwall.spec.roles import Watching
from shieldwall.synthesis.risk.bundle import build_bundle
from shieldwall.tasks.icy_crossing import IcyCrossingSafety

COLUMNS = ("opponent", "support known", "support unknown")
AGENT, MISS, STEPS = "player_0", 0.05, 20


@functools.cache
def truth():
    """The exact bundle, and the distribution of successors [states, own actions, states]."""
    graph = exact_graph("icy-crossing")
    bundle = shield_bundle(graph, IcyCrossingSafety(), AGENT, opponent="careless")._risks
    moves = np.zeros((36, 2, 36))
    for state in range(36):
        for (mine, theirs), successor, chance, _ in bundle.graph.edges(state):
            moves[state, mine, successor] += chance * bundle.opponent.lower[state, theirs]
    return bundle, moves


def learned_opponent(size, unit, seed):
    exact, _ = truth()
    if unit == "episodes":
        return watched_opponent(exact.graph, exact.opponent, Watching("careless", size, seed))
    counts = np.random.default_rng(seed).multinomial(size, exact.opponent.lower)
    return opponent_from_counts(exact.graph, ["player_1"], counts, fixed_size=True)


def tally_of(size, unit, seed):
    (exact, moves), tally, rng = truth(), Tally(), np.random.default_rng(seed)
    graph = exact.graph
    if unit == "episodes":
        weights = exact.opponent.lower[:, graph.joint_actions[:, 1]]
        for steps in play(graph, weights, size, rng):
            codes = np.ravel_multi_index((steps[:, 0], steps[:, 1] // 2, steps[:, 2]), moves.shape)
            codes, first, times = np.unique(codes, return_index=True, return_counts=True)
            for edge in np.argsort(first):
                tally.step(*map(int, np.unravel_index(codes[edge], moves.shape)), int(times[edge]))
    else:
        counts = rng.multinomial(size, moves) * (graph.kind == EXPANDED)[:, None, None]
        for edge in np.argwhere(counts).tolist():
            tally.step(*edge, int(counts[*edge]))
    tally.start(int(graph.starts[0]))
    return tally


def certified_risk(column, size, unit, seed, max_successors=4):
    """`size` counts "episodes" of random play, or samples "per row"."""
    exact, _ = truth()
    graph, unsafe, planned = exact.graph, exact.graph.labels[:, 0], unit == "per row"
    solve = functools.partial(build_bundle, agent=AGENT, horizon=STEPS, cache=False)
    if column == "opponent":
        return solve(graph, unsafe, opponent=learned_opponent(size, unit, seed)).least_risk
    tally = tally_of(size, unit, seed)
    if column == "support known":
        learned = supported_graph(graph, tally, agents=[AGENT], miss=MISS, fixed_size=planned)
        return solve(learned, unsafe).least_risk
    available = np.repeat((graph.kind == EXPANDED)[:, None], 2, axis=1)
    # Rollouts also pay for the start states that they may have missed.
    start_miss = 0 if planned else MISS / 10
    learned = open_graph(
        tally,
        available,
        agents=[AGENT],
        action_counts=[2],
        max_steps=STEPS,
        max_successors=max_successors,
        miss=MISS - start_miss,
        planned_rows=int(available.sum()) if planned else None,
    )
    starts = 0 if planned else unseen_mass(1, size - 1, start_miss)
    return min(solve(learned, np.append(unsafe, False)).least_risk + starts, 1.0)
