"""Digests of what a game's rules compute, which tie results to the game they were found for.

A digest is the same in every process. That of a JAX game follows the traced operations, so another
version of JAX may change it: a mismatch then means "not known to be the same".
"""

import hashlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from shieldwall.game.dtypes import MOST_LISTED_CHANCES
from shieldwall.game.game import Game
from shieldwall.game.listed import ListedGame
from shieldwall.runtime.named import spelling

# JAX keeps the traces of inner jits and loop bodies, but not from one value of this to the next.
_epoch, _epochs = jax.make_user_context(0), itertools.count(1)
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_PLACEMENT = ("sharding", "out_sharding", "weak_type")


def game_identity(game: Game[Any]) -> str:
    """A digest of the rules as they are now: the traced programs, or the listed graph."""
    if isinstance(game, ListedGame):
        return digest(listing_identity(game), game.observations)
    return afresh(traced_identity, game)


def afresh(identity: Callable[..., str], *given: Any) -> str:
    """`identity(*given)`, without the traces that JAX has kept."""
    with _epoch(next(_epochs)):
        return identity(*given)


def listing_identity(game: ListedGame) -> str:
    graph, finished, success = game.listing()
    parts = {field.name: getattr(graph, field.name) for field in fields(graph)}
    parts["names"] = graph.names and "\n".join(map(spelling, graph.names))
    if not graph.quantity_names:  # the digest is then as it was before games had any
        del parts["quantity_names"], parts["quantities"]
    return digest(parts, finished, success, game.max_steps)


def traced_identity(game: Game[Any]) -> str:
    number, key = jax.ShapeDtypeStruct((), np.int32), jax.eval_shape(lambda: jax.random.key(0))

    def move() -> tuple[Any, Any]:
        return _any_state(game), jax.ShapeDtypeStruct((len(game.agents),), np.int32)

    def step() -> str:
        chance = jax.eval_shape(lambda *at: game.sample_chance(*at), key, *move())
        return _program(game.step, *move(), chance)

    def labels(state: Any) -> Any:
        return {repr(names): truth for names, truth in game.label(state).items()}

    def quantities(state: Any) -> Any:
        return {repr(names): values for names, values in game.quantities(state).items()}

    def listed() -> Any:
        return jax.tree.leaves(game.chances()), _program(game.chance_weights, *move())

    def of_state(rule: Callable[..., Any], *more: Any) -> Callable[[], str]:
        return lambda: _program(rule, _any_state(game), *more)

    parts = [
        lambda: (game.agents, game.action_counts, game.max_steps, game.finite),
        lambda: [np.asarray(leaf, np.int64) for leaf in jax.tree.leaves(game.bounds())],
        lambda: [np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(game.starts())],
        lambda: game.overrides_rule("sample_start") and _program(game.sample_start, key),
        lambda: game.overrides_rule("sample_chance") and _program(game.sample_chance, key, *move()),
        step,
        lambda: listed() if game.chance_count() <= MOST_LISTED_CHANCES else game.chance_count(),
        *map(of_state, (labels, game.legal, game.finished, game.terminal, game.success)),
        *(of_state(rule, number) for rule in (game.observe, game.global_state)),
        *([of_state(quantities)] if game.has_quantities() else []),
    ]
    return digest(*map(_or_failure, parts))


def policy_identity(game: Game[Any], policy: Callable[[Any, int], Any]) -> str:
    def of(agent: int) -> str:
        return _program(lambda state: policy(state, agent), _any_state(game))

    return digest(*(_or_failure(of, agent) for agent in range(len(game.agents))))


def _or_failure(part: Callable[..., Any], *given: Any) -> Any:
    """A rule that fails is reported by whoever needs it, and not every use needs every rule."""
    try:
        return part(*given)
    except Exception as error:
        return type(error).__name__


def _any_state(game: Game[Any]) -> Any:
    state = np.int32(0) if isinstance(game, ListedGame) else game.unflatten(game.field_bounds[0])
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), state)


def _program(function: Callable[..., Any], *given: Any) -> str:
    # A new function each time, or JAX would answer with its last trace of this one.
    traced, shapes = jax.make_jaxpr(lambda *these: function(*these), return_shape=True)(*given)
    keys = [list(shapes)] if isinstance(shapes, dict) else []
    return digest(traced, *keys)


def _results(program: ClosedJaxpr | Jaxpr, arguments: Sequence[str] | None = None) -> list[str]:
    """A digest of how each result is computed. Names, order and dead code make no difference."""
    jaxpr: Any = getattr(program, "jaxpr", program)
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    known = {var: digest(place, _form(var)) for place, var in enumerate(inputs)}
    known |= zip(jaxpr.constvars, map(digest, getattr(program, "consts", ())), strict=False)
    known |= zip(jaxpr.invars, arguments or (), strict=False)

    def read(atom: Any) -> str:
        if isinstance(atom, Literal):
            return digest(np.asarray(atom.val, cast(Any, atom.aval).dtype))
        return known[atom]

    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        operands = list(map(read, equation.invars))
        if name in _CALLS:
            results = _results(options.get("jaxpr") or options["call_jaxpr"], operands)
        else:
            kept = {k: v for k, v in options.items() if v is not None and k not in _PLACEMENT}
            whole = digest(name, kept, "".join(operands))
            results = [f"{whole}{i}{_form(var)}" for i, var in enumerate(equation.outvars)]
        known |= zip(equation.outvars, results, strict=True)
    return list(map(read, jaxpr.outvars))


def _form(var: Any) -> str:
    return f"{getattr(var.aval, 'dtype', '')}{getattr(var.aval, 'shape', '')}"


def digest(*values: Any) -> str:
    """SHA-256 of arrays, programs and plain data, by value."""
    return hashlib.sha256(_text(values).encode()).hexdigest()


def _text(value: Any) -> str:
    if value is None or type(value) in (str, int, bool, float):
        return repr(value)
    if isinstance(value, ClosedJaxpr | Jaxpr):
        return repr(_results(value))
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, Mapping | set | frozenset):
        parts = value.items() if isinstance(value, Mapping) else value
        return f"{{{','.join(sorted(map(_text, parts)))}}}"
    if isinstance(value, np.generic):
        return repr(value.item())
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    if is_dataclass(value) and not isinstance(value, type):
        return _text([getattr(value, field.name) for field in fields(value)])
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
