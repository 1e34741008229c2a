"""Compiling small programs that Python calls once a step, where latency is all that counts."""

import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from shieldwall import xla

# XLA implements these outside the generated code, so they cannot be part of a single kernel.
_OUTSIDE_KERNELS = re.compile(
    r"= (sort|top_k|scatter|dot_general|conv_general|fft|ffi_call|\w*callback|debug_|rng_)"
)


def resident(table: Any) -> Array:
    """A copy of `table` that `low_latency` programs take without a transfer."""
    return jax.device_put(np.asarray(table), xla.cpu())


def low_latency(function: Callable[..., Array]) -> Callable[..., Array]:
    """Like `jax.jit` on the CPU, but as one kernel where possible, not dozens to be scheduled.

    Between calls, only the length of the first argument may change.
    """
    inner = jax.jit(function)
    programs: dict[int, tuple[Callable[..., Array], bool]] = {}

    def call(*arguments: Any) -> Array:
        size = len(arguments[0])
        if size not in programs:
            with xla.on_cpu(), xla.constants_compiled_in():
                programs[size] = _compile(inner, arguments)
        program, whole = programs[size]
        if not whole:  # one kernel needs no other thread, so it still runs after a fork
            xla.require_unforked()
        return program(*arguments)

    return call


def _compile(inner: Any, arguments: tuple[Any, ...]) -> tuple[Callable[..., Array], bool]:
    """The program, and whether it is one kernel."""

    def compiled(function: Callable[..., Array]) -> Callable[..., Array]:
        here = jax.device_put(np.int32(0), xla.cpu()).sharding
        return jax.jit(function, out_shardings=here).lower(*arguments).compile()

    if not _OUTSIDE_KERNELS.search(str(inner.trace(*arguments).jaxpr)):
        try:
            return compiled(lambda *given: _as_one_kernel(inner(*given))), True
        except (ImportError, TypeError, jax.errors.JaxRuntimeError):
            pass  # the marks are no public interface, and only save time
    return compiled(inner), False


def _as_one_kernel(result: Array) -> Array:
    """The marks that XLA itself gives to the small loops that it compiles whole."""
    from jax.experimental.xla_metadata import set_xla_metadata

    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")
