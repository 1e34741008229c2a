"""Views: small games that stand for a part of a game too large to list."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, LimitError, unknown, users_code
from shieldwall.game.dtypes import is_ours
from shieldwall.game.edits import current
from shieldwall.game.game import Game, flatten
from shieldwall.logic.comparison import covers, require_comparison
from shieldwall.logic.formula import Formula, Op
from shieldwall.logic.syntax import conjuncts, parse
from shieldwall.spec.profile import Profile
from shieldwall.spec.task import Task


@dataclass(frozen=True, eq=False)
class View:
    """A small part of a game, in which everything else is an adversary.

    Given only `project`, its steps, labels and legal actions are derived from the true game. Given
    a `game` too, that has to *cover* the true one: at the start and after every step while its
    assumptions hold,

    - the projected state is one that `game` can reach from its start states,
    - the projected step is a step of `game` under the same actions of `agents`,
    - `game` offers those agents no action that the true game does not, and
    - the labels agree, or err only as `understates` and `overstates` declare.

    Attributes:
        name: What reports call it.
        game: A small game with finitely many states, whose chance is the adversary. Rewards and
            the sizes of positive weights do not matter. Views that share one game object share the
            work of exploring it. Its attributes cannot change from then on.
        project: A JAX function from a true state to some integers and booleans: a state of
            `game`, if there is one. It is saved with the shield, so it may use integer arithmetic,
            comparisons and indexing only.
        agents: The true agent that each agent of `game` stands for; by default, its namesake.
            With no game, by default those whose actions the projection depends on.
        labels: For each true label or quantity that the view knows, that of `game` which stands
            for it; by default, namesakes. A view with no game finds its labels by itself.
        understates: True labels that the view may call false when they hold.
        overstates: True labels that the view may call true when they do not hold.
        assumes: A formula that the view takes for granted up to and including the step being made.
            Other views must ensure it, and such reliance must not run in a circle.
        assumes_earlier: A formula that the view takes for granted up to the step before. Any view
            may ensure it, this one included.
        fallback: An action for each agent that is also in another view. Every mask holds it, so
            that the agent's masks always have an action in common. Views with no game find one.
    """

    name: str
    game: Game[Any] | None = None
    project: Callable[[Any], Any] = None  # type: ignore[assignment]
    _: KW_ONLY
    agents: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    understates: Collection[str] = ()
    overstates: Collection[str] = ()
    assumes: str = "true"
    assumes_earlier: str = "true"
    fallback: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._read_fields()
        if self.game is not None:
            self._fit(self.game)
        elif len(set(self.agents)) < len(self.agents):
            raise InputError(f"The view {self.name!r} names an agent twice: {list(self.agents)}.")
        elif any(true != own for true, own in self.labels.items()):
            raise InputError(f"The view {self.name!r} has no game, so leave out its labels.")

    def _fit(self, game: Game[Any]) -> None:
        # Its graph and compiled code are kept with the game, and would outlive a change of rules.
        game.freeze()
        with inside(self):
            own = (*game.label_names, *game.quantity_names)
            object.__setattr__(self, "agents", self.agents or tuple(game.agents))
        object.__setattr__(self, "labels", self.labels or dict(zip(own, own, strict=True)))
        if not len(self.agents) == len(set(self.agents)) == len(game.agents):
            raise InputError(
                f"The view {self.name!r} names the agents {list(self.agents)}, but its game needs "
                f"{len(game.agents)} different ones."
            )
        game.require_names(f"label in the view {self.name!r}:", self.labels.values())
        inexact = (*self.understates, *self.overstates)
        for name in (name for name in inexact if self.labels.get(name) in game.quantity_names):
            raise InputError(
                f"The view {self.name!r} must know the quantity {name!r} exactly. It may err on a "
                f"comparison, such as '{name} <= 5', that has an entry of its own in its labels."
            )
        for kind, given, valid in (
            ("label", inexact, self.labels),
            ("agent", self.fallback, self.agents),
        ):
            for name in given:
                if name not in valid:
                    raise unknown(f"{kind} in the view {self.name!r}:", name, valid)
        self.check_fallback(dict(zip(self.agents, game.action_counts, strict=True)))

    def check_fallback(self, action_counts: Mapping[str, int]) -> None:
        for agent, count in action_counts.items():
            if self.fallback.get(agent, 0) not in range(count):
                raise InputError(
                    f"The view {self.name!r} gives {agent} the fallback {self.fallback[agent]!r}; "
                    f"its actions are 0 to {count - 1}."
                )

    def _read_fields(self) -> None:
        """Checks each one's type, and keeps a copy of each collection."""
        kinds: tuple[tuple[str, Any, str], ...] = (
            ("name", str, "text"),
            ("game", Game | None, "a Game, or left out"),
            ("project", Callable, "a function of the true state"),
            ("agents", Sequence, "a list of agents"),
            ("labels", Mapping, "a dict from true labels to those of its game"),
            ("understates", Collection, "a list of labels"),
            ("overstates", Collection, "a list of labels"),
            ("assumes", str, "a formula, as text"),
            ("assumes_earlier", str, "a formula, as text"),
            ("fallback", Mapping, "a dict from agents to actions"),
        )
        for name, kind, wanted in kinds:
            value = getattr(self, name)
            if not isinstance(value, kind) or (isinstance(value, str) and kind is not str):
                raise InputError(
                    f"In the view {self.name!r}, {name} must be {wanted}, not {value!r}."
                )
            if kind in (Mapping, Sequence, Collection):
                object.__setattr__(self, name, dict(value) if kind is Mapping else tuple(value))

    def knows(self, label: str) -> bool:
        """Whether it has this true label, or all the quantities of this comparison."""
        return covers(self.labels, label)

    def own_name(self, label: str) -> str:
        """What stands in its game for a true label or comparison that it `knows`."""
        if label in self.labels:
            return self.labels[label]
        return str(require_comparison(label, self.labels).renamed(self.labels))

    def expresses(self, formula: str) -> bool:
        """Whether a trace that keeps this conjunct of `split` in the view truly keeps it."""
        helps, harms = polarity(formula)
        return (
            all(map(self.knows, helps | harms))
            and helps.isdisjoint(self.overstates)
            and harms.isdisjoint(self.understates)
        )

    def key(self, state: Any) -> Any:
        """The key of a true state's projection."""
        return self.pack(self.projected(state))

    def projected(self, state: Any) -> Any:
        """A true state's projection, flattened."""
        projected = self.project(state)
        shaped = projected if self.game is None else self.game.bounds()[0]
        found, wanted = (jax.tree.map(jnp.shape, tree) for tree in (projected, shaped))
        if jax.tree.flatten(found) != jax.tree.flatten(wanted):
            raise InputError(
                f"The view {self.name!r} projects onto fields of the shapes {found}, "
                f"but a state of its game has {wanted}."
            )
        if not any(map(jnp.size, jax.tree.leaves(projected))):
            raise InputError(f"The view {self.name!r} projects onto nothing: {projected!r}.")
        if any(jnp.result_type(leaf).kind == "f" for leaf in jax.tree.leaves(projected)):
            raise InputError(f"The view {self.name!r} projects onto floats; use // in place of /.")
        return flatten(projected)

    @property
    def field_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Of its flattened states. A view with no game has them once it is derived."""
        if self.game is None:
            raise InputError(f"The view {self.name!r} has no game, and is not derived yet.")
        return self.game.field_bounds

    def pack(self, states: Any) -> Any:
        """One int32 key for each flattened state of the view, or -1 outside its bounds."""
        low, high = (bound.astype(np.int32) for bound in self.field_bounds)
        inside = ((states >= low) & (states <= high)).all(axis=-1)
        return inside * (((states - low) * self._strides).sum(axis=-1, dtype=np.int32) + 1) - 1

    def unpack(self, key: int) -> np.ndarray:
        """The flattened state that has `key`."""
        low, high = self.field_bounds
        return np.asarray(low + key // self._strides % (high - low + 1), np.int32)

    @cached_property
    def _strides(self) -> np.ndarray:
        low, high = self.field_bounds
        sizes = (high - low + 1).tolist()
        if math.prod(sizes) >= 2**31:
            raise LimitError(
                f"The bounds of the view {self.name!r} span {math.prod(sizes):,} states, and the "
                "limit is 2^31. Tighten its game's bounds, or leave fields out."
            )
        return np.cumprod([1, *sizes[:-1]]).astype(np.int32)


@contextmanager
def inside(view: View) -> Iterator[None]:
    """Names the view in what goes wrong with its game, lest that be taken for the true game."""
    try:
        with users_code("Reading its game"):
            yield
    except InputError as error:
        raise type(error)(f"In the view {view.name!r}: {error}") from error


@lru_cache(maxsize=1 << 14)
def polarity(formula: str) -> tuple[frozenset[str], frozenset[str]]:
    """The labels whose truth can help to keep a formula, and those whose truth can harm."""
    helps, harms = parse(formula).fold(_polarity)
    return frozenset(helps), frozenset(harms)


def _polarity(node: Formula, parts: list[tuple[set[str], set[str]]]) -> tuple[set[str], set[str]]:
    if node.op is Op.LABEL:
        return {node.label}, set()
    if node.op in (Op.NOT, Op.IMPLIES):
        parts = [(parts[0][1], parts[0][0]), *parts[1:]]
    helps, harms = ({label for part in parts for label in part[side]} for side in (0, 1))
    return (helps | harms,) * 2 if node.op in (Op.XOR, Op.IFF) else (helps, harms)


def split(formula: str, game: Game[Any]) -> tuple[str, ...]:
    """The conjuncts of a formula over the game's labels, spelt so that they parse on their own."""
    parts = conjuncts(formula, game.label_names, game.quantity_names)
    return tuple(part for part in parts if part != "true")


