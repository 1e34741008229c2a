"""How long a user waits for a command, with empty caches and the second time, in baselines.

python benchmarks/waiting.py [certify] [compare] [check] [small] [--rounds N]
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from plain_plate import baseline_seconds

import shieldwall

# A command, and the one that makes its input.
COMMANDS = {
    "certify": ("certify pressure-plate", None),
    "compare": ("compare pressure-plate", None),
    "check": ("check {shield}", "certify pressure-plate --out {shield}"),
    "small": ("certify {examples}/bridge.py:task", None),
}
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def cost(command, caches):
    """The wall seconds, CPU seconds and peak megabytes of a command, in a folder of its own."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    places = {"SHIELDWALL_CACHE": f"{caches}/ours", "NUMBA_CACHE_DIR": f"{caches}/numba"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as said:
        began = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "shieldwall", *command],
            env=plain | places,
            cwd=folder,
            stdout=said,
            stderr=said,
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - began
        said.seek(0)
        assert status == 0, said.read()
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(name, rounds):
    with tempfile.TemporaryDirectory() as folder:
        places = {"shield": f"{folder}/shield.npz", "examples": EXAMPLES}
        command, before = (
            line and [word.format(**places) for word in line.split()] for line in COMMANDS[name]
        )
        if before:
            cost(before, folder)
        runs = [
            (baseline_seconds(), *(cost(command, f"{folder}/{i}") for _ in range(2)))
            for i in range(rounds)
        ]
    baselines, *costs = zip(*runs, strict=True)
    baseline = median(baselines)
    print(f"{name}, with a baseline of {baseline:.2f} s")
    for when, each in zip(("empty caches", "second time"), costs, strict=True):
        wall, cpu, peak = map(median, zip(*each, strict=True))
        print(
            f"  {when:12}  wall {wall:5.1f} s = {wall / baseline:5.2f} baselines,"
            f"  CPU {cpu:5.1f} s = {cpu / baseline:5.2f},  {peak:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=["certify", "compare"])
    parser.add_argument("--rounds", type=int, default=1, help="report the median of so many")
    given = parser.parse_args()
    compileall.compile_dir(Path(shieldwall.__file__).parent, quiet=1)  # as pip leaves it
    for chosen in given.commands:
        measure(chosen, given.rounds)
