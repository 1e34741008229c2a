"""A shielded game as pure JAX functions over dicts by agent, as JaxMARL's `MultiAgentEnv`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from shieldwall.envs.jax_spaces import Box, Discrete, known_to_jaxmarl
from shieldwall.errors import InputError, ShieldError, unknown
from shieldwall.game.draw import draw_actions
from shieldwall.game.game import flatten
from shieldwall.game.sampling import start_states
from shieldwall.logic.formula import Formula, Op
from shieldwall.logic.syntax import parse
from shieldwall.play.episode import Episode, ShieldedGame, require_sound
from shieldwall.play.shield import JAX
from shieldwall.runtime.lookup import Lookup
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
    refused: Bool[Array, ""]  # the shield did not cover a `reset_state`


Step = tuple[ByAgent, EnvState, ByAgent, ByAgent, dict[str, Array]]


class JaxEnv:
    """What `jax_env` returns. Its methods handle one environment: batch them with `jax.vmap`.

    Compiled code cannot raise, so call `check` on the state after each compiled chunk.
    Scripted opponents are part of the environment, not agents.

    Attributes:
        name: The task's.
        agents: The agents' names.
        agent_classes: The agents that have as many actions, and so can share a policy.
        profiles: The names in a library of profiles, which `reset` and `step` take by name or
            by index.
    """

    def __init__(self, env: ShieldedGame, name: str = "shieldwall") -> None:
        self._env, self.name, game = env, name, env.game
        self._places = {a: i for i, a in enumerate(game.agents) if not env.scripted[i]}
        self.agents, self.num_agents = list(self._places), len(self._places)
        self.profiles = env.shield.layout.profiles
        low, high = env.observation_bounds()
        self._observation_spaces = {a: Box(low, high, dtype=np.float32) for a in self.agents}
        self._action_spaces = {a: Discrete(game.action_counts[i]) for a, i in self._places.items()}
        self.agent_classes: dict[str, list[str]] = {}
        for agent, space in self._action_spaces.items():
            self.agent_classes.setdefault(f"{space.n} actions", []).append(agent)
        self._reset, self._step = jax.jit(self._first), jax.jit(self._next_or_first)
        self._step_env = jax.jit(self._next)

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxEnv, (self._env, self.name)

    @property
    def observation_spaces(self) -> dict[str, Box]:
        return {agent: self.observation_space(agent) for agent in self.agents}

    @property
    def action_spaces(self) -> dict[str, Discrete]:
        return {agent: self.action_space(agent) for agent in self.agents}

    def observation_space(self, agent: str) -> Box:
        return known_to_jaxmarl(self._observation_spaces[self._known(agent)])

    def action_space(self, agent: str) -> Discrete:
        """Its `sample` takes a JAX key as in JaxMARL, or else a mask as in Gymnasium."""
        return known_to_jaxmarl(self._action_spaces[self._known(agent)])

    def reset(self, key: Array, profile: Any = 0) -> tuple[ByAgent, EnvState]:
        seen, state = self._reset(key, self._profile(profile))
        return self._ordered(seen), state

    def step(
        self,
        key: Array,
        state: EnvState,
        actions: Mapping[str, Any],
        next_profile: Any = None,
        *,
        reset_state: EnvState | None = None,
    ) -> Step:
        """`step_env`, with a reset once `dones["__all__"]` holds: under `next_profile`, if given.

        The observations are then those of the new episode.

        With `reset_state`, which may also come fourth as in JaxMARL, the new episode begins in
        that state of the game, with the time and the shield's memory afresh. If the shield
        guarantees nothing from there, it begins as after `reset`, and `check` raises.
        """
        _require_state(state)
        if reset_state is None and isinstance(_unwrapped(next_profile), EnvState):
            reset_state, next_profile = next_profile, None
        start = None
        if reset_state is not None:
            start = self._start_of(reset_state := _unwrapped(reset_state), state)
        profile = (reset_state or state).profile if next_profile is None else next_profile
        profile = self._profile(profile)
        return self._in_order(*self._step(key, state, self._read(actions), profile, start))

    def step_env(self, key: Array, state: EnvState, actions: Mapping[str, Any]) -> Step:
        """Observations, state, rewards, dones and infos after one step, with no reset.

        An action is an integer, or a vector of probabilities to draw from. A forbidden one is
        replaced. The infos are arrays [agents]: `violation`, `intervention`, `action` (the one
        executed) and `truncated` (done only for lack of time).
        """
        _require_state(state)
        return self._in_order(*self._step_env(key, state, self._read(actions)))

    @full_precision()
    def _first(self, key: Array, profile: Any) -> tuple[ByAgent, EnvState]:
        episode, no = self._env.reset(key, profile), jnp.asarray(False)
        state = EnvState(
            episode, jnp.asarray(profile, jnp.int32), self._env.failed(episode), no, no
        )
        return self.get_obs(state), state

    @full_precision()
    def _next_or_first(
        self, key: Array, state: EnvState, actions: list[Any], profile: Any, start: Any
    ) -> Step:
        step_key, reset_key = jax.random.split(key)
        _, after, rewards, dones, infos = self._next(step_key, state, actions)
        _, fresh = self._first(reset_key, profile)
        episode, refused = fresh.episode, after.refused
        if start is not None:
            given = self._env.begin(start, profile)
            covered = self._covers(start) & ~self._env.failed(given)
            episode, refused = _either(covered, given, episode), refused | ~covered
        fresh = EnvState(episode, fresh.profile, fresh.failed | after.failed, after.misled, refused)
        after = _either(dones["__all__"], fresh, after)
        return self.get_obs(after), after, rewards, dones, infos

    @full_precision()
    def _next(self, key: Array, state: EnvState, actions: list[Any]) -> Step:
        game, ours = self._env.game, np.array(list(self._places.values()))
        draw_key, key = jax.random.split(key)
        proposed, policy = self._proposal(draw_key, actions)
        episode, outcome = self._env.step(state.episode, proposed, key, policy)
        misled = state.misled
        if policy is not None:
            valid = (policy >= 0).all(1) & (jnp.abs(policy.sum(1) - 1) <= _SUM_TOLERANCE)
            drew = np.array([action.ndim == 1 for action in actions])
            misled |= (drew & ~valid & ~game.finished(state.episode.state)).any()
        after = state._replace(episode=episode, failed=state.failed | outcome.failed, misled=misled)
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
        return self._by_agent(self._env.observe(_unwrapped(state).episode))

    @full_precision()
    def get_avail_actions(self, state: EnvState) -> ByAgent:
        """Each agent's bool mask. Under a joint shield, choose from `joint_mask` instead."""
        masks, counts = self._env.allowed(_unwrapped(state).episode), self._env.game.action_counts
        return {agent: masks[i, : counts[i]] for agent, i in self._places.items()}

    @full_precision()
    def joint_mask(self, state: EnvState) -> Array:
        """The allowed joint actions: bool, with an axis for each of the game's agents."""
        joint = self._env.allowed_joint(_unwrapped(state).episode)
        return joint.reshape(self._env.game.action_counts)

    @full_precision()
    def global_state(self, state: EnvState) -> Array:
        """What a central critic sees."""
        return self._env.global_state(_unwrapped(state).episode)

    def check(self, state: EnvState) -> None:
        """Raise `ShieldError` if any environment of a batch has ever left the shield's model,
        violated the formula under a shield that promises no violation, or refused a `reset_state`.

        Raise `InputError` if an agent has given logits, say, in place of probabilities.
        """
        state = _unwrapped(state)
        require_sound(state.failed)
        if np.any(state.refused):
            raise ShieldError(
                "The shield gives no guarantee from a reset_state that was given, so the episode "
                "began in an ordinary start state. Give a state from reset, or add this one to the "
                "game's starts and certify again."
            )
        if np.any(state.misled):
            raise InputError(
                "An agent gave a vector that is no distribution. Its entries must be probabilities "
                "that sum to one, not logits or NaN."
            )

    def _known(self, agent: str) -> str:
        if agent not in self._places:
            raise unknown("agent", agent, self.agents)
        return agent

    def _profile(self, given: Any) -> Any:
        """A name as its index. An index may be traced, so `check` reports one that is too large."""
        if not isinstance(given, str):
            return given
        if given not in self.profiles:
            raise unknown("profile", given, self.profiles)
        return self.profiles.index(given)

    def _by_agent(self, values: Array) -> ByAgent:
        return {agent: values[i] for agent, i in self._places.items()}

    def _ordered(self, values: ByAgent) -> ByAgent:
        """In the order of the agents: `jit` sorts the keys of what it returns."""
        return {key: values[key] for key in (*self.agents, "__all__") if key in values}

    def _in_order(
        self, seen: ByAgent, state: EnvState, rewards: Any, dones: Any, infos: Any
    ) -> Step:
        return self._ordered(seen), state, self._ordered(rewards), self._ordered(dones), infos

    def _start_of(self, given: Any, like: EnvState) -> Any:
        """The game's state in a `reset_state`."""

        def form(state: EnvState) -> Any:
            leaves, structure = jax.tree.flatten(state.episode.state)
            return structure, [(jnp.shape(x), jnp.result_type(x).kind) for x in leaves]

        if not isinstance(given, EnvState) or form(given) != form(like):
            raise InputError(
                "reset_state must be one state of this environment, as reset or step return it. "
                "Batch with jax.vmap."
            )
        return jax.tree.map(
            lambda leaf, own: jnp.asarray(leaf, own.dtype), given.episode.state, like.episode.state
        )

    def _covers(self, state: Any) -> Array:
        """Whether the shield can be trusted to fail if it gives no guarantee from `state`."""
        game, vector = self._env.game, flatten(state)
        if self._resumes:
            low, high = game.field_bounds
            return ((vector >= low) & (vector <= high)).all()
        listed, possible = JAX.find(self._starts, vector) >= 0, game.possible_start(state)
        return listed if possible is None else listed | possible

    @cached_property
    def _resumes(self) -> bool:
        """Obligations imply the formula only from the starts. Begun afresh elsewhere, `G ...` asks
        no more than it did in passing; another formula may, as `!door W key` does past the key.
        """
        layout, monitor = self._env.shield.layout, self._env.monitor
        if layout.central or not layout.certain or monitor.states == 1:
            return layout.resumes
        return layout.resumes and parse(monitor.formula, monitor.labels).fold(_holds_from_any_step)

    @cached_property
    def _starts(self) -> Lookup:
        with jax.ensure_compile_time_eval():
            return Lookup.of(start_states(self._env.game))

    def _read(self, actions: Mapping[str, Any]) -> list[Any]:
        """For each of the game's agents, an integer or float32 probabilities."""
        counts = self._env.game.action_counts
        if not isinstance(actions, Mapping):
            raise InputError(
                f"The actions must be a dict by agent, not a {type(actions).__name__}."
            )
        given = {self._known(agent): action for agent, action in actions.items()}
        read: list[Any] = [np.int32(0)] * len(counts)
        for agent, i in self._places.items():
            if given.get(agent) is None:
                raise InputError(f"{agent} got no action. Give 0 for an agent that has finished.")
            advice = f"Give one integer or {counts[i]} probabilities"
            try:
                action = jnp.asarray(given[agent])
            except (TypeError, ValueError):
                raise InputError(f"{agent} got the action {given[agent]!r}. {advice}.") from None
            if jnp.issubdtype(action.dtype, jnp.floating) and action.shape == (counts[i],):
                read[i] = action.astype(jnp.float32)
            # JaxMARL's baselines leave an axis of length one on each action.
            elif jnp.issubdtype(action.dtype, jnp.integer) and action.shape in ((), (1,)):
                read[i] = action.astype(jnp.int32).reshape(())
            else:
                raise InputError(
                    f"{agent} got an action of type {action.dtype} and shape {action.shape}. "
                    f"{advice}, and batch with jax.vmap."
                )
        return read

    def _proposal(self, key: Array, actions: list[Any]) -> tuple[Array, Array | None]:
        if not any(action.ndim for action in actions):
            return jnp.stack(actions), None
        width, proposed, rows = max(self._env.game.action_counts), [], []
        for i, action in enumerate(actions):
            if action.ndim:
                rows.append(jnp.pad(action, (0, width - len(action))))
                proposed.append(draw_actions(jax.random.fold_in(key, i), rows[i]).astype(jnp.int32))
            else:
                rows.append(jax.nn.one_hot(action, width))
                proposed.append(action)
        return jnp.stack(proposed), jnp.stack(rows)


def _holds_from_any_step(node: Formula, operands: list[bool]) -> bool:
    if node.op is Op.ALWAYS:
        return node.last is None
    return node.op is Op.AND and all(operands)


def _unwrapped(state: Any) -> Any:
    """JaxMARL's wrappers keep the state inside theirs, and pass on calls that they lack."""
    while hasattr(state, "env_state"):
        state = state.env_state
    return state


def _require_state(state: object) -> None:
    if not isinstance(state, EnvState):
        raise InputError(
            f"The state is a {type(state).__name__}. Give the key, then the state that reset or "
            "step returned, then the actions."
        )


def _either(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(condition, new, old), chosen, other)
