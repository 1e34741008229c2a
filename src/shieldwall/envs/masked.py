"""What all shielded PettingZoo environments have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from shieldwall.errors import InputError, ShieldError, unknown
from shieldwall.game.outside import Infos
from shieldwall.runtime.actions import ActionReader, Vector, require_seed
from shieldwall.runtime.draws import Draws

StepResult = tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], Infos]

NO_ACTION = -1
_STEP_KEYS = ("violation", "intervention", "action")


def require_replacement(projects: bool, on_forbidden: str) -> None:
    """Retrying after each refusal would play a risky action more often than a projection allows."""
    if projects and on_forbidden == "raise":
        raise InputError(
            "on_forbidden='raise' does not go with mode='projection', which keeps its bound by "
            "replacing some actions. Use mode='mask'."
        )


class MaskedEnv(ParallelEnv, ABC):
    """A PettingZoo parallel environment whose agents get int8 action masks.

    An action is an integer, or a vector of probabilities for the environment to draw from.
    Every info, at reset too, has the integers `violation` (1 on the step that first violates the
    formula, for all agents alike), `intervention` (1 if the shield replaced this agent's action)
    and `action` (the one executed; -1 at reset).

    Attributes:
        episodes: How many episodes have ended, or were given up for a reset after a step.
        violations: How many episodes had a violation.
        interventions: How many actions the shield has replaced.
    """

    def __init__(
        self, agents: Sequence[str], action_counts: Sequence[int], *, mask: str, on_forbidden: str
    ) -> None:
        for kind, value, valid in (
            ("place for the mask", mask, ("observation", "info")),
            ("value of on_forbidden", on_forbidden, ("replace", "raise")),
        ):
            if value not in valid:
                raise unknown(kind, value, valid)
        self._mask_in_info, self._raises = mask == "info", on_forbidden == "raise"
        self._reader = ActionReader(agents, action_counts)
        self._rng = Draws()
        self._last_infos: Infos = {}
        self.agents: list[str] = []
        self.observation_spaces: dict[str, spaces.Space[Any]] = {}
        self.action_spaces: dict[str, spaces.Space[Any]] = {}
        self.episodes = self.violations = self.interventions = 0
        self._underway = False

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return _of_agent(self.observation_spaces, agent)

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return _of_agent(self.action_spaces, agent)

    @abstractmethod
    def joint_mask(self) -> np.ndarray:
        """The allowed joint actions: bool, with an axis for each agent.

        Under a joint shield this is the mask to choose from. There, an agent's own mask shows
        only the actions that are part of some allowed joint action.
        """

    def _declare(self, agent: str, seen: spaces.Space[Any]) -> None:
        """Set the spaces of an agent whose observations, without the mask, lie in `seen`."""
        count = self._reader.counts[self._reader.places[agent]]
        if not self._mask_in_info:
            seen = spaces.Dict(observation=seen, action_mask=spaces.Box(0, 1, (count,), np.int8))
        self.observation_spaces[agent] = seen
        self.action_spaces[agent] = spaces.Discrete(count, seed=Draws())

    def _begin(self, seed: int | None) -> None:
        """The first thing that a reset does. An error after it leaves no episode running."""
        require_seed(seed)
        # A trainer may give an episode up. Its violation counts, and so it must count too.
        self._end()
        self.agents = []
        if seed is not None:
            # A trainer or environment with the same seed must not share the shield's draws.
            self._rng = Draws(np.random.SeedSequence(seed, spawn_key=(0x5AFE,)))

    def _end(self) -> None:
        self.episodes += self._underway
        self._underway = False

    def _count_step(self, violation: int) -> None:
        self.violations += violation
        self._underway = True

    def _read(self, actions: Mapping[str, Any]) -> tuple[Vector, np.ndarray | None]:
        if not self.agents:
            raise InputError("No episode is running. Call reset() before step().")
        return self._reader.read(actions, self.agents, self._rng)

    def _count_interventions(self, proposed: Vector, executed: Sequence[int]) -> None:
        """Count the replaced actions, or raise if that was asked for. Call it before moving."""
        places = self._reader.places
        replaced = [a for a in self.agents if proposed[places[a]] != executed[places[a]]]
        if replaced and self._raises:
            chosen = {agent: proposed[places[agent]] for agent in self.agents}
            raise ShieldError(
                f"The shield forbids the actions {chosen} here, and no step was made. "
                "Choose from the masks, or pass on_forbidden='replace'."
            )
        self.interventions += len(replaced)

    def _present(
        self,
        seen: Any,
        masks: np.ndarray,
        proposed: Sequence[int] | None = None,
        executed: Sequence[int] | None = None,
        violation: int = 0,
    ) -> tuple[dict[str, Any], Infos]:
        """Observations and infos of `self.agents`, from `seen` and int8 `masks` by position."""
        observations, infos = {}, {}
        places, counts, width = self._reader.places, self._reader.counts, masks.shape[1]
        for agent in self.agents:
            place = places[agent]
            action = NO_ACTION if executed is None else executed[place]
            replaced = 0 if proposed is None or proposed[place] == action else 1
            info: dict[str, Any]
            info = {"violation": violation, "intervention": replaced, "action": action}
            infos[agent] = info
            mask = masks[place] if counts[place] == width else masks[place, : counts[place]]
            if self._mask_in_info:
                observations[agent], info["action_mask"] = seen[place], mask
            else:
                observations[agent] = {"observation": seen[place], "action_mask": mask}
        if executed is None:
            _keep_last_step(infos, self._last_infos)
        self._last_infos = infos
        return observations, infos


def _keep_last_step(fresh: Infos, last: Infos) -> None:
    """SuperSuit resets within an episode's last step, and lays the reset's infos over that step's.

    It first marks those with `terminal_observation`. Only then does a reset repeat them: any other
    caller would count a violation twice.
    """
    for agent, info in last.items():
        if "terminal_observation" in info and agent in fresh:
            fresh[agent].update({key: info[key] for key in _STEP_KEYS if key in info})


def _of_agent(by_agent: Mapping[str, spaces.Space[Any]], agent: str) -> spaces.Space[Any]:
    if agent not in by_agent:
        raise unknown("agent", agent, by_agent)
    return by_agent[agent]
