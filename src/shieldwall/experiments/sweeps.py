"""Running the cells of a sweep file, here or on a cluster."""

import os
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

import jax

from shieldwall.errors import InputError, NoShieldError, ShieldwallError, require_whole
from shieldwall.experiments.boards import require_tensorboard, write_events
from shieldwall.experiments.code import load_code
from shieldwall.experiments.experiment import Experiment
from shieldwall.experiments.folder import (
    CHECKPOINT,
    FAILURES,
    RECORD,
    RESULT,
    Failure,
    Failures,
    Record,
    Rules,
    RunFolder,
    check_failures_file,
    write_files,
    write_stored,
)
from shieldwall.experiments.identity import compare_rules, rules_of
from shieldwall.experiments.plan import Plan, plan_of, seed_range, slug, source_of
from shieldwall.experiments.runs import build, seed_folders
from shieldwall.experiments.schedule import Slot, train_together
from shieldwall.experiments.sweep_file import Cell, read_sweep
from shieldwall.experiments.tying import records_in, tied
from shieldwall.experiments.workers import core_count, in_processes, on_cluster
from shieldwall.learn.compilation import use_one_thread
from shieldwall.learn.settings import NO_CODE, Code, Training
from shieldwall.limits import Limits
from shieldwall.progress import progress
from shieldwall.spec.task import Task
from shieldwall.tasks.registry import open_task

# What went wrong; else the run's files, if they travel.
Answer = Exception | Mapping[str, bytes] | None


@dataclass(frozen=True)
class Job:
    """One run, as it is sent to a worker.

    Attributes:
        path: Its folder on the machine that runs the sweep.
        home: The sweep file's folder there.
        imports: Its learner and network as the sweep file names them. Its plan has no code.
        sources: The Python files that those and the task's name point to.
        rules: Those of a user's task, as the machine that runs the sweep found them.
        files: For a worker that cannot see `path`, what that folder holds; else None.
    """

    plan: Plan
    seed: int
    exact: bool
    path: Path
    home: Path
    imports: tuple[str, str | None]
    sources: Mapping[str, bytes | None]
    rules: Rules | None
    files: Mapping[str, bytes] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class SweepResult:
    """How many runs a sweep has, how many of them it ran now, and those that gave no result."""

    runs: int
    ran: int
    skipped: int
    failures: Sequence[Failure]
    out: Path

    def __bool__(self) -> bool:
        return not self.failures


def jobs_of(cells: Sequence[Cell], home: Path, out: Path, trusted: Collection[str]) -> list[Job]:
    """Every run, each once. Whatever can be checked without solving anything is checked here."""
    check_failures_file(out)
    home, out = home.resolve(), out.resolve()
    jobs: dict[Path, Job] = {}
    tasks: dict[str, Task] = {}
    known: dict[str, list[Record]] = {}
    codes: dict[tuple[str, str | None], Code] = {}
    specs: dict[tuple[str, str], str] = {}
    for cell in cells:
        for flag, what, spec in (
            ("task", "task", cell.task),
            ("algo", "learner", cell.algo),
            ("network", "network", cell.network or ""),
        ):
            if ":" in spec and spec not in trusted:
                raise InputError(
                    f"The sweep names the {what} {spec!r}, and a sweep file never causes code to "
                    f"be imported. If you trust that {what}, give the same name with --{flag}."
                )
        if cell.request.masks is not None:
            raise InputError(
                f"The sweep names the masks {cell.request.masks!r}, and a sweep file never causes "
                "code to be imported. Save them with certify --masks --out, and give that as load."
            )
        with chdir(home):
            key = repr((cell.task, cell.parameters))
            tasks[key] = task = tasks.get(key) or open_task(cell.task, cell.parameters)
            training = Training(cell.algo, cell.steps, settings=cell.settings, init=cell.init)
            imports = cell.algo, cell.network
            codes[imports] = code = codes.get(imports) or load_code(*imports)
            plan = plan_of(task, cell.request, training, cell.name, code)
            sources = {spec: source_of(spec) for spec in (task.name, *imports) if spec}
            _require_own_name(specs, "learners", plan.setup.algo, cell.algo)
            _require_own_name(specs, "networks", plan.setup.network, cell.network)
            if cell.task not in known:
                known[cell.task] = records_in(out / slug(cell.task), "*/seed-*")
            plan = tied(plan, task, known[cell.task], cell.defaults)
            rules = None if plan.setup.rules is None else rules_of(task, plan.setup)
        # The name leaves out `cell.name`, so that renaming an arm does not run it again.
        name = f"{slug(f'{plan.setup.algo} {replace(plan, name=None).arm}')}-{plan.fingerprint}"
        seeds = seed_range(len(cell.seeds), cell.seeds.start)
        sent = replace(plan, code=NO_CODE)
        for seed, path in seed_folders(task, plan, seeds, out / slug(cell.task) / name).items():
            exact = cell.exact or (path in jobs and jobs[path].exact)
            jobs[path] = Job(sent, seed, exact, path, home, imports, sources, rules)
    return list(jobs.values())


