"""One episode of a trained team, step by step, with what its shield allowed."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.experiments.experiment import TrainedRun
from shieldwall.game.draw import draw_actions
from shieldwall.logic.monitor import REJECT
from shieldwall.play.episode import Episode, ShieldedGame, require_sound
from shieldwall.xla import FOR_RUNNING_ONCE, tuned


@dataclass(frozen=True)
class Frame:
    """A state, and the step taken from it. The last frame has no masks and no actions.

    Attributes:
        team_return: The rewards up to this state, as a mean over agents.
        monitor: The state of the global formula's monitor, or None once it has rejected.
        memory: For each agent, what the shield remembers for it, in words.
        available, allowed: bool [agents, actions]: what the rules offer, and the shield.
        executed: int [agents].
    """

    time: int
    state: Any
    team_return: float
    monitor: int | None
    memory: tuple[str, ...]
    available: np.ndarray | None = None
    allowed: np.ndarray | None = None
    executed: np.ndarray | None = None


def play(run: TrainedRun, seed: int, steps: int) -> list[Frame]:
    """The final policy's episode from `seed`, to its end or for `steps` steps."""
    trainer, env = run.experiment.trainer, run.experiment.shielded.env

    # The shield's tables and the weights are arguments, so that they are not compiled in.
    @tuned(FOR_RUNNING_ONCE)
    def step(env: ShieldedGame, weights: Any, episode: Episode, held: Any, key: Any) -> Any:
        choice_key, step_key = jax.random.split(jax.random.fold_in(key, episode.time))
        policy, held = trainer.act(weights, *trainer.inputs(episode, env), held)
        proposed = draw_actions(choice_key, policy)
        if trainer.central:
            proposed = jnp.stack(jnp.unravel_index(proposed, env.game.action_counts))
        masks = env.game.available(episode.state), env.allowed(episode)
        return (
            masks,
            held,
            *env.step(episode, proposed, step_key, None if trainer.central else policy),
        )

    start_key, key = jax.random.split(jax.random.key(seed))
    episode = tuned(FOR_RUNNING_ONCE)(ShieldedGame.reset)(env, start_key, run.weights.profile)
    require_sound(env.failed(episode), episode.violated)
    frames: list[Frame] = []
    held, earned, over = trainer.blank_memory, 0.0, bool(env.game.terminal(episode.state))

    def frame(*taken: np.ndarray) -> Frame:
        monitor = None if episode.watched == REJECT else int(episode.watched)
        state, memory = jax.device_get((episode.state, episode.memory))
        notes = tuple(env.shield.layout.notes(memory))
        return Frame(len(frames), state, earned, monitor, notes, *taken)

    while not over and len(frames) < steps:
        masks, held, after, outcome = jax.device_get(step(env, run.weights, episode, held, key))
        require_sound(outcome.failed, outcome.violation)
        frames.append(frame(*masks, outcome.executed))
        episode, over = after, bool(outcome.terminated or outcome.truncated)
        earned += float(outcome.rewards.mean())
    return [*frames, frame()]
