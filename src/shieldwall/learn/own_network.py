"""A team's network made of the user's Equinox module."""

import inspect
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from shieldwall.errors import InputError, users_code
from shieldwall.learn.packed import Packed, pack

_CONTRACT = (
    "network= takes an Equinox module that maps one vector to another, or a class or function "
    "that makes one when called as network(inputs, outputs, key=key)."
)


class OwnNetwork(eqx.Module):
    """As in `network.py`, every array has a leading axis of copies.

    All are kept as float32, so that learners need not tell weights from a module's whole numbers,
    whose gradient is 0.

    Attributes:
        members: The controllers that share a copy and are told apart, by a one-hot input.
    """

    module: Packed
    dtypes: tuple[tuple[str, Any], ...] = eqx.field(static=True)
    members: int = eqx.field(static=True)
    features: int = eqx.field(static=True)

    def __call__(
        self, inputs: Float[Array, "*batch controllers features"]
    ) -> Float[Array, "*batch controllers outputs"]:
        copies, (*batch, rows, features) = len(jax.tree.leaves(self)[0]), inputs.shape
        controllers = max(copies * self.members, rows)
        x = jnp.broadcast_to(inputs, (*batch, controllers, features))
        if self.members > 1:
            names = jnp.eye(controllers, dtype=x.dtype)
            x = jnp.concatenate([x, jnp.broadcast_to(names, (*batch, *names.shape))], -1)
        x = jnp.moveaxis(x, -2, 0)

        def one_copy(arrays: dict[str, Array], x: Array) -> Array:
            typed = {path: arrays[path].astype(dtype) for path, dtype in self.dtypes}
            return jax.vmap(Packed(typed, self.module.form).unpacked())(x).astype(jnp.float32)

        y = jax.vmap(one_copy)(self.module.arrays, x.reshape(copies, -1, x.shape[-1]))
        return jnp.moveaxis(y.reshape(*x.shape[:-1], -1), 0, -2)


def is_ready(network: Any) -> bool:
    """Whether it is a module with its weights, as against something that makes one."""
    return isinstance(network, eqx.Module) and not isinstance(network, eqx.Partial)


def make_own_network(
    origin: Any, key: Array, controllers: int, shared: bool, features: int, outputs: int
) -> OwnNetwork:
    """Copies of `origin.network`, each with its own random weights unless that is ready made."""
    copies, members = (1, controllers) if shared else (controllers, 1)
    inputs, dtypes = features + members * (members > 1), dict[str, Any]()

    def one_copy(key: Array) -> Packed:
        packed = pack(_module(origin.network, key, inputs, outputs), (origin, inputs, outputs))
        if not any(map(eqx.is_inexact_array, packed.arrays.values())):
            raise InputError(f"The network has no weights to train. {_CONTRACT}")
        dtypes.update((path, jnp.result_type(array)) for path, array in packed.arrays.items())
        return jax.tree.map(lambda array: jnp.asarray(array, jnp.float32), packed)

    module = jax.vmap(one_copy)(jax.random.split(key, copies))
    return OwnNetwork(module, tuple(dtypes.items()), members, features)


def _module(network: Any, key: Array, inputs: int, outputs: int) -> Any:
    module = network
    if not is_ready(network):
        try:
            inspect.signature(network).bind(inputs, outputs, key=key)
        except (TypeError, ValueError) as error:
            raise InputError(f"{_CONTRACT} This one does not fit: {error}.") from None
        with users_code(f"Making the network for {inputs} inputs and {outputs} outputs"):
            module = network(inputs, outputs, key=key)
    if not (isinstance(module, eqx.Module) and callable(module)):
        raise InputError(f"The network is a {type(module).__name__}. {_CONTRACT}")
    with users_code(f"Calling the network on a vector of {inputs} numbers, for {outputs} outputs,"):
        found = jax.eval_shape(lambda: module(jnp.zeros(inputs, jnp.float32)))
    if getattr(found, "shape", None) != (outputs,):
        given = f"the shape {found.shape}" if hasattr(found, "shape") else type(found).__name__
        raise InputError(
            f"For a vector of {inputs} numbers, the network gives {given}. It must give one array "
            f"of the shape ({outputs},): a score for each action, or a critic's single value."
        )
    return module
