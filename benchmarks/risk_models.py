"""From a DRN file to a risk within 1e-6, beside Storm's best sound method, on PRISM models.

    python benchmarks/risk_models.py FOLDER [--keep DIR] [--case FILE CONSTANTS min|max TARGET]...

FOLDER holds the models. The default cases are from the PRISM benchmark suite (Kwiatkowska, Norman
and Parker, QEST 2012). Storm builds each DRN file, which both sides then read. Times are CPU
seconds once compiled: the least of up to nine runs, and one run for what takes over a second.
"""

import argparse
import hashlib
import multiprocessing
import re
import signal
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import stormpy
from stormpy.environments import EquationSolverType, MinMaxMethod, NativeLinearEquationSolverMethod

import shieldwall as sw
from shieldwall import kernels

GAP = 1e-6
CASES = [
    ("crowds.pm", "TotalRuns=6,CrowdSize=10", "max", "observe0>1"),
    ("nand.pm", "N=20,K=4", "max", "s=4&z/N<0.1"),
    ("zeroconf.nm", "reset=false,N=1000,K=4", "max", "l=4&ip=1"),
    ("wlan4.nm", "COL=4", "max", "col=COL"),
    ("firewire_dl.nm", "deadline=800,delay=36", "min", "s=9"),
    ("csma4_2.nm", "", "min", "min_backoff_after_success<K"),
    ("coin4.nm", "K=10", "min", "&".join(f"pc{i}=3&coin{i}=1" for i in (1, 2, 3, 4))),
    ("coin2.nm", "K=16", "min", "pc1=3&coin1=1&pc2=3&coin2=1"),
]
SMALL_CASES = [
    ("crowds.pm", "TotalRuns=3,CrowdSize=5", *CASES[0][2:]),
    ("nand.pm", "N=5,K=1", *CASES[1][2:]),
    ("nand.pm", "N=10,K=1", *CASES[1][2:]),
    ("zeroconf.nm", "reset=true,N=20,K=2", *CASES[2][2:]),
    ("firewire_dl.nm", "deadline=200,delay=3", *CASES[4][2:]),
    ("coin4.nm", "K=2", *CASES[6][2:]),
    ("coin2.nm", "K=2", *CASES[7][2:]),
]
METHODS = ["optimistic", "topological", "sound", "interval"]


def build(source, constants, target, folder):
    """The model's DRN file, built only once, with the label `unsafe` on the target.

    The model's own labels and rewards are left out: Storm is slow to read each labelled state.
    """
    text = re.sub(r'(?m)^label "[^;]*;', "", source.read_text()) + f'\nlabel "unsafe" = {target};\n'
    digest = hashlib.sha256((text + constants).encode()).hexdigest()[:8]
    path = folder / f"{source.stem}-{digest}.drn"
    if not path.exists():
        labelled, draft = path.with_suffix(source.suffix), path.with_suffix(".partial")
        labelled.write_text(text)
        program = stormpy.instantiate_constants(stormpy.parse_prism_program(labelled), constants)[0]
        options = stormpy.BuilderOptions()
        options.set_build_all_labels()
        model = stormpy.build_model(program, options=options)
        stormpy.io.export_to_drn(model, draft)
        draft.rename(path)
    return path


def timed(work, clock=time.process_time):
    times = []
    while len(times) < 9 and sum(times) < 1:
        began = clock()
        result = work()
        times.append(clock() - began)
    return result, min(times)


def storm_solve(model, direction, method, cap, answer):
    """Runs in a process of its own, which the timer ends if the first run takes over `cap`."""
    environment = stormpy.Environment()
    solver = environment.solver()
    solver.force_soundness = True
    name = {"interval": "INTERVAL_ITERATION"}.get(method, f"{method.upper()}_VALUE_ITERATION")
    if method == "topological":
        solver.min_max().method = MinMaxMethod.TOPOLOGICAL
        solver.set_linear_equation_solver_type(EquationSolverType.TOPOLOGICAL)
    else:
        solver.min_max().method = getattr(MinMaxMethod, name)
        solver.set_linear_equation_solver_type(EquationSolverType.NATIVE)
        solver.native().method = getattr(NativeLinearEquationSolverMethod, name)
    for part in solver.min_max(), solver.native():
        part.precision = stormpy.Rational(GAP / 2)  # it answers with a midpoint
        part.relative_termination_criterion = False
    query = stormpy.parse_properties(f'P{direction}=? [F "unsafe"]')[0]

    def solve():
        signal.setitimer(signal.ITIMER_PROF, cap)
        found = stormpy.model_checking(
            model, query, only_initial_states=True, environment=environment
        )
        return max(found.get_value(state) for state in model.initial_states)

    answer.put(timed(solve, time.thread_time))  # the timer makes the process's clock coarse


def storm(path, direction):
    """Its answer, its seconds to read and to solve, and the fastest method."""
    model, reading = timed(lambda: stormpy.build_model_from_drn(str(path)))
    context, found = multiprocessing.get_context("fork"), []
    for method in METHODS:
        cap, answer = 1.2 * min(found)[0] + 0.1 if found else 120, context.SimpleQueue()
        child = context.Process(target=storm_solve, args=(model, direction, method, cap, answer))
        child.start()
        child.join()
        if not answer.empty():
            found.append((*reversed(answer.get()), method))
        elif child.exitcode != -signal.SIGPROF:
            raise SystemExit(f"Storm's {method} method failed on {path}.")
    if not found:
        raise SystemExit(f"None of Storm's methods solved {path} in time.")
    solving, value, method = min(found)
    return value, reading, solving, method


def compare(name, path, direction):
    """Prints a row of the table, and returns how many times as fast we are."""
    solve = partial(sw.risk, path, maximal=direction == "max", gap=GAP)
    solve()  # compiles
    risk, total = timed(solve)
    reading = min(timed(lambda: sw.load_graph(path))[1], total)
    value, their_reading, their_solving, method = storm(path, direction)
    if not (risk.converged and risk.lower - GAP <= value <= risk.upper + GAP):
        raise SystemExit(f"{name}: Storm has {value}, and we have {risk}.")
    ratio = (their_reading + their_solving) / total
    print(
        f"| {name} | {risk.states:,} | {risk.upper:.6f} | {reading:.3g} + {total - reading:.3g} "
        f"| {their_reading:.3g} + {their_solving:.3g}, {method} | {ratio:.1f} |",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the DRN files")
    parser.add_argument("--case", nargs=4, action="append", help="instead of the default ones")
    parser.add_argument("--small", action="store_true", help="the default models, made small")
    options = parser.parse_args()
    kernels.MOST_INTERPRETED = -1  # or small models would start as plain Python
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        print("| Model | States | Risk | We read + solve | Storm reads + solves | Times as fast |")
        ratios = []
        for file, constants, direction, target in options.case or (
            SMALL_CASES if options.small else CASES
        ):
            path = build(options.folder / file, constants, target, folder)
            ratios.append(compare(f"`{Path(file).stem}` {constants}", path, direction))
    print(f"Least ratio {min(ratios):.1f}, geometric mean {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
