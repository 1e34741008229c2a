"""Risky play under shields from views, judged on the true game.

python benchmarks/views.py
"""

import math
import sys
from pathlib import Path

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


def playing():
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from view_play import plate_scores, platoon_scores, player

    from shieldwall.play.build import from_saved, shielded_task
    from shieldwall.spec.request import Request
    from shieldwall.synthesis.certificate import certified_shield
    from shieldwall.synthesis.views.choice import compose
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
    playing()
