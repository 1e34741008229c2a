from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from corridor import corridor
from prove_games import Tank, tank
from random_views import random_request, random_task
from view_play import first_fault

import shieldwall as sw
from shieldwall.check.saved import check_saved
from shieldwall.errors import InputError, ShieldError
from shieldwall.game.dtypes import as_written
from shieldwall.logic.monitor import Monitor
from shieldwall.play.episode import ShieldedGame
from shieldwall.play.shield import Shield
from shieldwall.prove.declared import check_declared
from shieldwall.prove.views import prove_views
from shieldwall.runtime.layouts import read_layout
from shieldwall.runtime.running import RunningShield
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.views.backend import compose
from shieldwall.tasks.pressure_plate.game import PressurePlate
from shieldwall.tasks.pressure_plate.layout import Layout
from shieldwall.tasks.pressure_plate.routes import can_return

SAMPLE = Path(__file__).parents[1] / "samples" / "views-shield-v2.npz"
# The clock is always even, so the weak moment never comes.
EVEN = Tank(weak=1001, last=2000, tick=2)


@pytest.fixture(scope="module")
def saved():
    certificate = sw.certify(tank(EVEN), views=True)
    assert (certificate.basis, certificate.warnings) == ("proved", ())
    return certified_shield(certificate)


def test_a_proved_shield_is_checked_without_the_views_of_its_task(saved):
    sample = SavedShield.load(SAMPLE)
    assert (sample.version, sample.arrays.keys()) == (2, saved.arrays.keys())
    for shield in (saved, sample):
        verdict = check_saved(replace(tank(EVEN), views=None), shield)
        assert (verdict.valid, verdict.basis) == (True, "proved")


def test_a_false_claim_to_be_proved_is_rejected(saved):
    # Play never gets as far as the weak moment.
    later = tank(Tank(weak=1000, last=2000, tick=2))
    assert "claims to be proved, and is not" in check_saved(later, saved).reason
    for outputs in ([], [0], [1]):
        arrays = {**saved.arrays, "invariant_outputs": np.array(outputs, np.int32)}
        assert "and is not" in check_saved(tank(EVEN), replace(saved, arrays=arrays)).reason
    tables = {name: array for name, array in saved.arrays.items() if name.startswith("view")}
    assert "holds no proof" in check_saved(tank(EVEN), replace(saved, arrays=tables)).reason


@pytest.mark.parametrize("name", ["low", "inputs", "gates", "levels", "outputs"])
def test_a_damaged_invariant_gets_a_message(saved, name):
    arrays = {**saved.arrays, f"invariant_{name}": saved.arrays[f"invariant_{name}"] + 10**6}
    with pytest.raises(InputError, match="damaged"):
        RunningShield(replace(saved, arrays=arrays))


def test_a_tested_shield_whose_views_are_gone_has_to_be_proved():
    tested = certified_shield(compose(Spec(tank(EVEN), Request())).certificate)
    verdict = check_saved(replace(tank(EVEN), views=None), tested)
    assert (tested.version, verdict.valid, verdict.basis) == (1, True, "tested")
    assert not check_saved(replace(tank(Tank(weak=20)), views=None), tested)


def test_a_proved_shield_begins_wherever_its_invariant_holds(saved):
    running = RunningShield(saved)
    env = ShieldedGame(Shield(EVEN, read_layout([saved])), Monitor.from_formula("G !spill"))
    begin = jax.jit(lambda state: env.begin(state))
    running.reset([3, 1500])
    assert running.masks()["pump"].tolist() == [1, 0]
    assert env.allowed(begin(jnp.array([3, 1500]))).tolist() == [[True, False]]
    for state in ([3, 999], [0, 999], [4, 0], [0, 2002]):
        assert env.failed(begin(jnp.array(state)))
        with pytest.raises(ShieldError, match="proved to hold"):
            running.reset(state)


def test_a_view_that_forgets_one_moment_is_refuted_by_a_run():
    found = sw.certify(tank(Tank(weak=120)), views=True).counterexample
    assert "G !spill is violated" in found.cause
    assert (found.trace[0].state, found.trace[-1].state) == ((0, 0), (3, 120))


def test_a_view_that_is_wrong_in_one_state_of_a_billion_stays_tested():
    certificate = sw.certify(tank(Tank(weak=987_654_321)), views=True)
    assert (certificate.certified, certificate.basis) == (True, "tested")
    assert "98765432" in certificate.warnings[0]
    assert certificate.details["tested_steps"] >= 200_000


def test_the_prover_agrees_with_playing_every_way_on_a_random_game():
    rng, outcomes = np.random.default_rng(0), []
    task = random_task(rng)
    while len(outcomes) < 12:
        formula, profile = random_request(task, rng)
        try:
            team = compose(Spec(task, Request(formula=formula, profiles=(profile,))))
            if not team.certificate.certified:
                continue
        except InputError:
            continue
        whole = certified_shield(team.certificate)
        whole = replace(whole, claim={**whole.claim, "obligations": {}})
        name = f"view_0_{rng.choice(['masks', 'successors'])}"
        spoilt = whole.arrays[name].copy()
        spoilt[rng.integers(min(len(spoilt), 3)), 1] = True if "masks" in name else -1
        for saved in (
            whole,
            replace(whole, arrays={**whole.arrays, name: spoilt}),
            replace(whole, claim={**whole.claim, "formula": random_request(task, rng)[0]}),
        ):
            safe, proof = first_fault(task.game, saved)[0] is None, prove_views(task.game, saved)
            assert (proof.proved, proof.run is None) == (safe, safe), saved.claim["formula"]
            outcomes.append(safe)
    assert 4 <= sum(outcomes) <= 9


def test_pressure_plate_declares_every_order_of_moving():
    check_declared(PressurePlate(corridor(2)))
    game = PressurePlate(corridor(3))
    orders = np.indices((3, 3, 3)).reshape(3, -1).T
    possible = [order for order in orders if game.possible_chance(None, None, order)]
    assert np.array_equal(possible, game.chances())


@pytest.mark.parametrize("seed", range(2))
def test_the_way_back_is_that_of_flooding_the_map(seed):
    rng, width, height = np.random.default_rng(seed), 6, 10
    doors = tuple(tuple((int(x), y) for x in rng.choice(width, 3, False)) for y in (8, 5, 4, 1))
    cells = [(x, y) for x in range(width) for y in range(height)]
    walls = {c for c in cells if rng.random() < (0.9 if c[1] in (8, 5, 1) else 0.2)}
    layout = Layout(width, height, frozenset(walls.difference(*doors)), doors, (), (0, 0), ())
    cases = np.indices((width, height, 2, 2, 2, 2), np.int32).reshape(6, -1).T

    def answers():
        return jax.jit(jax.vmap(lambda own: can_return(layout, own[0], own[1], own[2:] == 1)))(
            cases
        )

    with as_written():
        flooded = answers()
    assert np.array_equal(answers(), flooded)
