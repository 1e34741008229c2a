"""Running a jaxpr on arrays of terms."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, jaxpr_as_fun

from shieldwall.game.circuit import reals, scalars, words
from shieldwall.game.circuit.arrays import COMPUTATIONS, MOVES
from shieldwall.game.circuit.gates import FALSE, TRUE, Circuit
from shieldwall.game.circuit.indexing import INDEXING
from shieldwall.game.circuit.operation import Operation, alike, lift, objects
from shieldwall.game.circuit.sat import impossible
from shieldwall.game.circuit.terms import RefusalError, Site, Term, UntranslatableError, refused
from shieldwall.game.circuit.words import Word

MAX_ELEMENTS = 2_000_000
MAX_TRIPS = 2_048
# Constant arrays past this size are computed by JAX, which has to compile first.
_SMALL = 2_048
# Where each kind of call keeps its body.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_RULES = MOVES | COMPUTATIONS | INDEXING
PRIMITIVES = frozenset({*_RULES, *scalars.ELEMENTWISE, *_CALLS, "cond", "scan", "while"})
# On constants, JAX's answer is the only possible one: for these even if it is a float,
_UNROUNDED = {"convert_element_type", "bitcast_convert_type", "select_n", "min", "max", "clamp"}
# and for these not even if it is an integer.
_UNSPECIFIED = {"scatter", "sort", "top_k"}
_JAX = str(Path(jax.__file__).parent)


def _constant(value: Any, dtype: Any) -> Any:
    """As a numpy array, unless it is a random key."""
    return np.asarray(value, dtype) if isinstance(dtype, np.dtype) else value


def _symbolic(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


class Run:
    """One call of a jaxpr. An equation runs when an output that needs it is asked for.

    Inside JAX's own functions, `source` is the user's line that called them.
    """

    def __init__(
        self, c: Circuit, program: Any, arguments: Sequence[Any], source: Any = None
    ) -> None:
        self.c, self.source, self.jaxpr = c, source, getattr(program, "jaxpr", program)
        constants = zip(self.jaxpr.constvars, getattr(program, "consts", ()), strict=True)
        self.held = {var: _constant(value, var.aval.dtype) for var, value in constants}
        self.held |= zip(self.jaxpr.invars, arguments, strict=True)

    def _read(self, atom: Any) -> Any:
        return _constant(atom.val, _dtype(atom)) if isinstance(atom, Literal) else self.held[atom]

    def _missing(self, atoms: Iterable[Any]) -> set[Any]:
        return {atom for atom in atoms if not isinstance(atom, Literal) and atom not in self.held}

    def outputs(self, which: slice = slice(None)) -> list[Any]:
        needed, equations = self._missing(self.jaxpr.outvars[which]), []
        for equation in reversed(self.jaxpr.eqns):
            if not needed.isdisjoint(equation.outvars):
                equations.append(equation)
                needed |= self._missing(equation.invars)
        for equation in reversed(equations):
            name = equation.primitive.name.replace("-", "_")
            site = Site(name, self.source or equation.source_info)
            try:
                results = self._apply(equation, site, list(map(self._read, equation.invars)))
            except RefusalError as refusal:
                term = objects([refused(site, str(refusal))], ())
                results = [np.broadcast_to(term, _shape(var)) for var in equation.outvars]
            self.held |= zip(equation.outvars, results, strict=True)
        return list(map(self._read, self.jaxpr.outvars[which]))

    def _call(self, program: Any, arguments: Sequence[Any], site: Site) -> list[Any]:
        # JAX traces its own functions once, so the lines in them are those of their first use.
        origin = getattr(program, "jaxpr", program).debug_info.func_src_info or ""
        inside = site.primitive == "jit" and _JAX in origin
        return Run(self.c, program, arguments, site.source if inside else self.source).outputs()

    def _apply(self, equation: JaxprEqn, site: Site, operands: list[Any]) -> Sequence[Any]:
        name, options = site.primitive, equation.params
        if name in _CALLS:
            return self._call(options[_CALLS[name]], operands, site)
        if name == "call_hi_primitive":
            # Newer JAX keeps some functions whole, and expands them only when it compiles.
            expand = partial(equation.primitive.to_lojax, **options)
            return self._traced(expand, equation, operands, site)
        dtypes: list[Any] = list(map(_dtype, equation.invars))
        made: list[Any] = list(map(_dtype, equation.outvars))
        op = Operation(self.c, site, options, dtypes, _shape(equation.outvars[0]), made[0])
        if name in ("cond", "scan", "while"):
            return getattr(self, f"_{name}")(op, equation, operands)
        size = max(math.prod(_shape(atom)) for atom in (*equation.invars, *equation.outvars))
        constant = not any(map(_symbolic, operands))
        odd = [dtype for dtype in dtypes + made if not scalars.supported(dtype)]
        ruled = name in PRIMITIVES and not odd
        quick = ruled and (size <= _SMALL or name in (*MOVES, "gather", "dynamic_slice"))
        if constant and not quick and _determined(name, dtypes, made):
            with self.c.mode(), jax.ensure_compile_time_eval():
                results = equation.primitive.bind(*operands, **options)
            return list(
                map(_constant, results if len(made) > 1 else jax.tree.leaves(results), made)
            )
        if not ruled:
            raise RefusalError(f"the type {odd[0]} is not supported" if odd else "it has no rule")
        if size > MAX_ELEMENTS and not (constant and quick):
            # Looking into a large constant table is fine.
            reads = name in ("gather", "dynamic_slice") and not _symbolic(operands[0])
            if not reads or math.prod(op.shape) > MAX_ELEMENTS:
                raise RefusalError(f"it has an array of more than {MAX_ELEMENTS:,} elements")
        if not any(math.prod(_shape(var)) for var in equation.outvars):
            return [np.zeros(_shape(var), t) for var, t in zip(equation.outvars, made, strict=True)]
        if name in _RULES:
            results = _RULES[name](op, *operands)
        else:
            if name == "pow":
                operands[1] = op.converted(operands[1], dtypes[1])
            elif len(set(dtypes)) > 1 or (made[0] != dtypes[0] and made[0].kind != "b"):
                raise RefusalError("its operands and its result differ in type")
            results = op.each(scalars.rule(self.c, name, dtypes[0], **options), *operands)
        results = results if isinstance(results, list) else [results]
        shaped = map(np.broadcast_to, results, map(_shape, equation.outvars))
        return list(map(_settled, shaped, made) if constant else shaped)

    def _cond(self, op: Operation, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        branches = op.options["branches"]
        if op.options.get("branches_platforms") is not None:
            raise RefusalError("it depends on the platform")

        def branch(at: Word) -> Word:
            # As in XLA, an index out of range takes the last branch.
            return words.minimum(op.c, words.wrapped(at, 32, False), words.constant(last))

        last = len(branches) - 1
        if not _symbolic(operands[0]):
            taken = branches[branch(words.constant(int(operands[0]))).low]
            return self._call(taken, operands[1:], op.site)
        _require_supported(equation.outvars)
        index = op.each(branch, operands[0])
        results = [self._call(body, operands[1:], op.site) for body in branches]
        return [op.select(index, cases) for cases in zip(*results, strict=True)]

    def _scan(self, op: Operation, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        body, length = op.options["jaxpr"], op.options["length"]
        if length > 16 * MAX_TRIPS:
            raise RefusalError(f"it has more than {16 * MAX_TRIPS:,} rounds")
        # What is scanned over has one more axis outside the body than inside it.
        inner = getattr(body, "jaxpr", body)
        unscanned = sum(map(_same_rank, equation.invars, inner.invars))
        carried = sum(map(_same_rank, equation.outvars, inner.outvars))
        fixed, carry = operands[: unscanned - carried], operands[unscanned - carried : unscanned]
        _require_supported(equation.outvars[carried:])
        order, rounds = -1 if op.options["reverse"] else 1, []
        for i in range(length)[::order]:
            sliced = [array[i, ...] for array in operands[unscanned:]]
            results = self._call(body, [*fixed, *carry, *sliced], op.site)
            carry = results[:carried]
            rounds.append(results[carried:])
        if not rounds:
            return [*carry, *(np.zeros(_shape(v), _dtype(v)) for v in equation.outvars[carried:])]
        return [*carry, *(np.stack(alike(op.c, ys)) for ys in zip(*rounds[::order], strict=True))]

    def _while(self, op: Operation, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        """The body runs on regardless, and the result is the first state at which the test fails.

        That way a counter stays a constant, and often ends the loop with no help from the solver.
        """
        c, tested, fixed = op.c, op.options["cond_nconsts"], op.options["body_nconsts"]
        _require_supported(equation.outvars)
        if _shape(op.options["cond_jaxpr"].jaxpr.outvars[0]):
            return self._batched_while(op, equation, operands)
        states = [operands[tested + fixed :]]
        tests: list[int] = []

        def test() -> Term:
            arguments = [*operands[:tested], *states[-1]]
            return lift(c, self._call(op.options["cond_jaxpr"], arguments, op.site)[0]).item()

        def trip(running: int, ask_at: int, hard: int, goes_on: Word) -> Any:
            running, trips = c.both(running, scalars.truth(goes_on)), len(tests)
            ended: bool | None = running == FALSE
            if running > TRUE and trips >= ask_at:
                ended, ask_at = impossible(c, running), trips + 1 + trips // 4
                hard += ended is None
            if ended:
                return True
            if trips >= MAX_TRIPS or hard > 3:
                raise RefusalError(
                    f"it could not be shown to end within {trips:,} rounds for all values within "
                    "the bounds; give it a fixed number of rounds, with scan or fori_loop"
                )
            arguments = [*operands[tested : tested + fixed], *states[-1]]
            following = self._call(op.options["body_jaxpr"], arguments, op.site)
            tests.append(scalars.truth(goes_on))
            states.append(following)
            return op.term(partial(trip, running, ask_at, hard), test())

        def first_to_fail(*values: Any) -> Any:
            result = values[-1]
            for goes_on, value in zip(tests[::-1], values[-2::-1], strict=True):
                result = scalars.choose(c, goes_on, result, value)
            return result

        def element(k: int, at: tuple[int, ...], _: bool) -> Term:
            return op.term(first_to_fail, *(lift(c, state[k][*at, ...]).item() for state in states))

        loop = op.term(partial(trip, TRUE, 0, 0), test())
        return [
            objects([op.term(partial(element, k, at), loop) for at in np.ndindex(shape)], shape)
            for k, shape in enumerate(map(_shape, equation.outvars))
        ]

    def _batched_while(self, op: Operation, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        """Under `vmap`, the test has an answer for each lane, and a lane that is done stays put."""
        tested, fixed = op.options["cond_nconsts"], op.options["body_nconsts"]

        def loop(*arguments: Any) -> Any:
            def test(state: Any) -> Any:
                return jaxpr_as_fun(op.options["cond_jaxpr"])(*arguments[:tested], *state)[0]

            def body(state: Any) -> Any:
                constants, lanes = arguments[tested : tested + fixed], test(state)
                moved = jaxpr_as_fun(op.options["body_jaxpr"])(*constants, *state)
                return [
                    jax.numpy.where(lanes[..., *[None] * (new.ndim - lanes.ndim)], new, old)
                    for new, old in zip(moved, state, strict=True)
                ]

            first = list(arguments[tested + fixed :])
            return jax.lax.while_loop(lambda state: test(state).any(), body, first)

        return self._traced(loop, equation, operands, op.site)

    def _traced(self, function: Any, equation: JaxprEqn, operands: list[Any], site: Site) -> Any:
        """The results of a JAX function that does what the equation does."""
        _require_supported(equation.invars)
        shapes = [jax.ShapeDtypeStruct(_shape(atom), _dtype(atom)) for atom in equation.invars]
        with self.c.mode():
            program = jax.make_jaxpr(function)(*shapes)
        return Run(self.c, program, operands, site.source).outputs()


def _shape(atom: Any) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())


def _dtype(atom: Any) -> Any:
    return getattr(atom.aval, "dtype", None)


def _same_rank(outer: Any, inner: Any) -> bool:
    return len(_shape(outer)) == len(_shape(inner))


def _require_supported(atoms: Iterable[Any]) -> None:
    for dtype in map(_dtype, atoms):
        if not scalars.supported(dtype):
            raise RefusalError(f"the type {dtype} is not supported")


def _determined(name: str, dtypes: Sequence[Any], made: Sequence[Any]) -> bool:
    """Whether running the primitive once on constants tells what it will always give."""
    if name in _UNSPECIFIED or not (name in PRIMITIVES or name.startswith(("random_", "threefry"))):
        return False
    reads, makes = (
        any(jax.numpy.issubdtype(dtype, np.inexact) for dtype in side) for side in (dtypes, made)
    )
    if name == "bitcast_convert_type":
        return not reads
    return name in _UNROUNDED or name in MOVES or not makes


def _settled(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A result of constants as numbers again, if nothing is lost by that."""
    if array.dtype != object:
        return array
    numbers: list[Any] = []
    for term in array.flat:
        try:
            value = term.force()
        except UntranslatableError:
            return array
        if isinstance(value, Word):
            numbers.append(value.low)
        elif value.product or value.addends or reals.point(value) is None:
            return array
        else:
            numbers.append(reals.point(value))
    return np.array(numbers, dtype).reshape(array.shape)
