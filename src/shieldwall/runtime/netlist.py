"""A finished circuit as integer arrays, which runs with numpy alone."""

from collections.abc import Mapping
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

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: np.asarray(part, np.int32) for name, part in self._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "Netlist":
        """The inverse of `to_arrays`. Every index is checked."""
        inputs, gates, levels, outputs = parts = [arrays[prefix + name] for name in cls._fields]
        if (
            any(part.dtype != np.int32 or (part < 0).any() for part in parts)
            or (inputs.ndim, gates.shape[1:], levels.ndim) != (0, (3,), 1)
            or (np.diff(ends := np.append(0, levels)) < 0).any()
            or ends[-1] != len(gates)
        ):
            raise ValueError("its circuit has the wrong type or shape")
        earlier = 1 + int(inputs) + np.repeat(ends[:-1], np.diff(ends))
        if (gates >> 1 >= earlier[:, None]).any() or (
            outputs >> 1 > int(inputs) + len(gates)
        ).any():
            raise ValueError("its circuit reads a gate that does not come before")
        return cls(int(inputs), gates, levels, outputs)
