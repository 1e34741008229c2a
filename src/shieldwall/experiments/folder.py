"""The run folder: all that one seed of one setup leaves on disk. Reading it needs no JAX."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from shieldwall.errors import InputError, file_errors
from shieldwall.files import check_output, read_text, replacing

# What 2 added to `Setup` and `Record` has defaults, which a folder of format 1 reads as.
FORMAT_VERSION = 2
RECORD, METRICS, RESULT, EXACT = "run.json", "metrics.csv", "result.json", "exact.json"
WEIGHTS, CHECKPOINT = "weights.npz", "checkpoint.npz"
# Copies of a saved shield, of an opponent's run and of first weights, where the setup has them.
SHIELD, OPPONENT, INIT = "shield.npz", "opponent", "init"
FAILURES = "failures.json"


class Stored(BaseModel):
    """Something that is kept as JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


_Stored = TypeVar("_Stored", bound=Stored)


class Setup(Stored):
    """All that decides a run's result but the seed. It names no profile file or map file.

    Attributes:
        rules: A name for the rules, unless the task is an unedited built-in one: their digest
            when the first of the runs that share it was made.
        formula: A name or a formula; None where a saved or probabilistic shield has its own.
        shield: The other fields of `Request`, with profiles spelt out, and hashes in place
            of a saved shield's path and an opponent's folder.
        settings: Every setting of the learner.
        init, network: A hash of the weights that it starts from, and the name of the user's
            network. None is not stored, as it would rename the folders of sweeps.
    """

    task: str
    parameters: dict[str, Any]
    rules: str | None
    formula: str | None
    shield: dict[str, Any]
    algo: str
    steps: int
    settings: dict[str, Any]
    init: str | None = Field(None, exclude_if=lambda init: init is None)
    network: str | None = Field(None, exclude_if=lambda network: network is None)


class Rules(Stored):
    """What tells a task's rules from all others.

    Attributes:
        identity: A digest of the game, formulas and opponents.
        views: A digest of the views that the shield may rest on.
        traced_by: The software that made the digests. Other software may make others.
        play: Figures from random play, which no software changes, to fall back on.
    """

    identity: str
    views: str | None
    traced_by: str
    play: dict[str, tuple[float, float]]


class OwnCode(Stored):
    """What tells the user's learner and network from all others.

    Attributes:
        identity: A digest of what they compute, for inputs of these shapes.
        traced_by: As in `Rules`.
    """

    identity: str
    traced_by: str
    observations: tuple[PositiveInt, NonNegativeInt]
    masks: tuple[PositiveInt, PositiveInt]
    state: tuple[PositiveInt, NonNegativeInt] | None


class Record(Stored):
    """What is known before training starts.

    Attributes:
        arm: What reports call the shield.
        monitored: The formula whose violations are counted.
        profiles: What the selector chooses among.
        rules: None for a built-in task.
        mark: What the run's checkpoints carry, so that no other run's is taken for one.
        shield_format: That of its shield, which is built anew in this format on each use.
        continues: The steps after which it had finished, if it was then given more.
        defaults: The edition of the learners' defaults that filled in its setup.
    """

    setup: Setup
    seed: int
    arm: str
    monitored: str
    basis: str | None
    best_return: float | None
    profiles: list[str]
    limits: dict[str, int]
    versions: dict[str, str]
    rules: Rules | None = None
    mark: str | None = None
    shield_format: int = 1
    continues: int | None = None
    code: OwnCode | None = None
    defaults: int = 1


class Result(Stored):
    """How a run ended.

    Attributes:
        episodes, violations: The training episodes, counting those cut short by the end of the
            run, and those among them that had a violation.
        team_return, success_rate, violation_rate: Means over `test_episodes` fresh episodes of
            the final policy.
        profile: The profile that those ran under, where there was a choice.
        seconds: The time spent training, without compilation; in a batch, an equal share.
    """

    seed: int
    steps: int
    episodes: int
    violations: int
    team_return: float
    success_rate: float
    violation_rate: float
    test_episodes: int
    profile: str | None
    seconds: float


class Values(Stored):
    """A policy's exact values. `reason` says why any of them is missing."""

    team_return: float | None = None
    success_rate: float | None = None
    violation_probability: float | None = None
    best_return: float | None = None
    regret: float | None = None
    reason: str | None = None


class Exact(Stored):
    """The final policy as it was trained, and with its shield taken away if it had one."""

    trained: Values
    unshielded: Values | None


class Failure(Stored):
    """A run that gave no result. With `no_shield`, that is the answer and not an accident."""

    name: str
    seeds: list[int]
    error: str
    no_shield: bool = False


class Failures(Stored):
    """What the last sweep or comparison in a folder left undone."""

    failures: list[Failure]


def write_stored(path: Path, stored: Stored) -> None:
    header = {"format": f"shieldwall {path.stem}", "version": FORMAT_VERSION}
    with replacing(path) as file:
        file.write(json.dumps(header | stored.model_dump(), indent=2).encode() + b"\n")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)


