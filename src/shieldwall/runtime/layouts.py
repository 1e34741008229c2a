"""The layouts that a saved shield can name."""

from collections.abc import Sequence

from shieldwall.errors import InputError
from shieldwall.runtime.budget_rule import BudgetLayout
from shieldwall.runtime.layout import Layout
from shieldwall.runtime.observation_rule import ObservationLayout
from shieldwall.runtime.rules import RuleLayout
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.table_rule import TableLayout
from shieldwall.runtime.views import ViewLayout

LAYOUTS: dict[str, type[Layout]] = {
    "table": TableLayout,
    "views": ViewLayout,
    "budget": BudgetLayout,
    "observations": ObservationLayout,
    "rules": RuleLayout,
}


def layout_of(saved: SavedShield) -> type[Layout]:
    name = saved.claim["layout"]
    if name not in LAYOUTS:
        raise InputError(f"The saved shield has the layout {name!r}, which this release lacks.")
    return LAYOUTS[name]


def read_layout(shields: Sequence[SavedShield], observed: bool = False) -> Layout:
    """The rule that steps a shield, or a library of several. It takes their claims on trust."""
    with well_formed():
        kind, *others = dict.fromkeys(map(layout_of, shields))
        if others:
            raise InputError("These profiles' shields are of different kinds. Give one --profile.")
        if len(shields) > 1 or observed:
            return kind.library(shields, observed)
        return kind.read(shields[0])


def misfit(saved: SavedShield) -> str | None:
    """What the claim has or lacks against its layout, or an array that does not belong."""
    with well_formed():
        return layout_of(saved).misfit(saved)
