"""The rules of a game, written once for the simulator, the trainer and the exact graph."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any, Generic, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.errors import InputError, LimitError, unknown, users_code
from shieldwall.game import dtypes
from shieldwall.game.draw import draw_between, draw_weighted, thresholds
from shieldwall.game.dtypes import flatten as flatten
from shieldwall.game.dtypes import whole_fields as whole_fields
from shieldwall.game.quantities import compare, measured, require_narrow_constants
from shieldwall.limits import MAX_ACTIONS
from shieldwall.logic.comparison import Comparison, covers, require_apart, require_comparison
from shieldwall.logic.ending import ENDED
from shieldwall.runtime.actions import place_of

State = TypeVar("State")

# A start that is rarer than this is too fine for a draw in float32.
_RARE_START = 2.0**-16
_DERIVED = "_x64", "field_bounds", "_bool_fields", "label_names", "quantity_names", "_can_end"

# A key is one label with a scalar, or a family of labels with an array of as many entries.
Labels = dict[str | tuple[str, ...], Array]


class Game(ABC, Generic[State]):
    """A Markov game whose agents all act at once.

    A state is a pytree, usually a NamedTuple, of int32 and bool arrays. Facts about the last step
    belong in it; time does not. Methods that take a state are pure JAX functions of one state.
    Joint actions are numbered with the last agent's action changing fastest. Whatever types the
    rules return are cast to those of a state. Once a game is in use its public attributes cannot be
    set; any other edit of its rules takes effect with the next call that is given the game.

    Attributes:
        agents: The agents' names, or integer ids.
        action_counts: How many actions each agent has.
        max_steps: The time limit of an episode.
        finite: False if the states can be listed only as far as the formula's violations.
        rough_states: A guess at the number of states, right to a factor of ten, by which a game
            that is far too large is refused at once.
        action_names: What the actions are called, where all agents have the same ones.
    """

    agents: tuple[str, ...]
    action_counts: tuple[int, ...]
    max_steps: int
    finite: bool = True
    rough_states: int = 0
    action_names: tuple[str, ...] = ()

    _frozen = False

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # Caches tell games apart by identity, which a dataclass would have replaced.
        for name in ("__eq__", "__hash__"):
            setattr(cls, name, getattr(object, name))
        return super().__new__(cls)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not dtypes.is_ours(cls):
            setattr(cls, "__getattribute__", dtypes.typed_rule)  # noqa: B010

    def __setattr__(self, name: str, value: Any) -> None:
        if self._frozen and not name.startswith("_"):
            raise InputError(
                f"The game's {name!r} cannot change once the game is in use: what was proved "
                "about it would no longer hold. Make a new game."
            )
        super().__setattr__(name, value)

    @abstractmethod
    def bounds(self) -> tuple[State, State]:
        """The least and greatest value of each field, as two states of numpy arrays."""

    @abstractmethod
    def starts(self) -> tuple[State, np.ndarray]:
        """All start states, stacked along a first axis, and their positive weights."""

    @abstractmethod
    def step(
        self, state: State, actions: Int[Array, " agents"], chance: Any
    ) -> tuple[State, Float[Array, " agents"]]:
        """The next state and each agent's reward, given one outcome of chance."""

    @abstractmethod
    def observe(self, state: State, time: Int[Array, ""]) -> Float[Array, "agents features"]:
        """What each agent sees after `time` steps, as float32."""

    def label(self, state: State) -> Labels:
        """The truth of every label. A tuple of names takes an array."""
        return {}

    def quantities(self, state: State) -> Labels:
        """Integers that formulas may compare, as in `G(level <= 5)`, named like labels."""
        return {}

    def observation_bounds(self) -> tuple[Any, Any]:
        """The least and greatest value of each feature: two numbers, or two vectors."""
        return -np.inf, np.inf

    def global_state(self, state: State, time: Int[Array, ""]) -> Float[Array, " features"]:
        """What a central critic sees."""
        return self.observe(state, time).ravel()

    def chances(self) -> Any:
        """All outcomes of chance, stacked along a first axis. By default there is just one."""
        return np.zeros(1, np.int32)

    def chance_count(self) -> int:
        """The length of `chances`. Override it, with `sample_chance`, if that list is huge."""
        return len(jax.tree.leaves(self.chances())[0])

    def chance_weights(self, state: State, actions: Int[Array, " agents"]) -> Int[Array, " chance"]:
        """Each outcome's weight. Integers below 2^31 keep probabilities exact."""
        return jnp.ones(self.chance_count(), jnp.int32)

    def sample_chance(self, key: Array, state: State, actions: Int[Array, " agents"]) -> Any:
        """One outcome, drawn by its weight."""
        drawn: Any = 0
        if self.chance_count() > 1:
            drawn = draw_weighted(key, self._checked_weights(state, actions))
        return jax.tree.map(lambda outcomes: jnp.asarray(outcomes)[drawn], self.chances())

    def chance_bounds(self) -> tuple[Any, Any] | None:
        """For proofs, if the outcomes are too many to list: the least and greatest of each part."""
        return None

    def possible_chance(self, state: State, actions: Array, chance: Any) -> Bool[Array, ""]:
        """True of every outcome that can happen here. It may be true of others in the bounds."""
        return jnp.ones((), bool)

    def possible_start(self, state: State) -> Bool[Array, ""] | None:
        """For proofs, if `sample_start` draws more than `starts` lists: true of all it can draw."""
        return None

    def sample_start(self, key: Array) -> State:
        """One start state, drawn by its weight."""
        states, weights = self.starts()
        weights, count = dtypes.start_weights(weights), len(weights)
        drawn: Any = 0
        if weights.min() < weights.sum() * _RARE_START and not dtypes.written.get():
            ends = thresholds(weights / weights.sum(), np.array([0, count]))
            drawn = draw_between(key, ends, 0, count, count)
        elif count > 1:
            totals = jnp.asarray(np.cumsum(weights) / np.sum(weights), jnp.float32)
            drawn = jnp.searchsorted(totals[:-1], jax.random.uniform(key), side="right")
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[drawn], states)

    def terminal(self, state: State) -> Bool[Array, ""]:
        """Whether the episode has ended for everyone."""
        return jnp.zeros((), bool)

    def finished(self, state: State) -> Bool[Array, " agents"]:
        """Whose episode has ended. A finished agent stays finished and plays action 0."""
        return jnp.broadcast_to(self.terminal(state), (len(self.agents),))

    def success(self, state: State) -> Bool[Array, ""]:
        """Whether an episode that ends here, at the time limit or before it, is a success."""
        return self.terminal(state)

    def legal(self, state: State) -> Bool[Array, "agents actions"]:
        """The actions that the rules offer, at least one for each agent."""
        return jnp.ones((len(self.agents), max(self.action_counts)), bool)

    def draw_text(self, state: State) -> str:
        """A picture in characters of one state, given as numpy arrays."""
        return str(jax.tree.map(lambda leaf: np.asarray(leaf).tolist(), state))

    def draw_image(self, state: State) -> np.ndarray | None:
        """An RGB picture (uint8, height by width by 3) of one state, if the game has one."""
        return None

    # What follows is derived from the above; games do not override it.

    def freeze(self) -> None:
        vars(self)["_frozen"] = True
        if not dtypes.is_ours(type(self)):
            vars(self).setdefault("_x64", jax.enable_x64.value)

    def forget_derived(self) -> None:
        """Drop all that was derived from the rules."""
        for name in _DERIVED:
            vars(self).pop(name, None)

    def check_declarations(self) -> None:
        for name in ("agents", "action_counts", "max_steps"):
            if not hasattr(self, name):
                raise InputError(f"The game must have the attribute {name!r}.")
        if callable(getattr(self, "labels", None)) and not self.overrides_rule("label"):
            raise InputError("The game has a method 'labels', but the rule is 'label'. Rename it.")
        named = all(isinstance(agent, str) or type(agent) is int for agent in self.agents)
        if not named or len(set(map(str, self.agents))) < len(set(self.agents)):
            raise InputError(
                f"The game's agents are {self.agents!r}. Each needs a name or a plain int, and no "
                "two may be spelt alike."
            )
        for count in self.action_counts:
            if isinstance(count, Integral) and count > MAX_ACTIONS:
                raise LimitError(
                    f"An agent has {count:,} actions, and the limit is {MAX_ACTIONS:,}. Merge "
                    "actions that do the same, or spread one choice over several steps."
                )

    def overrides_rule(self, rule: str) -> bool:
        return getattr(getattr(self, rule), "__func__", None) is not getattr(Game, rule)

    def _checked_weights(self, state: State, actions: Array) -> Array:
        if dtypes.is_ours(type(self)) or dtypes.written.get():
            return self.chance_weights(state, actions)
        what, count = "The game's chance_weights", self.chance_count()
        with dtypes.uncast(self):
            return dtypes.whole_weights(what, count, self.chance_weights, state, actions)

    def available(self, state: State) -> Bool[Array, "agents actions"]:
        """The legal actions that exist for each agent; only action 0 once it has finished."""
        action = np.arange(max(self.action_counts))[None]
        exists = action < np.array(self.action_counts)[:, None]
        return jnp.where(self.finished(state)[:, None], action == 0, self.legal(state) & exists)

    def sample_step(
        self, key: Array, state: State, actions: Int[Array, " agents"]
    ) -> tuple[State, Float[Array, " agents"]]:
        """Compiled code cannot raise, so weights that are none make the rewards NaN."""
        after, rewards = self.step(state, actions, self.sample_chance(key, state, actions))
        trusted = dtypes.is_ours(type(self)) or dtypes.written.get()
        if (
            not trusted
            and self.overrides_rule("chance_weights")
            and not self.overrides_rule("sample_chance")
        ):
            weights = self.chance_weights(state, actions)
            offered = self.available(state)[np.arange(len(self.agents)), actions].all()
            faulty = ((weights < 0).any() | ~weights.any()) & offered & ~self.terminal(state)
            rewards = jnp.where(faulty, np.float32(np.nan), rewards)
        return after, rewards

    def unflatten(self, vector: Any) -> State:
        """The inverse of `flatten`, for numpy or JAX arrays with any leading axes."""
        leaves, structure = jax.tree.flatten(self.bounds()[0])
        fields, offset = [], 0
        for leaf, flag in zip(map(np.asarray, leaves), self._bool_fields, strict=True):
            field = vector[..., offset : offset + leaf.size].reshape(vector.shape[:-1] + leaf.shape)
            fields.append(field.astype(bool if flag else np.int32))
            offset += leaf.size
        return jax.tree.unflatten(structure, fields)

    @cached_property
    def _bool_fields(self) -> list[bool]:
        return dtypes.flag_fields(self)

    @cached_property
    def field_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`bounds`, flattened."""
        lows, highs = map(whole_fields, self.bounds())
        if list(map(np.size, lows)) != list(map(np.size, highs)):
            raise InputError("The game's two bounds must be states of the same shape.")
        low, high = (
            np.concatenate([np.ravel(leaf).astype(np.float64) for leaf in bound])
            for bound in (lows, highs)
        )
        if low.min(initial=0) < -(2**31) or high.max(initial=0) >= 2**31:
            raise InputError(
                f"The game's bounds are too wide: they reach from {low.min():,.0f} to "
                f"{high.max():,.0f}, and a field has 32 bits. Split it into several."
            )
        return low.astype(np.int64), high.astype(np.int64)

    @cached_property
    def label_names(self) -> tuple[str, ...]:
        names: list[str] = []

        def collect(vector: Array) -> None:
            for key, truth in self.label(self.unflatten(vector)).items():
                family = (key,) if isinstance(key, str) else key
                if len(family) != math.prod(jnp.shape(truth)):
                    raise InputError(f"The labels {key!r} got values of shape {jnp.shape(truth)}.")
                names.extend(family)

        with users_code("Tracing the game's labels"):
            jax.eval_shape(collect, jax.ShapeDtypeStruct(self.field_bounds[0].shape, jnp.int32))
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise InputError(f"Two labels are called {name!r}.")
        return tuple(names)

    def has_quantities(self) -> bool:
        """Whether it has that rule. An array of the same name is the game's own affair."""
        return callable(self.quantities) and self.overrides_rule("quantities")

    @cached_property
    def quantity_names(self) -> tuple[str, ...]:
        names: list[str] = []

        def collect(vector: Array) -> None:
            names.extend(chain(*measured(self, self.unflatten(vector))))

        if self.has_quantities():
            with users_code("Tracing the game's quantities"), dtypes.game_mode(self):
                jax.eval_shape(collect, jax.ShapeDtypeStruct(self.field_bounds[0].shape, jnp.int32))
                require_narrow_constants(self)
            for name in (name for name, count in Counter(names).items() if count > 1):
                raise InputError(f"Two quantities are called {name!r}.")
            require_apart(self.label_names, names)
        return tuple(names)

    def require_names(self, kind: str, names: Iterable[str]) -> None:
        """Refuses what is no label, no quantity and no comparison of quantities."""
        labels, quantities = frozenset(self.label_names), frozenset(self.quantity_names)
        for name in names:
            if name not in labels and not covers(quantities, name):
                raise unknown(kind, name, (*self.label_names, *self.quantity_names))

    def _compared(self, state: State, comparisons: list[Comparison]) -> Array:
        return compare(self, state, comparisons)

    def valuation(self, state: State, names: Sequence[str] | None = None) -> Bool[Array, " labels"]:
        """The truth of the labels and comparisons `names`, or of all `label_names`."""
        families = {
            (key,) if isinstance(key, str) else key: jnp.ravel(truth).astype(bool)
            for key, truth in self.label(state).items()
        }
        parts = list(families.values())
        if names is not None:
            if ENDED in names:
                families[ENDED,] = jnp.ravel(self.terminal(state))
            # Picking from the families lets the compiler drop those that nobody reads.
            place = {name: (key, i) for key in families for i, name in enumerate(key)}
            if others := tuple(name for name in names if name not in place):
                comparisons = [require_comparison(name, place) for name in others]
                families[others] = self._compared(state, comparisons)
                place |= {name: (others, i) for i, name in enumerate(others)}
            parts = [families[key][i : i + 1] for key, i in map(place.__getitem__, names)]
        return jnp.concatenate(parts) if parts else jnp.zeros(0, bool)

    def agent_index(self, agent: str) -> int:
        """An integer id may be given as text, as it is in files and on the command line."""
        return place_of(agent, self.agents)

    def agent_named(self, agent: str) -> str:
        return self.agents[self.agent_index(agent)]
