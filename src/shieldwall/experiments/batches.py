"""Training runs into their folders: one by itself, or many of one shape as one program."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from shieldwall.experiments.boards import write_events
from shieldwall.experiments.checkpoints import Checkpoint, beginning
from shieldwall.experiments.folder import (
    CHECKPOINT,
    METRICS,
    RESULT,
    WEIGHTS,
    Result,
    RunFolder,
    write_csv,
    write_stored,
)
from shieldwall.experiments.tally import Rows, Tally
from shieldwall.experiments.trees import write_tree
from shieldwall.learn.program import TrainingState, Weights
from shieldwall.learn.trainer import Trainer

CHECKPOINT_SECONDS = 5.0
# Each run has its own files, so a larger batch writes them that much less often.
_RUNS_PER_INTERVAL = 32


@dataclass(eq=False)
class Member:
    """An unfinished run whose folder has its record.

    Attributes:
        init: The weights to start from, if not from random ones.
        shown: The rows that TensorBoard has been given, or None if it is not wanted.
    """

    folder: RunFolder
    trainer: Trainer
    init: Weights | None
    shown: int | None

    @property
    def rows(self) -> Rows:
        trainer = self.trainer
        return Rows(
            trainer.updates, trainer.settings.batch, len(trainer.env.shield.layout.profiles)
        )

    @property
    def fresh(self) -> bool:
        return not (self.init or self.folder.earlier or (self.folder.path / CHECKPOINT).exists())

    def write_curve(self, rows: Rows, tally: Tally, done: int) -> None:
        curve = rows.curve(tally, done)
        lines = zip(*(column.tolist() for column in curve.values()), strict=True)
        write_csv(self.folder.path / METRICS, list(curve), lines)
        if self.shown is not None:
            write_events(self.folder.path, curve, self.shown)
            self.shown = len(curve["steps"])


def train(members: Sequence[Member], advance: Callable[[int], None], device: Any = None) -> None:
    """Finishes runs that differ only in seeds and real-valued settings. `advance` hears of steps.

    Runs that were interrupted at different updates go on in separate batches.
    """
    batch = _Batch(members, device)
    fresh = batch.trainer.init(batch.seeds)
    if all(member.fresh for member in members):
        batch.finish(fresh, [batch.rows.empty()] * len(members), [0.0] * len(members), advance)
        return
    stages: dict[int, dict[Member, Checkpoint]] = {}
    for member, own in zip(members, batch.split(fresh), strict=True):
        begun = beginning(member.folder, member.trainer, batch.rows, own, member.init)
        stages.setdefault(int(begun.state.update), {})[member] = begun
    for update, stage in stages.items():
        advance(update * batch.rows.batch * len(stage))
        batch, points = _Batch(list(stage), device), stage.values()
        state = batch.join([point.state for point in points])
        batch.finish(state, [p.tally for p in points], [float(p.seconds) for p in points], advance)


class _Batch:
    """A lone run has no axis for runs, so that it computes the same as it always does."""

    def __init__(self, members: Sequence[Member], device: Any) -> None:
        first, self.members, self.alone = members[0], members, len(members) == 1
        seeds = [member.folder.record.seed for member in members]
        self.seeds = seeds[0] if self.alone else seeds
        self.trainer, self.rows = first.trainer, first.rows
        if any(member.trainer.settings != first.trainer.settings for member in members):
            self.trainer = first.trainer.varied([member.trainer.settings for member in members])
        self.trainer = self.trainer.on(device)

    def join(self, trees: Sequence[Any], axis: int = 0) -> Any:
        return jax.tree.map(lambda *own: own[0] if self.alone else np.stack(own, axis), *trees)

    def split(self, tree: Any, axis: int = 0) -> list[Any]:
        if self.alone:
            return [tree]
        leaves, structure = jax.tree.flatten(jax.device_get(tree))
        by_run = zip(*(np.moveaxis(leaf, axis, 0) for leaf in leaves), strict=True)
        return [jax.tree.unflatten(structure, own) for own in by_run]

    def finish(
        self,
        state: TrainingState,
        tallies: Sequence[Tally],
        seconds: Sequence[float],
        advance: Callable[[int], None],
    ) -> None:
        trainer, rows, members = self.trainer, self.rows, self.members
        tally, spent = self.join(tallies, axis=1), np.array(seconds)
        interval = CHECKPOINT_SECONDS * math.ceil(len(members) / _RUNS_PER_INTERVAL)
        trainer.advance(state, 0)  # compiles, before the clock starts
        saved, done = time.perf_counter(), int(np.min(state.update))
        while done < trainer.updates:
            began, before = time.perf_counter(), done
            state, metrics = trainer.advance(state)
            spent += (time.perf_counter() - began) / len(members)
            rows.add(tally, before, metrics)
            done = int(np.min(state.update))
            due = time.perf_counter() - saved >= interval
            if done < trainer.updates and (due or self.alone):
                parts = members, self.split(state), self.split(tally, axis=1), spent
                for member, own, counts, clock in zip(*parts, strict=True):
                    member.write_curve(rows, counts, done)
                    if due:
                        point = Checkpoint(own, counts.sums, clock, counts.losses)
                        write_tree(
                            member.folder.path / CHECKPOINT, point, member.folder.record.mark
                        )
                saved = time.perf_counter() if due else saved
            advance((done - before) * rows.batch * len(members))
        self._write_results(state, tally, spent)

    def _write_results(self, state: TrainingState, tally: Tally, seconds: np.ndarray) -> None:
        weights = self.trainer.weights(state)
        ends = weights, self.trainer.evaluate(weights, self.seeds), state.runner.episodes.time
        parts = self.members, self.split(ends), self.split(tally, axis=1), seconds
        for member, (own, test, times), counts, clock in zip(*parts, strict=True):
            folder, (steps, episodes, violations) = member.folder, counts.totals
            episodes += int(np.count_nonzero(np.asarray(times)))
            if (earlier := folder.earlier) is not None:  # its end cut episodes short too
                episodes += earlier.require_result().episodes
                episodes -= int(earlier.metrics()["episodes"].sum())
            profiles = folder.record.profiles
            result = Result(
                seed=folder.record.seed,
                steps=steps,
                episodes=episodes,
                violations=violations,
                team_return=float(test.team_return),
                success_rate=float(test.success_rate),
                violation_rate=float(test.violated.mean()),
                test_episodes=len(test.violated),
                profile=profiles[int(own.profile)] if profiles else None,
                seconds=float(clock),
            )
            member.write_curve(self.rows, counts, self.rows.updates)
            write_tree(folder.path / WEIGHTS, own)
            write_stored(folder.path / RESULT, result)
            (folder.path / CHECKPOINT).unlink(missing_ok=True)
