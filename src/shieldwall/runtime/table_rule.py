"""The stepping rule of local, joint and contract shields."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from shieldwall.runtime.actions import own_masks
from shieldwall.runtime.arrays import Arrays
from shieldwall.runtime.form import NULL, array_misfit, claim_misfit
from shieldwall.runtime.layout import Layout, Reading
from shieldwall.runtime.lookup import Lookup
from shieldwall.runtime.saved import SavedShield
from shieldwall.runtime.table import MaskTable

# Smaller tables are padded to these sizes, unless that would take more bytes than the last.
_ROWS, _MONITOR_STATES, _LETTERS, _MEMORIES, _PADDED_BYTES = 4095, 8, 64, 8, 2**21


class Memory(NamedTuple):
    profile: Any
    monitors: Any
    node: Any  # -1, for good, once the episode has left the table


@dataclass(frozen=True, eq=False, kw_only=True)
class TableLayout(Layout):
    """One `MaskTable`, or a library of several.

    Attributes:
        letter: int32 [profiles, states].
        transitions: int32 [profiles, monitors, monitor states, letters].
        nodes: Of (profile, state, monitor states); if small, int32 [profiles, states, memories].
        masks: bool [nodes, agents, actions].
        joint_masks: bool [nodes, joint actions], in a joint shield.
        radix: int32 [monitors]: what each monitor's state counts for, among the memories.
    """

    checker = "shieldwall.check.table:check_table"
    strict = True

    states: Lookup
    letter: Any
    transitions: Any
    nodes: Any
    masks: Any
    joint_masks: Any
    radix: Any

    @classmethod
    def read(cls, saved: SavedShield) -> Self:
        return cls.library([saved], observed=False)

    @classmethod
    def misfit(cls, saved: SavedShield) -> str | None:
        claim, joint = saved.claim, saved.claim["name"] == "joint"
        if fault := claim_misfit(claim, {"best_return": (int, float, NULL)}, obligations=not joint):
            return fault
        monitors = [f"transitions_{i}" for i in range(1 if joint else len(claim["agents"]))]
        if saved.arrays["nodes"].shape[1] != 1 + len(monitors):
            raise ValueError("its nodes have the wrong shape")
        if (saved.arrays["masks"].ndim == 2) != joint:
            return f"its masks are not those of a {claim['name'].partition(':')[0]} shield"
        return array_misfit(saved, ["states", "letter", "nodes", "masks", *monitors])

    @classmethod
    def library(cls, shields: Sequence[SavedShield], observed: bool) -> Self:
        tables = [MaskTable.from_arrays(each.arrays) for each in shields]
        names = tuple(each.claim["name"].partition(":")[2] for each in shields)
        profiles = names if len(names) > 1 else ()
        counts, central = tuple(shields[0].claim["action_counts"]), tables[0].central
        masks = np.concatenate([table.masks for table in tables])
        shape = (math.prod(counts),) if central else (len(counts), max(counts))
        if masks.shape[1:] != shape or not masks.any(-1).all():
            raise ValueError("its masks are empty, or do not fit its agents")

        states, number = tables[0].states, np.arange(len(tables[0].states))
        if len(tables) > 1:
            every = np.concatenate([table.states for table in tables])
            states, number = np.unique(every, axis=0, return_inverse=True)
        numbers = np.split(number, np.cumsum([len(table.states) for table in tables]))
        shapes = np.array([[each.shape for each in table.transitions] for table in tables])
        sizes = tuple(shapes[:, :, 0].max(axis=0).tolist())
        letter = np.zeros((len(tables), len(states)), np.int32)
        transitions = np.full((*shapes.shape[:2], *shapes.max(axis=(0, 1))), -1, np.int32)
        keys = []
        for profile, table in enumerate(tables):
            letter[profile, numbers[profile]] = table.letter
            for i, each in enumerate(table.transitions):
                transitions[profile, i, : len(each), : each.shape[1]] = each
            state = numbers[profile][table.nodes[:, 0]]
            keys.append(np.column_stack([np.full_like(state, profile), state, table.nodes[:, 1:]]))
        key = np.concatenate(keys).astype(np.int32)
        radix = (np.cumprod(sizes) // sizes).astype(np.int32)
        nodes: Any
        if letter.size * np.prod(sizes, dtype=float) <= max(2**20, 8 * len(key)):
            nodes = np.full((*letter.shape, np.prod(sizes)), -1, np.int32)
            nodes[key[:, 0], key[:, 1], key[:, 2:] @ radix] = np.arange(len(key))
        else:
            nodes = Lookup.of(key)
        return cls(
            action_counts=counts,
            fields=states.shape[1],
            central=central,
            tabular=True,
            resumes=True,
            profiles=profiles,
            feature_count=(len(profiles) + max(sizes)) * observed,
            states=Lookup.of(states),
            letter=letter,
            transitions=transitions,
            nodes=nodes,
            masks=own_masks(masks, counts) if central else masks,
            joint_masks=masks if central else None,
            radix=radix,
        )

    def padded(self) -> Self:
        if isinstance(self.nodes, Lookup):
            return self

        def grown(array: Any, *least: int, fill: int = 0) -> Any:
            more = [(0, max(size - own, 0)) for size, own in zip(least, array.shape, strict=True)]
            return np.pad(array, more, constant_values=fill)

        joint = self.joint_masks
        row = self.states.rows[0].nbytes + self.masks[0].size + 4 * self.nodes[:, 0].size
        if _ROWS * (row + (joint is not None and joint[0].size)) > _PADDED_BYTES:
            return self
        return replace(
            self,
            states=self.states.padded(_ROWS),
            letter=grown(self.letter, 0, _ROWS),
            transitions=grown(self.transitions, 0, 0, _MONITOR_STATES, _LETTERS, fill=-1),
            nodes=grown(self.nodes, 0, _ROWS, _MEMORIES, fill=-1),
            masks=grown(self.masks, _ROWS, 0, 0),
            joint_masks=None if joint is None else grown(joint, _ROWS, 0),
        )

    def start(self, reading: Reading, profile: Any, xp: Arrays) -> Memory:
        profile = xp.scalars.int32(profile)
        known = (profile >= 0) & (profile < len(self.letter))
        before = Memory(profile, xp.zeros(len(self.radix), np.int32), xp.where(known, 0, -1))
        return self.advance(before, None, reading, xp)

    def advance(self, memory: Memory, executed: Any, reading: Reading, xp: Arrays) -> Memory:
        one, profile = xp.scalars, memory.profile
        number = one.find(self.states, reading.state)
        letter = one.entry(self.letter, (profile, number))
        monitors = self.transitions[profile, np.arange(len(self.radix)), memory.monitors, letter]
        if isinstance(self.nodes, Lookup):
            node = one.find(self.nodes, xp.concatenate([xp.stack([profile, number]), monitors]))
        else:
            code = (xp.maximum(monitors, 0) * self.radix).sum()
            node = one.entry(self.nodes, (profile, number, code))
        known = (memory.node >= 0) & (number >= 0) & (xp.min(monitors) >= 0)
        return Memory(profile, monitors, one.where(known, node, -1))

    def history(self, memory: Memory) -> Hashable:
        return memory.profile, memory.monitors.tobytes()

    def failed(self, memory: Memory, xp: Arrays) -> Any:
        return memory.node < 0

    def allowed(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        return self.masks[memory.node] & (memory.node >= 0)

    def allowed_joint(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        if not self.central:
            return super().allowed_joint(memory, reading, xp)
        return self.joint_masks[memory.node] & (memory.node >= 0)

    def features(self, memory: Memory, xp: Arrays) -> Any:
        """Each agent sees the profile and the state of its own monitor, if anything."""
        if not self.feature_count:
            return super().features(memory, xp)
        agents, states = len(self.action_counts), self.feature_count - len(self.profiles)
        parts = (
            xp.full((agents, 1), memory.profile) == np.arange(len(self.profiles)),
            xp.broadcast_to(memory.monitors, agents)[:, None] == np.arange(states),
        )
        return xp.concatenate(parts, axis=1).astype(np.float32)

    def notes(self, memory: Memory) -> list[str]:
        # A joint shield's only monitor is the global formula's.
        own = [f"monitor {state}" for state in np.asarray(memory.monitors)]
        return super().notes(memory) if self.central else own
