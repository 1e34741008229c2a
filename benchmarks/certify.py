"""Exploration, certification and search, beside the plain Python baseline, in CPU time.

python benchmarks/certify.py [--warehouse]
"""

import argparse
import resource
import time
from dataclasses import replace
from statistics import median

from plain_plate import baseline_seconds


def timed(work):
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def forget_monitors():
    from shieldwall.logic import compiler, monitor

    monitor._compile.cache_clear()
    compiler._diagram.cache_clear()


def from_scratch(task):
    """Explore and certify with nothing kept but compiled code; also gives the number of edges."""
    import shieldwall as sw
    from shieldwall.graph import shared as graphs

    graphs._graphs.clear()
    forget_monitors()
    exploring, graph = timed(lambda: graphs.graph_of(task.game))
    solving, certificate = timed(lambda: sw.certify(task))
    assert certificate.certified
    return exploring, solving, graph.edge_count


def in_process(warehouse):
    import shieldwall as sw
    from shieldwall import kernels
    from shieldwall.graph.expansion import expansion_of

    kernels.PATIENCE = kernels.PATIENCE_IF_KEPT = 0  # as in a process that has run for a while
    task = sw.load_task("pressure-plate")
    print(f"compiling or loading, once: {sum(from_scratch(task)[:2]):.1f} s")
    rounds = [(baseline_seconds(), *from_scratch(task)) for _ in range(5)]
    baseline, exploring, solving, edges = map(median, zip(*rounds, strict=True))
    print(f"baseline: {baseline:.2f} s")
    print(
        f"linear-3: explore {exploring * 1e3:.0f} ms + certify {solving * 1e3:.0f} ms, "
        f"{baseline / (exploring + solving):.0f} x the baseline"
    )
    for profile in task.profiles[:3]:
        runs = []
        for _ in range(5):
            forget_monitors()
            runs.append(timed(lambda each=profile: sw.certify(task, profile=each))[0])
        print(f"  {profile.name}: {median(runs) * 1e3:.1f} ms, {baseline / median(runs):.0f} x")

    for without in ("nothing", "holds_door"):
        alphabets = {a: [x for x in own if without not in x] for a, own in task.alphabets.items()}
        bare = replace(task, profiles=(), alphabets=alphabets)
        for formula in task.formulas:
            seconds, found = timed(lambda t=bare, f=formula: sw.search(t, formula=f))
            print(
                f"search, {formula}, without {without}: {seconds:.2f} s, "
                f"{found.candidates} candidates, best {found.profiles[0].best_return:.4f}"
            )

    per_edge = (exploring + solving) / edges
    for steps in (60, 500) if warehouse else ():
        large = sw.load_task("warehouse", max_steps=steps)
        _ = expansion_of(large.game)._expand_first  # compiles
        exploring, solving, edges = from_scratch(large)
        print(
            f"warehouse, {steps} steps: explore {exploring:.1f} s + certify {solving:.1f} s, "
            f"{(exploring + solving) / edges / per_edge:.1f} x linear-3's time per edge, "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warehouse", action="store_true", help="also the 21 million edges")
    in_process(parser.parse_args().warehouse)
