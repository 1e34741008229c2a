"""The saved form of a shield from views: a projection, and a table for each view."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.runtime.actions import existing_actions
from shieldwall.runtime.projection import Projection
from shieldwall.runtime.saved import SavedShield, well_formed

# The node of a view that has met a step it did not foresee. No step leads out of it.
LOST = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class ViewTable:
    """The shield of one view, as an automaton that lists every step it foresees.

    A node stands for a state of the view and the states of its monitors.

    Attributes:
        keys: int32 [nodes]: the key of each node's state.
        starts: int32 [starts]: the nodes in which an episode may begin.
        masks: bool [nodes, the view's agents, actions]; all false where the view ends.
        successors: int32 [nodes, joint actions of those agents, width], padded with `LOST`.
    """

    keys: np.ndarray
    starts: np.ndarray
    masks: np.ndarray
    successors: np.ndarray

    @cached_property
    def playing(self) -> np.ndarray:
        """bool [nodes]: where the view has not ended."""
        return np.all(np.any(self.masks, axis=2), axis=1)

    @cached_property
    def variants(self) -> np.ndarray:
        """[nodes]: how many earlier nodes have the same key."""
        order = np.argsort(self.keys, kind="stable")
        keys, variants = self.keys[order], np.empty(len(order), np.int32)
        variants[order] = np.arange(len(order)) - np.searchsorted(keys, keys)
        return variants

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "ViewTable":
        """The inverse of `to_arrays`. Every index is checked: JAX would clamp a bad one."""
        table = cls(**{field.name: arrays[prefix + field.name] for field in fields(cls)})
        nodes = len(table.keys)
        for name, axes, low, end in (
            ("keys", 1, 0, 2**31),
            ("starts", 1, 0, nodes),
            ("successors", 3, LOST, nodes),
        ):
            array = getattr(table, name)
            if array.dtype != np.int32 or array.ndim != axes or not array.size:
                raise ValueError(f"its {name} have the wrong type or shape")
            if array.min() < low or array.max() >= end:
                raise ValueError(f"its {name} are out of range")
        if table.masks.dtype != bool or not len(table.masks) == len(table.successors) == nodes:
            raise ValueError("its masks have the wrong type or shape")
        return table


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedViews:
    """All the views of a shield, stepped side by side. Views that are alike share a table.

    The methods take any leading axes, and numpy or, with `xp=jax.numpy`, JAX arrays. `nodes` is
    int32 [..., views], and `states` int32 [..., fields].

    Attributes:
        names: What each view is called.
        agents: The indices of each view's agents in the team.
        tables: Each view's table.
    """

    action_counts: tuple[int, ...]
    projection: Projection
    names: tuple[str, ...]
    agents: tuple[tuple[int, ...], ...]
    tables: tuple[ViewTable, ...]

    @classmethod
    def read(cls, saved: SavedShield) -> "SavedViews":
        with well_formed():
            claim = saved.claim
            listed, counts = claim["views"], tuple(claim["action_counts"])
            distinct = {
                number: ViewTable.from_arrays(saved.arrays, f"view_{number}_")
                for number in {view["table"] for view in listed}
            }
            views = cls(
                action_counts=counts,
                projection=Projection(**claim["projection"]),
                names=tuple(view["name"] for view in listed),
                agents=tuple(tuple(map(claim["agents"].index, v["agents"])) for v in listed),
                tables=tuple(distinct[view["table"]] for view in listed),
            )
            if not listed or len(views.projection.outputs) != len(listed):
                raise ValueError("its projection does not fit its views")
            for agents, table in zip(views.agents, views.tables, strict=True):
                joint = math.prod(counts[agent] for agent in agents)
                shape = (*table.masks.shape[1:], table.successors.shape[1])
                if shape != (len(agents), max(counts), joint):
                    raise ValueError("a view's table does not fit its agents")
        return views

    def start(self, states: Any, xp: Any = np) -> Any:
        keys = self.projection.keys(states, xp)
        found = [
            _find(table, table.starts, keys[..., view], xp)
            for view, table in enumerate(self.tables)
        ]
        return xp.stack(found, axis=-1)

    def advance(self, nodes: Any, executed: Any, states: Any, xp: Any = np) -> Any:
        """The nodes after the actions `executed` [..., agents] led to `states`."""
        keys, found = self.projection.keys(states, xp), []
        for view, (agents, table) in enumerate(zip(self.agents, self.tables, strict=True)):
            known, joint = nodes[..., view] > LOST, 0
            for agent in agents:
                action, count = executed[..., agent], self.action_counts[agent]
                known = known & (action >= 0) & (action < count)
                joint = joint * count + action
            foreseen = xp.asarray(table.successors)[nodes[..., view] * known, joint * known]
            found.append(xp.where(known, _find(table, foreseen, keys[..., view], xp), LOST))
        return xp.stack(found, axis=-1)

    def masks(self, nodes: Any, xp: Any = np) -> Any:
        """bool [..., agents, actions]: for each agent, what all of its views allow."""
        existing = existing_actions(self.action_counts)
        masks = [xp.broadcast_to(own, (*nodes.shape[:-1], len(own))) for own in existing]
        for view, (agents, table) in enumerate(zip(self.agents, self.tables, strict=True)):
            node = nodes[..., view]
            box = xp.asarray(table.masks)[xp.maximum(node, 0)] & (node[..., None, None] > LOST)
            for side, agent in enumerate(agents):
                masks[agent] = masks[agent] & box[..., side, :]
        return xp.stack(masks, axis=-2)


def _find(table: ViewTable, candidates: Any, key: Any, xp: Any) -> Any:
    """The node among `candidates` [..., width] whose state has `key`, or `LOST`."""
    fits = xp.asarray(table.keys)[candidates] == key[..., None]
    return xp.where(fits, candidates, LOST).max(axis=-1)
