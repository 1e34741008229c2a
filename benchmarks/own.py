"""Shields from own observations on the built-in tasks: returns, sizes and CPU time.

Run `python benchmarks/own.py [TASK ...]`. The exit status is 1 if a target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path

import shieldwall as sw

# The least best return that each must keep.
TARGETS = {
    "railway": 8.89,
    "pressure-plate": 4.7525,
    "foraging": 0.5,
    "connector": 0.865,
    "car-platoon": -705.0,
}
COLUMNS = "task, own, contract, joint, allowed, memory, kB, certify s, check s, basis"


def measure(name, path):
    task, began = sw.load_task(name), time.process_time()
    own = sw.certify(task, sees="own")
    solved = time.process_time()
    own.save(path)
    verdict = sw.check_shield(path, task=task)
    checked = time.process_time()
    returns = own.best_return, sw.certify(task).best_return, own.details["central_best_return"]
    cells = [name, *(f"{each:.4f}" for each in returns), f"{own.permissiveness:.0%}"]
    cells += [max(own.details["memory_states"].values()), round(path.stat().st_size / 1000)]
    cells += [f"{solved - began:.1f}", f"{checked - solved:.1f}", verdict.basis]
    print("", *cells, "", sep=" | ", flush=True)
    return verdict.valid and own.best_return >= TARGETS[name] - 1e-4


if __name__ == "__main__":
    print("", *COLUMNS.split(", "), "", sep=" | ")
    with tempfile.TemporaryDirectory() as folder:
        met = [measure(name, Path(folder) / "own.npz") for name in sys.argv[1:] or TARGETS]
    sys.exit(not all(met))
