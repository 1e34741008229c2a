"""How a user asks for a shield."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shieldwall.errors import InputError, unknown
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.spec.profile import Profile

if TYPE_CHECKING:
    from shieldwall.game.opponent import Opponent

KINDS = ("none", "local", "joint", "contract", "probabilistic")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that all commands which build a shield share. None means the task's default.

    Attributes:
        shield: One of `KINDS`.
        formula: A name or a formula. For a probabilistic shield, what is unsafe for the agent.
        profiles: Names, files or obligations. Several make a library for the selector.
        boxes: "largest", or "best" for boxes that keep the best joint action.
        observe_memory: Whether agents see the profile and their monitor's state.
        views: Whether to use the task's views; by default, only if its graph is too large.
        agents: The agents that a probabilistic shield protects.
        opponent: How the others play.
        bound: The greatest chance of an unsafe episode.
        horizon: The steps that the bound covers.
        mode: "mask", or "projection" to move the policy instead.
        load: A saved shield to use in place of a new one.
    """

    shield: str = "contract"
    formula: str | None = None
    profiles: tuple[str | Mapping[str, str] | Profile, ...] = ()
    boxes: str = "largest"
    observe_memory: bool | None = None
    views: bool | None = None
    agents: tuple[str, ...] = ()
    opponent: "str | Opponent | None" = None
    bound: float | None = None
    horizon: int | None = None
    mode: str = "mask"
    load: str | None = None
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        for kind, value, valid in (
            ("shield", self.shield, KINDS),
            ("kind of box", self.boxes, ("largest", "best")),
            ("mode", self.mode, ("mask", "projection")),
        ):
            if value not in valid:
                raise unknown(kind, value, valid)
        # An option that is dropped in silence would leave the user trusting the wrong guarantee.
        for flag, given, kinds in (
            ("--profile", bool(self.profiles), ("local", "contract")),
            ("--boxes", self.boxes != "largest", ("contract",)),
            ("--views", bool(self.views), ("local", "contract")),
            ("--agent", bool(self.agents), ("probabilistic", "none")),
            ("--opponent", self.opponent is not None, ("probabilistic", "none")),
            ("--bound", self.bound is not None, ("probabilistic",)),
            ("--horizon", self.horizon is not None, ("probabilistic",)),
            ("--mode", self.mode != "mask", ("probabilistic",)),
        ):
            if given and self.shield not in kinds:
                raise InputError(
                    f"{flag} does not apply to --shield {self.shield}, "
                    f"only to {' and '.join(kinds)}."
                )
