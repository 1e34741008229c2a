"""Weights and checkpoints on disk: the arrays of a pytree, each under its path."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.folder import FORMAT_VERSION
from shieldwall.files import read_archive, write_archive

Tree = TypeVar("Tree")
# Files keep the names that these fields had in the first release.
_STORED = {".runner": ".arena", ".learner_state": ".knowledge", ".percept": ".sight"}


def write_tree(path: Path, tree: object, mark: str | None = None) -> None:
    leaves = jax.tree.leaves_with_path(tree)
    arrays = {_stored_name(key): np.asarray(leaf) for key, leaf in leaves}
    write_archive(path, path.stem, FORMAT_VERSION, {"mark": mark}, arrays, compress=False)


def read_tree(
    path: Path, like: Tree, mark: str | None = None, optional: Sequence[str] = ()
) -> Tree:
    """Every array must have the path, shape and type that it has in `like`, which fills gaps."""
    header, arrays = read_archive(path, path.stem, FORMAT_VERSION)
    if header.get("mark") != mark:
        raise InputError(f"{str(path)!r} belongs to another run.")

    def fill(key: jax.tree_util.KeyPath, leaf: np.ndarray) -> np.ndarray:
        name = _stored_name(key)
        found = arrays.get(name, leaf if name in optional else None)
        if found is None or (found.shape, found.dtype) != (leaf.shape, leaf.dtype):
            held = "missing" if found is None else f"{found.dtype}{list(found.shape)}"
            raise InputError(
                f"{str(path)!r} does not fit this task and learner: {name} is {held}, "
                f"and should be {leaf.dtype}{list(leaf.shape)}."
            )
        return found

    return jax.tree.map_with_path(fill, like)


def _stored_name(path: jax.tree_util.KeyPath) -> str:
    return "".join(_STORED.get(str(key), str(key)) for key in path)
