"""A saved shield in deployment. Nothing here imports JAX or numba."""

import dataclasses
import sys
from collections import OrderedDict
from collections.abc import Collection, Mapping
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError, ShieldError
from shieldwall.runtime.actions import (
    ActionReader,
    Vector,
    existing_actions,
    own_masks,
    place_of,
    require_seed,
)
from shieldwall.runtime.draws import Draws
from shieldwall.runtime.layout import Reading
from shieldwall.runtime.layouts import layout_of, misfit, read_layout
from shieldwall.runtime.named import NamedModel, has_model
from shieldwall.runtime.own_input import own_reading
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.stepper import UNKNOWN, Stepper


class Tracker:
    """A stepper that is driven by a user's states, and refuses steps its model does not have.

    A learned model is expected to lack some. Its stepper gets `UNKNOWN` and decides what follows.
    For a layout with `widths`, a state is the observations by agent, and goes with `legal`.
    """

    def __init__(self, saved: SavedShield, observed: bool = False) -> None:
        if fault := misfit(saved):
            raise InputError(f"The saved shield is damaged: {fault}.")
        self.stepper = Stepper(read_layout([saved], observed))
        self._agents = tuple(saved.claim["agents"])
        self.counts: Vector = self.stepper.layout.action_counts
        self.model = NamedModel(saved.arrays, self.counts) if has_model(saved) else None
        self._complete = saved.claim.get("fallback") is None
        self._existing = existing_actions(self.counts)
        self._readings = {-1: Reading(UNKNOWN, self._existing)}
        self._state: Any = None
        self._number = -1
        self._foreseen: Collection[int] = ()
        self.running = False

    def act(self, proposed: Vector, policy: np.ndarray | None, rng: np.random.Generator) -> Vector:
        executed = self.stepper.act(proposed, policy, rng)
        if self.model is not None and self._complete:
            self._foreseen = self.model.successors(self._number, executed)
            if not self._foreseen:
                self.running = False
                raise ShieldError(
                    f"The model has no step from {self._state!r} by the actions {executed}: in the "
                    "model, the episode has ended there, or those actions are not legal."
                )
        return executed

    def move(self, executed: Vector | None, state: Any, legal: Any = None) -> None:
        """Take note that `executed` led to `state`; with None, that an episode begins there."""
        layout, reading = self.stepper.layout, None
        self.running &= executed is not None
        if layout.widths:
            reading = own_reading(layout, self._agents, state, legal)
        elif legal is not None:
            raise InputError("This shield reads the state, which says what is legal. Omit `legal`.")
        self.running = False
        if executed is None:
            self._foreseen = self.model.starts if self.model else ()
        try:
            self.stepper.move(executed, reading or self._reading(state))
        except ShieldError as error:
            step = "The episode began in"
            if executed is not None:
                step = f"From {self._state!r}, the actions {executed} led to"
            raise ShieldError(f"{step} {state!r}. {error}") from None
        self._state, self.running = state, True

    def playing(self, call: str) -> Stepper:
        """The stepper, if an episode goes on. `call` is the one that begins an episode."""
        if not self.running:
            raise InputError(f"No episode is running. Call {call} first.")
        if self.stepper.layout.widths and (why := self.stepper.layout.ended(self.stepper.memory)):
            raise ShieldError(why)
        return self.stepper

    def _reading(self, state: Any) -> Reading:
        if self.model is None:
            vector, fields = state_numbers(state), self.stepper.layout.fields
            if fields not in (None, len(vector)):
                raise InputError(
                    f"This shield's states have {fields} numbers, and {state!r} has "
                    f"{len(vector)}. Give the game's whole state, not an observation."
                )
            return Reading(vector, self._existing)
        self._number = number = self.model.number(state)
        if self._complete and number not in self._foreseen:
            raise ShieldError("The model did not foresee that, so the guarantee is void.")
        if number not in self._readings:
            offered, available = self.model.offered(number), self._existing
            # A learned model does not know what the rules offer, and an end offers nothing.
            if self._complete and offered.any() and not offered.all():
                available = own_masks(offered[None], self.counts)[0]
            self._readings[number] = Reading(self.model.vectors[number], available)
        return self._readings[number]


def state_numbers(state: Any) -> Vector:
    """The integers of a compiled game's state, in the order of JAX's leaves."""
    if type(state) is tuple and all(type(number) is int for number in state):
        return state
    # Only JAX knows the classes that were registered with it, and whoever has one has imported it.
    trees = sys.modules.get("jax.tree_util")
    try:
        return _numbers(state if trees is None else trees.tree_leaves(state))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read {state!r} as a state: {error}") from None


def _numbers(state: Any) -> Vector:
    if type(state) is int:
        return (state,)
    if isinstance(state, Mapping):
        state = [state[key] for key in (state if type(state) is OrderedDict else sorted(state))]
    elif dataclasses.is_dataclass(state):
        fields = dataclasses.fields(state)
        state = [getattr(state, each.name) for each in fields if not each.metadata.get("static")]
    if state is None or isinstance(state, tuple | list):
        return tuple(number for field in state or () for number in _numbers(field))
    field = np.asarray(state)
    if field.dtype.kind not in "biu":
        raise InputError(f"This shield's states are made of integers and bools, not of {state!r}.")
    return tuple(field.astype(np.int64).ravel().tolist())


