"""Which runs train together as a batch, and which side by side on the processor's cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from shieldwall.experiments import batches
from shieldwall.experiments.experiment import Experiment
from shieldwall.experiments.workers import core_count
from shieldwall.progress import progress


class Slot(NamedTuple):
    """One run to be made."""

    experiment: Experiment
    seed: int
    path: Path


def train_together(slots: Sequence[Slot], advance: Callable[[int], None] = lambda _: None) -> None:
    """Runs of one shape, in as few batches as the memory allows."""
    alike: dict[int, list[batches.Member]] = {}
    for experiment, seed, path in slots:
        if (member := experiment.enter(seed, path)) is None:
            advance(experiment.trainer.steps)
        else:  # a run from an earlier release may have its shield in another format
            alike.setdefault(id(member.trainer.env), []).append(member)
    for members in alike.values():
        count = -(-len(members) // members[0].trainer.capacity)
        size = -(-len(members) // count)
        for first in range(0, len(members), size):
            batches.train(members[first : first + size], advance)


def train_all(slots: Sequence[Slot], title: str) -> None:
    """Threads compile and train at once, since XLA releases the interpreter's lock for both."""
    units: dict[object, list[Slot]] = {}
    # By seed, so that the threads begin by compiling different experiments.
    for slot in sorted(slots, key=lambda slot: slot.seed):
        units.setdefault(slot.experiment if slot.experiment.plan.batched else slot, []).append(slot)
    room = (unit[0].experiment.trainer.capacity // len(unit) for unit in units.values())
    threads, stopping, done = min([core_count(), len(units), *room]), threading.Event(), [0]
    with progress(title, sum(slot.experiment.trainer.steps for slot in slots)) as show:

        def advance(steps: int) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt
            done[0] += steps
            show(done[0])

        with ThreadPoolExecutor(max(threads, 1)) as pool:
            try:
                each = pool.map if threads > 1 else map
                list(each(lambda unit: train_together(unit, advance), units.values()))
            finally:
                stopping.set()
                pool.shutdown(cancel_futures=True)
