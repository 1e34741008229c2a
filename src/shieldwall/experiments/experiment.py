"""Training one setup, seed by seed, into run folders."""

import hashlib
import math
import platform
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.exact import Evaluator
from shieldwall.experiments.folder import (
    CHECKPOINT,
    EXACT,
    METRICS,
    RECORD,
    RESULT,
    WEIGHTS,
    Exact,
    Record,
    Result,
    RunFolder,
    write_csv,
    write_stored,
)
from shieldwall.experiments.identity import rules_of
from shieldwall.experiments.plan import Plan
from shieldwall.experiments.trees import read_tree, write_tree
from shieldwall.files import replacing
from shieldwall.game.game import flatten
from shieldwall.learn.program import TrainingState, Weights
from shieldwall.learn.rollout import Metrics
from shieldwall.learn.trainer import Trainer
from shieldwall.play.build import ShieldedTask, from_saved
from shieldwall.play.episode import Episode
from shieldwall.runtime.budget import without_levels
from shieldwall.runtime.views import ViewLayout
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task

CHECKPOINT_SECONDS = 5.0
_ROWS = 100
_SUMS = ("steps", "episodes", "violations", "interventions", "successes")


class _Checkpoint(NamedTuple):
    state: TrainingState
    # [rows, columns]: `_SUMS`, the team's returns, then each profile's episodes
    sums: np.ndarray
    seconds: np.ndarray


