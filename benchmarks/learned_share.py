"""How much of the gap between random play and the best return IPPO closes under a task's contract.

    python benchmarks/learned_share.py TASK [STEPS]

It trains three seeds with the task's defaults. Random play draws evenly from the same masks, for
2,000 episodes. The best return is exact.
"""

import sys

import jax
import jax.numpy as jnp

import shieldwall as sw
from shieldwall.learn.compilation import use_one_thread
from shieldwall.play.shield import draw_evenly

EPISODES = 2000


@jax.jit
def random_return(env):
    def step(carry, key):
        episode, over, earned = carry
        choice_key, step_key = jax.random.split(key)
        after, outcome = env.step(episode, draw_evenly(choice_key, env.allowed(episode)), step_key)
        earned += jnp.where(over, 0, outcome.rewards.mean())
        return (after, over | outcome.terminated, earned), None

    def play(key):
        start_key, key = jax.random.split(key)
        keys = jax.random.split(key, env.game.max_steps)
        return jax.lax.scan(step, (env.reset(start_key), False, 0.0), keys)[0][2]

    return jax.vmap(play)(jax.random.split(jax.random.key(0), EPISODES)).mean()


def main(task, steps=None):
    use_one_thread()
    runs = sw.train(task, seeds=3, steps=steps and int(steps))
    arm, returns = runs[0].experiment.shielded, [run.result.team_return for run in runs]
    floor = float(random_return(arm.env))
    shares = [(value - floor) / (arm.best_return - floor) for value in returns]
    print(
        f"{task}, {runs[0].result.steps:,} steps: random {floor:.3f}, best {arm.best_return:.3f}, "
        f"learned {sum(returns) / len(returns):.3f}, "
        f"violations {sum(run.result.violations for run in runs)}; "
        f"share by seed {', '.join(f'{share:.1%}' for share in shares)}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