def _require_own_name(specs: dict[Any, str], kind: str, name: str | None, spec: str | None) -> None:
    """Runs know code by its last name only, so two of one name would share their folders."""
    if name and spec and specs.setdefault((kind, name), spec) != spec:
        raise InputError(f"The sweep has two {kind} called {name!r}. Rename one of them.")


def planned(
    file: Path, out: Path | None, trusted: Collection[str], max_runs: int, limits: Limits
) -> tuple[list[Job], Path]:
    """The runs of a sweep file, and the folder that they go to."""
    cells, out = read_sweep(file, max_runs=max_runs, limits=limits), out or Path("runs", file.stem)
    # Several processes must be able to share one GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return jobs_of(cells, file.parent, out, trusted), out


def is_done(job: Job) -> bool:
    folder = RunFolder(job.path)
    return folder.result is not None and not (job.exact and folder.exact is None)


def run_sweep(
    jobs: Sequence[Job],
    out: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    start: Callable[[], None] | None = None,
    batch: bool | None = None,
    tensorboard: bool = False,
) -> SweepResult:
    """Run what is not done yet. Each local worker first calls `start`."""
    if workers is not None and scheduler is not None:
        raise InputError("--workers counts local processes, so it does not go with --scheduler.")
    require_whole("workers", 1 if workers is None else workers, 1)
    if tensorboard:
        require_tensorboard()
    shapes: dict[str, list[Job]] = {}
    for job in jobs:
        if not is_done(job):
            files = None if scheduler is None else _contents(job.path)
            plan = replace(job.plan, batch=batch, tensorboard=tensorboard)
            shapes.setdefault(plan.shape, []).append(replace(job, plan=plan, files=files))
        elif tensorboard:
            write_events(job.path, RunFolder(job.path).metrics())
    groups = [[own] if own[0].plan.batched else [[job] for job in own] for own in shapes.values()]
    count = sum(map(len, shapes.values()))
    failures: dict[tuple[str, str], Failure] = {}
    write_stored(out / FAILURES, Failures(failures=[]))
    answers: Any = (
        in_processes(perform, groups, workers or core_count(), start)
        if scheduler is None or not count
        else on_cluster(perform, groups, scheduler)
    )
    with closing(answers), progress("Runs", count) as advance:
        for done, (job, answer) in enumerate(_by_job(answers), 1):
            if isinstance(answer, Exception):
                name = job.path.parent.relative_to(out.resolve()).as_posix()
                earlier = failures.get((name, str(answer)))
                failures[name, str(answer)] = Failure(
                    name=name,
                    seeds=sorted([job.seed, *(earlier.seeds if earlier else [])]),
                    error=str(answer),
                    no_shield=isinstance(answer, NoShieldError),
                )
                write_stored(out / FAILURES, Failures(failures=list(failures.values())))
            elif answer is not None:
                # The record marks the folder as ours, and the result marks the run as finished.
                names = sorted(answer, key=lambda name: (name != RECORD, name == RESULT))
                write_files(job.path, {name: answer[name] for name in names})
                (job.path / CHECKPOINT).unlink(missing_ok=True)
            advance(done)
    failed = sum(len(failure.seeds) for failure in failures.values())
    return SweepResult(len(jobs), count - failed, len(jobs) - count, list(failures.values()), out)


