"""Shields from views: the cost of certifying, its growth with the team, and risky play.

    python benchmarks/views.py [certify] [growth] [play]

`certify` runs the command in a process of its own, without compiled JAX code. Set SHIELDWALL_CACHE
to an empty folder, and NUMBA_CACHE_DIR to another, to include compiling the solvers too.
"""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from shieldwall.spec.spec import Spec
from shieldwall.tasks.pressure_plate.specification import OPEN_DOORS, RETURN_ROUTES, STRICT

WIDE = {"cars": 10, "min_speed": -10, "max_speed": 20, "max_gap": 200, "start_gap": 50}
CASES = [
    ("pressure-plate", {"layout": f"linear-{agents}"}, formula)
    for agents in (4, 5, 6)
    for formula in (RETURN_ROUTES, STRICT, OPEN_DOORS)
] + [("car-platoon", WIDE, "keep_safe_gaps")]
STEPS = 10_000_000  # for each map, over its three formulas, and for the platoon
ENVIRONMENTS = 1000


def title(name, parameters, formula):
    return f"{parameters.get('layout', name):12} {formula:33}"


def certifying():
    print("whole process: CPU seconds, peak MB, profile")
    for name, parameters, formula in CASES:
        settings = [f"--set={key}={value}" for key, value in parameters.items()]
        command = [sys.executable, "-m", "shieldwall", "certify", name, *settings]
        process = subprocess.Popen(
            [*command, "--formula", formula, "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        )
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
        print(
            title(name, parameters, formula),
            f"{usage.ru_utime + usage.ru_stime:5.1f} {usage.ru_maxrss / 1024:5.0f}",
            result["name"] if result["certified"] else "NOT CERTIFIED",
            flush=True,
        )


def growth():
    import jax

    from shieldwall.spec.request import Request
    from shieldwall.synthesis.certify import certify
    from shieldwall.tasks.pressure_plate import task_of
    from shieldwall.tasks.pressure_plate.game import PressurePlate
    from shieldwall.tasks.pressure_plate.layout import corridor

    jax.config.update("jax_enable_compilation_cache", False)

    def run(agents):
        began = time.process_time()
        task = task_of(PressurePlate(corridor(agents)), {})
        certificate = certify(task, Request(views=True))
        assert certificate.certified
        return time.process_time() - began, sum(certificate.safe_states.values())

    run(2)  # Loads the solvers.
    print("agents, CPU seconds with compilation and the sampled test, nodes in all views")
    teams, seconds = range(3, 13), []
    for agents in teams:
        spent, nodes = run(agents)
        seconds.append(spent)
        print(f"{agents:3} {spent:6.2f} {nodes:6}", flush=True)
    for first in (0, 5):
        power = np.polyfit(np.log(teams[first:]), np.log(seconds[first:]), 1)[0]
        print(f"from {teams[first]} agents up, time grows as agents^{power:.2f}")


def playing():
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from view_play import plate_scores, platoon_scores, player

    from shieldwall.play.build import from_saved, shielded_task
    from shieldwall.spec.request import Request
    from shieldwall.synthesis.certificate import certified_shield
    from shieldwall.synthesis.views.backend import compose
    from shieldwall.tasks.registry import load_task

    for name, parameters, formula in CASES:
        plate = name == "pressure-plate"
        # Long episodes let reckless teams get as far as the last door.
        task = load_task(name, parameters | ({"max_steps": 200} if plate else {}))
        scores = (plate_scores if plate else platoon_scores)(task.game)
        options = Request(formula=formula)
        arm = from_saved(
            task, [certified_shield(compose(Spec(task, options)).certificate)], options
        )
        play = player(arm.env, scores, ENVIRONMENTS)
        print(title(name, parameters, formula), arm.name)
        if plate:
            print("  scripted:  ", play(200, 0))
        rounds = math.ceil(STEPS / ENVIRONMENTS / (3 if plate else 1))
        print("  reckless:  ", play(rounds, 1), flush=True)
        if (name, parameters, formula) in (CASES[0], CASES[-1]):
            free = shielded_task(task, Request(shield="none", formula=formula))
            print("  unshielded:", player(free.env, scores, ENVIRONMENTS)(200, 1), flush=True)


if __name__ == "__main__":
    parts = {"certify": certifying, "growth": growth, "play": playing}
    for part in sys.argv[1:] or parts:
        parts[part]()
