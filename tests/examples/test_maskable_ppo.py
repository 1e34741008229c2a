import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

EXAMPLE = Path(__file__).parents[2] / "examples" / "maskable_ppo.py"


def exceeds(env, bound):
    return binomtest(env.violations, env.episodes, bound, alternative="greater").pvalue < 1e-3


@pytest.mark.slow
def test_maskable_ppo_learns_within_the_bound_and_breaks_it_without_the_shield():
    pytest.importorskip("sb3_contrib")
    pytest.importorskip("torch").set_num_threads(1)
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    env, bound = example["env"], example["BOUND"]
    assert env.episodes > 500 and not exceeds(env, bound)
    assert env.interventions == 0  # the trainer obeyed the masks
    returns = example["model"].env.envs[0].get_episode_rewards()
    assert np.mean(returns[-100:]) > np.mean(returns[:50]) + 0.7

    # A bound of 1 allows every action until the first collision.
    _, unshielded = example["train"](example["bundle"], 1.0, steps=1024)
    assert exceeds(unshielded, bound)
