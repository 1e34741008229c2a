import copy
import warnings
from dataclasses import replace

import equinox as eqx
import ferry
import jax.numpy as jnp
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scipy.stats import binomtest

import shieldwall as sw
from shieldwall.api.keywords import resolve
from shieldwall.envs.latency import low_latency
from shieldwall.envs.parallel import GameEnv
from shieldwall.experiments.runs import open_shielded

FERRY = ferry.task()
CHICKEN = {"shield": "probabilistic", "agent": "player_0", "opponent": "dove", "bound": 0.2}
KINDS = {
    "plate-none": ("pressure-plate", {"shield": "none"}),
    "plate-contract": ("pressure-plate", {"shield": "contract"}),
    "none": (FERRY, {"shield": None}),
    "local": (FERRY, {"shield": "local", "profile": {"truck": "G !truck_aboard"}}),
    "joint": (FERRY, {"shield": "joint"}),
    "contract": (FERRY, {}),
    "info": (FERRY, {"mask": "info"}),
    "library": (FERRY, {"profile": ["stays", "cart_first"]}),
    "budget": ("chicken", CHICKEN),
    "projection": ("chicken", {**CHICKEN, "mode": "projection"}),
}


def make(kind, **more):
    task, options = KINDS[kind]
    return sw.parallel_env(task, **options, **more)


