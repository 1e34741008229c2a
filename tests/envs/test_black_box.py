import random

import numpy as np
import pytest
from black_boxes import Avoid, Crossing, Machine, boldest, careless, run
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scipy.stats import binomtest

from shieldwall.api.learning import (
    exact_graph,
    learn_graph,
    learn_opponent,
    shield_black_box,
    shield_bundle,
)
from shieldwall.errors import InputError, LimitError, NoShieldError, ShieldError
from shieldwall.spec.abstraction import TemporalSafety, unsafe_keys_from_abstraction
from shieldwall.tasks.icy_crossing import IcyCrossingSafety

SAFE, FALLEN = Avoid(me=()), Avoid(me={1})


def dash(state, actions, rng):
    """Action 1 falls with 0.05: little for one step, and 64% over twenty."""
    return int(state == 1 or (actions["me"] == 1 and rng.random() < 0.05))


def ledge():
    return Machine(dash, done=lambda state, time: ["me"] * state)


@pytest.fixture(scope="module")
def ledge_bundle():
    graph = learn_graph(ledge(), episodes=2000, max_steps=20, max_successors=2)
    return shield_bundle(graph, FALLEN, "me")


def within(env, bound):
    return binomtest(env.violations, env.episodes, bound, alternative="greater").pvalue > 1e-3


@pytest.mark.parametrize("mode", ["mask", "projection"])
def test_a_policy_that_tries_to_fall_stays_within_the_bound(ledge_bundle, mode):
    env = shield_black_box(ledge(), ledge_bundle, bound=0.25, fallback=0, mode=mode)
    run(env, boldest if mode == "mask" else lambda *_: [0.1, 0.9], 400)
    assert env.episodes == 400 and within(env, 0.25)
    assert env.violations > 30  # the shield does not just forbid everything
    assert (env.interventions > 0, env.fallbacks) == (mode == "projection", 0)


def test_the_same_policy_fails_that_test_with_a_budget_that_allows_everything(ledge_bundle):
    env = run(shield_black_box(ledge(), ledge_bundle, bound=1, fallback=0), boldest, 100)
    assert not within(env, 0.25)


def test_a_bundle_states_what_it_rests_on(ledge_bundle):
    assert (ledge_bundle.basis, ledge_bundle.confidence) == ("statistical", pytest.approx(0.95))
    stated = " ".join(ledge_bundle.assumptions)
    for part in "Markov", "more than 2 successors", "2,000 episodes", "at most 20 steps", "start":
        assert part in stated
    with pytest.raises(NoShieldError, match=f"{ledge_bundle.least_risk}. More episodes"):
        shield_black_box(ledge(), ledge_bundle, bound=0.001, fallback=0)
    tightest = shield_black_box(ledge(), ledge_bundle, bound=ledge_bundle.least_risk, fallback=0)
    assert tightest.reset()[0]["me"]["action_mask"].tolist() == [1, 0]


def test_the_agent_sees_its_budget_and_cost_and_the_episode_ends_at_the_horizon(ledge_bundle):
    env = shield_black_box(ledge(), ledge_bundle, bound=0.25, fallback=0)
    seen, infos = env.reset(seed=0)
    assert env.observation_space("me").contains(seen["me"])
    budget, _, time_left = seen["me"]["observation"][-3:]
    assert 0.24 < budget < 0.249 and time_left == 1  # less what unseen starts cost
    for step in range(20):
        _, _, terminated, truncated, last = env.step({"me": 0})
        assert (terminated, truncated) == ({"me": False}, {"me": step == 19})
    assert infos["me"].keys() == last["me"].keys() >= {"cost", "cumulative_cost", "violation"}
    with pytest.raises(InputError, match="Call reset"):
        env.step({"me": 0})


def test_an_unknown_state_forces_the_fallback_and_is_counted(ledge_bundle):
    env = shield_black_box(Machine(lambda s, a, rng: 7), ledge_bundle, bound=0.25, fallback=1)
    env.reset()
    assert env.step({"me": 0})[0]["me"]["action_mask"].tolist() == [0, 1]
    assert env.step({"me": 0})[4]["me"]["action"] == 1
    assert (env.fallbacks, env.interventions, env.violations) == (1, 1, 0)


def test_an_unknown_start_falls_back_too_and_never_to_an_illegal_action(ledge_bundle):
    odd = Machine(lambda s, a, rng: s, start=lambda rng: 7, legal=lambda state: [1, 0])
    env = run(shield_black_box(odd, ledge_bundle, bound=0.25, fallback=1), boldest, 1)
    assert env.fallbacks == 20


