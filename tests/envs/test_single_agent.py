import ferry
import pytest
from gymnasium.utils.env_checker import check_env

import shieldwall as sw


@pytest.fixture(scope="module")
def shielded():
    certificate = sw.certify(ferry.task())
    return lambda **options: sw.shield_env(
        ferry.RealFerry(), certificate, project=ferry.project, labels=ferry.real_labels, **options
    )


@pytest.mark.parametrize("mask", ["observation", "info"])
def test_gymnasium_accepts_it(shielded, mask):
    env = sw.SingleAgentEnv(shielded(mask=mask), "truck", others="random")
    check_env(env, skip_render_check=True)


def test_the_others_follow_their_policy_and_the_mask_is_the_agents(shielded):
    shown = []

    def cart(observation, mask):
        shown.append((observation.shape, mask.shape))
        return ferry.GO

    env = sw.SingleAgentEnv(shielded(), "truck", others={"cart": cart})
    for episode in range(20):
        seen, _ = env.reset(seed=episode)
        terminated = False
        while not terminated:
            may_go = env.action_masks()[ferry.GO]
            assert may_go == (seen[1] != 1 or seen[0] == ferry.END)
            seen, reward, terminated, truncated, _ = env.step(int(may_go))
            assert not truncated and reward == terminated
    assert set(shown) == {((2,), (2,))}
    assert (env.parallel_env.violations, env.parallel_env.interventions) == (0, 0)


def test_the_episode_ends_with_the_agents_own(shielded):
    env = sw.SingleAgentEnv(shielded(), "cart", others=lambda seen, mask: ferry.WAIT)
    env.reset(seed=0)
    while not env.step(ferry.GO)[2]:
        pass
    assert env.parallel_env.agents == ["truck"]
    with pytest.raises(sw.InputError, match=r"reset\(\)"):
        env.step(0)


@pytest.mark.parametrize(
    ("agent", "others", "message"),
    [
        (None, "random", "Name the agent"),
        ("trick", "random", "Did you mean 'truck'"),
        ("truck", None, "Say how cart plays"),
        ("truck", {"card": "random"}, "Did you mean 'cart'"),
    ],
)
def test_misuse_is_explained(shielded, agent, others, message):
    with pytest.raises(sw.InputError, match=message):
        sw.SingleAgentEnv(shielded(), agent, others=others)


def test_an_environment_without_masks_is_refused():
    with pytest.raises(sw.InputError, match="Shield the environment first"):
        sw.SingleAgentEnv(ferry.RealFerry(), "cart", others="random").reset()