class Experiment:
    """A plan with its shield built. All its seeds share one compiled program.

    Seeds run one at a time, so a result never depends on which other seeds were asked for.
    """

    def __init__(self, plan: Plan, task: Task, shielded: ShieldedTask) -> None:
        setup = plan.setup
        self.plan, self.task, self.shielded = plan, task, shielded
        self.name = plan.name or shielded.name
        self.trainer = Trainer(shielded.env, setup.algo, setup.steps, setup.settings)
        self.evaluator = Evaluator(self.trainer, plan.limits, shielded.best_return)
        self._profiles = shielded.env.shield.layout.profiles
        self._updates_per_row = -(-self.trainer.updates // _ROWS)

    def run(
        self, seed: int, path: Path, advance: Callable[[float], None] = lambda steps: None
    ) -> RunFolder:
        """Train into `path`, going on from its checkpoint; a finished run is left as it is."""
        folder = RunFolder(path)
        folder.require_vacant_or(self.plan.setup, seed)
        if folder.result is None:
            # A run that goes on keeps its record: that says what it began under.
            if not (path / CHECKPOINT).exists():
                write_stored(path / RECORD, self._record(seed))
            write_files(path, self.plan.files)
            folder = RunFolder(path)
            begun = self._as_in(folder.record)
            begun._finish(seed, path, begun._train(folder, advance))
        advance(self.trainer.steps)
        return folder

    def open(self, folder: RunFolder) -> "TrainedRun":
        result = folder.result
        if result is None:
            raise InputError(
                f"The run in {str(folder.path)!r} has not finished. Repeat its command to resume."
            )
        weights = read_tree(folder.path / WEIGHTS, self._untrained)
        if not 0 <= weights.profile < max(len(self._profiles), 1):
            raise InputError(f"{str(folder.path / WEIGHTS)!r} names a profile that the run lacks.")
        return TrainedRun(result, folder.metrics(), self._as_in(folder.record), weights)

    def evaluate(self, folder: RunFolder) -> Exact:
        """The exact values of a finished run, computed if its folder lacks them."""
        exact = folder.exact
        if exact is None:
            exact = self.open(folder).exact()
            write_stored(folder.path / EXACT, exact)
        return exact

    def _as_in(self, record: Record) -> "Experiment":
        """A policy means something only under the budgets that it was trained with."""
        return self._in_first_format if record.shield_format == 1 else self

    @cached_property
    def _in_first_format(self) -> "Experiment":
        saved = self.shielded.saved
        plain = list(map(without_levels, saved))
        if all(len(old.arrays) == len(new.arrays) for old, new in zip(plain, saved, strict=True)):
            return self
        shielded = from_saved(self.task, plain, Request(limits=self.plan.limits))
        return Experiment(self.plan, self.task, shielded)

    @cached_property
    def _untrained(self) -> Weights:
        return self.trainer.weights(self.trainer.init(0))

    def _record(self, seed: int) -> Record:
        packages = ("shieldwall", "jax", "jaxlib", "equinox", "optax", "numpy")
        setup = self.plan.setup
        rules = None if setup.rules is None else rules_of(self.task, setup)
        return Record(
            setup=setup,
            rules=rules,
            mark=hashlib.sha256(repr((setup, rules, seed)).encode()).hexdigest(),
            shield_format=max((saved.version for saved in self.shielded.saved), default=1),
            seed=seed,
            arm=self.name,
            monitored=self.shielded.env.monitor.formula,
            basis=self.shielded.basis,
            best_return=self.shielded.best_return,
            profiles=list(self._profiles),
            limits=asdict(self.plan.limits),
            versions={
                **{package: version(package) for package in packages},
                "python": platform.python_version(),
                "backend": f"{jax.default_backend()} ({platform.machine()})",
            },
        )

    def _resume(self, folder: RunFolder, blank: _Checkpoint) -> _Checkpoint:
        path = folder.path / CHECKPOINT
        try:
            found = read_tree(path, blank, folder.record.mark)
            if not np.array_equal(found.state.key, blank.state.key):
                raise InputError(f"{str(path)!r} belongs to another seed.")
            update, batch = int(found.state.update), self.trainer.settings.batch
            counted = found.sums[:, 0].sum() == update * batch and np.isfinite(found.sums).all()
            if not (counted and update <= self.trainer.updates and 0 <= found.seconds < math.inf):
                raise InputError(f"{str(path)!r} is damaged: its counts do not add up.")
        except InputError as error:
            raise InputError(f"{error} Delete it to train this seed from the start.") from None
        if self._knows(found.state.runner.episodes):
            return found
        # Other views numbered these nodes. All that was learnt stays, and the episodes begin anew.
        runner = blank.state.runner._replace(selector=found.state.runner.selector)
        return found._replace(state=found.state._replace(runner=runner))

    def _knows(self, episodes: Episode) -> bool:
        """Whether each view's node stands for the state that its episode is in."""
        layout = self.shielded.env.shield.layout
        if not isinstance(layout, ViewLayout):
            return True
        keys = layout.views.projection.keys(np.asarray(jax.vmap(flatten)(episodes.state))).T
        places = zip(layout.views.tables, np.asarray(episodes.memory).T, keys, strict=True)
        return all(
            nodes.max() < len(table.keys) and (table.keys[nodes] == own).all()
            for table, nodes, own in places
        )

    def _train(self, folder: RunFolder, advance: Callable[[float], None]) -> _Checkpoint:
        path, record = folder.path, folder.record
        trainer, per_row = self.trainer, self._updates_per_row
        shape = -(-trainer.updates // per_row), len(_SUMS) + 1 + len(self._profiles)
        state, sums, seconds = blank = _Checkpoint(
            trainer.init(record.seed), np.zeros(shape), np.zeros(())
        )
        if (path / CHECKPOINT).exists():
            state, sums, seconds = self._resume(folder, blank)
        trainer.advance(state, 0)  # compiles, before the clock starts
        saved = time.perf_counter()
        while not trainer.done(state):
            began, before = time.perf_counter(), int(state.update)
            state, metrics = trainer.advance(state)
            seconds += time.perf_counter() - began
            # Adding update by update makes the sums the same wherever a run was interrupted.
            np.add.at(sums, np.arange(before, int(state.update)) // per_row, self._columns(metrics))
            if not trainer.done(state):
                self._write_metrics(path, sums[: int(state.update) // per_row])
                if time.perf_counter() - saved >= CHECKPOINT_SECONDS:
                    write_tree(path / CHECKPOINT, _Checkpoint(state, sums, seconds), record.mark)
                    saved = time.perf_counter()
            advance(int(state.update) * trainer.settings.batch)
        return _Checkpoint(state, sums, seconds)

    def _columns(self, metrics: Metrics) -> np.ndarray:
        played = metrics.profile_episodes[:, : len(self._profiles)]
        returns = metrics.returns.mean(1, dtype=float)
        return np.column_stack([*(getattr(metrics, name) for name in _SUMS), returns, played])

    def _write_metrics(self, path: Path, sums: np.ndarray) -> None:
        header = [*_SUMS[:-1], "success_rate", "team_return"]
        header += [f"profile_{place}" for place in range(len(self._profiles))]
        rows, so_far = [], 0
        for steps, episodes, violations, interventions, wins, returns, *played in sums.tolist():
            so_far += steps
            # With no finished episode there is no mean; 0 would look like a good return.
            means = [wins / episodes, returns / episodes] if episodes else [None, None]
            counts = map(int, (so_far, episodes, violations, interventions))
            rows.append([*counts, *means, *map(int, played)])
        write_csv(path / METRICS, header, rows)

    def _finish(self, seed: int, path: Path, end: _Checkpoint) -> None:
        weights = self.trainer.weights(end.state)
        test = self.trainer.evaluate(weights, seed)
        steps, episodes, violations = map(int, end.sums[:, :3].sum(0))
        result = Result(
            seed=seed,
            steps=steps,
            episodes=episodes + int(np.count_nonzero(np.asarray(end.state.runner.episodes.time))),
            violations=violations,
            team_return=float(test.team_return),
            success_rate=float(test.success_rate),
            violation_rate=float(test.violated.mean()),
            test_episodes=len(test.violated),
            profile=self._profiles[int(weights.profile)] if self._profiles else None,
            seconds=float(end.seconds),
        )
        self._write_metrics(path, end.sums)
        write_tree(path / WEIGHTS, weights)
        write_stored(path / RESULT, result)
        (path / CHECKPOINT).unlink(missing_ok=True)


@dataclass(frozen=True, eq=False, repr=False)
class TrainedRun:
    """One finished run.

    Attributes:
        result: Its `seed`, `steps`, `episodes`, `violations`, `team_return` and `success_rate`.
        metrics: The columns of its learning curve, as arrays.
    """

    result: Result
    metrics: Mapping[str, np.ndarray]
    experiment: Experiment
    weights: Weights

    def __repr__(self) -> str:
        return f"TrainedRun({self.result})"

    def policy(self, observations: Any, masks: Any) -> Any:
        """Action probabilities [agents, actions], from observations and masks stacked by agent.

        For `joint-ppo` it maps the global state and the mask of joint actions instead.
        """
        seen_shapes, mask_shape = self._shapes
        seen = _array("observations", observations, np.float32, seen_shapes)
        allowed = _array("masks", masks, bool, [mask_shape])
        return self.experiment.trainer.policy(self.weights, seen, allowed)

    @cached_property
    def _shapes(self) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
        """Those of the observations, with and without the shield's memory, and of the masks."""
        env, central = self.experiment.shielded.env, self.experiment.trainer.central

        def inputs() -> tuple[Any, Any, Any]:
            episode = env.reset(jax.random.key(0))
            at = episode.state, episode.time
            if central:
                joint = env.allowed_joint(episode)
                return env.global_state(episode), env.game.global_state(*at), joint
            return env.observe(episode), env.game.observe(*at), env.allowed(episode)

        full, bare, masks = jax.eval_shape(inputs)
        return [full.shape, bare.shape], masks.shape

    def exact(self) -> Exact:
        """The final policy's values, computed from the graph: `.trained` and `.unshielded`."""
        return self.experiment.evaluator(self.weights)


def _array(what: str, given: Any, dtype: type, shapes: list[tuple[int, ...]]) -> Any:
    try:
        array = jax.numpy.asarray(given, dtype)
    except (TypeError, ValueError):
        array = None
    if array is None or array.shape not in shapes:
        held = "are not one array of numbers" if array is None else f"have the shape {array.shape}"
        raise InputError(
            f"The {what} {held}, and this policy takes the shape {shapes[0]}. "
            "Give those of one step; for a batch, use jax.vmap."
        )
    return array


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)
