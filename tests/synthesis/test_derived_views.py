"""Views derived from the circuit, views found unasked, and explain and search on views."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from depot import Tanks, depot, tanks
from ring import GO, WAIT, Ring, bare_ring, derived_ring, ring
from view_play import first_fault

import shieldwall as sw
from shieldwall.errors import InputError, LimitError
from shieldwall.game.joint_graph import EXPANDED
from shieldwall.game.sampling import Sampler, draw_actions, start_states
from shieldwall.runtime.view_tables import SavedViews
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.views import automatic, steps
from shieldwall.synthesis.views.choice import compose


def team_of(task, **options):
    return compose(Spec(task, Request(views=True, **options)))


def viewing(task, *views):
    return replace(task, views=lambda formula, profile: views)


@cache
def one_tank():
    view = sw.View("tank", project=lambda s: (s.level[0], s.pump[0]))
    return viewing(tanks(2), view)


def steps_of(graph):
    states = list(map(tuple, graph.states.tolist()))
    return {
        (states[state], edge.joint_action, states[edge.successor])
        for state in np.flatnonzero(graph.kind == EXPANDED)
        for edge in graph.edges(state)
    }


@pytest.mark.parametrize("most_tried", [steps.MAX_TRIED, 0])
def test_derived_steps_are_those_of_all_states_with_that_projection(monkeypatch, most_tried):
    monkeypatch.setattr(steps, "MAX_TRIED", most_tried)
    (view,) = team_of(one_tank(), formula="G !spill_0").views
    expected, pending = set(), [(2, 0)]
    for level, pump in pending:
        for action in (a for a in range(3) if -3 <= pump + a - 1 <= 1):
            for inflow in (0, 1, 3, 4):
                after = min(max(level + pump + inflow, 0), 12), pump + action - 1
                expected.add(((level, pump), (action,), after))
                pending += [after] * (after not in pending)
    assert steps_of(view.graph) == expected
    assert (view.agents, list(view.labels)) == (("keeper_0",), ["spill_0"])


def test_the_solver_finds_a_step_that_one_state_in_a_billion_makes():
    class Leaky(Tanks):
        def step(self, state, actions, chance):
            after, rewards = super().step(state, actions, chance)
            burst = (state.meter == np.array([123, 456, 789])).all()
            return after._replace(level=jnp.where(burst, self.depth, after.level)), rewards

    (view,) = team_of(replace(one_tank(), game=Leaky(3, period=1000)), formula="G !spill_0").views
    assert ((0, -3), (1,), (12, -3)) in steps_of(view.graph)


def test_derived_views_are_proved_and_all_that_they_allow_is_safe():
    task = derived_ring(4)
    certificate = sw.certify(task, views=True)
    assert (certificate.certified, certificate.basis) == (True, "proved")
    fault, states = first_fault(task.game, certified_shield(certificate))
    assert fault is None and states > 1000
    assert sw.probe_views(task).covered


def test_views_that_are_alike_are_derived_once_and_others_are_not():
    class Limping(Ring):
        def step(self, state, actions, chance):
            return super().step(state, actions * (np.arange(8) != 4), chance)

    def kinds(task):
        return [id(view.source.steps) for view in team_of(task).views]

    even = kinds(derived_ring(8))
    assert len(set(even[2:6])) == 1
    uneven = kinds(replace(derived_ring(8), game=Limping(8)))
    assert uneven[2] == uneven[5] and len({uneven[2], uneven[3], uneven[4]}) == 3


def test_the_fallback_is_the_stillest_action_that_wins():
    class Belt(Ring):
        """Whoever waits at an odd cell slides three back."""

        def step(self, state, actions, chance):
            return super().step(state, jnp.where(actions == GO, 1, -3 * (state % 2)), chance)

    def always_allowed(task):
        table = SavedViews.read(certified_shield(team_of(task).certificate)).tables[1]
        return [np.flatnonzero(own).tolist() for own in table.masks[table.playing].all(axis=0)]

    assert always_allowed(bare_ring(4))[0] == [WAIT]
    assert always_allowed(replace(bare_ring(4), game=Belt(4))) == [[GO], [GO]]


def test_a_label_in_doubt_errs_on_the_safe_side():
    view = sw.View("coarse", project=lambda s: (s.level[0] // 2, s.pump[0], s.meter[0]))
    task = viewing(sw.Task(Tanks(2, depth=21)), view)
    (derived,) = team_of(task, formula="G !spill_0").views
    assert derived.overstates == ("spill_0",)
    assert np.array_equal(derived.graph.labels[:, 0], derived.graph.states[:, 0] == 10)


def test_what_a_view_cannot_know_may_come_from_an_invariant():
    game = ring(3).game
    views = [
        sw.View(f"gap_{i}", project=lambda s, i=i: jnp.minimum(game.gaps(s)[i], 2))
        for i in range(3)
    ]
    task = viewing(ring(3), *views)
    assert team_of(task).certificate.mask_sizes < 3 * 7
    hinted = replace(task, invariant=lambda s: (game.gaps(s) < 8, game.gaps(s).sum() == 9))
    certificate = sw.certify(hinted, views=True)
    assert (certificate.basis, certificate.mask_sizes) == ("proved", 3 * 7)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"project": lambda s: s / 2}, "floats"),
        ({"project": lambda s: ()}, "onto nothing"),
        ({"project": lambda s: s.missing}, "cannot be derived"),
        ({"project": lambda s: s[:2], "agents": ["nobody"]}, "nobody"),
        ({"project": lambda s: s[:2], "fallback": {"r0": 7}}, "its actions are 0 to 1"),
        ({"project": lambda s: s[0]}, "No view can express"),
        ({}, "project must be a function"),
    ],
)
def test_a_bad_derived_view_is_refused(view, message):
    with pytest.raises(InputError, match=message):
        sw.certify(viewing(ring(3), sw.View("bad", **view)), views=True, formula="G !r1_hit")


@pytest.mark.parametrize("formula", ["flag", "label", "pairs"])
@pytest.mark.slow
def test_a_large_game_with_no_views_is_proved_and_stays_playable(formula):
    task, rng = depot(5), np.random.default_rng(0)
    certificate = sw.certify(task, formula=formula)
    assert (certificate.certified, certificate.basis) == (True, "proved")
    shield = SavedViews.read(certified_shield(certificate))
    assert len(shield.names) == 10
    states = np.tile(start_states(task.game), (64, 1))
    nodes, allowed = shield.start(states), []
    for _ in range(20):
        allowed.append(shield.masks(nodes))
        actions = draw_actions(allowed[-1], rng)
        facts = sampler().step(states, actions, rng)
        assert not facts.truth[:, int(formula == "flag")].any()
        states, nodes = facts.states, shield.advance(nodes, actions, facts.states)
    assert np.mean(allowed) > 0.45


@cache
def sampler():
    return Sampler(depot(5).game, ["meet", "crashed"], 64)


def test_automatic_views_grow_by_what_a_loss_hangs_on(monkeypatch):
    class Prompt(Tanks):
        """A pump is turned before it pumps."""

        def step(self, state, actions, chance):
            turned = state._replace(pump=state.pump + actions - 1)
            return super().step(turned, jnp.ones_like(actions), chance)

    monkeypatch.setattr(automatic, "_ROOMY", 0)
    task = replace(tanks(2), game=Prompt(2))
    certificate = sw.certify(task, views=True)
    assert certificate.basis == "proved"
    assert list(certificate.safe_states) == [f"level[{i}],pump[{i}],meter[{i}]" for i in (0, 1)]
    assert first_fault(task.game, certified_shield(certificate))[0] is None
    monkeypatch.setattr(automatic.Finder, "refine", lambda *_: False)
    assert not team_of(task).certificate.certified


def test_what_automatic_views_cannot_do_is_a_limit_with_both_reasons():
    with pytest.raises(LimitError, match=r"too large to list.*G !crowd.*depends on 7 fields"):
        sw.certify(depot(7), formula="count")
    with pytest.raises(LimitError, match=r"too large to list.*cannot keep"):
        sw.certify(tanks(9, depth=3))
    with pytest.raises(LimitError) as refusal:
        sw.certify(depot(5), views=False)
    assert "Automatic" not in str(refusal.value)


def test_explain_shows_the_view_that_masks_an_action():
    state = [0, 0, 0, 2, 1, 0, 1, 2, 3, 3, 0]
    found = sw.explain(depot(5), formula="pairs", state=state, agent="cart_0", action="south")
    assert [(each.agent, each.action, each.obligation) for each in found] == [
        ("cart_0", 1, "G !meet_0_2")
    ]
    assert found[0].counterexample.trace[-1].labels == ("meet_0_2",)
    (close,) = sw.explain(ring(30), where="r7_close")
    assert (close.agent, close.action) == ("r7", GO) and "gap_7" in str(close)
    with pytest.raises(InputError, match="No one view knows"):
        sw.explain(ring(30), where="r7_close & r9_close")


@pytest.mark.slow
def test_search_finds_clauses_where_no_alphabet_covers_the_formula():
    task = replace(ring(3), alphabets={agent: [f"{agent}_close"] for agent in ("r0", "r1", "r2")})
    limited = {"max_states": 100}
    result = sw.search(task, budget=60, top=1, **limited)
    (found,) = result.profiles
    assert found.best_return is None and "r0_close" in found.obligations["r0"]
    certificate = sw.certify(task, profile=found.obligations, views=True)
    assert first_fault(task.game, certified_shield(certificate))[0] is None
    assert sw.search(depot(5), formula="pairs").profiles
