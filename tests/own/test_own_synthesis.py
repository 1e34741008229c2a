import json
from collections import Counter
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from own import TARGETS
from own_games import Corridor, Tiny, lamp_game, secret_game, solve

import shieldwall as sw
from shieldwall.check.observations import check_observations
from shieldwall.check.verdict import RefutedError
from shieldwall.errors import InputError, NoShieldError
from shieldwall.runtime.observations import SavedObservations
from shieldwall.solve.returns import best_values
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.explicit.explain import Query
from shieldwall.synthesis.own.explain import explain_own


def checked(solved):
    certificate = solved.certificate()
    verdict = check_observations(solved.task, certified_shield(certificate))
    assert verdict.valid, verdict.reason
    return certificate


def parts(certificate):
    return SavedObservations.read(certified_shield(certificate))


@pytest.mark.parametrize(("length", "doors"), [(1, 2), (40, 2), (5, 7)])
def test_a_secret_is_remembered_at_any_distance(length, doors):
    certificate = checked(solve(secret_game(length, doors)))
    assert certificate.basis == "proved" and certificate.best_return == pytest.approx(1)
    assert certificate.details["memory_states"] == {"walker": doors}
    shield = parts(certificate)
    for secret in range(doors):
        memory = shield.start([[0, secret]])
        for place in range(1, length + 1):
            memory = shield.advance(memory, memory.mask.argmax(axis=1), [[place, -1]])
        assert np.flatnonzero(memory.mask).tolist() == [secret]


def test_memory_is_used_where_it_keeps_more_return():
    game = secret_game(doors=3, may_leave=True)
    assert checked(solve(game, memory=False)).best_return == 0
    assert checked(solve(game)).best_return == pytest.approx(1)


def test_a_secret_is_remembered_amid_noise_where_waiting_is_safe():
    def step(state, actions):
        secret, place, noise = state
        if place == 4:
            return [(1, (secret, 5 + (actions[0] != secret), 0), 1)]
        places, noises = (place, place + (actions[0] > 0)), (2 * noise % 16, (2 * noise + 1) % 16)
        return [(1, (secret, after, heard), 0) for after in places for heard in noises]

    game = sw.PythonGame(
        agents={"walker": 3},
        starts=[(secret, 0, 0) for secret in range(3)],
        step=step,
        labels=lambda s: {"bad": s[1] == 6},
        terminal=lambda s: s[1] > 4,
        observe=lambda s: [[s[1], -1 if s[1] else s[0], s[2] % 3]],
    )
    certificate = checked(solve(game, effort=1_000_000))
    assert certificate.best_return == pytest.approx(1)
    assert certificate.details["memory_states"] == {"walker": 3}


def test_two_flashes_name_one_of_four_doors():
    def step(state, actions):
        (secret, time, _), (guide, walker) = state, actions
        if time < 3:
            return [(1, (secret, time + 1, guide * (time < 2)), 0)]
        return [(1, (secret, 4 + (walker not in (secret, 4)), 0), int(walker == secret))]

    game = sw.PythonGame(
        agents={"guide": 2, "walker": 5},
        starts=[(secret, 0, 0) for secret in range(4)],
        step=step,
        labels=lambda s: {"bad": s[1] == 5},
        terminal=lambda s: s[1] > 3,
        observe=lambda s: [[s[1], s[0]], [s[1], s[2]]],
    )
    certificate = checked(solve(game))
    assert certificate.best_return == pytest.approx(1)
    assert certificate.details["memory_states"] == {"guide": 1, "walker": 4}


def test_without_memory_the_no_is_not_called_a_proof():
    refusal = solve(secret_game(), memory=False).counterexample
    assert not refusal.proved and refusal.fields == ("secret",)
    assert "one may exist" in refusal.cause and "none without memory" in refusal.cause


