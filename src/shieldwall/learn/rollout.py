"""Playing many environments side by side: resets, the choice of profiles, and the counts."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from shieldwall.game.draw import draw_actions
from shieldwall.learn import masked
from shieldwall.learn.controllers import Controllers, Memory, Percept
from shieldwall.learn.settings import Settings
from shieldwall.play.episode import Episode, Outcome, ShieldedGame
from shieldwall.play.selector import Rule, Selector, choose, credit, start_selector

Held = Float[Array, "*batch controllers width"] | None  # a recurrent policy's memory
Policy = Callable[[Percept], tuple[Float[Array, "envs controllers actions"], Held]]


class RunnerState(NamedTuple):
    """The running environments."""

    episodes: Episode
    profiles: Int[Array, " envs"]
    returns: Float[Array, "envs agents"]  # so far in this episode
    discounted: Float[Array, "envs controllers"]  # the same, discounted, for scaling
    selector: Selector
    held: Held = None


class Steps(NamedTuple):
    """Transitions as the controllers saw them, unscaled, by time and environment."""

    percept: Percept
    choices: Int[Array, "*batch controllers"]  # as proposed: a shield is part of the environment
    chances: Float[Array, "*batch controllers"]  # the probability that the policy gave the choice
    rewards: Float[Array, "*batch controllers"]
    active: Bool[Array, "*batch controllers"]  # the controller had not finished before the step
    terminated: Bool[Array, "*batch controllers"]  # it has finished after it
    truncated: Bool[Array, "*batch 1"]
    violation: Bool[Array, "*batch 1"]  # this step was the episode's first to violate the formula
    innocent: Bool[Array, "*batch 1"]  # no earlier step was


class Metrics(NamedTuple):
    """Sums over the steps of one update. Divide by `episodes` only where that is not 0.

    Attributes:
        steps: Joint steps, over all environments.
        episodes: Episodes that ended.
        violations: Episodes that had their first violation, whether or not they have ended.
        violating_episodes: Episodes that ended, and had a violation at any time.
        successes: Episodes that ended in success.
        returns: For each agent, the undiscounted returns of the episodes that ended.
        interventions: Actions of learning agents that the shield replaced.
        profile_steps: For each profile, the steps under it. One entry if there is no library.
        profile_episodes: For each profile, the episodes that ended under it.
        entropy: That of the policy that acted, in nats: a mean over the choices made.
        policy_loss, value_loss, kl: The learner's `Losses`, as means for one controller. They are
            not sums either, and None until the update has been made.
    """

    steps: Any
    episodes: Any
    violations: Any
    violating_episodes: Any
    successes: Any
    returns: Any
    interventions: Any
    profile_steps: Any
    profile_episodes: Any
    entropy: Any
    policy_loss: Any = None
    value_loss: Any = None
    kl: Any = None


class Faults(NamedTuple):
    """What compiled code would raise if it could."""

    failed: Bool[Array, "..."]
    empty_mask: Bool[Array, "..."]
    diverged: Bool[Array, "..."]  # the policy gave no probabilities


class Rollout(NamedTuple):
    """What `collect` gathered."""

    steps: Steps
    cuts: Percept  # [cuts, envs]: after each time limit in turn, and last, after the final step
    discounted: Float[Array, "time envs controllers"]  # `RunnerState.discounted` after each step
    metrics: Metrics
    faults: Faults


class Move(NamedTuple):
    """One step of every environment."""

    percept: Percept
    choices: Int[Array, "envs controllers"]
    chances: Float[Array, "envs controllers"]
    entropy: Float[Array, "envs controllers"]
    after: Episode
    held: Held
    outcome: Outcome
    interventions: Int[Array, " envs"]
    faults: Faults


def look(env: ShieldedGame, controllers: Controllers, episode: Episode, held: Held) -> Percept:
    memory = None if held is None else Memory(held, jnp.full((1, 1), episode.time == 0))
    return controllers.look(env, episode)._replace(memory=memory)


def move(
    env: ShieldedGame,
    controllers: Controllers,
    policy: Policy,
    episodes: Episode,
    held: Held,
    key: Array,
) -> Move:
    percept = jax.vmap(partial(look, env, controllers))(episodes, held)
    probabilities, held = policy(percept)
    # A draw from NaN could be any action, also a forbidden one.
    diverged = jnp.isnan(probabilities).any(-1, keepdims=True)
    probabilities = jnp.where(diverged, masked.uniform(percept.masks), probabilities)
    keys = jax.random.split(key, len(probabilities) + 1)
    choices = draw_actions(keys[0], probabilities)
    after, outcome = jax.vmap(lambda *one: controllers.step(env, *one))(
        episodes, choices, probabilities, keys[1:]
    )
    # A start state can be terminal. Its episode then ends on the spot.
    over = jax.vmap(env.game.terminal)(episodes.state)
    nothing = jax.tree.map(jnp.zeros_like, outcome)
    failed = jax.vmap(env.failed)(episodes)
    standstill = nothing._replace(terminated=over, violation=episodes.violated, failed=failed)
    after, outcome = select(over, (episodes, standstill), (after, outcome))
    interventions = (outcome.intervened & ~jnp.array(env.scripted)).sum(-1)
    faults = Faults(
        outcome.failed, ~over & ~percept.masks.any(-1).all(-1), ~over & diverged.any((1, 2))
    )
    chances = masked.pick(probabilities, choices)
    entropy = jax.scipy.special.entr(probabilities).sum(-1)
    return Move(percept, choices, chances, entropy, after, held, outcome, interventions, faults)


def select(chosen: Bool[Array, " envs"], these: Any, others: Any) -> Any:
    """For each environment, its entries of `these` if it is `chosen`, else of `others`."""
    return jax.vmap(lambda c, *pair: jax.tree.map(lambda a, b: jnp.where(c, a, b), *pair))(
        chosen, these, others
    )


def reset_all(env: ShieldedGame, key: Array, count: int, profile: Any) -> Episode:
    return jax.vmap(lambda key: env.reset(key, profile))(jax.random.split(key, count))


def start_runner(
    env: ShieldedGame, controllers: Controllers, settings: Settings, key: Array
) -> RunnerState:
    selector = start_selector(max(len(env.shield.layout.profiles), 1))
    selector, profile = choose(selector, settings.envs, _rule(settings))
    returns = jnp.zeros((settings.envs, len(env.game.agents)), jnp.float32)
    episodes = reset_all(env, key, settings.envs, profile)
    profiles = jnp.full(settings.envs, profile)
    discounted = jax.vmap(controllers.own)(returns)
    held = blank_memory(settings, *discounted.shape)
    return RunnerState(episodes, profiles, returns, discounted, selector, held)


def blank_memory(settings: Settings, *batch: int) -> Held:
    return jnp.zeros((*batch, settings.hidden[0]), jnp.float32) if settings.recurrent else None


def blank_step(percept: Percept) -> Steps:
    """One step with the shapes and types that `collect` gives, without tracing the game's."""
    choices, numbers, flags = (jnp.zeros(len(percept.masks), kind) for kind in (int, "f4", bool))
    return Steps(percept, choices, numbers, numbers, flags, flags, *[flags[:1]] * 3)


