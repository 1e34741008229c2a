"""A game's rules as a circuit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, LimitError, users_code
from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.gates import TRUE, Circuit
from shieldwall.game.circuit.monitors import advance
from shieldwall.game.circuit.operation import lift, objects
from shieldwall.game.circuit.sat import Model
from shieldwall.game.circuit.symbolic import Symbolic, call
from shieldwall.game.circuit.terms import Site, Term
from shieldwall.game.circuit.words import Word
from shieldwall.game.dtypes import game_mode, is_ours
from shieldwall.game.game import Game, flatten
from shieldwall.game.quantities import measured
from shieldwall.game.sampling import start_states
from shieldwall.logic.comparison import TESTS, Comparison, require_comparison
from shieldwall.logic.ending import ENDED
from shieldwall.logic.monitor import Monitor

# The most chance outcomes that are taken from a list.
MAX_LISTED = 50_000


class GameCircuit:
    """Makes states, actions and steps of one game, all in one circuit."""

    def __init__(self, game: Game[Any], solver: str = "cadical") -> None:
        game.freeze()
        self.game, self.circuit = game, Circuit(solver=solver)
        if not is_ours(type(game)):
            self.circuit.mode = partial(game_mode, game)
        # JAX traces a function again unless it is the very same object.
        self._wrappers: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._quantity_places: dict[str, tuple[int, int]] = {}

    def state(self) -> "SymbolicState":
        """Any state within the bounds."""
        return SymbolicState(self, Symbolic.fresh(self.circuit, *self.game.field_bounds, np.int32))

    def actions(self) -> Symbolic:
        """Any joint action, available or not."""
        return Symbolic.fresh(self.circuit, 0, np.array(self.game.action_counts) - 1, np.int32)

    @cached_property
    def time(self) -> Symbolic:
        """Any number of steps up to the time limit."""
        return Symbolic.fresh(self.circuit, 0, self.game.max_steps, np.int32)

    def chosen(self, masks: np.ndarray, actions: Symbolic) -> list[int]:
        """For each agent, whether its action is in its row of the literals `masks`."""
        c = self.circuit
        return [
            c.any(c.both(words.equal(c, action, words.constant(k)), m) for k, m in enumerate(row))
            for row, action in zip(np.asarray(masks).tolist(), actions.words(), strict=True)
        ]

    def step(self, state: "SymbolicState", actions: Symbolic) -> "Step":
        """The step under any outcome of chance, which is a new unknown."""
        c, game = self.circuit, self.game
        if (bounds := self._chance_bounds) is not None:
            chance = jax.tree.map(self._unknown_outcome, *bounds)
            possible = state.apply(game.possible_chance, actions, chance).literal()
        else:
            if game.overrides_rule("sample_chance") and not game.overrides_rule("chances"):
                raise LimitError(
                    "The game draws with its own sample_chance, and does not say what it can draw. "
                    "List the outcomes in chances, or describe them with chance_bounds."
                )
            if (count := game.chance_count()) > MAX_LISTED:
                raise LimitError(
                    f"The game has {count:,} outcomes of chance, and at most {MAX_LISTED:,} can be "
                    "listed. Describe them with chance_bounds and possible_chance."
                )
            index = Symbolic.fresh(c, 0, count - 1, np.int32)
            chance, weighted = state.apply(self._listed_outcome, actions, index)
            possible = weighted.literal() if count > 1 else TRUE
        return Step(state, actions, chance, possible, state.apply(self._next, actions, chance))

    @cached_property
    def any_step(self) -> "Step":
        """A step from any state by any joint action, for all the proofs on this circuit."""
        return self.step(self.state(), self.actions())

    @cached_property
    def _chance_bounds(self) -> Any:
        with users_code("Reading the bounds of chance"):
            return self.game.chance_bounds()

    def _unknown_outcome(self, low: Any, high: Any) -> Symbolic:
        with self.circuit.mode():
            dtype = jax.dtypes.canonicalize_dtype(np.asarray(low).dtype)
        if np.dtype(dtype).kind not in "biu":
            raise InputError(f"chance_bounds holds only integers and booleans, not {dtype}.")
        return Symbolic.fresh(self.circuit, low, high, dtype)

    def _listed_outcome(self, state: Any, actions: Any, index: Any) -> tuple[Any, Any]:
        outcomes, weights = self.game.chances(), self.game.chance_weights(state, actions)
        if {len(leaf) for leaf in (*jax.tree.leaves(outcomes), weights)} != {
            self.game.chance_count()
        }:
            raise InputError(
                "The game's chances, chance_weights and chance_count differ in number."
            )
        # Weights that are no distribution rule nothing out: a simulator still draws something.
        weights = jnp.asarray(weights)
        broken = (weights < 0).any() | (weights == 0).all()
        outcome = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], outcomes)
        return outcome, (weights > 0)[index] | broken

    def _next(self, state: Any, actions: Any, chance: Any) -> Any:
        after = self.game.step(state, actions, chance)[0]
        shapes = [[jnp.shape(leaf) for leaf in jax.tree.leaves(s)] for s in (state, after)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"The game's step turns fields of the shapes {shapes[0]} into {shapes[1]}."
            )
        return flatten(after)

    def _families(self, state: Any) -> list[Any]:
        labels = self.game.label(state)
        for k, key in enumerate(labels):
            family = (key,) if isinstance(key, str) else key
            self._places |= {name: (k, i) for i, name in enumerate(family)}
        return [jnp.ravel(truth).astype(bool) for truth in labels.values()]

    def _quantities(self, state: Any) -> list[Any]:
        families = measured(self.game, state)
        for k, family in enumerate(families):
            self._quantity_places |= {name: (k, i) for i, name in enumerate(family)}
        return list(families.values())

    def _on_vector(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(vector: Any, *more: Any) -> Any:
            return function(self.game.unflatten(vector), *more)

        return self._wrappers.setdefault(function, wrapper)

    @cached_property
    def listed_starts(self) -> np.ndarray:
        """int64 [starts, fields]."""
        return start_states(self.game).astype(np.int64)


@dataclass(frozen=True, eq=False)
class SymbolicState:
    """A state as the int32 `vector` of `flatten`. Everything about it is built on first use."""

    rules: GameCircuit
    vector: Symbolic

    def apply(self, function: Callable[..., Any], *more: Any, doing: str = "") -> Any:
        """`function(state, *more)`, as for `symbolic.call`."""
        doing = doing or f"Tracing {getattr(function, '__name__', 'the function').lstrip('_')}"
        rules = self.rules
        return call(rules.circuit, rules._on_vector(function), self.vector, *more, doing=doing)

    @cached_property
    def fields(self) -> list[Word]:
        return self.vector.words()

    @cached_property
    def _labels(self) -> list[Symbolic]:
        # Asking for the names checks that each is used once, and has one value.
        if not self.rules.game.label_names:
            return []
        return self.apply(self.rules._families, doing="Tracing the game's labels")

    def label(self, name: str) -> int:
        if name == ENDED:
            return self.terminal
        families, places = self._labels, self.rules._places
        if name not in places:
            return self._compared(require_comparison(name, places))
        family, i = places[name]
        return families[family][i].literal()

    @cached_property
    def _quantities(self) -> list[Symbolic]:
        return self.apply(self.rules._quantities, doing="Tracing the game's quantities")

    def _quantity(self, name: str) -> Word:
        families = self._quantities
        family, i = self.rules._quantity_places[name]
        return families[family][i].word()

    def _compared(self, comparison: Comparison) -> int:
        """Words are as wide as their numbers, so this is exact for all types and constants."""
        c, test = self.rules.circuit, TESTS[comparison.relation]
        a, b = comparison.sides(self.rules.game.quantity_names, self._quantity)
        b = b if isinstance(b, Word) else words.constant(b)
        if test(0, 1) == test(1, 0):
            return words.equal(c, a, b) ^ test(0, 1)
        a, b = (a, b) if test(0, 1) else (b, a)
        return words.less(c, b, a) ^ 1 if test(0, 0) else words.less(c, a, b)

    def watch(self, monitor: Monitor, before: Word) -> Word:
        """The monitor's state after it reads this state's labels."""
        return advance(self.rules.circuit, monitor, before, list(map(self.label, monitor.labels)))

    @cached_property
    def available(self) -> np.ndarray:
        """Literals, `[agents, actions]`."""
        return self.apply(self.rules.game.available).literals()

    @cached_property
    def finished(self) -> np.ndarray:
        return self.apply(self.rules.game.finished).literals()

    @cached_property
    def terminal(self) -> int:
        ended = self.apply(self.rules.game.terminal)
        if ended.shape != ():
            raise InputError("The game's terminal must return one bool for the whole team.")
        return ended.literal()

    @cached_property
    def described_start(self) -> int | None:
        """What the game's `possible_start` says, if it has one."""
        possible = self.apply(self.rules.game.possible_start)
        return None if possible is None else possible.literal()

    @cached_property
    def start(self) -> int:
        """Holds in every start state; and in no other, unless the game's `possible_start` does."""
        if self.described_start is not None:
            return self.described_start
        return tables.member(self.rules.circuit, self.fields, self.rules.listed_starts)


