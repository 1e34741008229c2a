"""How much data a certified risk needs: player_0 against careless at the icy crossing.

    python benchmarks/learned_bounds.py [--seeds 21] [--models 1000]

Prints the median least risk that can be certified at 95% confidence, as a Markdown table, and how
many certificates fell below the true risk. Then it counts wrong models of random games whose danger
lies in many rare successors, for someone who stops collecting data when that is most misleading.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from crossing_data import COLUMNS, certified_risk, truth
from long_tails import ever_wrong

SIZES = [(10**n, "per row") for n in (2, 3, 4)] + [(10**n, "episodes") for n in (2, 3, 4, 5)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=21)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--miss", type=float, nargs="+", default=[0.05], help="1 - confidence")
    given, columns = parser.parse_args(), [*((c, 4) for c in COLUMNS), (COLUMNS[-1], 1000)]
    seeds, true_risk, below = range(given.seeds), truth()[0].least_risk, 0
    print(f"| data | {' | '.join(COLUMNS)} | up to 1000 successors |\n|---|---|---|---|---|")
    for size, unit in SIZES:
        risks = np.array([[certified_risk(c, size, unit, s, k) for s in seeds] for c, k in columns])
        below += (risks < true_risk).sum()
        medians = " | ".join(f"{median:.2g}" for median in np.median(risks, axis=1))
        print(f"| {size:,} {unit} | {medians} |", flush=True)
    total = len(SIZES) * len(columns) * len(seeds)
    print(f"\n{below} of {total} certificates are below the true risk {true_risk:.2g}.")
    for miss in given.miss:
        models, risks = np.sum([ever_wrong(seed, miss, 3000) for seed in range(given.models)], 0)
        print(
            f"At confidence {1 - miss}, {models} of {given.models} models ever have a wrong "
            f"interval, and {risks} a risk below the true one."
        )


if __name__ == "__main__":
    main()
