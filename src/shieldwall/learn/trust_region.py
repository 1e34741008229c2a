"""The step of constrained policy optimisation, on plain vectors.

It maximises g·x subject to excess + b·x <= 0 and x·Hx / 2 <= max_kl, where g and b are the
gradients of reward and cost, and H is the Fisher matrix.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from shieldwall.xla import full_precision

Vector = Float[Array, " parameters"]

_TINY = 1e-12


@full_precision()
def conjugate_gradient(times: Callable[[Vector], Vector], right: Vector, iterations: int) -> Vector:
    """An approximate x with times(x) = right, for a positive definite matrix."""

    def improve(_: int, carry: tuple[Vector, Vector, Vector]) -> tuple[Vector, Vector, Vector]:
        x, residual, direction = carry
        image, size = times(direction), residual @ residual
        length = _ratio(size, direction @ image)
        residual -= length * image
        onward = residual + _ratio(residual @ residual, size) * direction
        return x + length * direction, residual, onward

    return jax.lax.fori_loop(0, iterations, improve, (jnp.zeros_like(right), right, right))[0]


@full_precision()
def constrained_step(
    g: Vector, b: Vector, natural_g: Vector, natural_b: Vector, excess: ArrayLike, max_kl: ArrayLike
) -> tuple[Vector, Bool[Array, ""]]:
    """The best step, and whether it is a recovery step.

    `natural_g` and `natural_b` are g and b times the inverse of H. If no step within the trust
    region meets the constraint, the recovery step lowers the cost as far as the region allows.
    """
    q, r, s = g @ natural_g, b @ natural_g, b @ natural_b
    radius = 2.0 * jnp.asarray(max_kl)
    free = jnp.sqrt(_ratio(radius, q)) * natural_g
    recovery = -jnp.sqrt(_ratio(radius, s)) * natural_b

    # On the constraint's plane: go to its nearest point, then along it to the region's edge.
    room = radius - _ratio(jnp.square(excess), s)
    along = natural_g - _ratio(r, s) * natural_b
    # The floor is for a reward gradient parallel to the cost's, where `along` is rounding noise.
    length = jnp.maximum(q - _ratio(r**2, s), 1e-4 * q)
    bound = -_ratio(excess, s) * natural_b + jnp.sqrt(_ratio(jnp.maximum(room, 0), length)) * along

    # Where no step changes the cost, there is nothing to recover with.
    slack = (b @ free + excess <= 0) | (s <= _TINY)
    recovering = ~slack & (room < 0)
    return jnp.where(slack, free, jnp.where(recovering, recovery, bound)), recovering


def _ratio(above: ArrayLike, below: Array) -> Array:
    return jnp.where(below > _TINY, above / jnp.maximum(below, _TINY), 0.0)
