"""Arrivals per step and collisions in lifelong path finding, with and without a shield.

    python benchmarks/path_finding.py [MAP or FOLDER ...] [--agents 32] [--steps 150000]

A map is a generated one's name or a Moving AI file. On each, it certifies a shield from own
observations, and plays a greedy planner and a learner with and without it, all on one thread.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import shieldwall as sw
from shieldwall.game.draw import draw_actions
from shieldwall.learn.compilation import use_one_thread
from shieldwall.runtime.layouts import read_layout
from shieldwall.runtime.saved import SavedShield
from shieldwall.tasks.path_finding import task
from shieldwall.xla import FOR_PLAYING, generator, tuned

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

    keys = jax.random.split(jax.random.key(seed, impl=generator()), episodes)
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


def saved_masks(path):
    rule = read_layout([SavedShield.load(path)]).rule
    return lambda seen, legal: legal & rule.masks(rule.values(seen, legal, jnp), jnp)


def timed(function, *arguments, **keywords):
    began = np.array([time.process_time(), time.perf_counter()])
    result = function(*arguments, **keywords)
    cpu, wall = np.array([time.process_time(), time.perf_counter()]) - began
    return result, f"{cpu:.0f} s of CPU, {wall:.0f} s in all"


def compare(name, agents, steps, file):
    def show(title, policy, masks, note=""):
        score = measure(game, policy, masks)
        print(
            f"  {title}: {score.arrivals:.2f} ± {score.error:.2f} arrivals a step; "
            f"{score.collisions:,} of {score.steps:,} steps collide{note}",
            flush=True,
        )

    def learn(title, masks, **options):
        (run,), took = timed(sw.train, "path-finding", steps=steps, **parameters, **options)
        note = f"; in training, {run.result.violations} of {run.result.episodes} episodes; {took}"
        show(title, partial(run.experiment.trainer.policy, run.weights), masks, note)

    parameters = {"map": str(name), "agents": agents}
    game = task(**parameters).game
    certificate, took = timed(sw.certify, "path-finding", sees="own", **parameters)
    certificate.save(file)
    print(f"{Path(name).stem}: {certificate.basis}; {took}", flush=True)
    show("greedy, no shield", greedy(game), None)
    show("greedy, shielded", greedy(game), saved_masks(file))
    learn("learner, shielded", saved_masks(file), load=file)
    learn("learner, penalised", None, shield="none", collision_penalty=1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("maps", nargs="*", default=["scattered", "rooms"])
    parser.add_argument("--agents", type=int, default=32)
    parser.add_argument("--steps", type=int, help="of training; by default the task's")
    given = parser.parse_args()
    use_one_thread()
    with tempfile.TemporaryDirectory() as folder:
        for entry in given.maps:
            for name in sorted(Path(entry).glob("*.map")) or [entry]:
                compare(name, given.agents, given.steps, Path(folder, "shield.npz"))


if __name__ == "__main__":
    main()
