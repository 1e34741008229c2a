"""Local, joint and contract shields on any joint graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.trace import Counterexample, counterexample
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.table import MaskTable
from shieldwall.solve.boxes import members
from shieldwall.solve.product import REJECTED, Unfolding, unfold
from shieldwall.solve.returns import best_values
from shieldwall.synthesis.explicit.goal import GoalRegion
from shieldwall.synthesis.explicit.masks import boxes_in, local_mask, sides
from shieldwall.synthesis.explicit.product import Path, Product, build_product, letter_tables
from shieldwall.synthesis.explicit.region import Region


def falls_short(value: float | None, goal: float | None) -> bool:
    """Whether both returns are known, and `value` is lower by more than float32's noise."""
    return value is not None and goal is not None and value < goal - 1e-6 * (1 + abs(goal))


@dataclass(frozen=True, eq=False)
class Synthesis:
    """One shield on one graph. Each result is worked out when it is first asked for.

    Attributes:
        kind: "none", "local", "joint" or "contract".
        obligations: One monitor for each agent; the formula's alone for "joint"; none for "none".
        formula: Must never reject on what the masks allow. It does not shape them.
        keep_best: Whether each box must hold a best safe joint action.
        hopeful: Whether to solve as if frontier states were winning. A shield that lets one be
            reached is refused all the same.
        success: If the masks are to keep it within reach, from a graph to bool [its states].
    """

    graph: JointGraph
    kind: str
    obligations: Sequence[Monitor]
    formula: Monitor
    keep_best: bool = False
    hopeful: bool = False
    limits: Limits = DEFAULT_LIMITS
    success: Callable[[JointGraph], np.ndarray] | None = None

    @cached_property
    def product(self) -> Product:
        return build_product(self.graph, self.obligations, self.limits)

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        """One for each agent under local shields, and otherwise one for the team."""
        if self.kind != "local":
            return (Region(self.product, hopeful=self.hopeful or self.kind == "none"),)
        return tuple(
            Region(build_product(self.graph, [own], self.limits), agent, self.hopeful)
            for agent, own in enumerate(self.obligations)
        )

    @cached_property
    def frontier(self) -> np.ndarray:
        """The frontier states that can be reached with the obligations kept so far."""
        products = [region.product for region in self.regions]
        return np.unique(np.concatenate([each.state[each.frontier] for each in products]))

    @property
    def realisable(self) -> bool:
        """Whether the obligations can be kept from every start, and the goal if it is to be."""
        if any(len(region.losing_starts) for region in self.regions):
            return False
        return self.goal is None or bool(self.goal.winning[self.product.starts].all())

    @cached_property
    def goal(self) -> GoalRegion | None:
        if self.success is None:
            return None
        product, safe = self.product, self.regions[0].safe
        if self.kind == "local":
            safe = members(self._local_masks(), self.graph.action_counts)
        won = np.where(product.frontier, self.hopeful, self.success(self.graph)[product.state])
        return GoalRegion(product, safe, won)

    @cached_property
    def _masks(self) -> tuple[np.ndarray, bool]:
        if self.kind in ("none", "joint"):
            return sides(self.actions, self.graph.action_counts), True
        if self.goal is not None:
            return self.goal.boxes(keep_best=self.keep_best)
        if self.kind == "contract":
            return boxes_in(self.product, self.regions[0].safe, keep_best=self.keep_best)
        return self._local_masks(), True

    def _local_masks(self) -> np.ndarray:
        own = [local_mask(region)[self.own_nodes(region)] for region in self.regions]
        return np.stack(own, axis=1)

    def own_nodes(self, region: Region) -> np.ndarray:
        """For each node of `product`, the node of a local region that it projects to."""
        size = np.int64(len(region.product.tables[0]))
        known = region.product.state * size + region.product.memory[:, 0]
        order = np.argsort(known)
        wanted = self.product.state * size + self.product.memory[:, region.agent]
        return order[np.searchsorted(known, wanted, sorter=order)]

    @property
    def masks(self) -> np.ndarray:
        """bool [nodes, agents, actions]; empty at terminal nodes, and outside the region."""
        return self._masks[0]

    @property
    def boxes_are_largest(self) -> bool:
        return self._masks[1]

    @cached_property
    def actions(self) -> np.ndarray:
        """bool [nodes, joint actions]: all that the shield lets the team do."""
        if self.kind in ("none", "joint"):
            return (self.goal or self.regions[0]).safe
        return members(self.masks, self.graph.action_counts)

    def _under_masks(self, monitors: Sequence[Monitor]) -> Unfolding:
        product, taken = self.product, self.product.rows_taken(self.actions)
        letter, tables = letter_tables(self.graph, monitors)
        letter = letter[product.state]
        return unfold(product.rows, product.starts, letter, tables, self.limits, taken)

    @cached_property
    def watched(self) -> Unfolding:
        """All that the masks let happen, with the global monitor looking on."""
        return self._under_masks([self.formula])

    @cached_property
    def _violated(self) -> bool:
        return REJECTED in self.watched.starts or REJECTED in self.watched.rows.target

    @cached_property
    def reachable(self) -> Unfolding:
        """All that the masks let happen."""
        same = self.formula.states == 1 and not self._violated
        return self.watched if same else self._under_masks([])

    @cached_property
    def _strays(self) -> np.ndarray:
        """The watched nodes where an episode could not go on under the shield."""
        stuck = np.diff(self.watched.rows.row_start) == 0
        return np.flatnonzero(stuck & ~self.product.terminal[self.watched.base_node])

    @property
    def certified(self) -> bool:
        return self.realisable and not self._violated and not len(self._strays)

    @cached_property
    def best_return(self) -> float | None:
        """None if there are no masks or no rewards, or if it depends on the frontier."""
        if not self.realisable or self.graph.max_steps is None:
            return None
        reachable = self.reachable
        payoffs = self.product.payoffs(self.product.base_row[reachable.base_row])
        if payoffs is None or self.product.frontier[reachable.base_node].any():
            return None
        every = np.ones(len(reachable.base_row), bool)
        values = best_values(reachable.rows, payoffs, every, self.graph.max_steps)
        return float(values[reachable.starts, 0] @ self.graph.start_weights)

    @property
    def mask_sizes(self) -> int:
        """Summed over agents and non-terminal winning nodes, each agent's own if local."""
        if self.kind == "local" and self.goal is None:
            return sum(int(local_mask(region).sum()) for region in self.regions)
        return int(self.masks.sum())

    @property
    def permissiveness(self) -> float:
        """The mean share of available actions that are allowed, over agents and winning nodes."""
        live = np.all(np.any(self.masks, axis=2), axis=1)
        if not live.any():
            return 1.0
        offered = sides(self.product.available[live], self.graph.action_counts)
        return float((self.masks[live].sum(axis=2) / offered.sum(axis=2)).mean())

    def table(self) -> MaskTable:
        """The certified shield, on the nodes that it can reach: the check covers no others."""
        assert self.certified
        product, nodes = self.product, self.reachable.base_node
        states, state = np.unique(product.state[nodes], return_inverse=True)
        masks = (self.actions if self.kind == "joint" else self.masks)[nodes]
        masks[product.terminal[nodes], ..., 0] = True
        return MaskTable(
            states=self.graph.states[states],
            letter=product.letter[states],
            transitions=product.tables,
            nodes=np.column_stack([state, product.memory[nodes]]).astype(np.int32),
            masks=masks,
        )

    def failure(self) -> tuple[str, Path, list[Monitor]]:
        """Why it is not certified: the cause, a shortest path, and the monitors concerned."""
        for region in self.regions:
            if len(region.losing_starts):
                return self._unrealisable(region)
        if self.goal is not None and not self.realisable:
            return (*self.goal.failure(), [])
        goal = REJECTED if self._violated else int(self._strays[0])
        path = self.product.path(self.watched, goal, self.actions)
        if not self._violated:
            return f"A state that was never explored is reached at step {len(path) - 1}.", path, []
        cause = f"the formula {self.formula.formula} can be violated at step {len(path) - 1}."
        if self.kind == "none":
            return f"Without a shield, {cause}", path, [self.formula]
        if len(self.frontier):
            known = "As far as the game was explored, the obligations do not rule this out"
            return f"{known}: {cause}", path, [self.formula]
        return f"The obligations are too weak: with all of them kept, {cause}", path, [self.formula]

    def _unrealisable(self, region: Region) -> tuple[str, Path, list[Monitor]]:
        path, rejecting = region.forced_violation()
        broken = [region.product.monitors[i] for i in rejecting]
        when = f"by step {len(path) - 1}" if len(path) > 1 else "in a start state"
        if not broken:
            return f"A state that was never explored can be forced {when}.", path, []
        if self.kind == "joint":
            cause = f"No joint play keeps the formula {broken[0].formula}"
        elif region.agent is not None:
            cause = f"{self.graph.agents[region.agent]} cannot keep {broken[0].formula} on its own"
        else:
            owner = self.graph.agents[rejecting[0]]
            cause = f"The team cannot keep all obligations; here {owner} breaks {broken[0].formula}"
        return f"{cause}: against the best defence, a violation can come {when}.", path, broken

    def counterexample(self, game: Game[Any] | None = None) -> Counterexample | None:
        """None if certified. `game` draws the states."""
        if self.certified:
            return None
        cause, path, monitors = self.failure()
        labels = [label for monitor in monitors for label in monitor.labels]
        return counterexample(cause, game, self.graph, path, labels)
