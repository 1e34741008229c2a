"""Holding a saved shield to the claims and arrays of its layout, and no others."""

from collections.abc import Collection, Mapping
from typing import Any

from shieldwall.runtime.named import MODEL_ARRAYS
from shieldwall.runtime.saved import SavedShield

NULL, AGENTS = type(None), [(str, int)]
# A form is a type or a tuple of types, a list of its entries' form, or a dict of forms.
COMMON: dict[str, Any] = {
    "layout": str,
    "name": str,
    "basis": str,
    "task": str,
    "parameters": dict,
    "agents": AGENTS,
    "action_counts": [int],
    "formula": str,
    "best_return": NULL,
}


def claim_misfit(
    claim: Mapping[str, Any], own: Mapping[str, Any], *, obligations: bool = False
) -> str | None:
    """How a claim departs from the form that all have, with `own` laid over it."""
    form = {**COMMON, **own}
    if claim.get("at_end") == "strict":
        form["at_end"] = str
    if obligations:
        if claim["name"].partition(":")[0] not in ("local", "contract"):
            return f"its name, {claim['name']!r}, is that of no shield of its layout"
        form["obligations"] = dict.fromkeys(map(str, claim["agents"]), str)
    if fault := _against(form, claim, "claim"):
        return fault
    agents, counts = claim["agents"], claim["action_counts"]
    if not len(set(agents)) == len(agents) == len(counts) or min(counts, default=0) < 1:
        return "its agents do not fit its numbers of actions"
    return None


def array_misfit(saved: SavedShield, names: Collection[str], *, named: bool = True) -> str | None:
    """An array that is none of `names`. With `named`, a model of a user's states belongs too."""
    for name in sorted(saved.arrays.keys() - {*names, *(MODEL_ARRAYS if named else ())}):
        return f"it holds the array {name!r}, which does not belong"
    return None


def _against(form: Any, value: Any, place: str) -> str | None:
    if isinstance(form, dict) and isinstance(value, Mapping):
        value = {str(key): entry for key, entry in value.items()}  # as JSON has them
        for key in sorted(form.keys() ^ value.keys()):
            return f"its {place} {'lacks the' if key in form else 'has the unknown'} key {key!r}"
        faults = [_against(form[key], value[key], key) for key in form]
    elif isinstance(form, list) and isinstance(value, list):
        faults = [_against(form[0], entry, place) for entry in value]
    elif isinstance(form, dict | list) or isinstance(value, bool) or not isinstance(value, form):
        return f"its {place} cannot be {value!r:.60}"
    else:
        return None
    return next(filter(None, faults), None)
