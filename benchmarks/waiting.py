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
from statistics import fmean, median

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
        # A shared machine changes speed within a minute, so each run is between two baselines.
        baselines, runs = [baseline_seconds()], []
        for i in range(2 * rounds):
            wall, cpu, peak = cost(command, f"{folder}/{i // 2}")
            baselines.append(baseline_seconds())
            unit = fmean(baselines[-2:])
            runs.append((wall, wall / unit, cpu, cpu / unit, peak))
    print(f"{name}, with a baseline of {min(baselines):.2f} to {max(baselines):.2f} s")
    for when, each in ("empty caches", runs[::2]), ("second time", runs[1::2]):
        wall, waited, cpu, worked, peak = map(median, zip(*each, strict=True))
        print(
            f"  {when:12}  wall {wall:5.1f} s = {waited:5.2f} baselines"
            f" ({', '.join(f'{run[1]:.1f}' for run in each)}),"
            f"  CPU {cpu:5.1f} s = {worked:5.2f},  {peak:.0f} MB",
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
