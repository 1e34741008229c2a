"""Answering a question by one about other agents that is the very same, gate for gate."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shieldwall.game.circuit import words
from shieldwall.game.circuit.gates import Circuit
from shieldwall.game.circuit.words import Word

# A miss leaves gates behind, so a kind of question is given up after so many more misses than hits.
_KEPT, _PATIENCE = 6, 24


class _Refuted(NamedTuple):
    unknowns: Sequence[Word]
    fault: int
    core: list[int]
    size: int


class Twins:
    """Literals with no model still have none with other unknowns of equal bounds in their place.

    Nothing is assumed of the game: a twin counts only if substitution gives the same literals.
    """

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._refuted = defaultdict[object, list[_Refuted]](list)
        self._misses = defaultdict[object, int](int)

    def add(self, unknowns: Sequence[Word], fault: int, core: list[int]) -> None:
        """`fault`, which reads the fresh words `unknowns`, has no model in which `core` holds."""
        known = self._refuted[_kind(unknowns)]
        size = len(self._circuit.cone(fault))
        known[:] = [_Refuted(unknowns, fault, core, size), *known[: _KEPT - 1]]

    def core(
        self, unknowns: Sequence[Word], fault: int, granted: Callable[[int], bool]
    ) -> list[int] | None:
        """Hypotheses that are `granted` and rule the fault out, if a twin shows any."""
        known = self._refuted[kind := _kind(unknowns)]
        if self._misses[kind] > _PATIENCE:
            return None
        size = len(self._circuit.cone(fault))
        for place, twin in enumerate(known):
            # Twins have equally many gates, and counting is far cheaper than substituting.
            if twin.size != size:
                continue
            renamed = self._circuit.substitution(words.replacing(twin.unknowns, unknowns))
            if renamed(twin.fault) == fault and all(
                map(granted, core := renamed(twin.core).tolist())
            ):
                known.insert(0, known.pop(place))
                self._misses[kind] -= 1
                return list(core)
        self._misses[kind] += 1
        return None


def _kind(unknowns: Sequence[Word]) -> object:
    return tuple((word.low, word.high) for word in unknowns)