class AgentShield:
    """One agent's part of a shield from own observations. Get one from `for_agent`.

    Call `reset` with the first observation. Then, at every step, take an action that `mask` allows
    and call `advance`. An observation is the game's plain array. `legal` has a bool for each
    action; where the masks would not be safe without it, leaving it out is an `InputError`.

    Attributes:
        name: The agent's.
        claim: What its part says of itself.
    """

    def __init__(self, part: SavedShield, *, observed: bool = False) -> None:
        self.claim: Mapping[str, Any] = part.claim
        self._tracker = Tracker(part, observed)
        (self.name,) = part.claim["agents"]

    def reset(self, observation: Any, legal: Any = None) -> None:
        """Begin an episode. Raises `ShieldError` if the shield does not know what is seen."""
        self._tracker.move(None, {self.name: observation}, {self.name: legal})

    def mask(self) -> np.ndarray:
        """int8 [actions]: 1 for those that are allowed now."""
        return self._tracker.playing("reset").allowed()[0].astype(np.int8)

    def features(self) -> np.ndarray:
        """What the agent observed of its shield's memory in training, if anything."""
        return self._tracker.playing("reset").features()[0]

    def advance(self, action: int, observation: Any, legal: Any = None) -> None:
        """Move on to what the agent sees after `action`.

        Raises `ShieldError` if the action was masked, or the shield did not foresee what is seen.
        """
        mask = self.mask()
        try:
            taken = index(action)
        except TypeError:
            taken = -1
        if not 0 <= taken < len(mask):
            raise InputError(
                f"{self.name} took {action!r}. Give an integer from 0 to {len(mask) - 1}."
            )
        if not mask[taken]:
            self._tracker.running = False
            raise ShieldError(
                f"{self.name} took the action {taken}, and its mask allowed only "
                f"{np.flatnonzero(mask).tolist()}, so the guarantee is void."
            )
        self._tracker.move((taken,), {self.name: observation}, {self.name: legal})


class RunningShield:
    """A shield that follows one episode at a time. Get one from `load_shield`.

    Call `reset` with the first state. Then, at every step, pass the agents' choices through `act`,
    execute what it returns, and call `advance` with the new state. A state is one of your own if
    the task was a `PythonGame`, and otherwise the game's state, or its integers in a row.

    A shield from own observations takes the observations by agent in place of the state, with
    `legal` by agent as in `AgentShield`. Leave out an agent that has finished.

    Attributes:
        agents: The agents' names.
        claim: What the file says of itself, such as its `formula`, `basis` and `task`.
        interventions: How many actions `act` has replaced.
    """

    def __init__(self, saved: SavedShield, *, seed: int | None = None) -> None:
        require_seed(seed)
        self.claim: Mapping[str, Any] = saved.claim
        self.agents: tuple[str, ...] = tuple(saved.claim["agents"])
        self.interventions = 0
        self._saved, self._tracker = saved, Tracker(saved)
        self._reader = ActionReader(self.agents, self._tracker.counts)
        self._rng = Draws(seed)
        self._executed: Vector | None = None

    def for_agent(self, name: str) -> AgentShield:
        """That agent's part alone, of a shield that was certified with `sees="own"`."""
        place = place_of(name, self.agents)
        with well_formed():
            return AgentShield(layout_of(self._saved).part(self._saved, place))

    def reset(self, state: Any, legal: Any = None) -> None:
        """Begin an episode. Raises `ShieldError` if the shield does not cover `state`."""
        self._executed = None
        self._tracker.move(None, state, legal)

    def masks(self) -> dict[str, np.ndarray]:
        """Each agent's int8 mask. Under a joint shield, choose from `joint_mask` instead."""
        masks = self._stepper().allowed().astype(np.int8)
        return {a: masks[i, : self._tracker.counts[i]] for i, a in enumerate(self.agents)}

    def joint_mask(self) -> np.ndarray:
        """The allowed joint actions: bool, with an axis for each agent."""
        return self._stepper().allowed_joint()

    def features(self) -> dict[str, np.ndarray]:
        """What each agent observes of the shield in training, such as its risk budget."""
        return dict(zip(self.agents, self._stepper().features(), strict=True))

    def act(self, actions: Mapping[str, Any]) -> dict[str, int]:
        """The actions to execute, given every agent's choice: an action, or a distribution.

        Give 0 for an agent that has finished.
        """
        self._stepper()
        if self._executed is not None:
            raise InputError("act() was already called for this step. Call advance(state) next.")
        proposed, policy = self._reader.read(actions, self.agents, self._rng)
        self._executed = self._tracker.act(proposed, policy, self._rng)
        self.interventions += sum(a != b for a, b in zip(proposed, self._executed, strict=True))
        return dict(zip(self.agents, self._executed, strict=True))

    def advance(self, state: Any, legal: Any = None) -> None:
        """Move on to the state that the actions from `act` led to.

        Raises `ShieldError` if the shield does not cover that step.
        """
        self._stepper()
        if self._executed is None:
            raise InputError("Call act(actions) before advance(state), and execute its result.")
        self._tracker.move(self._executed, state, legal)
        self._executed = None

    def _stepper(self) -> Stepper:
        return self._tracker.playing("reset(state)")


def load_shield(path: str | Path, *, seed: int | None = None) -> RunningShield:
    """Read a saved shield, to be stepped with numpy alone. `seed` fixes its random choices.

    This checks the file's form, and trusts its claim. `shieldwall check` verifies the claim.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(
            f"load_shield takes a file's path, not a {type(path).__name__}. "
            "Write a certificate to a file with certificate.save(path)."
        )
    return RunningShield(SavedShield.load(path), seed=seed)
