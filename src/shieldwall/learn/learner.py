"""What a learner is to the trainer, and the parts that several learners have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from shieldwall.learn.controllers import Percept
from shieldwall.learn.descent import LearnerState, Losses, Networks
from shieldwall.learn.network import make_network
from shieldwall.learn.own_network import is_ready, make_own_network
from shieldwall.learn.recurrent import make_unit
from shieldwall.learn.rollout import Metrics, Steps
from shieldwall.learn.scales import Scales
from shieldwall.learn.settings import Settings


class Experience(NamedTuple):
    """What one update learns from."""

    steps: Steps
    cuts: Percept  # see `rollout.following`
    scales: Scales
    metrics: Metrics
    progress: Float[Array, ""]  # the share of training that is over


@dataclass(frozen=True)
class LearningRule(ABC):
    """Pure functions for compiled code. `constrained` learners also learn about violations."""

    settings: Settings
    constrained: bool = False

    @abstractmethod
    def start(self, key: Array, example: Steps) -> LearnerState:
        """Untrained networks for steps shaped like `example`, which has no batch axes."""

    @abstractmethod
    def policy(
        self, networks: Networks, multiplier: Array, percept: Percept, progress: Array | None
    ) -> Float[Array, "*batch controllers actions"]:
        """Action probabilities for a scaled percept. Without `progress`, the final ones."""

    @abstractmethod
    def update(
        self, state: LearnerState, experience: Experience, key: Array
    ) -> tuple[LearnerState, Losses]:
        """Learn from one rollout."""

    def with_networks(self, state: LearnerState, networks: Networks) -> LearnerState:
        """An untrained `state` that starts from trained networks instead."""
        return state._replace(networks=networks)

    def make_networks(
        self, key: Array, controllers: int, central: bool = False, **shapes: tuple[int, int, float]
    ) -> Networks:
        """A network for each name, given its inputs, its outputs and the gain of its last layer.

        `central` critics read one state for all, so they always know whom they judge. The first
        network reads the observations, as a recurrent learner's memory does.
        """
        settings, code = self.settings, self.settings.code
        hidden, shared = settings.hidden, settings.share_parameters
        keys = jax.random.split(key, len(shapes) + settings.recurrent)
        acting, width = 1 if settings.anonymous else controllers, hidden[0] * settings.recurrent
        networks: Networks = {}
        for own_key, (name, (inputs, outputs, gain)) in zip(keys, shapes.items(), strict=False):
            critic = name.endswith("critic")
            team = own_key, controllers if central and critic else acting, shared
            if code.network is None or (critic and is_ready(code.network)):
                networks[name] = make_network(*team, (inputs + width, *hidden, outputs), gain)
            else:
                networks[name] = make_own_network(code, *team, inputs + width, outputs)
        if settings.recurrent:
            (features, _, _), *_ = shapes.values()
            networks["memory"] = make_unit(keys[-1], acting, shared, features, width)
        return networks


def adjusted_multiplier(multiplier: Array, metrics: Metrics, settings: Settings) -> Array:
    """A step of dual ascent on the share of episodes with a violation. It waits if none ended."""
    share = metrics.violating_episodes / jnp.maximum(metrics.episodes, 1)
    step = settings.multiplier_rate * (share - settings.cost_limit)
    return jnp.where(metrics.episodes > 0, jnp.maximum(multiplier + step, 0.0), multiplier)
