"""Timing the work alone, without the compilation that happens in the middle of it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_compile_seconds = 0.0


@contextmanager
def compiling() -> Iterator[None]:
    """Marks preparation, such as compiling or an import, which running stopwatches leave out."""
    global _compile_seconds
    before, began = _compile_seconds, time.perf_counter()
    try:
        yield
    finally:
        _compile_seconds = before + time.perf_counter() - began


def now() -> float:
    """Seconds on a clock that stops for compilation, so a first run solves as much as a second."""
    return time.perf_counter() - _compile_seconds


@contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Yields a function that, after the block, gives its seconds without compilation."""
    began, seconds = now(), 0.0
    yield lambda: seconds
    seconds = now() - began
