"""Shields from each agent's own observations: their saved form, and the rule that steps them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shieldwall.runtime.actions import place_of
from shieldwall.runtime.lookup import bucket_of
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.table import require_integers

# The row of an agent that has met what its table does not foresee. No step leads out of it.
LOST = -1
# The row of one that sees the end of an episode, with legal actions that its table lacks.
ENDED = -2
_STORED = ("features", "edges", "keys", "masks", "updates")


def levels_of(numbers: Any, edges: np.ndarray, xp: Any = np) -> Any:
    """The conversion: for each number as float32, the interval that holds it, or -1.

    Interval `k` runs from `edges[2 * k]` up to, and without, `edges[2 * k + 1]`. Only comparisons
    are used, so numpy and JAX agree to the bit.
    """
    quickest = "compare_all" if len(edges) <= 32 else "scan_unrolled"
    method = {} if xp is np else {"method": quickest}
    passed = xp.searchsorted(edges, xp.asarray(numbers, np.float32), side="right", **method)
    return xp.where(passed % 2 == 1, passed // 2, -1)


class Memory(NamedTuple):
    """What the agents keep from one step to the next."""

    row: Any  # int32 [..., agents], each in its own table, or `LOST`
    mask: Any  # bool [..., agents, actions]; all false for an agent that has failed


@dataclass(frozen=True, eq=False, kw_only=True)
class AgentTable:
    """One agent's part: a row for each memory state and observation that it can meet.

    The memory state is 0 at the start of an episode.

    Attributes:
        features: Integers [read], rising: the places in the observation that are read.
        edges: float32 [2 * levels], for `levels_of`.
        keys: Integers [rows, 1 + read], distinct: the memory state, then each feature's level.
            If the legal actions tell more than the features do, each adds a column of 0 and 1.
        masks: bool [rows, the agent's actions].
        updates: Integers [rows, the agent's actions]: the memory state after each action.
        buckets: int32 [buckets, width]: rows by hash, for `find`. They are not stored.
    """

    features: np.ndarray
    edges: np.ndarray
    keys: np.ndarray
    masks: np.ndarray
    updates: np.ndarray
    buckets: Any = None

    @property
    def reads_legal(self) -> bool:
        return self.keys.shape[1] > 1 + len(self.features)

    @property
    def memory_states(self) -> int:
        return int(self.keys[:, 0].max()) + 1

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: getattr(self, name) for name in _STORED}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], prefix: str, actions: int, width: int
    ) -> "AgentTable":
        """The inverse of `to_arrays`. Every index is checked: JAX would clamp a bad one."""
        table = cls(**{name: arrays[prefix + name] for name in _STORED})
        features, edges, keys = table.features, table.edges, table.keys
        require_integers(keys, "keys", (None, None), 0, 2**31)
        rows, read = len(keys), len(features)
        if features.shape != (0,) or features.dtype.kind != "i":
            require_integers(features, "features", (None,), 0, width)
            require_integers(keys[:, 1 : 1 + read], "levels", (rows, read), 0, len(edges) // 2)
        if edges.dtype != np.float32 or edges.ndim != 1 or len(edges) % 2:
            raise ValueError("its levels have the wrong type or shape")
        if not (edges[1:] >= edges[:-1]).all() or (features[1:] <= features[:-1]).any():
            raise ValueError("its features or levels are out of order")
        if table.reads_legal:
            require_integers(keys[:, 1 + read :], "legal actions", (rows, actions), 0, 2)
        require_integers(table.updates, "updates", (rows, actions), 0, table.memory_states)
        if table.masks.dtype != bool or table.masks.shape != (rows, actions):
            raise ValueError("its masks have the wrong type or shape")
        if len(np.unique(np.ascontiguousarray(keys).view(f"V{keys[0].nbytes}"))) < rows:
            raise ValueError("it lists an observation twice")
        return replace(table, buckets=_buckets(keys))

    def find(self, state: Any, observation: Any, legal: Any, xp: Any = np) -> Any:
        """The row for a memory state [...] and what is seen in it, or `LOST`."""
        parts = [state[..., None], levels_of(observation[..., self.features], self.edges, xp)]
        if self.reads_legal:
            parts.append(legal[..., : self.masks.shape[1]])
        key = xp.concatenate([part.astype(np.int32) for part in parts], axis=-1)
        near = xp.asarray(self.buckets)[bucket_of(key, len(self.buckets))]
        equal = (xp.asarray(self.keys)[near].astype(np.int32) == key[..., None, :]).all(axis=-1)
        return xp.where(equal, near, LOST).max(axis=-1)


def _buckets(keys: np.ndarray) -> np.ndarray:
    """Row 0 pads them, and equality decides."""
    count = 2 << len(keys).bit_length()
    bucket = bucket_of(keys, count)
    sizes, order = np.bincount(bucket, minlength=count), np.argsort(bucket)
    place = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[bucket[order]]
    buckets = np.zeros((count, sizes.max()), np.int32)
    buckets[bucket[order], place] = order
    return buckets


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedObservations:
    """The parts of some or all agents, stepped side by side. None reads another's input.

    The methods take any leading axes, and numpy or, with `xp=jax.numpy`, JAX arrays:
    `observations` [..., agents, features], `executed` [..., agents], and `legal`, which is bool
    [..., agents, actions] as `Game.available` gives it, or None where no part reads it.

    An agent whose only legal action is 0, as one that has finished, gets that action whatever it
    sees. If its observation was unknown, it fails as soon as it has a choice again.

    Attributes:
        agents: The names of those whose parts these are.
        tables: Their parts.
        width: The length of an observation.
        shortest: For each agent, from where on its observation is only zeros that pad it.
    """

    agents: tuple[str, ...]
    tables: tuple[AgentTable, ...]
    width: int
    shortest: tuple[int, ...]

    @classmethod
    def read(cls, saved: SavedShield) -> "SavedObservations":
        with well_formed():
            claim = saved.claim
            agents, width = tuple(claim["agents"]), claim["observation_size"]
            if type(width) is not int or not agents or len(set(agents)) < len(agents):
                raise ValueError("its agents or the size of their observations make no sense")
            tables = tuple(
                AgentTable.from_arrays(saved.arrays, f"agent_{i}/", count, width)
                for i, (_, count) in enumerate(zip(agents, claim["action_counts"], strict=True))
            )
            shortest = tuple(claim["shortest"])
            for table, least in zip(tables, shortest, strict=True):
                if type(least) is not int or not table.features.max(initial=-1) < least <= width:
                    raise ValueError("the size of its observations does not fit its features")
            shield = cls(agents=agents, tables=tables, width=width, shortest=shortest)
            for name in saved.arrays.keys() - shield.to_arrays().keys():
                raise ValueError(f"it holds the array {name!r}, which does not belong")
            for key, value in shield.claim().items():
                if claim[key] != value:
                    raise ValueError(f"what it claims under {key!r} is not what its tables hold")
        return shield

    def claim(self) -> dict[str, Any]:
        """The keys of a claim that describe these parts."""
        parts = list(zip(map(str, self.agents), self.tables, strict=True))  # as JSON has them
        return {
            "layout": "observations",
            "sees": "own",
            "agents": list(self.agents),
            "action_counts": [table.masks.shape[1] for table in self.tables],
            "observation_size": self.width,
            "shortest": list(self.shortest),
            "features": {agent: table.features.tolist() for agent, table in parts},
            "reads_legal": {agent: table.reads_legal for agent, table in parts},
            "memory_states": {agent: table.memory_states for agent, table in parts},
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = (table.to_arrays(f"agent_{i}/") for i, table in enumerate(self.tables))
        return {name: array for part in parts for name, array in part.items()}

    def only(self, agents: Sequence[str]) -> "SavedObservations":
        """The parts of these agents, in this order, with nothing of the others."""
        places = [place_of(agent, self.agents) for agent in agents]
        return replace(
            self,
            agents=tuple(self.agents[place] for place in places),
            tables=tuple(self.tables[place] for place in places),
            shortest=tuple(self.shortest[place] for place in places),
        )

    def start(self, observations: Any, legal: Any = None, xp: Any = np) -> Memory:
        observations = xp.asarray(observations)
        states = xp.zeros(observations.shape[:-1], np.int32)
        return self._enter(states, states == 0, observations, legal, xp)

    def advance(
        self, memory: Memory, executed: Any, observations: Any, legal: Any = None, xp: Any = np
    ) -> Memory:
        """The memory after `executed` led to `observations`. A masked action is a failure."""
        executed, actions = xp.asarray(executed), memory.mask.shape[-1]
        every = np.arange(actions).reshape((1,) * executed.ndim + (-1,))
        obeyed = (memory.mask & (executed[..., None] == every)).any(axis=-1)
        states = []
        for i, table in enumerate(self.tables):
            row, fine = memory.row[..., i], obeyed[..., i]
            state = xp.asarray(table.updates)[
                xp.maximum(row, 0), xp.where(fine, executed[..., i], 0)
            ]
            states.append(xp.where(fine & (row >= 0), state.astype(np.int32), LOST))
        return self._enter(xp.stack(states, axis=-1), obeyed, xp.asarray(observations), legal, xp)

    def failed(self, memory: Memory, xp: Any = np) -> Any:
        """bool [..., agents]: who has met an unknown observation or taken a masked action."""
        return ~xp.any(memory.mask, axis=-1)

    def _enter(self, states: Any, obeyed: Any, observations: Any, legal: Any, xp: Any) -> Memory:
        actions = max(table.masks.shape[1] for table in self.tables)
        legal = None if legal is None else xp.asarray(legal, bool)
        rows, masks = [], []
        for i, table in enumerate(self.tables):
            own = None if legal is None else legal[..., i, :]
            row = table.find(states[..., i], observations[..., i, :], own, xp)
            mask = xp.asarray(table.masks)[row] & (row != LOST)[..., None]
            if spare := actions - table.masks.shape[1]:
                mask = xp.concatenate([mask, xp.zeros((*row.shape, spare), bool)], axis=-1)
            if own is not None:
                idle = own[..., :1] & ~own[..., 1 : table.masks.shape[1]].any(-1, keepdims=True)
                first = (np.arange(actions) == 0).reshape((1,) * (own.ndim - 1) + (-1,))
                mask = xp.where(idle, first & obeyed[..., i, None], mask & own[..., :actions])
            rows.append(row)
            masks.append(mask)
        return Memory(xp.stack(rows, axis=-1), xp.stack(masks, axis=-2))
