"""How large a problem may grow before it is refused."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from shieldwall.errors import InputError

# Of one agent, and of all together wherever joint actions are listed.
MAX_ACTIONS, MAX_JOINT_ACTIONS = 2**16, 2**24


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each has a flag of the same name.

    Attributes:
        max_states: States of a graph, or nodes of its product with monitors.
        max_edges: Pairs of a state and a joint action, and also edges. This bounds memory.
        max_monitor_states: States of one monitor.
        max_proof_seconds: How long one proof from the game's step may take.
    """

    max_states: int = 2_000_000
    max_edges: int = 40_000_000
    max_monitor_states: int = 10_000
    max_proof_seconds: int = 600

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            if not isinstance(getattr(self, name), Real) or not 1 <= getattr(self, name) < 2**31:
                raise InputError(
                    f"--{name.replace('_', '-')} is {getattr(self, name)!r}; "
                    "it must be at least 1 and below 2^31."
                )
            object.__setattr__(self, name, int(getattr(self, name)))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Limits":
        """Those that `keywords` name. None means the default."""
        given = {each.name: keywords.get(each.name) for each in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})


DEFAULT_LIMITS = Limits()
