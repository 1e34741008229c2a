from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from shieldwall.cli.arguments import Json, limit_flags, prepare
from shieldwall.cli.output import print_json, print_table
from shieldwall.cli.training import Batch, Board
from shieldwall.limits import Limits
from shieldwall.progress import show_progress


@limit_flags
def sweep(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The sweep file.")],
    *,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where runs go. [default: runs/FILE]")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Local processes. [default: one for each core]")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
    task: Annotated[
        list[str] | None, Option(help="A task of your own that the file may import.")
    ] = None,
    algo: Annotated[list[str] | None, Option(help="Likewise, a learner.")] = None,
    network: Annotated[list[str] | None, Option(help="Likewise, a network.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the file and list its cells; run nothing.")
    ] = False,
    max_runs: Annotated[int, Option(min=1, help="Refuse a sweep with more runs.")] = 10_000,
    batch: Batch = None,
    tensorboard: Board = False,
    limits: Limits,
    as_json: Json = False,
) -> None:
    """Run tasks x learners x shields x settings on paired seeds. Repeat the command to resume."""
    prepare()
    from shieldwall.experiments.sweeps import is_done, planned, run_sweep

    trusted = [*(task or ()), *(algo or ()), *(network or ())]
    jobs, out = planned(file, out, trusted, max_runs, limits)
    if dry_run:
        names = [job.path.parent.relative_to(out.resolve()).as_posix() for job in jobs]
        done = Counter(name for name, job in zip(names, jobs, strict=True) if is_done(job))
        rows = [(name, runs, done[name]) for name, runs in Counter(names).items()]
        header = "cell", "runs", "finished"
        if as_json:
            print_json({"cells": [dict(zip(header, row, strict=True)) for row in rows]})
        else:
            print_table(rows, header)
        return
    tally = run_sweep(
        jobs,
        out,
        workers=workers,
        scheduler=scheduler,
        start=start_worker,
        batch=batch,
        tensorboard=tensorboard,
    )
    counts = {"runs": tally.runs, "ran": tally.ran, "skipped": tally.skipped, "out": str(out)}
    if as_json:
        print_json({**counts, "failures": [failure.model_dump() for failure in tally.failures]})
    else:
        print_table(counts.items())
        for failure in tally.failures:
            seeds = ", ".join(map(str, failure.seeds))
            print(f"\n{failure.name} gave no result for seeds {seeds}:\n{failure.error}")
    if tally.failures:
        raise Exit(1)


def start_worker() -> None:
    prepare()
    show_progress(False)
