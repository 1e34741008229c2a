"""What a state of this game holds."""

from typing import NamedTuple

from jaxtyping import Array, Int

SWERVE, STRAIGHT = range(2)


class State(NamedTuple):
    moves: Int[Array, " 2"]  # as they happened in the last round