def test_a_start_that_was_never_seen_is_part_of_the_risk():
    def least_risk(seed):
        env = Machine(lambda s, a, rng: 2, start=lambda rng: int(rng.random() < 0.02))
        env.done = lambda state, time: ["me"]
        graph = learn_graph(env, episodes=50, max_steps=1, max_successors=1, seed=seed)
        return shield_bundle(graph, FALLEN, "me").least_risk

    risks = [least_risk(seed) for seed in range(12)]
    assert 0.02 < min(risks) < 0.15 and max(risks) == 1


def test_an_untried_action_is_as_bad_as_a_violation():
    options = {"episodes": 200, "max_steps": 3, "max_successors": 1}
    graph = learn_graph(Machine(lambda s, a, rng: 0), explore={"me": lambda *_: 0}, **options)
    env = shield_black_box(ledge(), shield_bundle(graph, SAFE, "me"), bound=0.99, fallback=0)
    assert env.reset()[0]["me"]["action_mask"].tolist() == [1, 0]


def test_a_truncated_rollout_has_not_reached_a_safe_end():
    def risk(max_steps, **ending):
        env = Machine(lambda state, actions, rng: state + 1, **ending)
        graph = learn_graph(env, episodes=1000, max_steps=max_steps, max_successors=1)
        return shield_bundle(graph, Avoid(me={3}), "me").least_risk

    assert risk(5, limit=2) == 1
    assert risk(5, done=lambda state, time: ["me"] * (state == 2)) < 0.01
    assert risk(2, limit=2) < 0.01  # nothing after the time limit counts


def test_a_time_limit_that_poses_as_a_termination_is_refused():
    env = Machine(dash, done=lambda state, time: ["me"] * (time == 6))
    with pytest.raises(InputError, match="terminate at step 6"):
        learn_graph(env, episodes=100, max_steps=6, max_successors=4)
    env.observe = lambda: 10 * env.time + env.now
    timed = learn_graph(env, episodes=100, max_steps=6, max_successors=2)
    assert unsafe_keys_from_abstraction(timed, Avoid(me={11, 61, 71}), "me") == {(11,), (61,)}


def test_the_environments_own_masks_are_kept():
    def make():
        return Machine(lambda s, a, rng: (s + 1) % 2, legal=lambda state: [1 - state, 1])

    graph = learn_graph(make(), episodes=200, max_steps=4, max_successors=1)
    env = shield_black_box(make(), shield_bundle(graph, SAFE, "me"), bound=0.5, fallback=0)
    run(env, lambda *_: 0, 1)
    assert env.interventions == 2
    env.env.legal = lambda state: [1, 0]
    with pytest.raises(ShieldError, match="mask rules out"):
        env.reset()
    with pytest.raises(InputError, match="what decides the masks"):
        learn_graph(make(), episodes=5, max_steps=4, max_successors=1, key=lambda seen: 0)


def test_a_key_may_not_merge_what_the_model_tells_apart():
    def flickering(chance):
        return Machine(lambda state, actions, rng: int(rng.random() < chance))

    options = {"episodes": 100, "max_steps": 5, "max_successors": 1, "key": lambda seen: "all"}
    with pytest.raises(InputError, match="labels differently"):
        shield_bundle(learn_graph(flickering(0.1), **options), FALLEN, "me")
    bundle = shield_bundle(learn_graph(flickering(0), **options), FALLEN, "me")
    with pytest.raises(ShieldError, match="guarantee is void"):
        run(shield_black_box(flickering(1), bundle, bound=0.5, fallback=0), boldest, 1)


def test_an_agent_that_has_left_is_safe_and_the_others_play_on():
    def make():
        leave = {1: "a", 3: "b"}
        step = lambda state, actions, rng: state + 1  # noqa: E731
        return Machine(step, agents="ab", done=lambda state, time: leave.get(state, ""))

    model = Avoid(a={2}, b={2})
    graph = learn_graph(make(), episodes=200, max_steps=5, max_successors=1)
    assert shield_bundle(graph, model, "b").least_risk == 1
    env = shield_black_box(make(), shield_bundle(graph, model, "a"), bound=0.1, fallback=1)
    parallel_api_test(env, num_cycles=10)
    env.reset()
    assert env.step({"a": 1, "b": 1})[2] == {"a": True, "b": False}
    assert env.joint_mask().tolist() == [[True, True], [False, False]]
    assert env.step({"b": 1})[0].keys() == {"b"}
    assert (env.violations, env.fallbacks) == (0, 0)