@pytest.mark.parametrize("kind", KINDS)
def test_pettingzoo_accepts_it(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        parallel_api_test(make(kind))
        parallel_seed_test(lambda: make(kind))


@pytest.mark.parametrize("kind", ["plate-contract", "contract", "library", "budget"])
def test_play_within_the_masks_needs_no_intervention(kind):
    env = make(kind)
    for episode in range(20):
        observations, infos = env.reset(seed=episode)
        keys = set(infos[env.agents[0]])
        while env.agents:
            actions = {}
            for agent in env.agents:
                assert env.observation_space(agent).contains(observations[agent])
                env.action_space(agent).seed(episode * 100 + env.episodes + len(actions))
                actions[agent] = env.action_space(agent).sample(observations[agent]["action_mask"])
            observations, *_, infos = env.step(actions)
            assert all(set(info) == keys for info in infos.values())
            assert {agent: info["action"] for agent, info in infos.items()} == actions
    assert (env.episodes, env.interventions) == (20, 0)


@pytest.mark.parametrize("kind", ["none", "local", "joint", "contract"])
def test_violations_and_interventions_are_counted(kind):
    env, sunk, reported, replaced = make(kind), set(), 0, 0
    for actions, (observations, *_, infos) in ferry.play(env, 60, lambda agent: ferry.GO):
        agent = next(iter(actions))
        if observations[agent]["observation"].tolist() == [2, 2]:
            sunk.add(env.episodes)
        reported += infos[agent]["violation"]
        for info in infos.values():
            assert info["intervention"] == (info["action"] != ferry.GO)
            replaced += info["intervention"]
    assert (env.violations, reported, env.interventions) == (len(sunk), len(sunk), replaced)
    assert (len(sunk) > 0, replaced > 0) == (kind == "none", kind != "none")


def test_an_agent_is_reported_on_the_step_it_finishes_and_never_again():
    env, live = make("none"), []
    steps = ferry.play(env, 1, lambda agent: int(agent == "cart"))
    for actions, (observations, rewards, terminated, truncated, infos) in steps:
        assert all(
            part.keys() == actions.keys() for part in (observations, rewards, truncated, infos)
        )
        live.append(tuple(actions))
        if "cart" in actions:
            assert terminated["cart"] == (rewards["cart"] == 1) == ("cart" not in env.agents)
    assert len(live) == 20 and set(live) == {("cart", "truck"), ("truck",)}
    assert (terminated, truncated) == ({"truck": False}, {"truck": True})
    assert observations["truck"]["action_mask"].tolist() == [1, 1, 1]


def drive_to(env, places):
    observations, _ = env.reset(seed=0)
    while (now := observations["cart"]["observation"].tolist()) != places:
        actions = {a: int(x < y) for a, x, y in zip(env.agents, now, places, strict=True)}
        observations, *_ = env.step(actions)
    return observations


def test_a_joint_shield_gives_the_joint_mask():
    env = make("joint")
    observations = drive_to(env, [1, 1])
    assert env.joint_mask().tolist() == [[True, True, True], [True, False, True]]
    assert observations["truck"]["action_mask"].all()


def test_raising_leaves_the_episode_where_it_was():
    env = make("contract", on_forbidden="raise")
    assert drive_to(env, [1, 1])["truck"]["action_mask"].tolist() == [1, 0, 1]
    with pytest.raises(sw.ShieldError, match="forbids the actions"):
        env.step({"cart": 0, "truck": ferry.GO})
    observations, *_ = env.step({"cart": np.int64(0), "truck": np.array(0)})
    assert observations["cart"]["observation"].tolist() == [1, 1] and env.interventions == 0


def test_the_selector_comes_to_prefer_the_profile_that_pays():
    env, played = make("library"), {}
    for _, (*_, infos) in ferry.play(env, 120, lambda agent: ferry.GO):
        profile = next(iter(infos.values()))["profile"]
        assert played.setdefault(env.episodes - (not env.agents), profile) == profile
    assert np.mean([played[episode] for episode in range(60, 120)]) >= 0.8
    assert (env.best_profile, env.violations) == ("cart_first", 0)
    assert env.reset(options={"profile": "stays"})[1]["cart"]["profile"] == 0
    with pytest.raises(sw.InputError, match="Did you mean 'stays'"):
        env.reset(options={"profile": "stay"})


@pytest.mark.parametrize(
    ("kind", "action"), [("budget", 1), ("projection", 1), ("projection", [0.25, 0.75])]
)
def test_a_reckless_agent_stays_within_the_bound(kind, action):
    env = make(kind)
    assert env.possible_agents == ["player_0"]
    for _ in ferry.play(env, 300, lambda agent: action):
        pass
    assert env.violations > 0 and env.interventions > 0
    assert binomtest(env.violations, 300, 0.2, alternative="greater").pvalue > 1e-3


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0, 0], "dict by agent"),
        ({"cart": 0}, "truck is still playing"),
        ({"cart": 0, "trick": 0}, "Did you mean 'truck'"),
        ({"cart": 0, "truck": 0, "bus": 0}, "Unknown agent 'bus'"),
        ({"cart": 2, "truck": 0}, "cart got the action 2. Give an integer from 0 to 1"),
        ({"cart": -1, "truck": 0}, "from 0 to 1"),
        ({"cart": 0.5, "truck": 0}, "got the action 0.5"),
        ({"cart": "go", "truck": 0}, "got the action 'go'"),
        ({"cart": None, "truck": 0}, "got the action None"),
        ({"cart": [2.0, -1.0], "truck": 0}, "not logits"),
        ({"cart": [np.nan, 1.0], "truck": 0}, "not logits"),
    ],
)
def test_bad_actions_are_explained(actions, message):
    env = make("contract")
    env.reset(seed=0)
    with pytest.raises(sw.InputError, match=message):
        env.step(actions)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: make("contract").step({}), r"reset\(\)"),
        (lambda: make("contract").state(), r"reset\(\)"),
        (lambda: make("contract").reset(seed=-1), "seed"),
        (lambda: make("contract", mask="infos"), "Did you mean 'info'"),
        (lambda: make("contract", render_mode="rgb"), "Did you mean 'rgb_array'"),
        (lambda: make("contract").action_space("bus"), "Unknown agent"),
        (lambda: make("plate-none", layuot="linear-4"), "Did you mean 'layout'"),
        (lambda: make("projection", on_forbidden="raise"), "does not go with"),
        (lambda: sw.parallel_env(ferry.RealFerry()), "use shield_env"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises(sw.InputError, match=message):
        use()


def test_state_and_pictures(capsys):
    env = make("plate-none", render_mode="rgb_array")
    env.reset(seed=0)
    assert env.state_space.contains(env.state())
    assert env.render().dtype == np.uint8 and env.render().shape[2] == 3
    text = make("none", render_mode="ansi")
    drive_to(text, [2, 1])
    assert text.render() == "(2, 1)"
    drive_to(make("none", render_mode="human"), [2, 1])
    assert capsys.readouterr().out.endswith("(2, 1)\n\n")


def test_a_copy_goes_its_own_way():
    env = make("contract")
    drive_to(env, [1, 1])
    twin, actions = copy.deepcopy(env), {"cart": 1, "truck": 1}
    assert str(env.step(actions)) == str(twin.step(actions))


def test_a_step_outside_the_shields_table_is_an_error(monkeypatch):
    # With so low a limit, the larger tables also take the path of a large shield's.
    monkeypatch.setattr("shieldwall.envs.packed._CONSTANT_BYTES", 64)
    shielded = open_shielded(*resolve(FERRY, {})).env
    broken = eqx.tree_at(lambda env: env.shield.layout.masks, shielded, replace_fn=jnp.ones_like)
    with pytest.raises(sw.ShieldError, match="did not foresee"):
        list(ferry.play(GameEnv(broken), 20, lambda agent: ferry.GO))


def test_a_violation_under_a_shield_that_promises_none_is_an_error():
    stricter = sw.Monitor.from_formula("G !truck_aboard")
    env = GameEnv(replace(open_shielded(*resolve(FERRY, {})).env, monitor=stricter))
    with pytest.raises(sw.ShieldError, match="formula was violated"):
        list(ferry.play(env, 20, lambda agent: ferry.GO))
    assert env.violations == 1 and not env.agents


def test_a_step_that_gives_no_number_is_an_error(monkeypatch):
    env = make("none")
    env.reset(seed=0)
    report = env._packed.reset(bytes(8), 0)._replace(rewards=(0.0, np.nan))
    monkeypatch.setattr(env._packed, "step", lambda *_: report)
    with pytest.raises(sw.InputError, match="not a number"):
        env.step({"cart": 0, "truck": 0})
    assert not env.agents


def test_programs_that_cannot_be_one_kernel_still_run():
    program = low_latency(lambda x: jnp.sort(x.at[x[:2]].add(10)))
    assert program(np.array([2, 0, 1], np.int32)).tolist() == [0, 11, 12]
