"""What a risk bound rests on, in words. Saved shields hold them, so they are part of the format."""

from collections.abc import Sequence

WORST_CASE_NAME = "worst-case"
DEFAULT_CONFIDENCE = 0.95
UNKNOWN_IS_UNSAFE = "A state whose future is not known counts as unsafe."


def assumption_texts(
    *,
    exact: bool,
    frontier: bool,
    opponent: str,
    modelled: Sequence[str],
    learned: bool,
    free: Sequence[str],
    horizon: int | None,
) -> list[str]:
    """`modelled` agents play as `opponent`, and `free` ones as they like."""
    how = "within the intervals of" if learned else "exactly as"
    sentences = {
        "The game moves with the graph's probabilities.": exact,
        "The game moves with probabilities within the graph's intervals.": not exact,
        UNKNOWN_IS_UNSAFE: frontier,
        f"The actions of {_listed(modelled)} are drawn {how} {opponent!r}, "
        "which depends on the state alone and does not change.": modelled,
        f"The actions of {_listed(free)} may be any.": free,
        f"An episode lasts at most {horizon} steps.": horizon is not None,
    }
    return [text for text, holds in sentences.items() if holds]


def counted_assumption(count: int, agents: Sequence[str]) -> str:
    return (
        f"The {count:,} counted actions of {_listed(agents)} came from the "
        "policy that they will keep playing. Counts say nothing about an agent that learns."
    )


def _listed(agents: Sequence[str]) -> str:
    return " and ".join(map(str, agents))
