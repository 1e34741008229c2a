"""Rules for path finding: CPU time to find and prove one, and random play under it.

Run `python benchmarks/rules.py MAP [AGENTS ...]`. Each agent's mask follows from its own
observation alone. The exit status is 1 on a collision, or if under 90% of the actions are allowed.
"""

import resource
import sys
import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from plain_plate import baseline_seconds

import shieldwall as sw
from shieldwall.runtime.layouts import read_layout
from shieldwall.synthesis.certificate import certified_shield

BATCH, STEPS, ROUNDS = 200, 250, 20


def player(game, rule):
    """A function that plays batches of episodes, with or without the rule."""
    # The rule runs in numpy, as it does when deployed, and takes a batch as one large team.
    teams = (BATCH, 1)
    rule = replace(rule, outputs=np.tile(rule.outputs, teams), reads=np.tile(rule.reads, teams))
    start, legal_in = jax.jit(jax.vmap(game.sample_start)), jax.jit(jax.vmap(game.available))
    collided = jax.jit(jax.vmap(lambda state: game.label(state)["collision"]))
    observe = jax.jit(jax.vmap(lambda state: game.observe(state, 0)))

    @jax.jit
    def read(observations):
        # The rule is not told what is legal.
        legal = jnp.ones(rule.outputs.shape, bool)
        return rule.values(observations.reshape(len(legal), -1), legal, jnp)

    @jax.jit
    def step(state, masks, ranks, seed):
        actions = (masks.cumsum(axis=2) <= ranks[..., None]).sum(axis=2)
        keys = jax.random.split(jax.random.key(seed), BATCH)
        return jax.vmap(game.sample_step)(keys, state, actions)[0]

    def play(rounds, shielded):
        """The share of the legal actions that were allowed, and the steps with a collision."""
        rng, allowed, offered, collisions = np.random.default_rng(0), 0, 0, 0
        for number in range(rounds):
            state = start(jax.random.split(jax.random.key(number), BATCH))
            for _ in range(STEPS):
                masks = legal = np.asarray(legal_in(state))
                if shielded:
                    masks = rule.masks(np.asarray(read(observe(state))), np).reshape(legal.shape)
                    assert not (masks & ~legal).any(), "The rule allows an illegal action."
                # This raises on an empty mask.
                ranks = rng.integers(masks.sum(axis=2))
                state = step(state, masks, ranks, rng.integers(2**31))
                allowed += np.count_nonzero(masks)
                offered += np.count_nonzero(legal)
                collisions += np.count_nonzero(collided(state))
        return allowed / offered, collisions

    return play


def measure(name, agents, baseline):
    task, began = sw.load_task("path-finding", map=name, agents=agents), time.process_time()
    certificate = sw.certify(task, sees="own")
    saved, seconds = certified_shield(certificate), time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{agents} agents: {certificate.basis} in {seconds:.1f} s, {seconds / baseline:.1f} times "
        f"the baseline's, and {peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MB",
        flush=True,
    )
    play, began = player(task.game, read_layout([saved]).rule), time.process_time()
    share, collisions = play(ROUNDS, shielded=True)
    print(
        f"  {share:.1%} allowed, and a collision in {collisions:,} of {ROUNDS * BATCH * STEPS:,} "
        f"steps, which took {time.process_time() - began:.0f} s\n"
        f"  with no shield, in {play(1, shielded=False)[1]:,} of {BATCH * STEPS:,} steps",
        flush=True,
    )
    return share >= 0.9 and not collisions


if __name__ == "__main__":
    name, *teams = sys.argv[1:] or ["scattered"]
    baseline = baseline_seconds()
    print(f"baseline: {baseline:.2f} s", flush=True)
    sys.exit(not all([measure(name, int(agents), baseline) for agents in teams or [32]]))  # noqa: C419
