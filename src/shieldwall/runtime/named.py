"""A user's own states, and the steps between them, as data in a saved shield."""

import dataclasses
import json
import math
from collections.abc import Hashable, Mapping
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.runtime.actions import Vector
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.table import require_integers

_PREFIX = "model/"
_GRAPH_ARRAYS = ("states", "starts", "choice", "row_start", "edge_start", "successor")
MODEL_ARRAYS = frozenset(_PREFIX + name for name in (*_GRAPH_ARRAYS, "names", "label_names"))


def spelling(state: Any) -> str:
    """JSON text that is the same for equal states, in every process and for every hash seed."""
    return _encode(_data(state))


_encode = json.JSONEncoder(separators=(",", ":")).encode


def _data(value: Any) -> Any:
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, tuple):
        return [part if type(part) is int else _data(part) for part in value]
    if isinstance(value, np.generic):
        return _data(value.item())
    if isinstance(value, int):  # True and 1 are equal, and so they are one state
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float | Fraction) and value == value:
        if abs(value) == float("inf"):
            return {"number": repr(float(value))}
        top, bottom = value.as_integer_ratio()
        return top if bottom == 1 else {"number": f"{top}/{bottom}"}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, frozenset):
        return {"set": sorted(map(spelling, value))}
    if isinstance(value, Enum):
        return {"enum": [kind.__name__, value.name]}
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        if not value.__dataclass_params__.frozen or not all(field.compare for field in fields):
            raise InputError(
                f"{kind.__name__} must be a dataclass with frozen=True, and with no field that has "
                "compare=False. Otherwise different situations would pass for one state."
            )
        return {"class": [kind.__name__, *(_data(getattr(value, f.name)) for f in fields)]}
    raise InputError(
        f"A state cannot hold {value!r}, of type {kind.__name__}. Build states from numbers, "
        "strings, bytes, None, tuples, frozensets, enums and frozen dataclasses."
    )


def model_arrays(graph: Any) -> dict[str, np.ndarray]:
    """What `NamedModel` needs of a `JointGraph` that has `names`."""
    text = "\n".join(map(spelling, graph.names))
    arrays = {name: getattr(graph, name) for name in _GRAPH_ARRAYS}
    arrays["names"] = np.frombuffer(text.encode(), np.uint8)
    arrays["label_names"] = np.frombuffer(_encode(graph.label_names).encode(), np.uint8)
    return {_PREFIX + name: array for name, array in arrays.items()}


def with_model(saved: SavedShield, graph: Any) -> SavedShield:
    """`saved`, made ready to be stepped by the states in `graph.names`."""
    return SavedShield(saved.claim, {**saved.arrays, **model_arrays(graph)})


def has_model(saved: SavedShield) -> bool:
    return any(name.startswith(_PREFIX) for name in saved.arrays)


def holds_model(saved: SavedShield, graph: Any) -> bool:
    """Whether `saved` knows its states by the names, and their steps by the edges, of `graph`.

    Without a graph that has names, it must hold no model: a running shield would obey one.
    """
    if graph is None or graph.names is None:
        return not has_model(saved)
    return all(
        name in saved.arrays
        and saved.arrays[name].dtype.kind == array.dtype.kind
        and (array.dtype != np.uint8 or saved.arrays[name].dtype == np.uint8)
        and np.array_equal(saved.arrays[name], array)
        for name, array in model_arrays(graph).items()
    )


class NamedModel:
    """Finds the numbers of a user's states, and tells which steps the model foresees."""

    def __init__(self, arrays: Mapping[str, np.ndarray], action_counts: Vector) -> None:
        with well_formed():
            self._arrays = {name: arrays[_PREFIX + name] for name in _GRAPH_ARRAYS}
            spellings = arrays[_PREFIX + "names"].tobytes().decode().split("\n")
            self._spelled = {text: number for number, text in enumerate(spellings)}
            self.vectors: list[Vector] = list(map(tuple, self._arrays["states"].tolist()))
            self.starts = frozenset(self._arrays["starts"].tolist())
            self.label_names = frozenset(json.loads(arrays[_PREFIX + "label_names"].tobytes()))
            self._check(math.prod(action_counts))
        self._choice = self._arrays["choice"].reshape(len(self.vectors), *action_counts)
        self._numbers: dict[Hashable, int] = {}

    def _check(self, joint_actions: int) -> None:
        arrays, states = self._arrays, len(self._spelled)
        choice, row_start, edge_start = arrays["choice"], arrays["row_start"], arrays["edge_start"]
        require_integers(arrays["states"], "named states", (states, None), -(2**31), 2**31)
        require_integers(row_start, "rows", (states + 1,), 0, len(edge_start))
        require_integers(edge_start, "edges", (None,), 0, len(arrays["successor"]) + 1)
        require_integers(choice, "choices", (states, joint_actions), -1, joint_actions)
        if (choice.max(axis=1) >= np.diff(row_start)).any():
            raise ValueError("its choices are out of range")
        for name in ("starts", "successor"):
            if arrays[name].size:
                require_integers(arrays[name], "named states", (None,), 0, states)

    def number(self, state: Hashable) -> int:
        """The state's number, or -1 if the model has no such state."""
        try:
            return self._numbers[state]
        except KeyError:
            number = self._spelled.get(spelling(state), -1)
        except TypeError:
            raise InputError(
                f"The state {state!r} is not hashable. Use tuples in place of lists and arrays."
            ) from None
        if number >= 0:
            self._numbers[state] = number
        return number

    def offered(self, number: int) -> np.ndarray:
        """bool, with an axis for each agent: the joint actions that the state has."""
        return np.asarray(self._choice[number] >= 0)

    def successors(self, number: int, actions: Vector) -> list[int]:
        """Where a joint action may lead; nowhere if the state does not offer it."""
        arrays, choice = self._arrays, self._choice.item(number, *actions)
        if choice < 0:
            return []
        row, edge_start = arrays["row_start"].item(number) + choice, arrays["edge_start"]
        return arrays["successor"][edge_start.item(row) : edge_start.item(row + 1)].tolist()