@pytest.mark.parametrize(("wait", "may_leave"), [(0, False), (0, True), (3, False), (3, True)])
def test_the_guide_is_forced_to_signal(wait, may_leave):
    certificate = checked(solve(lamp_game(wait=wait, may_leave=may_leave)))
    assert certificate.best_return == pytest.approx(1)
    assert certificate.details["memory_states"] == {"guide": 1, "walker": 2 if wait else 1}
    guide = parts(certificate).only(["guide"])
    first, second = (guide.start([[0, secret]]).mask[0] for secret in range(2))
    assert first.sum() == second.sum() == 1 and not (first & second).any()


@pytest.mark.parametrize(
    ("game", "agents"),
    [
        (lamp_game(lies=0.1), ("walker",)),
        (lamp_game(lies=0.1, wait=4), ("walker",)),
        (lamp_game(guide_sees=False), ("guide", "walker")),
        (secret_game(shown=False), ("walker",)),
    ],
)
def test_none_exists_and_the_missing_sensor_is_named(game, agents):
    certificate = solve(game).certificate()
    refusal = certificate.counterexample
    assert not certificate.certified and refusal.proved
    assert (refusal.agents, refusal.fields) == (agents, ("secret",))
    assert "No shield from own observations exists." in str(refusal)
    assert json.loads(json.dumps(refusal.to_json()))["fields"] == ["secret"]
    for agent in map(game.agent_index, agents):
        first, second = (
            [(game.observations[step.state[0], agent].tolist(), step.actions) for step in trace]
            for trace in (refusal.trace, *refusal.others)
        )
        for (seen, actions), (other_seen, other_actions) in zip(first, second, strict=True):
            assert seen == other_seen and (not actions or actions[agent] == other_actions[agent])


def test_three_situations_are_shown_where_any_two_share_an_action():
    game = sw.PythonGame(
        agents={"walker": 3},
        starts=[(trap, "outside") for trap in range(3)],
        step=lambda s, a: [(1, (s[0], "trapped" if a[0] == s[0] else "inside"), 0)],
        labels=lambda s: {"bad": s[1] == "trapped"},
        terminal=lambda s: s[1] != "outside",
        observe=lambda s: [[0]],
    )
    refusal = solve(game).counterexample
    assert refusal.proved and len(refusal.others) == 2 and refusal.fields == ("state[0]",)


def test_a_deadline_is_counted_down_in_memory():
    """A bell rings once in a while. Each step at work pays, and answering does not."""
    game = sw.PythonGame(
        agents={"clerk": 2},
        starts=[(False, False)],
        step=lambda s, a: [(1, (bell, a[0] == 1), 1 - a[0]) for bell in (False, True)],
        labels=lambda s: {"bell": s[0], "answered": s[1]},
        observe=lambda s: [[s[0]]],
        max_steps=20,
    )
    formula = "G(bell -> F[1:6] answered)"
    certificate = checked(solve(game, formula))
    central = sw.certify(sw.Task(game), formula=formula, shield="joint").best_return
    assert certificate.best_return == pytest.approx(central)
    assert certificate.details["memory_states"]["clerk"] == 6
    assert checked(solve(game, formula, memory=False)).best_return < central - 1


def test_a_game_that_is_lost_on_the_true_state_says_so():
    refusal = solve(secret_game(), "G(!bad) & X bad").counterexample
    assert "even on the true state" in refusal.cause


def test_nodes_can_be_avoided_and_the_product_is_handed_out():
    game = secret_game(may_leave=True)

    def ending_with_secret_1(product):
        return np.array([game.graph.names[s] == Corridor(1, 4) for s in product.state])

    refusal = solve(game, avoid=ending_with_secret_1).counterexample
    assert "states to be avoided" in refusal.cause
    solved = solve(lamp_game(wait=1, may_leave=True))
    reachable = solved.reachable
    payoffs, every = (
        solved.product.payoffs(reachable.base_row),
        np.ones(len(reachable.base_row), bool),
    )
    assert best_values(reachable.rows, payoffs, every, 9)[reachable.starts, 0].tolist() == [1, 1]


