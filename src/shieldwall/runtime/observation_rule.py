"""The stepping rule of shields from own observations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from shieldwall.errors import InputError
from shieldwall.runtime.arrays import Arrays
from shieldwall.runtime.form import NULL, claim_misfit
from shieldwall.runtime.layout import Layout, Reading
from shieldwall.runtime.observations import ENDED, LOST, Memory, SavedObservations
from shieldwall.runtime.saved import SavedShield


@dataclass(frozen=True, eq=False, kw_only=True)
class ObservationLayout(Layout):
    """A table for each agent, which reads that agent's input alone.

    Attributes:
        shown: The length of the one-hot code in which agents observe their memory state, or 0.
    """

    checker = "shieldwall.check.observations:check_observations"
    strict = True

    parts: SavedObservations
    shown: int = 0

    @classmethod
    def read(cls, saved: SavedShield) -> Self:
        parts = SavedObservations.read(saved)
        return cls(
            action_counts=tuple(table.masks.shape[1] for table in parts.tables),
            widths=tuple(range(least, parts.width + 1) for least in parts.shortest),
            needs_legal=any(table.reads_legal for table in parts.tables),
            parts=parts,
        )

    @classmethod
    def library(cls, shields: Sequence[SavedShield], observed: bool) -> Self:
        if len(shields) > 1:
            raise InputError(
                "Agents that share nothing cannot agree on a profile for each episode. "
                "With --sees own, give one --profile or none."
            )
        layout = cls.read(shields[0])
        return replace(layout, shown=max(table.memory_states for table in layout.parts.tables))

    @classmethod
    def misfit(cls, saved: SavedShield) -> str | None:
        claim, agents = saved.claim, list(map(str, saved.claim["agents"]))
        kind, colon, _ = claim["name"].partition(":")
        if kind != "own":
            return f"its name, {claim['name']!r}, is that of no shield of its layout"
        # `read` compares these with the tables, and refuses further arrays.
        described = ("sees", "observation_size", "shortest", "features", "reads_legal")
        form: dict[str, Any] = {key: type(claim[key]) for key in (*described, "memory_states")}
        form["best_return"] = (int, float, NULL)
        if colon:
            form["obligations"] = dict.fromkeys(agents, str)
        return claim_misfit(claim, form)

    @classmethod
    def part(cls, saved: SavedShield, agent: int) -> SavedShield:
        name = saved.claim["agents"][agent]
        own = SavedObservations.read(saved).only([name])
        claim = {**saved.claim, **own.claim(), "best_return": None}
        if "obligations" in claim:
            claim["obligations"] = {str(name): list(claim["obligations"].values())[agent]}
        return SavedShield(claim, own.to_arrays())

    def start(self, reading: Reading, profile: Any, xp: Arrays) -> Memory:
        return self._entered(partial(self.parts.start, xp=xp.module), reading, xp)

    def advance(self, memory: Memory, executed: Any, reading: Reading, xp: Arrays) -> Memory:
        enter = partial(self.parts.advance, memory, executed, xp=xp.module)
        return self._entered(enter, reading, xp)

    def _entered(self, enter: Any, reading: Reading, xp: Arrays) -> Memory:
        """The tables know an episode's end as a state in which only action 0 is legal."""
        seen, legal = reading.observations, reading.available
        idle = np.broadcast_to(np.arange(legal.shape[1]) == 0, legal.shape)
        if reading.terminal is not None:
            return enter(seen, xp.where(reading.terminal, idle, legal))
        memory = enter(seen, legal)
        if (stuck := self.parts.failed(memory)).any():
            # A caller may report any legal actions at an end. They get no mask, but no error yet.
            end = enter(seen, idle)
            for i in np.flatnonzero(stuck & (end.row != LOST)):
                over = (self.parts.tables[i].masks[end.row[i]].nonzero()[0] == 0).all()
                memory.row[i] = ENDED if over else memory.row[i]
        return memory

    def allowed(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        return memory.mask

    def failed(self, memory: Memory, xp: Arrays) -> Any:
        return (self.parts.failed(memory, xp.module) & (memory.row != ENDED)).any()

    def ended(self, memory: Memory) -> str | None:
        if (memory.row == ENDED).any():
            return "No action is both allowed and legal, as only at the end of an episode."
        return None

    def failure(self, before: Any, after: Memory) -> str:
        agent = int(np.argmax(self.parts.failed(after) & (after.row != ENDED)))
        who = self.parts.agents[agent]
        if after.row[agent] == LOST:
            return (
                f"The shield did not foresee that {who} sees this here, so the guarantee is void."
            )
        return f"No action that the shield allows {who} is legal, so the guarantee is void."

    def features(self, memory: Memory, xp: Arrays) -> Any:
        if not self.shown:
            return super().features(memory, xp)
        return (self._states(memory, xp)[:, None] == np.arange(self.shown)[None]).astype(np.float32)

    def notes(self, memory: Memory) -> list[str]:
        pairs = zip(self.parts.tables, self._states(memory, np), strict=True)
        return [f"memory {state}" * (table.memory_states > 1) for table, state in pairs]

    def _states(self, memory: Memory, xp: Any) -> Any:
        states = [
            table.keys[xp.maximum(memory.row[i], 0), 0] for i, table in enumerate(self.parts.tables)
        ]
        return xp.where(memory.row >= 0, xp.stack([s.astype(np.int32) for s in states]), -1)
