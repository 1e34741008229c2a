"""A finished circuit as integer arrays, which runs with numpy alone."""

from typing import NamedTuple

import numpy as np


class Netlist(NamedTuple):
    """Node 0 is false, the inputs follow, and then the gates. Literal `2n + 1` negates node `n`.

    Attributes:
        inputs: How many inputs there are.
        gates: `[gates, 3]` literals `(test, then, otherwise)`, sorted by depth.
        levels: Where each depth ends in `gates`. A gate reads only nodes of lesser depth.
        outputs: Literals, in any shape.
    """

    inputs: int
    gates: np.ndarray
    levels: np.ndarray
    outputs: np.ndarray

    def run(self, bits: np.ndarray) -> np.ndarray:
        """The outputs `[samples, ...]` for the Boolean rows `bits[samples, inputs]`."""
        packed = np.packbits(np.asarray(bits, bool).T, axis=1)
        first = 1 + self.inputs
        # A row for each literal, with eight samples to a byte.
        rows = np.zeros((first + len(self.gates), 2, packed.shape[1]), np.uint8)
        rows[1:first, 0] = packed
        rows[:first, 1] = ~rows[:first, 0]
        literals, start = rows.reshape(2 * len(rows), packed.shape[1]), 0
        for end in self.levels.tolist():
            test, then, otherwise = literals[self.gates[start:end].T]
            value = test & then | ~test & otherwise
            rows[first + start : first + end, 0] = value
            rows[first + start : first + end, 1] = ~value
            start = end
        values = np.unpackbits(literals[self.outputs], axis=-1, count=len(bits))
        return np.moveaxis(values, -1, 0).astype(bool)