def read_stored(path: Path, model: type[_Stored]) -> _Stored:
    name, text = repr(str(path)), read_text(path, "file")
    try:
        data = json.loads(text)
        ours, newer = data["format"] == f"shieldwall {path.stem}", data["version"] > FORMAT_VERSION
    except (KeyError, RecursionError, TypeError, ValueError):
        ours = False
    if not ours:
        raise InputError(f"{name} is not a shieldwall {path.stem} file, or it is cut off.")
    if newer:
        raise InputError(f"{name} was written by a later release. Upgrade shieldwall.")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"{name} is damaged at {place}: {fault['msg']}.") from None


def check_failures_file(folder: Path) -> None:
    """Refuses an output folder in which the list of failures would replace something else."""
    check_output(folder / FAILURES, "shieldwall failures", lambda path: read_stored(path, Failures))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """None and NaN become empty cells. Text never becomes a spreadsheet formula."""

    def inert(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return "'" + value
        return None if isinstance(value, float) and np.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in (header, *rows))
    with replacing(path) as file:
        file.write(text.getvalue().encode())


@dataclass(frozen=True)
class RunFolder:
    """One run on disk. It is finished once `result.json` exists."""

    path: Path

    @cached_property
    def record(self) -> Record:
        return read_stored(self.path / RECORD, Record)

    @property
    def result(self) -> Result | None:
        return self._optional(RESULT, Result)

    def require_result(self) -> Result:
        if (result := self.result) is None:
            raise InputError(
                f"The run in {str(self.path)!r} has not finished. Repeat its command to resume."
            )
        return result

    @property
    def earlier(self) -> "RunFolder | None":
        """What the run was before it was given more steps."""
        return self.after(self.record.continues) if self.record.continues else None

    def after(self, steps: int) -> "RunFolder":
        """It has no record of its own, so that reports pass it by."""
        folder = RunFolder(self.path / f"after-{steps}-steps")
        vars(folder)["record"] = self.record
        return folder

    @property
    def exact(self) -> Exact | None:
        return self._optional(EXACT, Exact)

    def metrics(self) -> dict[str, np.ndarray]:
        """Each column of `metrics.csv`, with NaN for an empty cell."""
        path = self.path / METRICS
        try:
            header, *rows = filter(None, csv.reader(io.StringIO(read_text(path, "file"))))
            table = np.array([[float(cell or "nan") for cell in row] for row in rows])
            columns = dict(zip(header, table.T, strict=True))
            wanted = {"steps", "episodes", "violations", "team_return"}
            wanted |= {f"profile_{i}" for i in range(len(self.record.profiles))}
            if not wanted <= columns.keys():
                raise ValueError(f"it lacks the column {min(wanted - columns.keys())}")
            if (result := self.result) and columns["steps"][-1] != result.steps:
                raise ValueError("it ends before the run did")
        except InputError:
            raise
        except (csv.Error, ValueError) as error:
            raise InputError(f"{str(path)!r} is damaged: {error}.") from None
        return columns

    def require_vacant_or(self, setup: Setup, seed: int) -> None:
        """Refuse a folder that holds anything but this very run, or its finished first part."""
        name = repr(str(self.path))
        with file_errors("use the run folder", self.path):
            found = {file.name for file in self.path.iterdir()} if self.path.exists() else set()
        if RECORD in found:
            held = _flat({"seed": self.record.seed, **self.record.setup.model_dump()})
            asked = _flat({"seed": seed, **setup.model_dump()})
            for key in [*asked, *held]:
                if key == "rules" and held[key] != asked[key]:
                    raise InputError(
                        f"{name} holds a run of other rules: its game, formulas, opponents or "
                        "views are not this task's. Choose another --out."
                    )
                longer = key == "steps" and held[key] < asked[key]
                if held.get(key) != asked.get(key) and not (longer and self.result):
                    raise InputError(
                        f"{name} holds a run with other settings: its {key} is "
                        f"{held.get(key)!r}, not {asked.get(key)!r}. Choose another --out"
                        + (", or finish that run before you give it more." if longer else ".")
                    )
        elif taken := found & {METRICS, RESULT, EXACT, WEIGHTS, CHECKPOINT, SHIELD, OPPONENT}:
            raise InputError(f"{name} holds {min(taken)} but no {RECORD}. Choose another --out.")
        else:
            check_output(self.path / RECORD, "run")

    def _optional(self, name: str, model: type[_Stored]) -> _Stored | None:
        return read_stored(self.path / name, model) if (self.path / name).exists() else None


def find_runs(path: str | Path) -> list[RunFolder]:
    """The run in a folder, or all runs below it; seed-2 comes before seed-10."""
    with file_errors("read the folder", path):
        if not Path(path).is_dir():
            raise InputError(f"There is no folder {str(path)!r}.")
        found = {file.parent for file in Path(path).rglob(RECORD)}
    folders = [folder for folder in found if folder.name != OPPONENT or folder.parent not in found]
    if not folders:
        raise InputError(
            f"There is no run in {str(path)!r}. Make one with train, compare or sweep and --out."
        )
    folders.sort(key=lambda folder: (folder.parent, len(folder.name), folder.name))
    return list(map(RunFolder, folders))


def first_run(path: str | Path) -> RunFolder:
    """The run in a folder, or the first finished one below it."""
    runs = find_runs(path)
    return next((run for run in runs if run.result), runs[0])


def _flat(nested: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        inner = value if isinstance(value, dict) else {"": value}
        flat |= {f"{key}.{name}".rstrip("."): entry for name, entry in inner.items()}
    return flat
