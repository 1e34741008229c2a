"""One setup with its shield: making its run folders ready, and opening them."""

import hashlib
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from shieldwall.display import Table, Tabular
from shieldwall.errors import InputError, file_errors
from shieldwall.experiments.batches import Member
from shieldwall.experiments.boards import write_events
from shieldwall.experiments.code import own_code, require_code
from shieldwall.experiments.exact import Evaluator
from shieldwall.experiments.folder import (
    CHECKPOINT,
    EXACT,
    INIT,
    METRICS,
    RECORD,
    RESULT,
    WEIGHTS,
    Exact,
    Record,
    Result,
    Rules,
    RunFolder,
    write_files,
    write_stored,
)
from shieldwall.experiments.identity import rules_of
from shieldwall.experiments.plan import Plan, unpacked
from shieldwall.experiments.trees import read_tree
from shieldwall.learn.program import Weights
from shieldwall.learn.trainer import Trainer
from shieldwall.play.build import ShieldedTask, from_saved
from shieldwall.runtime.budget import without_levels
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task


class Experiment:
    """A plan with its shield built. All its seeds share one compiled program."""

    def __init__(self, plan: Plan, task: Task, shielded: ShieldedTask) -> None:
        setup = plan.setup
        self.plan, self.task, self.shielded = plan, task, shielded
        self.name = plan.name or shielded.name
        self.trainer = Trainer(
            shielded.env, setup.algo, setup.steps, setup.settings, code=plan.code
        )
        self.evaluator = Evaluator(self.trainer, plan.limits, shielded.best_return)
        self._profiles = shielded.env.shield.layout.profiles

    def enter(self, seed: int, path: Path) -> Member | None:
        """Makes `path` ready to train into. A finished run is left as it is, and gives None."""
        folder, init = RunFolder(path), self._init
        folder.require_vacant_or(self.plan.setup, seed)
        if (result := folder.result) is not None:
            if folder.record.setup.steps < self.plan.setup.steps:
                self._lengthen(folder, result)
            if result.steps >= self.trainer.steps:
                if self.plan.tensorboard:
                    write_events(path, folder.metrics())
                return None
            for name in (CHECKPOINT, EXACT, RESULT):
                (path / name).unlink(missing_ok=True)
        # A run that goes on keeps its record: that says what it began under.
        elif not ((path / CHECKPOINT).exists() or ((path / RECORD).exists() and folder.earlier)):
            write_stored(path / RECORD, self._record(seed))
        write_files(path, self.plan.files)
        folder = RunFolder(path)
        trainer = self._as_in(folder.record).trainer
        return Member(folder, trainer, init, 0 if self.plan.tensorboard else None)

    def _lengthen(self, folder: RunFolder, result: Result) -> None:
        """Keeps a copy of the finished run, before its record asks for more."""
        changes: dict[str, Any] = {"setup": self.plan.setup}
        if result.steps < self.trainer.steps:
            self.open(folder)  # damage must show while nothing has been changed
            kept = [folder.path / name for name in (WEIGHTS, METRICS, RESULT, EXACT)]
            with file_errors("read", folder.path):
                files = {path.name: path.read_bytes() for path in kept if path.exists()}
            write_files(folder.after(result.steps).path, files)
            changes["continues"] = result.steps
        write_stored(folder.path / RECORD, folder.record.model_copy(update=changes))

    def open(self, folder: RunFolder) -> "TrainedRun":
        result = folder.require_result()
        require_code(folder, self.plan.code, "Give the code that it was trained with.")
        weights = read_tree(folder.path / WEIGHTS, self.trainer.blank_weights)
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
    def _init(self) -> Weights | None:
        if self.plan.setup.init is None:
            return None
        with unpacked(self.plan) as folder:
            path = folder / INIT / WEIGHTS
            try:
                return read_tree(path, self.trainer.blank_weights)
            except InputError as error:
                fault = str(error).replace(repr(str(path)), "The run given as --init")
                raise InputError(
                    f"{fault} It needs the same kind of learner, and the same sizes of team, "
                    "observations, actions and layers."
                ) from None

    @cached_property
    def _rules(self) -> Rules | None:
        return None if self.plan.setup.rules is None else rules_of(self.task, self.plan.setup)

    def _record(self, seed: int) -> Record:
        return Record(
            setup=self.plan.setup,
            rules=self._rules,
            mark=hashlib.sha256(repr((self.plan.setup, self._rules, seed)).encode()).hexdigest(),
            shield_format=max((saved.version for saved in self.shielded.saved), default=1),
            seed=seed,
            arm=self.name,
            monitored=self.shielded.env.monitor.formula,
            basis=self.shielded.basis,
            best_return=self.shielded.best_return,
            profiles=list(self._profiles),
            limits=asdict(self.plan.limits),
            versions=_versions(),
            defaults=self.plan.defaults,
            code=own_code(self.plan.setup, self.plan.code, self.shielded.env),
        )


@cache
def _versions() -> dict[str, str]:
    packages = ("shieldwall", "jax", "jaxlib", "equinox", "optax", "numpy")
    return {
        **{package: version(package) for package in packages},
        "python": platform.python_version(),
        "backend": f"{jax.default_backend()} ({platform.machine()})",
    }


@dataclass(frozen=True, eq=False, repr=False)
class TrainedRun(Tabular):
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

    def _table(self) -> Table:
        setup = self.experiment.plan.setup
        about = {"task": setup.task, "shield": self.experiment.name, "learner": setup.algo}
        about |= {"network": setup.network, **self.result.model_dump()}  # type: ignore[dict-item]
        return Table([(k.replace("_", " "), v) for k, v in about.items() if v is not None])

    def policy(self, observations: Any, masks: Any) -> Any:
        """Action probabilities [agents, actions], from observations and masks stacked by agent.

        For `joint-ppo` it maps the global state and the mask of joint actions instead.
        """
        if self.experiment.trainer.settings.recurrent:
            raise InputError("This policy is recurrent, so call `act`, which carries its memory.")
        return self.act(observations, masks)[0]

    def act(self, observations: Any, masks: Any, memory: Any = None) -> tuple[Any, Any]:
        """As `policy`, but gives `(probabilities, memory)`.

        Pass that memory to the next step, and none to the first of an episode.
        """
        trainer, (seen_shapes, mask_shape) = self.experiment.trainer, self._shapes
        seen = _array("observations", observations, np.float32, seen_shapes)
        allowed, held = _array("masks", masks, bool, [mask_shape]), trainer.blank_memory
        if held is not None and memory is not None:
            held = _array("memories", memory, np.float32, [held.shape])
        return trainer.act(self.weights, seen, allowed, held)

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
