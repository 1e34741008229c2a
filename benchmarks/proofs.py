"""Proofs from the game's step: their cost on the built-in tasks, and its growth with the team.

    python benchmarks/proofs.py [tasks] [plate] [ring]

Times are CPU seconds. `tasks` gives those of `certify` and of `check`, and the process's peak
memory so far. The others give those to derive and solve the views, to prove them by CaDiCaL as
`certify` does, and to prove them again by Glucose as `check` does.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from corridor import corridor

import shieldwall as sw
from shieldwall.prove.views import prove_views, recheck_views
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.views.choice import compose
from shieldwall.tasks.pressure_plate import task_of
from shieldwall.tasks.pressure_plate.game import PressurePlate

WIDE = {"cars": 10, "min_speed": -10, "max_speed": 20, "max_gap": 200, "start_gap": 50}


def measure(title, task):
    began = time.process_time()
    saved = certified_shield(compose(Spec(task, Request())).certificate)
    solving, began = time.process_time() - began, time.process_time()
    proof = prove_views(task.game, saved, hint=task.invariant)
    proving = time.process_time() - began
    if proof.proved:
        proof = recheck_views(task.game, saved, proof.invariant)
    checking = time.process_time() - began - proving
    seconds = f"{solving:6.1f} {proving:6.1f} {checking:6.1f}"
    print(f"{title:20} {seconds}  {proof.reason or 'proved'}", flush=True)
    return solving, proving, solving + proving


def certify_and_check(title, task, formula=None):
    with tempfile.TemporaryDirectory() as folder:
        path, began = Path(folder) / "shield.npz", time.process_time()
        certificate = sw.certify(task, formula=formula)
        certificate.save(path)
        certifying, began = time.process_time() - began, time.process_time()
        verdict = sw.check_shield(path)
        checking = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{title:44} {certifying:6.1f} {certificate.basis} {checking:6.1f} "
        f"{verdict.basis or verdict.reason} "
        f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):6.0f} MB",
        *certificate.warnings,
        flush=True,
    )


def tasks():
    certify_and_check("ten cars", sw.load_task("car-platoon", **WIDE))
    for layout in ("linear-6", "linear-5", "linear-4"):
        for formula in sw.load_task("pressure-plate", layout=layout).formulas:
            task = sw.load_task("pressure-plate", layout=layout)
            certify_and_check(f"{layout} {formula}", task, formula)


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
