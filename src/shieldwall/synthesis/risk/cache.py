"""Solved bundles on disk, under a digest of everything that they depend on."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.files import cache_folder, read_archive, write_archive

# Raise it whenever the same inputs would give other risks, or the arrays change their meaning.
SHIELD_SEMANTICS_VERSION = 2


def cache_key(facts: Any, arrays: Iterable[np.ndarray | None]) -> str:
    """A digest of JSON-able `facts`, of `arrays` and of `SHIELD_SEMANTICS_VERSION`."""
    digest = hashlib.sha256(json.dumps([SHIELD_SEMANTICS_VERSION, facts]).encode())
    for array in arrays:
        digest.update(repr(None if array is None else (array.dtype.str, array.shape)).encode())
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def cached(key: str, build: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The arrays stored under `key`, or else those from `build`, which are then stored.

    An entry appears whole or not at all, so processes need no lock: at worst both build it. The
    archive's checksums expose one that was damaged later.
    """
    try:
        path = cache_folder("bundles") / f"{key}.npz"
    except OSError:
        return build()  # a read-only home costs only time
    with suppress(InputError):
        header, arrays = read_archive(path, "bundle", SHIELD_SEMANTICS_VERSION)
        stamp = header["version"], header.get("key"), header.get("arrays")
        if stamp == (SHIELD_SEMANTICS_VERSION, key, sorted(arrays)):
            return arrays
    arrays = build()
    with suppress(InputError):
        header = {"key": key, "arrays": sorted(arrays)}
        write_archive(path, "bundle", SHIELD_SEMANTICS_VERSION, header, arrays, compress=False)
    return arrays
