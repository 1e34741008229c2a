"""How many times as fast as Storm we read DRN: python benchmarks/drn_reading.py FILE.drn ..."""

import sys
import time
from collections.abc import Callable

import stormpy

from shieldwall.graph.drn import read_drn


def seconds(read: Callable[[str], object], path: str) -> float:
    """The least CPU time of two readings, so that compilation does not count."""
    times = []
    for _ in range(2):
        start = time.process_time()
        read(path)
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        ours, storms = seconds(read_drn, path), seconds(stormpy.build_model_from_drn, path)
        print(f"{path}: {ours:.2f} s against Storm's {storms:.2f} s, ratio {storms / ours:.1f}")
