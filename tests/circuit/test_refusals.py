"""What has no exact circuit is refused by name and line, and limits hold."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from shieldwall.errors import LimitError
from shieldwall.game.circuit import words
from shieldwall.game.circuit.gates import Circuit
from shieldwall.game.circuit.sat import SOLVERS, Solver, UndecidedError
from shieldwall.game.circuit.symbolic import Symbolic, call
from shieldwall.game.circuit.terms import UntranslatableError

REFUSED = {
    "erf": lambda a: lax.erf(a / 2) > 0,
    "convert_element_type": lambda a: (a / 7 * 7).astype(int),
    "eq": lambda a: a / 7 == 3 / 7,
    "gt": lambda a: a / a[0] > 0.4,
    "scatter": lambda a: a.at[a].set(jnp.arange(2)),
    "while": lambda a: lax.while_loop(lambda s: s > 0, lambda s: s, a[0]),
    "mul": lambda a: (a << 13) * (a << 13) < 0,
    "abs": lambda a: jnp.abs(a << 31) < 0,
    "top_k": lambda a: lax.top_k(a * 0.0, 1)[1],
}


@pytest.mark.parametrize("primitive", REFUSED)
def test_a_refusal_names_the_primitive_and_the_line(primitive):
    c, function = Circuit(), REFUSED[primitive]
    result = call(c, function, Symbolic.fresh(c, [0, 0], 7, np.int32))
    with pytest.raises(UntranslatableError) as refusal:
        result.words()
    assert refusal.value.primitive == primitive
    assert f"test_refusals.py:{function.__code__.co_firstlineno}:" in str(refusal.value)


def test_elements_that_nobody_reads_cost_nothing():
    def features(a):
        return jnp.stack([a[0] > 3, lax.erf(a[0] / 2) > 0, a[0] * a[1] > 9])

    c = Circuit(max_gates=200)
    result = call(c, features, Symbolic.fresh(c, [0, 0], 2**15 - 1, np.int32))
    assert len(c.support(result[0].literal())) <= 15
    with pytest.raises(LimitError, match="more than 200 gates"):
        result[2].literal()


def test_a_table_of_1024_bits_is_compact():
    c, table = Circuit(), np.random.default_rng(0).random(1024) < 0.5
    call(c, lambda at: jnp.asarray(table)[at], Symbolic.fresh(c, 0, 1023, np.int32)).literal()
    assert len(c) < 300


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_keep_to_domains_give_cores_and_stop_at_limits(name):
    c = Circuit(solver=name)
    pigeons = [words.fresh(c, 3, 14) for _ in range(13)]
    first, second = (words.equal(c, pigeon, words.constant(5)) for pigeon in pigeons[:2])
    solver = Solver(c)
    assert solver.solve([c.all(pigeons[0].bits)]) is None
    model = solver.solve([first])
    assert [model.number(pigeons[k]) for k in (0, -1)] == [5, 3]
    apart = [words.equal(c, a, b) ^ 1 for a, b in itertools.combinations(pigeons, 2)]
    assert solver.solve([first, second, apart[0], c.input()]) is None
    assert solver.core == [first, second, apart[0]]
    with pytest.raises(UndecidedError, match="100 conflicts"):
        solver.solve(apart, conflicts=100)
    solver.tick = lambda: setattr(solver, "deadline", 0)
    with pytest.raises(UndecidedError, match="time limit"):
        solver.solve(apart)
