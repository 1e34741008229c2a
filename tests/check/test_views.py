import copy
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from ring import GO, WAIT, Gap, Ring, ring
from stepping import Plain
from view_play import first_fault

from shieldwall.check.views import check_views
from shieldwall.errors import InputError, ShieldError
from shieldwall.runtime.saved import SavedShield
from shieldwall.runtime.view_tables import LOST
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.views.backend import compose
from shieldwall.tasks.registry import load_task


def shield_of(task, **options):
    return certified_shield(compose(Spec(task, Request(**options))).certificate)


@pytest.fixture(scope="module")
def saved():
    return shield_of(ring())


@pytest.fixture
def traced_once(monkeypatch):
    """For tests that check many files against the same game."""
    monkeypatch.setattr("shieldwall.check.views.copy", lambda game: game)
    monkeypatch.setattr("shieldwall.check.view_games.copy", lambda game: game)


def claiming(saved, **claim):
    return replace(saved, claim={**saved.claim, **claim})


def refusal(task, saved):
    verdict = check_views(task, saved)
    assert not verdict.valid
    return verdict.reason


def test_a_certified_shield_is_valid_after_saving(saved, tmp_path):
    saved.save(tmp_path / "ring.npz")
    verdict = check_views(ring(), SavedShield.load(tmp_path / "ring.npz"))
    assert (verdict.valid, verdict.basis) == (True, "tested")


def test_the_sample_is_valid():
    sample = SavedShield.load(Path(__file__).parents[1] / "samples" / "views-shield.npz")
    task = load_task(sample.claim["task"], sample.claim["parameters"])
    assert check_views(task, sample).valid


@pytest.mark.usefixtures("traced_once")
def test_every_change_of_one_entry_is_noticed(saved):
    task, changes = ring(), 0
    for name, array in saved.arrays.items():
        for index in np.ndindex(array.shape):
            changed = array.copy()
            changed[index] = ~array[index] if array.dtype == bool else (array[index] + 1) % 3
            refusal(task, replace(saved, arrays={**saved.arrays, name: changed}))
            changes += 1
    assert changes > 30


@pytest.mark.usefixtures("traced_once")
def test_a_wider_mask_is_refused_even_with_its_steps_listed(saved):
    # The shield of a team that promises nothing is consistent, and allows collisions.
    careless = ring(change=lambda i, _: {"assumes_earlier": "true"})
    wide = claiming(
        shield_of(careless, formula="true", profiles=({},)), formula=saved.claim["formula"]
    )
    assert first_fault(careless.game, wide)[0] == "violation"
    assert refusal(careless, wide) == "No view ensures G !r0_hit."
    assert refusal(ring(), claiming(wide, formula="true")) == "No view ensures G !r0_hit."


@pytest.mark.usefixtures("traced_once")
def test_masks_without_a_common_action_are_refused(saved):
    arrays = copy.deepcopy(dict(saved.arrays))
    close = arrays["view_0_keys"] == 1
    arrays["view_0_masks"][close, 1, WAIT] = False
    arrays["view_0_successors"][close, 2 * WAIT + WAIT] = LOST
    assert arrays["view_0_masks"][close, 1, GO].all()
    assert "none in common" in refusal(ring(), replace(saved, arrays=arrays))


def test_an_unchecked_file_whose_masks_have_nothing_in_common_does_not_run(saved):
    masks = np.broadcast_to(np.eye(2, dtype=bool), saved.arrays["view_0_masks"].shape)
    running = Plain(replace(saved, arrays={**saved.arrays, "view_0_masks": masks}))
    with pytest.raises(ShieldError, match="no action"):
        running.start((0, 3, 6))


class Faster(Ring):
    def step(self, state, actions, chance):
        return super().step(state, 2 * actions, chance)


class Longer(Ring):
    def label(self, state):
        hit, close = super().label(state).items()
        return dict([(hit[0], hit[1] | close[1]), close])


class Hurried(Ring):
    def legal(self, state):
        return jnp.ones((3, 2), bool).at[1, WAIT].set(state[1] != 5)


@pytest.mark.parametrize(
    ("changed", "reason"),
    [(Faster, "does not foresee"), (Longer, "_hit was violated"), (Hurried, "illegal action")],
)
@pytest.mark.usefixtures("traced_once")
def test_a_game_that_changed_under_the_same_views_is_noticed(saved, changed, reason):
    assert reason in refusal(ring(game=changed(3)), saved)


@pytest.mark.usefixtures("traced_once")
def test_a_view_that_ends_too_early_is_noticed():
    task = ring(flaw="ends early")
    assert "a view ended" in refusal(task, shield_of(task))


def test_a_view_game_is_frozen_and_the_checker_traces_it_afresh():
    gap = Gap()
    task = ring(change=lambda i, _: {"game": gap})
    saved = shield_of(task)
    with pytest.raises(InputError, match="cannot change"):
        gap.flaw = "ends early"
    vars(gap)["flaw"] = "ends early"
    assert "stray mask" in refusal(task, saved)


@pytest.mark.usefixtures("traced_once")
def test_a_circle_of_assumptions_is_refused(saved):
    circular = ring(change=lambda i, _: {"assumes": f"G !r{(i + 1) % 3}_hit"})
    for order in (["gap_0", "gap_1", "gap_2"], ["gap_2", "gap_1", "gap_0"]):
        assert "no earlier view" in refusal(circular, claiming(saved, order=order))


class Fragile(Ring):
    def terminal(self, state):
        return (self.gaps(state) == 0).any()


@pytest.mark.usefixtures("traced_once")
def test_a_contradiction_at_the_end_is_refused():
    task = ring(game=Fragile(3), change=lambda i, _: {"assumes_earlier": "true"})
    formula = "G(r0_hit -> X r0_close) & G(r0_hit -> X !r0_{})"
    fine = shield_of(task, formula=formula.format("hit"), profiles=({},))
    assert check_views(task, fine).valid
    assert "contradict" in refusal(task, claiming(fine, ending=[]))
    for ending in ([], ["r0_close"], ["r0_hit"], ["r0_hit", "r0_close"]):
        wrong = claiming(fine, formula=formula.format("close"), ending=ending)
        assert "contradict" in refusal(task, wrong)


@pytest.mark.usefixtures("traced_once")
def test_false_claims_are_refused(saved):
    projection = copy.deepcopy(saved.claim["projection"])
    projection["outputs"] = projection["outputs"][::-1]
    for claim, reason in (
        ({"basis": "proved"}, "holds no proof"),
        ({"formula": "G !r0_close"}, "No view ensures"),
        ({"formula": "G !(r0_hit & r1_hit)"}, "No view ensures"),
        ({"obligations": {"r0": "G !r0_close"}}, "No view ensures"),
        ({"order": ["gap_0", "gap_1"]}, "misorders"),
        ({"projection": projection}, "does not foresee"),
    ):
        assert reason in refusal(ring(), claiming(saved, **claim))
    swapped = ring(change=lambda i, view: {"agents": view.agents[::-1]})
    assert "proved from the game's step" in check_views(swapped, saved).reason
    assert "list just the steps" in refusal(ring(flaw="forgets wide gaps"), saved)
    understated = ring(change=lambda i, _: {"understates": [f"r{i}_hit"]})
    assert "No view ensures" in refusal(understated, saved)


@pytest.mark.parametrize("key", ["views", "projection", "order", "ending", "obligations"])
@pytest.mark.parametrize("value", [None, 3, [[3]]])
def test_a_damaged_claim_gets_a_message(saved, key, value):
    with pytest.raises(InputError, match="damaged"):
        check_views(ring(), claiming(saved, **{key: value}))
