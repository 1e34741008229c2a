"""A task: a game together with what must never happen in it."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shieldwall.errors import InputError, unknown
from shieldwall.files import is_path
from shieldwall.logic.comparison import covers
from shieldwall.spec.profile import Profile, read_profile

if TYPE_CHECKING:
    from shieldwall.game.game import Game


@dataclass(frozen=True, eq=False)
class Task:
    """A game with its formulas and what is known about keeping them.

    Attributes:
        game: The rules.
        formulas: Global safety formulas by name. The first is the default.
        alphabets: The labels and quantities that each agent's obligation may use; any, for an
            agent left out.
        profiles: Known profiles. The first that fits the formula and kind of shield is the default.
        unsafe: For probabilistic shields, each agent's own safety formula.
        opponents: Scripted policies by name: JAX functions of (state, agent index) that give
            integer weights over that agent's actions.
        views: A function of (formula, profile) that gives the views to certify them with, for
            games too large to list.
        invariant: A JAX function of the state whose every Boolean holds wherever shielded play can
            lead. Proofs from the game's step may use it, once they have proved it.
        training: Learner settings that suit this task better than the general defaults.
        steps: How long to train by default, if the task needs more than most.
        name: How the task was asked for.
        parameters: The settings that rebuild it, with the contents of files instead of paths.
    """

    game: "Game[Any]"
    _: KW_ONLY
    formulas: Mapping[str, str] = field(default_factory=dict)
    alphabets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    profiles: Sequence[Profile] = ()
    unsafe: Mapping[str, str] = field(default_factory=dict)
    opponents: Mapping[str, Callable[[Any, int], Any]] = field(default_factory=dict)
    views: Callable[[str, Profile], Sequence[Any]] | None = None
    invariant: Callable[[Any], Any] | None = None
    training: Mapping[str, Any] = field(default_factory=dict)
    steps: int | None = None
    name: str = "custom"
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.invariant is not None and not callable(self.invariant):
            raise InputError(
                f"The task's invariant must be a function of the state, not {self.invariant!r}."
            )
        for name in ("alphabets", "unsafe"):
            given = getattr(self, name)
            if list(given) != (agents := list(map(self.game.agent_named, given))):
                object.__setattr__(self, name, dict(zip(agents, given.values(), strict=True)))
        for agent, alphabet in self.alphabets.items():
            if isinstance(alphabet, str):
                raise InputError(f"The alphabet of {agent} must be a list of labels, not one text.")

    def may_promise(self, agent: str, labels: Iterable[str]) -> bool:
        """Whether the agent's alphabet covers all these labels and comparisons."""
        alphabet = self.alphabets.get(agent)
        return alphabet is None or all(covers(alphabet, label) for label in labels)

    def alphabet(self, agent: str, wider: Sequence[str]) -> list[str]:
        """What the agent may speak of: its labels, and what its quantities cover of `wider`."""
        named = [*self.alphabets.get(agent, ()), *wider]
        labels = (name for name in dict.fromkeys(named) if name not in self.game.quantity_names)
        return [label for label in labels if self.may_promise(agent, [label])]

    def stored_parameters(self) -> dict[str, Any]:
        """`parameters` as they read back from JSON."""
        return dict(json.loads(json.dumps(dict(self.parameters), default=repr)))

    def formula(self, given: str | None = None) -> str:
        """The text of a formula given by name or as text, or of the default one."""
        if given is None:
            if not self.formulas:
                raise InputError(f"The task {self.name!r} has no formula. Give one with --formula.")
            return next(iter(self.formulas.values()))
        if given in self.formulas:
            return self.formulas[given]
        # A bare word that is no label, nor operators before one, was meant as a name.
        if given.isidentifier() and given.lower() not in ("true", "false"):
            endings = (given[i:] for i in range(len(given) - len(given.lstrip("FGX")) + 1))
            if set(endings).isdisjoint(self.game.label_names):
                raise unknown("formula", given, self.formulas)
        return given

    def profile(self, given: str | Path | Mapping[str, str] | Profile) -> Profile:
        """A profile given by name, as a file or as obligations."""
        if isinstance(given, Profile):
            return given
        if isinstance(given, Mapping):
            return Profile(dict(given))
        if not isinstance(given, str | Path):
            raise InputError(
                f"A profile is a name, a file or a dict of obligations, not {given!r}. "
                "Of one that was found by search, give its `obligations`."
            )
        known = {profile.name: profile for profile in self.profiles}
        if given in known:
            return known[str(given)]
        if is_path(given):
            return read_profile(given)
        raise unknown("profile", str(given), known)

    def profiles_for(self, formula: str, *, local: bool) -> list[Profile]:
        """The known contracts, or local baselines, for the text of a formula."""
        return [
            profile
            for profile in self.profiles
            if profile.local == local
            and (profile.formula is None or self.formula(profile.formula) == formula)
        ]
