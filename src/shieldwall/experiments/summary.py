"""Runs grouped by setup and by problem, with the statistics that compare them."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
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
    bootstrap_means,
    paired,
    trailing_means,
)

# All pairs of n groups would be n squared, so a group is set against at most so many earlier ones
# of its learner, and as many of its arm.
MOST_PEERS = 24


@dataclass(frozen=True)
class Run:
    result: Result
    metrics: dict[str, np.ndarray]
    exact: Exact | None
    envs: int

    @cached_property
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

    @cached_property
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
        return self._values[measure]

    def estimate(self, measure: str) -> Estimate | None:
        return self._estimates[measure]

    @cached_property
    def _values(self) -> dict[str, dict[int, float]]:
        runs = self.runs.items()
        return {
            name: {seed: value for seed, run in runs if (value := measure(run)) is not None}
            for name, measure in MEASURES.items()
        }

    @cached_property
    def _estimates(self) -> dict[str, Estimate | None]:
        samples = [list(values.values()) for values in self._values.values()]
        return dict(zip(MEASURES, bootstrap_means(samples), strict=True))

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


def _differences(pairs: Iterable[tuple[Group, Group]]) -> list[Difference]:
    met = [(a, b) for a, b in pairs if a.runs.keys() & b.runs.keys()]
    columns = [
        bootstrap_means([paired(a.values(measure), b.values(measure)) for a, b in met])
        for measure in PAIRED
    ]
    return [
        Difference(first, second, dict(zip(PAIRED, row, strict=True)))
        for (first, second), *row in zip(met, *columns, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Problem:
    """The groups that share a task, its parameters, its rules and the monitored formula."""

    title: str
    groups: Sequence[Group]

    def against(self, baseline: str | None) -> list[Difference]:
        """Each group against its learner's first under the arm `baseline`, or under any."""
        return _differences((self.groups[a], self.groups[b]) for a, b in self._references(baseline))

    def differences(self, baseline: str | None) -> list[Difference]:
        """Each group against earlier ones of its learner or its arm, and the pairs of `against`."""
        pairs = {(max(pair), min(pair)) for pair in self._references(baseline)}
        earlier: dict[tuple[str, str], list[int]] = defaultdict(list)
        for place, group in enumerate(self.groups):
            for peers in earlier["learner", group.family], earlier["arm", group.record.arm]:
                pairs.update((place, peer) for peer in peers[:MOST_PEERS])
                peers.append(place)
        return _differences((self.groups[a], self.groups[b]) for a, b in sorted(pairs))

    def _references(self, baseline: str | None) -> list[tuple[int, int]]:
        firsts: dict[str, int] = {}
        for place, group in enumerate(self.groups):
            if baseline in (None, group.record.arm):
                firsts.setdefault(group.family, place)
        pairs = ((place, firsts.get(each.family, place)) for place, each in enumerate(self.groups))
        return [(place, first) for place, first in pairs if place != first]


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
    firsts = [[runs[0].record for runs in own.values()] for own in setups.values()]
    problems = [
        Problem(title, list(map(group_of, _labels(records), own.values())))
        for title, records, own in zip(_titles(firsts), firsts, setups.values(), strict=True)
    ]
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


def _varying(kinds: Sequence[Hashable], details: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """What sets each mapping apart from the others of its kind, as KEY=VALUE texts."""
    first: dict[Hashable, Mapping[str, Any]] = {}
    pairs = list(zip(kinds, details, strict=True))
    varied = {
        (kind, key)
        for kind, own in pairs
        for key in own.keys() | first.setdefault(kind, own).keys()
        if own.get(key) != first[kind].get(key)
    }
    return [[f"{key}={own[key]}" for key in own if (kind, key) in varied] for kind, own in pairs]


def _titles(problems: Sequence[Sequence[Record]]) -> Iterator[str]:
    setups = [records[0].setup for records in problems]
    parameters = _varying([each.task for each in setups], [each.parameters for each in setups])
    twins = [_key(setup.task, setup.parameters) for setup in setups]
    edited = _varying(twins, [{"rules": setup.rules} for setup in setups])
    for (record, *_), own, differs in zip(problems, parameters, edited, strict=True):
        setup = record.setup
        parts = [setup.task, *own, setup.formula or record.monitored]
        if setup.rules and differs:
            parts.append(f"rules {setup.rules[-8:]}")
        yield ", ".join(" ".join(part.split()) for part in parts)


def _labels(records: Sequence[Record]) -> list[str]:
    """The arm, with whatever else it takes to tell the records apart."""
    setups = [record.setup for record in records]
    details = [{"steps": s.steps, **s.settings, **s.shield, "profiles": None} for s in setups]
    for detail, setup in zip(details, setups, strict=True):
        added = {"network": setup.network, "init": setup.init and setup.init[-8:]}
        detail |= {key: value for key, value in added.items() if value}
    kinds = [(record.setup.algo, record.arm) for record in records]
    several = len({setup.algo for setup in setups}) > 1
    labels, seen = [], Counter[str]()
    for (algo, arm), own in zip(kinds, _varying(kinds, details), strict=True):
        label = " ".join([*[algo] * several, arm, *own])
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return labels
