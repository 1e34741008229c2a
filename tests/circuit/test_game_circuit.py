"""A game's circuit against the game itself."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from corridor import corridor
from ring import Ring
from simulation import assign, simulate

from shieldwall.errors import InputError, LimitError
from shieldwall.game.circuit import words
from shieldwall.game.circuit.game import GameCircuit
from shieldwall.game.circuit.monitors import advance, alive
from shieldwall.game.circuit.sat import Solver
from shieldwall.game.circuit.symbolic import Symbolic, call
from shieldwall.game.game import Game, flatten
from shieldwall.logic.monitor import Monitor
from shieldwall.tasks.pressure_plate.game import PressurePlate
from shieldwall.tasks.registry import BUILT_IN, load_task

SAMPLES = 200


def escaping(c, step):
    return c.any(map(step.escape, range(len(step.result))))


def observed(state):
    return state.apply(state.rules.game.observe, state.rules.time)


class Floor(NamedTuple):
    cell: jax.Array
    bumped: jax.Array


class Yard(Game):
    """Three carts on a walled floor, written with tables and floats."""

    agents, action_counts, max_steps = ("a", "b", "c"), (4, 4, 3), 20
    spots = np.argwhere(np.arange(30).reshape(5, 6) % 7 != 3)

    def __init__(self):
        aims = self.spots[:, None] + np.array([(0, 0), (0, 1), (1, 0), (0, -1)])
        match = (aims[:, :, None] == self.spots).all(axis=-1)
        self.moves = np.where(match.any(-1), match.argmax(-1), np.arange(len(self.spots))[:, None])

    def bounds(self):
        last = len(self.spots) - 1
        return Floor(np.zeros(3, int), np.False_), Floor(np.full(3, last), np.True_)

    def starts(self):
        return Floor(np.array([[0, 4, 20], [9, 2, 0]]), np.zeros(2, bool)), np.ones(2)

    def step(self, state, actions, chance):
        cell = jnp.asarray(self.moves)[state.cell, actions]
        crowd = jnp.zeros(len(self.spots), int).at[cell].add(1)
        return Floor(cell, crowd.max() > 1), jax.scipy.special.erf(cell / 3)

    def label(self, state):
        return {"bumped": state.bumped, "home": state.cell[0] == 0}

    def observe(self, state, time):
        at = jnp.asarray(self.spots, jnp.float32)[state.cell]
        others = jnp.clip(at - at[:, None], -2, 2).reshape(3, 6) / 3
        return jnp.hstack([others, jnp.full((3, 1), time / self.max_steps)])


class AnyOrder(PressurePlate):
    def possible_start(self, state):
        return (state.y > self.layout.door_rows[0]).all()


class ListedOrders(PressurePlate):
    def chance_bounds(self):
        return None


def every_value(solver, array):
    found = []
    while (model := solver.solve()) is not None:
        found.append(tuple(array.decode(model).tolist()))
        solver.add(bit ^ model.holds(bit) for bit in array.bits())
    return sorted(found)


@pytest.mark.parametrize("name", [*BUILT_IN, "ring", "yard"])
def test_the_circuit_equals_the_game(name):
    game = load_task(name).game if name in BUILT_IN else Ring(5) if name == "ring" else Yard()
    rules, random = GameCircuit(game), np.random.default_rng(0)
    c, (low, high) = rules.circuit, game.field_bounds
    state, actions = rules.state(), rules.actions()
    before = len(c)
    step = rules.step(state, actions)
    # Where outcomes are listed, the index of one is the only unknown that a step adds.
    index = [2 * node for node in range(before, len(c)) if c.gates[node] is None]
    vectors = random.integers(low, high + 1, (SAMPLES, len(low)), np.int32)
    joint = random.integers(0, game.action_counts, (SAMPLES, len(game.agents)), np.int32)
    drawn = random.integers(0, game.chance_count(), SAMPLES, np.int32)
    times = random.integers(0, game.max_steps + 1, SAMPLES, np.int32)
    inputs = assign(state.vector, vectors) | assign(actions, joint) | assign(rules.time, times)
    if game.chance_bounds() is None:
        inputs |= {bit: drawn >> i & 1 == 1 for i, bit in enumerate(index)}
    else:
        inputs |= assign(step.chance, game.chances()[drawn])

    def truth(vector, actions, drawn, time):
        s = game.unflatten(vector)
        chance = jax.tree.map(lambda leaf: jnp.asarray(leaf)[drawn], game.chances())
        facts = game.valuation(s), game.available(s), game.finished(s), game.terminal(s)
        facts += game.success(s), game.chance_weights(s, actions)[drawn] > 0
        return flatten(game.step(s, actions, chance)[0]), game.observe(s, time), facts

    after, seen, facts = jax.jit(jax.vmap(truth))(vectors, joint, drawn, times)
    after, seen = np.asarray(after), np.asarray(seen)
    np.testing.assert_array_equal(simulate(step.result, inputs), after)
    np.testing.assert_array_equal(simulate(step.after.vector, inputs), after.clip(low, high))
    labels = [state.label(label) for label in game.label_names]
    success = state.apply(game.success).literal()
    literals = labels, state.available, state.finished, state.terminal, success, step.possible
    escapes = ((after < low) | (after > high)).any(axis=1)
    for literal, fact in zip((*literals, escaping(c, step)), (*facts, escapes), strict=True):
        np.testing.assert_array_equal(c.simulate(literal, inputs), fact)
    least, most = np.moveaxis(simulate(observed(state), inputs), -1, 0)
    assert ((least <= seen) & (seen <= most) & (most - least < 1e-5)).all()


@pytest.mark.parametrize("name", ["cadical", "glucose"])
def test_a_mask_is_proved_and_a_wrong_one_gives_a_real_step(name):
    game = Ring(6)
    rules = GameCircuit(game, solver=name)
    c, state, actions = rules.circuit, rules.state(), rules.actions()
    step, solver = rules.step(state, actions), Solver(c)
    hits = [[s.label(f"{agent}_hit") for agent in game.agents] for s in (state, step.after)]
    solver.require(c.any(hits[0]) ^ 1, c.either(c.any(hits[1]), escaping(c, step)))
    solver.require(state.apply(lambda s: (game.gaps(s) < game.cells - 1).all()).literal())

    def obeyed(margin):
        masks = call(c, lambda seen: jnp.hstack([seen >= 0, seen > margin]), observed(state))
        return rules.chosen(masks.literals(), actions)

    assert solver.solve(obeyed(1.5)) is None
    before, joint, chance = step.decode(solver.solve(obeyed(0.5)))
    assert game.gaps(before).all() and not game.gaps(game.step(before, joint, chance)[0]).all()


def test_starts_unrolling_and_time():
    rules = GameCircuit(Yard())
    c, state = rules.circuit, rules.state()
    solver = Solver(c)
    solver.require(state.start)
    second = rules.step(rules.step(state, rules.actions()).after, rules.actions())
    assert solver.solve([second.before.label("bumped")]) is not None
    assert solver.solve([state.label("home"), second.before.label("bumped")]) is None
    assert every_value(solver, state.vector) == [(0, 4, 20, 0), (9, 2, 0, 0)]
    seen, clock = observed(state), set(rules.time.bits())
    timed = [bool(clock.intersection(c.support(feature.bits()))) for feature in seen[0]]
    assert timed == [False] * 6 + [True]
    assert [round(3 * case.low) for case in seen[0, 2].cases()] == [-2, -1, 0, 1, 2]
    with pytest.raises(InputError, match="Did you mean 'bumped'"):
        state.label("bump")


def test_substitution_gives_the_same_circuit_on_other_words():
    rules = GameCircuit(Ring(4))
    c, state = rules.circuit, rules.state()
    turned = words.replacing(state.fields, state.fields[1:] + state.fields[:1])
    moved = c.substitute(state.label("r0_close"), turned).item()
    assert Solver(c).solve([c.differ(moved, state.label("r1_close"))]) is None
    assert Solver(c).solve([c.differ(moved, state.label("r0_close"))]) is not None


def test_described_chance_and_starts_need_no_list():
    rules = GameCircuit(AnyOrder(corridor(3)))
    step, solver = rules.step(rules.state(), rules.actions()), Solver(rules.circuit)
    solver.require(step.possible)
    assert every_value(solver, step.chance) == list(itertools.permutations(range(3)))

    game = AnyOrder(corridor(12))
    rules = GameCircuit(game)
    step = rules.step(rules.state(), rules.actions())
    model = Solver(rules.circuit).solve([step.before.start, step.possible])
    state, _, order = step.decode(model)
    assert sorted(order) == list(range(12)) and game.possible_start(state)
    assert step.result.decode(model).shape == game.field_bounds[0].shape

    rules = GameCircuit(ListedOrders(corridor(12)))
    with pytest.raises(LimitError, match="chance_bounds"):
        rules.step(rules.state(), rules.actions())


def test_a_start_outside_the_bounds_is_not_passed_over():
    class Astray(Ring):
        def starts(self):
            return np.array([[0, 99]]), np.ones(1)

    with pytest.raises(InputError, match="outside the game's bounds"):
        _ = GameCircuit(Astray(2)).state().start


@pytest.mark.parametrize("formula", ["G !a", "G(a -> X(b | X c))", "a W (b & X !c)", "a & !a"])
def test_monitors(formula):
    monitor, c = Monitor.from_formula(formula), GameCircuit(Ring(2)).circuit
    count = len(monitor.labels)
    rows = np.array(list(itertools.product(range(-1, monitor.states), *[(0, 1)] * count)))
    unknowns = Symbolic.fresh(c, rows.min(axis=0), rows.max(axis=0), np.int32)
    after = advance(c, monitor, unknowns[0].word(), unknowns[1:].literals())
    expected = [monitor.step(q, list(itertools.compress(monitor.labels, r))) for q, *r in rows]
    inputs = assign(unknowns, rows)
    assert words.simulate(c, [after], inputs)[:, 0].tolist() == expected
    assert c.simulate(alive(c, after), inputs).tolist() == [q >= 0 for q in expected]
