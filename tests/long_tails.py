"""Random games whose danger lies in many rare successors, learned from ever more samples."""

import numpy as np

from shieldwall.infer.intervals import Tally, open_graph
from shieldwall.synthesis.risk.bundle import build_bundle

LIVE, ACTIONS, STATES, STEPS = 2, 2, 44, 2
UNSAFE = np.arange(STATES) >= 4  # states 2 and 3 are safe ends


def ever_wrong(seed, miss, samples):
    """Whether an interval, and whether the certified risk, is wrong at one of six sample sizes."""
    rng, tally, wrong = np.random.default_rng(seed), Tally(), np.zeros(2, bool)
    danger = 10 ** rng.uniform(-2.5, -1, (LIVE, ACTIONS, 1))
    common = rng.dirichlet([0.1] * 4, (LIVE, ACTIONS))
    rare = rng.dirichlet([rng.choice([0.1, 10])] * (STATES - 4), (LIVE, ACTIONS))
    moves = np.concatenate([common * (1 - danger), rare * danger], axis=-1)
    risk = UNSAFE.astype(float)
    for _ in range(STEPS):
        risk[:LIVE] = (moves @ risk).min(axis=1)
    available = np.repeat(np.arange(STATES)[:, None] < LIVE, ACTIONS, axis=1)
    tally.start(0)
    for more in np.diff(np.geomspace(10, samples, 6).astype(int), prepend=0):
        counts = rng.multinomial(more, moves)
        for edge in np.argwhere(counts).tolist():
            tally.step(*edge, int(counts[*edge]))
        about = {"agents": ["me"], "action_counts": [ACTIONS], "max_steps": STEPS}
        graph = open_graph(tally, available, max_successors=10**6, miss=miss, **about)
        for row, true in enumerate(moves.reshape(-1, STATES)):
            edges = slice(*graph.edge_start[row : row + 2])
            seen = true[graph.successor[edges][:-1]]
            chances, (low, high) = np.append(seen, max(1 - seen.sum(), 0)), graph.interval[edges].T
            wrong[0] |= ((chances < low) | (chances > high)).any()
        bundle = build_bundle(graph, np.append(UNSAFE, False), "me", horizon=STEPS, cache=False)
        wrong[1] |= bundle.least_risk < risk[0]
    return wrong
