"""The minimal monitor of a safety formula."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shieldwall.errors import AmbiguityWarning, InputError
from shieldwall.limits import DEFAULT_LIMITS
from shieldwall.logic import export
from shieldwall.logic.automaton import REJECT, Automaton, leaf
from shieldwall.logic.comparison import require_comparison, whole
from shieldwall.logic.compiler import compile_formula
from shieldwall.logic.syntax import ambiguities, check_arguments, parse

__all__ = ["REJECT", "Monitor"]


@dataclass(frozen=True, eq=False)
class Monitor:
    """The smallest deterministic automaton that reports a safety formula's violation at once.

    It reads one set of true labels a step, and moves to `REJECT` (-1) at the first step after
    which no continuation satisfies the formula. Make one with `from_formula`.

    The transitions are one decision diagram in read-only int32 arrays. State `q` starts at the
    pointer `roots[q]`. A pointer `p >= 0` tests `labels[test[p]]` and goes on to `low[p]` (false)
    or `high[p]` (true). A pointer `p < 0` means the next state `-p - 2`, so -1 is `REJECT`.

    Attributes:
        formula: The text as given.
        labels: Every label that the text names, in order of first appearance.
        comparisons: Those of `labels` that compare quantities, such as `level <= 5`.
        states: The number of states, without the rejecting one.
        initial: 0, or `REJECT` if no trace satisfies the formula.
        depth: The most tests on any path of the diagram.
    """

    formula: str
    labels: tuple[str, ...]
    states: int
    initial: int
    roots: NDArray[np.int32] = field(repr=False)
    test: NDArray[np.int32] = field(repr=False)
    low: NDArray[np.int32] = field(repr=False)
    high: NDArray[np.int32] = field(repr=False)
    depth: int = field(repr=False)
    comparisons: tuple[str, ...] = field(default=(), repr=False, kw_only=True)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        labels: Collection[str] | None = None,
        quantities: Collection[str] | None = None,
        max_states: int = DEFAULT_LIMITS.max_monitor_states,
    ) -> "Monitor":
        """Compiles a safety formula in Spot's syntax. Recent results are reused.

        Args:
            formula: Such as `"G(a -> X b)"`.
            labels: The labels that exist. If given, naming any other is an error. If not, a word
                such as `Fire`, which Spot would split, stays one label and draws a warning.
            quantities: The quantities that exist. If given, comparing any other is an error.
            max_states: The most states that the monitor may have. It also bounds the work.

        Raises:
            FormulaError: The text is malformed or is not a safety formula.
            LimitError: The monitor, or the work to find it, is past `max_states`.
            InputError: The formula names a label or a quantity that is not among those given.
        """
        check_arguments(formula, labels, quantities)
        if not isinstance(max_states, Integral) or max_states < 1:
            raise InputError(
                f"The limit on monitor states must be a whole number from 1 up, not {max_states!r}."
            )
        declared = None if labels is None else frozenset(labels)
        measured = None if quantities is None else frozenset(quantities)
        monitor = _compile(formula, declared, measured, int(max_states))
        for doubt in ambiguities(formula, declared):
            warnings.warn(doubt, AmbiguityWarning, stacklevel=2)
        return monitor

    @property
    def quantities(self) -> tuple[str, ...]:
        """Those that the formula compares, in order of first appearance."""
        compared = (require_comparison(name, ()).quantities for name in self.comparisons)
        return tuple(dict.fromkeys(chain(*compared)))

    def step(self, state: int, true_labels: Collection[str]) -> int:
        """The state after a step at which just `true_labels` hold. `REJECT` stays `REJECT`.

        A dict gives the truth of labels, and the value of each quantity that is compared.
        """
        if isinstance(true_labels, str):
            raise InputError(
                f"A step is a set of labels, such as {{{true_labels!r}}}, not one string."
            )
        if type(true_labels) is not list and isinstance(true_labels, Mapping):  # a slow test
            true_labels = self._true_in(true_labels)
        elif self.comparisons:
            raise InputError(
                f"To tell whether {self.comparisons[0]}, a step must be a dict that gives each "
                f"quantity's value, not {true_labels!r}."
            )
        if not REJECT <= state < self.states:
            raise InputError(f"This monitor's states are -1 to {self.states - 1}, not {state}.")
        if state == REJECT:
            return REJECT
        pointer = self.roots.item(state)
        while pointer >= 0:
            holds = self.labels[self.test.item(pointer)] in true_labels
            pointer = (self.high if holds else self.low).item(pointer)
        return leaf(pointer)

    def _true_in(self, step: Mapping[str, Any]) -> list[str]:
        true = [label for label, holds in step.items() if holds]
        for name in self.comparisons:
            if name not in step:
                comparison = require_comparison(name, ())
                for lacking in (side for side in comparison.quantities if side not in step):
                    raise InputError(f"The step {dict(step)} lacks the quantity {lacking!r}.")
                true += [name] * comparison.holds(step, lambda side: whole(side, step[side]))
        return true

    def table(self, letters: ArrayLike) -> NDArray[np.int32]:
        """The next states `[states, L]` for the Boolean rows `letters[L, len(labels)]`."""
        rows = np.asarray(letters, dtype=bool)
        if rows.ndim != 2 or rows.shape[1] != len(self.labels):
            raise InputError(
                f"The letters have shape {rows.shape}, but need one row each and "
                f"{len(self.labels)} columns, one for each of the monitor's labels."
            )
        pointers = np.repeat(self.roots, len(rows))
        inner = np.flatnonzero(pointers >= 0)
        while inner.size:
            nodes = pointers[inner]
            holds = rows[inner % len(rows), self.test[nodes]]
            pointers[inner] = nodes = np.where(holds, self.high[nodes], self.low[nodes])
            inner = inner[nodes >= 0]
        return (-pointers - 2).reshape(self.states, len(rows))

    def first_violation(self, trace: Iterable[Collection[str]]) -> int | None:
        """The index of the first step after which the formula cannot hold, or None.

        Each step is as for `step`. What is still owed when the trace ends is no violation.
        """
        state = self.initial
        for index, true_labels in enumerate(trace):
            state = self.step(state, true_labels)
            if state == REJECT:
                return index
        return None

    def to_hoa(self) -> str:
        """The monitor in the Hanoi Omega-Automata format, version 1. A missing edge rejects."""
        return export.hoa(self._automaton(), self.labels, self.formula)

    def to_dot(self) -> str:
        """The monitor as a Graphviz graph. A missing edge rejects."""
        return export.dot(self._automaton(), self.labels, self.formula)

    def _automaton(self) -> Automaton:
        nodes = zip(self.test.tolist(), self.low.tolist(), self.high.tolist(), strict=True)
        return Automaton(self.roots.tolist(), list(nodes))


@lru_cache(maxsize=4096)
def _compile(
    text: str, labels: frozenset[str] | None, quantities: frozenset[str] | None, max_states: int
) -> Monitor:
    formula = parse(text, labels, quantities)
    diagram = compile_formula(text, formula, max_states)
    states = len(diagram.roots)
    compared = tuple(dict.fromkeys(atom.label for atom in formula.atoms() if atom.compares))
    initial = 0 if states else REJECT
    return Monitor(text, formula.labels, states, initial, *diagram, comparisons=compared)
