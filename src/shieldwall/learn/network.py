"""Multilayer perceptrons for a whole team at once.

Every parameter has a leading axis of copies: one for each controller, or a single one if they share
parameters. The first layer has a bias for each controller, which is the same as showing a shared
network a one-hot identity. A network that was made for one controller serves any number alike.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from shieldwall.learn.own_network import OwnNetwork


class Layer(NamedTuple):
    weight: Float[Array, "copies inputs outputs"]
    bias: Float[Array, "copies members outputs"]  # members is 1 after the first layer


Network = tuple[Layer, ...] | OwnNetwork

_SMALL_BATCH = 64


def make_network(
    key: Array, controllers: int, shared: bool, sizes: Sequence[int], head_gain: float
) -> tuple[Layer, ...]:
    """Random layers from `sizes[0]` inputs to `sizes[-1]` outputs, the last scaled by the gain."""
    copies = 1 if shared else controllers
    shapes = [(copies, *pair) for pair in itertools.pairwise(sizes)]
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    # One draw for all layers, since each takes long to compile.
    draws = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32, -1.0, 1.0), ends[:-1])
    layers = []
    for depth, (shape, draw) in enumerate(zip(shapes, draws, strict=True)):
        gain = head_gain if depth == len(shapes) - 1 else 1.0
        bias = jnp.zeros((copies, 1 if depth else controllers // copies, shape[2]), jnp.float32)
        layers.append(Layer(draw.reshape(shape) * gain * math.sqrt(3 / max(shape[1], 1)), bias))
    return tuple(layers)


@jax.custom_jvp
def tanh(x: Array) -> Array:
    """Lambert's continued fraction, right to 1e-4. It is plain arithmetic, which XLA inlines."""
    x = jnp.clip(x, -4.97, 4.97)
    s = x * x
    return x * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)))


tanh.defjvps(lambda tangent, y, x: tangent * (1 - y * y))


def normalised_relu(x: Array, units: int) -> Array:
    """Layer normalisation along the axis `units`, then ReLU.

    It keeps Q-learning stable without a target network.
    """
    centred = x - x.mean(units, keepdims=True)
    return jax.nn.relu(centred * jax.lax.rsqrt((centred**2).mean(units, keepdims=True) + 1e-5))


def forward(
    network: Network,
    inputs: Float[Array, "*batch controllers features"],
    activation: Callable[[Array, int], Array] = lambda x, units: tanh(x),
) -> Float[Array, "*batch controllers outputs"]:
    """Each controller's outputs. `inputs` may have a single row, which all of them read."""
    if isinstance(network, OwnNetwork):
        return network(inputs)
    copies, members, _ = network[0].bias.shape
    *batch, rows, features = inputs.shape
    members = max(members, rows // copies)
    size, controllers = math.prod(batch), copies * members
    # With the batch as the last axis, both passes get the CPU's fastest matrix kernels. Those take
    # long to start, so a small batch, as in acting, has its units last.
    if members * size <= _SMALL_BATCH:
        order, units, product = (1, 2, 0, 3), 2, "cio,cbi->cbo"
    else:
        order, units, product = (1, 3, 2, 0), 1, "cio,cib->cob"
    # One transposition each way: with two, a gradient step takes a sixth longer.
    x = jnp.broadcast_to(inputs, (*batch, controllers, features))
    x = x.reshape(size, copies, members, features).transpose(order)
    x = jax.lax.collapse(x, order.index(2), order.index(0) + 1)
    for depth, (weight, bias) in enumerate(network):
        x = jnp.einsum(product, weight, activation(x, units) if depth else x)
        x += (bias if bias.shape[1] == 1 else jnp.repeat(bias, size, axis=1)).swapaxes(units, 2)
    shape = size, copies, members, x.shape[units]
    x = x.reshape([shape[axis] for axis in order]).transpose([*map(order.index, range(4))])
    return x.reshape(*batch, controllers, x.shape[-1])
