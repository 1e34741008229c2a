"""Running the circuit of a `Symbolic` on sampled inputs."""

import numpy as np

from shieldwall.game.circuit import words
from shieldwall.game.circuit.symbolic import _entry, _word


def assign(fresh, values):
    """The inputs that give a fresh array the `values[samples, ...]`."""
    rows = np.asarray(values).astype(np.int64)
    return words.assign(list(map(_word, fresh._values())), rows.reshape(len(rows), -1))


def simulate(array, inputs):
    """Its values `[samples, ...]`. Floats get a last axis: the least and the greatest."""
    values = array._values()
    numbers = words.simulate(array.circuit, list(map(_word, values)), inputs)
    if array.dtype.kind != "f":
        return numbers.astype(array.dtype).reshape(len(numbers), *array.shape)
    ends = np.zeros((*numbers.shape, 2), np.float32)
    for k, value in enumerate(values):
        ends[:, k] = _entry(value, numbers[:, k]).reshape(len(numbers), -1)
    return ends.reshape(len(numbers), *array.shape, 2)
