import pickle
from dataclasses import replace

import ferry
import jax
import numpy as np
import own_games
import pytest
from gymnasium import spaces

import shieldwall as sw
from shieldwall.envs.batched import JaxEnv

TASK = ferry.task()


def roll_out(env, choose, profile=0):
    """Sixty steps of 32 environments: the last state, and what each step returned."""

    def one(key):
        def step(state, key):
            masks = env.get_avail_actions(state)
            seen, state, rewards, dones, infos = env.step(key, state, choose(masks))
            return state, (seen, rewards, dones, infos)

        return jax.lax.scan(step, env.reset(key, profile)[1], jax.random.split(key, 60))

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 32)))


def test_without_a_shield_violations_are_seen_and_episodes_restart():
    env = sw.jax_env(TASK, shield="none")
    state, (seen, rewards, dones, infos) = roll_out(env, lambda masks: dict.fromkeys(masks, 1))
    env.check(state)
    over = dones["__all__"]
    assert infos["violation"].any() and not infos["intervention"].any()
    assert (over == dones["cart"] & dones["truck"]).all() and (dones["cart"] & ~over).any()
    assert {tuple(places) for places in seen["cart"][over]} == {(0, 0), (1, 0)}
    assert over.sum() <= rewards["cart"].sum() <= over.sum() + 32


def test_masks_and_distributions_under_a_contract():
    env = sw.jax_env(TASK)

    def evenly(masks):
        return {agent: mask / mask.sum() for agent, mask in masks.items()}

    state, (_, rewards, dones, infos) = roll_out(env, evenly)
    env.check(state)
    assert not infos["violation"].any() and not infos["intervention"].any()
    assert rewards["truck"].any() and set(np.unique(infos["action"][..., 1])) == {0, 1, 2}
    assert infos["truncated"].any() and dones["__all__"][infos["truncated"].any(-1)].all()
    assert [env.action_space(agent).n for agent in env.agents] == [2, 3]


def test_logits_in_place_of_probabilities_are_reported():
    env, key = sw.jax_env(TASK), jax.random.key(0)
    step, (_, start) = jax.jit(env.step), env.reset(key)
    env.check(step(key, start, {"cart": 7, "truck": np.array([0.5, 0.5, 0.0])})[1])
    for vector in [2.0, -1.0, 0.0], [np.nan] * 3, [0.0] * 3:
        with pytest.raises(sw.InputError, match="no distribution"):
            env.check(step(key, start, {"cart": 0, "truck": np.array(vector)})[1])


def test_a_violation_under_a_shield_that_promises_none_is_an_error():
    stricter = sw.Monitor.from_formula("G truck_aboard")
    env = JaxEnv(replace(sw.jax_env(TASK)._env, monitor=stricter))
    _, state = jax.jit(env.reset)(jax.random.key(0))
    with pytest.raises(sw.ShieldError, match="promises no violation"):
        env.check(state)


def test_a_failure_outlasts_resets():
    env = sw.jax_env(TASK, profile=["stays", "cart_first"])

    @jax.jit
    def run(key):
        state = env.reset(key, profile=2)[1]  # there is no such profile

        def step(_, state):
            return env.step(key, state, {"cart": 0, "truck": 0}, next_profile=1)[1]

        return jax.lax.fori_loop(0, 25, step, state)

    state = run(jax.random.key(0))
    assert state.profile == 1
    with pytest.raises(sw.ShieldError):
        env.check(state)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"cart": 0}, "truck got no action"),
        ({"cart": 0, "trick": 0}, "Did you mean 'truck'"),
        ({"cart": 0, "truck": np.zeros(8, int)}, "jax.vmap"),
        ({"cart": 0, "truck": 0, "bus": None}, "Unknown agent 'bus'"),
        ({"cart": 0, "truck": 1.0}, "one integer"),
        ({"cart": 0, "truck": "stay"}, "truck got the action 'stay'"),
    ],
)
def test_bad_actions_are_explained(actions, message):
    env, key = sw.jax_env(TASK, shield="none"), jax.random.key(0)
    with pytest.raises(sw.InputError, match=message):
        jax.eval_shape(lambda: env.step(key, env.reset(key)[1], actions))


def restarts(env, place):
    """For each state of a listed game: where an episode begins with it as `reset_state`, if not
    refused. The ending episode is at its last step. `place` puts the arguments of `step`.
    """
    game, key = env._env.game, jax.random.key(0)

    def restart(number):
        _, state = env.reset(key)
        given = state._replace(episode=state.episode._replace(state=number, time=7))
        late = state._replace(episode=state.episode._replace(time=game.max_steps - 1))
        return place(env.step, key, late, dict.fromkeys(env.agents, 0), given)[1]

    names = game.graph.names
    after, begun = jax.device_get(jax.jit(jax.vmap(restart))(np.arange(len(names) + 1))), set()
    assert not after.episode.time.any() and not after.failed.any()
    for number, name in enumerate([*names, "no state"]):
        state = jax.tree.map(lambda leaf, number=number: leaf[number], after)
        if state.refused:
            assert state.episode.state in game.graph.starts
            with pytest.raises(sw.ShieldError, match="no guarantee from a reset_state"):
                env.check(state)
        else:
            env.check(state)
            assert state.episode.state == number
            begun.add(name)
    return begun


def by_name(step, *arguments):
    return step(*arguments[:-1], reset_state=arguments[-1])


