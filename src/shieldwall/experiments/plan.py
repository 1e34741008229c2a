"""From what a user asked for to a setup that depends on no file of theirs, and back."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax

from shieldwall.errors import InputError, file_errors, require_whole
from shieldwall.experiments.boards import require_tensorboard
from shieldwall.experiments.code import load_code
from shieldwall.experiments.folder import (
    INIT,
    METRICS,
    OPPONENT,
    RECORD,
    RESULT,
    SHIELD,
    WEIGHTS,
    Setup,
    first_run,
    write_files,
)
from shieldwall.experiments.identity import identity_of
from shieldwall.game.graph_game import GraphGame
from shieldwall.infer.opponent_model import WORST_CASE_NAME
from shieldwall.learn.algorithms import is_joint, require_joint_table
from shieldwall.learn.settings import EDITION, NO_CODE, Code, Training, resolve_settings, whole
from shieldwall.limits import Limits
from shieldwall.spec.obligations import (
    compile_obligations,
    obligation_texts,
)
from shieldwall.spec.profile import Profile
from shieldwall.spec.request import DEFAULTS, OPTIONS, Request
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.synthesis.backends import ask, backends_for
from shieldwall.synthesis.certify import certify
from shieldwall.tasks.registry import BUILT_IN

DEFAULT_STEPS = 100_000
_HASHED = "sha256:"
_SHAPE_OF_NETWORKS = ("hidden", "share_parameters", "anonymous", "recurrent")


@dataclass(frozen=True)
class Plan:
    """A setup with all that another machine needs to run it.

    Attributes:
        name: What to call the arm, if not by its shield.
        files: What the setup's hashes stand for, by their paths in a run folder.
        batch: Whether runs of one shape train as one program. None: if there is an accelerator.
        defaults: The edition of the learners' defaults that filled in the setup.
        first: The setup's steps and settings, as the first edition fills them in.
    """

    setup: Setup
    limits: Limits
    name: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    batch: bool | None = None
    tensorboard: bool = False
    code: Code = field(default=NO_CODE, compare=False)
    defaults: int = EDITION
    first: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def in_first_edition(self) -> "Plan":
        return replace(self, setup=self.setup.model_copy(update=self.first), defaults=1)

    @property
    def arm(self) -> str:
        """The arm's name, as far as it is known before the shield is built."""
        shield = self.setup.shield
        profiles = "+".join(profile["name"] for profile in shield["profiles"])
        kind = "own" if shield.get("sees") == "own" else shield["shield"]
        return self.name or kind + f":{profiles}" * bool(profiles)

    @property
    def batched(self) -> bool:
        return jax.default_backend() != "cpu" if self.batch is None else self.batch

    @property
    def shape(self) -> str:
        """Plans of one shape differ at most in real-valued settings, so they can share a batch."""
        fixed = {k: v for k, v in self.setup.settings.items() if not isinstance(v, float)}
        return repr((self.setup.model_copy(update={"settings": fixed}), self.limits))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.setup.model_dump_json().encode()).hexdigest()[:10]


