import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from random_views import random_request, random_task
from ring import GO, WAIT, Gap, Ring, gap_game, ring
from stepping import Compiled, Plain
from view_play import first_fault

from shieldwall.api.contracts import probe_views
from shieldwall.check.views import check_views
from shieldwall.errors import InputError, LimitError, NoShieldError, ShieldError
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.running import RunningShield
from shieldwall.runtime.view_tables import SavedViews
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import View
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.certify import certify
from shieldwall.synthesis.views.backend import compose
from shieldwall.synthesis.views.ending import common_ending

KEEP_APART = {f"r{i}": f"G !r{i}_hit" for i in range(3)}


def solved(task, **options):
    """The certificate without the sampled test, which has tests of its own."""
    return compose(Spec(task, Request(**options))).certificate


@pytest.fixture(scope="module")
def saved():
    return certified_shield(solved(ring()))


@pytest.mark.slow
def test_views_take_over_when_the_graph_is_too_large():
    task, options = ring(4), Request(limits=Limits(max_states=100))
    certificate = certify(task, options)
    assert (certificate.certified, certificate.basis) == (True, "proved")
    assert certificate.winning_states == {f"gap_{i}": 3 for i in range(4)}
    assert {view["table"] for view in certified_shield(certificate).claim["views"]} == {0}
    with pytest.raises(LimitError):
        certify(task, replace(options, views=False))


@pytest.mark.parametrize("shield", ["contract", "local"])
def test_only_a_robot_right_behind_another_must_wait(shield):
    saved = certified_shield(solved(ring(), shield=shield))
    running = Plain(saved)
    running.start((0, 3, 6))
    for state, first_may_go in (((1, 3, 6), True), ((2, 3, 6), False)):
        running.advance((GO, WAIT, WAIT), state)
        assert running.allowed().tolist() == [[True, first_may_go], [True, True], [True, True]]
    assert first_fault(ring().game, saved)[0] is None


def test_a_step_is_refused_even_if_it_leads_to_a_known_state(saved):
    # The gaps go from (3, 3, 3) to (2, 4, 3), which is fine after GO, but nobody moved.
    running, shield = Plain(saved), Compiled(ring().game, saved).shield
    start, after = (0, 3, 6), (1, 3, 6)
    advance = jax.jit(lambda memory, *rest: shield.advance(memory, *map(jnp.array, rest)))
    memory = jax.jit(lambda state: shield.start(state))(jnp.array(start))
    assert not shield.failed(advance(memory, (GO, WAIT, WAIT), after))
    for actions in ((WAIT, WAIT, WAIT), (GO, WAIT, 2), (-1, WAIT, WAIT)):
        running.start(start)
        with pytest.raises(ShieldError, match=r"view 'gap_.' did not foresee"):
            running.advance(actions, after)
        lost = advance(memory, actions, after)
        assert shield.failed(lost)
        assert shield.failed(advance(lost, (WAIT, WAIT, WAIT), after))
    with pytest.raises(ShieldError, match="did not foresee that start"):
        running.start(after)
    with pytest.raises(InputError, match="have 3 numbers"):
        RunningShield(saved).reset((0, 3))
    with pytest.raises(ShieldError, match="32-bit"):
        running.start((0, 3, 2**40))


def test_a_view_that_ends_while_the_game_goes_on_fails_at_once():
    task = ring(flaw="ends early")
    saved = certified_shield(solved(task))
    running, shield = Plain(saved), Compiled(task.game, saved).shield
    memory = jnp.array(SavedViews.read(saved).start(np.array([0, 3, 6], np.int32)))
    advance = jax.jit(lambda memory, state: shield.advance(memory, jnp.array([GO, 0, 0]), state))
    memory = advance(memory, jnp.array([1, 3, 6]))
    assert not shield.failed(memory)
    assert shield.failed(advance(memory, jnp.array([2, 3, 6])))
    running.start((0, 3, 6))
    for state in ((1, 3, 6), (2, 3, 6)):
        running.advance(running.act((GO, WAIT, WAIT), None, None), state)
    with pytest.raises(ShieldError, match="has ended in the view 'gap_0'"):
        running.act((WAIT, WAIT, WAIT), None, None)


@pytest.mark.parametrize("seed", [0, 8])
def test_what_is_certified_of_a_random_game_holds_on_its_whole_graph(seed, monkeypatch):
    monkeypatch.setattr("shieldwall.check.views.copy", lambda game: game)
    monkeypatch.setattr("shieldwall.check.view_games.copy", lambda game: game)
    monkeypatch.setattr("shieldwall.check.views.fault_in_play", lambda *_: None)
    rng, shields = np.random.default_rng(seed), []
    task = random_task(rng)
    for shield in ("local", "contract") * 12:
        formula, profile = random_request(task, rng)
        try:
            certificate = solved(task, shield=shield, formula=formula, profiles=(profile,))
        except InputError as error:
            assert "one way round only" in str(error)
            continue
        if certificate.certified:
            shields.append(certified_shield(certificate))
        for saved in shields[-1:]:
            # An earlier shield may claim the new formula too, but only if it keeps it.
            claiming = replace(saved, claim={**saved.claim, "formula": formula})
            valid = check_views(task, claiming).valid
            assert valid or not certificate.certified
            assert not valid or first_fault(task.game, claiming)[0] is None
    assert 3 <= len(shields) <= 20