def slope():
    """From 2 on, the ground gives way one time in ten, and from 3 on half the time."""
    falls = {2: 0.1, 3: 0.5}

    def step(place, actions):
        fall = falls.get(place, 0)
        rows = [(fall, 4, 0), (1 - fall, min(place + 1, 3) if actions[0] else 0, 0)]
        return [row for row in rows if row[0]]

    return sw.PythonGame(
        agents={"walker": 2},
        starts=[0],
        step=step,
        labels=lambda place: {"bad": place == 4},
        terminal=lambda place: place == 4,
        max_steps=10,
    )


@pytest.mark.parametrize(
    ("options", "covered"),
    [
        ({"shield": "none"}, {0, 1, 2, 3, 4}),
        ({"shield": "contract"}, {0, 1}),
        ({"shield": "probabilistic", "agent": "walker", "bound": 0.2}, {0, 1, 2}),
    ],
)
def test_a_reset_state_is_taken_just_where_the_guarantee_holds(options, covered):
    assert restarts(sw.jax_env(slope(), formula="G !bad", **options), by_name) == covered


@pytest.mark.parametrize(
    ("formula", "covered"), [("!door W key", {0}), ("G(key -> X !door) & G true", {0, 1, 2, 3})]
)
def test_a_reset_state_does_not_skip_what_the_formula_relied_on(formula, covered):
    """The key lies on the way to the door, so from the start no action need be forbidden."""
    game = sw.PythonGame(
        agents={"walker": 2},
        starts=[0],
        step=lambda place, actions: [(1, min(place + actions[0], 3), 0)],
        labels=lambda place: {"key": place == 1, "door": place == 3},
    )
    env = sw.jax_env(game, formula=formula, profile={"walker": "true"})
    assert restarts(env, by_name) == covered
    with pytest.raises(sw.InputError, match="Give the key, then the state"):
        env.step(jax.random.key(0), {}, {"walker": 0})


def test_a_reset_state_cannot_pass_for_a_start_by_looking_like_one():
    """Past the doors, the walker sees just what it sees at a start."""
    honest = own_games.secret_game(length=1)._rules
    game = sw.PythonGame(
        agents={"walker": 2},
        starts=[own_games.Corridor(0, 0), own_games.Corridor(1, 0)],
        step=honest.step,
        labels=honest.labels,
        terminal=honest.terminal,
        observe=lambda s: [[s.place % 2, s.secret ^ (s.place == 2) if s.place != 1 else -1]],
    )
    env = sw.jax_env(game, formula="G !bad", sees="own")
    assert restarts(env, lambda step, *arguments: step(*arguments)) == {(0, 0, 0), (1, 0, 0)}


def test_a_reset_state_waits_for_the_end_and_brings_its_profile():
    env, key = sw.jax_env(TASK, profile=["stays", "cart_first"]), jax.random.key(0)
    (_, state), (seen, wanted) = env.reset(key), env.reset(key, "cart_first")
    with pytest.raises(sw.InputError, match="Did you mean 'stays'"):
        env.reset(key, "stay")
    for time in range(1, 21):
        observations, state, _, dones, _ = env.step(key, state, {"cart": 0, "truck": 0}, wanted)
        assert dones["__all__"] == (time == 20) == state.profile
    jax.tree.map(np.testing.assert_array_equal, (observations, state), (seen, wanted))
    for wrong in 3, jax.vmap(env.reset)(jax.random.split(key))[1]:
        with pytest.raises(sw.InputError, match="one state of this environment"):
            env.step(key, state, {"cart": 0, "truck": 0}, reset_state=wrong)


def test_spaces_serve_gymnasium_and_jax():
    env = pickle.loads(pickle.dumps(sw.jax_env("chicken", shield="none")))
    assert env.name == "chicken" and env.agent_classes == {"2 actions": env.agents}
    actions, seen = env.action_spaces["player_0"], env.observation_spaces["player_0"]
    assert actions == spaces.Discrete(2) == pickle.loads(pickle.dumps(actions))
    assert actions.sample(np.array([0, 1], np.int8)) == 1 and seen.sample() in seen
    for keys in (
        jax.random.split(jax.random.key(0), 20),
        jax.random.split(jax.random.PRNGKey(0), 20),
    ):
        assert set(jax.vmap(actions.sample)(keys).tolist()) == {0, 1}
    assert jax.jit(lambda key: seen.contains(seen.sample(key)))(keys[0])
    assert jax.vmap(actions.contains)(np.arange(-1, 3)).tolist() == [False, True, True, False]


def test_it_has_all_of_jaxmarls_interface_and_its_log_is_right():
    env, key = sw.jax_env(TASK, shield="none"), jax.random.key(0)
    baselines = pytest.importorskip("jaxmarl.wrappers.baselines")
    theirs = {name for name in dir(baselines.MultiAgentEnv(2)) if not name.startswith("_")}
    assert theirs <= set(dir(env))
    assert [baselines.get_space_dim(space) for space in env.action_spaces.values()] == [2, 3]
    logged, earned, lengths = baselines.LogWrapper(env), np.zeros(2), []
    _, state = logged.reset(key)
    for step_key in jax.random.split(key, 30):
        assert logged.get_avail_actions(state)["cart"].any()
        ahead = dict.fromkeys(env.agents, np.ones(1, int))  # shaped as its baselines shape them
        _, state, rewards, dones, infos = logged.step(step_key, state, ahead)
        earned += [rewards[agent] for agent in env.agents]
        if dones["__all__"]:
            assert infos["returned_episode_returns"].tolist() == earned.tolist() == [1, 2]
            earned[:] = 0
            lengths.append(infos["returned_episode_lengths"][0])
    assert len(lengths) > 2 and 30 - 20 < sum(lengths) <= 30
    logged.check(state)
