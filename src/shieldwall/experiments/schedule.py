"""Which runs train together as a batch, and which side by side on the processor's cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shieldwall.experiments import batches
from shieldwall.experiments.experiment import Experiment
from shieldwall.experiments.folder import RESULT
from shieldwall.experiments.workers import core_count
from shieldwall.progress import progress
from shieldwall.xla import lane

# Each thread loads the programs for itself, under the interpreter's lock. A sweep uses every core.
_MOST_THREADS = 4


class Slot(NamedTuple):
    """One run to be made."""

    experiment: Experiment
    seed: int
    path: Path


def train_together(
    slots: Sequence[Slot], advance: Callable[[int], None] = lambda _: None, device: Any = None
) -> None:
    """Runs of one shape, in as few batches as the memory allows."""
    alike: dict[int, list[batches.Member]] = {}
    for experiment, seed, path in slots:
        if (member := experiment.enter(seed, path)) is None:
            advance(experiment.trainer.steps)
        else:  # a run from an earlier release may have its shield in another format
            alike.setdefault(id(member.trainer.env), []).append(member)
    for members in alike.values():
        parts = -(-len(members) // members[0].trainer.capacity)
        size = -(-len(members) // parts)
        for first in range(0, len(members), size):
            batches.train(members[first : first + size], advance, device)


def train_all(slots: Sequence[Slot], title: str) -> None:
    """Threads compile and train at once, since XLA releases the interpreter's lock for both."""
    units: dict[object, list[Slot]] = {}
    for slot in slots:
        units.setdefault(slot.experiment if slot.experiment.plan.batched else slot, []).append(slot)
    room = (unit[0].experiment.trainer.capacity // len(unit) for unit in units.values())
    threads = max(min([core_count(), _MOST_THREADS, len(units), *room]), 1)
    waiting, stopping, done = deque(units.values()), threading.Event(), [0]
    with progress(title, sum(slot.experiment.trainer.steps for slot in slots)) as show:

        def advance(steps: int) -> None:
            if stopping.is_set():
                raise _Stopped
            done[0] += steps
            show(done[0])

        def work(number: int) -> None:
            # From opposite ends, so that threads compile different programs, and each loads few.
            take, device = waiting.pop if number % 2 else waiting.popleft, lane(number)
            for unit in iter(partial(_taken, take), None):
                train_together(unit, advance, device)

        if threads == 1:
            for unit in waiting:
                train_together(unit, advance)
            return
        with ThreadPoolExecutor(threads) as pool:
            try:
                for ended in as_completed([pool.submit(work, number) for number in range(threads)]):
                    ended.result()
            finally:
                stopping.set()
                waiting.clear()


@contextmanager
def compiling_ahead(slots: Sequence[Slot]) -> Iterator[None]:
    """Compiles on a spare core, while the block runs, for the first slots of `train_all`."""
    trainer = slots[0].experiment.trainer
    spare = core_count() > 1 and not slots[0].experiment.plan.batched
    if not spare or all((slot.path / RESULT).exists() for slot in slots):
        yield
        return
    with ThreadPoolExecutor(1) as pool:
        pool.submit(trainer.on(lane(0)).warm_up)  # what fails there fails again in training
        yield


class _Stopped(Exception):
    """Another thread failed, or the user interrupted."""


def _taken(take: Callable[[], list[Slot]]) -> list[Slot] | None:
    try:
        return take()
    except IndexError:
        return None
