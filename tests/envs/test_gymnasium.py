"""`shield_env` and `check_model` on environments with Gymnasium's interface."""

import pickle
import runpy
from pathlib import Path

import ferry
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import shieldwall as sw

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "frozen_lake.py"))
LEFT, DOWN, RIGHT, UP = range(4)


def project(env):
    return env.unwrapped.s


def labels(env):
    return {"fallen": env.unwrapped.s in (5, 7, 11, 12)}


def lake(slippery=False):
    return gymnasium.make("FrozenLake-v1", is_slippery=slippery)


def certified(slippery=False, **options):
    return sw.certify(EXAMPLE["model"](lake(slippery)), formula="G !fallen", **options)


@pytest.fixture(scope="module")
def firm():
    return certified()


def shielded(env, shield, **options):
    return sw.shield_env(env, shield, project=project, labels=labels, **options)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.parametrize(
    "options",
    [{}, {"shield": "probabilistic", "agent": "elf", "bound": 0.1, "mode": "projection"}],
)
def test_gymnasium_accepts_it_and_makes_it_again_with_its_shield(options):
    env = shielded(lake(True), certified(True, **options))
    check_env(env, skip_render_check=True)
    assert type(env.spec.make()) is type(env)
    assert env.observation_space.shape == ((16 + 3,) if options else ())


def test_a_forbidden_action_is_replaced_or_refused(firm, tmp_path):
    firm.save(tmp_path / "shield.npz")
    env = pickle.loads(pickle.dumps(shielded(lake(), tmp_path / "shield.npz")))
    env.reset(seed=0)
    seen, *_, info = env.step(np.array(DOWN))
    assert seen == 4 and env.action_masks().tolist() == [True, True, False, True]
    assert info["action_mask"].tolist() == [1, 1, 0, 1] and info["prob"] == 1
    seen, *_, info = env.step(RIGHT)
    assert seen == {LEFT: 4, DOWN: 8, UP: 0}[info["action"]] and info["intervention"] == 1
    assert (env.violations, env.interventions) == (0, 1)
    strict = shielded(lake(), firm, on_forbidden="raise")
    strict.reset()
    strict.step(DOWN)
    with pytest.raises(sw.ShieldError, match="no step was made"):
        strict.step(RIGHT)
    assert strict.unwrapped.s == 4


def test_a_seed_gives_the_episode_of_the_bare_environment():
    bare, env = lake(True), shielded(lake(True), certified(True))
    assert env.reset(seed=3)[0] == bare.reset(seed=3)[0]
    for _ in range(100):
        assert env.step(UP)[:4] == bare.step(UP)[:4]
    assert env.episodes == 1
    with pytest.raises(sw.InputError, match="Call reset"):
        env.step(UP)


def test_the_environments_own_masks_count_too(firm):
    class NeverUp(gymnasium.Wrapper):
        def action_masks(self):
            return np.arange(4) != UP

    env = shielded(NeverUp(lake()), firm)
    env.reset()
    env.step(DOWN)
    assert env.action_masks().tolist() == [True, True, False, False]


def test_masks_in_several_places_all_count(firm):
    class Everywhere(gymnasium.Wrapper):
        observation_space = gymnasium.spaces.Dict(
            observation=gymnasium.spaces.Discrete(16), action_mask=gymnasium.spaces.MultiBinary(4)
        )

        def action_masks(self):
            return np.arange(4) != UP

        def reset(self, **given):
            seen = {"observation": self.env.reset(**given)[0], "action_mask": np.arange(4) != LEFT}
            return seen, {"action_mask": np.arange(4) != DOWN}

    env = shielded(Everywhere(lake()), firm)
    env.reset()
    assert env.action_masks().tolist() == [False, False, True, False]


def test_vector_environments_can_hold_it(firm):
    envs = gymnasium.vector.SyncVectorEnv([lambda: shielded(lake(), firm)] * 3)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(150):
        seen, *_ = envs.step(envs.action_space.sample())
        assert not np.isin(seen, (5, 7, 11, 12)).any()
    assert min(envs.get_attr("episodes")) > 0 and len(envs.call("action_masks")) == 3


def test_a_shield_from_own_observations_needs_no_projection():
    env = sw.shield_env(lake(), certified(sees="own"))
    env.reset()
    env.step(DOWN)
    assert not env.action_masks()[RIGHT]


def test_a_wrong_model_is_noticed(firm):
    hooks = {"project": project, "labels": labels}
    assert not sw.check_model(lake(True), EXAMPLE["model"](lake()), **hooks)
    env = shielded(lake(True), firm)
    env.reset(seed=0)
    with pytest.raises(sw.ShieldError, match="guarantee is void"):
        for _ in range(20):
            env.step(LEFT)


def test_bad_input_is_explained(firm):
    with pytest.raises(sw.InputError, match="has one agent, and the model has"):
        sw.check_model(lake(), ferry.game(), project=project, labels=labels)
    with pytest.raises(sw.InputError, match=r"Discrete\(4\) in the model"):
        shielded(gymnasium.make("CartPole-v1"), firm)
    with pytest.raises(sw.InputError, match="such as gymnasium"):
        shielded("FrozenLake-v1", firm)
    with pytest.raises(sw.InputError, match="must be a function"):
        sw.shield_env(lake(), firm, project=3, labels=labels)
    with pytest.raises(sw.InputError, match="each environment before"):
        shielded(gymnasium.make_vec("FrozenLake-v1", 2), firm)