def test_answers_agree_with_brute_force():
    seen = Counter()
    for seed in range(150):
        tiny = Tiny(seed, states=5 + seed % 3, looks=2 + seed % 2)
        every = list(tiny.safe_masks())
        solved = solve(tiny.game, memory=False)
        assert (solved.found is not None) == bool(every), seed
        seen[bool(every)] += 1
        if not every:
            continue
        certificate = checked(solved) if seed % 5 == 0 else solved.certificate()
        assert certificate.best_return == pytest.approx(max(map(tiny.best_return, every))), seed
        seen["costly"] += (
            certificate.best_return < certificate.details["central_best_return"] - 1e-6
        )
        masks, shield = {}, parts(certificate)
        for node in solved.reachable.base_node:
            state = tiny.game.graph.names[solved.product.state[node]]
            if state >= 0:
                legal = [[action in own for action in range(2)] for own in tiny.legal[state]]
                own = shield.start(np.array(tiny.looks[state])[:, None], legal).mask
                masks |= zip(
                    tiny.views(state), (tuple(np.flatnonzero(m)) for m in own), strict=True
                )
        wider = [m for m in every if all(set(masks[v]) <= set(m.get(v, ())) for v in masks)]
        assert wider == [masks] and certificate.details["maximal"], seed
    assert min(seen.values()) >= 20, seen


def test_no_refusal_is_contradicted_by_brute_force_with_memory():
    seen = Counter()
    for seed in range(1000, 1300):
        tiny = Tiny(seed, states=5)
        if tiny.has_safe_policy(1):
            continue
        solved = solve(tiny.game, effort=1_000_000)
        if solved.found is not None:
            checked(solved)
            seen["found"] += 1
        else:
            assert not tiny.has_safe_policy(2), seed
            seen["proved"] += getattr(solved.counterexample, "proved", False)
    assert min(seen["found"], seen["proved"]) >= 5, seen


def test_games_without_steps_probabilities_or_an_end():
    given = {"agents": {"walker": 2}, "starts": [0], "labels": lambda s: {"bad": s == 3}}
    over = sw.PythonGame(**given, step=lambda s, a: [(1, s, 1)], terminal=lambda s: True)
    assert checked(solve(over)).best_return == 0
    unweighted = sw.PythonGame(**given, successors=lambda s, a: [min(s + a[0], 3)])
    certificate = checked(solve(unweighted))
    assert (certificate.basis, certificate.best_return, certificate.mask_sizes) == (
        "tested",
        None,
        5,
    )
    endless = sw.PythonGame(**given, step=lambda s, a: [(1, s + a[0], a[0])], within="G(!bad)")
    assert checked(solve(endless, "true")).best_return == 2
    blind = sw.PythonGame(
        **given, step=lambda s, a: [(1, min(s + a[0], 3), a[0])], observe=lambda s: [[0]]
    )
    certificate = checked(solve(blind))  # it counts its own steps
    assert certificate.best_return == 2 and certificate.details["features"] == {"walker": []}


class Dial(NamedTuple):
    place: int
    wind: int


class Ledge(sw.Game):
    """Walk along a ledge. One feature shows the time, and only late; one is a rounded quotient."""

    agents, action_counts, max_steps = ("walker",), (2,), 30

    def __init__(self, windy=False):
        self.windy = windy

    def bounds(self):
        return Dial(np.int32(0), np.int32(0)), Dial(np.int32(40), np.int32(1))

    def starts(self):
        return Dial(np.array([20, 20], np.int32), np.arange(2, dtype=np.int32)), np.ones(2)

    def step(self, state, actions, chance):
        move = (2 * actions[0] - 1) * (1 - 2 * state.wind * self.windy)
        return state._replace(place=jnp.clip(state.place + move, 0, 40)), jnp.ones(1) * move

    def label(self, state):
        return {"bad": state.place % 40 == 0, "behind": state.place < 20}

    def observe(self, state, time):
        late = (time == self.max_steps) & (state.place == 39)
        return jnp.stack([state.place / 7 * 0.3 - 0.9, late, state.wind * time])[None]


