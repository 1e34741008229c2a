"""Joint actions, and reading the actions and seeds that a trainer hands over."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from operator import index
from typing import Any

import numpy as np

from shieldwall.errors import InputError, LimitError, unknown
from shieldwall.limits import MAX_JOINT_ACTIONS

Vector = tuple[int, ...]

# float32 softmax outputs sum to one only this closely.
_SUM_TOLERANCE = 1e-4


def joint_actions(action_counts: Sequence[int]) -> np.ndarray:
    """Every joint action, int32 [joint actions, agents], the last agent's changing fastest."""
    numbers = np.arange(joint_count(action_counts), dtype=np.int32)
    grid = np.empty((len(numbers), len(action_counts)), np.int32)
    for agent, count in reversed(list(enumerate(action_counts))):
        numbers, grid[:, agent] = np.divmod(numbers, count)
    return grid


def joint_count(action_counts: Sequence[int]) -> int:
    """The number of joint actions, which is refused if they are too many to list."""
    count = math.prod(map(int, action_counts))
    if count > MAX_JOINT_ACTIONS:
        shown = f"{count:,}" if count < 10**15 else f"some 10^{math.log10(count):.0f}"
        raise LimitError(
            f"The game is too large to list: its {len(action_counts):,} agents have {shown} joint "
            f"actions, and the limit is {MAX_JOINT_ACTIONS:,}. Choose a smaller instance, or "
            "certify from views."
        )
    return count


def existing_actions(counts: Vector) -> np.ndarray:
    """bool [agents, actions]: those that each agent has at all."""
    return np.arange(max(counts)) < np.array(counts)[:, None]


def own_masks(joint_masks: np.ndarray, counts: Vector) -> np.ndarray:
    """bool [nodes, agents, actions]: the actions that are part of some allowed joint action."""
    own = np.zeros((len(joint_masks), len(counts), max(counts)), bool)
    for agent, count in enumerate(counts):
        shape = len(own), math.prod(counts[:agent]), count, math.prod(counts[agent + 1 :])
        own[:, agent, :count] = joint_masks.reshape(shape).any(axis=(1, 3))
    return own


def combinations(masks: Iterable[np.ndarray], counts: Vector) -> np.ndarray:
    """bool, with an axis for each agent: the joint actions within masks [agents, actions]."""
    own = [mask[:count] for mask, count in zip(masks, counts, strict=True)]
    return np.array(functools.reduce(np.logical_and.outer, own), bool)


def place_of(agent: object, agents: Sequence[object]) -> int:
    """An integer id may be given as text, as it is in files and on the command line."""
    names = list(map(str, agents))
    if str(agent) not in names:
        raise unknown("agent", agent, names)
    return names.index(str(agent))


def require_seed(seed: Any) -> None:
    if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
        raise InputError(f"The seed is {seed!r}; it must be an integer from 0 up, or None.")


class ActionReader:
    """Turns actions by agent, each a number or a distribution, into a joint action."""

    def __init__(self, agents: Sequence[str], action_counts: Sequence[int]) -> None:
        self.places = {agent: place for place, agent in enumerate(agents)}
        self.counts = tuple(action_counts)

    def read(
        self, actions: Mapping[str, Any], live: Sequence[str], rng: np.random.Generator
    ) -> tuple[Vector, np.ndarray | None]:
        """The joint action, and the policy [agents, actions] if any agent gave a distribution.

        The draw from a distribution is made here, so a shield can rely on it. Agents that are not
        `live` play 0, whatever is given for them.
        """
        if type(actions) is not dict and not isinstance(actions, Mapping):
            raise InputError(
                f"The actions must be a dict by agent, such as {dict.fromkeys(live, 0)}, "
                f"not a {type(actions).__name__}."
            )
        for agent in actions:
            if agent not in self.places:
                raise unknown("agent", agent, live)
        joint, distributions = [0] * len(self.counts), {}
        for agent in live:
            place = self.places[agent]
            try:
                action = index(actions[agent])
            except KeyError:
                raise InputError(f"{agent} is still playing, but got no action.") from None
            except TypeError:
                distributions[place] = shares = self._distribution(agent, actions[agent])
                action = int(rng.choice(len(shares), p=shares / shares.sum()))
            if not 0 <= action < self.counts[place]:
                raise self._bad(agent, action)
            joint[place] = action
        if not distributions:
            return tuple(joint), None
        policy = np.eye(max(self.counts))[joint]
        for place, shares in distributions.items():
            policy[place, : len(shares)] = shares
        return tuple(joint), policy

    def _distribution(self, agent: str, given: Any) -> np.ndarray:
        try:
            shares = np.asarray(given, np.float64)
        except (TypeError, ValueError):
            raise self._bad(agent, given) from None
        if shares.shape != (self.counts[self.places[agent]],):
            raise self._bad(agent, given)
        if not (shares >= 0).all() or abs(shares.sum() - 1) > _SUM_TOLERANCE:
            raise InputError(
                f"{agent} got the distribution {shares.tolist()}. "
                "Its entries must be probabilities that sum to one, not logits."
            )
        # Compiled shields get float32, and must see the very numbers that the draw is made by.
        return shares.astype(np.float32).astype(np.float64)

    def _bad(self, agent: str, given: Any) -> InputError:
        count = self.counts[self.places[agent]]
        return InputError(
            f"{agent} got the action {given!r}. Give an integer from 0 to {count - 1}, "
            f"or {count} probabilities."
        )
