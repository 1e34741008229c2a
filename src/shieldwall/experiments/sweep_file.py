"""Reading a sweep file into the cells of its grids."""

import itertools
import math
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from shieldwall.errors import InputError, LimitError, unknown
from shieldwall.files import read_toml
from shieldwall.learn.settings import EDITION, whole
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.spec.request import DEFAULTS, OPTIONS, Request

_Entry = TypeVar("_Entry")
# An axis of the product. A single value may stand without brackets.
_Axis = Annotated[
    list[_Entry],
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    Field(min_length=1),
]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _TaskEntry(_Table):
    task: str
    set: dict[str, Any] = {}


_FIELDS: dict[str, Any] = {
    name: (_Axis[option.kind] if option.keyword else option.kind | None, DEFAULTS[name])  # type: ignore[name-defined]
    for name, option in OPTIONS.items()
    if name != "formula"
}
_FIELDS |= {
    "shield": str,
    "name": (str | None, None),
    "profiles": (_Axis[str | dict[str, str]], ()),
}
_ShieldEntry: Any = create_model("_ShieldEntry", __base__=_Table, **_FIELDS)


def _task_table(given: Any) -> Any:
    return {"task": given} if isinstance(given, str) else given


def _shield_table(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    kind, colon, profile = given.partition(":")
    return {"shield": kind, "profiles": profile} if colon else {"shield": kind}


class _Grid(_Table):
    tasks: _Axis[Annotated[_TaskEntry, BeforeValidator(_task_table)]] = []
    formulas: _Axis[str] = []
    algos: _Axis[str] = ["ippo"]
    networks: _Axis[str] = []
    shields: _Axis[Annotated[_ShieldEntry, BeforeValidator(_shield_table)]] = [
        _ShieldEntry(shield="contract")
    ]
    settings: dict[str, Any] = {}
    vary: dict[str, _Axis[Any]] = {}
    steps: Annotated[int, Field(gt=0), BeforeValidator(whole)] | None = None
    seeds: Annotated[int, Field(gt=0)] = 1
    first_seed: Annotated[int, Field(ge=0)] = 0
    exact: bool = False
    init: str | None = None
    defaults: Annotated[int, Field(ge=1, le=EDITION)] | None = None


class _File(_Grid):
    grid: list[_Grid] = []


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One point of a grid, as the file gives it. Its runs differ only in their seeds."""

    task: str
    parameters: Mapping[str, Any]
    request: Request
    name: str | None
    algo: str
    network: str | None
    settings: Mapping[str, Any]
    steps: int | None
    seeds: range
    exact: bool
    init: str | None
    defaults: int | None


def read_sweep(path: str | Path, *, max_runs: int, limits: Limits = DEFAULT_LIMITS) -> list[Cell]:
    """The cells of every grid. Whether the names in them exist is not checked here."""
    where = f"The sweep file {str(path)!r}"
    try:
        file = _File.model_validate(read_toml(path, "sweep file"))
    except ValidationError as error:
        raise InputError(f"{where} {_fault(error)}") from None
    grids = [_inherit(file, grid) for grid in file.grid] or [file]
    if not all(grid.tasks for grid in grids):
        raise InputError(f'{where} names no task. Add a line such as: tasks = ["pressure-plate"]')
    runs = sum(grid.seeds * math.prod(map(len, _axes(grid))) for grid in grids)
    if runs > max_runs:
        asked = f"{runs:,}" if runs < 10**24 else f"about 10^{math.log10(runs):.0f}"
        raise LimitError(
            f"{where} asks for {asked} runs, and the limit is {max_runs:,}. "
            "Shorten its lists, or raise --max-runs."
        )
    return [cell for grid in grids for cell in _cells(grid, limits)]


def _inherit(top: _Grid, grid: _Grid) -> _Grid:
    """A grid's keys replace those at the top of the file; its settings are added to them."""
    own = {key: getattr(grid, key) for key in grid.model_fields_set}
    vary = own.get("vary", {key: top.vary[key] for key in top.vary if key not in grid.settings})
    shared = {key: value for key, value in top.settings.items() if key not in grid.vary}
    return top.model_copy(update=own | {"settings": shared | grid.settings, "vary": vary})


def _axes(grid: _Grid) -> list[list[Any]]:
    return [
        grid.tasks,
        list(grid.formulas) or [None],
        grid.shields,
        grid.algos,
        list(grid.networks) or [None],
        *grid.vary.values(),
    ]


def _cells(grid: _Grid, limits: Limits) -> Iterator[Cell]:
    for key in grid.vary.keys() & grid.settings.keys():
        raise InputError(f"The setting {key!r} is in both [settings] and [vary]. Keep one.")
    for task, formula, shield, algo, network, *varied in itertools.product(*_axes(grid)):
        flags: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in shield if k != "name"
        }
        yield Cell(
            task=task.task,
            parameters=task.set,
            request=Request(formula=formula, limits=limits, **flags),
            name=shield.name,
            algo=algo,
            network=network,
            settings=grid.settings | dict(zip(grid.vary, varied, strict=True)),
            steps=grid.steps,
            seeds=range(grid.first_seed, grid.first_seed + grid.seeds),
            exact=grid.exact,
            init=grid.init,
            defaults=grid.defaults,
        )


def _fault(error: ValidationError) -> str:
    """The rest of a sentence about the file. A mistyped key comes first: it explains the others."""
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    steps = [
        f"entry {step + 1}" if isinstance(step, int) else step
        for step in fault["loc"]
        if isinstance(step, int) or not step.startswith(("str", "dict["))
    ]
    if fault["type"] == "extra_forbidden":
        *inside, key = fault["loc"]
        tables = {"tasks": _TaskEntry, "shields": _ShieldEntry, "grid": _Grid}
        table = tables[str(inside[-2])] if inside else _File
        place = f" in {', '.join(steps[: len(inside)])}" if inside else ""
        return f"has a mistake{place}. {unknown('key', key, table.model_fields)}"
    if fault["type"] == "missing":
        return f"lacks the key {steps[-1]!r} in {', '.join(steps[:-1])}."
    rule = "Input should be a name or a table" if fault["type"] == "model_type" else fault["msg"]
    return f"has {reprlib.repr(fault['input'])} for {', '.join(steps)}. {rule}."
