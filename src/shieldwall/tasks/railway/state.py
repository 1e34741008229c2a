"""What a state of this game holds."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int

PHASES = ("waiting", "ready_to_depart", "moving", "stopped", "done")
WAITING, READY, MOVING, STOPPED, DONE = range(5)
HEADINGS = np.array([1, -1], np.int32)


class State(NamedTuple):
    phase: Int[Array, " 2"]
    column: Int[Array, " 2"]  # from 1 to the track's length, and 0 off the track
    # About the last step:
    deadlocked: Bool[Array, ""]  # each train asked for the other's cell
    pressed_on: Bool[Array, " 2"]  # it went onto the track or along it before the other was done
    time: Int[Array, ""] | None  # only the native reward needs the clock