def _by_job(answers: Iterable[tuple[Sequence[Job], Any]]) -> Iterator[tuple[Job, Answer]]:
    for jobs, answer in answers:  # a lost worker has one error for all its jobs
        yield from zip(jobs, answer if isinstance(answer, list) else repeat(answer), strict=False)


def perform(jobs: Sequence[Job]) -> list[Answer]:
    """A worker's part, for jobs of one shape. It answers for each."""
    use_one_thread()
    try:
        with tempfile.TemporaryDirectory(prefix="shieldwall-") as scratch:
            slots: list[Slot] = []
            for place, job in enumerate(jobs):
                path = job.path if job.files is None else Path(scratch, str(place))
                write_files(path, job.files or {})
                known = place and job.plan == jobs[place - 1].plan
                experiment = slots[-1].experiment if known else _bench.experiment(job)
                slots.append(Slot(experiment, job.seed, path))
            train_together(slots)
            answers: list[Answer] = []
            for job, (experiment, _, path) in zip(jobs, slots, strict=True):
                if job.exact:
                    experiment.evaluate(RunFolder(path))
                answers.append(None if job.files is None else _contents(path))
            return answers
    except Exception as error:
        ours = isinstance(error, ShieldwallError)
        fault = error if ours else RuntimeError(f"{type(error).__name__}: {error}")
    if len(jobs) == 1:
        return [fault]
    # One run that diverges, say, must not cost the others: try each cell, and then each run.
    cells = [list(own) for _, own in groupby(jobs, lambda job: job.path.parent)]
    parts = cells if len(cells) > 1 else [[job] for job in jobs]
    return [answer for part in parts for answer in perform(part)]


class _Bench:
    """What a worker keeps between jobs: its latest task, and the latest experiments on it."""

    _KEPT = 4

    def __init__(self) -> None:
        self._lock = threading.Lock()  # a Dask worker runs jobs on several threads
        self._task: tuple[str, Task] | None = None
        self._experiments: list[tuple[object, Experiment | NoShieldError]] = []

    def experiment(self, job: Job) -> Experiment:
        with self._lock:
            wanted = job.plan.shape, job.rules, job.imports, job.sources
            found = next((each for key, each in self._experiments if key == wanted), None)
            if found is None:
                try:
                    task, (algo, network) = self._task_of(job), job.imports
                    with _as_sent(job, algo) as algo, _as_sent(job, network) as network:
                        found = build(task, replace(job.plan, code=load_code(algo, network)))
                except NoShieldError as error:
                    found = error
                self._experiments = [(wanted, found), *self._experiments][: self._KEPT]
        if isinstance(found, NoShieldError):
            raise found
        plan = replace(job.plan, code=found.plan.code)
        return found if found.plan == plan else Experiment(plan, found.task, found.shielded)

    def _task_of(self, job: Job) -> Task:
        setup = job.plan.setup
        source = job.sources[setup.task]
        key = repr((setup.task, setup.parameters, source, job.rules and job.rules.identity))
        if self._task is None or self._task[0] != key:
            if job.files is None:
                # A local worker's process is ours to tidy; a cluster's is shared.
                os.chdir(job.home)
                jax.clear_caches()
            with _as_sent(job, setup.task) as spec:
                self._task = key, replace(open_task(spec, setup.parameters), name=setup.task)
        task = self._task[1]
        if job.rules is not None and not compare_rules(job.rules, task, setup).same:
            self._task = None
            raise InputError(
                f"The worker found other rules for {setup.task!r} than the sweep began with. Was "
                "the task edited meanwhile, or has the worker another copy of a module that it "
                "imports? Restart the workers, and repeat the command."
            )
        return task


_bench = _Bench()


@contextmanager
def _as_sent(job: Job, spec: Any) -> Iterator[Any]:
    """A name for the code that `spec` named when the sweep began, on the machine that runs it."""
    source = job.sources.get(spec)
    if source is None or (job.files is None and source_of(spec) == source):
        yield spec
        return
    file, _, name = spec.rpartition(":")
    with tempfile.TemporaryDirectory(prefix="shieldwall-") as scratch:
        copy = Path(scratch, Path(file).name)
        copy.write_bytes(source)
        yield f"{copy}:{name}"


def _contents(folder: Path) -> dict[str, bytes]:
    files: Iterator[Path] = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
