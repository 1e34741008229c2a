"""A game under a shield, watched by a monitor: what learners and adapters step."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from shieldwall.errors import ShieldError
from shieldwall.game.draw import draw_weighted
from shieldwall.game.game import Game
from shieldwall.game.opponent import Opponent, action_weights
from shieldwall.game.watch import watch
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.play.shield import Shield


class Episode(NamedTuple):
    """Everything that changes while one environment runs."""

    state: Any
    time: Int[Array, ""]
    memory: Any  # the shield's
    watched: Int[Array, ""]  # the state of the monitor that counts violations

    @property
    def violated(self) -> Bool[Array, ""]:
        """Whether the formula has been violated so far, be it by the start state."""
        return self.watched == REJECT


class Outcome(NamedTuple):
    """What one step did."""

    rewards: Float[Array, " agents"]
    executed: Int[Array, " agents"]
    intervened: Bool[Array, " agents"]  # the shield replaced this agent's action
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]  # out of time, and not terminated
    violation: Bool[Array, ""]  # true on one step of an episode at most
    failed: Bool[Array, ""]  # pass it to `require_sound`


class Opponents(eqx.Module):
    """The agents that `scripted` marks draw from one `Opponent`, whatever is proposed for them."""

    scripted: tuple[bool, ...] = eqx.field(static=True)
    game: Game[Any] = eqx.field(static=True)
    opponent: Opponent = eqx.field(static=True)

    @classmethod
    def of(cls, game: Game[Any], opponent: Opponent | None, agents: Sequence[str]) -> Self | None:
        scripted = tuple(agent in agents for agent in game.agents)
        return None if opponent is None else cls(scripted, game, opponent)

    def weights(self, state: Any) -> Int[Array, "scripted actions"]:
        places = np.flatnonzero(self.scripted).tolist()
        return action_weights(self.game, self.opponent, state, places)

    def act(self, episode: Episode, key: Array) -> Int[Array, " agents"]:
        """Each has a random stream of its own. The other agents get 0."""
        places = np.flatnonzero(self.scripted)
        keys = jax.random.split(key, len(places)) if len(places) > 1 else key[None]
        drawn = jax.vmap(draw_weighted)(keys, self.weights(episode.state))
        return jnp.zeros(len(self.scripted), jnp.int32).at[places].set(drawn)


class ShieldedGame(eqx.Module):
    """One environment as pure functions, for `jit` and `vmap`. It does not reset by itself.

    `monitor` reads the game's own labels and shares nothing with the shield, so it also sees the
    violations of a shield that is wrong.
    """

    shield: Shield
    monitor: Monitor = eqx.field(static=True)
    opponents: Opponents | None = None
    memory_shown: bool = eqx.field(static=True, default=True)

    @property
    def game(self) -> Game[Any]:
        return self.shield.game

    @property
    def scripted(self) -> tuple[bool, ...]:
        return self.opponents.scripted if self.opponents else (False,) * len(self.game.agents)

    def reset(self, key: Array, profile: Any = 0) -> Episode:
        state = self.game.sample_start(key)
        return self._episode(state, self.shield.start(state, profile))

    def begin(self, state: Any, profile: Any = 0) -> Episode:
        """An episode that starts in `state`. It has `failed` if the shield does not hold there."""
        return self._episode(state, self.shield.resume(state, profile))

    def _episode(self, state: Any, memory: Any) -> Episode:
        watched = watch(self.game, self.monitor, self.monitor.initial, state)
        return Episode(state, jnp.int32(0), memory, watched)

    def observe(self, episode: Episode) -> Float[Array, "agents features"]:
        """The game's observations, followed by the shield's features."""
        seen = self.game.observe(episode.state, episode.time)
        return jnp.concatenate([seen, self._features(episode)], axis=-1)

    def global_state(self, episode: Episode) -> Float[Array, " features"]:
        seen = self.game.global_state(episode.state, episode.time)
        return jnp.concatenate([seen, self._features(episode).ravel()])

    def _features(self, episode: Episode) -> Float[Array, "agents features"]:
        features = self.shield.features(episode.memory)
        return features if self.memory_shown else features[:, :0]

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value of each feature of `observe`."""
        episode = jax.eval_shape(self.reset, jax.random.key(0))
        own = jax.eval_shape(self.game.observe, episode.state, episode.time).shape[-1]
        extra = jax.eval_shape(lambda episode: self.observe(episode), episode).shape[-1] - own
        low, high = (np.broadcast_to(bound, own) for bound in self.game.observation_bounds())
        return (
            np.concatenate([low, np.zeros(extra)]).astype(np.float32),
            np.concatenate([high, np.ones(extra)]).astype(np.float32),
        )

    def allowed(self, episode: Episode) -> Bool[Array, "agents actions"]:
        return self.shield.allowed(episode.memory, episode.state)

    def allowed_joint(self, episode: Episode) -> Bool[Array, " joint_actions"]:
        return self.shield.allowed_joint(episode.memory, episode.state)

    def failed(self, episode: Episode) -> Bool[Array, ""]:
        """Whether the shield is lost, or promised no violation and there was one."""
        return self.shield.failed(episode.memory) | (episode.violated & self.shield.layout.certain)

    def step(
        self,
        episode: Episode,
        proposed: Int[Array, " agents"],
        key: Array,
        policy: Float[Array, "agents actions"] | None = None,
    ) -> tuple[Episode, Outcome]:
        """Execute `proposed`, drawn from `policy`, or what the shield puts in its place."""
        shield_key, opponent_key, chance_key = jax.random.split(key, 3)
        if self.opponents is not None:
            theirs = self.opponents.act(episode, opponent_key)
            proposed = jnp.where(np.array(self.scripted), theirs, proposed)
        executed, memory = self.shield.act(
            episode.memory, episode.state, proposed, policy, shield_key
        )
        state, rewards = self.game.sample_step(chance_key, episode.state, executed)
        after = Episode(
            state,
            episode.time + 1,
            self.shield.advance(memory, executed, state),
            watch(self.game, self.monitor, episode.watched, state),
        )
        # An episode can begin in a terminal state, from which the rules must not be run.
        over = self.game.terminal(episode.state)
        stays = episode._replace(time=after.time)
        after = jax.tree.map(lambda old, new: jnp.where(over, old, new), stays, after)
        terminated = self.game.terminal(after.state)
        return after, Outcome(
            rewards=jnp.where(over, 0.0, rewards),
            executed=executed,
            intervened=(executed != proposed) & ~self.game.finished(episode.state),
            terminated=terminated,
            truncated=(after.time >= self.game.max_steps) & ~terminated,
            violation=after.violated & (~episode.violated | (episode.time == 0)),
            failed=self.failed(episode) | self.failed(after),
        )


def require_sound(failed: Any, violated: Any = None) -> None:
    """Raise if any flag is set. Compiled code cannot raise, so its caller must.

    `violated`, where the caller knows it, tells the two causes apart.
    """
    if not np.any(failed):
        return
    cause = "The game made a step that the shield's model did not foresee"
    if violated is None:
        cause += ", or violated the formula under a shield that promises no violation"
    elif np.any(np.logical_and(failed, violated)):
        cause = "The formula was violated by a step that the shield's model did not foresee"
    raise ShieldError(
        f"{cause}, so the guarantee is void. Was the shield built for other rules or parameters, "
        "or from a view that does not cover the game?"
    )
