"""Reading the actions and seeds that a trainer hands over."""

from collections.abc import Mapping, Sequence
from operator import index
from typing import Any

import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.runtime.stepper import Vector

# float32 softmax outputs sum to one only this closely.
_SUM_TOLERANCE = 1e-4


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
                raise unknown("agent", agent, self.places)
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
