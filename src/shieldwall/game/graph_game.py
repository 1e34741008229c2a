"""The game that a given graph describes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.game.joint_graph import TERMINAL, JointGraph
from shieldwall.game.listed import DEFAULT_MAX_STEPS, ListedGame, Listing, numbering_features
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import Monitor


class GraphGame(ListedGame):
    """Its state is a state's number in the graph. Every agent observes the whole state.

    Args:
        graph: It must not be edited afterwards.
        max_steps: The time limit, in place of the graph's.
        goal: The label of the states that are a success; by default, the terminal ones are. If the
            graph has no rewards, a step into such a state from another kind earns 1.
    """

    listed_within = DEFAULT_LIMITS

    def __init__(
        self, graph: JointGraph, *, max_steps: int | None = None, goal: str | None = None
    ) -> None:
        self.agents, self.action_counts = graph.agents, graph.action_counts
        self.max_steps = (graph.max_steps or DEFAULT_MAX_STEPS) if max_steps is None else max_steps
        if not 1 <= self.max_steps < 2**31:
            raise InputError(f"max_steps is {self.max_steps}; it must be from 1 to 2^31 - 1.")
        self.finite, self.label_names = graph.stopped_by is None, graph.label_names
        success = graph.kind == TERMINAL if goal is None else graph.valuation([goal])[:, 0]
        reward = graph.reward
        if reward is None and goal is not None:
            left = success.repeat(np.diff(graph.edge_start[graph.row_start]))
            entered = (success[graph.successor] & ~left).astype(np.float32)
            reward = entered[:, None].repeat(len(self.agents), axis=1)
        numbers = np.arange(graph.state_count, dtype=np.int32)[:, None]
        self._fields, self._names = graph.states, graph.names
        self._listing = Listing(
            replace(graph, states=numbers, names=None, max_steps=self.max_steps, reward=reward),
            np.zeros((graph.state_count, len(self.agents)), bool),
            success,
        )

    def listing(self, limits: Limits = DEFAULT_LIMITS) -> Listing:
        return self._listing

    def listed_graph(
        self, stop: Monitor | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> JointGraph:
        for size, things in (self.graph.state_count, "states"), (self.graph.choice.size, "edges"):
            if size > getattr(limits, f"max_{things}"):
                raise LimitError(f"The graph needs --max-{things} of at least {size:,}.")
        return self.graph

    @cached_property
    def observations(self) -> np.ndarray:
        """The state's fields, each scaled to [0, 1]; or its number, if it has no others."""
        if self._fields.shape[1] < 2:
            return numbering_features(self.graph.state_count)[:, None]
        above = self._fields.astype(np.float64) - self._fields.min(axis=0)
        return (above / np.maximum(above.max(axis=0), 1)).astype(np.float32)[:, None]

    def draw_text(self, state: Any) -> str:
        text, fields = super().draw_text(state), self._fields[int(state)].tolist()
        if self._names is not None:
            return f"{text}: {self._names[int(state)]}"
        return f"{text}: {fields}" if len(fields) > 1 else text

    def require_rewards(self) -> None:
        if self.graph.probability is not None and self.graph.reward is None:
            raise InputError(
                "This graph has no rewards, so there is nothing to learn. Give the DRN file "
                "exactly one reward model, or reward reaching a label with --set goal=LABEL (in "
                f"Python, goal=). Its labels are: {', '.join(self.label_names) or 'none'}."
            )
