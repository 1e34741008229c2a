"""Masks as a table over states and monitor states."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shieldwall.runtime.saved import well_formed

_ARRAYS = ("states", "letter", "nodes", "masks")


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskTable:
    """All that it takes to step a local, joint or contract shield.

    Monitor `i` begins in state 0. On each state `s` of an episode, the first included, it moves
    from `q` to `transitions[i][q, letter[s]]`. The node `(s, q_0, q_1, ...)` then has the masks.
    A state or node that is not listed is outside the shield's guarantee.

    Attributes:
        states: Integers [states, fields]: distinct flattened states.
        letter: int32 [states]. States that no monitor can tell apart share a letter.
        transitions: For each monitor, int32 [monitor states, letters]; -1 rejects.
            There is one monitor for each agent, or just the formula's in a joint shield.
        nodes: int32 [nodes, 1 + monitors], distinct.
        masks: bool [nodes, agents, actions], or [nodes, joint actions] in a joint shield.
            Terminal nodes allow action 0 alone.
    """

    states: np.ndarray
    letter: np.ndarray
    transitions: tuple[np.ndarray, ...]
    nodes: np.ndarray
    masks: np.ndarray

    @property
    def central(self) -> bool:
        return self.masks.ndim == 2

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return arrays | {f"transitions_{i}": table for i, table in enumerate(self.transitions)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "MaskTable":
        """The inverse of `to_arrays`. Every index is checked: JAX would clamp a bad one."""
        with well_formed():
            states, letter, nodes, masks = (arrays[name] for name in _ARRAYS)
            tables = tuple(arrays[f"transitions_{i}"] for i in range(nodes.shape[1] - 1))
            require_integers(states, "states", (len(letter), None), -(2**31), 2**31)
            require_integers(letter, "letters", (None,), 0, min(table.shape[1] for table in tables))
            require_integers(nodes[:, 0], "nodes", (len(masks),), 0, len(states))
            for i, table in enumerate(tables):
                require_integers(table, "transitions", (None, None), -1, len(table))
                require_integers(nodes[:, 1 + i], "nodes", (None,), 0, len(table))
            if masks.dtype != bool or masks.ndim not in (2, 3):
                raise ValueError("its masks have the wrong type or shape")
        return cls(states=states, letter=letter, transitions=tables, nodes=nodes, masks=masks)


def require_integers(
    array: np.ndarray, name: str, shape: tuple[int | None, ...], low: int, end: int
) -> None:
    fits = array.ndim == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    )
    if array.dtype.kind != "i" or not array.dtype.isnative or not fits or not array.size:
        raise ValueError(f"its {name} have the wrong type or shape")
    if array.min() < low or array.max() >= end:
        raise ValueError(f"its {name} are out of range")
