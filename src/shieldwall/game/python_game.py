"""A game from plain Python functions."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.listed import DEFAULT_MAX_STEPS, ListedGame, Listing, numbering_features
from shieldwall.game.python_listing import Lister
from shieldwall.game.python_rules import (
    KnownStates,
    Mistake,
    Rules,
    call,
    field_values,
    quantity_names,
    start_shares,
)
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.comparison import require_apart
from shieldwall.logic.monitor import Monitor

OfState = Callable[[Any], Any]
OfStep = Callable[[Any, tuple[int, ...]], Iterable[Any]]


class PythonGame(ListedGame):
    """A game given by plain functions of a hashable state. It needs no JAX and no registration.

    The functions must be pure. On first use they are called for each reachable state and joint
    action, and again for a sample to see that they are; from then on the game runs compiled, from
    tables. Each later call that is given the game lists it again, so that edits take effect.
    A state is built from numbers, strings, bytes, None, tuples, frozensets, enums and
    frozen dataclasses. Values by agent are sequences in the order of `agents`, or dicts by name.

    Args:
        agents: Each agent's name, or integer id, and number of actions.
        starts: A list of equally likely start states, or a dict of states to probabilities.
        step: From a state and a tuple of actions to a list of (probability, successor, rewards).
            Probabilities sum to one, or are integer weights. Rewards are by agent, or one for all.
        successors: In place of `step`, for a model without probabilities: from a state and a
            tuple of actions to the list or set of all states that may follow.
        labels: From a state to a dict of every label's truth; with `label_names`, the set of the
            true ones will do.
        label_names: All labels that exist.
        quantities: From a state to a dict of integers that formulas may compare, as in
            `G(level <= 5)`. With it, `labels` may be left out.
        terminal: Whether the episode has ended for everyone.
        finished: By agent, whether it has left the game. From then on it plays action 0.
        legal: By agent, the list of actions that the rules offer.
        observe: By agent, the numbers that it sees. By default all see the state's numbers.
        success: Whether an episode that ends in this state is a success; by default, `terminal`.
        draw: A picture in characters, for traces and rendering.
        max_steps: The time limit. Keep time out of the state.
        within: For a game that is finite only while a formula holds, that formula. States past
            its violation are not listed, and a simulated episode ends there.
        abstraction: Whether this is a model of some other environment, which makes certificates
            "tested" and not "proved". True by default with `successors`.
        max_calls: The most pairs of a state and a joint action, each of which is a call. Python is
            slow to reach the general limits, so this one stops an endless game sooner.

    Raises:
        InputError: An argument is wrong. Mistakes in the functions are raised on first use, with
            the state and actions that showed them.
    """

    def __init__(
        self,
        *,
        agents: Mapping[str, int] | Mapping[int, int],
        starts: Iterable[Hashable] | Mapping[Hashable, float],
        step: OfStep | None = None,
        successors: OfStep | None = None,
        labels: OfState | None = None,
        label_names: Sequence[str] | None = None,
        quantities: OfState | None = None,
        terminal: OfState | None = None,
        finished: OfState | None = None,
        legal: OfState | None = None,
        observe: OfState | None = None,
        success: OfState | None = None,
        draw: Callable[[Any], str] | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        within: str | None = None,
        abstraction: bool | None = None,
        max_calls: int = 1_000_000,
    ) -> None:
        if (step is None) == (successors is None):
            raise InputError("Give either step= (with probabilities) or successors= (without).")
        if labels is None and (quantities is None or label_names):
            raise InputError("Give labels= for formulas to name, quantities= to compare, or both.")
        labels = _no_labels if labels is None else labels
        for name, value in ("max_steps", max_steps), ("max_calls", max_calls):
            if not _is_count(value):
                raise InputError(f"{name} is {value!r}; it must be an integer from 1 to 2^31 - 1.")
        self.agents, self.action_counts = _team(agents)
        self.max_steps, self.finite = int(max_steps), within is None
        self.check_declarations()
        known = KnownStates()
        shares = start_shares(starts, known)
        if label_names is None:
            label_names = call("labels", labels, _declared_labels, next(iter(shares)))
        listed = isinstance(label_names, Collection) and not isinstance(label_names, str)
        if not listed or not all(isinstance(name, str) for name in label_names):
            raise InputError(f"The labels' names must be a list of strings, not {label_names!r}.")
        self.label_names = tuple(sorted(set(label_names)))
        self.quantity_names = ()
        if quantities is not None:
            self.quantity_names = call("quantities", quantities, quantity_names, next(iter(shares)))
        require_apart(self.label_names, self.quantity_names)
        self._stop = None
        if within is not None:
            measured = self.quantity_names
            self._stop = Monitor.from_formula(within, labels=label_names, quantities=measured)
        self._observe, self._draw = observe, draw
        self._listing: Listing | None = None
        self._rules = Rules(
            agents=self.agents,
            action_counts=self.action_counts,
            label_names=self.label_names,
            quantity_names=self.quantity_names,
            known=known,
            starts=shares,
            max_steps=self.max_steps,
            max_calls=int(max_calls),
            basis="tested" if (step is None if abstraction is None else abstraction) else "proved",
            step=step,
            successors=successors,
            labels=labels,
            quantities=quantities,
            terminal=terminal,
            finished=finished,
            legal=legal,
            success=success,
        )

    def listing(self, limits: Limits = DEFAULT_LIMITS) -> Listing:
        if self._listing is None:
            self.freeze()
            if not _is_count(self.max_steps):
                raise InputError(f"max_steps is {self.max_steps!r}; it must be from 1 to 2^31 - 1.")
            declared = ("agents", "action_counts", "label_names", "quantity_names", "max_steps")
            self._rules = replace(self._rules, **{name: getattr(self, name) for name in declared})
            known = KnownStates()
            starts = {known.admit(state): share for state, share in self._rules.starts.items()}
            rules = replace(self._rules, known=known, starts=starts)
            self._listing = Lister(rules, limits).run(self._stop)
            vars(self)["listed_within"] = limits
        return self._listing

    def forget_derived(self) -> None:
        super().forget_derived()
        vars(self).pop("observations", None)
        vars(self).update(_listing=None, listed_within=None)

    @cached_property
    def observations(self) -> np.ndarray:
        names = self.graph.names
        assert names is not None
        if self._observe is None:
            return _own_numbers(names)[:, None]
        seen = [call("observe", self._observe, self._rules.observations, name) for name in names]
        sizes = [own.size for own in seen[0]]
        table = np.zeros((len(names), len(sizes), max(sizes)), np.float32)
        for name, row, by_agent in zip(names, table, seen, strict=True):
            for agent, own in enumerate(by_agent):
                if own.size != sizes[agent]:
                    raise InputError(
                        f"observe({name!r}) gives {self.agents[agent]} {own.size} numbers, but "
                        f"observe({names[0]!r}) gives it {sizes[agent]}. The size must not change."
                    )
                row[agent, : own.size] = own
        return table

    def draw_text(self, state: Any) -> str:
        if self._draw is None or self.graph.names is None:
            return super().draw_text(state)
        return call("draw", self._draw, str, self.graph.names[int(state)])


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) < 2**31


def _team(agents: Mapping[Any, int]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    pairs = agents.items() if isinstance(agents, Mapping) else ()
    if not pairs or not all(isinstance(name, str | Integral) and _is_count(n) for name, n in pairs):
        raise InputError(
            f"agents is {agents!r}. It must give each agent's name and number of actions, "
            "as in {'left': 2, 'right': 3}."
        )
    names: list[Any] = [name if isinstance(name, str) else int(name) for name in agents]
    return tuple(names), tuple(map(int, agents.values()))


def _no_labels(_: Hashable) -> dict[str, bool]:
    return {}


def _declared_labels(returned: Any) -> list[str]:
    if not isinstance(returned, Mapping):
        raise Mistake(
            f"Return a dict of every label to True or False, not {returned!r}. "
            "To return only the true ones, list them all in label_names=."
        )
    return list(returned)


def _own_numbers(states: Sequence[Hashable]) -> np.ndarray:
    """The numbers in each state, if all states are as many numbers; else which state it is."""

    def numbers(value: Any) -> list[Any]:
        value = field_values(value) if is_dataclass(value) else value
        return [n for part in value for n in numbers(part)] if isinstance(value, tuple) else [value]

    rows = [numbers(state) for state in states]
    if len(set(map(len, rows))) == 1:
        table = np.array(rows)
        if table.dtype.kind in "biuf" and table.size and np.abs(table * 1.0).max() < 2**24:
            return table.astype(np.float32)
    return numbering_features(len(states))
