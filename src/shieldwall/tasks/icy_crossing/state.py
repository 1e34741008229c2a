"""What a state of this game holds."""

from typing import NamedTuple

from jaxtyping import Array, Int

CROSSING, END = 3, 5


class State(NamedTuple):
    cells: Int[Array, " 2"]  # each car's place in its own lane
