"""A user's pytree as plain arrays, which compiled code carries and run folders store."""

from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array

from shieldwall.errors import InputError


@dataclass(frozen=True)
class Form:
    """All of a pytree but its arrays.

    Each trace of the same code may make new functions, which would never compare equal. So two
    forms are equal if they come from one `origin`.
    """

    origin: Any
    structure: Any = field(compare=False)
    others: dict[str, Any] = field(compare=False)  # by path, in order; None for an array


class Packed(eqx.Module):
    """Arrays by their paths in the pytree. Its other leaves, such as functions, never change."""

    arrays: dict[str, Array]
    form: Form = eqx.field(static=True)

    def unpacked(self) -> Any:
        leaves = (self.arrays.get(path, other) for path, other in self.form.others.items())
        return jax.tree.unflatten(self.form.structure, leaves)


def pack(tree: Any, origin: Any) -> Packed:
    found, structure = jax.tree.flatten_with_path(tree)
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in found}
    arrays = {path: leaf for path, leaf in leaves.items() if eqx.is_array(leaf)}
    for path, array in arrays.items():
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            raise InputError(
                f"The random key at {path or 'the root'} cannot be kept among weights. Draw what "
                "you need from it at once."
            )
    others = {path: None if path in arrays else leaf for path, leaf in leaves.items()}
    return Packed(arrays, Form(origin, structure, others))