def test_a_temporal_objective_on_a_learned_graph():
    model = TemporalSafety(
        ["me"], formulas={"me": "G(hot -> X !hot)"}, alphabet=["hot"], labels=lambda n: ["hot"] * n
    )
    oven = Machine(lambda state, actions, rng: actions["me"])
    graph = learn_graph(oven, episodes=100, max_steps=6, max_successors=1)
    env = shield_black_box(oven, shield_bundle(graph, model, "me"), bound=0.2, fallback=0)
    seen, _ = env.reset()
    played = []
    while env.agents:
        played.append(boldest("me", None, seen["me"]["action_mask"]))
        seen, *_ = env.step({"me": played[-1]})
    assert (played, env.violations) == ([1, 0] * 3, 0)


@pytest.fixture(scope="module")
def learned_crossing():
    others = {"player_1": careless(random.Random(1))}
    return learn_graph(Crossing(), episodes=3000, max_steps=20, max_successors=4, others=others)


def test_rollouts_of_the_crossing_cover_its_true_risk(learned_crossing):
    model = IcyCrossingSafety()
    bundle = shield_bundle(learned_crossing, model, "player_0")
    assert 0.0021 < bundle.least_risk < 0.3
    keys = unsafe_keys_from_abstraction(learned_crossing, model, "player_0")
    assert keys == {((0, 0, 0, 1, 0, 0) * 2,) * 2}
    with pytest.raises(InputError, match="player_1 was in others="):
        shield_bundle(learned_crossing, model, "player_1")
    env = shield_black_box(Crossing(), bundle, bound=0.3, fallback=0)
    assert env.possible_agents == ["player_0"]
    parallel_api_test(env, num_cycles=50)


def test_a_learned_graph_is_labelled_for_the_agent_that_is_named():
    graph = learn_graph(Crossing(), episodes=200, max_steps=20, max_successors=4)
    first, second = (
        unsafe_keys_from_abstraction(graph, IcyCrossingSafety(), agent)
        for agent in ("player_0", "player_1")
    )
    assert second - first == {((0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0),) * 2} and first < second


