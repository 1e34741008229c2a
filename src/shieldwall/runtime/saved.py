"""The saved form of every kind of shield. Running shields are built from it and nothing else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError, ShieldwallError
from shieldwall.files import check_output, read_archive, write_archive

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class SavedShield:
    """A claim, and the arrays that are meant to make it true.

    Every claim has:
        layout: How to read the arrays: "table", "views" or "budget".
        name: "joint", or "shield:profile".
        basis: "proved", "tested" or "statistical".
        task, parameters, agents, action_counts: What it was built for.
        formula: What it keeps.
        best_return: A number, or null.
    """

    claim: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]

    def save(self, path: str | Path) -> None:
        check_output(path, "shield")
        write_archive(path, "shield", FORMAT_VERSION, {"claim": self.claim}, self.arrays)

    @classmethod
    def load(cls, path: str | Path) -> "SavedShield":
        header, arrays = read_archive(path, "shield", FORMAT_VERSION)
        with well_formed():
            claim = header["claim"]
            types = {"layout": str, "name": str, "basis": str, "task": str, "parameters": dict}
            for key, kind in {**types, "agents": list, "action_counts": list}.items():
                if not isinstance(claim[key], kind):
                    raise TypeError(f"its {key} is not a {kind.__name__}")
        return cls(claim, arrays)


@contextmanager
def well_formed() -> Iterator[None]:
    """Reports what goes wrong while a saved shield's parts are picked out as a damaged file."""
    try:
        yield
    except ShieldwallError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The saved shield is damaged: {cause}.") from None
