"""Shields from own observations on the built-in tasks: returns, sizes and CPU time.

Run `python benchmarks/own.py [TASK ...]`. The exit status is 1 if a target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path

import shieldwall as sw
from shieldwall.check.observations import check_observations
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.saved import SavedShield
from shieldwall.synthesis.own.synthesis import OwnSynthesis

# The least best return that each must keep.
TARGETS = {
    "railway": 8.89,
    "pressure-plate": 4.7525,
    "foraging": 0.5,
    "connector": 0.865,
    "car-platoon": -705.0,
}


def measure(name, path):
    task, began = sw.load_task(name), time.process_time()
    formula = Monitor.from_formula(task.formula(), labels=task.game.label_names)
    certificate = OwnSynthesis(task, formula).certificate()
    solved = time.process_time()
    certificate.save(path)
    verdict = check_observations(task, SavedShield.load(path))
    print(
        f"| {name} | {certificate.best_return:.4f} "
        f"| {certificate.details['central_best_return']:.4f} | {certificate.permissiveness:.0%} "
        f"| {max(certificate.details['memory_states'].values())} "
        f"| {path.stat().st_size / 1000:.0f} | {solved - began:.1f} "
        f"| {time.process_time() - solved:.1f} | {verdict.basis} |",
        flush=True,
    )
    return certificate.best_return >= TARGETS[name] - 1e-4


if __name__ == "__main__":
    print("| task | best return | joint | allowed | memory | kB | certify s | check s | basis |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        met = [measure(name, Path(folder) / "own.npz") for name in sys.argv[1:] or TARGETS]
    sys.exit(not all(met))
