"""The selector over a library of profiles, for one environment in a Python loop."""

from collections.abc import Sequence

import jax
import numpy as np

from shieldwall.errors import unknown
from shieldwall.play.selector import Selector, best, choose, credit, start_selector
from shieldwall.xla import on_cpu

_choose, _credit = jax.jit(choose), jax.jit(credit)


class Library:
    """Picks a profile for each episode, and credits it with that episode's team return.

    Attributes:
        current: The index of the running episode's profile.
    """

    @on_cpu()
    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.current = tuple(names), 0
        # As numpy arrays, which a copy can take along without starting a backend.
        self._selector: Selector = jax.device_get(start_selector(len(names)))
        self._return = 0.0

    @on_cpu()
    def begin(self, wanted: str | int | None) -> int:
        """Start an episode, under the profile of that name or index if one is `wanted`."""
        if wanted is None:
            self._selector, chosen = jax.device_get(_choose(self._selector))
            self.current = int(chosen)
        elif wanted in self.names:
            self.current = self.names.index(wanted)
        elif isinstance(wanted, int | np.integer) and 0 <= wanted < len(self.names):
            self.current = int(wanted)
        else:
            raise unknown("profile", wanted, self.names)
        self._return = 0.0
        return self.current

    def earn(self, rewards: Sequence[float], ended: bool) -> None:
        self._return += sum(rewards) / len(rewards)
        if ended:
            with on_cpu():
                self._selector = jax.device_get(_credit(self._selector, self.current, self._return))

    @on_cpu()
    def best(self) -> str:
        return self.names[int(best(self._selector))]
