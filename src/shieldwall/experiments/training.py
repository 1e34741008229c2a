"""What to train, and for how long. This module does not import JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Training(NamedTuple):
    """None leaves the choice to the task or the command."""

    algo: str
    steps: float | None
    seeds: int | None
    first_seed: int
    settings: Mapping[str, Any]
