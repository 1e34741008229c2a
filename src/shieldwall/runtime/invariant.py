"""What a proof has shown of every reachable state, in a form that numpy alone can evaluate."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shieldwall.runtime.netlist import Netlist

# The prefix of its arrays. They are about the true state, and so are in no agent's part.
INVARIANT = "invariant_"


class Invariant(NamedTuple):
    """Bounds and lemmas over variables: a state's fields, then the memory of shield and monitors.

    Attributes:
        low, high: int64 [variables].
        lemmas: Its outputs all hold. Its inputs are `bits`.
    """

    low: np.ndarray
    high: np.ndarray
    lemmas: Netlist

    def to_arrays(self) -> dict[str, np.ndarray]:
        bounds = {INVARIANT + "low": self.low, INVARIANT + "high": self.high}
        return bounds | self.lemmas.to_arrays(INVARIANT)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Invariant":
        low, high = arrays[INVARIANT + "low"], arrays[INVARIANT + "high"]
        lemmas = Netlist.from_arrays(arrays, INVARIANT)
        if (
            not low.dtype == high.dtype == np.int64
            or not low.shape == high.shape == (low.size,)
            or not ((low >= -(2**31)) & (low <= high) & (high < 2**31)).all()
            or lemmas.outputs.ndim != 1
            or lemmas.inputs != sum(_widths(low, high))
        ):
            raise ValueError("its invariant has the wrong type or shape")
        return cls(low, high, lemmas)


def _widths(low: np.ndarray, high: np.ndarray) -> list[int]:
    return [
        1 + max(~least, most).bit_length() if least < 0 <= most else (least ^ most).bit_length()
        for least, most in zip(low.tolist(), high.tolist(), strict=True)
    ]


def places(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each variable, lowest first, the bits that its bounds leave open: whose, and which."""
    widths = np.array(_widths(low, high), np.int32)
    variable = np.repeat(np.arange(len(widths)), widths)
    place = np.arange(len(variable)) - (widths.cumsum() - widths)[variable]
    return variable.astype(np.int32), place.astype(np.int32)


def bits(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """bool [samples, bits], for `values` [samples, variables]."""
    variable, place = places(low, high)
    return np.asarray(values[:, variable] >> place & 1 == 1)