def collect(
    env: ShieldedGame,
    controllers: Controllers,
    settings: Settings,
    policy: Policy,
    runner: RunnerState,
    key: Array,
) -> tuple[RunnerState, Rollout]:
    """Play one rollout. An environment whose episode ends starts the next at once."""
    library = jnp.arange(len(runner.selector.mean))
    timed = env.shield.layout.timed  # such a risk budget is worth nothing after the time limit
    finished = jax.vmap(lambda episode: controllers.finished(env, episode))

    def step(runner: RunnerState, keys: Array) -> tuple[RunnerState, Any]:
        made = move(env, controllers, policy, runner.episodes, runner.held, keys[0])
        outcome, ended = made.outcome, made.outcome.terminated | made.outcome.truncated
        returns = runner.returns + outcome.rewards.astype(jnp.float32)
        rewards = jax.vmap(controllers.own)(outcome.rewards.astype(jnp.float32))
        discounted = settings.discount * runner.discounted + rewards
        steps = Steps(
            percept=made.percept,
            choices=made.choices,
            chances=made.chances,
            rewards=rewards,
            active=~finished(runner.episodes),
            terminated=finished(made.after) | (outcome.truncated[:, None] & timed),
            truncated=outcome.truncated[:, None],
            violation=outcome.violation[:, None],
            innocent=(outcome.violation | ~made.after.violated)[:, None],
        )
        under = runner.profiles[:, None] == library
        metrics = Metrics(
            steps=jnp.ones_like(ended),
            episodes=ended,
            violations=outcome.violation,
            violating_episodes=ended & made.after.violated,
            successes=ended & jax.vmap(env.game.success)(made.after.state),
            returns=jnp.where(ended[:, None], returns, 0.0),
            interventions=made.interventions,
            profile_steps=under,
            profile_episodes=under & ended[:, None],
            entropy=jnp.where(steps.active, made.entropy, 0.0).sum(-1),
        )

        selector, profile = runner.selector, jnp.int32(0)
        if len(library) > 1:
            selector = credit(selector, runner.profiles, returns.mean(-1), ended)
            selector, profile = choose(selector, ended.sum(), _rule(settings))
        fresh = reset_all(env, keys[1], settings.envs, profile)
        runner = RunnerState(
            episodes=select(ended, fresh, made.after),
            profiles=jnp.where(ended, profile, runner.profiles),
            returns=jnp.where(ended[:, None], 0.0, returns),
            discounted=jnp.where(ended[:, None], 0.0, discounted),
            selector=selector,
            held=made.held,
        )
        return runner, (steps, (made.after, made.held), discounted, metrics, made.faults)

    keys = jax.random.split(key, (settings.rollout, 2))
    runner, (steps, after, discounted, metrics, faults) = jax.lax.scan(step, runner, keys)

    limits = -(-settings.rollout // env.game.max_steps)
    passed = jnp.cumsum(steps.truncated[..., 0], axis=0)
    times = jnp.minimum((passed <= jnp.arange(limits + 1)[:, None, None]).sum(1), len(keys) - 1)
    cut = jax.tree.map(lambda leaf: leaf[times, jnp.arange(settings.envs)], after)
    cuts = jax.vmap(jax.vmap(partial(look, env, controllers)))(*cut)

    totals = jax.tree.map(lambda leaf: leaf.sum((0, 1)), metrics)
    totals = totals._replace(entropy=totals.entropy / jnp.maximum(steps.active.sum(), 1))
    return runner, Rollout(steps, cuts, discounted, totals, jax.tree.map(jnp.any, faults))


def following(steps: Steps, at_steps: Any, at_cuts: Any) -> Any:
    """Something about the state that each step led to, from its values at the steps and the cuts.

    That state is where the next step began, except at a time limit and at the rollout's end. So
    only those few need to be observed and valued apart. After a termination the entry is that of
    the next episode, and must not be used.
    """
    truncated = steps.truncated[..., 0]
    passed, envs = jnp.cumsum(truncated, axis=0), jnp.arange(truncated.shape[1])

    def shifted(own: Array, cuts: Array) -> Array:
        limit = truncated.reshape(truncated.shape + (1,) * (own.ndim - 2))
        return jnp.where(limit, cuts[passed - 1, envs], jnp.concatenate([own[1:], cuts[-1:]]))

    return jax.tree.map(shifted, at_steps, at_cuts)


def _rule(settings: Settings) -> Rule:
    return Rule(settings.selector_dwell, settings.selector_discount, settings.selector_exploration)