def can_end(game: Game[Any]) -> bool:
    """Whether an episode may end for good. One that is cut off by the time limit could go on."""
    return game.overrides_rule("terminal")


def can_derive(game: Game[Any]) -> bool:
    """Whether the rules are JAX, and not a graph that was listed or read."""
    return not hasattr(type(game), "listed_graph")


def views_of(task: Task, formula: str, profile: Profile) -> tuple[View, ...]:
    """The task's views for a formula and a profile in plain text, checked against its game."""
    if task.views is None:
        raise InputError(f"The task {task.name!r} has no views. Give it some with Task(views=...).")
    if not callable(task.views):
        raise InputError(
            "The task's views must be a function that gives them, such as "
            "Task(views=lambda formula, profile: [...])."
        )
    with users_code("Calling the task's views(formula, profile)"):
        given = task.views(formula, profile)
        game, views = task.game, tuple(given) if isinstance(given, Iterable) else ()
    if not views or not all(isinstance(view, View) for view in views):
        raise InputError(f"The task's views must be a list of one View or more, not {given!r}.")
    if len({view.name for view in views}) < len(views):
        raise InputError(f"Views need different names, not {[view.name for view in views]}.")
    written = {view.game for view in views if view.game is not None}
    theirs = {own for own in written if not is_ours(type(own)) or hasattr(own, "listing")}
    now = {old: new for old in theirs if (new := current(old)) is not old}
    views = tuple(replace(v, game=now[v.game]) if v.game in now else v for v in views)
    if not can_derive(game) and any(view.game is None for view in views):
        raise InputError("Views can be derived only from a game whose rules are written in JAX.")
    for view in views:
        for agent in (*view.agents, *view.fallback):
            if agent not in game.agents:
                raise unknown(f"true agent in the view {view.name!r}:", agent, game.agents)
        counts = tuple(game.action_counts[game.agents.index(agent)] for agent in view.agents)
        if view.game is None:
            view.check_fallback(dict(zip(game.agents, game.action_counts, strict=True)))
        elif counts != tuple(view.game.action_counts):
            raise InputError(
                f"The agents of the view {view.name!r} have {counts} actions, "
                f"but those of its game have {tuple(view.game.action_counts)}."
            )
        named = (*view.labels, *view.understates, *view.overstates)
        game.require_names(f"true label in the view {view.name!r}:", named)
    return views
