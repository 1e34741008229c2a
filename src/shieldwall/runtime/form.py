"""Which claims and arrays a saved shield of each layout has, and no others."""

from collections.abc import Mapping
from typing import Any

from shieldwall.errors import InputError
from shieldwall.runtime.named import MODEL_ARRAYS, has_model
from shieldwall.runtime.saved import SavedShield, well_formed

_NULL, _AGENTS = type(None), [(str, int)]
# A form is a type or a tuple of types, a list of its entries' form, or a dict of forms.
_COMMON: dict[str, Any] = {
    "layout": str,
    "name": str,
    "basis": str,
    "task": str,
    "parameters": dict,
    "agents": _AGENTS,
    "action_counts": [int],
    "formula": str,
    "best_return": _NULL,
}
_CLAIMS: dict[str, dict[str, Any]] = {
    "table": {"best_return": (int, float, _NULL)},
    "views": {
        "views": [{"name": str, "agents": _AGENTS, "table": int}],
        "order": [str],
        "ending": [str],
        "projection": dict,
    },
    "budget": {
        "formula": (str, _NULL),
        "bound": (int, float),
        "horizon": (int, _NULL),
        "mode": str,
        "budgets": [{"agents": _AGENTS, "formula": (str, _NULL)}],
        "opponent": {"name": str, "agents": _AGENTS},
        "fallback": (list, _NULL),
        "confidence": (int, float),
        "assumptions": [str],
    },
}


def misfit(saved: SavedShield) -> str | None:
    """What the claim has or lacks against its layout, or an array that does not belong."""
    claim = saved.claim
    layout, kind = claim["layout"], claim["name"].partition(":")[0]
    if layout not in _CLAIMS:
        raise InputError(f"The saved shield has the layout {layout!r}, which this release lacks.")
    form = _COMMON | _CLAIMS[layout]
    if layout == "views" or (layout == "table" and claim["name"] != "joint"):
        if kind not in ("local", "contract"):
            return f"its name, {claim['name']!r}, is that of no shield of its layout"
        form["obligations"] = dict.fromkeys(map(str, claim["agents"]), str)
    if fault := _against(form, claim, "claim"):
        return fault
    agents, counts = claim["agents"], claim["action_counts"]
    if not len(set(agents)) == len(agents) == len(counts) or min(counts, default=0) < 1:
        return "its agents do not fit its numbers of actions"
    with well_formed():
        for name in sorted(saved.arrays.keys() - _arrays(saved)):
            return f"it holds the array {name!r}, which does not belong"
        if layout == "table" and (saved.arrays["masks"].ndim == 2) != (kind == "joint"):
            return f"its masks are not those of a {kind} shield"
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


def _arrays(saved: SavedShield) -> set[str]:
    claim = saved.claim
    if claim["layout"] == "views":
        parts = "keys", "starts", "masks", "successors"
        names = {f"view_{view['table']}_{part}" for view in claim["views"] for part in parts}
    elif claim["layout"] == "table":
        monitors = range(len(claim["agents"]) if "obligations" in claim else 1)
        names = {"states", "letter", "nodes", "masks", *(f"transitions_{i}" for i in monitors)}
        if saved.arrays["nodes"].shape[1] != 1 + len(monitors):
            raise ValueError("its nodes have the wrong shape")
    else:
        parts = "letter", "transitions", "nodes", "risks"
        budgets = range(len(claim["budgets"]))
        names = {"states", *(f"budget_{i}_{part}" for i in budgets for part in parts)}
        models = {"opponent_weights", "opponent_intervals"} & saved.arrays.keys()
        if len(models) > 1:
            raise ValueError("its opponent has two models")
        names |= models if claim["opponent"]["agents"] else set()
    return names | MODEL_ARRAYS if has_model(saved) and claim["layout"] != "views" else names
