"""Proofs from views: what they cost, and how that grows with the team.

    python benchmarks/proofs.py [certify] [plate] [ring] [automatic]

`certify` runs each command in a process of its own, without compiled JAX code. Set NUMBA_CACHE_DIR
to an empty folder to include compiling the solvers too. Times are CPU seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from views import CASES, title

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def measured(*arguments):
    process = subprocess.Popen(
        [sys.executable, "-m", "shieldwall", *arguments, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
    )
    result = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    cost = f"{usage.ru_utime + usage.ru_stime:5.1f} s {usage.ru_maxrss / 1024:5.0f} MB"
    return f"{cost} {result['basis'] if result.get('certified') or result.get('valid') else 'NO'}"


def certifying():
    print("whole process: certify, then check")
    for name, parameters, formula in CASES:
        settings = [f"--set={key}={value}" for key, value in parameters.items()]
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/shield.npz"
            made = measured("certify", name, *settings, "--formula", formula, "--out", file)
            print(title(name, parameters, formula), made, measured("check", file), flush=True)


def growth(name, task_of, teams):
    from shieldwall.spec.request import Request
    from shieldwall.spec.spec import Spec
    from shieldwall.synthesis.views.backend import established
    from shieldwall.synthesis.views.choice import compose

    def run(agents):
        began = time.process_time()
        team = compose(Spec(task_of(agents), Request(views=True)))
        solved = team.certificate and time.process_time()
        certificate = established(team)
        assert certificate.certified and certificate.basis == "proved", certificate.counterexample
        return solved - began, time.process_time() - solved

    run(3)  # Loads the solvers.
    print(f"{name}: agents, seconds to derive and solve the views, seconds to prove them")
    rows = []
    for agents in teams:
        rows.append(run(agents))
        print(f"{agents:4} {rows[-1][0]:7.2f} {rows[-1][1]:7.2f}", flush=True)
    seconds = np.column_stack([rows, np.sum(rows, axis=1)])
    powers = np.polyfit(np.log(teams), np.log(seconds), 1)[0]
    print("exponents: {:.2f} to derive and solve, {:.2f} to prove, {:.2f} in all".format(*powers))


def plate():
    from shieldwall.tasks.pressure_plate import task_of
    from shieldwall.tasks.pressure_plate.game import PressurePlate
    from shieldwall.tasks.pressure_plate.layout import corridor

    growth("Pressure Plate", lambda n: task_of(PressurePlate(corridor(n)), {}), (3, 4, 6, 9, 12))


def ring():
    from ring import derived_ring

    growth("The ring, with derived views", derived_ring, (10, 20, 40, 70, 100))


def automatic():
    from ring import bare_ring

    growth("The ring, with automatic views", bare_ring, (10, 20, 30))


if __name__ == "__main__":
    parts = {"certify": certifying, "plate": plate, "ring": ring, "automatic": automatic}
    for part in sys.argv[1:] or parts:
        parts[part]()