def test_with_no_profile_the_assumptions_are_promised_too_if_they_must_be():
    assert solved(ring()).name == "contract:formula"
    certificate = solved(ring(), formula="G !r0_close")
    assert (certificate.certified, certificate.name) == (True, "contract:formula_and_assumptions")


def test_assumptions_about_one_step_may_form_a_chain_but_no_circle():
    def relying(last):
        return ring(change=lambda i, _: {"assumes": f"G !r{(i + 1) % 3}_hit"} if i <= last else {})

    assert certified_shield(solved(relying(1))).claim["order"] == ["gap_2", "gap_1", "gap_0"]
    assert "circle" in solved(relying(2)).counterexample.cause
    itself = ring(change=lambda i, _: {"assumes": "G !r0_hit"} if i == 0 else {})
    assert "the views gap_0 assume" in solved(itself).counterexample.cause


@pytest.mark.parametrize("field", ["assumes", "assumes_earlier"])
def test_what_a_view_assumes_must_be_ensured_even_if_the_formula_omits_it(field):
    task = ring(change=lambda i, _: {field: "G !r1_close"} if i == 0 else {})
    found = solved(task, profiles=(KEEP_APART,)).counterexample
    assert re.search(r"G !r1_close can be violated at step 2\. A view assumes", found.cause)
    stronger = KEEP_APART | {"r1": "G !r1_hit & G !r1_close"}
    assert solved(task, profiles=(stronger,)).certified


def test_weak_obligations_get_a_trace_in_the_view():
    found = solved(ring(), profiles=({"r0": "G !r0_hit", "r2": "G !r2_hit"},)).counterexample
    assert found.cause.startswith("In the view 'gap_1': The obligations are too weak")
    assert [step.state for step in found.trace] == [(3,), (2,), (1,), (0,)]


@pytest.mark.parametrize("shield", ["contract", "local"])
def test_an_obligation_that_the_fallback_cannot_keep_is_refused(shield):
    def eager(i, view):
        return {"fallback": {agent: GO if agent == "r0" else WAIT for agent in view.agents}}

    found = solved(ring(change=eager), shield=shield).counterexample
    assert "not by the fallback action of r0" in found.cause


def test_conjuncts_that_contradict_each_other_at_the_end_are_refused():
    def certificate(second):
        formula = f"G(r0_hit -> X r0_close) & G(r0_hit -> X {second})"
        task = ring(change=lambda i, _: {"assumes_earlier": "true"})
        return solved(task, formula=formula, profiles=({"r0": "true"},))

    # The view ends at a hit, so each conjunct is left open there and neither is violated alone.
    assert "contradictory" in certificate("!r0_close").counterexample.cause
    assert certified_shield(certificate("!r0_hit")).claim["ending"] == ["r0_close"]


@pytest.mark.parametrize(
    ("formulas", "expected"),
    [
        (["G(a -> X b)", "G !b"], None),
        (["G(a -> X b)", "G(c -> X !d)"], []),
        (["G(a | b)", "G(!a | !b)"], []),
        (["G(a -> X b)", "G(b -> c)", "G(c -> !a)"], ["b", "c"]),
        (["G(a -> X[3] b)", "G(b -> X[2] !b)"], None),
    ],
)
def test_common_ending(formulas, expected):
    monitors = map(Monitor.from_formula, formulas)
    assert common_ending({each: np.arange(each.states) for each in monitors}) == expected


@pytest.mark.parametrize(
    ("formula", "expressed"),
    [
        ("G(low & !high)", True),
        ("G(high -> X low)", True),
        ("!(high U !low)", True),
        ("G(exact xor X exact)", True),
        ("G !low", False),
        ("G high", False),
        ("G(low -> exact)", False),
        ("G(low <-> exact)", False),
        ("G(high xor exact)", False),
        ("G other", False),
    ],
)
def test_an_inexact_label_may_only_err_on_the_safe_side(formula, expressed):
    labels = dict.fromkeys(("low", "high", "exact"), "hit")
    view = View("v", gap_game(None), abs, labels=labels, understates=["low"], overstates=["high"])
    assert view.expresses(formula) == expressed


class Jammed(Ring):
    def legal(self, state):
        return jnp.ones((3, 2), bool).at[1, GO].set(state[1] != 5)


def calling_near_close(**declared):
    def change(i, view):
        return {"labels": view.labels | {"r1_close": "near"}, **declared} if i == 1 else {}

    return ring(change=change)


