"""Views: small games that stand for a part of a game too large to list."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, LimitError, unknown, users_code
from shieldwall.game.dtypes import is_ours
from shieldwall.game.edits import current
from shieldwall.game.game import Game, flatten
from shieldwall.logic.formula import Formula, Op
from shieldwall.logic.syntax import conjuncts, parse
from shieldwall.spec.profile import Profile
from shieldwall.spec.task import Task


@dataclass(frozen=True, eq=False)
class View:
    """A small game over a few agents, in which chance plays everything else as an adversary.

    A view *covers* the true game if, at the start and after every step while its assumptions hold,

    - the projected state is one that `game` can reach from its start states,
    - the projected step is a step of `game` under the same actions of `agents`,
    - `game` offers those agents no action that the true game does not, and
    - the labels agree, or err only as `understates` and `overstates` declare.

    Shields from views rest on this, and it is tested, not proved.

    Attributes:
        name: What reports call it.
        game: The small game, with finitely many states. Rewards and the sizes of positive weights
            do not matter. Views that share one game object share the work of exploring it. Its
            attributes cannot change from then on.
        project: A JAX function from a true state to a state of `game`. It is saved with the
            shield, so it may use integer arithmetic, comparisons and indexing only.
        agents: The true agent that each agent of `game` stands for; by default, its namesake.
        labels: For each true label that the view knows, the label of `game` that stands for it.
            By default, each label of `game` stands for its namesake.
        understates: True labels that the view may call false when they hold.
        overstates: True labels that the view may call true when they do not hold.
        assumes: A formula that `game` takes for granted up to and including the step being made.
            Other views must ensure it, and such reliance must not run in a circle.
        assumes_earlier: A formula that `game` takes for granted up to the step before. Any view
            may ensure it, this one included.
        fallback: An action for each agent that is also in another view. Every mask holds it, so
            that the agent's masks always have an action in common.
    """

    name: str
    game: Game[Any]
    project: Callable[[Any], Any]
    _: KW_ONLY
    agents: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    understates: Collection[str] = ()
    overstates: Collection[str] = ()
    assumes: str = "true"
    assumes_earlier: str = "true"
    fallback: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check_types()
        # Its graph and compiled code are kept with the game, and would outlive a change of rules.
        self.game.freeze()
        with inside(self):
            own = self.game.label_names
            object.__setattr__(self, "agents", tuple(self.agents or self.game.agents))
        object.__setattr__(self, "labels", dict(self.labels or zip(own, own, strict=True)))
        object.__setattr__(self, "understates", tuple(self.understates))
        object.__setattr__(self, "overstates", tuple(self.overstates))
        object.__setattr__(self, "fallback", dict(self.fallback))
        if not len(self.agents) == len(set(self.agents)) == len(self.game.agents):
            raise InputError(
                f"The view {self.name!r} names the agents {list(self.agents)}, but its game needs "
                f"{len(self.game.agents)} different ones."
            )
        for kind, given, valid in (
            ("label", self.labels.values(), dict.fromkeys(own)),
            ("label", (*self.understates, *self.overstates), self.labels),
            ("agent", self.fallback, self.agents),
        ):
            for name in given:
                if name not in valid:
                    raise unknown(f"{kind} in the view {self.name!r}:", name, valid)
        for agent, count in zip(self.agents, self.game.action_counts, strict=True):
            if self.fallback.get(agent, 0) not in range(count):
                raise InputError(
                    f"The view {self.name!r} gives {agent} the fallback {self.fallback[agent]!r}; "
                    f"its actions are 0 to {count - 1}."
                )

    def _check_types(self) -> None:
        kinds: tuple[tuple[str, Any, str], ...] = (
            ("name", str, "text"),
            ("game", Game, "a Game"),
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

    def expresses(self, formula: str) -> bool:
        """Whether a trace that keeps this conjunct of `split` in the view truly keeps it."""
        helps, harms = parse(formula).fold(_polarity)
        return (
            helps | harms <= self.labels.keys()
            and helps.isdisjoint(self.overstates)
            and harms.isdisjoint(self.understates)
        )

    def key(self, state: Any) -> Any:
        """The key of a true state's projection."""
        projected = self.project(state)
        found, wanted = (
            jax.tree.map(jnp.shape, tree) for tree in (projected, self.game.bounds()[0])
        )
        if jax.tree.flatten(found) != jax.tree.flatten(wanted):
            raise InputError(
                f"The view {self.name!r} projects onto fields of the shapes {found}, "
                f"but a state of its game has {wanted}."
            )
        if any(jnp.result_type(leaf).kind == "f" for leaf in jax.tree.leaves(projected)):
            raise InputError(f"The view {self.name!r} projects onto floats; use // in place of /.")
        return self.pack(flatten(projected))

    def pack(self, states: Any) -> Any:
        """One int32 key for each flattened state of `game`, or -1 outside its bounds."""
        low, high = (bound.astype(np.int32) for bound in self.game.field_bounds)
        inside = ((states >= low) & (states <= high)).all(axis=-1)
        return inside * (((states - low) * self._strides).sum(axis=-1, dtype=np.int32) + 1) - 1

    def unpack(self, key: int) -> np.ndarray:
        """The flattened state that has `key`."""
        low, high = self.game.field_bounds
        return np.asarray(low + key // self._strides % (high - low + 1), np.int32)

    @cached_property
    def _strides(self) -> np.ndarray:
        low, high = self.game.field_bounds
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


def _polarity(node: Formula, parts: list[tuple[set[str], set[str]]]) -> tuple[set[str], set[str]]:
    """The labels whose truth can help to keep a formula, and those whose truth can harm."""
    if node.op is Op.LABEL:
        return {node.label}, set()
    if node.op in (Op.NOT, Op.IMPLIES):
        parts = [(parts[0][1], parts[0][0]), *parts[1:]]
    helps, harms = ({label for part in parts for label in part[side]} for side in (0, 1))
    return (helps | harms,) * 2 if node.op in (Op.XOR, Op.IFF) else (helps, harms)


def split(formula: str, game: Game[Any]) -> tuple[str, ...]:
    """The conjuncts of a formula over the game's labels, spelt so that they parse on their own."""
    return tuple(part for part in conjuncts(formula, game.label_names) if part != "true")


def can_end(game: Game[Any]) -> bool:
    """Whether an episode may end for good. One that is cut off by the time limit could go on."""
    return game.overrides_rule("terminal")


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
    theirs = {
        view.game for view in views if not is_ours(type(view.game)) or hasattr(view.game, "listing")
    }
    now = {old: new for old in theirs if (new := current(old)) is not old}
    views = tuple(replace(v, game=now[v.game]) if v.game in now else v for v in views)
    known = dict.fromkeys(game.label_names)
    for view in views:
        for agent in view.agents:
            if agent not in game.agents:
                raise unknown(f"true agent in the view {view.name!r}:", agent, game.agents)
        counts = tuple(game.action_counts[game.agents.index(agent)] for agent in view.agents)
        if counts != tuple(view.game.action_counts):
            raise InputError(
                f"The agents of the view {view.name!r} have {counts} actions, "
                f"but those of its game have {tuple(view.game.action_counts)}."
            )
        for label in view.labels:
            if label not in known:
                raise unknown(f"true label in the view {view.name!r}:", label, known)
    return views
