"""A view's graph, under the true game's names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.shared import graph_of
from shieldwall.limits import Limits
from shieldwall.spec.view import View, inside
from shieldwall.synthesis.views.derived import DerivedView


@dataclass(frozen=True, eq=False)
class ViewGraph:
    view: View
    limits: Limits

    @cached_property
    def graph(self) -> JointGraph:
        """The graph of the view's own game, which other views may share."""
        if isinstance(self.view, DerivedView):
            return self.view.graph
        assert self.view.game is not None
        with inside(self.view):
            return graph_of(self.view.game, None, self.limits)

    @cached_property
    def keys(self) -> np.ndarray:
        """int32 [states]."""
        return np.asarray(self.view.pack(self.graph.states.astype(np.int32)), np.int32)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.keys)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The state that has each key, or -1."""
        states = self._order.take(np.searchsorted(self.keys, keys, sorter=self._order), mode="clip")
        return np.where(self.keys[states] == keys, states, -1)

    def valuation(self, labels: Sequence[str]) -> np.ndarray:
        """bool [states, labels]: what the view holds of these true labels."""
        return self.graph.valuation(list(map(self.view.own_name, labels)))

    def exactly(self, labels: Sequence[str]) -> JointGraph:
        """The graph with those of these true labels that the view knows exactly."""
        view = self.view
        if isinstance(view, DerivedView):
            return view.source.completed(view.source.exactly(labels)).graph
        inexact = {*view.understates, *view.overstates}
        known = [label for label in labels if view.knows(label) and label not in inexact]
        return self.renamed(known, self.graph.starts)

    def renamed(self, labels: Sequence[str], starts: np.ndarray) -> JointGraph:
        """The graph from the distinct states `starts`, with true agents and labels."""
        return replace(
            self.graph,
            agents=tuple(self.view.agents),
            label_names=tuple(labels),
            labels=self.valuation(labels),
            starts=starts.astype(np.int32),
            start_weights=np.full(len(starts), 1 / len(starts)),
            reward=None,
            quantity_names=(),
            quantities=None,
        )
