"""Minimal risk on slippery grids, beside Storm's sound methods: same model, same gap, same run.

    python benchmarks/risk.py [--widths 316 1000] [--families easy slow] [--alone]

Each solve is timed in CPU seconds with its graph analysis, without building the model or
compiling. Ours runs in a process of its own, whose peak memory includes the model.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from shieldwall import kernels
from shieldwall.solve.risk.bounds import risk_bounds
from shieldwall.solve.risk.problem import risk_problem

GAP = 1e-6
# The chance of each unintended direction, and the percentages of unsafe cells and of goals.
FAMILIES = {"easy": (0.1, 20, 10), "slow": (0.1, 15, 2), "stiff": (0.05, 8, 0)}


def grid(family, width):
    slip, unsafe_share, goal_share = FAMILIES[family]
    draw = np.random.RandomState(0).randint(0, 100, width * width)
    unsafe, absorbing = draw < unsafe_share, draw < unsafe_share + goal_share
    unsafe[[0, -1]], absorbing[[0, -1]] = False, [False, True]
    cell = np.arange(width * width, dtype=np.int32)
    y, x = np.divmod(cell, width)
    steps = [(y > 0) * -width, (x > 0) * -1, (x < width - 1) * 1, (y < width - 1) * width]
    neighbours = cell[:, None] + np.stack(steps, 1).astype(np.int32) * ~absorbing[:, None]
    # An absorbing cell has one action with one entry, any other four with four.
    present = ~absorbing[:, None] | (np.arange(16) == 0)
    chances = np.where(np.eye(4), 1 - 3 * slip, slip).ravel()
    probability = np.broadcast_to(chances, present.shape)[present]
    count = np.where(absorbing, 1, 4)
    action_start = np.append(0, np.cumsum(count))
    entry_start = np.append(0, np.cumsum(np.repeat(count, count)))
    probability[entry_start[action_start[:-1][absorbing]]] = 1.0
    return risk_problem(
        action_start=action_start,
        entry_start=entry_start,
        successor=np.tile(neighbours, 4)[present],
        probability=probability,
        unsafe=unsafe,
    )


def timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def solve(family, width):
    """Our bounds, the seconds they took, and this process's peak memory in MB (Linux)."""
    kernels.MOST_INTERPRETED = -1
    risk_bounds(grid("stiff", 40))  # compiles
    problem = grid(family, width)
    bounds, seconds = timed(lambda: risk_bounds(problem, gap=GAP, time_limit=600))
    # getrusage would count the memory of the parent, which may hold Storm's model.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return bounds, seconds, int(peak) / 1024


def compare(family, width, methods, bounds, seconds):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from storm_oracle import storm_check, storm_model

    model = storm_model(grid(family, width))
    times = []
    for method in methods:
        result, taken = timed(lambda method=method: storm_check(model, method=method, gap=GAP))
        values = np.array(result.get_value_vector())
        apart = max((values - bounds.upper).max(), (bounds.lower - values).max())
        if apart > GAP:
            raise SystemExit(f"Storm's {method} iteration is {apart:.1e} outside our bounds.")
        print(f"  Storm, {method} iteration: {taken:.2f} s", flush=True)
        times.append(taken)
    print(f"  {min(times) / seconds:.1f} times as fast as the fastest of them", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--widths", type=int, nargs="+", default=[316, 1000])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=["easy", "slow"])
    methods = ["interval", "optimistic", "sound"]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--alone", action="store_true", help="leave Storm out")
    options = parser.parse_args()
    for width in options.widths:
        for family in options.families:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                bounds, seconds, peak = process.submit(solve, family, width).result()
            print(
                f"{family}, {width * width:,} states: {seconds:.3f} s, {peak:.0f} MB, "
                f"gap {bounds.gap:.1e}, start in [{bounds.lower[0]:.8f}, {bounds.upper[0]:.8f}]",
                flush=True,
            )
            if not options.alone:
                compare(family, width, options.methods, bounds, seconds)


if __name__ == "__main__":
    main()
