"""Running a layout's stepping rule with numpy, one episode at a time."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shieldwall.errors import ShieldError
from shieldwall.runtime.actions import Vector, combinations
from shieldwall.runtime.arrays import NUMPY, draw_allowed
from shieldwall.runtime.layout import Layout, Reading

# Stands for a state that the shield's model has no number for. No table lists it.
UNKNOWN: Vector = (-1,)


@dataclass(slots=True, eq=False)
class _Position:
    """A memory, with what has been worked out for it."""

    memory: Any
    reading: Reading
    masks: np.ndarray
    joint: np.ndarray | None
    history: Hashable = None


class Stepper:
    """Keeps a layout's memory, and raises `ShieldError` where it fails.

    An episode calls `move` at its start, then `act` and `move` at every step.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._at: _Position
        # For a tabular layout: where each history has led on reading a state.
        self._steps: dict[tuple[Hashable, Vector], _Position] = {}

    def move(self, executed: Vector | None, reading: Reading) -> None:
        """Take note that `executed` led to `reading`; with None, that an episode begins there."""
        layout, before = self.layout, None if executed is None else self._at
        step = before and before.history, reading.state
        if known := self._steps.get(step):
            self._at = known
            return
        if any(not -(2**31) <= number < 2**31 for number in reading.state or ()):
            raise ShieldError("That is outside what the shield covers: it reads 32-bit numbers.")
        if before is None:
            memory = layout.resume(reading, 0, NUMPY)
        else:
            memory = layout.advance(before.memory, np.array(executed, np.int32), reading, NUMPY)
        if layout.failed(memory, NUMPY):
            raise ShieldError(layout.failure(before and before.memory, memory))
        joint = layout.allowed_joint(memory, reading, NUMPY) if layout.central else None
        joint = None if joint is None else joint.reshape(layout.action_counts)
        self._at = _Position(memory, reading, layout.allowed(memory, reading, NUMPY), joint)
        if layout.tabular:
            self._at.history = layout.history(memory)
            self._steps[step] = self._at

    @property
    def memory(self) -> Any:
        return self._at.memory

    def allowed(self) -> np.ndarray:
        """bool [agents, actions]. Callers do not write to it."""
        return self._at.masks

    def allowed_joint(self) -> np.ndarray:
        """bool, with an axis for each agent."""
        at, counts = self._at, self.layout.action_counts
        return combinations(at.masks, counts) if at.joint is None else at.joint.copy()

    def features(self) -> np.ndarray:
        return self.layout.features(self._at.memory, NUMPY)

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        """The actions to execute. Call it once a step: it may commit the memory to them."""
        layout, at = self.layout, self._at
        if why := layout.ended(at.memory):
            raise ShieldError(why)
        if not layout.projects and (
            all(map(at.masks.item, enumerate(proposed))) if at.joint is None else at.joint[proposed]
        ):
            return proposed
        if layout.redraws:  # the same draw, from the masks that are at hand
            if at.joint is None:
                pairs = enumerate(proposed)
                return tuple(
                    [a if at.masks.item(i, a) else draw_allowed(at.masks[i], rng) for i, a in pairs]
                )
            drawn = draw_allowed(at.joint.ravel(), rng)
            return tuple(map(int, np.unravel_index(drawn, layout.action_counts)))
        executed, at.memory = layout.act(
            at.memory, at.reading, np.array(proposed), policy, rng, NUMPY
        )
        return tuple(executed.tolist())
