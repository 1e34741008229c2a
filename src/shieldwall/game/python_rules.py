"""Calling the plain functions of a user's game, and checking what they return."""

import dataclasses
import math
import traceback
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from shieldwall.errors import InputError, LimitError, unknown
from shieldwall.logic.comparison import whole
from shieldwall.runtime.named import spelling

# For each successor, its probability and its rewards times that probability, if they are known.
Outcomes = dict[Hashable, tuple[float, tuple[float, ...]] | None]

T = TypeVar("T")

_SUM_TOLERANCE = 1e-9
_LONGEST_STATE, _ALL_STATES, _MOST_GROWTH = 2**20, 2**29, 2**23


class Mistake(Exception):
    """A returned value breaks a rule. `call` says which function returned it, and for what."""


def shown(value: Any) -> str:
    """`repr`, cut to a length that suits a message."""
    try:
        text = repr(value)
    except (RecursionError, ValueError):
        return "a very large value"
    return text if len(text) <= 400 else f"{text[:300]} ... {text[-80:]}"


def call(role: str, function: Callable[..., Any], read: Callable[[Any], T], *given: Any) -> T:
    """`read(function(*given))`, with any failure reported as that of `role` on `given`."""
    try:
        return read(function(*given))
    except LimitError:
        raise
    except Exception as error:
        what = f"{role}({', '.join(map(shown, given))})"
        if isinstance(error, Mistake | InputError):
            raise InputError(f"{what} is wrong. {error}") from None
        theirs = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        place = f" at line {theirs[-1].lineno} of {theirs[-1].filename}" if theirs else ""
        raise InputError(f"{what} failed{place}: {type(error).__name__}: {error}") from error


def _overgrown(finding: str) -> LimitError:
    return LimitError(
        f"{finding}. Keep histories, time and scores out of the state, or stop at a formula's "
        "violations with within=."
    )


