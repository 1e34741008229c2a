"""What a state of this game holds."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Int


class State(NamedTuple):
    head: Int[Array, " agents"]  # a cell's number
    wire: Int[Array, "agents words"]  # the set of cells that it has been on, the head's too
    trespassed: Bool[Array, "agents agents"]  # [i, j]: on the last step, i trespassed on j
