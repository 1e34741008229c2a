"""A shielded game as pure JAX functions over dicts by agent, in the manner of JaxMARL."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Int

from shieldwall.errors import InputError, unknown
from shieldwall.game.draw import draw_actions
from shieldwall.play.episode import Episode, ShieldedGame, require_sound
from shieldwall.xla import full_precision

ByAgent = dict[str, Array]

# Wide enough for a softmax in bfloat16.
_SUM_TOLERANCE = 0.02


class EnvState(NamedTuple):
    episode: Episode
    profile: Int[Array, ""]
    # These outlast resets, so that `check` cannot miss them.
    failed: Bool[Array, ""]
    misled: Bool[Array, ""]  # an agent gave a vector that is no distribution


Step = tuple[ByAgent, EnvState, ByAgent, ByAgent, dict[str, Array]]


class JaxEnv:
    """What `jax_env` returns. Its methods handle one environment: batch them with `jax.vmap`.

    Compiled code cannot raise, so call `check` on the state after each compiled chunk.
    Scripted opponents are part of the environment, not agents.

    Attributes:
        agents: The agents' names.
        profiles: The names in a library of profiles, which `reset` and `step` take by index.
    """

    def __init__(self, env: ShieldedGame) -> None:
        self._env, game = env, env.game
        self._places = {a: i for i, a in enumerate(game.agents) if not env.scripted[i]}
        self.agents, self.num_agents = list(self._places), len(self._places)
        self.profiles = env.shield.layout.profiles
        low, high = env.observation_bounds()
        self.observation_spaces = {a: spaces.Box(low, high, dtype=np.float32) for a in self.agents}
        self.action_spaces: dict[str, spaces.Space[Any]] = {
            agent: spaces.Discrete(game.action_counts[i]) for agent, i in self._places.items()
        }

    def observation_space(self, agent: str) -> spaces.Box:
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[self._known(agent)]

    @full_precision()
    def reset(self, key: Array, profile: Any = 0) -> tuple[ByAgent, EnvState]:
        episode = self._env.reset(key, profile)
        failed = self._env.failed(episode)
        state = EnvState(episode, jnp.asarray(profile, jnp.int32), failed, jnp.asarray(False))
        return self.get_obs(state), state

    def step(
        self, key: Array, state: EnvState, actions: Mapping[str, Any], next_profile: Any = None
    ) -> Step:
        """`step_env`, with a reset once `dones["__all__"]` holds: under `next_profile`, if given.

        The observations are then those of the new episode.
        """
        step_key, reset_key = jax.random.split(key)
        _, after, rewards, dones, infos = self.step_env(step_key, state, actions)
        _, fresh = self.reset(reset_key, state.profile if next_profile is None else next_profile)
        fresh = fresh._replace(failed=fresh.failed | after.failed, misled=after.misled)
        after = jax.tree.map(lambda new, old: jnp.where(dones["__all__"], new, old), fresh, after)
        return self.get_obs(after), after, rewards, dones, infos

    @full_precision()
    def step_env(self, key: Array, state: EnvState, actions: Mapping[str, Any]) -> Step:
        """Observations, state, rewards, dones and infos after one step, with no reset.

        An action is an integer, or a vector of probabilities to draw from. A forbidden one is
        replaced. The infos are arrays [agents]: `violation`, `intervention`, `action` (the one
        executed) and `truncated` (done only for lack of time).
        """
        game, ours = self._env.game, np.array(list(self._places.values()))
        draw_key, key = jax.random.split(key)
        proposed, policy = self._proposal(draw_key, actions)
        episode, outcome = self._env.step(state.episode, proposed, key, policy)
        misled = state.misled
        if policy is not None:
            valid = (policy >= 0).all(1) & (jnp.abs(policy.sum(1) - 1) <= _SUM_TOLERANCE)
            drew = np.array([np.ndim(actions.get(agent, 0)) == 1 for agent in game.agents])
            misled |= (drew & ~valid & ~game.finished(state.episode.state)).any()
        after = EnvState(episode, state.profile, state.failed | outcome.failed, misled)
        finished = game.finished(episode.state) | outcome.terminated
        done = finished | outcome.truncated
        infos = {
            "violation": jnp.broadcast_to(outcome.violation, ours.shape),
            "intervention": outcome.intervened[ours],
            "action": outcome.executed[ours],
            "truncated": (done & ~finished)[ours],
        }
        dones = {**self._by_agent(done), "__all__": done[ours].all()}
        return self.get_obs(after), after, self._by_agent(outcome.rewards), dones, infos

    @full_precision()
    def get_obs(self, state: EnvState) -> ByAgent:
        return self._by_agent(self._env.observe(state.episode))

    @full_precision()
    def get_avail_actions(self, state: EnvState) -> ByAgent:
        """Each agent's bool mask. Under a joint shield, choose from `joint_mask` instead."""
        masks, counts = self._env.allowed(state.episode), self._env.game.action_counts
        return {agent: masks[i, : counts[i]] for agent, i in self._places.items()}

    @full_precision()
    def joint_mask(self, state: EnvState) -> Array:
        """The allowed joint actions: bool, with an axis for each of the game's agents."""
        return self._env.allowed_joint(state.episode).reshape(self._env.game.action_counts)

    @full_precision()
    def global_state(self, state: EnvState) -> Array:
        """What a central critic sees."""
        return self._env.global_state(state.episode)

    def check(self, state: EnvState) -> None:
        """Raise `ShieldError` if any environment of a batch has ever left the shield's model,
        or violated the formula under a shield that promises no violation.

        Raise `InputError` if an agent has given logits, say, in place of probabilities.
        """
        require_sound(state.failed)
        if np.any(state.misled):
            raise InputError(
                "An agent gave a vector that is no distribution. Its entries must be probabilities "
                "that sum to one, not logits or NaN."
            )

    def _known(self, agent: str) -> str:
        if agent not in self._places:
            raise unknown("agent", agent, self.agents)
        return agent

    def _by_agent(self, values: Array) -> ByAgent:
        return {agent: values[i] for agent, i in self._places.items()}

    def _proposal(self, key: Array, actions: Mapping[str, Any]) -> tuple[Array, Array | None]:
        counts = self._env.game.action_counts
        if not isinstance(actions, Mapping):
            raise InputError(
                f"The actions must be a dict by agent, not a {type(actions).__name__}."
            )
        given = {self._known(agent): action for agent, action in actions.items()}
        proposed, shares = [jnp.int32(0)] * len(counts), {}
        for agent, i in self._places.items():
            if given.get(agent) is None:
                raise InputError(f"{agent} got no action. Give 0 for an agent that has finished.")
            action = jnp.asarray(given[agent])
            if jnp.issubdtype(action.dtype, jnp.floating) and action.shape == (counts[i],):
                shares[i] = jnp.pad(action.astype(jnp.float32), (0, max(counts) - counts[i]))
                action = draw_actions(jax.random.fold_in(key, i), shares[i])
            elif not jnp.issubdtype(action.dtype, jnp.integer) or action.shape:
                raise InputError(
                    f"{agent} got an action of type {action.dtype} and shape {action.shape}. Give "
                    f"one integer or {counts[i]} probabilities, and batch with jax.vmap."
                )
            proposed[i] = action.astype(jnp.int32)
        if not shares:
            return jnp.stack(proposed), None
        rows = [shares.get(i, jax.nn.one_hot(a, max(counts))) for i, a in enumerate(proposed)]
        return jnp.stack(proposed), jnp.stack(rows)
