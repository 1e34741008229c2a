"""Certified action masks for safe multi-agent reinforcement learning.

Only the names in `__all__` are public. They load on first use, so importing this is quick.
"""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

# The names are listed once, in the stub that editors and type checkers read.
_STUB = Path(__file__).with_suffix(".pyi").read_text()
_HOME = {name: module for module, name in re.findall(r"from (\S+) import \(?\s*(\w+) as", _STUB)}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOME[name]), name)


def __dir__() -> list[str]:
    return __all__
