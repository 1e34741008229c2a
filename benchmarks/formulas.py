"""CPU seconds to compile deeply nested formulas, or to refuse them.

    python benchmarks/formulas.py [DEPTH ...]

If Spot's `ltlfilt` and `ltl2tgba` are on the path, their time for the same two answers stands
beside ours, with their start taken off, and the answers are compared.
"""

import resource
import shutil
import signal
import subprocess
import sys
import time

from shieldwall import FormulaError, Monitor

SPOT_SECONDS = 5
PHASE = "((busy & act#) W done#) & (F done# -> (!done# U (done# & @)))"
STARTED = "G((!busy & X !done0) -> X@)"
# A layer, the core of the nest, and what goes round it all.
NESTS = {
    "phases": (PHASE, "!busy W !done0", STARTED),
    "phases, the last one waits": (PHASE, "!busy U !done0", STARTED),
    "W in W": ("a# W @", "z", "G(go -> X@)"),
    "R in R": ("a# R @", "z", "G(go -> X@)"),
    "U or G": ("(a# U @) | G a#", "z", "@"),
    "U with a deadline": ("F[0:3] b# & (!b# U (b# & X@))", "z", "@"),
    "U in sequence": ("a# U (b# & X@)", "z", "@"),
    "M on the left": ("@ M a#", "z", "@"),
}


def nest(layer: str, core: str, outside: str, depth: int) -> str:
    for number in range(depth):
        core = layer.replace("#", str(number)).replace("@", f"({core})")
    return outside.replace("@", f"({core})")


def ours(formula: str) -> tuple[str, float]:
    began = time.process_time()
    try:
        answer = str(Monitor.from_formula(formula).states)
    except FormulaError:
        answer = "refused"
    return answer, time.process_time() - began


def spot(formula: str) -> tuple[str | None, float]:
    def run(*words: str) -> str | None:
        done = subprocess.run(
            [*words, "-f", formula],
            capture_output=True,
            text=True,
            check=False,
            preexec_fn=lambda: signal.setitimer(signal.ITIMER_PROF, SPOT_SECONDS),
        )
        return None if done.returncode < 0 else done.stdout.strip()

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, safe = spent(), run("ltlfilt", "--safety", "--count")
    answer = run("ltl2tgba", "-M", "-D", "--stats=%s") if safe == "1" else safe and "refused"
    return answer, spent() - began


def main() -> None:
    ours("G a & F a")
    start = spot("G a")[1] if shutil.which("ltl2tgba") else None
    print(f"{'nest':28}{'depth':>6}{'states':>9}{'seconds':>9}{'Spot':>9}")
    for depth in map(int, sys.argv[1:] or (4, 8, 16)):
        for name, parts in NESTS.items():
            formula, theirs = nest(*parts, depth), ""
            answer, seconds = ours(formula)
            if start is not None:
                expected, taken = spot(formula)
                assert expected in (None, answer), (name, depth, expected, answer)
                theirs = f"{max(taken - start, 0):.3f}" if expected else f"> {SPOT_SECONDS}"
            print(f"{name:28}{depth:6}{answer:>9}{seconds:9.3f}{theirs:>9}")


if __name__ == "__main__":
    main()
