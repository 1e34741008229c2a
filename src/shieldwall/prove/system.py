"""A game under a shield as one transition system, with what is claimed of it."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shieldwall.game.circuit import words
from shieldwall.game.circuit.game import GameCircuit, SymbolicState
from shieldwall.game.circuit.gates import TRUE
from shieldwall.game.circuit.sat import Solver, UndecidedError
from shieldwall.game.circuit.words import Word


class Role(Enum):
    # It is part of the invariant, and the shield's runtime evaluates it without being told.
    SHIELD = auto()
    # It has to hold. If the invariant does not imply it, it becomes part of the invariant.
    GOAL = auto()
    # It is about steps alone.
    STEP = auto()
    # It may help. The proof goes on without it if it cannot be proved.
    LEMMA = auto()


@dataclass(eq=False)
class Claim:
    """`body` holds in every reachable state in which `given` does.

    Attributes:
        cause: A clause that says what is wrong where it fails.
        first: What must hold at a start, if that is more. It implies the claim there.
        kept: What must hold of a step, over the state, the actions and `next_state`, if that is
            more. Given the claim before the step, and the masks, it implies the claim after it.
        exact: Whether a run that breaks it shows that the shield is wrong.
        subject: Whatever its maker wants to recognise it by.
    """

    role: Role
    body: int
    cause: str
    given: int = TRUE
    first: int | None = None
    kept: int | None = None
    exact: bool = True
    subject: Any = None


class Trace(NamedTuple):
    """States that end where a claim fails.

    Attributes:
        values: int64 [states, variables]. A step that is itself at fault ends in stale memory.
        actions: [states - 1, agents].
        chance: For a single step that a solver found, its outcome.
    """

    claim: Claim
    values: np.ndarray
    actions: np.ndarray
    chance: Any = None


class System:
    """Its *variables* are the fields of `state`, and then the words of memory.

    Attributes:
        next_state: Stands for the state after the step, in memory updates and in `Claim.kept`.
        labels: The labels to show in a trace.
    """

    def __init__(self, rules: GameCircuit, deadline: float, tick: Callable[[], object]) -> None:
        self._deadline, self._tick = deadline, tick
        self.rules, self.circuit, self.game = rules, rules.circuit, rules.game
        self.step = rules.any_step
        self.state, self.actions = self.step.before, self.step.actions
        self.next_state: SymbolicState = rules.state()
        self.variables = list(self.state.fields)
        self.fields = len(self.variables)
        self.claims: list[Claim] = []
        self.labels: list[str] = []
        self._updates: dict[int, tuple[Word, Word]] = {}
        self._rows: list[list[list[int]]] = [[] for _ in self.game.agents]

    def solver(self) -> Solver:
        return Solver(self.circuit, deadline=self._deadline, tick=self._tick)

    def tick(self) -> None:
        """For long work outside a solver: shows progress, and stops at the time limit."""
        self._tick()
        if time.monotonic() > self._deadline:
            raise UndecidedError("The proof reached its time limit.")

    def memory(self, low: int, high: int) -> Word:
        """A new variable, which needs an `update`."""
        self.variables.append(words.fresh(self.circuit, low, high))
        return self.variables[-1]

    def update(self, memory: Word, *, start: Word, following: Word) -> None:
        for word in (start, following):
            if word.low < memory.low or word.high > memory.high:
                raise ValueError(f"Memory in {memory[1:]} cannot hold a word in {word[1:]}.")
        self._updates[id(memory)] = start, following

    def restrict(self, agent: int, row: Iterable[int]) -> None:
        """The agent takes only actions whose literal holds."""
        self._rows[agent].append(list(map(int, row))[: self.game.action_counts[agent]])

    def goal(self, body: int, cause: str, **more: Any) -> None:
        self.claims.append(Claim(Role.GOAL, int(body), cause, **more))

    def lemma(self, body: int, cause: str = "") -> None:
        """Without a `cause`, nobody is told if it cannot be proved."""
        self.claims.append(Claim(Role.LEMMA, int(body), cause))

    def stepped(self, literals: ArrayLike) -> np.ndarray:
        """`literals` with the game's own step in the place of `next_state`."""
        return self._stepping(literals)

    @cached_property
    def _stepping(self) -> Callable[[ArrayLike], np.ndarray]:
        return self.circuit.substitution(
            words.replacing(self.next_state.fields, self.step.after.fields)
        )

    # What follows is for the prover, once the system has been described.

    def close(self) -> None:
        """Add the claims that are made of every shield."""
        c, playing = self.circuit, self.state.terminal ^ 1
        for agent, name in enumerate(self.game.agents):
            mask, offered = self.masks[agent].tolist(), self.state.available[agent].tolist()
            legal = c.all(map(c.implies, mask, offered))
            about: dict[str, Any] = {"given": playing, "subject": agent}
            self.goal(c.any(mask), f"the shield leaves {name} no action", **about)
            self.goal(legal, f"the shield allows {name} an action that is not available", **about)
        inside = c.all(self.step.escape(field) ^ 1 for field in range(self.fields))
        self.bounded = Claim(Role.STEP, TRUE, "the game leaves its bounds", kept=inside)
        self.claims.append(self.bounded)

    @cached_property
    def masks(self) -> np.ndarray:
        """Literals, `[agents, actions]`."""
        masks = self.state.available.copy()
        for agent, rows in enumerate(self._rows):
            if rows:
                own = list(map(self.circuit.all, zip(*rows, strict=True)))
                masks[agent] = np.pad(own, (0, masks.shape[1] - len(own)))
        return masks

    @cached_property
    def enabled(self) -> list[int]:
        """Literals that all hold on a step that can be made under the shield."""
        c, enabled = self.circuit, [self.state.terminal ^ 1, self.step.possible]
        own = zip(self.actions.words(), self.state.available.tolist(), self._rows, strict=True)
        for action, offered, rows in own:
            for row in (*rows, offered):
                taken = (words.equal(c, action, words.constant(k)) for k in range(len(row)))
                enabled.append(c.any(map(c.both, taken, row)))
        return enabled

    def updates(self) -> tuple[list[Word], list[Word]]:
        """The memory at a start, and after a step to `next_state`."""
        pairs = [self._updates[id(word)] for word in self.variables[self.fields :]]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    @cached_property
    def following(self) -> list[Word]:
        """The variables after the game's step."""
        return [*self.step.after.fields, *rewired(self.updates()[1], self.stepped)]

    @cached_property
    def primed(self) -> Callable[[ArrayLike], np.ndarray]:
        """Turns literals about the variables into the same about them after the step."""
        return self.circuit.substitution(words.replacing(self.variables, self.following))

    @cached_property
    def started(self) -> Callable[[ArrayLike], np.ndarray]:
        """Turns literals about the variables into the same with the memory of a start."""
        memory = self.variables[self.fields :]
        return self.circuit.substitution(words.replacing(memory, self.updates()[0]))

    def with_memory(self, starts: np.ndarray) -> np.ndarray:
        """The variables at the start states `[starts, fields]`."""
        inputs = words.assign(self.state.fields, starts)
        memory = words.simulate(self.circuit, self.updates()[0], inputs)
        return np.hstack([starts, np.broadcast_to(memory, (len(starts), memory.shape[1]))])

    def holds(self, claim: Claim) -> int:
        return self.circuit.implies(claim.given, claim.body)

    def first(self, claim: Claim) -> int:
        return self.holds(claim) if claim.first is None else claim.first


def open_bits(unknowns: Sequence[Word]) -> list[int]:
    """The inputs of fresh words, in the order of `runtime.invariant.bits`."""
    return [bit for word in unknowns for bit in word.bits if bit > TRUE]


def bounds_of(unknowns: Sequence[Word]) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array([word[1:] for word in unknowns], np.int64).reshape(-1, 2).T
    return low, high


def rewired(values: Sequence[Word], rebuild: Callable[[ArrayLike], np.ndarray]) -> list[Word]:
    return [word._replace(bits=tuple(rebuild(word.bits).tolist())) for word in values]
