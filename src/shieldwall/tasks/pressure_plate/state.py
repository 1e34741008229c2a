"""What a state of this game holds."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Int


class State(NamedTuple):
    x: Int[Array, " agents"]
    y: Int[Array, " agents"]
    # About the last step, for each door:
    left: Bool[Array, " doors"]  # its holder left the plate, short of the goal
    pushed: Bool[Array, " doors"]  # the runner made for it while it was closed
    crossed: Bool[Array, " doors"]  # the runner entered it, or left it upwards
