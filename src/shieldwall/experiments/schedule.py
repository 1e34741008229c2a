"""Which runs train together as a batch, and which side by side on the processor's cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from shieldwall.experiments import batches
from shieldwall.experiments.experiment import Experiment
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
    # By seed, so that the threads begin by compiling different experiments.
    for slot in sorted(slots, key=lambda slot: slot.seed):
        units.setdefault(slot.experiment if slot.experiment.plan.batched else slot, []).append(slot)
    room = (unit[0].experiment.trainer.capacity // len(unit) for unit in units.values())
    threads = min([core_count(), _MOST_THREADS, len(units), *room])
    stopping, done, own, numbers = threading.Event(), [0], threading.local(), count()
    with progress(title, sum(slot.experiment.trainer.steps for slot in slots)) as show:

        def advance(steps: int) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt
            done[0] += steps
            show(done[0])

        def train(unit: list[Slot]) -> None:
            if not hasattr(own, "device"):
                own.device = lane(next(numbers)) if threads > 1 else None
            train_together(unit, advance, own.device)

        with ThreadPoolExecutor(max(threads, 1)) as pool:
            try:
                each = pool.map if threads > 1 else map
                list(each(train, units.values()))
            finally:
                stopping.set()
                pool.shutdown(cancel_futures=True)