@pytest.mark.parametrize("steps", [None, 10_000])
@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (ring(), None),
        (calling_near_close(overstates=["r1_close"]), None),
        (calling_near_close(), "r1_close does not hold, and the view says otherwise"),
        (ring(flaw="forgets wide gaps"), "the view lacks this step"),
        (ring(flaw="ends early"), "in which the view has ended"),
        (ring(game=Jammed(3)), "offers r1 the illegal action 1"),
    ],
)
def test_the_guards_find_a_view_that_is_wrong(task, cause, steps):
    cover = probe_views(task, profile=KEEP_APART | {"r1": "G(!r1_hit & !r1_close)"}, steps=steps)
    assert cover.covered == (cause is None)
    if cause is None:
        assert cover.steps > 200
        assert cover.seen["gap_0"] == 4
    else:
        assert cause in str(cover.counterexample)


def test_the_exhaustive_guard_notices_an_assumption_that_is_not_declared():
    cover = probe_views(ring(change=lambda i, _: {"assumes_earlier": "true"}))
    assert "has ended" in cover.counterexample.cause


def test_a_wrong_view_gives_no_shield():
    certificate = certify(ring(flaw="forgets wide gaps"), Request(views=True))
    with pytest.raises(NoShieldError, match="does not cover the game"):
        certified_shield(certificate)
    shifted = ring(change=lambda i, _: {"project": lambda state: state[0] + 4})
    assert "start state" in solved(shifted).counterexample.cause


def spoilt(game, **methods):
    return type(game.__name__, (game,), methods)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"starts": lambda self: 1 / 0}, "ZeroDivisionError"),
        ({"starts": lambda self: (np.zeros((0, 3), int), [])}, "positive weight"),
        ({"starts": lambda self: (np.array([[0.5, 3, 6]]), [1])}, "only integers"),
        ({"starts": lambda self: (np.array([[0, 3, 6, 7]]), [1])}, "outside the game's bounds"),
        ({"step": lambda self, state, *_: state.x}, "AttributeError"),
        ({"step": lambda self, state, *_: (state[:2], 0)}, "2 fields for 3"),
        ({"terminal": lambda self, state: state == 8}, "one bool"),
    ],
)
def test_a_malformed_game_gets_a_message_though_it_is_never_listed(methods, message):
    with pytest.raises(InputError, match=message):
        certify(ring(game=spoilt(Ring, **methods)(3)), Request(views=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "same"}, "different names"),
        ({"name": 3}, "name must be text"),
        ({"labels": ["r0_hit"]}, "labels must be a dict"),
        ({"understates": "r0_hit"}, "understates must be a list"),
        ({"fallback": 0}, "fallback must be a dict"),
        ({"agents": ("r0", "q1"), "fallback": {}}, "Unknown true agent in the view"),
        ({"game": spoilt(Gap, starts=lambda self: 1 / 0)()}, "view 'gap_0': .*ZeroDivisionError"),
        ({"fallback": {}}, "same fallback"),
        ({"fallback": {"r9": 0}}, "Unknown agent in the view"),
        ({"agents": ("r0", "r1"), "fallback": {"r0": 2}}, "its actions are 0 to 1"),
        ({"agents": ("r0",)}, "needs 2 different ones"),
        ({"labels": {"r0_hit": "hot"}}, "Did you mean 'hit'"),
        ({"labels": {"r0_hot": "hit"}}, "Did you mean 'r0_hit'"),
        ({"understates": ["r7_hit"]}, "Unknown label"),
        ({"assumes": "G !(r0_hit & r1_hit)"}, "from what the view 'gap_0' assumes"),
        ({"project": lambda state: state}, "shapes"),
        ({"project": lambda state: state[0] / 2}, "floats"),
        ({"project": lambda state: jnp.sort(state)[0]}, "'sort', which cannot be saved"),
        ({"project": lambda state: state.x}, "failed: AttributeError"),
    ],
)
def test_a_malformed_view_gets_a_message(change, message):
    with pytest.raises(InputError, match=message):
        solved(ring(change=lambda i, _: change))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "G !(r0_close & r1_close)"}, "none knows all of its labels"),
        ({"profiles": ({"r2": "G !r0_hit"},)}, "No view of r2 can express G !r0_hit"),
        ({"boxes": "best"}, "--boxes best"),
    ],
)
def test_what_views_cannot_express_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        solved(ring(), **options)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([], "must be a function"),
        (list, "views\\(formula, profile\\) failed"),
        (lambda formula, profile: None, "list of one View or more"),
    ],
)
def test_a_task_without_views_says_so(views, message):
    with pytest.raises(InputError, match=message):
        certify(replace(ring(), views=views), Request(views=True))


def test_the_sample_runs_without_jax_and_certifying_needs_no_equinox():
    sample = Path(__file__).parents[1] / "samples" / "views-shield.npz"
    script = f"""
import sys
from shieldwall.runtime.running import load_shield
shield = load_shield({str(sample)!r})
shield.reset([0, 3, 1, 6, 6, 6] + [0] * 6)
print([mask.tolist() for mask in shield.masks().values()], "jax" in sys.modules)
import shieldwall.synthesis.views.backend
print("equinox" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    # The runner starts two cells below door 0, which is shut, and may not wait at it yet.
    assert printed == ["[[1, 1, 1, 1, 1], [1, 1, 1, 1, 1], [0, 1, 1, 1, 1]] False", "False"]
