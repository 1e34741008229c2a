"""Gradient descent on a team's networks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from shieldwall.learn.network import Network
from shieldwall.learn.settings import Settings

Networks = dict[str, Any]  # each a `Network`, but for the weights of an outside learner

_ADAM = optax.scale_by_adam(eps=1e-5)


class LearnerState(NamedTuple):
    """All that a learner carries from one update to the next."""

    networks: Networks
    multiplier: Float[Array, ""]  # the price of a violation; 0 except in Lagrangian learners
    optimiser: Any
    memory: Any = ()


class Losses(NamedTuple):
    """What a learner reports about one update. NaN stands for a figure that it does not have."""

    policy_loss: ArrayLike = math.nan
    value_loss: ArrayLike = math.nan
    kl: ArrayLike = math.nan


def untrained(networks: Networks, memory: Any = ()) -> LearnerState:
    return LearnerState(networks, jnp.float32(0), _ADAM.init(networks), memory)


def descend(
    loss: Callable[[Networks, Any], tuple[Array, Losses]],
    state: LearnerState,
    draw: Callable[[Array], Any],
    draws: Array,
    settings: Settings,
    progress: Float[Array, ""],
) -> tuple[LearnerState, Losses]:
    """One Adam step on `loss` for each row of `draws`, which `draw` turns into a minibatch.

    The figures that `loss` gives beside its value are averaged over the steps.
    """
    rate = settings.learning_rate * (1.0 - progress * (1.0 - settings.final_rate_share))

    def step(carry: tuple[Networks, Any], chosen: Array) -> tuple[tuple[Networks, Any], Losses]:
        networks, optimiser = carry
        gradients, losses = jax.grad(loss, has_aux=True)(networks, draw(chosen))
        clipped = {
            name: _clip(part, settings.max_gradient_norm) for name, part in gradients.items()
        }
        moves, optimiser = _ADAM.update(clipped, optimiser)
        networks = jax.tree.map(lambda old, move: old - rate * move, networks, moves)
        return (networks, optimiser), losses

    (networks, optimiser), losses = jax.lax.scan(step, (state.networks, state.optimiser), draws)
    return state._replace(networks=networks, optimiser=optimiser), jax.tree.map(jnp.mean, losses)


def deal(data: Any, hands: int) -> Callable[[Array], Any]:
    """Deal a flattened rollout like cards. The result gives the minibatch of a number.

    Each minibatch spans the whole rollout, in environments of its own where the numbers allow.
    They are as independent as shuffled ones, and are laid out for the networks just once.
    """
    dealt = jax.tree.map(
        lambda leaf: jnp.moveaxis(leaf.reshape(-1, hands, *leaf.shape[1:]), 0, -1), data
    )
    return lambda hand: jax.tree.map(
        lambda leaf: jnp.moveaxis(jax.lax.dynamic_index_in_dim(leaf, hand, 0, False), -1, 0), dealt
    )


def in_epochs(data: Any, settings: Settings) -> tuple[Callable[[Array], Any], Array]:
    """`draw` and `draws` for minibatches that cover a flattened rollout once in each epoch."""
    hands = settings.minibatches
    return deal(data, hands), jnp.arange(settings.epochs * hands, dtype=jnp.uint32) % hands


def flattened(steps: Any) -> Any:
    """Arrays of shape [time, envs, ...] as [time x envs, ...]."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), steps)


def average(values: Float[Array, "batch ..."], counted: Bool[Array, "batch ..."]) -> Array:
    """The mean over the batch of the entries that count, or 0 if none does."""
    return jnp.where(counted, values, 0.0).sum(0) / jnp.maximum(counted.sum(0), 1)


def _clip(gradient: Network, limit: float) -> Network:
    # Each copy by itself: one agent's large gradient must not slow another's learning.
    squares = sum((leaf**2).sum(range(1, leaf.ndim)) for leaf in jax.tree.leaves(gradient))
    factor = limit / jnp.maximum(jnp.sqrt(squares), limit)
    return jax.tree.map(lambda leaf: leaf * jnp.expand_dims(factor, range(1, leaf.ndim)), gradient)