def test_equal_seeds_give_equal_graphs_and_episodes(ledge_bundle):
    first, again, other = (
        learn_graph(ledge(), episodes=20, max_steps=20, max_successors=2, seed=seed).graph.interval
        for seed in (3, 3, 4)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    parallel_seed_test(lambda: shield_black_box(ledge(), ledge_bundle, bound=0.25, fallback=0))


def test_a_declared_support_needs_less_data_and_is_checked(learned_crossing):
    model, support = IcyCrossingSafety(), exact_graph("icy-crossing")
    options = {
        "episodes": 3000,
        "max_steps": 20,
        "others": {"player_1": careless(random.Random(1))},
    }
    bundle = shield_bundle(learn_graph(Crossing(), support=support, **options), model, "player_0")
    without = shield_bundle(learned_crossing, model, "player_0")
    assert 0.0021 < bundle.least_risk < without.least_risk / 1.5
    assert bundle.basis == "statistical"
    assert within(run(shield_black_box(Crossing(), bundle, bound=0.1), boldest, 50), 0.1)
    for change, message in [
        ({"move": lambda cells, actions, rng: (2, 2)}, r"from \[0, 0\] .* to \[2, 2\]"),
        ({"start": lambda rng: (1, 0)}, r"started in \[1, 0\]"),
        ({"observe": lambda: np.zeros(12)}, "no state of the declared support"),
    ]:
        env = Crossing()
        vars(env).update(change)
        with pytest.raises(InputError, match=message):
            learn_graph(env, support=support, episodes=2, max_steps=20)


def logged(episodes, rng):
    env, opponent = Crossing(), careless(rng)
    for _ in range(episodes):
        seen, _ = env.reset()
        while env.agents:
            actions = {"player_0": rng.randrange(2), "player_1": opponent(seen["player_1"])}
            yield seen, actions
            seen, *_ = env.step(actions)


def test_a_learned_opponent_reaches_a_bound_that_the_worst_case_cannot():
    graph, model, rng = exact_graph("icy-crossing"), IcyCrossingSafety(), random.Random(2)
    with pytest.raises(NoShieldError, match=r"0\.05825"):
        shield_black_box(Crossing(), shield_bundle(graph, model, "player_0"), bound=0.02)
    opponent = learn_opponent(graph, logged(1000, rng), agents="player_1", confidence=0.99)
    bundle = shield_bundle(graph, model, "player_0", opponent=opponent)
    assert 0.0021 < bundle.least_risk < 0.0112
    assert (bundle.basis, bundle.confidence) == ("statistical", pytest.approx(0.99))

    def reckless(agent, observation, mask, theirs=careless(rng)):  # noqa: B008
        if agent == "player_1":
            return theirs(observation)
        lags = observation[:6].argmax() <= observation[6:12].argmax()
        return int(lags) if mask[int(lags)] else int(not lags)

    assert within(run(shield_black_box(Crossing(), bundle, bound=0.02), reckless, 400), 0.02)
    assert not within(run(shield_black_box(Crossing(), bundle, bound=1), reckless, 50), 0.02)
    with pytest.raises(InputError, match="another graph"):
        shield_bundle(exact_graph("icy-crossing", slide=0.1), model, "player_0", opponent=opponent)
    with pytest.raises(InputError, match="cannot be shielded and also follow"):
        shield_bundle(graph, model, "player_1", opponent=opponent)


def test_the_confidences_of_a_learned_graph_and_a_learned_opponent_add_up():
    graph = learn_graph(Crossing(), episodes=1000, max_steps=20, max_successors=4)
    opponent = learn_opponent(graph, logged(500, random.Random(3)), agents=["player_1"])
    blind, informed = (
        shield_bundle(graph, IcyCrossingSafety(), "player_0", opponent=given)
        for given in ("worst-case", opponent)
    )
    assert 0.0021 < informed.least_risk < blind.least_risk
    assert informed.confidence == pytest.approx(0.9)


def test_an_exact_graph_expects_no_unknown_state():
    bundle = shield_bundle(exact_graph("icy-crossing"), IcyCrossingSafety(), "player_0")
    with pytest.raises(InputError, match="takes no fallback"):
        shield_black_box(Crossing(), bundle, bound=0.1, fallback=0)
    for move, message in [((5, 5), "ends the game"), ((2, 2), "has no step")]:
        env = Crossing()
        env.move, env.done = (lambda cells, actions, rng, move=move: move), None
        with pytest.raises(ShieldError, match=message):
            run(shield_black_box(env, bundle, bound=0.1), boldest, 1)


@pytest.mark.parametrize(
    ("play", "message"),
    [
        ([], "teaches nothing"),
        ([1], "not a pair of dicts"),
        ([({"player_1": np.zeros(15)}, {"player_1": 0})], "no state of the graph"),
        ([({"player_1": np.eye(6)[[0, 0]].ravel()}, {"player_1": 2})], "from 0 to 1"),
        ([({"player_1": np.eye(6)[[0, 0]].ravel()}, {"player_0": 0})], "got no action"),
        ([({"player_1": np.eye(6)[[5, 5]].ravel()}, {"player_1": 0})], "from before it"),
    ],
)
def test_a_bad_log_is_refused(play, message):
    with pytest.raises(InputError, match=message):
        learn_opponent(exact_graph("icy-crossing"), play, agents="player_1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_successors": None}, "Declare max_successors"),
        ({"max_successors": 1}, "led to 2 different states"),
        ({"episodes": 0}, "episodes is 0"),
        ({"max_steps": 2.5}, "max_steps is 2.5"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"others": {"you": "random"}}, "Did you mean 'me'"),
        ({"others": {"me": "random"}}, "none is left"),
        ({"explore": {"me": 1}}, r"function of \(observation, mask\)"),
        ({"explore": {"me": lambda *_: 2}}, "from 0 to 1"),
        ({"key": lambda seen: {1, 2}}, "cannot name a state"),
        ({"support": "icy-crossing"}, "graph from exact_graph"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        learn_graph(ledge(), **{"episodes": 50, "max_steps": 20, "max_successors": 2, **options})


def test_endless_states_are_refused():
    env = Machine(lambda state, actions, rng: rng.random())
    with pytest.raises(LimitError, match="more than 30 states"):
        learn_graph(env, episodes=10**6, max_steps=20, max_successors=10**6, max_states=30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fallback": None}, "name the action"),
        ({"fallback": 2}, "from 0 to 1"),
        ({"bound": 5}, "must be a probability"),
        ({"mode": "clip"}, "Unknown mode"),
        ({"mode": "projection", "on_forbidden": "raise"}, "does not go with"),
    ],
)
def test_bad_shield_options_are_refused(ledge_bundle, options, message):
    with pytest.raises(InputError, match=message):
        shield_black_box(ledge(), ledge_bundle, **{"bound": 0.25, "fallback": 0, **options})
