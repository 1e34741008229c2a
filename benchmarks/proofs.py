"""Proofs from the game's step: their cost on the built-in tasks, and its growth with the team.

    python benchmarks/proofs.py [tasks] [plate] [ring]

Times are CPU seconds: to derive and solve the views, to prove them by CaDiCaL as `certify` does,
and to prove them again by Glucose as `check` does.
"""

import sys
import time
from pathlib import Path

import numpy as np

from shieldwall.prove.views import prove_views, recheck_views
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.views.choice import compose
from shieldwall.tasks.pressure_plate import task_of
from shieldwall.tasks.pressure_plate.game import PressurePlate
from shieldwall.tasks.pressure_plate.layout import corridor
from shieldwall.tasks.registry import load_task

WIDE = {"cars": 10, "min_speed": -10, "max_speed": 20, "max_gap": 200, "start_gap": 50}


def measure(title, task, formula=None):
    began = time.process_time()
    saved = certified_shield(compose(Spec(task, Request(formula=formula))).certificate)
    solving, began = time.process_time() - began, time.process_time()
    proof = prove_views(task.game, saved, hint=task.invariant)
    proving = time.process_time() - began
    if proof.proved:
        proof = recheck_views(task.game, saved, proof.invariant)
    checking = time.process_time() - began - proving
    seconds = f"{solving:6.1f} {proving:6.1f} {checking:6.1f}"
    print(f"{title:44} {seconds}  {proof.reason or 'proved'}", flush=True)
    return solving, proving, solving + proving


def tasks():
    for layout in ("linear-4", "linear-5", "linear-6"):
        task = load_task("pressure-plate", {"layout": layout})
        for formula in task.formulas:
            measure(f"{layout} {formula}", task, formula)
    measure("ten cars", load_task("car-platoon", WIDE))


def growth(make, sizes):
    measure("loading the solvers", make(3))
    seconds = [measure(f"{size} agents", make(size)) for size in sizes]
    powers = np.polyfit(np.log(sizes), np.log(seconds), 1)[0]
    print("Fitted exponents: {:.1f} to solve, {:.1f} to prove, {:.1f} for both.".format(*powers))


def plate():
    growth(lambda agents: task_of(PressurePlate(corridor(agents)), {}), (3, 6, 9, 12))


def ring():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from ring import derived_ring

    growth(derived_ring, (10, 30, 100))


if __name__ == "__main__":
    parts = {"tasks": tasks, "plate": plate, "ring": ring}
    for name in sys.argv[1:] or parts:
        parts[name]()
