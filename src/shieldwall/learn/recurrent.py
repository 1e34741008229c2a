"""A memory of the episode so far: a gated recurrent unit for each controller.

The unit is the network "memory". Every other network reads its state after their own inputs, and
every loss trains it. So a learner is recurrent once its percepts pass through `recalled`, and
through `replayed` inside its loss. Both leave a percept without a memory as it is.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from shieldwall.learn.controllers import Memory, Percept
from shieldwall.learn.descent import Networks, flattened
from shieldwall.learn.network import Layer, forward, make_network, tanh

# Units begin by keeping from 50% to 98% at each step, so that some span a long wait from the start.
_LARGEST_BIAS = 4.0


def make_unit(
    key: Array, controllers: int, shared: bool, features: int, width: int
) -> tuple[Layer, Layer]:
    """Maps to the reset gate, the keep gate and the candidate: of the input, and of the state."""
    (of_input,), (of_state,) = (
        make_network(key, controllers, shared, (inputs, 3 * width), 1.0)
        for key, inputs in zip(jax.random.split(key), (features, width), strict=True)
    )
    keeping = jnp.linspace(0, _LARGEST_BIAS, width).astype(jnp.float32)
    bias = of_state.bias[:, :1].at[..., width : 2 * width].set(keeping)
    return of_input, Layer(of_state.weight, bias)


def recalled(networks: Networks, percept: Percept) -> Percept:
    """What the networks read, once the memory has taken in this scaled percept."""
    if percept.memory is None:
        return percept
    of_input, of_state = networks["memory"]
    signals = forward((of_input,), percept.observations)
    return _with_memory(percept, _advance(of_state, percept.memory, signals))


def replayed(networks: Networks, percept: Percept, length: int) -> Percept:
    """`recalled` for flattened sequences of `length` steps, with gradients back to their start."""
    if percept.memory is None:
        return percept
    of_input, of_state = networks["memory"]
    memory, signals = jax.tree.map(
        lambda leaf: leaf.reshape(length, -1, *leaf.shape[1:]),
        (percept.memory, forward((of_input,), percept.observations)),
    )

    def step(held: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
        held = _advance(of_state, Memory(held, given[0]), given[1])
        return held, held

    _, states = jax.lax.scan(step, memory.held[0], (memory.stale, signals))
    return _with_memory(percept, flattened(states))


def continued(percept: Percept, after: Percept) -> Percept:
    """`after`, with the memory that `replayed` found for the step before, not a stored one."""
    if percept.memory is None or after.memory is None:
        return after
    held = jax.lax.stop_gradient(percept.memory.held)
    return after._replace(memory=after.memory._replace(held=held))


def _advance(of_state: Layer, memory: Memory, signals: Array) -> Float[Array, "*batch width"]:
    held = jnp.where(memory.stale, 0.0, memory.held)
    given, own = jnp.split(signals, 3, -1), jnp.split(forward((of_state,), held), 3, -1)
    reset, keep = (0.5 + 0.5 * tanh(0.5 * (given[gate] + own[gate])) for gate in (0, 1))
    return keep * held + (1.0 - keep) * tanh(given[2] + reset * own[2])


def _with_memory(percept: Percept, held: Array) -> Percept:
    def joined(inputs: Array) -> Array:
        rows = jnp.broadcast_to(inputs, (*held.shape[:-1], inputs.shape[-1]))
        return jnp.concatenate([rows, held], -1)

    seen, state = jax.tree.map(joined, (percept.observations, percept.critic_inputs))
    return Percept(
        seen, percept.masks, state, Memory(held, jnp.zeros_like(held[..., :1, :1], bool))
    )