@dataclass(frozen=True, eq=False)
class Step:
    """One step. Nothing here says that the actions are available, or that the episode goes on.

    Attributes:
        chance: The outcome, as a pytree of `Symbolic`.
        possible: Whether chance can have that outcome here.
        result: The flattened next state just as the game gives it, within the bounds or not.
    """

    before: SymbolicState
    actions: Symbolic
    chance: Any
    possible: int
    result: Symbolic

    def escape(self, field: int) -> int:
        """Whether this field of the next state is outside its bounds. Proofs must rule that out."""
        rules = self.before.rules
        low, high = (int(bound[field]) for bound in rules.game.field_bounds)
        return words.between(rules.circuit, self.result[field].word(), low, high) ^ 1

    @cached_property
    def after(self) -> SymbolicState:
        """The next state. A field that escapes is held at its nearest bound."""
        rules = self.before.rules
        c, (low, high) = rules.circuit, (bound.tolist() for bound in rules.game.field_bounds)
        terms = [
            Term(Site("clamp", None), partial(words.clamp, c, low=least, high=most), [term])
            for term, least, most in zip(lift(c, self.result.array), low, high, strict=True)
        ]
        vector = Symbolic(c, self.result.shape, np.int32, partial(objects, terms, [-1]))
        return SymbolicState(rules, vector)

    def decode(self, model: Model) -> tuple[Any, np.ndarray, Any]:
        """The arguments of the game's `step`: the state, the actions and the outcome of chance."""
        chance = jax.tree.map(lambda leaf: leaf.decode(model), self.chance)
        state = self.before.rules.game.unflatten(self.before.vector.decode(model))
        return state, self.actions.decode(model), chance