def plan_of(
    task: Task,
    request: Request,
    training: Training,
    name: str | None = None,
    code: Code | None = None,
) -> Plan:
    """Fill in the defaults and read the files. Names and formulas are checked.

    `code` is that of `training`, if it is loaded already.
    """
    code = code or load_code(training.algo, training.network)
    algo, steps = code.learner.__name__ if code.learner else str(training.algo), training.steps
    steps = (task.steps or None) if steps is None else steps
    # Large teams get longer, since an agent may have nothing to learn until another has learnt.
    usual = DEFAULT_STEPS * min(max(len(task.game.agents) - 2, 1), 5)
    count = usual if steps is None else whole(steps)
    require_whole("The number of steps", count, 1, 2**31 - 1)
    if isinstance(task.game, GraphGame):
        task.game.require_rewards()
    if is_joint(code.learner or algo):
        require_joint_table(task.game.action_counts)
    formula, profiles, files = request.formula, [], {}
    if request.masks is not None and request.load is None:
        # The run keeps the proved shield, and so never needs the user's function again.
        files[SHIELD], formula = _proved_masks(task, request), None
        request = Request(load=SHIELD, limits=request.limits, observe_memory=request.observe_memory)
        name = name or "masks"
    elif request.load is not None:
        files[SHIELD] = _read(Path(request.load))
    shield = {
        name: getattr(request, name)
        for name, option in OPTIONS.items()
        if name != "formula" and not (option.late and getattr(request, name) == DEFAULTS[name])
    }
    if request.masks is not None:
        raise InputError("Give either --load or --masks: each is a shield by itself.")
    if request.load is not None:
        shield["load"] = _hash(files[SHIELD])
        profiles = list(map(task.profile, request.profiles))
    else:
        backends_for(spec := Spec(task, request))
        if not request.focal:
            formula, profiles = _formula_and_profiles(spec)
    if not isinstance(request.opponent, str | None):
        raise InputError("Give the opponent by its name in the task, or as a run's folder.")
    named = request.opponent in (None, WORST_CASE_NAME, *task.opponents)
    if not named and os.path.isdir(str(request.opponent)):  # noqa: PTH112 (never raises)
        files |= _opponent_files(first_run(str(request.opponent)).path)
        shield["opponent"] = _hash(files[f"{OPPONENT}/{WEIGHTS}"])
    shield["agents"] = list(request.agents)
    shield["profiles"] = [
        # JSON keys are text, so an integer agent is spelt as it will read back.
        {"name": p.name, "obligations": {str(agent): own for agent, own in p.obligations.items()}}
        for p in profiles
    ]
    suggested, init = dict(task.training), None
    if training.init is not None:
        source = first_run(Path(training.init))
        source.require_result()
        files[f"{INIT}/{WEIGHTS}"] = _read(source.path / WEIGHTS)
        init, theirs = _hash(files[f"{INIT}/{WEIGHTS}"]), source.record.setup.settings
        shape = {name: theirs.get(name, False) for name in _SHAPE_OF_NETWORKS}
        suggested[algo] = {**suggested.get(algo, {}), **shape}
    if training.tensorboard:
        require_tensorboard()
    setup = Setup(
        task=task.name,
        parameters=task.stored_parameters(),
        rules=None if task.name in BUILT_IN else identity_of(task),
        formula=formula,
        shield=shield,
        algo=algo,
        steps=count,
        settings=resolve_settings(algo, training.settings, suggested, code).as_dict(),
        init=init,
        network=code.network_name,
    )
    first = {
        "steps": DEFAULT_STEPS if steps is None else count,
        "settings": resolve_settings(algo, training.settings, suggested, code, 1).as_dict(),
    }
    return Plan(
        setup, request.limits, name, files, training.batch, training.tensorboard, code, first=first
    )


def request_of(setup: Setup, limits: Limits, folder: Path) -> Request:
    """The request that builds the setup's shield. `folder` holds the files of its plan."""
    given = dict(setup.shield)
    try:
        if given.get("masks") is not None:
            raise ValueError("it names code, which is never run.")
        given["agents"] = tuple(given["agents"])
        given["profiles"] = tuple(
            Profile(dict(profile["obligations"]), name=profile["name"])
            for profile in given["profiles"]
        )
        if given["load"] is not None:
            given["load"] = str(folder / SHIELD)
        if str(given["opponent"]).startswith(_HASHED):
            given["opponent"] = str(folder / OPPONENT)
        return Request(formula=setup.formula, limits=limits, **given)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The shield in {str(folder / RECORD)!r} is damaged: {error}") from None


@contextmanager
def unpacked(plan: Plan) -> Iterator[Path]:
    """A folder with the plan's files, for as long as the block lasts."""
    with TemporaryDirectory(prefix="shieldwall-") as scratch:
        write_files(Path(scratch), plan.files)
        yield Path(scratch)


def source_of(name: str) -> bytes | None:
    """The Python file that a name points to, if it does."""
    path = Path(name.rpartition(":")[0])
    return _read(path) if path.suffix == ".py" else None


def seed_range(count: int, first: int) -> range:
    require_whole("The number of seeds", count, 1, 100_000)
    require_whole("The first seed", first, 0, 2**32 - count)
    return range(first, first + count)


def slug(text: str) -> str:
    """A short file name that is safe on every system."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:60].strip("-") or "unnamed"


def _formula_and_profiles(spec: Spec) -> tuple[str, list[Profile]]:
    task, text = spec.task, spec.formula
    _ = spec.monitor
    given = spec.request.profiles or filter(None, [ask(spec, "default_profile")])
    profiles = list(map(task.profile, given))
    for profile in profiles:
        compile_obligations(task, obligation_texts(task, profile, text), spec.request.limits)
    return next((name for name, known in task.formulas.items() if known == text), text), profiles


def _proved_masks(task: Task, request: Request) -> bytes:
    with TemporaryDirectory() as folder:
        certify(task, request).save(path := Path(folder) / SHIELD)
        return _read(path)


def shield_files(run: Path) -> dict[str, bytes]:
    """Those files of a run that its shield is built from."""
    paths = [*run.glob(SHIELD), *filter(Path.is_file, (run / OPPONENT).rglob("*"))]
    return {path.relative_to(run).as_posix(): _read(path) for path in paths}


def _opponent_files(run: Path) -> dict[str, bytes]:
    files = {name: _read(run / name) for name in (RECORD, WEIGHTS, RESULT, METRICS)}
    return {f"{OPPONENT}/{name}": each for name, each in (files | shield_files(run)).items()}


def _read(path: Path) -> bytes:
    with file_errors("read", path):
        return path.read_bytes()


def _hash(content: bytes) -> str:
    return _HASHED + hashlib.sha256(content).hexdigest()
