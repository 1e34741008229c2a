"""A saved shield in deployment. Nothing here imports JAX or numba."""

import dataclasses
import sys
from collections import OrderedDict
from collections.abc import Collection, Mapping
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
    require_seed,
)
from shieldwall.runtime.draws import Draws
from shieldwall.runtime.layout import Reading
from shieldwall.runtime.layouts import misfit, read_layout
from shieldwall.runtime.named import NamedModel, has_model
from shieldwall.runtime.saved import SavedShield
from shieldwall.runtime.stepper import UNKNOWN, Stepper


class Tracker:
    """A stepper that is driven by a user's states, and refuses steps its model does not have.

    A learned model is expected to lack some. Its stepper gets `UNKNOWN` and decides what follows.
    """

    def __init__(self, saved: SavedShield) -> None:
        if fault := misfit(saved):
            raise InputError(f"The saved shield is damaged: {fault}.")
        self.stepper = Stepper(read_layout([saved]))
        self.counts: Vector = self.stepper.layout.action_counts
        self.model = NamedModel(saved.arrays, self.counts) if has_model(saved) else None
        self._complete = saved.claim.get("fallback") is None
        self._existing = existing_actions(self.counts)
        self._readings = {-1: Reading(UNKNOWN, self._existing)}
        self._state: Any = None
        self._number = -1
        self._foreseen: Collection[int] = ()
        self.running = False

    def start(self, state: Any) -> None:
        self._foreseen = self.model.starts if self.model else ()
        self._move(None, state)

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

    def advance(self, executed: Vector, state: Any) -> None:
        self._move(executed, state)

    def _move(self, executed: Vector | None, state: Any) -> None:
        self.running = False
        try:
            reading = self._reading(state)
            if executed is None:
                self.stepper.start(reading)
            else:
                self.stepper.advance(executed, reading)
        except ShieldError as error:
            step = "The episode began in"
            if executed is not None:
                step = f"From {self._state!r}, the actions {executed} led to"
            raise ShieldError(f"{step} {state!r}. {error}") from None
        self._state, self.running = state, True

    def _reading(self, state: Any) -> Reading:
        if self.model is None:
            vector, fields = _flattened(state), self.stepper.layout.fields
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


def _flattened(state: Any) -> Vector:
    """The integers of a compiled game's state, in the order of JAX's leaves."""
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


class RunningShield:
    """A shield that follows one episode at a time. Get one from `load_shield`.

    Call `reset` with the first state. Then, at every step, pass the agents' choices through `act`,
    execute what it returns, and call `advance` with the new state. A state is one of your own if
    the task was a `PythonGame`, and otherwise the game's state, or its integers in a row.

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
        self._tracker = Tracker(saved)
        self._reader = ActionReader(self.agents, self._tracker.counts)
        self._rng = Draws(seed)
        self._executed: Vector | None = None

    def reset(self, state: Any) -> None:
        """Begin an episode. Raises `ShieldError` if the shield does not cover `state`."""
        self._executed = None
        self._tracker.start(state)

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

    def advance(self, state: Any) -> None:
        """Move on to the state that the actions from `act` led to.

        Raises `ShieldError` if the shield does not cover that step.
        """
        self._stepper()
        if self._executed is None:
            raise InputError("Call act(actions) before advance(state), and execute its result.")
        executed, self._executed = self._executed, None
        self._tracker.advance(executed, state)

    def _stepper(self) -> Stepper:
        if not self._tracker.running:
            raise InputError("No episode is running. Call reset(state) first.")
        return self._tracker.stepper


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
