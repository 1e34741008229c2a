"""Arrivals per step and collisions in lifelong path finding, for a greedy planner.

    python benchmarks/path_finding.py [MAP or FOLDER ...] [--agents 32]

A map is a generated one's name or a Moving AI file. The planner plays once with all legal moves and
once under a right of way. `measure` takes any policy and any masks.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.game.draw import draw_actions
from shieldwall.learn.compilation import FOR_PLAYING, use_one_thread
from shieldwall.tasks.path_finding import task
from shieldwall.xla import tuned

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


class Score(NamedTuple):
    arrivals: float  # per step, summed over the team
    error: float  # the standard error of that, over episodes
    collisions: int  # steps with one
    steps: int
    allowed: float  # the share of legal actions that the masks allowed


def measure(game, policy, masks=None, *, episodes=64, seed=0):
    """Play whole episodes of a lifelong game.

    `masks(observations, legal)` gives the allowed actions, by default the legal ones, and
    `policy(observations, allowed)` their probabilities. All have a row for each agent.
    """

    def step(state, keys):
        seen, legal = game.observe(state, 0), game.legal(state)
        allowed = legal if masks is None else masks(seen, legal)
        state, _ = game.sample_step(keys[0], state, draw_actions(keys[1], policy(seen, allowed)))
        return state, (state.arrived.sum(), game.collided(state).any(), allowed.sum(), legal.sum())

    def play(key):
        start_key, key = jax.random.split(key)
        keys = jax.random.split(key, (game.max_steps, 2))
        _, counts = jax.lax.scan(step, game.sample_start(start_key), keys)
        return [count.sum() for count in counts]

    keys = jax.random.split(jax.random.key(seed, impl="philox4x32"), episodes)
    played = tuned(FOR_PLAYING)(jax.vmap(play))(keys)
    arrivals, collisions, allowed, legal = np.array(played, np.int64)
    rates = arrivals / game.max_steps
    error = rates.std(ddof=1) / np.sqrt(episodes)
    steps = episodes * game.max_steps
    share = float(allowed.sum() / legal.sum())
    return Score(float(rates.mean()), float(error), int(collisions.sum()), steps, share)


def evenly(observations, allowed):
    return allowed / allowed.sum(-1, keepdims=True)


def greedy(game):
    """Any allowed move that shortens the path, or else any allowed action.

    Agents that only waited for their way to clear would soon all wait for each other.
    """
    closer = np.array([game.feature_names.index(f"closer({move})") for move in MOVES])

    def policy(observations, allowed):
        good = allowed & jnp.pad(observations[:, closer] > 0, ((0, 0), (1, 0)))
        return evenly(observations, jnp.where(good.any(-1, keepdims=True), good, allowed))

    return policy


def right_of_way(game):
    """Ten bans: enter no occupied cell, nor one that another could enter by an earlier action."""
    bans = np.zeros((len(game.feature_names), 5), np.float32)
    moves = list(MOVES.values())
    for action, (down, right) in enumerate(moves, 1):
        for other_down, other_right in [(0, 0), *moves[: action - 1]]:
            feature = f"agent({down - other_down},{right - other_right})"
            bans[game.feature_names.index(feature), action] = 1
    return lambda observations, legal: legal & (observations @ bans == 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("maps", nargs="*", default=["scattered", "rooms"])
    parser.add_argument("--agents", type=int, default=32)
    given = parser.parse_args()
    use_one_thread()
    for entry in given.maps:
        for name in sorted(Path(entry).glob("*.map")) or [entry]:
            game = task(map=str(name), agents=given.agents).game
            for title, masks in (("no masks", None), ("right of way", right_of_way(game))):
                score = measure(game, greedy(game), masks)
                print(
                    f"{Path(name).stem}, greedy, {title}: {score.arrivals:.2f} ± {score.error:.2f} "
                    f"arrivals a step; {score.collisions:,} of {score.steps:,} steps collide"
                )


if __name__ == "__main__":
    main()
