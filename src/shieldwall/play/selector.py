"""Discounted UCB over a library of certified profiles, as pure functions.

An environment asks `choose` for a profile when it resets and keeps it to the episode's end, so one
certificate covers each episode. It then hands the return to `credit`.

The bandit is that of Adalat, Hamel-De le Court and Belardinelli (arXiv 2606.14130), changed for
parallel environments: an episode counts as played from its start. Otherwise a profile would keep
its bonus, and be handed to every environment, while its first episodes are still running.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int


class Rule(NamedTuple):
    """How the selector trades trying profiles against keeping the best.

    Attributes:
        dwell: The episodes in a block. The choice is reconsidered between blocks.
        discount: What is left of the past after each block.
        exploration: The weight of the bonus, next to scores between 0 and 1.
    """

    dwell: int = 10
    discount: float = 0.98
    exploration: float = 0.25


DEFAULT_RULE = Rule()


class Selector(NamedTuple):
    """What the selector knows. Counts are of episodes, and discounted."""

    started: Float[Array, " profiles"]
    finished: Float[Array, " profiles"]
    mean: Float[Array, " profiles"]  # of the finished episodes' returns
    lowest: Float[Array, ""]  # of all returns so far, which scores 0
    highest: Float[Array, ""]  # which scores 1
    current: Int[Array, ""]
    block: Int[Array, ""]  # episodes started since the last decision


def start_selector(profiles: int) -> Selector:
    none, infinity = jnp.zeros(profiles, jnp.float32), jnp.float32(jnp.inf)
    return Selector(none, none, none, infinity, -infinity, jnp.int32(0), jnp.int32(0))


def choose(
    selector: Selector, starting: ArrayLike = 1, rule: Rule = DEFAULT_RULE
) -> tuple[Selector, Int[Array, ""]]:
    """The profile for the `starting` episodes that begin now, which may be none.

    Untried profiles go first, in order. Ties keep the current one.
    """
    starting = jnp.asarray(starting, jnp.int32)
    due = (selector.block >= rule.dwell) & (starting > 0)
    decay = jnp.where(due, rule.discount ** (selector.block / rule.dwell), 1.0)
    selector = selector._replace(
        started=_fade(selector.started, decay), finished=_fade(selector.finished, decay)
    )
    index = _upper_bounds(selector, rule)
    current = jnp.where(
        due & (index[selector.current] < index.max()), index.argmax(), selector.current
    ).astype(jnp.int32)
    return selector._replace(
        started=selector.started + starting * (jnp.arange(len(index)) == current),
        current=current,
        block=jnp.where(due, 0, selector.block) + starting,
    ), current


def credit(
    selector: Selector, profiles: ArrayLike, returns: ArrayLike, ended: ArrayLike = True
) -> Selector:
    """Record the team return of each episode that `ended`, under the profile that it ran with.

    The three arguments are scalars, or vectors with an entry for each environment.
    """
    profiles, returns, ended = jnp.broadcast_arrays(
        *map(jnp.atleast_1d, (profiles, returns, ended))
    )
    returns = returns.astype(jnp.float32)
    own = ended & (profiles == jnp.arange(len(selector.mean))[:, None])
    finished = selector.finished + own.sum(-1)
    surprise = jnp.where(own, returns - selector.mean[:, None], 0.0).sum(-1)
    return selector._replace(
        finished=finished,
        mean=selector.mean + surprise / jnp.maximum(finished, 1.0),
        lowest=jnp.minimum(selector.lowest, jnp.where(ended, returns, jnp.inf).min()),
        highest=jnp.maximum(selector.highest, jnp.where(ended, returns, -jnp.inf).max()),
    )


def best(selector: Selector) -> Int[Array, ""]:
    """The profile with the highest mean return of late; the first, if no episode has ended."""
    return jnp.argmax(jnp.where(selector.finished > 0, selector.mean, -jnp.inf)).astype(jnp.int32)


def _upper_bounds(selector: Selector, rule: Rule) -> Float[Array, " profiles"]:
    spread = selector.highest - selector.lowest
    score = jnp.where(spread > 0, (selector.mean - selector.lowest) / spread, 1.0)
    score = jnp.where(selector.finished > 0, score, 1.0)
    blocks = selector.started / rule.dwell
    bonus = jnp.sqrt(jnp.log(jnp.maximum(blocks.sum(), 1.0) + 1.0) / blocks)
    return jnp.where(blocks > 0, score + rule.exploration * bonus, jnp.inf)


def _fade(counts: Array, decay: Array) -> Array:
    # A count of 0 means "never", so an old one must not underflow to it.
    return jnp.where(counts > 0, jnp.maximum(counts * decay, 1e-20), 0.0)
