"""The CPU time of `report` on made-up sweeps that grow along one axis, and of one figure.

Usage: python benchmarks/reports.py [CELLS ...]. A linear report has a level time per cell.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from shieldwall.experiments.folder import Record, Result, Setup, write_csv, write_stored

AXES = ("tasks", "learners", "shields", "settings")
SEEDS, POINTS, ROLLOUT = 5, 100, 512

# As `compare` draws it, in a process that has yet to import anything for drawing.
FIGURE = """
import sys, time
from pathlib import Path
from shieldwall.experiments.folder import find_runs
from shieldwall.experiments.summary import problems_of

folder = Path(sys.argv[1])
(problem,) = problems_of(find_runs(folder))
began = time.process_time()
from shieldwall.experiments.figures import draw_curves
draw_curves(problem.title, problem.groups, [folder / "compare.png", folder / "compare.svg"])
print(f"compare's figure, imports included: {time.process_time() - began:.2f} s")
"""


def write_sweep(folder, axis, cells, seeds=SEEDS):
    rng = np.random.default_rng(0)
    for cell in range(cells):
        task, algo, arm, setting = (cell * (name == axis) for name in AXES)
        setup = Setup(
            task=f"task-{task}",
            parameters={},
            rules=None,
            formula="safe",
            shield={"shield": "contract", "profiles": [f"profile-{arm}"]},
            algo=f"learner-{algo}",
            steps=POINTS * ROLLOUT,
            settings={"envs": 8, "entropy": setting / 1000},
        )
        about = {"setup": setup, "arm": f"contract:{arm}", "monitored": "G !crash", "basis": None}
        about |= {"best_return": 1 + cell % 3, "profiles": [], "limits": {}, "versions": {}}
        for seed in range(seeds):
            path = folder / f"cell-{cell}" / f"seed-{seed}"
            steps, violations = ROLLOUT * np.arange(1, POINTS + 1), rng.poisson(0.3, POINTS)
            returns = np.tanh(steps / steps[-1] * 3) + rng.normal(0, 0.1, POINTS)
            columns = {"steps": steps, "episodes": np.full(POINTS, 10)}
            columns |= {"violations": violations, "team_return": returns}
            result = Result(
                seed=seed,
                steps=setup.steps,
                episodes=10 * POINTS,
                violations=violations.sum(),
                team_return=returns[-1],
                success_rate=rng.random(),
                violation_rate=0,
                test_episodes=100,
                profile=None,
                seconds=1,
            )
            write_stored(path / "run.json", Record(seed=seed, **about))
            write_stored(path / "result.json", result)
            write_csv(path / "metrics.csv", columns, np.array([*columns.values()]).T.tolist())


def report_seconds(axis, cells):
    from shieldwall.experiments.report import write_report

    with tempfile.TemporaryDirectory() as folder:
        write_sweep(Path(folder), axis, cells)
        began = time.process_time()
        write_report(Path(folder), Path(folder, "report"))
        return time.process_time() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_sweep(Path(folder), "shields", 5, seeds=3)
        subprocess.run([sys.executable, "-c", FIGURE, folder], check=True)
    sizes = list(map(int, sys.argv[1:])) or [10, 40, 160]
    report_seconds("tasks", 1)  # imports
    for axis in AXES:
        times = {cells: report_seconds(axis, cells) for cells in sizes}
        parts = [f"{n} cells {t:.2f} s ({1000 * t / n:.0f} ms each)" for n, t in times.items()]
        print(f"{axis:>8}: {', '.join(parts)}", flush=True)
