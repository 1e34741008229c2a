"""What a state of this game holds."""

from typing import NamedTuple

from jaxtyping import Array, Int

STAG = 2


class State(NamedTuple):
    """The cells of player_0, player_1 and the stag."""

    x: Int[Array, " 3"]
    y: Int[Array, " 3"]
