"""What the built-in tasks share: checks of their parameters, and the names of their agents."""

import math
from collections.abc import Collection, Sequence
from typing import TypeVar

import numpy as np

from shieldwall.errors import InputError, unknown

MAX_STEPS = 1_000_000
MAX_REWARD = 1_000_000_000

Number = TypeVar("Number", int, float)


def within(name: str, value: Number, least: int, most: int) -> Number:
    if not least <= value <= most:
        raise InputError(f"{name} is {value}; it must be between {least:,} and {most:,}.")
    return value


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise unknown(name, value, choices)
    return value


def agent_names(count: int) -> tuple[str, ...]:
    return tuple(f"agent_{i}" for i in range(count))


def agent_labels(agents: Sequence[str], *names: str) -> tuple[str, ...]:
    """The key of a family of labels whose truths have the shape [agents] or [agents, names]."""
    return tuple(f"{agent}_{name}" for agent in agents for name in names)


def thousandths(name: str, probability: float, most: float = 1.0) -> int:
    """The parameter `name` as a whole number of thousandths, which keeps the graph exact."""
    if not 0 <= probability <= most or round(probability * 1000) / 1000 != probability:
        raise InputError(
            f"{name} is {probability}; it must be a multiple of 0.001 between 0 and {most:g}."
        )
    return round(probability * 1000)


def lowest_terms(*weights: int) -> np.ndarray:
    return np.array(weights, np.int32) // math.gcd(*weights)


def coin(name: str, probability: float) -> np.ndarray:
    """The weights of an event not happening and happening."""
    happens = thousandths(name, probability)
    return lowest_terms(1000 - happens, happens)
