"""All that is asked of XLA beyond JAX's public interface, each with a way to do without it."""

import gc
import inspect
import multiprocessing
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial, wraps
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np

from shieldwall.errors import InputError

SPAWN_INSTEAD = (
    "JAX's threads do not survive a fork, so the worker would hang. Start workers with 'spawn', "
    "as in AsyncVectorEnv(..., context='spawn') or multiprocessing.set_start_method('spawn')."
)
# On a CPU the default generator becomes a loop at every draw, which is slow to compile and to run.
_GENERATOR = "philox4x32"
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags

# Options come and go between versions, so pass these through `tuned`. None affects a GPU.
# For gradient steps, where the time goes. Vectors are as wide as the processor has them.
FOR_LEARNING = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_parallel_codegen_split_count": 1}
# For code with a game in it. XLA's older generator compiles a game's many small operations in half
# the time. The newer one also computes a whole step again for each entry of a stacked output.
# From JAX 0.11 there is no choice.
FOR_PLAYING = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
FOR_RUNNING_ONCE = {**FOR_PLAYING, "xla_backend_optimization_level": 0}


@cache
def _own_device(number: int = 0) -> Any:
    """Number 0 is `cpu()`, and the others are lanes."""
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=number > 0)
        return client.devices()[0]
    except (ImportError, AttributeError, TypeError):
        return jax.devices("cpu")[0]


def cpu() -> Any:
    """A CPU device of our own, which computes in the calling thread.

    Asking JAX for its CPU starts every backend, a GPU's too. That device also hands work to
    another thread, which costs more than a game's step does. The settings that prevent either
    are global, and so they are not ours to change.
    """
    require_unforked()
    return _own_device()


def lane(number: int) -> Any:
    """A device for one of several threads that compute at once, or None for the default one.

    Where XLA keeps to one thread, all that is computed on a device waits for that thread.
    """
    apart = os.environ.get("PJRT_NPROC") == "1" and jax.default_backend() == "cpu"
    return _own_device(1 + number) if apart else None


@contextmanager
def on_cpu() -> Iterator[None]:
    """Arrays and programs that are made inside go to `cpu()`."""
    with jax.default_device(cpu()):
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Matrix products traced inside keep float32's 24 bits. By default a GPU keeps 11."""
    with jax.default_matmul_precision("highest"):
        yield


def constants_compiled_in() -> AbstractContextManager[Any]:
    """Newer versions of JAX make arguments of all but tiny constants, and each slows a call."""
    setting = getattr(sys.modules.get("jax._src.config"), "embedded_constants_max_bytes", None)
    return setting(-1) if callable(setting) else nullcontext()


def forget_copies(among: Iterable[Any] | None = None) -> bool:
    """Has JAX read numpy's arrays anew, and tells whether it had copies of any.

    It copies each array once, in the 32-bit or 64-bit mode of that moment, and uses the copy while
    any trace holds it, even if the array is edited. `jax.clear_caches` does not help, so the cache
    is told that these constants of a trace are gone, or else all.
    """
    if (found := _copy_cache()) is None:
        return False
    evict, kind, every_entry = found
    near = every_entry() if among is None else chain(*map(weakref.getweakrefs, among))
    theirs = (each for each in near if type(each) is weakref.ref and each.__callback__ is evict)
    entries = {id(entry): entry for entry in theirs if type(entry()) is kind}
    for entry in entries.values():
        evict(entry)
    return bool(entries)


@cache
def _copy_cache() -> tuple[Callable[[Any], Any], type, Callable[[], list[Any]]] | None:
    """The callback of its weak references, the type of a copy and a way to list the references,
    if this version has the cache."""
    probes = np.zeros(2, np.int64), np.ones(2, np.int64)
    traced = jax.make_jaxpr(lambda: list(map(jax.numpy.asarray, probes)))()
    shared = [entry.__callback__ for entry in weakref.getweakrefs(probes[0])]
    entries = [
        entry
        for kept in traced.consts
        for entry in weakref.getweakrefs(kept)
        if entry.__callback__ is not None and entry.__callback__ in shared
    ]
    if not entries:
        return None
    evict, kind = entries[0].__callback__, type(entries[0]())
    # Searching the whole heap takes tens of milliseconds, so the cache is asked if it shows them.
    for holder in gc.get_referrers(evict):
        if set(map(id, entries)) <= set(map(id, gc.get_referents(holder))):
            return evict, kind, partial(gc.get_referents, holder)
    return evict, kind, partial(gc.get_referrers, evict)


def generator() -> str:
    """The quickest random generator that this version has. Either takes a key of two words."""
    try:
        jax.eval_shape(lambda: jax.random.key(0, impl=_GENERATOR))
    except ValueError:
        return "threefry2x32"
    return _GENERATOR


def supported(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the compiler's options that this version has. They must only affect speed."""
    return {name: value for name, value in options.items() if _accepts(name, value)}


@cache
def _accepts(name: str, value: Any) -> bool:
    with on_cpu():
        lowered = jax.jit(lambda x: x).lower(np.int32(0))
        try:
            lowered.compile({name: value})
        except jax.errors.JaxRuntimeError:
            return False
    return True


def tuned(
    options: Mapping[str, Any], jit: Callable[..., Any] = jax.jit, **keywords: Any
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator like `jit`, with the `supported` options. It starts no backend on import."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @cache
        def jitted() -> Callable[..., Any]:
            return jit(function, compiler_options=supported(options), **keywords)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            require_unforked()
            return jitted()(*arguments)

        return call

    return decorate


def require_unforked() -> None:
    if forked:
        raise InputError(f"This process was forked from one that had used JAX. {SPAWN_INSTEAD}")


def _started() -> bool:
    """Whether XLA has started its threads, here or before a fork. If JAX cannot say, only ours."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    # Its own function for this takes a lock, which a fork may have left held.
    return bool(_own_device.cache_info().currsize or getattr(bridge, "_backends", None))


def _forked_before_import() -> bool:
    """Linux shows such a fork afterwards: XLA has started, but its threads are gone."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if not (flags & _FORKED_WITHOUT_EXEC and _started()):
            return False
        threads = Path("/proc/self/task").glob("*/comm")
        return not any(b"XLA" in thread.read_bytes() for thread in threads)
    except OSError:
        return False


def _note_fork() -> None:
    global forked
    forked = _started()


forked = _forked_before_import()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_forking_vector_env() -> None:
    """Raises while a forking `AsyncVectorEnv` makes the trial environment before its workers.

    They would refuse too, but Gymnasium turns an error at their start into a broken pipe.
    """
    from gymnasium.vector import AsyncVectorEnv

    frame = inspect.currentframe()
    while frame and frame.f_code is not AsyncVectorEnv.__init__.__code__:
        frame = frame.f_back
    if (
        frame
        and multiprocessing.get_context(frame.f_locals.get("context")).get_start_method() == "fork"
    ):
        raise InputError(f"AsyncVectorEnv is about to fork this process. {SPAWN_INSTEAD}")
