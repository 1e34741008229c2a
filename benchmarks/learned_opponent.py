"""Return and risk under a shield with a learned opponent, as its data grow.

    python benchmarks/learned_opponent.py [--seeds 11] [--out docs/learned-opponent.png]

player_0 meets the careless driver at the icy crossing, under a mask with the bound 0.01. The policy
is planned for the best return that the mask leaves, with the budget on a grid, so no learner's
noise is in the picture. Its return and risk are then sampled with the shield's own budget rule.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from shieldwall.api.learning import exact_graph, shield_bundle
from shieldwall.graph.play import draw_edges
from shieldwall.infer.learned_opponent import watched_opponent
from shieldwall.runtime.budget_rule import next_budget
from shieldwall.spec.roles import Watching
from shieldwall.synthesis.risk.bundle import build_bundle
from shieldwall.tasks.icy_crossing import IcyCrossingSafety

BOUND, STEPS, EPISODES = 0.01, 20, 50_000
SIZES = (30, 100, 300, 500, 1000, 3000, 10_000, 100_000)
GRID = np.append(0, np.geomspace(1e-5, 1, 500))


def bundle_against(opponent):
    graph = exact_graph("icy-crossing")
    return shield_bundle(graph, IcyCrossingSafety(), "player_0", opponent=opponent)._risks


def masks(risks, budget):
    """The safest action is always allowed: a point of the grid can lie below a real budget."""
    return risks <= np.maximum(budget[..., None], risks.min(axis=-1, keepdims=True))


def best_play(bundle, truth, rng):
    """The mean return and the share of unsafe episodes. Here, nodes are states."""
    graph, risks, unsafe = bundle.graph, bundle.table.risks, bundle.graph.labels[:, 0]
    states = range(graph.state_count)
    least = np.array([[bundle.table.value(s, left) for s in states] for left in range(STEPS)])
    worth, best = np.zeros((STEPS, len(states), len(GRID), 2)), np.zeros((len(states), len(GRID)))
    for left in range(STEPS):  # the steps after this one
        for state in states:
            for (mine, theirs), after, chance, rewards in graph.edges(state):
                cost = risks[left, state, mine]
                budget = next_budget(np.maximum(GRID, cost), cost, least[left, after])
                later = best[after, np.searchsorted(GRID, budget, "right") - 1]
                worth[left, state, :, mine] += truth[state, theirs] * chance * (rewards[0] + later)
        allowed = masks(risks[left][:, None], GRID)
        best = np.where(allowed, worth[left], -np.inf).max(axis=-1)

    state, budget = np.full(EPISODES, graph.starts[0]), np.full(EPISODES, BOUND)
    violated, total = np.zeros(EPISODES, bool), 0.0
    live = np.arange(EPISODES)
    for left in reversed(range(STEPS)):
        now, spare = state[live], np.where(violated[live], 0.0, budget[live])
        values = worth[left, now, np.searchsorted(GRID, spare, "right") - 1]
        mine = np.where(masks(risks[left, now], spare), values, -np.inf).argmax(axis=1)
        edge = draw_edges(graph, now, 2 * mine + (rng.random(len(now)) < truth[now, 1]), rng)
        state[live] = after = graph.successor[edge]
        budget[live] = next_budget(budget[live], risks[left, now, mine], least[left, after])
        violated[live] |= unsafe[after]
        total += graph.reward[edge, 0].sum(dtype=np.float64)
        live = live[(graph.choice[after] >= 0).any(axis=1)]
    return total / EPISODES, violated.mean()


def draw(results, known, worst, path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    returns, risks = figure.subplots(1, 2, sharex=True)
    least, earned, actual = np.moveaxis(results, -1, 0)
    feasible = (least <= BOUND).mean(axis=1) > 0.5

    def curve(axes, values, shown, colour, label):
        sizes, kept = np.array(SIZES)[shown], values[shown]
        axes.plot(sizes, np.nanmedian(kept, axis=1), "o-", color=colour, label=label)
        ends = np.nanmin(kept, axis=1), np.nanmax(kept, axis=1)
        axes.fill_between(sizes, *ends, color=colour, alpha=0.2, linewidth=0)

    def level(axes, value, colour, style, label):
        axes.axhline(value, color=colour, linestyle=style, linewidth=1, label=label)

    curve(returns, earned, feasible, "C0", None)
    level(returns, known[1], "C0", "--", None)
    returns.axvspan(20, SIZES[feasible.argmax()] / 1.3, color="0.93")
    returns.text(0.04, 0.5, "bound out\nof reach", color="0.4", transform=returns.transAxes)
    returns.set(title=f"Best return under the bound {BOUND}", xscale="log", xlim=(20, 150_000))
    level(risks, worst, "C3", ":", "least bound, worst case")
    curve(risks, least, slice(None), "C1", "least bound, learned")
    level(risks, known[0], "C1", "--", "least bound, true policy")
    level(risks, BOUND, "black", "-", "the bound")
    curve(risks, actual, feasible, "C0", "best play, learned")
    level(risks, known[2], "C0", "--", "best play, true policy")
    risks.set(title="Chance of a collision in an episode", yscale="log")
    ticks = [0.002, 0.005, 0.01, 0.02, 0.05]
    risks.set_yticks(ticks, map(str, ticks))
    risks.tick_params(axis="y", which="minor", labelleft=False)
    risks.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    figure.supxlabel("episodes of random play that the opponent was learned from", fontsize=10)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=11)
    parser.add_argument("--out", default=Path(__file__).parents[1] / "docs/learned-opponent.png")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    exact, worst = bundle_against("careless"), bundle_against("worst-case").least_risk

    def measure(bundle):
        if bundle.least_risk > BOUND:
            return bundle.least_risk, np.nan, np.nan
        return bundle.least_risk, *best_play(bundle, exact.opponent.lower, rng)

    def report(name, rows):
        kept = rows[rows[:, 0] <= BOUND]
        line = f"{name:>12}: least bound {np.median(rows[:, 0]):.4f}, {len(kept)} feasible"
        if len(kept):
            line += f", return {np.median(kept[:, 1]):.2f}, risk {np.median(kept[:, 2]):.4f}"
            line += f" (at most {kept[:, 2].max():.4f})"
        print(line, flush=True)

    results = np.empty((len(SIZES), arguments.seeds, 3))
    for size, rows in zip(SIZES, results, strict=True):
        for seed in range(arguments.seeds):
            watched = watched_opponent(
                exact.graph, exact.opponent, Watching("careless", size, seed)
            )
            unsafe = exact.graph.labels[:, 0]
            rows[seed] = measure(
                build_bundle(exact.graph, unsafe, "player_0", watched, horizon=STEPS, cache=False)
            )
        report(f"{size:,}", rows)
    known = np.array([measure(exact) for _ in range(arguments.seeds)])
    report("true policy", known)
    print(f"  worst case: least bound {worst:.4f}")
    draw(results, np.median(known, axis=0), worst, arguments.out)


if __name__ == "__main__":
    main()
