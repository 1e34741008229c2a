"""Which shield a user asks for. Flags, keywords, sweep files and run folders all read this."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from shieldwall.errors import unknown
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.spec.profile import Profile


class Option(NamedTuple):
    """How one field of a `Request` is given.

    Attributes:
        kind: The type of a flag's value.
        keyword: For a field that is a tuple, the name under which its entries are given.
        choices: The values that exist, if there is a fixed list.
        general: Whether it goes with every shield. Any other needs a backend that reads it.
        late: Whether it is newer than the first release. At its default it is then not stored, so
            that no sweep's folders are renamed, and it yields to a task's parameter of its name.
    """

    kind: type
    help: str
    keyword: str = ""
    choices: tuple[str, ...] = ()
    metavar: str | None = None
    general: bool = False
    late: bool = False


def _option(default: Any, *about: Any, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(*about, **more)})


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that all commands which build a shield share. None means the task's default."""

    shield: str = _option(
        "contract", str, "none, local, joint, contract or probabilistic.", general=True
    )
    formula: str | None = _option(
        None, str, "The name of one of the task's formulas, or a formula.", general=True
    )
    profiles: tuple[str | Mapping[str, str] | Profile, ...] = _option(
        (),
        str,
        "A profile's name or TOML file. Repeat it to choose among several in training.",
        keyword="profile",
    )
    boxes: str = _option(
        "largest",
        str,
        "largest, or best to keep the best joint action in every box.",
        choices=("largest", "best"),
    )
    observe_memory: bool | None = _option(
        None,
        bool,
        "Show agents the profile and their monitor's state. [default: if several]",
        general=True,
    )
    views: bool | None = _option(
        None, bool, "Certify from the task's views. [default: if the graph is too large]"
    )
    agents: tuple[str, ...] = _option(
        (), str, "An agent to shield. Repeat it for a budget each; a+b share one.", keyword="agent"
    )
    # A run's folder is replaced by its `Opponent` before a backend sees it.
    opponent: Any = _option(  # noqa: RUF009
        None,
        str,
        "How the others play: a scripted policy's name, worst-case, a run's folder, "
        "or learned:NAME:EPISODES.",
    )
    bound: float | None = _option(None, float, "The greatest chance of an unsafe episode.")
    horizon: int | None = _option(None, int, "The steps that the bound covers.")
    mode: str = _option(
        "mask",
        str,
        "How a probabilistic shield acts: mask or projection.",
        choices=("mask", "projection"),
    )
    load: str | None = _option(
        None, str, "Check and use a shield from certify --out.", metavar="FILE", general=True
    )
    sees: str = _option(
        "state",
        str,
        "What a mask may depend on: the state, or each agent's own observations.",
        choices=("state", "own"),
        late=True,
    )
    masks: Any = _option(  # noqa: RUF009
        None, str, "Prove masks of your own, given as file.py:function.", late=True
    )
    keep_goal: bool = _option(
        False, bool, "Also mask what would make success unreachable.", late=True
    )
    ending: str = _option(
        "excuse",
        str,
        "What an episode's end does to a pending deadline: excuse it, or be strict.",
        choices=("excuse", "strict"),
        late=True,
    )
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            if option.choices and getattr(self, name) not in option.choices:
                raise unknown(f"value of {flag(name)}:", getattr(self, name), option.choices)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Request":
        """From those of `KEYWORDS`. None means the default, but `shield=None` means no shield."""
        given: dict[str, Any] = {"shield": "none"} if keywords.get("shield", "") is None else {}
        given = {} if keywords.get("load") is not None else given
        for name, option in OPTIONS.items():
            if (value := keywords.get(option.keyword or name)) is not None:
                entries = value if option.keyword and isinstance(value, list | tuple) else [value]
                plain: Any = [os.fspath(e) if isinstance(e, os.PathLike) else e for e in entries]
                given[name] = tuple(plain) if option.keyword else plain[0]
        return cls(**given, limits=Limits.from_keywords(keywords))

    @property
    def given(self) -> list[str]:
        """The options that ask for something, and that not every shield has."""
        return [
            name
            for name, option in OPTIONS.items()
            if not option.general and (value := getattr(self, name)) != DEFAULTS[name]
            if value is not False
        ]

    @property
    def focal(self) -> bool:
        """Whether it is about some agents' own risk, and not about the team's formula."""
        return bool(self.shield == "probabilistic" or self.agents or self.opponent)


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Request) if f.metadata}
DEFAULTS = {name: getattr(Request, name) for name in OPTIONS}
KEYWORDS = (*(option.keyword or name for name, option in OPTIONS.items()), *vars(DEFAULT_LIMITS))


def flag(name: str) -> str:
    return "--" + (OPTIONS[name].keyword or name).replace("_", "-")
