"""Layouts: the ways to store masks, each with one stepping rule for numpy and for JAX."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from shieldwall.errors import InputError
from shieldwall.runtime.actions import Vector, joint_actions
from shieldwall.runtime.arrays import Arrays
from shieldwall.runtime.form import COMMON, NULL, claim_misfit
from shieldwall.runtime.saved import SavedShield


class Reading(NamedTuple):
    """What a shield may read of one moment.

    Attributes:
        state: The flattened state: int32 [fields], or under numpy a tuple. `xp.find` takes both.
        available: bool [agents, actions]: what the rules offer, as far as that is known.
        finished: bool [agents]: who has left the game.
        terminal: Whether the episode has ended, or None where only the shield can tell.
        observations: float32 [agents, features]. Those that depend on the time mean nothing.
    """

    state: Any
    available: Any
    finished: Any = False
    terminal: Any = None
    observations: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout(ABC):
    """A saved shield's arrays, and the rule that steps them, as pure functions of a memory.

    An episode calls `start`, then `allowed`, `act` and `advance` at every step. Whoever runs it
    must raise `ShieldError` once `failed` holds: from then on the masks mean nothing.

    A subclass is a frozen dataclass. Its arrays, also those in tuples and further dataclasses,
    become arguments of compiled code; all else must be hashable. A memory is a tuple of arrays.

    Attributes:
        checker: A function of (task, saved shield, limits) that gives a `Verdict`, or its
            "module:name", which only `check` imports.
        mover: If its shields can fit a task with other parameters, the "module:name" of a function
            of (task, saved shield, limits) that proves one anew, and gives it as it is then saved.
        strict: Whether its checker and mover follow `SavedShield.ending`.
        fields: The length of the states that it reads, or None if it reads none.
        feature_count: The width of `features`.
        central: Whether only `allowed_joint` is safe to choose from, and `allowed` is not.
        certain: Whether it promises that there is no violation at all.
        timed: Whether its memory runs out with the episode, so that no value lies past the limit.
        continuous: Whether its memory holds real numbers, which no graph can list.
        projects: Whether `act` may replace even an allowed action.
        tabular: Whether it has few memories, and `advance` reads nothing but the state.
        resumes: Whether `resume` fails wherever it guarantees nothing. Else it covers only starts.
        profiles: The names that `start` chooses among, if there is a choice.
        widths: Only if each agent's mask follows from that agent's own input: for each, the
            lengths that its observation may have. Zeros pad it to the greatest. See `part`.
        needs_legal: Whether such masks are safe and legal only if `available` is the true one.
    """

    checker: ClassVar[Any]
    mover: ClassVar[str | None] = None
    strict: ClassVar[bool] = False

    action_counts: Vector
    fields: int | None = None
    feature_count: int = 0
    central: bool = False
    certain: bool = True
    timed: bool = False
    continuous: bool = False
    projects: bool = False
    tabular: bool = False
    resumes: bool = False
    profiles: tuple[str, ...] = ()
    widths: tuple[range, ...] = ()
    needs_legal: bool = True

    @classmethod
    @abstractmethod
    def read(cls, saved: SavedShield) -> Self:
        """Checks the form of the arrays, and every index: JAX would clamp a bad one."""

    @classmethod
    def library(cls, shields: Sequence[SavedShield], observed: bool) -> "Layout":
        """Several shields for `start` to choose among. With `observed`, agents see the memory."""
        name = shields[0].claim["layout"]
        raise InputError(f"A shield from {name} takes one --profile, and no --observe-memory.")

    @classmethod
    def misfit(cls, saved: SavedShield) -> str | None:
        """A key or an array that such a shield cannot have. Here, any further one may be there."""
        common = {key: value for key, value in saved.claim.items() if key in COMMON}
        return claim_misfit(common, {"best_return": (int, float, NULL)})

    @classmethod
    def part(cls, saved: SavedShield, agent: int) -> SavedShield:
        """With `widths`: one agent's shield, of this layout, which holds nothing of the others."""
        raise InputError(
            f"The shield {saved.claim['name']} looks its masks up by the true state of the whole "
            "game, so no agent can run it alone. Build one with --sees own (in Python, sees='own')."
        )

    def padded(self) -> Self:
        """The same rule and memories, with arrays of usual sizes, to share its compiled code."""
        return self

    @abstractmethod
    def start(self, reading: Reading, profile: Any, xp: Arrays) -> Any:
        """The memory at the start of an episode."""

    def resume(self, reading: Reading, profile: Any, xp: Arrays) -> Any:
        """`start`, for a state that need not be one of the game's start states."""
        return self.start(reading, profile, xp)

    @abstractmethod
    def allowed(self, memory: Any, reading: Reading, xp: Arrays) -> Any:
        """bool [agents, actions]: available actions only, and at least one unless `failed`."""

    @abstractmethod
    def advance(self, memory: Any, executed: Any, reading: Reading, xp: Arrays) -> Any:
        """The memory after the actions `executed` led to `reading`."""

    @abstractmethod
    def failed(self, memory: Any, xp: Arrays) -> Any:
        """Whether the episode has left what the shield knows."""

    def allowed_joint(self, memory: Any, reading: Reading, xp: Arrays) -> Any:
        """bool [joint actions]."""
        masks, joint = self.allowed(memory, reading, xp), joint_actions(self.action_counts)
        return xp.stack([mask[own] for mask, own in zip(masks, joint.T, strict=True)]).all(0)

    def act(
        self, memory: Any, reading: Reading, proposed: Any, policy: Any, key: Any, xp: Arrays
    ) -> tuple[Any, Any]:
        """The actions to execute, and the memory once committed to them.

        `policy` [agents, actions] is what `proposed` was drawn from, or None for a certain choice.
        Here, a forbidden action gives way to an even draw; if `central`, the whole joint action.
        """
        if not self.central:
            return xp.keep_or_draw(key, self.allowed(memory, reading, xp), proposed), memory
        joint = xp.asarray(joint_actions(self.action_counts))
        asked = (joint == xp.where(reading.finished, 0, proposed)[None]).all(axis=1)
        number = xp.where(asked.any(), asked.argmax(), -1)[None]
        masks = self.allowed_joint(memory, reading, xp)[None]
        return joint[xp.keep_or_draw(key, masks, number)[0]], memory

    @property
    def redraws(self) -> bool:
        """Whether `act` does what the one above does, which needs nothing but the masks."""
        return type(self).act is Layout.act

    def features(self, memory: Any, xp: Arrays) -> Any:
        """float32 [agents, features]: what agents observe of the memory, from 0 to 1."""
        return xp.zeros((len(self.action_counts), self.feature_count), np.float32)

    def history(self, memory: Any) -> Hashable:
        """If `tabular`: all that `advance` reads of a memory which has not failed."""
        return tuple(np.asarray(part).tobytes() for part in memory)

    def ended(self, memory: Any) -> str | None:
        """Why the episode cannot go on, if the shield can tell that it is over."""
        return None

    def failure(self, before: Any, after: Any) -> str:
        """Why `after` has failed, in words. At a start, `before` is None."""
        return "That is outside what the shield covers."

    def notes(self, memory: Any) -> list[str]:
        """What it remembers for each agent, in words."""
        return [""] * len(self.action_counts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Unshielded(Layout):
    """Allows whatever the rules do."""

    certain: bool = False
    resumes: bool = True

    @classmethod
    def read(cls, saved: SavedShield) -> Self:
        return cls(action_counts=tuple(saved.claim["action_counts"]))

    def start(self, reading: Reading, profile: Any, xp: Arrays) -> Any:
        return ()

    def allowed(self, memory: Any, reading: Reading, xp: Arrays) -> Any:
        return reading.available

    def advance(self, memory: Any, executed: Any, reading: Reading, xp: Arrays) -> Any:
        return ()

    def failed(self, memory: Any, xp: Arrays) -> Any:
        return xp.zeros((), bool)
