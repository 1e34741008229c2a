"""The views of Pressure Plate and the platoon, against the true games."""

from functools import cache

import pytest
from view_play import first_fault, plate_scores, platoon_scores, player

from shieldwall.api.contracts import probe_views
from shieldwall.check.views import check_views
from shieldwall.errors import InputError
from shieldwall.play.build import from_saved, shielded_task
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.views.choice import compose
from shieldwall.tasks.pressure_plate.specification import OPEN_DOORS, RETURN_ROUTES, STRICT
from shieldwall.tasks.registry import load_task

FORMULAS = RETURN_ROUTES, STRICT, OPEN_DOORS
# A gap in the upper wall, a door two cells wide, and pockets that lead nowhere.
ODD_MAP = ".*#.\n#B#.\n#.b.\n#AA#\n..#.\na021"
SHUT_OUT = ".*..\n#B##\n..b.\n....\n#A##\n.2.a\n0.1."


@cache
def task_of(name, **parameters):
    return load_task(name, parameters)


def solved(task, **options):
    return compose(Spec(task, Request(**options))).certificate


def assert_safe(task, certificate):
    saved = certified_shield(certificate)
    fault, states = first_fault(task.game, saved)
    assert fault is None
    assert states > 50


@pytest.mark.parametrize(
    "task",
    [
        lambda: task_of("pressure-plate"),
        lambda: task_of("pressure-plate", layout=ODD_MAP),
        lambda: task_of("car-platoon"),
    ],
)
def test_the_views_cover_every_step_of_a_small_instance(task):
    cover = probe_views(task())
    assert cover.counterexample is None
    assert cover.steps > 100_000


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    ("shield", "profile"),
    [
        ("contract", None),
        ("contract", "runner_alone"),
        ("local", "runner_alone"),
        ("local", "holders_stay"),
    ],
)
def test_all_that_the_plate_views_allow_is_safe(formula, shield, profile):
    task, profiles = task_of("pressure-plate"), (profile,) if profile else ()
    assert_safe(task, solved(task, shield=shield, formula=formula, profiles=profiles))


@pytest.mark.parametrize("formula", FORMULAS)
def test_all_that_the_plate_views_allow_is_safe_on_an_odd_map(formula):
    task = task_of("pressure-plate", layout=ODD_MAP)
    assert_safe(task, solved(task, formula=formula))


@pytest.mark.parametrize(
    ("shield", "profile"),
    [("local", None), ("contract", None), ("contract", "conservative_follow")],
)
def test_all_that_the_platoon_views_allow_is_safe(shield, profile):
    task = task_of("car-platoon")
    certificate = solved(task, shield=shield, profiles=(profile,) if profile else ())
    assert_safe(task, certificate)
    assert check_views(task, certified_shield(certificate)).valid


def test_labels_that_a_view_cannot_vouch_for_are_refused():
    with pytest.raises(InputError, match="none knows agent_0_smooth_lead_ok"):
        solved(task_of("car-platoon"), profiles=("smooth_lead",))
    # Off its plate, a holder may be anywhere as far as its view knows.
    assert not solved(task_of("pressure-plate"), formula="G !agent_0_at_0_0").certified


def test_a_profile_is_picked_that_certifies_where_the_runner_starts_at_a_shut_door():
    task = task_of("pressure-plate", layout=SHUT_OUT)
    refused = solved(task, profiles=("holders_preserve_return_routes",))
    assert "agent_0 breaks" in refused.counterexample.cause
    names = [solved(task, formula=formula).name for formula in FORMULAS]
    assert names == ["contract:runner_alone", "contract:runner_alone", "contract:profile_0001"]


@pytest.mark.slow
def test_reckless_play_is_safe_and_a_scripted_team_gets_through():
    task = task_of("pressure-plate", layout="linear-4", max_steps=150)
    saved = certified_shield(solved(task, profiles=("runner_alone",)))
    play = player(from_saved(task, [saved], Request()).env, plate_scores(task.game), 128)
    calm, reckless = play(150, 0), play(1000, 1)
    assert calm.goals >= 0.95 * calm.episodes > 100
    assert (reckless.violations, reckless.failures) == (0, 0)
    assert reckless.goals > 100
    assert reckless.held_back > 1000


@pytest.mark.slow
def test_reckless_driving_is_safe_only_under_the_shield():
    task = task_of("car-platoon", cars=4)
    shielded = from_saved(task, [certified_shield(solved(task))], Request())
    free = shielded_task(task, Request(shield="none"))
    safe, unsafe = (
        player(arm.env, platoon_scores(task.game), 128)(500, 1) for arm in (shielded, free)
    )
    assert (safe.violations, safe.failures, safe.episodes) == (0, 0, 640)
    assert safe.held_back > 10_000
    assert unsafe.violations > 600
