"""What an outside environment may get wrong, and what is then refused."""

from collections import OrderedDict
from dataclasses import dataclass

import equinox as eqx
import ferry
import jax
import numpy as np
import pytest
from black_boxes import Avoid, Machine
from gymnasium import spaces

import shieldwall as sw
from shieldwall.infer.stationarity import timed_step
from shieldwall.runtime import running

SAFE = Avoid(me={999})


def test_a_key_that_hides_one_rare_unsafe_observation_is_refused():
    env = Machine(lambda state, actions, rng: rng.randrange(1000))
    graph = sw.learn_graph(env, episodes=60, max_steps=100, max_successors=1, key=lambda seen: 0)
    with pytest.raises(sw.InputError, match="labels differently"):
        sw.shield_bundle(graph, SAFE, "me")


def chance_or(limits, agents=("me",)):
    """Ends by chance at any step, and for `me` at one of `limits`."""

    def done(state, time):
        return agents if state == 1 else ["me"] * (time == limits[env.rng.randrange(len(limits))])

    env = Machine(lambda s, a, rng: int(rng.random() < 0.1), done=done, agents=agents)
    env.observe = lambda: 0
    return env


@pytest.mark.parametrize(
    "env",
    [chance_or([4]), chance_or([3, 4]), chance_or([3], ("me", "you"))],
    ids=["among other endings", "at either of two steps", "for one agent"],
)
def test_a_time_limit_that_poses_as_a_termination_is_refused(env):
    with pytest.raises(sw.InputError, match=r"not the whole state|time limit"):
        sw.learn_graph(env, episodes=400, max_steps=6, max_successors=4)


@pytest.mark.parametrize("posing", [True, False])
def test_both_flags_are_accepted_only_where_the_game_has_ended(posing):
    env = chance_or([4 if posing else 99])
    env.limit, step = 4, env.step

    def flagged(actions):
        seen, rewards, terminated, _, infos = step(actions)
        return seen, rewards, terminated, {"me": env.time == 4}, infos

    env.step = flagged
    if posing:
        with pytest.raises(sw.InputError, match="terminate at step 4"):
            sw.learn_graph(env, episodes=400, max_steps=4, max_successors=4)
    else:
        graph = sw.learn_graph(env, episodes=400, max_steps=4, max_successors=2)
        assert sw.shield_bundle(graph, SAFE, "me").least_risk < 0.1


def test_a_hazard_that_grows_with_an_unseen_time_is_refused():
    env = Machine(lambda state, actions, rng: int(rng.random() < env.time / 5))
    with pytest.raises(sw.InputError, match="not the whole state"):
        sw.learn_graph(env, episodes=400, max_steps=5, max_successors=2)


def test_markov_chains_are_never_blamed_on_a_clock():
    rng = np.random.default_rng(0)
    for states in 2, 5, 300:
        ends = rng.dirichlet(np.full(states, 0.3), states).cumsum(axis=1)
        path = [rng.integers(states, size=2000)]
        for _ in range(10):
            path.append((ends[path[-1], :-1] < rng.random((2000, 1))).sum(axis=1))
        time = np.arange(10).repeat(2000)
        assert timed_step(np.concatenate(path[:-1]), time, np.concatenate(path[1:])) is None


def spoilt(env, flaw, when):
    """`env`, which from step `when` on shows wider observations, or one more agent."""
    reset, step = env.reset, env.step

    def spoil(result):
        if env.time >= when and flaw == "width":
            return {agent: np.zeros(99) for agent in result[0]}, *result[1:]
        if env.time >= when:
            env.agents = [*env.agents, "ghost"]
        return result

    env.reset = lambda *args, **keywords: spoil(reset(*args, **keywords))
    env.step = lambda actions: spoil(step(actions))
    return env


def play(env):
    env.reset(seed=0)
    for _ in range(3):
        env.step(dict.fromkeys(env.agents, 0))


@pytest.mark.parametrize("when", [0, 2])
@pytest.mark.parametrize("flaw", ["width", "ghost"])
def test_wrong_widths_and_strangers_are_refused_whenever_they_appear(flaw, when):
    def still():
        return Machine(lambda state, actions, rng: 0)

    hooks = {"project": ferry.project, "labels": ferry.real_labels}
    learning = {"episodes": 50, "max_steps": 5, "max_successors": 1}
    bundle = sw.shield_bundle(sw.learn_graph(still(), **learning), SAFE, "me")
    shield = sw.certify(ferry.task())
    for use, env in (
        (lambda env: play(sw.shield_env(env, shield, **hooks)), ferry.RealFerry()),
        (lambda env: sw.check_model(env, ferry.game(), **hooks), ferry.RealFerry()),
        (lambda env: sw.learn_graph(env, **learning), still()),
        (lambda env: play(sw.shield_black_box(env, bundle, bound=1, fallback=0)), still()),
    ):
        with pytest.raises(sw.InputError, match=flaw):
            use(spoilt(env, flaw, when))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (({"me": np.zeros(3), "you": np.zeros(2)}, {"you": 0}), "has 3 numbers"),
        (({"me": np.zeros(2), "you": np.zeros(2)}, {"you": 0, "ghost": 0}), "ghost"),
        (({"ghost": np.zeros(2), "you": np.zeros(2)}, {"you": 0}), "ghost"),
    ],
)
def test_a_log_with_a_wrong_width_or_a_stranger_is_refused(step, message):
    env = Machine(lambda state, actions, rng: 0, agents=("me", "you"))
    env.seen, env.observe = spaces.Box(0, 1, (2,)), lambda: np.zeros(2)
    graph = sw.learn_graph(env, episodes=5, max_steps=2, max_successors=1)
    good = dict.fromkeys(env.possible_agents, np.zeros(2)), {"me": 0, "you": 0}
    with pytest.raises(sw.InputError, match=message):
        sw.learn_opponent(graph, [good, step], agents="you")


@dataclass
class Plain:
    y: object
    x: object


class Module(eqx.Module):
    y: object
    name: str = eqx.field(static=True)
    x: object


jax.tree_util.register_dataclass(Plain)


@pytest.mark.parametrize("with_jax", [True, False])
def test_a_state_is_read_in_the_order_of_jaxs_leaves(with_jax, monkeypatch):
    grid = np.arange(4).reshape(2, 2)
    states = [
        {"y": 5, "x": [grid, None, np.True_]},
        OrderedDict(y=5, x=grid),
        Plain({"b": 7, "a": 8}, Module(5, "rail", grid)),
    ]
    expected = [tuple(np.concatenate([*map(np.ravel, jax.tree.leaves(s))])) for s in states]
    if not with_jax:
        monkeypatch.setattr(running, "sys", type("Modules", (), {"modules": {}}))
    assert list(map(running.state_numbers, states)) == expected
