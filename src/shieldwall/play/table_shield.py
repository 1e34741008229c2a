"""Shields that look their masks up in a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game, flatten
from shieldwall.game.joint_graph import joint_actions
from shieldwall.play.shield import Shield, draw_evenly
from shieldwall.runtime.lookup import Lookup
from shieldwall.runtime.table import MaskTable
from shieldwall.synthesis.explicit.masks import sides


class Memory(NamedTuple):
    profile: Int[Array, ""]
    monitors: Int[Array, " monitors"]
    node: Int[Array, ""]  # -1, for good, once the episode has left the table


class TableShield(Shield):
    """A local, joint or contract shield, or a library of several that `start` chooses among."""

    states: Lookup
    letter: Int[Array, "profiles states"]
    transitions: Int[Array, "profiles monitors monitor_states letters"]
    nodes: Lookup | Int[Array, "profiles states memories"]
    masks: Bool[Array, "nodes agents actions"]
    joint_masks: Bool[Array, "nodes joint_actions"] | None
    sizes: tuple[int, ...] = eqx.field(static=True)  # of the monitors
    names: tuple[str, ...] = eqx.field(static=True)
    observed: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        game: Game[Any],
        tables: Sequence[MaskTable],
        names: Sequence[str] = (),
        *,
        observed: bool = False,
    ) -> "TableShield":
        """With `observed`, each agent sees the profile and the state of its own monitor."""
        states, number = tables[0].states, np.arange(len(tables[0].states))
        if len(tables) > 1:
            every = np.concatenate([table.states for table in tables])
            states, number = np.unique(every, axis=0, return_inverse=True)
        numbers = np.split(number, np.cumsum([len(table.states) for table in tables]))
        shapes = np.array([[each.shape for each in table.transitions] for table in tables])
        sizes = shapes[:, :, 0].max(axis=0).tolist()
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
        nodes: Any
        if letter.size * np.prod(sizes, dtype=float) <= max(2**20, 8 * len(key)):
            dense = np.full((*letter.shape, np.prod(sizes)), -1, np.int32)
            dense[key[:, 0], key[:, 1], key[:, 2:] @ _radix(sizes)] = np.arange(len(key))
            nodes = jnp.asarray(dense)
        else:
            nodes = Lookup.of(key)
        masks, central = np.concatenate([table.masks for table in tables]), tables[0].central
        return cls(
            game,
            Lookup.of(states),
            jnp.asarray(letter),
            jnp.asarray(transitions),
            nodes,
            jnp.asarray(sides(masks, game.action_counts) if central else masks),
            jnp.asarray(masks) if central else None,
            tuple(sizes),
            tuple(names) if len(tables) > 1 else (),
            observed,
        )

    @property
    def central(self) -> bool:
        return self.joint_masks is not None

    @property
    def certain(self) -> bool:
        return True

    @property
    def profiles(self) -> tuple[str, ...]:
        return self.names

    def start(self, state: Any, profile: Any = 0) -> Memory:
        profile = jnp.asarray(profile, jnp.int32)
        known = (profile >= 0) & (profile < len(self.letter))
        before = Memory(profile, jnp.zeros(len(self.sizes), jnp.int32), jnp.where(known, 0, -1))
        return self._enter(before, state)

    def advance(self, memory: Memory, executed: Int[Array, " agents"], state: Any) -> Memory:
        return self._enter(memory, state)

    def _enter(self, memory: Memory, state: Any) -> Memory:
        profile, number = memory.profile, self.states.find(flatten(state))
        letter = self.letter[profile, number]
        monitors = self.transitions[profile, np.arange(len(self.sizes)), memory.monitors, letter]
        if isinstance(self.nodes, Lookup):
            node = self.nodes.find(jnp.concatenate([profile[None], number[None], monitors]))
        else:
            node = self.nodes[profile, number, jnp.sum(monitors * _radix(self.sizes))]
        known = (memory.node >= 0) & (number >= 0) & (monitors >= 0).all()
        return Memory(profile, monitors, jnp.where(known, node, -1))

    def failed(self, memory: Memory) -> Bool[Array, ""]:
        return ~self.allowed(memory, None).any(axis=1).all()

    def allowed(self, memory: Memory, state: Any) -> Bool[Array, "agents actions"]:
        return self.masks[memory.node] & (memory.node >= 0)

    def allowed_joint(self, memory: Memory, state: Any) -> Bool[Array, " joint_actions"]:
        if self.joint_masks is None:
            return super().allowed_joint(memory, state)
        return self.joint_masks[memory.node] & (memory.node >= 0)

    def act(
        self,
        memory: Memory,
        state: Any,
        proposed: Int[Array, " agents"],
        policy: Float[Array, "agents actions"] | None,
        key: Array,
    ) -> tuple[Int[Array, " agents"], Memory]:
        """Under a joint shield, a forbidden joint action is replaced whole."""
        if self.joint_masks is None:
            return super().act(memory, state, proposed, policy, key)
        allowed, joint = self.allowed_joint(memory, state), joint_actions(self.game.action_counts)
        proposed = jnp.where(self.game.finished(state), 0, proposed)
        fine = (allowed & (joint == proposed[None]).all(axis=1)).any()
        return jnp.where(fine, proposed, jnp.asarray(joint)[draw_evenly(key, allowed)]), memory

    def features(self, memory: Memory) -> Float[Array, "agents features"]:
        if not self.observed:
            return super().features(memory)
        agents = len(self.game.agents)
        parts = (
            jax.nn.one_hot(jnp.full(agents, memory.profile), len(self.names)),
            jax.nn.one_hot(jnp.broadcast_to(memory.monitors, agents), max(self.sizes)),
        )
        return jnp.concatenate(parts, axis=1, dtype=jnp.float32)


def _radix(sizes: Sequence[int]) -> np.ndarray:
    return (np.cumprod(sizes) // sizes).astype(np.int32)
