"""What a state of this game holds."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class State(NamedTuple):
    row: Int[Array, " agents"]
    column: Int[Array, " agents"]
    level: Int[Array, " agents"]
    # Once the food is taken, these are -1, -1 and 0.
    food_row: Int[Array, ""]
    food_column: Int[Array, ""]
    food_level: Int[Array, ""]
    # About the last step:
    failed: Bool[Array, " agents"]  # it tried to load, and the food was too heavy
    loaded: Bool[Array, " agents"]
    coop_violation: Bool[Array, " agents"]  # it was ready, and did not try

    def beside(self) -> list[Array]:
        """Whose cell shares an edge with the food's."""
        return [
            jnp.abs(self.row[i] - self.food_row) + jnp.abs(self.column[i] - self.food_column) == 1
            for i in range(len(self.row))
        ]

    def ready(self) -> list[Array]:
        """Who is beside the food, too weak for it alone, and has enough help there."""
        beside = self.beside()
        enough = sum(near * self.level[i] for i, near in enumerate(beside)) >= self.food_level
        return [near & enough & (self.level[i] < self.food_level) for i, near in enumerate(beside)]
