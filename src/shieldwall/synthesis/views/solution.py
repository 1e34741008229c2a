"""The shield of one view: a local or contract shield whose masks keep the fallback actions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.errors import LimitError
from shieldwall.game.game import Game
from shieldwall.graph.trace import Counterexample
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.view_tables import LOST, ViewTable
from shieldwall.solve import boxes
from shieldwall.solve.distinct import distinct_rows
from shieldwall.solve.product import REJECTED, spans, unfold
from shieldwall.synthesis.explicit.product import letter_tables
from shieldwall.synthesis.explicit.region import Region
from shieldwall.synthesis.explicit.solution import Synthesis


@dataclass(frozen=True, eq=False)
class ViewSynthesis(Synthesis):
    """`fallback` maps the index of each agent that is in other views too to its fallback action."""

    fallback: Mapping[int, int] = field(default_factory=dict)

    def _held(self, agents: list[int]) -> np.ndarray:
        """bool [joint actions]: those in which each of `agents` plays its fallback."""
        actions = [self.fallback[agent] for agent in agents]
        return (self.graph.joint_actions[:, agents] == actions).all(axis=1)

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        regions = []
        for region in super().regions:
            bound = [agent for agent in self.fallback if region.agent in (None, agent)]
            regions.append(replace(region, held=self._held(bound)) if bound else region)
        return tuple(regions)

    @cached_property
    def masks(self) -> np.ndarray:
        if self.kind == "local" or not self.fallback:
            return super().masks
        patterns, number = distinct_rows(self.regions[0].safe)
        counts, live = self.graph.action_counts, patterns.any(axis=1)
        found = np.zeros((len(patterns), len(counts), max(counts)), bool)
        if live.any():
            found[live] = self._boxes(patterns[live])
        return found[number]

    def _boxes(self, patterns: np.ndarray) -> np.ndarray:
        """In each set of safe joint actions, a box that puts the shared agents' freedom first.

        Their masks are cut again by other views. The largest box would rather stop a shared agent
        than bind another, and in one view or the next it would then always be stopped.
        """
        joint, counts = self.graph.joint_actions, self.graph.action_counts
        shared = list(self.fallback)
        unshared = joint.copy()
        unshared[:, shared] = 0
        _, others = np.unique(np.ravel_multi_index(tuple(unshared.T), counts), return_inverse=True)
        alike = (others[:, None] == np.arange(others.max() + 1)).astype(np.int32)

        def largest(within: np.ndarray, anchors: np.ndarray) -> np.ndarray:
            offsets, found, _ = boxes.largest_boxes(np.ascontiguousarray(within), joint, anchors)
            return found[offsets[:-1]]

        freedom = (patterns @ alike)[:, others]
        anchors = np.where(patterns & self._held(shared), freedom, -1).argmax(axis=1)
        narrow = largest(patterns & (others == others[anchors, None]), anchors)
        narrow[:, [agent for agent in range(len(counts)) if agent not in shared]] = True
        wanted = boxes.members(narrow, counts)
        spoilt = ((wanted & ~patterns) @ alike)[:, others] > 0
        return largest(wanted & ~spoilt, anchors)

    def reached(self, goal: Monitor) -> np.ndarray | None:
        """The states that `goal` can be in under the masks, or None if it can reject."""
        under, (letter, tables) = self.reachable, letter_tables(self.graph, [goal])
        letter = letter[self.product.state[under.base_node]]
        watched = unfold(under.rows, under.starts, letter, tables, self.limits)
        if REJECTED in watched.starts or REJECTED in watched.rows.target:
            return None
        return np.unique(watched.memory)

    def why_unrealisable(self, game: Game[Any] | None) -> Counterexample:
        free = replace(self, fallback={})
        if not free.realisable and (found := free.counterexample(game)):
            return found
        names = " and ".join(str(self.graph.agents[agent]) for agent in self.fallback)
        return Counterexample(
            f"The obligations can be kept, but not by the fallback action of {names} alone, "
            "which is all that the other views are sure to allow."
        )

    def view_table(self, keys: np.ndarray, actions: int) -> ViewTable:
        """The nodes that the masks can reach, given each state's key and the width of a mask."""
        product, nodes = self.product, self.reachable.base_node
        number = np.full(len(product), LOST, np.int32)
        number[nodes] = np.arange(len(nodes))
        node, joint = np.nonzero(self.actions[nodes])
        row, edge_start = product.row(nodes[node], joint), product.rows.edge_start
        shape = len(nodes), self.actions.shape[1], int(np.diff(edge_start)[row].max(initial=1))
        if np.prod(shape) > self.limits.max_edges:
            raise LimitError(
                f"A view's shield would list {np.prod(shape):,} steps. "
                "Make the view smaller, or raise --max-edges."
            )
        successors = np.full(shape, LOST, np.int32)
        pair, edge = spans(edge_start, row)
        place = edge - edge_start[row[pair]]
        successors[node[pair], joint[pair], place] = number[product.rows.target[edge]]
        masks = self.masks[nodes]
        return ViewTable(
            keys=keys[product.state[nodes]],
            starts=number[product.starts],
            masks=np.pad(masks, ((0, 0), (0, 0), (0, actions - masks.shape[2]))),
            successors=successors,
        )
