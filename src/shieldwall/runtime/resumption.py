"""Where a proved shield can take up an episode: wherever its invariant holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shieldwall.runtime.invariant import Invariant, places
from shieldwall.runtime.view_tables import LOST, ViewTable


@dataclass(frozen=True, eq=False, kw_only=True)
class _Entries:
    """For each key of a view, in rising order, the node to begin in and its variant."""

    keys: np.ndarray
    nodes: np.ndarray
    variants: np.ndarray

    @classmethod
    def of(cls, table: ViewTable) -> Self:
        """A start node where there is one, as at a start; else the node that allows most."""
        number = np.arange(len(table.keys), dtype=np.int32)
        starts = np.isin(number, table.starts)
        merit = np.where(starts, number, table.masks.sum(axis=(1, 2)))
        order = np.lexsort((merit, starts, table.keys))
        nodes = number[order[np.append(np.diff(table.keys[order]) != 0, True)]]
        return cls(keys=table.keys[nodes], nodes=nodes, variants=table.variants[nodes])


@dataclass(frozen=True, eq=False, kw_only=True)
class Resumption:
    """An `Invariant` for numpy and for JAX. Monitors begin afresh, in their state 0.

    Attributes:
        variable, place: Which bit of which variable each input of the lemmas is.
    """

    entries: tuple[_Entries, ...]
    low: np.ndarray
    high: np.ndarray
    variable: np.ndarray
    place: np.ndarray
    gates: np.ndarray
    levels: tuple[int, ...]
    outputs: np.ndarray

    @classmethod
    def of(cls, invariant: Invariant, tables: Sequence[ViewTable] = ()) -> Self:
        low, high, lemmas = invariant
        entries = {table: _Entries.of(table) for table in set(tables)}
        variable, place = places(low, high)
        return cls(
            entries=tuple(map(entries.__getitem__, tables)),
            low=low.astype(np.int32),
            high=high.astype(np.int32),
            variable=variable,
            place=place,
            gates=lemmas.gates,
            levels=tuple(lemmas.levels.tolist()),
            outputs=lemmas.outputs,
        )

    def nodes(self, keys: Any, xp: Any) -> tuple[Any, list[Any]]:
        """Each view's node for its key, or `LOST`; and their variants."""
        nodes, variants = [], []
        for key, own in zip(keys, self.entries, strict=True):
            at = xp.minimum(xp.searchsorted(own.keys, key), len(own.keys) - 1)
            nodes.append(xp.where(own.keys[at] == key, own.nodes[at], LOST))
            variants.append(own.variants[at])
        return xp.stack(nodes), variants

    def holds(self, state: Any, variants: Sequence[Any], xp: Any) -> Any:
        monitors = xp.zeros(len(self.low) - len(state) - len(variants), np.int32)
        values = xp.concatenate([state, xp.asarray(variants, np.int32), monitors])
        truth = xp.concatenate([xp.zeros(1, bool), values[self.variable] >> self.place & 1 == 1])

        def read(literals: Any) -> Any:
            return truth[literals >> 1] ^ (literals & 1 == 1)

        for begin, end in zip((0, *self.levels), self.levels, strict=False):
            truth = xp.concatenate([truth, xp.where(*read(self.gates[begin:end].T))])
        return ((values >= self.low) & (values <= self.high)).all() & read(self.outputs).all()
