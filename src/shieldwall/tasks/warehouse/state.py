"""What a state of this game holds."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Int


class State(NamedTuple):
    """Shelves have no identity: a carried one is just its robot's `loaded`."""

    x: Int[Array, " robots"]
    y: Int[Array, " robots"]
    direction: Int[Array, " robots"]
    loaded: Bool[Array, " robots"]
    standing: Int[Array, " words"]  # the set of racks that a shelf stands on
    request: Int[Array, ""]  # the cell of the requested shelf
    lingered: Bool[Array, " robots"]  # on the last step it had to yield, and did not
    # Each of these is there only under the parameter that needs it.
    returning: Bool[Array, " robots"] | None = None  # it has delivered the shelf that it carries
    deliveries: Int[Array, ""] | None = None
    inactive: Int[Array, ""] | None = None  # steps since the last delivery
