"""The stepping rule of a shield from views."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from shieldwall.runtime.arrays import Arrays
from shieldwall.runtime.form import AGENTS, array_misfit, claim_misfit
from shieldwall.runtime.invariant import INVARIANT, Invariant
from shieldwall.runtime.layout import Layout, Reading
from shieldwall.runtime.netlist import Netlist
from shieldwall.runtime.resumption import Resumption
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.view_tables import LOST, SavedViews, ViewTable

# Every view's node once they have left an agent no action, or outside a proved shield's invariant.
_STUCK, _OUTSIDE = -2, -3
_CLAIM = {
    "views": [{"name": str, "agents": AGENTS, "table": int}],
    "order": [str],
    "ending": [str],
    "projection": dict,
}


def with_invariant(saved: SavedShield, invariant: Invariant) -> SavedShield:
    """The shield, once it is proved."""
    arrays = {**saved.arrays, **invariant.to_arrays()}
    return replace(saved, claim={**saved.claim, "basis": "proved"}, arrays=arrays)


def invariant_of(saved: SavedShield) -> Invariant | None:
    """A shield has one just if it claims to be proved."""
    if saved.claim["basis"] != "proved" or INVARIANT + "low" not in saved.arrays:
        return None
    with well_formed():
        return Invariant.from_arrays(saved.arrays)


@dataclass(frozen=True, eq=False, kw_only=True)
class ViewLayout(Layout):
    """Its memory is each view's node. It fails on any step that some view did not foresee.

    An agent that is in no view may take any action that is available.
    """

    checker = "shieldwall.check.views:check_views"
    strict = True

    views: SavedViews
    resumption: Resumption | None = None

    @classmethod
    def read(cls, saved: SavedShield) -> Self:
        views, invariant = SavedViews.read(saved), invariant_of(saved)
        with well_formed():
            if invariant and len(invariant.low) < views.projection.fields + len(views.tables):
                raise ValueError("its invariant does not fit its views")
            resumption = None if invariant is None else Resumption.of(invariant, views.tables)
        return cls(
            action_counts=views.action_counts,
            fields=views.projection.fields,
            views=views,
            resumes=resumption is not None,
            resumption=resumption,
        )

    @classmethod
    def misfit(cls, saved: SavedShield) -> str | None:
        if fault := claim_misfit(saved.claim, _CLAIM, obligations=True):
            return fault
        views, parts = saved.claim["views"], fields(ViewTable)
        names = [f"view_{view['table']}_{part.name}" for view in views for part in parts]
        if saved.claim["basis"] == "proved":
            names += [INVARIANT + name for name in ("low", "high", *Netlist._fields)]
        return array_misfit(saved, names, named=False)

    def start(self, reading: Reading, profile: Any, xp: Arrays) -> Any:
        nodes = self.views.start(xp.asarray(reading.state, np.int32), xp)
        return self._playable(nodes, reading, xp)

    def resume(self, reading: Reading, profile: Any, xp: Arrays) -> Any:
        if self.resumption is None:
            return self.start(reading, profile, xp)
        state = xp.asarray(reading.state, np.int32)
        nodes, variants = self.resumption.nodes(self.views.projection.keys(state, xp), xp)
        inside = self.resumption.holds(state, variants, xp) & (nodes != LOST).all()
        return self._playable(xp.where(inside, nodes, _OUTSIDE), reading, xp)

    def advance(self, memory: Any, executed: Any, reading: Reading, xp: Arrays) -> Any:
        nodes = self.views.advance(memory, executed, xp.asarray(reading.state, np.int32), xp)
        return self._playable(nodes, reading, xp)

    def _playable(self, nodes: Any, reading: Reading, xp: Arrays) -> Any:
        """Fail at once if an agent is left without an action, as when a view ends too early."""
        playable = self.allowed(nodes, reading, xp).any(axis=1).all()
        return xp.where(playable | self.failed(nodes, xp), nodes, _STUCK)

    def allowed(self, memory: Any, reading: Reading, xp: Arrays) -> Any:
        # No view allows anything once the episode is over, but a learner still reads a mask.
        masks = self.views.masks(memory, xp)
        if reading.terminal is not None:
            return reading.available & (masks | reading.terminal)
        if self.ended(memory):
            # As in a terminal state, action 0 stands for no action at all.
            return np.tile(np.arange(masks.shape[1]) == 0, (len(masks), 1))
        return reading.available & masks

    def failed(self, memory: Any, xp: Arrays) -> Any:
        return (memory <= LOST).any()

    def ended(self, memory: Any) -> str | None:
        views = self.views
        for name, table, node in zip(views.names, views.tables, memory.tolist(), strict=True):
            if node > LOST and not table.playing[node]:
                return (
                    f"The episode has ended in the view {name!r}, so no action is known to be "
                    "safe. If the game goes on from here, that view does not cover it."
                )
        return None

    def failure(self, before: Any, after: Any) -> str:
        if after.min() == _OUTSIDE:
            return "That is outside the states from which the shield is proved to hold."
        if after.min() == _STUCK:
            return "The views leave an agent no action. Run `shieldwall check` on it."
        what = "start state" if before is None else "step"
        return (
            f"The view {self.views.names[after.argmin()]!r} did not foresee that {what}, so the "
            "guarantee is void. Was the shield built for other rules or parameters?"
        )
