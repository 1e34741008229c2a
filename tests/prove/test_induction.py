import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from prove_games import Gusty, Prefilled, Tank, careful, masked
from random_views import PATTERNS, Tabled

from shieldwall.errors import InputError
from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.game import GameCircuit
from shieldwall.game.circuit.gates import Circuit
from shieldwall.limits import Limits
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.prove.induction import prove, recheck
from shieldwall.runtime.invariant import Invariant
from shieldwall.runtime.resumption import Resumption

DRY = masked(careful, "G !spill")


def holds(invariant, *states):
    return [Resumption.of(invariant).holds(np.array(state), [], np) for state in states]


def test_a_proof_is_repeated_from_its_invariant_and_only_where_it_holds():
    proof = prove(Tank(), DRY)
    stored = Invariant.from_arrays(proof.invariant.to_arrays())
    assert holds(stored, [3, 77], [4, 77], [3, -1]) == [True, False, False]
    assert recheck(Tank(), DRY, stored).proved
    assert not recheck(Tank(weak=123_456_789), DRY, stored).proved
    assert "other bounds" in recheck(Tank(last=9), DRY, stored).reason
    without = stored._replace(lemmas=stored.lemmas._replace(outputs=np.zeros(0, np.int32)))
    assert not recheck(Tank(), DRY, without).proved


def test_a_mistake_in_one_state_of_a_billion_is_not_proved():
    def masks(state):
        return careful(state) | (state[1] == 987_654_321)

    proof = prove(Tank(), masked(masks, "G !spill"))
    assert not proof.proved
    assert proof.run is None
    assert [step.state for step in proof.witness.trace] == [(3, 987_654_321), (4, 987_654_322)]


def test_a_fact_from_play_rules_out_a_witness():
    game = Tank(weak=1001, last=2000, tick=2)
    proof = prove(game, DRY)
    assert holds(proof.invariant, [0, 1500], [0, 999]) == [True, False]
    assert recheck(game, DRY, proof.invariant).proved


def test_a_hint_is_proved_before_it_is_used():
    game = Tank(weak=3 * 10**8 + 1, last=3 * 10**8 + 3, tick=3)
    assert prove(game, DRY, hint=lambda state: state[1] % 3 == 0).proved
    proof = prove(Tank(weak=90), DRY, hint=lambda state: state[1] < 50)
    assert [step.state[1] for step in proof.run.trace] == list(range(91))
    proof = prove(Tank(), DRY, hint=lambda state: state[0] < 2)
    assert proof.proved
    assert "real run, the task's invariant does not hold in the state [2, " in proof.notes[0]


class Locked(Tank):
    """The clock moves only on the one outcome that fits it, and never on a fresh start."""

    def chances(self):
        return np.arange(4096)

    def step(self, state, actions, chance):
        clock = jnp.where(chance == (state[1] * 997 + 5) % 4096, state[1] + 1, 0)
        return jnp.stack([jnp.int32(3), jnp.minimum(clock, self.last)]), jnp.zeros(1)


def test_a_run_that_play_would_never_find_is_found_by_the_solver():
    proof = prove(Locked(weak=5, last=7), DRY)
    assert [step.state[1] for step in proof.run.trace][-6:] == list(range(6))
    assert proof.run.trace[-1].labels == ("spill",)


@pytest.mark.parametrize(("loose", "exact"), [(Gusty(), Gusty(0)), (Prefilled(4), Prefilled(2))])
def test_what_is_only_declared_possible_refutes_nothing(loose, exact):
    proof = prove(loose, DRY)
    assert (proof.proved, proof.run) == (False, None)
    assert prove(exact, DRY).proved


@pytest.mark.parametrize(
    ("game", "word"), [(Gusty(0, 1), "chance_bounds"), (Prefilled(1), "start")]
)
def test_a_declaration_that_leaves_out_what_is_drawn_is_an_error(game, word):
    with pytest.raises(InputError, match=word):
        prove(game, DRY)


class Leaky(Tank):
    def step(self, state, actions, chance):
        return state - jnp.stack([chance, 0]), jnp.zeros(1)


