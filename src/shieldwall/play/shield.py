"""What every shield offers to compiled code, and the shield that forbids nothing."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.game import Game
from shieldwall.game.joint_graph import joint_actions


class Shield(eqx.Module):
    """A shield for one environment, as pure functions of an explicit memory.

    An episode calls `start`, then `allowed`, `act` and `advance` at every step. Whoever runs it
    must raise `ShieldError` once `failed` holds: from then on the masks mean nothing.
    """

    game: Game[Any] = eqx.field(static=True)

    @property
    def central(self) -> bool:
        """Whether only `allowed_joint` is safe to choose from, and `allowed` is not."""
        return False

    @property
    def certain(self) -> bool:
        """Whether it promises that the formula is never violated."""
        return False

    @property
    def timed(self) -> bool:
        """Whether its memory runs out with the episode, so that no value lies past the limit."""
        return False

    @property
    def profiles(self) -> tuple[str, ...]:
        """The names of the profiles that `start` chooses among, if there is a choice."""
        return ()

    @abstractmethod
    def start(self, state: Any, profile: Any = 0) -> Any:
        """The memory at the start of an episode."""

    @abstractmethod
    def allowed(self, memory: Any, state: Any) -> Bool[Array, "agents actions"]:
        """Each agent's mask: available actions only, and at least one unless `failed`."""

    @abstractmethod
    def advance(self, memory: Any, executed: Int[Array, " agents"], state: Any) -> Any:
        """The memory after `executed` led to `state`."""

    @abstractmethod
    def failed(self, memory: Any) -> Bool[Array, ""]:
        """Whether the episode has left what the shield knows."""

    def allowed_joint(self, memory: Any, state: Any) -> Bool[Array, " joint_actions"]:
        masks, joint = self.allowed(memory, state), joint_actions(self.game.action_counts)
        return jnp.stack([mask[own] for mask, own in zip(masks, joint.T, strict=True)]).all(0)

    def act(
        self,
        memory: Any,
        state: Any,
        proposed: Int[Array, " agents"],
        policy: Float[Array, "agents actions"] | None,
        key: Array,
    ) -> tuple[Int[Array, " agents"], Any]:
        """The actions to execute, and the memory once committed to them.

        `policy` is the distribution that `proposed` was drawn from, or None for a certain choice.
        Here, a forbidden action gives way to one drawn evenly from the agent's mask.
        """
        masks = self.allowed(memory, state)
        fine = (masks & (jnp.arange(masks.shape[1])[None] == proposed[:, None])).any(-1)
        return jnp.where(fine, proposed, draw_evenly(key, masks)), memory

    def features(self, memory: Any) -> Float[Array, "agents features"]:
        """What the agents observe of the memory, each feature between 0 and 1."""
        return jnp.zeros((len(self.game.agents), 0), jnp.float32)


class Unshielded(Shield):
    """Allows whatever the rules do."""

    def start(self, state: Any, profile: Any = 0) -> tuple[()]:
        return ()

    def allowed(self, memory: Any, state: Any) -> Bool[Array, "agents actions"]:
        return self.game.available(state)

    def advance(self, memory: Any, executed: Int[Array, " agents"], state: Any) -> tuple[()]:
        return ()

    def failed(self, memory: Any) -> Bool[Array, ""]:
        return jnp.zeros((), bool)


def draw_evenly(key: Array, masks: Bool[Array, "... actions"]) -> Int[Array, " ..."]:
    """One true entry of each mask."""
    return jnp.argmax(jnp.where(masks, jax.random.uniform(key, masks.shape), -1.0), axis=-1)