class KnownStates:
    """The states met so far. It refuses those for which `==` and the values tell different stories.

    Attributes:
        by_spelling: Each state, by the text under which a saved shield knows it.
    """

    def __init__(self) -> None:
        self.by_spelling: dict[str, Hashable] = {}
        self._first: dict[Hashable, Hashable] = {}
        self._characters = self._longest = self._records = 0

    def _spelled(self, state: Any) -> str:
        """Limits on the number of states come too late for states that grow in size."""
        try:
            text = spelling(state)
        except (RecursionError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise _overgrown("A state is nested too deeply, or holds too large a number") from None
        self._characters += len(text)
        if len(text) > _LONGEST_STATE:
            raise _overgrown(f"A state takes more than {_LONGEST_STATE:,} characters to write")
        if self._characters > _ALL_STATES:
            raise _overgrown(f"The states take more than {_ALL_STATES:,} characters to write")
        if len(text) > self._longest:
            self._longest, self._records = len(text), self._records + len(text)
        if self._records > _MOST_GROWTH:  # thousands of states were each the longest so far
            raise _overgrown(f"The states keep growing: the latest takes {len(text):,} characters")
        return text

    def admit(self, state: Any) -> Hashable:
        try:
            first = self._first[state]
        except TypeError:
            raise Mistake(
                f"The state {state!r} is not hashable. Use tuples in place of lists and arrays."
            ) from None
        except KeyError:
            first = self.by_spelling.setdefault(self._spelled(state), state)
            if first is not state:
                raise Mistake(
                    f"The states {first!r} and {state!r} hold the same values but are not equal. "
                    "Compare states by value, as tuples and frozen dataclasses do."
                ) from None
            self._first[state] = state
        if first is not state and not _alike(first, state):
            raise Mistake(
                f"The states {first!r} and {state!r} differ, but == takes them for one. Use frozen "
                "dataclasses with their own ==, or plain Enums, to keep kinds of state apart."
            )
        return first


def _alike(one: Any, other: Any) -> bool:
    """Whether two equal values are the same in all that a game's functions could ask of them."""
    kinds = {type(one), type(other)}
    if isinstance(one, tuple) and isinstance(other, tuple):
        if len(kinds) > 1 and tuple not in kinds:  # named tuples ignore their class
            return False
        if len(one) != len(other):
            return False
        for a, b in zip(one, other, strict=True):
            if a is not b and not (a == b and _alike(a, b)):
                return False
        return True
    if isinstance(one, frozenset) and isinstance(other, frozenset):
        twins = {part: part for part in one}
        return all(_alike(twins[part], part) for part in other)
    if isinstance(one, Enum) and isinstance(other, Enum):
        return one is other
    if any(map(dataclasses.is_dataclass, kinds)):
        return len(kinds) == 1 and _alike(field_values(one), field_values(other))
    return True


def field_values(instance: Any) -> tuple[Any, ...]:
    return tuple([getattr(instance, field.name) for field in dataclasses.fields(instance)])


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The arguments of a `PythonGame`. Its methods call the functions among them, with checks."""

    agents: tuple[str, ...]
    action_counts: tuple[int, ...]
    label_names: tuple[str, ...]
    quantity_names: tuple[str, ...]
    known: KnownStates
    starts: Mapping[Hashable, float]
    max_steps: int
    max_calls: int
    basis: str
    step: Callable[..., Any] | None
    successors: Callable[..., Any] | None
    labels: Callable[..., Any]
    quantities: Callable[..., Any] | None
    terminal: Callable[..., Any] | None
    finished: Callable[..., Any] | None
    legal: Callable[..., Any] | None
    success: Callable[..., Any] | None

    def outcomes_of(self, state: Hashable, actions: tuple[int, ...]) -> Outcomes:
        if self.step is not None:
            return call("step", self.step, self._outcomes, state, actions)
        assert self.successors is not None
        return call("successors", self.successors, self._successors, state, actions)

    def labels_of(self, state: Hashable) -> frozenset[str]:
        return call("labels", self.labels, lambda held: true_labels(held, self.label_names), state)

    def quantities_of(self, state: Hashable) -> tuple[int, ...]:
        if self.quantities is None:
            return ()
        return call("quantities", self.quantities, self._quantities, state)

    def finished_in(self, state: Hashable) -> tuple[bool, ...]:
        """Who has finished: everyone, just in terminal states."""
        if self.terminal is not None and call("terminal", self.terminal, truth, state):
            return (True,) * len(self.agents)
        if self.finished is None:
            return (False,) * len(self.agents)
        return call("finished", self.finished, self._finished, state)

    def legal_in(self, state: Hashable) -> Sequence[Sequence[int]]:
        if self.legal is None:
            return [range(count) for count in self.action_counts]
        return call("legal", self.legal, self._legal, state)

    def success_in(self, state: Hashable, terminal: bool) -> bool:
        return terminal if self.success is None else call("success", self.success, truth, state)

    def _outcomes(self, returned: Any) -> Outcomes:
        listed = _listed(returned, "a list of (probability, successor, rewards)")
        for outcome in listed:
            if not isinstance(outcome, tuple | list) or len(outcome) != 3:
                raise Mistake(
                    f"Return a list of (probability, successor, rewards); {outcome!r} is not one."
                )
        shares = _shares([outcome[0] for outcome in listed])
        merged: dict[Hashable, Any] = {}
        repeated: dict[Hashable, list[float]] = {}
        for share, (_, successor, given) in zip(shares, listed, strict=True):
            if share:
                rewards = tuple([share * reward for reward in self._rewards(given)])
                if (successor := self.known.admit(successor)) in merged:
                    before, earlier = merged[successor]
                    repeated.setdefault(successor, [before]).append(share)
                    rewards = tuple(a + b for a, b in zip(earlier, rewards, strict=True))
                merged[successor] = share, rewards
        # Risk bounds allow for a few roundings, not one for each outcome.
        for successor, parts in repeated.items():
            merged[successor] = math.fsum(parts), merged[successor][1]
        return merged

    def _successors(self, returned: Any) -> Outcomes:
        # A lone state is often a tuple too, whose fields would pass for successors.
        if isinstance(returned, tuple):
            raise Mistake(f"Return a list or set of states, not the tuple {returned!r}.")
        return dict.fromkeys(map(self.known.admit, _listed(returned, "a list or set of states")))

    def _rewards(self, given: Any) -> Sequence[float]:
        try:
            if type(given) is not tuple and isinstance(given, Real):
                rewards = [float(given)] * len(self.agents)
            else:
                rewards = [float(reward) for reward in self._by_agent(given)]
            if math.isfinite(sum(rewards)) and max(map(abs, rewards)) < 3e38:
                return rewards
        except (Mistake, TypeError, ValueError):
            pass
        raise Mistake(
            f"The rewards {given!r} must be one finite number, "
            f"or one for each of the {len(self.agents)} agents."
        )

    def _by_agent(self, returned: Any) -> Sequence[Any]:
        values = returned
        if type(returned) is not tuple and isinstance(returned, Mapping):
            values = [returned[agent] for agent in self.agents if agent in returned]
        ordered = isinstance(values, tuple | list) or np.ndim(values) > 0
        if not ordered or not len(values) == len(returned) == len(self.agents):
            raise Mistake(
                f"{returned!r} needs one entry for each of {', '.join(map(str, self.agents))}."
            )
        return values

    def _legal(self, returned: Any) -> list[list[int]]:
        sides = []
        for agent, count, given in zip(
            self.agents, self.action_counts, self._by_agent(returned), strict=True
        ):
            actions = _listed(given, f"at least one action for {agent}")
            for action in actions:
                whole = isinstance(action, Integral) and not isinstance(action, bool)
                if not whole or not 0 <= action < count:
                    raise Mistake(f"{agent} has the actions 0 to {count - 1}, not {action!r}.")
            if len(set(actions)) < len(actions):
                raise Mistake(f"{given!r} repeats an action. List the actions, not a mask.")
            sides.append(sorted(map(int, actions)))
        return sides

    def _quantities(self, returned: Any) -> tuple[int, ...]:
        if (names := quantity_names(returned)) != self.quantity_names:
            odd = min(set(names) ^ set(self.quantity_names))
            raise Mistake(
                f"It {'adds' if odd in names else 'lacks'} the quantity {odd!r}. Every state needs "
                "the same quantities."
            )
        values = tuple([whole(name, returned[name]) for name in names])
        if not all(-(2**63) <= value < 2**63 for value in values):
            raise Mistake(f"A quantity has 64 bits with its sign, and these are {shown(returned)}.")
        return values

    def _finished(self, returned: Any) -> tuple[bool, ...]:
        return tuple(map(truth, self._by_agent(returned)))

    def observations(self, returned: Any) -> list[np.ndarray]:
        try:
            seen = [np.asarray(own, np.float32).ravel() for own in self._by_agent(returned)]
            if all(own.size and np.isfinite(own).all() for own in seen):
                return seen
        except (TypeError, ValueError):
            pass
        raise Mistake(f"Return finite numbers for each agent, not {returned!r}.")


def truth(returned: Any) -> bool:
    if not isinstance(returned, bool | np.bool_ | Integral):
        raise Mistake(f"{returned!r} is neither True nor False.")
    return bool(returned)


def true_labels(returned: Any, names: Sequence[str]) -> frozenset[str]:
    """The labels that hold, from a dict with all of `names`, or a collection of some."""
    if isinstance(returned, str) or not isinstance(returned, Iterable):
        raise Mistake(f"Return a dict of labels to True or False, not {returned!r}.")
    given = returned if isinstance(returned, Mapping) else frozenset(returned)
    for name in sorted(set(given).difference(names), key=repr):
        raise unknown("label", name, names)
    if not isinstance(given, Mapping):
        return given
    if len(given) < len(names):
        missing = next(name for name in names if name not in given)
        raise Mistake(f"It lacks the label {missing!r}. Every state needs the same labels.")
    return frozenset(name for name, holds in given.items() if truth(holds))


def quantity_names(returned: Any) -> tuple[str, ...]:
    if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
        raise Mistake(f"Return a dict of names to integers, not {returned!r}.")
    return tuple(sorted(returned))


def start_shares(
    starts: Iterable[Hashable] | Mapping[Hashable, float], known: KnownStates
) -> dict[Hashable, float]:
    """Each start state's probability. Listed states are equally likely."""
    try:
        if isinstance(starts, tuple):
            raise Mistake(f"Give a list of states, such as [{starts!r}], not a tuple.")
        listed = _listed(starts, "a list of states")
        weights = list(starts.values()) if isinstance(starts, Mapping) else [1] * len(listed)
        merged: dict[Hashable, float] = {}
        for state, share in zip(map(known.admit, listed), _shares(weights), strict=True):
            if share:
                merged[state] = merged.get(state, 0.0) + share
    except (Mistake, InputError) as error:
        raise InputError(f"The start states are wrong. {error}") from None
    return merged


def _listed(returned: Any, wanted: str) -> list[Any]:
    if type(returned) is not list:
        if isinstance(returned, str | bytes) or not isinstance(returned, Iterable):
            raise Mistake(f"It must give {wanted}, not {returned!r}.")
        returned = list(returned)
    if not returned:
        raise Mistake(f"It must give {wanted}, and gave none.")
    return returned


def _shares(weights: list[Any]) -> list[float]:
    """Probabilities from integer weights, or from fractions that sum to one."""
    if len(weights) == 1 and type(weights[0]) in (int, float) and weights[0] == 1:
        return [1.0]
    for weight in weights:
        if not isinstance(weight, float | int | Real) or not 0 <= float(weight) < math.inf:
            raise Mistake(f"{weight!r} is not a probability.")
    total = math.fsum(weights)
    if abs(total - 1) > _SUM_TOLERANCE and not (
        total and all(isinstance(weight, Integral) for weight in weights)
    ):
        raise Mistake(
            f"The probabilities {weights} sum to {total:.10g}, not 1. "
            "Only integer weights are scaled for you."
        )
    return [float(weight) / total for weight in weights]
