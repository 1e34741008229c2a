"""Stepping a local, joint or contract shield with numpy alone."""

import math

import numpy as np

from shieldwall.errors import ShieldError
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.stepper import Stepper, Vector, keep_or_redraw
from shieldwall.runtime.table import MaskTable


class TableStepper(Stepper):
    """Follows a `MaskTable`. A joint shield replaces a forbidden joint action whole."""

    def __init__(self, saved: SavedShield) -> None:
        table, counts = MaskTable.from_arrays(saved.arrays), tuple(saved.claim["action_counts"])
        shape = (math.prod(counts),) if table.central else (len(counts), max(counts))
        with well_formed():
            if table.masks.shape[1:] != shape or not table.masks.any(-1).all():
                raise ValueError("its masks are empty, or do not fit its agents")
        self.central, self._counts, self.fields = table.central, counts, table.states.shape[1]
        self._states = {tuple(state): i for i, state in enumerate(table.states.tolist())}
        self._nodes = {tuple(node): i for i, node in enumerate(table.nodes.tolist())}
        self._letter: list[int] = table.letter.tolist()
        self._transitions, self._masks = table.transitions, table.masks
        self._own_masks = own_masks(table.masks, counts) if table.central else table.masks
        self._monitors: Vector = (0,) * len(table.transitions)
        self._moves: dict[tuple[Vector, int], Vector] = {}  # of all monitors at once, as they occur
        self._node, self._allowed = 0, self._own_masks[0]

    def start(self, state: Vector) -> None:
        self._monitors = (0,) * len(self._transitions)
        self.advance((), state)

    def advance(self, executed: Vector, state: Vector) -> None:
        try:
            number = self._states[state]
            move = self._monitors, self._letter[number]
            if (monitors := self._moves.get(move)) is None:
                pairs = zip(self._transitions, self._monitors, strict=True)
                monitors = self._moves[move] = tuple(t.item(q, move[1]) for t, q in pairs)
            self._node = self._nodes[number, *monitors]
        except KeyError:
            raise ShieldError("That is outside what the shield covers.") from None
        self._monitors, self._allowed = monitors, self._own_masks[self._node]

    def allowed(self) -> np.ndarray:
        return self._allowed

    def allowed_joint(self) -> np.ndarray:
        return self._masks[self._node]

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        if not self.central:
            return super().act(proposed, policy, rng)
        return keep_or_redraw(proposed, self.allowed_joint().reshape(self._counts), rng)


def own_masks(joint_masks: np.ndarray, counts: Vector) -> np.ndarray:
    """bool [nodes, agents, actions]: the actions that are part of some allowed joint action."""
    own = np.zeros((len(joint_masks), len(counts), max(counts)), bool)
    for agent, count in enumerate(counts):
        shape = len(own), math.prod(counts[:agent]), count, math.prod(counts[agent + 1 :])
        own[:, agent, :count] = joint_masks.reshape(shape).any(axis=(1, 3))
    return own
