"""What checking a saved shield found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """Whether a saved shield keeps its claim. It is true if so.

    Attributes:
        valid: Whether it does.
        basis: What a valid claim rests on: "proved", "tested" or "statistical".
        reason: What was verified, or what is wrong.
    """

    valid: bool
    basis: str | None
    reason: str

    def __bool__(self) -> bool:
        return self.valid


class RefutedError(Exception):
    """Ends a check. Its text is the verdict's reason."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RefutedError(otherwise)
