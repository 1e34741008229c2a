"""The public interface for learners that are written outside the package."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from shieldwall.errors import InputError
from shieldwall.learn.targets import lambda_returns


class Transitions(NamedTuple):
    """One rollout. Arrays begin with the axes [time, envs, agents], of the agents that learn.

    An environment whose episode ends starts the next at once.

    Attributes:
        observations: [..., features], standardised by running statistics.
        masks: bool [..., actions]: what the rules and the shield allowed.
        actions: Those that were drawn from the policy.
        probabilities: The chance that each of those had.
        rewards: Divided by the size of a typical return.
        costs: 1 on the step of an episode's first violation, and else 0.
        active: The agent had not finished before the step. Leave the others out of losses.
        terminated: It has finished after the step, so what follows is worth 0.
        truncated: The time limit ended the episode. What follows still has its worth.
        next_observations, next_masks: After the step. They mean nothing where `terminated`.
        states, next_states: [time, envs, 1, features]: the global state, standardised. None
            unless the learner sets `sees_state`.
    """

    observations: Array
    masks: Array
    actions: Array
    probabilities: Array
    rewards: Array
    costs: Array
    active: Array
    terminated: Array
    truncated: Array
    next_observations: Array
    next_masks: Array
    states: Array | None
    next_states: Array | None

    def returns(
        self, discount: float, next_values: ArrayLike = 0.0, trace_decay: float = 1.0
    ) -> Array:
        """Each step's λ-return, given the values of `next_observations`.

        By default that is the discounted sum of rewards up to the episode's or the rollout's end.
        """
        later = jnp.broadcast_to(jnp.asarray(next_values, jnp.float32), self.rewards.shape)
        ends = self.terminated, self.truncated
        return lambda_returns(self.rewards, later, *ends, discount, trace_decay)


class Learner(ABC):
    """A learning algorithm of your own. Give the subclass as `algo=`.

    Its methods are compiled, so they must be pure JAX. `weights` is all that the policy needs, and
    is what a finished run keeps. `state` is the rest, such as an optimiser's. Both are pytrees
    whose arrays keep their shapes, and may hold Equinox modules.

    Attributes:
        defaults: Its own settings with their defaults, and other defaults for the common ones.
        sees_state: Whether its transitions hold the global state, as for a central critic.
        joint: Whether it is one agent, which sees the global state, picks among the joint actions
            and earns the mean reward. A joint shield needs that.
        settings: Every setting of this run, as attributes.
    """

    defaults: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    sees_state: ClassVar[bool] = False
    joint: ClassVar[bool] = False
    _networks: Callable[[Array, int, int], Any] | None = None

    def __init__(self, settings: SimpleNamespace) -> None:
        """Called anew for each compilation, so the other methods must keep nothing on `self`."""
        self.settings = settings

    @abstractmethod
    def init(self, key: Array, example: Transitions) -> tuple[Any, Any]:
        """The first `(weights, state)`. `example` is a rollout of zeros, to read shapes from."""

    @abstractmethod
    def policy(
        self, weights: Any, observations: Array, masks: Array, progress: Array | None
    ) -> Array:
        """Probabilities [batch, agents, actions], for observations [batch, agents, features].

        `progress` is the share of training that is over, or None for the final policy. Whatever it
        gives to forbidden actions is dropped, and the rest is scaled to sum to 1.
        """

    @abstractmethod
    def update(
        self, weights: Any, state: Any, batch: Transitions, key: Array, progress: Array
    ) -> tuple[Any, Any, Mapping[str, ArrayLike]]:
        """The next `(weights, state, figures)`, after one rollout.

        `figures` may have `policy_loss`, `value_loss` and `kl`, for the run's metrics.
        """

    def network(self, key: Array, inputs: int, outputs: int) -> Any:
        """For `init`: a module that maps [..., agents, inputs] to [..., agents, outputs].

        It follows `network=` and the settings `hidden`, `share_parameters` and `anonymous`. An
        input with a single row, such as the global state, is read by every agent.
        """
        if self._networks is None:
            raise InputError("Call self.network in init, and return the network among the weights.")
        return self._networks(key, inputs, outputs)
