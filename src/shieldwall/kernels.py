"""Compiled kernels, whose machine code is kept on disk wherever there is a place for it."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from shieldwall.errors import InputError
from shieldwall.files import replacing

# numba compiles a kernel for whichever widths of integer it is given, whatever its signature says.
Kernel = Callable[..., Any]


def kernel(**options: Any) -> Callable[[Kernel], Kernel]:
    """As `numba.njit(cache=True, **options)`, but a damaged or unwritable cache costs only time."""

    def decorate(function: Kernel) -> Kernel:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # numba found no folder that it may write to
            cache = FunctionCache(function)
            cache._cache_file = _SealedFiles(cache)
            compiled._cache = cache
        return compiled

    return decorate


class _SealedFiles:
    """One file with a checksum for each signature. numba's own have none, and are run unchecked."""

    def __init__(self, cache: Any) -> None:
        self.stem = Path(cache.cache_path) / cache._impl.filename_base
        self.stamp = numba.__version__, cache._impl.locator.get_source_stamp()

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
        content = dumps((key, code))
        with suppress(InputError), replacing(self._path(key)) as file:
            file.write(self._seal(content) + content)
