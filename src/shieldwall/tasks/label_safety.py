"""Safety models that read a game's own labels, so that costs and graphs cannot drift apart."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.game import Game
from shieldwall.spec.abstraction import AgentSafetyState, require_agent


class LabelSafety(ABC):
    """A safety abstraction for a game in which every agent observes the whole state.

    Args:
        game: Its `label` must also work on a state of numpy arrays.
        unsafe_labels: For each agent, the labels of which any one makes it unsafe.
        features: The length of an observation.
    """

    def __init__(
        self, game: Game[Any], unsafe_labels: Mapping[str, Sequence[str]], features: int
    ) -> None:
        self.agent_ids, self.observation_shape = game.agents, (features,)
        self._game, self._unsafe_labels = game, unsafe_labels

    @abstractmethod
    def _decode(self, observation: np.ndarray) -> Any:
        """The state behind an observation of zeros and ones that has the right shape."""

    @property
    def formulas(self) -> dict[str, str]:
        """The same objectives as safety formulas, for the task's graph and its compiled monitor."""
        return {
            agent: f"G({' & '.join('!' + label for label in labels)})"
            for agent, labels in self._unsafe_labels.items()
        }

    def labels(self, observation: Any) -> frozenset[str]:
        """The game's labels that hold, which a `TemporalSafety` can build on."""
        try:
            seen = np.asarray(observation, np.float64)
        except (TypeError, ValueError):
            seen = None
        if seen is None or seen.shape != self.observation_shape:
            found = f"a {type(observation).__name__}" if seen is None else f"shape {seen.shape}"
            raise InputError(
                f"{type(self).__name__} reads one agent's observation, of shape "
                f"{self.observation_shape}, not {found}."
            )
        if not ((seen == 0) | (seen == 1)).all():
            raise self._foreign(seen)
        return frozenset(
            name
            for key, truth in self._game.label(self._decode(seen)).items()
            for name, holds in zip(
                (key,) if isinstance(key, str) else key, np.ravel(truth), strict=True
            )
            if holds
        )

    def abstract_state(self, observation: Any) -> AgentSafetyState:
        labels = self.labels(observation)
        return AgentSafetyState(
            frozenset(a for a, bad in self._unsafe_labels.items() if not labels.isdisjoint(bad))
        )

    def is_safe(self, state: AgentSafetyState, agent_id: str) -> bool:
        require_agent(self, agent_id)
        return agent_id not in state.unsafe_agents

    def _one_hot(self, observation: np.ndarray, width: int) -> np.ndarray:
        """The number that each run of `width` features stands for."""
        runs = observation.reshape(-1, width)
        if (runs.sum(axis=1) != 1).any():
            raise self._foreign(observation)
        return runs.argmax(axis=1)

    def _foreign(self, observation: np.ndarray) -> InputError:
        return InputError(
            f"No state of the game looks like {observation.tolist()}. "
            f"Give {type(self).__name__} the observations as they are, not scaled or shifted."
        )
