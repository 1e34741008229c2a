"""One meaning for a user's rules: whoever calls them gets the same types, from the same mode."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params
from jaxtyping import Array, Int

from shieldwall.errors import InputError
from shieldwall.xla import forget_copies, full_precision

BAD_STEP = (
    "A step of the game gave a reward that is not a number, or its chance_weights were negative, "
    "all zero, or 2^31 and more. `shieldwall conform` looks for the state."
)
# Longer lists of outcomes are never built just to look at them.
MOST_LISTED_CHANCES = 2**20

_RESULTS = {
    **dict.fromkeys(("terminal", "finished", "success", "legal"), np.bool_),
    **dict.fromkeys(("observe", "global_state"), np.float32),
}
_DICTS = ("label", "quantities")
RULES = frozenset({*_RESULTS, *_DICTS, "step", "chance_weights", "sample_chance", "sample_start"})
_ENDS = (-(2**63), 2**63 - 1, 2**64 - 1)

_uncast = ContextVar("uncast", default=False)
written = ContextVar("written", default=False)
# JAX traces inner jits anew for each value of this.
_second_trace = jax.make_user_context(False)


def is_ours(thing: Any) -> bool:
    """Whether a class or function is this package's own, and so known to keep to the types."""
    return str(getattr(thing, "__module__", "")).startswith("shieldwall.")


@contextmanager
def _holding(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


@contextmanager
def as_written() -> Iterator[None]:
    """No casts and no guards: the programs whose text the first run folders were stamped with."""
    with _holding(_uncast), _holding(written):
        yield


@contextmanager
def uncast(game: Any) -> Iterator[None]:
    """The rules give what the user's code returns, as they do when they call each other."""
    with game_mode(game), _holding(_uncast):
        yield


@contextmanager
def game_mode(game: Any) -> Iterator[None]:
    """The 32-bit or 64-bit mode in which the game was first used, and exact matrix products."""
    with jax.enable_x64(vars(game).get("_x64", jax.enable_x64.value)), full_precision():
        yield


def typed_rule(game: Any, name: str) -> Any:
    """`__getattribute__` of users' games, which casts what their `RULES` return."""
    found = object.__getattribute__(game, name)
    if name not in RULES or _uncast.get() or not callable(found):
        return found
    rule: Any = partial(_call, game, name, found)
    rule.__name__, rule.__func__ = name, getattr(found, "__func__", None)
    return rule


def _call(game: Any, name: str, rule: Any, /, *given: Any, **named: Any) -> Any:
    def run(*given: Any) -> Any:
        if is_ours(rule):
            return rule(*given, **named)
        with _holding(_uncast):
            return rule(*given, **named)

    with game_mode(game):
        if name in ("step", "chance_weights") and len(given) > 1:
            given = (given[0], jnp.asarray(given[1], jnp.int32), *given[2:])
        if name == "chance_weights":
            return whole_weights("The game's chance_weights", game.chance_count(), run, *given)
        result = run(*given)
        if name == "step":
            after, rewards = result
            return _as_state(game, after), jnp.asarray(rewards, jnp.float32)
        if name == "sample_start":
            return _as_state(game, result)
        if name == "sample_chance":
            return _as_chance(game, result)
        return result if name in _DICTS else jnp.asarray(result, _RESULTS[name])


def whole_fields(state: Any) -> list[Any]:
    """The leaves of a state. Floats are refused: cut to integers, they make another game."""
    leaves = jax.tree.leaves(state)
    if any(jnp.result_type(leaf).kind not in "biu" for leaf in leaves):
        kinds = jax.tree.map(lambda leaf: jnp.result_type(leaf).name, state)
        raise InputError(f"A state holds only integers and booleans, and this one has {kinds}.")
    return leaves


def flatten(state: Any) -> Int[Array, " fields"]:
    """A state as one vector, the form in which graphs and shields hold it."""
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.int32) for leaf in whole_fields(state)])


def _as_state(game: Any, state: Any) -> Any:
    leaves, low = whole_fields(state), game.field_bounds[0]
    wanted, structure = jax.tree.flatten(game.unflatten(low))
    if list(map(jnp.shape, leaves)) == list(map(np.shape, wanted)):
        pairs = zip(leaves, wanted, strict=True)
        return jax.tree.unflatten(structure, [jnp.asarray(a).astype(b.dtype) for a, b in pairs])
    if (size := sum(map(jnp.size, leaves))) != len(low):
        raise InputError(
            "The game's step and sample_start must return a state shaped like its bounds. "
            f"One gave {size} fields for {len(low)}."
        )
    return game.unflatten(flatten(state))


def _as_chance(game: Any, drawn: Any) -> Any:
    """A drawn outcome in the types of the listed ones, if it is of their kind."""
    listed = game.chances() if game.chance_count() <= MOST_LISTED_CHANCES else None
    structure: Any = jax.tree.structure(listed)
    if structure != jax.tree.structure(drawn):
        return drawn

    def cast(leaf: Any, outcomes: Any) -> Any:
        fits = len(outcomes) == game.chance_count() and jnp.result_type(leaf).kind != "f"
        wanted = jnp.result_type(outcomes)
        return jnp.asarray(leaf).astype(wanted) if fits or wanted.kind == "f" else leaf

    return jax.tree.map(cast, drawn, listed)


