"""What every layout of saved shield offers to code that has numpy alone."""

from abc import ABC, abstractmethod

import numpy as np

Vector = tuple[int, ...]

# Stands for a state that the shield's model has no number for. No table lists it.
UNKNOWN: Vector = (-1,)


class Stepper(ABC):
    """One episode at a time under one shield, on flattened states. It keeps its own memory.

    An episode calls `start`, then `allowed`, `act` and `advance` at every step. `start` and
    `advance` raise `ShieldError` on a state that the shield cannot vouch for.

    Attributes:
        central: Whether only `allowed_joint` is safe to choose from, and `allowed` is not.
        feature_count: The width of `features`.
        fields: The length of a state.
    """

    central: bool = False
    feature_count: int = 0
    fields: int

    @abstractmethod
    def start(self, state: Vector) -> None:
        """Begin an episode."""

    @abstractmethod
    def allowed(self) -> np.ndarray:
        """bool [agents, actions]. Callers do not write to it."""

    @abstractmethod
    def advance(self, executed: Vector, state: Vector) -> None:
        """Take note that `executed` led to `state`."""

    def allowed_joint(self) -> np.ndarray:
        """bool [joint actions]. Only a central shield has one of its own."""
        raise NotImplementedError

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        """The actions to execute. It is called once a step, and may commit the memory to them.

        `policy` is float64 [agents, actions], from which `proposed` was drawn, or None for a
        certain choice. Here, a forbidden action gives way to one drawn evenly from the mask.
        """
        masks, executed = self.allowed(), list(proposed)
        for agent, action in enumerate(proposed):
            if not masks.item(agent, action):
                executed[agent] = draw_allowed(masks[agent], rng)
        return tuple(executed)

    def features(self) -> np.ndarray:
        """float32 [agents, feature_count]: what agents should see of the memory, from 0 to 1."""
        return np.zeros((len(self.allowed()), 0), np.float32)


def draw_allowed(mask: np.ndarray, rng: np.random.Generator) -> int:
    """One true entry of a mask that has one."""
    (allowed,) = mask.nonzero()
    return allowed.item(int(rng.random() * len(allowed)))


def keep_or_redraw(proposed: Vector, joint: np.ndarray, rng: np.random.Generator) -> Vector:
    """`proposed` if the mask `joint`, with an axis for each agent, allows it; else one it does."""
    if joint.item(proposed):
        return proposed
    return tuple(map(int, np.unravel_index(draw_allowed(joint.ravel(), rng), joint.shape)))
