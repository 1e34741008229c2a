"""The ways to make a shield, and which of them answers a request."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from shieldwall.errors import InputError, LimitError, unknown
from shieldwall.spec.request import OPTIONS, flag
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import can_derive


@dataclass(frozen=True)
class Backend:
    """Turns a `Spec` into a certificate, with a saved shield or the reason why there is none.

    Attributes:
        shields: For each value of `--shield` that it answers, the options that it reads.
        code: An object, or the name of a module, with the function `certify(spec)`. It may have
            `default_profile(spec)` and `explain(spec, query)` too. With `LimitError`, any of them
            passes the spec on to the next backend.
        takes: Whether it suits a spec that has those options.
        last_resort: Whether its `LimitError` only adds to that of the backend before.
    """

    shields: Mapping[str, Collection[str]]
    code: Any
    takes: Callable[[Spec], Any] = lambda spec: True
    last_resort: bool = False

    def function(self, name: str) -> Any:
        code = import_module(self.code) if isinstance(self.code, str) else self.code
        return getattr(code, name, None)


# In the order in which they are tried.
BACKENDS = {
    "explicit": Backend(
        {
            "none": ("agents", "opponent", "ending"),
            "local": ("profiles", "keep_goal", "ending"),
            "joint": ("keep_goal", "ending"),
            "contract": ("profiles", "boxes", "keep_goal", "ending"),
        },
        "shieldwall.synthesis.explicit.backend",
    ),
    "views": Backend(
        {
            "local": ("profiles", "views", "ending"),
            "contract": ("profiles", "views", "boxes", "ending"),
        },
        "shieldwall.synthesis.views.backend",
        lambda spec: spec.request.views or (spec.request.views is None and spec.task.views),
    ),
    "automatic views": Backend(
        {"local": ("profiles", "ending"), "contract": ("profiles", "ending")},
        "shieldwall.synthesis.views.unasked",
        lambda spec: spec.request.views is spec.task.views is None and can_derive(spec.task.game),
        last_resort=True,
    ),
    "own": Backend(
        {"contract": ("profiles", "sees", "keep_goal", "ending")},
        "shieldwall.synthesis.own.backend",
        lambda spec: spec.request.sees == "own",
    ),
    "rules": Backend(
        {"contract": ("profiles", "sees", "ending")},
        "shieldwall.synthesis.rules.backend",
        lambda spec: spec.request.sees == "own" and can_derive(spec.task.game),
    ),
    "masks": Backend(
        {"contract": ("masks", "sees", "ending")},
        "shieldwall.synthesis.rules.own_masks",
        lambda spec: spec.request.masks is not None,
    ),
    "risk": Backend(
        {"probabilistic": ("agents", "opponent", "bound", "horizon", "mode", "ending")},
        "shieldwall.synthesis.risk.backend",
    ),
}


def misplaced(shield: object) -> dict[str, str]:
    """The options that this kind of shield does not read, each with the kinds that do."""
    offers = [(kind, own) for each in BACKENDS.values() for kind, own in each.shields.items()]
    readers = {
        name: list(dict.fromkeys(kind for kind, own in offers if name in own))
        for name, option in OPTIONS.items()
        if not option.general
    }
    return {name: " and ".join(kinds) for name, kinds in readers.items() if shield not in kinds}


def backends_for(spec: Spec) -> list[Backend]:
    """An option that is dropped in silence would leave the user trusting the wrong guarantee."""
    shield, given = spec.request.shield, spec.request.given
    kinds, unread = [kind for each in BACKENDS.values() for kind in each.shields], misplaced(shield)
    if shield not in kinds:
        needs = {
            kind: f"has no {flag(name)}"
            for kind in kinds
            for name in given
            if name in misplaced(kind)
        }
        raise unknown("shield", shield, [kind for kind in kinds if kind not in needs], needs)
    for name in filter(unread.__contains__, given):
        raise InputError(
            f"{flag(name)} does not apply to --shield {shield}, only to {unread[name]}."
        )
    fitting = [
        backend
        for backend in BACKENDS.values()
        if shield in backend.shields and set(given) <= set(backend.shields[shield])
        if backend.takes(spec)
    ]
    if not fitting:
        raise InputError(f"No kind of shield has {' and '.join(map(flag, given))} together.")
    return fitting


def ask(spec: Spec, question: str, *arguments: Any) -> Any:
    """The answer of the first backend for which the game is not too large; None if it has none."""
    *earlier, last = backends_for(spec)
    passed = ""
    for backend in (*earlier, last):
        try:
            function = backend.function(question)
            return function and function(spec, *arguments)
        except LimitError as error:
            if backend is last and backend.last_resort:
                raise LimitError(f"{passed} {error}") from error
            if backend is last:
                raise
            passed = str(error)
    return None
