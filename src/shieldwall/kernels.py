"""Loops over arrays, compiled by numba once that pays, and kept on disk if there is a place.

Compiling a kernel takes a second or two, and importing numba half a second. A small game is solved
long before that by the same source, run as plain Python.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from time import perf_counter, thread_time
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.files import replacing
from shieldwall.timing import compiling

# The CPU seconds that a tiered kernel may spend as Python in one process: if it would have to be
# compiled, and if it is on disk but numba is still to be imported.
PATIENCE, PATIENCE_IF_KEPT = 0.6, 0.02
# Once one kernel was worth compiling the game is not small, and the others have so many in all. A
# single certificate fits, and a process that goes on soon runs at full speed.
PATIENCE_OF_THE_REST = 1.25
# Even then, one that has used less than this share of its own is not worth compiling.
_LEAST_SHARE = 0.1
# A call with more array entries is never begun as Python.
MOST_INTERPRETED = 2**22


def kernel(*, tiered: bool = False, **options: Any) -> Callable[[Any], "Kernel"]:
    """As `numba.njit(cache=True, **options)`, but a damaged or unwritable cache costs only time.

    A `tiered` kernel starts as Python, where its arrays are memoryviews: it may only index them,
    and make more with `np.empty`, `np.zeros` and `np.full`. Both tiers must give the same bits. If
    its work can outgrow its arguments, it must call `checkpoint` as it goes.
    """
    return lambda function: Kernel(function, tiered, options)


class Kernel:
    """numba compiles it for whichever widths of integer it is given, whatever it declares."""

    _spent_by_the_rest = 0.0

    def __init__(self, function: Any, tiered: bool, options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        # numba reads these two names when one kernel inlines another.
        self.py_func, self.targetoptions = function, options
        self.tiered = self._interpreting = tiered
        self._spent = 0.0

    def __call__(self, *arguments: Any) -> Any:
        if self._interpreting:
            left = self._seconds_left()
            if left > 0 and sum(array.size for array in _arrays(arguments)) <= MOST_INTERPRETED:
                began = thread_time()
                with suppress(_TooSlowError):
                    result = self.interpreted(*arguments, seconds=left)
                    self._spent += (spent := thread_time() - began)
                    Kernel._spent_by_the_rest += spent * _numba_is_loaded()
                    return result
            self._interpreting = False
        return self.compiled(*arguments)

    def _seconds_left(self) -> float:
        if self._kept:
            return 0.0 if _numba_is_loaded() else PATIENCE_IF_KEPT - self._spent
        shared = PATIENCE_OF_THE_REST - Kernel._spent_by_the_rest
        return min(PATIENCE - self._spent, max(shared, _LEAST_SHARE * PATIENCE - self._spent))

    @cached_property
    def _kept(self) -> bool:
        """A guess, since to know would take numba. A wrong one costs only time."""
        source, chosen = Path(self.py_func.__code__.co_filename), os.environ.get("NUMBA_CACHE_DIR")
        root, folder = (Path(chosen), "*") if chosen else (source.parent, "__pycache__")
        with suppress(OSError):
            entries = root.glob(f"{folder}/{source.stem}.{self.py_func.__name__}-*.nbc")
            return any(entry.stat().st_mtime >= source.stat().st_mtime for entry in entries)
        return False

    def interpreted(self, *arguments: Any, seconds: float = np.inf) -> Any:
        """Past `seconds`, a `checkpoint` raises `_TooSlowError` and the arrays are restored."""
        code, scope = self.py_func.__code__, dict(self.py_func.__globals__)
        for name, other in scope.items():
            if isinstance(other, Kernel):
                scope[name] = FunctionType(other.py_func.__code__, scope)
        scope |= {"np": _NUMPY, "checkpoint": _alarm(seconds)}
        at_stake = _arrays(arguments) if "checkpoint" in code.co_names and seconds < np.inf else ()
        copies = [(array, array.copy()) for array in at_stake if array.flags.writeable]
        try:
            with np.errstate(over="ignore"):  # hashes wrap around
                result = FunctionType(code, scope)(*_each(_as_python, arguments))
        except _TooSlowError:
            for array, copy in copies:
                array[...] = copy
            raise
        return _each(_as_numpy, result)

    @cached_property
    def compiled(self) -> Any:
        with compiling():
            numba = _numba()
        compiled = numba.njit(no_cfunc_wrapper=True, **self.targetoptions)(self.py_func)
        if not numba.config.DISABLE_JIT:
            compiled.compile = compiling()(compiled.compile)  # which also loads from the cache
        with suppress(RuntimeError):  # numba found no folder that it may write to
            kept = numba.core.caching.FunctionCache(self.py_func)
            kept._cache_file = _SealedFiles(kept, numba.__version__)
            compiled._cache = kept
        return compiled

    @property
    def _numba_type_(self) -> Any:
        return self.compiled._numba_type_


@kernel(inline="always")
def checkpoint() -> None:
    """Where a kernel that is too slow as Python gives up, to begin again compiled."""


class _TooSlowError(Exception):
    pass


def _alarm(seconds: float) -> Callable[[], None]:
    deadline, soonest = thread_time() + seconds, perf_counter() + seconds

    def check() -> None:
        nonlocal soonest
        if perf_counter() >= soonest:  # the cheaper clock, and never the slower
            if (left := deadline - thread_time()) <= 0:
                raise _TooSlowError
            soonest = perf_counter() + left

    return check


# A memoryview is several times quicker to index than an array. It also gives Python's numbers,
# which are as wide as numba makes them, whereas numpy's would overflow or round at their own width.
_NUMPY = SimpleNamespace(**vars(np))
_NUMPY.empty = lambda *given: np.empty(*given).data
_NUMPY.zeros = lambda *given: np.zeros(*given).data
_NUMPY.full = lambda *given: np.full(*given).data


def _as_python(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype != object:
        # A memoryview cannot index a type that spells out its byte order, even the machine's own.
        return (value.view(value.dtype.type) if value.dtype.isnative else value).data
    return value.item() if isinstance(value, np.generic) else value


def _as_numpy(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, memoryview) else _as_python(value)


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple):
        return convert(value)
    return getattr(type(value), "_make", tuple)(_each(convert, part) for part in value)


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    for part in value if isinstance(value, tuple) else ():
        yield from _arrays(part)


def _numba_is_loaded() -> bool:
    return bool(_numba.cache_info().currsize)


@cache
def _numba() -> Any:
    import numba
    import numba.core.caching

    return numba


class _SealedFiles:
    """One file with a checksum for each signature. numba's own have none, and are run unchecked."""

    def __init__(self, cache: Any, version: str) -> None:
        self.stem = Path(cache.cache_path) / cache._impl.filename_base
        self.stamp = version, cache._impl.locator.get_source_stamp()

    def _path(self, key: tuple[Any, ...]) -> Path:
        # The key's last part digests the code. Left out, new code takes the place of old.
        return Path(f"{self.stem}.{hashlib.sha256(repr(key[:-1]).encode()).hexdigest()[:16]}.nbc")

    def _seal(self, content: bytes) -> bytes:
        return hashlib.sha256(repr(self.stamp).encode() + content).digest()

    def load(self, key: tuple[Any, ...]) -> Any:
        with suppress(OSError, ImportError, AttributeError):
            stored = self._path(key).read_bytes()
            if stored[:32] == self._seal(stored[32:]):
                found, code = pickle.loads(stored[32:])
                return code if found == key else None
        return None

    def save(self, key: tuple[Any, ...], code: Any) -> None:
        from numba.core.serialize import dumps

        content = dumps((key, code))
        with suppress(InputError), replacing(self._path(key)) as file:
            file.write(self._seal(content) + content)
