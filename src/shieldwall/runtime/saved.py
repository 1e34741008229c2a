"""The saved form of every kind of shield. Running shields are built from it and nothing else."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError, ShieldwallError
from shieldwall.files import check_output, read_archive, write_archive

FORMAT_VERSION = 2
_FIRST_LAYOUTS = ("table", "views", "budget")
_LATER_ARRAYS = re.compile(r"budget_\d+_level_\w+|invariant_\w+")


@dataclass(frozen=True, eq=False)
class SavedShield:
    """A claim, and the arrays that are meant to make it true.

    Every claim has:
        layout: How to read the arrays: one of `LAYOUTS`.
        name: "joint", or "shield:profile".
        basis: "proved", "tested" or "statistical".
        task, parameters, agents, action_counts: What it was built for.
        formula: What it keeps.
        best_return: A number, or null.

    One that holds under the strict ending also has `at_end`, which is "strict".
    """

    claim: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]

    @property
    def version(self) -> int:
        """The earliest format that can hold it, so that it opens wherever it is understood."""
        first = self.claim.get("layout") in _FIRST_LAYOUTS and "at_end" not in self.claim
        return 1 if first and not any(map(_LATER_ARRAYS.fullmatch, self.arrays)) else 2

    @property
    def ending(self) -> str:
        return "strict" if self.claim.get("at_end") == "strict" else "excuse"

    def under(self, ending: str) -> "SavedShield":
        """The same masks, claiming to hold under the strict ending too if that is asked for."""
        strict = SavedShield({**self.claim, "at_end": "strict"}, self.arrays)
        return strict if ending == "strict" else self

    def save(self, path: str | Path) -> None:
        check_output(path, "shield")
        write_archive(path, "shield", self.version, {"claim": self.claim}, self.arrays)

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
def well_formed(kind: str = "shield") -> Iterator[None]:
    """Reports what goes wrong while a saved shield's parts are picked out as a damaged file."""
    try:
        yield
    except ShieldwallError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The saved {kind} is damaged: {cause}.") from None