def flag_fields(game: Any) -> list[bool]:
    """Which leaves of a state are bool. The rest are int32, whatever width the user wrote."""
    lows, highs = ([np.asarray(leaf) for leaf in jax.tree.leaves(b)] for b in game.bounds())
    flags = [low.dtype == bool for low in lows]
    if is_ours(type(game)) or len(lows) != len(highs):
        return flags
    binary = [bool((a >= 0).all() and (b <= 1).all()) for a, b in zip(lows, highs, strict=True)]
    starts = jax.tree.leaves(game.starts()[0])
    for leaves in (highs, starts if len(starts) == len(lows) else highs):
        flags = [
            flag or jnp.result_type(leaf) == np.bool_
            for flag, leaf in zip(flags, leaves, strict=True)
        ]
    flags = [flag and fits for flag, fits in zip(flags, binary, strict=True)]
    if flags != binary:
        # Where only `step` gives a bool, the rules show what was meant: ~ suits no 0 or 1.
        with suppress(Exception):  # whoever needs the failing rule reports it
            negations, returned = _reading(game, flags)
            for place in (i for i, fits in enumerate(binary) if fits and returned[i] > flags[i]):
                trial = [*flags[:place], True, *flags[place + 1 :]]
                if negations and (fewer := _reading(game, trial)[0]) < negations:
                    flags, negations = trial, fewer
    return flags


def _reading(game: Any, flags: list[bool]) -> tuple[int, list[bool]]:
    """With these fields as bool: how often ~ meets an integer, and which `step` makes bool."""

    def rules(state: Any, actions: Any) -> Any:
        chance = game.sample_chance(jax.random.key(0), state, actions)
        for name in ("label", "terminal", "finished", "success", "legal"):
            getattr(game, name)(state)
        if game.has_quantities():
            game.quantities(state)
        game.observe(state, jnp.int32(0))
        return game.step(state, actions, chance)[0]

    lows, structure = jax.tree.flatten(game.bounds()[0])
    leaves = [
        np.asarray(a, bool if flag else np.int32) for a, flag in zip(lows, flags, strict=True)
    ]
    given = jax.tree.unflatten(structure, leaves), np.zeros(len(game.agents), np.int32)
    with uncast(game):
        traced = jax.make_jaxpr(rules)(*given)
    negated = [step.invars[0] for step in _equations(traced.jaxpr) if step.primitive.name == "not"]
    returned = [result.dtype == bool for result in traced.out_avals]
    return sum(atom.aval.dtype != bool for atom in negated), returned


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def whole_weights(what: str, count: int, rule: Callable[..., Any], *given: Any) -> Array:
    """`rule(*given)` as `count` int32 weights in the same proportions.

    What does not fit is refused if it is known now, and is otherwise negative when it is run.
    """
    weights = rule(*given)
    known = not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(weights))
    weights = np.asarray(weights) if known else jnp.asarray(weights)
    huge = weights.dtype == object and all(isinstance(w, int) for w in weights.ravel())
    if weights.shape != (count,) or not (huge or weights.dtype.kind in "biu"):
        raise InputError(
            f"{what} must be {count} integers, one for each choice: [1, 4] stands for 20% and "
            f"80%. They are {weights.dtype} of shape {weights.shape}."
        )
    if known and weights.max() >= 2**31:
        weights = weights // math.gcd(*weights.tolist())
    if known:
        _require_narrow(what, weights)
    if not jax.enable_x64.value and (not known or weights.dtype.itemsize < 8):
        for part in wide_constants(rule, *given):
            _require_narrow(what, part)
    if known:
        return jnp.asarray(weights.astype(np.int32))
    narrow = weights.astype(jnp.int32)
    return jnp.where(narrow.astype(weights.dtype) == weights, narrow, -1)


def _require_narrow(what: str, numbers: Any) -> None:
    for number in (int(numbers.min(initial=0)), int(numbers.max(initial=0))):
        if abs(number) >= 2**31:
            raise InputError(f"{what} hold {number:,}. Each must be below 2^31: scale them down.")


def wide_constants(rule: Callable[..., Any], *given: Any) -> list[np.ndarray]:
    """A rule's 64-bit integers, which JAX cuts to 32 bits without a word in its usual mode."""
    found: list[Any] = []
    with suppress(Exception), jax.enable_x64(True):  # not all rules trace in this mode
        # The first trace may get copies that are cut already. No later one may get these.
        if forget_copies(found := _constants(rule, given)):
            with _second_trace(True):
                forget_copies(found := _constants(rule, given))
    known = (part for part in found if not isinstance(part, jax.core.Tracer))
    wide = (part for part in known if getattr(part, "dtype", None) in (np.int64, np.uint64))
    return list(map(np.asarray, wide))


def _constants(rule: Callable[..., Any], given: tuple[Any, ...]) -> list[Any]:
    traced = jax.make_jaxpr(lambda: rule(*given))()
    equations = list(_equations(traced.jaxpr))
    inner = [part for step in equations for part in step.params.values()]
    found = [each for part in (traced, *inner) for each in getattr(part, "consts", ())]
    # Single numbers inside JAX's own functions follow the mode, as does the end of a range.
    found += [table for table in _literals(equations) if np.ndim(table)]
    outer = _literals(traced.jaxpr.eqns)
    return found + [number for number in outer if not np.ndim(number) and number not in _ENDS]


def _literals(equations: list[Any]) -> list[Any]:
    return [atom.val for step in equations for atom in step.invars if isinstance(atom, Literal)]


def start_weights(given: Any) -> np.ndarray:
    """Positive float64 weights whose sum is finite."""
    weights = np.asarray(given, np.float64)
    if not (weights.ndim == 1 and len(weights) and ((weights > 0) & (weights < np.inf)).all()):
        raise InputError(f"The game needs start states of positive weight, and has {weights}.")
    return weights / 2.0**64 if weights.max() > 2.0**900 else weights
