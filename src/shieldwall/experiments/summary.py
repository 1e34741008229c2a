"""Runs grouped by setup and by problem, with the statistics that compare them."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.folder import Exact, Record, Result, RunFolder
from shieldwall.experiments.statistics import (
    Estimate,
    binomial_share,
    bootstrap_band,
    bootstrap_mean,
    paired_difference,
    trailing_means,
)


class Run(NamedTuple):
    result: Result
    metrics: dict[str, np.ndarray]
    exact: Exact | None
    envs: int

    @property
    def curve(self) -> np.ndarray:
        """The return in training, over at least as many episodes as there are environments.

        These start together and so run out of time together. In between, only the quick episodes
        end, and their mean alone would flatter the learner.
        """
        return trailing_means(self.metrics["team_return"], self.metrics["episodes"], self.envs)


def _training_return(run: Run) -> float | None:
    curve = run.curve
    return None if np.isnan(curve).all() else float(np.nanmean(curve))


def _exact(side: str, name: str) -> Callable[[Run], float | None]:
    return lambda run: getattr(getattr(run.exact, side, None), name, None)


# One number for each run, or None where it is not known.
MEASURES: dict[str, Callable[[Run], float | None]] = {
    "team_return": lambda run: run.result.team_return,
    "success_rate": lambda run: run.result.success_rate,
    "training_return": _training_return,
    "violations": lambda run: run.result.violations,
    "exact_return": _exact("trained", "team_return"),
    "exact_success_rate": _exact("trained", "success_rate"),
    "exact_violation_probability": _exact("trained", "violation_probability"),
    "regret": _exact("trained", "regret"),
    "unshielded_return": _exact("unshielded", "team_return"),
    "unshielded_violation_probability": _exact("unshielded", "violation_probability"),
}
PAIRED = ("team_return", "training_return", "violations")


@dataclass(frozen=True, eq=False)
class Group:
    """The finished runs of one setup, by seed. `label` tells it from the others of its problem."""

    label: str
    record: Record
    runs: Mapping[int, Run]

    @property
    def family(self) -> str:
        """The learner, counting a Lagrangian form as its plain one."""
        return self.record.setup.algo.removesuffix("-lagrangian")

    @property
    def best_return(self) -> float | None:
        known = [run.exact.trained.best_return for run in self.runs.values() if run.exact]
        return next((best for best in (self.record.best_return, *known) if best is not None), None)

    @property
    def violating_share(self) -> Estimate | None:
        """The share of all training episodes that had a violation."""
        results = [run.result for run in self.runs.values()]
        return binomial_share(sum(r.violations for r in results), sum(r.episodes for r in results))

    @property
    def evaluated(self) -> bool:
        return any(run.exact for run in self.runs.values())

    @property
    def inexact(self) -> list[str]:
        """Why some exact values are missing."""
        exact = [run.exact for run in self.runs.values() if run.exact]
        sides = [side for each in exact for side in (each.trained, each.unshielded)]
        return sorted({side.reason for side in sides if side and side.reason})

    def values(self, measure: str) -> dict[int, float]:
        found = {seed: MEASURES[measure](run) for seed, run in self.runs.items()}
        return {seed: value for seed, value in found.items() if value is not None}

    def estimate(self, measure: str) -> Estimate | None:
        values = self.values(measure)
        return bootstrap_mean(list(values.values())) if values else None

    @cached_property
    def steps(self) -> np.ndarray:
        return self._column("steps")[0]

    @cached_property
    def return_band(self) -> tuple[np.ndarray, ...]:
        return bootstrap_band(self._stacked([run.curve for run in self.runs.values()]))

    @cached_property
    def violation_band(self) -> tuple[np.ndarray, ...]:
        return bootstrap_band(np.cumsum(self._column("violations"), axis=1))

    @cached_property
    def choices(self) -> np.ndarray:
        """[profiles, points]: the episodes that all seeds together played under each profile."""
        names = (f"profile_{i}" for i in range(len(self.record.profiles)))
        return np.array([self._column(name).sum(0) for name in names])

    def _column(self, name: str) -> np.ndarray:
        return self._stacked([run.metrics[name] for run in self.runs.values()])

    def _stacked(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        if len({len(column) for column in columns}) > 1:
            raise InputError(f"The runs of {self.label} have metrics of different lengths.")
        return np.array(columns)


class Difference(NamedTuple):
    """`first` minus `second`, seed by seed, in each of the `PAIRED` measures."""

    first: Group
    second: Group
    estimates: dict[str, Estimate | None]


@dataclass(frozen=True, eq=False)
class Problem:
    """The groups that share a task, its parameters, its rules and the monitored formula."""

    title: str
    groups: Sequence[Group]

    def differences(self) -> Iterator[Difference]:
        """Each group against every earlier one that has the same learner or the same arm."""
        for place, first in enumerate(self.groups):
            for second in self.groups[:place]:
                related = first.family == second.family or first.record.arm == second.record.arm
                if related and first.runs.keys() & second.runs.keys():
                    estimates = {
                        measure: paired_difference(first.values(measure), second.values(measure))
                        for measure in PAIRED
                    }
                    yield Difference(first, second, estimates)


def group_of(label: str, folders: Sequence[RunFolder]) -> Group:
    """The runs of one setup, all finished. A seed that was run twice counts once."""
    envs = folders[0].record.setup.settings["envs"]
    runs = {
        folder.record.seed: Run(result, folder.metrics(), folder.exact, envs)
        for folder in folders
        if (result := folder.result)
    }
    return Group(label, folders[0].record, dict(sorted(runs.items())))


def problems_of(folders: Iterable[RunFolder]) -> list[Problem]:
    """The finished runs among `folders`."""
    setups: dict[str, dict[str, list[RunFolder]]] = defaultdict(lambda: defaultdict(list))
    finished = sorted((each for each in folders if each.result), key=lambda f: _order(f.record))
    for folder in finished:
        setup = folder.record.setup
        problem = _key(setup.task, setup.parameters, setup.rules, folder.record.monitored)
        setups[problem][_key(setup.model_dump())].append(folder)
    problems, records = [], [folder.record for folder in finished]
    for own in setups.values():
        firsts = [runs[0].record for runs in own.values()]
        groups = list(map(group_of, _labels(firsts), own.values()))
        problems.append(Problem(_title(firsts[0], records), groups))
    return sorted(problems, key=lambda problem: problem.title)


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True)


def _order(record: Record) -> tuple[Any, ...]:
    """Baselines come first, so that differences read as the gain of a contract over them."""
    kinds, setup = ["none", "local", "joint", "probabilistic"], record.setup
    kind = setup.shield.get("shield")
    rank = kinds.index(kind) if kind in kinds else len(kinds)
    return (
        setup.algo.removesuffix("-lagrangian"),
        rank,
        record.arm,
        setup.algo,
        _key(setup.settings),
    )


def _varying(own: Mapping[str, Any], all_of_them: Sequence[Mapping[str, Any]]) -> list[str]:
    """What sets one mapping apart, as KEY=VALUE texts."""
    return [
        f"{key}={value}"
        for key, value in own.items()
        if any(other.get(key, value) != value for other in all_of_them)
    ]


def _title(record: Record, records: Sequence[Record]) -> str:
    setup = record.setup
    others = [each.setup.parameters for each in records if each.setup.task == setup.task]
    parts = [setup.task, *_varying(setup.parameters, others), setup.formula or record.monitored]
    twins = (each.setup for each in records if each.setup.parameters == setup.parameters)
    if setup.rules and any(twin.task == setup.task and twin.rules != setup.rules for twin in twins):
        parts.append(f"rules {setup.rules[-8:]}")
    return ", ".join(" ".join(part.split()) for part in parts)


def _labels(records: Sequence[Record]) -> list[str]:
    """The arm, with whatever else it takes to tell the records apart."""

    def details(record: Record) -> dict[str, Any]:
        setup = record.setup
        return {"steps": setup.steps, **setup.settings, **setup.shield, "profiles": None}

    several = len({record.setup.algo for record in records}) > 1
    labels, seen = [], Counter[str]()
    for record in records:
        algo = record.setup.algo
        twins = [details(r) for r in records if (r.setup.algo, r.arm) == (algo, record.arm)]
        label = " ".join([*[algo] * several, record.arm, *_varying(details(record), twins)])
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return labels
