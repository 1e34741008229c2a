"""Rules for path finding: CPU time to find and prove one, and random play under it.

Run `python benchmarks/rules.py MAP [AGENTS ...]`. Each agent's mask follows from its own
observation alone. The exit status is 1 on a collision, or if under 90% of the actions are allowed.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import shieldwall as sw
from shieldwall.play.shield import draw_evenly
from shieldwall.runtime.layouts import read_layout
from shieldwall.synthesis.certificate import certified_shield

EPISODES, STEPS = 4_000, 250


def play(game, rule):
    """The share of legal actions that were allowed, and the steps with a collision."""

    def step(state, key):
        acting, drawing = jax.random.split(key)
        legal = game.available(state)
        masks = rule.masks(rule.values(game.observe(state, 0), jnp.ones_like(legal), jnp), jnp)
        state = game.sample_step(drawing, state, draw_evenly(acting, masks))[0]
        return state, jnp.array([masks.sum(), legal.sum(), game.label(state)["collision"]])

    def episode(key):
        keys = jax.random.split(key, STEPS + 1)
        return jax.lax.scan(step, game.sample_start(keys[0]), keys[1:])[1].sum(axis=0)

    counts = jax.lax.map(episode, jax.random.split(jax.random.key(0), EPISODES), batch_size=50)
    allowed, legal, collisions = np.asarray(counts).sum(axis=0, dtype=np.int64)
    return allowed / legal, collisions


def measure(name, agents):
    task, began = sw.load_task("path-finding", map=name, agents=agents), time.process_time()
    saved = certified_shield(sw.certify(task, sees="own"))
    seconds = time.process_time() - began
    share, collisions = play(task.game, read_layout([saved]).rule)
    print("", agents, f"{seconds:.0f}", f"{share:.1%}", collisions, "", sep=" | ", flush=True)
    return share >= 0.9 and not collisions


if __name__ == "__main__":
    print("| agents | certify s | allowed | collisions in a million steps |")
    name, *teams = sys.argv[1:] or ["scattered"]
    sys.exit(not all([measure(name, int(agents)) for agents in teams or [32]]))  # noqa: C419
