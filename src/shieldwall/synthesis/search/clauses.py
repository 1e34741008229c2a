"""The grammar of the search: clauses over one agent's alphabet, and the steps that break them."""

from collections.abc import Iterable, Sequence
from itertools import combinations, zip_longest
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from shieldwall.game.joint_graph import JointGraph
from shieldwall.logic.comparison import Comparison, comparison_named
from shieldwall.logic.formula import quote
from shieldwall.solve.distinct import distinct_rows

# Of an alphabet's labels that differ on the graph, this many are used, and this many in pairs.
MAX_LABELS, MAX_PAIRED_LABELS = 48, 16
MAX_THRESHOLDS = 12

Literal = tuple[str, bool]


class Clause(NamedTuple):
    """Whenever all of `trigger` holds, so does `response`: at once, or a step later."""

    trigger: tuple[Literal, ...]
    delayed: bool
    response: Literal

    @property
    def labels(self) -> set[str]:
        return {label for label, _ in (*self.trigger, self.response)}

    @property
    def size(self) -> int:
        return len(self.trigger) + self.delayed + 1


class Steps(NamedTuple):
    """Weighted steps between states of the graph."""

    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray


def thresholds(graph: JointGraph) -> list[str]:
    """Comparisons that cut each quantity between its values, evenly if these are many.

    The quantities take turns, so that the limits on labels leave some of each.
    """
    cuts = []
    for place, name in enumerate(graph.quantity_names):
        values = np.unique(np.asarray(graph.quantities)[:, place])[:-1]
        places = np.linspace(0, len(values) - 1, min(len(values), MAX_THRESHOLDS)).round()
        cuts.append([str(Comparison(name, "<=", v)) for v in values[places.astype(int)].tolist()])
    return [label for turn in zip_longest(*cuts) for label in turn if label]


def spell(clauses: Iterable[Clause]) -> list[str]:
    """The clauses as formulas. Those with the same response share one, with a compound trigger."""
    groups: dict[tuple[bool, Literal], list[tuple[Literal, ...]]] = {}
    for clause in sorted(clauses):
        groups.setdefault((clause.delayed, clause.response), []).append(clause.trigger)
    formulas = []
    for (delayed, response), triggers in groups.items():
        body = "X " * delayed + _literal(response)
        if all(triggers):
            terms = [_joined(" & ", list(map(_literal, trigger))) for trigger in triggers]
            body = f"{_joined(' | ', terms)} -> {body}"
        formulas.append(f"G({body})")
    return formulas


def _literal(literal: Literal) -> str:
    label, truth = literal
    if comparison_named(label):
        return label if truth else f"!({label})"
    return "!" * (not truth) + quote(label)


def _joined(operator: str, terms: Sequence[str]) -> str:
    return terms[0] if len(terms) == 1 else f"({operator.join(terms)})"


class Grammar:
    """Every clause that some alphabet can spell, in an order that `broken` follows.

    Clauses are never run one by one: a product of three matrices weighs them all at once.
    """

    def __init__(self, graph: JointGraph, alphabets: Iterable[Sequence[str]]) -> None:
        chosen = list(dict.fromkeys(_telling(graph, alphabet) for alphabet in alphabets))
        names = list(dict.fromkeys(label for labels in chosen for label in labels))
        letters, self._letter = distinct_rows(graph.valuation(names))
        self._letters = len(letters)
        self._blocks: list[tuple[np.ndarray, np.ndarray, int]] = []
        self.clauses: list[Clause] = []
        for labels in filter(None, chosen):
            literals = [(label, truth) for truth in (True, False) for label in labels]
            holds = {each: letters[:, names.index(each[0])] == each[1] for each in literals}
            paired = [each for each in literals if each[0] in labels[:MAX_PAIRED_LABELS]]
            triggers = [(), *((each,) for each in literals)]
            short = len(triggers)
            triggers += [(a, b) for a, b in combinations(paired, 2) if a[0] != b[0]]
            always = np.ones(len(letters), bool)
            fires = [np.all([always, *(holds[one] for one in each)], axis=0) for each in triggers]
            fails = np.array([~holds[each] for each in literals], float).T
            self._blocks.append((np.array(fires), fails, short))
            for delayed, some in ((False, triggers[:short]), (True, triggers)):
                self.clauses += [Clause(t, delayed, each) for t in some for each in literals]
        self.sizes = np.array([clause.size for clause in self.clauses], int)

    def broken(self, steps: Steps) -> np.ndarray:
        """For each clause, the weight of the steps that break it."""
        pairs = self._letter[steps.source], self._letter[steps.target]
        moves = coo_array((steps.weight, pairs), shape=(self._letters,) * 2)
        arriving = np.bincount(pairs[1], steps.weight, self._letters)[:, None]
        parts = [np.zeros(0)]
        for fires, fails, short in self._blocks:
            parts += [
                (fires[:short] @ (arriving * fails)).ravel(),
                (fires @ (moves @ fails)).ravel(),
            ]
        return np.concatenate(parts)

    def distinct(self, steps: Steps) -> np.ndarray:
        """The shortest of each class of clauses that the same `steps` break, if any step does."""
        pairs = self._letter[steps.source].astype(np.int64) * self._letters
        _, first = np.unique(pairs + self._letter[steps.target], return_index=True)
        # Sums of random whole numbers are exact, and all but surely tell sets of steps apart.
        marks = np.random.default_rng(0).integers(1, 2**30, len(first)).astype(float)
        signature = self.broken(Steps(steps.source[first], steps.target[first], marks))
        order = np.argsort(self.sizes, kind="stable")
        kept = order[np.sort(np.unique(signature[order], return_index=True)[1])]
        return kept[signature[kept] > 0]


def _telling(graph: JointGraph, alphabet: Sequence[str]) -> tuple[str, ...]:
    """The labels that are not constant on the graph, and no copy or negation of an earlier one."""
    columns = {bytes(-(-graph.state_count // 8)): ""}
    for label, column in zip(alphabet, graph.valuation(alphabet).T, strict=True):
        columns.setdefault(np.packbits(column ^ column[0]).tobytes(), label)
    return tuple(columns.values())[1 : 1 + MAX_LABELS]
