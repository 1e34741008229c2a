"""Spreading jobs over local processes or a Dask cluster. One job's failure stops no other."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from shieldwall.errors import InputError

Job = TypeVar("Job")

_CONNECT_SECONDS = 10


class WorkerLostError(Exception):
    """A job's process ended without an answer."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _package_reader() -> Callable[[], str]:
    """An inner function travels to a worker whole, so it runs whatever is installed there."""

    def installed() -> str:
        import hashlib
        from importlib import metadata, util
        from pathlib import Path

        spec = util.find_spec("shieldwall")
        if spec is None or spec.origin is None:
            return "not installed"
        files = sorted(Path(spec.origin).parent.rglob("*.py"), key=Path.as_posix)
        code = "".join(file.read_text(encoding="utf-8") for file in files)
        return f"{metadata.version('shieldwall')}+{hashlib.sha256(code.encode()).hexdigest()[:8]}"

    return installed


# This package's version, with a digest of its code: clones share a version number.
installed_package = cache(_package_reader())


def in_processes(
    work: Callable[[Job], Any],
    groups: Sequence[Sequence[Job]],
    workers: int,
    start: Callable[[], None] | None = None,
) -> Iterator[tuple[Job, Any]]:
    """Each job with its answer, or with a `WorkerLostError`, as they finish.

    The jobs of a group share compiled code, so a worker keeps to its group. It joins another
    worker's only when no group is left untouched. Each worker first calls `start`.
    """
    untouched = deque(deque(group) for group in groups if group)
    busy: dict[Any, _Worker] = {}

    def employ(worker: _Worker | None, queue: deque[Job]) -> None:
        if not queue:
            others = (other.queue for other in busy.values())
            queue = untouched.popleft() if untouched else max(others, key=len, default=queue)
        if queue:
            worker = worker or _Worker(work, start)
            busy[worker.pipe] = worker
            worker.take(queue)
        elif worker:
            worker.stop()

    try:
        for _ in range(min(workers, sum(map(len, groups)))):
            employ(None, deque())
        while busy:
            for pipe in wait(list(busy)):
                worker = busy.pop(pipe)
                job = worker.job
                try:
                    answer = worker.pipe.recv()
                except (EOFError, OSError):
                    answer = WorkerLostError(f"Its process ended with status {worker.stop()}.")
                employ(None if isinstance(answer, WorkerLostError) else worker, worker.queue)
                yield job, answer
    finally:
        for worker in busy.values():
            worker.stop()


class _Worker:
    def __init__(self, work: Callable[[Any], Any], start: Callable[[], None] | None) -> None:
        # JAX runs threads, so a forked process could deadlock.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, work, start), daemon=True)
        self._process.start()
        theirs.close()

    def take(self, queue: deque[Any]) -> None:
        self.queue, self.job = queue, queue.popleft()
        with suppress(OSError):  # reading the answer reports a dead process
            self.pipe.send(self.job)

    def stop(self) -> int | None:
        self._process.terminate()
        self._process.join()
        self.pipe.close()
        return self._process.exitcode


def _serve(pipe: Connection, work: Callable[[Any], Any], start: Callable[[], None] | None) -> None:
    # Ctrl-C reaches the whole process group; the parent answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    if start:
        start()
    with suppress(EOFError, BrokenPipeError):
        while True:
            pipe.send(work(pipe.recv()))


def _follow_parent() -> None:
    """An orphan would go on writing to folders that a restarted sweep has taken over."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def on_cluster(
    work: Callable[[Job], Any], groups: Sequence[Sequence[Job]], scheduler: str
) -> Iterator[tuple[Job, Any]]:
    """Like `in_processes`, on a Dask scheduler's cluster. Dask redoes a lost worker's jobs."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install distributed") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
    ours, theirs = installed_package(), _package_reader()

    def checked(packed: bytes) -> Any:
        # Each job asks, since workers may join at any time. Other code might not even unpickle it.
        if (found := theirs()) != ours:
            return RuntimeError(
                f"A Dask worker has another version of shieldwall: {found} there, and {ours} here. "
                "Install the same one on every worker, and restart them."
            )
        function, job = pickle.loads(packed)
        return function(job)

    with client:
        jobs = {
            # Finishing one group before the next lets workers reuse what they compiled.
            client.submit(checked, pickle.dumps((work, job)), pure=False, priority=-rank): job
            for rank, group in enumerate(groups)
            for job in group
        }
        for future in as_completed(list(jobs), loop=client.loop):
            try:
                answer = future.result()
            except Exception as error:
                answer = WorkerLostError(f"{type(error).__name__}: {error}")
            yield jobs.pop(future), answer
            future.release()