class Wavy(Tank):
    def label(self, state):
        return {"spill": jnp.linalg.det(jnp.outer(state, state) + jnp.eye(2)) < 0}


def test_why_there_is_no_proof_is_said(monkeypatch):
    assert "leaves its bounds" in prove(Leaky(), DRY).run.cause
    proof = prove(Wavy(), DRY)
    assert proof.run is None
    assert "test_induction.py" in proof.reason
    clock = itertools.count(step=10)
    monkeypatch.setattr("shieldwall.prove.induction.time.monotonic", lambda: next(clock))
    assert "--max-proof-seconds" in prove(Tank(), DRY, limits=Limits(max_proof_seconds=1)).reason


def safe_by_listing(game, masks, formula):
    monitor = Monitor.from_formula(formula)
    seen, pending = set(), [(0, 0)]
    while pending:
        state, before = pair = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        after = monitor.step(before, [name for name, truth in game.labels.items() if truth[state]])
        if after == REJECT:
            return False
        if not game.ends[state]:
            if not masks[state].any(axis=1).all() or (masks[state] & ~game.offered[state]).any():
                return False
            allowed = np.outer(*masks[state]).ravel()
            pending += [(int(each), after) for each in game.after[state, allowed].ravel()]
    return True


@pytest.mark.parametrize("seed", range(3))
def test_the_prover_agrees_with_listing_every_state(seed):
    rng, count, outcomes = np.random.default_rng(seed), 24, []
    after = rng.integers(count, size=(count, 4, 1)).repeat(2, axis=2)
    after[::5, :, 1] = rng.integers(count, size=(5, 4))
    labels = {name: rng.random(count) < 0.75 for name in "abc"}
    offered, ends = (
        rng.random((count, 2, 2)) < 0.98,
        (rng.random(count) < 0.3) & (np.arange(count) > 0),
    )
    offered[..., 0] = True
    game = Tabled(("p", "q"), (2, 2), after, offered, ends, labels)
    rules = GameCircuit(game)
    while min(outcomes.count(True), outcomes.count(False)) < 3:
        masks = np.eye(2, dtype=bool)[rng.integers(2, size=(count, 2))]
        masks ^= rng.random(masks.shape) < 0.05
        parts = [
            rng.choice(PATTERNS).format(
                *(rng.choice(["", "", "!"]) + n for n in rng.choice([*labels], 3))
            )
            for _ in range(2)
        ]
        expected = safe_by_listing(game, masks, " & ".join(f"({part})" for part in parts))
        if outcomes.count(expected) < 3:
            describe = masked(lambda state, masks=masks: jnp.asarray(masks)[state], *parts)
            proof = prove(rules, describe)
            assert (proof.proved, proof.run is None) == (expected, expected), parts
            assert not expected or recheck(game, describe, proof.invariant).proved
            outcomes.append(expected)


def test_conjuncts_that_contradict_each_other_only_at_the_end_are_refuted():
    ends = np.array([False, True])
    game = Tabled(
        ("p",),
        (1,),
        np.ones((2, 1, 1), int),
        np.ones((2, 1, 1), bool),
        ends,
        {"a": ends, "b": ends},
    )

    def proof(last):
        return prove(game, masked(lambda _: jnp.ones((1, 1), bool), "G(a -> X b)", last))

    assert "contradictory" in proof("G(a -> X !b)").run.cause
    assert proof("G(a -> X !a)").proved


def test_tables_hold_just_their_rows():
    rng, c = np.random.default_rng(0), Circuit()
    keys = [words.fresh(c, -3, 4), words.constant(2), words.fresh(c, 8, 13)]
    every = np.array(list(itertools.product(range(-3, 5), [2], range(8, 14))))
    inputs = words.assign(keys, every)
    for share in (0, 0.1, 0.6, 1):
        chosen, values = rng.random(len(every)) < share, rng.integers(6, size=len(every))
        rows = np.vstack([every[chosen], [[13, 2, 8], [0, 3, 9]]])
        assert (c.simulate(tables.member(c, keys, rows), inputs) == chosen).all()
        found = words.simulate(c, [tables.look_up(c, keys, every[chosen], values[chosen])], inputs)
        assert (found[chosen, 0] == values[chosen]).all()
