"""An exported agent: its trained policy under its own shield. Nothing here imports JAX."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError, ShieldError
from shieldwall.files import read_archive, write_archive
from shieldwall.runtime.actions import require_seed
from shieldwall.runtime.own_input import read_legal, read_observation
from shieldwall.runtime.policy import Policy
from shieldwall.runtime.running import AgentShield
from shieldwall.runtime.saved import SavedShield, well_formed

# 2 added the policy's memory. An agent without one is still written in format 1.
KIND, FORMAT_VERSION = "agent", 2


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedAgent:
    """All that one agent needs, and nothing of the others.

    Attributes:
        widths: The lengths that its observation may have. Zeros pad it to the greatest.
        policy: It reads the observation, then the shield's features, padded with zeros.
        shield: The agent's part, or None if it was trained without one.
        observed: Whether it was shown the shield's memory.
    """

    name: str
    actions: int
    widths: range
    policy: Policy
    shield: SavedShield | None
    observed: bool

    def save(self, path: str | Path) -> None:
        arrays = {f"policy/{name}": array for name, array in self.policy.to_arrays().items()}
        if self.shield is not None:
            arrays |= {f"shield/{name}": array for name, array in self.shield.arrays.items()}
        header = {
            "name": self.name,
            "actions": self.actions,
            "widths": [self.widths[0], self.widths[-1]],
            "policy": {"kind": self.policy.kind, "limit": self.policy.limit},
            "claim": self.shield and self.shield.claim,
            "observed": self.observed,
        }
        write_archive(path, KIND, FORMAT_VERSION if self.policy.memory else 1, header, arrays)

    @classmethod
    def load(cls, path: str | Path) -> "SavedAgent":
        header, arrays = read_archive(path, KIND, FORMAT_VERSION)
        with well_formed(KIND):
            name, actions, claim = header["name"], header["actions"], header["claim"]
            groups: dict[str, dict[str, np.ndarray]] = {"policy": {}, "shield": {}}
            for key, array in arrays.items():
                group, _, rest = key.partition("/")
                if group not in groups or (group == "shield" and claim is None):
                    raise ValueError(f"it holds the array {key!r}, which does not belong")
                groups[group][rest] = array
            policy = Policy.from_arrays(groups["policy"], actions=actions, **header["policy"])
            least, most = header["widths"]
            if type(actions) is not int or not 0 <= least <= most <= len(policy.mean):
                raise ValueError("its observations or actions do not fit its policy")
            if claim is not None and (claim["agents"], claim["action_counts"]) != (
                [name],
                [actions],
            ):
                raise ValueError("its shield is another agent's")
            return cls(
                name=name,
                actions=actions,
                widths=range(least, most + 1),
                policy=policy,
                shield=None if claim is None else SavedShield(claim, groups["shield"]),
                observed=header["observed"] is True,
            )


class Agent:
    """A trained agent that runs alone. Get one from `load_agent`.

    Call `reset` before each episode, then `act` once at every step, and execute what it returns.

    Attributes:
        name: The agent's.
        claim: What its shield says of itself, such as its `formula`; None if it has no shield.
        probabilities: Those from which `act` drew its last action.
    """

    def __init__(self, saved: SavedAgent, *, seed: int | None = None) -> None:
        require_seed(seed)
        self._saved, self._rng = saved, np.random.default_rng(seed)
        self._shield = AgentShield(saved.shield, observed=saved.observed) if saved.shield else None
        self.name, self.claim = saved.name, saved.shield and saved.shield.claim
        self.reset()

    def reset(self) -> None:
        """Forget the episode: the next observation is the first of a new one."""
        self._action: int | None = None
        self._held = self._saved.policy.blank
        self.probabilities: np.ndarray | None = None

    def act(self, observation: Any, legal: Any = None) -> int:
        """The action to execute. Both arguments are as for `AgentShield`.

        Raises `ShieldError` if the shield did not foresee the observation.
        """
        saved, shield = self._saved, self._shield
        seen = read_observation(self.name, observation, saved.widths)
        if not np.isfinite(seen).all():
            raise InputError(f"The observation of {self.name} is not finite: {seen.tolist()}.")
        if shield is None:
            mask = read_legal(self.name, legal, saved.actions)
            if not mask.any():
                raise InputError(f"No action of {self.name} is legal. At least one must be.")
        else:
            try:
                if self._action is None:
                    shield.reset(seen, legal)
                else:
                    shield.advance(self._action, seen, legal)
            except ShieldError:
                self._action = -1  # so that the next observation does not pass for a first one
                raise
            mask, seen = shield.mask(), np.concatenate([seen, shield.features()])
        inputs = np.zeros_like(saved.policy.mean)
        with well_formed(KIND):
            inputs[: len(seen)] = seen
            self.probabilities, self._held = saved.policy.step(inputs, mask, self._held)
            self._action = int(self._rng.choice(saved.actions, p=self.probabilities))
        return self._action


def load_agent(path: str | Path, *, seed: int | None = None) -> Agent:
    """Read a file from `export`, to be run with numpy alone. `seed` fixes its random choices.

    This checks the file's form, and trusts its shield.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"load_agent takes a file's path, not a {type(path).__name__}.")
    return Agent(SavedAgent.load(path), seed=seed)
