"""A projection onto views as data: a straight-line program over 32-bit integers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Each takes the array module, numpy or jax.numpy, and int32 operands. Truth is 0 or 1.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda xp, a, b: a + b,
    "sub": lambda xp, a, b: a - b,
    "mul": lambda xp, a, b: a * b,
    "div": lambda xp, a, b: xp.sign(a) * xp.sign(b) * (abs(a) // xp.maximum(abs(b), 1)),
    "min": lambda xp, a, b: xp.minimum(a, b),
    "max": lambda xp, a, b: xp.maximum(a, b),
    "and": lambda xp, a, b: a & b,
    "or": lambda xp, a, b: a | b,
    "xor": lambda xp, a, b: a ^ b,
    "eq": lambda xp, a, b: (a == b).astype(np.int32),
    "lt": lambda xp, a, b: (a < b).astype(np.int32),
    "shift_left": lambda xp, a, b: a << b,
    "shift_right_arithmetic": lambda xp, a, b: a >> b,
    "shift_right_logical": lambda xp, a, b: (a.astype(np.uint32) >> b.astype(np.uint32)).astype(
        np.int32
    ),
    "where": lambda xp, condition, a, b: xp.where(condition != 0, a, b),
}


@dataclass(frozen=True)
class Projection:
    """Turns a flattened state of the game into one key for each view.

    Attributes:
        fields: The length of a flattened state.
        program: Lines such as `["field", 3]`, `["constant", -1]` and `["add", 0, 1]`, where the
            operands of an operation are the numbers of earlier lines.
        outputs: The line that holds each view's key.
    """

    fields: int
    program: Sequence[Sequence[Any]]
    outputs: Sequence[int]

    def __post_init__(self) -> None:
        for number, (name, *operands) in enumerate(self.program):
            leaves = {"field": range(self.fields), "constant": range(-(2**31), 2**31)}
            valid = leaves.get(name, range(number))
            if (
                (name not in leaves and name not in _OPERATIONS)
                or len(operands) != (1 if name in leaves else 3 if name == "where" else 2)
                or not all(type(operand) is int and operand in valid for operand in operands)
            ):
                raise ValueError(f"line {number} of its projection is malformed")
        if not all(type(line) is int and 0 <= line < len(self.program) for line in self.outputs):
            raise ValueError("its projection lacks a line")
        # JSON gives lists, and compiled code is keyed by a projection's hash.
        object.__setattr__(self, "program", tuple(map(tuple, self.program)))
        object.__setattr__(self, "outputs", tuple(self.outputs))

    def keys(self, states: Any, xp: Any = np) -> Any:
        """int32 [..., views] for int32 `states` [..., fields]."""
        values: list[Any] = []
        for name, *operands in self.program:
            if name == "field":
                values.append(states[..., operands[0] : operands[0] + 1])
            elif name == "constant":
                values.append(np.array(operands, np.int32))
            else:
                values.append(_OPERATIONS[name](xp, *(values[line] for line in operands)))
        shape = (*states.shape[:-1], 1)
        return xp.concatenate([xp.broadcast_to(values[i], shape) for i in self.outputs], axis=-1)
