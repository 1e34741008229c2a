"""Shields from views: their saved form, and stepping them with numpy alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.errors import ShieldError
from shieldwall.runtime.projection import Projection
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.stepper import Stepper, Vector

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
            known, joint = nodes[..., view] != LOST, 0
            for agent in agents:
                action, count = executed[..., agent], self.action_counts[agent]
                known = known & (action >= 0) & (action < count)
                joint = joint * count + action
            foreseen = xp.asarray(table.successors)[nodes[..., view] * known, joint * known]
            found.append(xp.where(known, _find(table, foreseen, keys[..., view], xp), LOST))
        return xp.stack(found, axis=-1)

    def masks(self, nodes: Any, xp: Any = np) -> Any:
        """bool [..., agents, actions]: for each agent, what all of its views allow."""
        masks = [xp.broadcast_to(own, (*nodes.shape[:-1], len(own))) for own in self._existing]
        for view, (agents, table) in enumerate(zip(self.agents, self.tables, strict=True)):
            box = xp.asarray(table.masks)[nodes[..., view]] & (nodes[..., view, None, None] != LOST)
            for side, agent in enumerate(agents):
                masks[agent] = masks[agent] & box[..., side, :]
        return xp.stack(masks, axis=-2)

    @cached_property
    def _existing(self) -> np.ndarray:
        return np.arange(max(self.action_counts)) < np.array(self.action_counts)[:, None]


def _find(table: ViewTable, candidates: Any, key: Any, xp: Any) -> Any:
    """The node among `candidates` [..., width] whose state has `key`, or `LOST`."""
    fits = xp.asarray(table.keys)[candidates] == key[..., None]
    return xp.where(fits, candidates, LOST).max(axis=-1)


class ViewStepper(Stepper):
    """An agent that is in no view may take any of its actions, legal or not."""

    def __init__(self, saved: SavedShield) -> None:
        self._views = SavedViews.read(saved)
        self.fields = self._views.projection.fields
        self._nodes = np.full(len(self._views.names), LOST, np.int32)

    def start(self, state: Vector) -> None:
        self._enter(self._views.start(self._vector(state)), f"the start state {state}")

    def allowed(self) -> np.ndarray:
        if self._nodes.min() == LOST:
            raise ShieldError("The shield has no masks outside an episode that its views foresee.")
        masks: np.ndarray = self._views.masks(self._nodes)
        if self._ended() is not None:
            # As in a terminal state, action 0 stands for no action at all.
            masks[:] = np.arange(masks.shape[1]) == 0
        elif not masks.any(axis=1).all():
            raise ShieldError("The views leave an agent no action. Run `shieldwall check` on it.")
        return masks

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        if (name := self._ended()) is not None:
            raise ShieldError(
                f"The episode has ended in the view {name!r}, so no action is known to be safe. "
                "If the game goes on from here, that view does not cover it."
            )
        return super().act(proposed, policy, rng)

    def _ended(self) -> str | None:
        """The name of a view that has ended."""
        places = zip(self._views.names, self._views.tables, self._nodes.tolist(), strict=True)
        return next((name for name, table, n in places if n != LOST and not table.playing[n]), None)

    def advance(self, executed: Vector, state: Vector) -> None:
        nodes = self._views.advance(self._nodes, np.array(executed, np.int32), self._vector(state))
        self._enter(nodes, f"the step by the actions {executed} to the state {state}")

    def _vector(self, state: Vector) -> np.ndarray:
        fields = self._views.projection.fields
        if len(state) != fields or not all(-(2**31) <= number < 2**31 for number in state):
            self._nodes[:] = LOST
            raise ShieldError(f"The shield reads states of {fields} 32-bit numbers, not {state}.")
        return np.array(state, np.int32)

    def _enter(self, nodes: np.ndarray, what: str) -> None:
        self._nodes = nodes
        if nodes.min() == LOST:
            raise ShieldError(
                f"The view {self._views.names[nodes.argmin()]!r} did not foresee {what}, so the "
                "guarantee is void. Was the shield built for other rules or parameters?"
            )


def stepper(saved: SavedShield) -> Stepper:
    return ViewStepper(saved)