def test_features_that_depend_on_the_time_are_not_read():
    game = Ledge()
    certificate = checked(solve(game))
    assert certificate.details["features"] == {"walker": [0]}
    shield = parts(certificate)
    for place in range(1, 40):  # worked out in other precision than the graph's
        mask = shield.start([[place / 7 * 0.3 - 0.9, 5, 5]]).mask
        assert mask.tolist() == [[place > 1, place < 39]]
    refusal = solve(Ledge(windy=True), "G(!behind)").counterexample
    assert refusal.fields == ("wind",) and "depends on the time" in refusal.cause


@pytest.mark.parametrize("name", ["railway", "pressure-plate"])
def test_tasks_keep_their_best_return(name):
    task = sw.load_task(name)
    certificate = checked(solve(task, task.formula()))
    assert certificate.best_return == pytest.approx(TARGETS[name], abs=1e-4)
    assert certificate.permissiveness >= 0.9
    assert set(certificate.details["memory_states"].values()) == {1}


def test_an_endless_game_is_shielded_with_and_without_obligations():
    task = sw.load_task("car-platoon")
    formula = task.formula()
    assert (
        checked(solve(task, formula, memory=False, effort=1)).best_return >= TARGETS["car-platoon"]
    )
    own = [formula, "X(agent_1_conservative_follow_ok)"]
    assert (
        checked(solve(task, formula, own, memory=False, effort=1)).obligations["agent_1"] == own[1]
    )


def test_a_mask_is_explained_by_the_state_that_looks_alike():
    game = secret_game(shown=False, may_leave=True)
    explain = partial(sw.explain, game, formula="G(!bad)", sees="own", agent="walker")
    explanations = explain()
    assert [each.action for each in explanations] == [0, 1]
    assert sum("differs in secret" in str(each) for each in explanations) == 1
    for each in explanations:
        last = each.counterexample.trace[-1]
        assert last.actions == (each.action,) and last.labels == ("bad",)
    assert [each.action for each in explain(action=1)] == [1]
    assert explain(state=[game.graph.names.index(Corridor(0, 0))]) == []
    with pytest.raises(InputError, match="never reaches"):
        explain(where="bad")
    with pytest.raises(NoShieldError):
        explain_own(solve(secret_game(shown=False)), Query())


def test_a_forced_signal_is_explained_by_what_the_teammate_then_does():
    (explanation,) = explain_own(solve(lamp_game(wait=1)), Query(agent="guide"))
    trace = explanation.counterexample.trace
    assert trace[1].actions[0] == explanation.action and trace[-1].labels == ("bad",)


class Blinking(Ledge):
    """The wind shows only in when a light is on: at even times, or at odd ones."""

    def observe(self, state, time):
        return jnp.stack([state.place, (state.wind + time) % 2])[None]


def test_a_no_says_when_it_rests_on_a_feature_that_was_not_read():
    assert "depends on the time" in solve(Blinking(windy=True), "G(!behind)").counterexample.cause

    class Clocked(Ledge):
        def observe(self, state, time):
            return jnp.stack([state.place, time])[None]

    # Whoever remembers everything can count the steps.
    assert "exists." in solve(Clocked(windy=True), "G(!behind)").counterexample.cause


def test_a_no_says_when_float32_may_have_merged_whole_numbers():
    game = sw.PythonGame(
        agents={"walker": 2},
        starts=[0, 1],
        step=lambda s, a: [(1, s if a[0] == s else 2, 0)],
        labels=lambda s: {"bad": s == 2},
        observe=lambda s: [[2**30 + s]],
    )
    assert "ignores differences" in solve(game).counterexample.cause


def test_the_checker_rejects_a_feature_that_stops_being_a_number():
    class Failing(Ledge):
        def observe(self, state, time):
            return super().observe(state, time) + jnp.where(time == 3, jnp.nan, 0)

    with pytest.raises(RefutedError, match="depends on the time"):
        check_observations(sw.Task(Failing()), certified_shield(solve(Ledge()).certificate()))
