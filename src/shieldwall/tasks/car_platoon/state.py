"""What a state of this game holds."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Int

from shieldwall.tasks.car_platoon.road import Pair


class State(NamedTuple):
    speed: Int[Array, " cars"]
    gap: Int[Array, " agents"]
    damaged: Bool[Array, " cars"]
    # About the last step:
    follow_violation: Bool[Array, " agents"]  # it accelerated though its own gap was at risk
    lead_violation: Bool[Array, " agents"]  # it braked, without need, on a follower at risk

    @property
    def pairs(self) -> Pair:
        return Pair(self.gap, self.speed[:-1], self.speed[1:], self.damaged[:-1], self.damaged[1:])
