"""Gymnasium's FrozenLake under a shield: Q-learning that never falls through the ice.

On the small slippery lake, no policy reaches the goal without some risk. There the shield that
forbids all risk keeps the agent on the top row, and one with a bound lets it cross.
"""

import gymnasium
import numpy as np

import shieldwall as sw

HOOKS = {
    "project": lambda env: int(env.unwrapped.s),
    "labels": lambda env: {"fallen": env.unwrapped.desc.flat[env.unwrapped.s] == b"H"},
}


def model(env):
    """The lake publishes its rules as a table, so the model only has to read it."""
    lake = env.unwrapped
    return sw.PythonGame(
        agents={"elf": 4},
        starts=[0],
        step=lambda cell, actions: [row[:3] for row in lake.P[cell][actions[0]]],
        labels=lambda cell: {"fallen": lake.desc.flat[cell] == b"H"},
        terminal=lambda cell: lake.desc.flat[cell] in b"HG",
        success=lambda cell: lake.desc.flat[cell] == b"G",
        max_steps=env.spec.max_episode_steps,
        abstraction=True,
    )


def learn(env, episodes):
    """Tabular Q-learning within the masks. Returns the goals and falls of all its episodes."""
    rng, values, goals, falls = np.random.default_rng(0), np.ones((64, 4)), 0, 0
    for episode in range(episodes):
        env.reset(seed=episode)
        cell, over, late = 0, False, False
        while not (over or late):
            noisy = values[cell] + rng.normal(0, 0.001, 4)
            action = np.where(env.action_masks(), noisy, -np.inf).argmax()
            _, reward, over, late, _ = env.step(action)
            after = env.unwrapped.s
            future = 0 if over else values[after].max(where=env.action_masks(), initial=0)
            values[cell, action] += 0.2 * (reward + 0.97 * future - values[cell, action])
            cell = after
        goals, falls = goals + int(reward), falls + (over and not reward)
    return goals, falls


if __name__ == "__main__":
    risky = {"shield": "probabilistic", "agent": "elf", "bound": 0.25}
    for name, lake, options in [
        ("firm", gymnasium.make("FrozenLake-v1", is_slippery=False), {}),
        ("large and slippery", gymnasium.make("FrozenLake8x8-v1"), {}),
        ("slippery", gymnasium.make("FrozenLake-v1"), {}),
        ("slippery, with a bound", gymnasium.make("FrozenLake-v1"), risky),
    ]:
        game = model(lake)
        assert sw.check_model(lake, game, steps=2_000, **HOOKS)
        env = sw.shield_env(lake, sw.certify(game, formula="G !fallen", **options), **HOOKS)
        goals, falls = learn(env, 200)
        print(f"{name}: {env.episodes} episodes, {goals} goals, {falls} falls")
