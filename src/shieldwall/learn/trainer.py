"""Training a team: compiled chunks, and the checks between them."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shieldwall.errors import InputError, ShieldError, require_whole
from shieldwall.learn.algorithms import controllers_for, learner_for
from shieldwall.learn.controllers import Centralised, Memory, Percept
from shieldwall.learn.memory import require_room
from shieldwall.learn.program import Evaluation, Program, TrainingState, Weights, learn
from shieldwall.learn.rollout import Faults, Held, Metrics, blank_memory
from shieldwall.learn.settings import NO_CODE, Code, Settings, resolve_settings
from shieldwall.play.episode import Episode, ShieldedGame, require_sound
from shieldwall.play.selector import best
from shieldwall.timing import compiling
from shieldwall.xla import FOR_LEARNING, FOR_PLAYING, FOR_RUNNING_ONCE, full_precision, tuned

Seeds = int | Sequence[int]

EVALUATION_EPISODES = 256
_CHUNK_STEPS = 16_384


class Trainer:
    """One learner in one shielded game. It holds no state of any run.

    A seed gives the same result bit for bit on one machine, however its run is cut into chunks.
    A list of seeds runs as one batch, and every state and result then has a leading axis for them.
    Each still has its own random numbers, but rounding may depend on the size of the batch.

    Attributes:
        settings: The resolved settings.
        updates: The length of a run, in updates of `settings.batch` steps.
        steps: The same in steps: what was asked for, rounded up.
        central: Whether the policy chooses joint actions.
        capacity: How many runs the memory holds at once.
    """

    def __init__(
        self,
        env: ShieldedGame,
        algo: str,
        steps: int,
        settings: Mapping[str, Any] | None = None,
        *,
        training: Mapping[str, Any] | None = None,
        code: Code = NO_CODE,
    ) -> None:
        self.settings = resolve_settings(algo, settings, training, code)
        require_whole("The number of steps", steps, 1)
        self.env = env
        self.updates = -(-steps // self.settings.batch)
        self.steps = self.updates * self.settings.batch
        controllers = controllers_for(code.learner or algo, env)
        self.capacity = require_room(env, controllers, self.settings)
        self.central = isinstance(controllers, Centralised)
        self._traced = jax.tree.map(lambda value: jax.device_put(np.float32(value)), self.settings)
        self._program = Program(env, self._traced, controllers)
        self._packed, self._device, self._moved = _pack(self._program), None, None

    def on(self, device: Any) -> "Trainer":
        """The same, with its updates on `device` if one is given.

        The start and the evaluation stay where they are: each device would load them anew.
        """
        if device is None:
            return self
        moved, fixed = copy(self), jax.device_get((self._packed[1], self._traced))
        moved._device, moved._moved = device, jax.device_put(fixed, device)
        return moved

    def varied(self, settings: Sequence[Settings]) -> "Trainer":
        """For a batch whose runs each have their own `settings`. Only the floats may differ."""
        varied = copy(self)
        varied._traced = jax.device_put(
            jax.tree.map(lambda *own: np.array(own, np.float32), *settings)
        )
        return varied

    def warm_up(self, seeds: Seeds = 0) -> None:
        """Compile `init` and `advance` now, for as many seeds."""
        with compiling():
            self.advance(self.init(seeds), 0)

    def init(self, seeds: Seeds) -> TrainingState:
        return _start(*self._packed, self._traced, _seed_array(seeds))

    @cached_property
    def blank_weights(self) -> Weights:
        """The shapes and types of one run's weights."""
        return jax.eval_shape(lambda: self.weights(self._program.start(jnp.uint32(0))))

    def with_weights(self, state: TrainingState, weights: Weights) -> TrainingState:
        """One run's `init`, with a trained policy in place of the random one."""
        learned = state.learner_state._replace(multiplier=weights.multiplier)
        learned = learner_for(self.settings).with_networks(learned, weights.networks)
        return state._replace(scales=weights.scales, learner_state=learned)

    def done(self, state: TrainingState) -> bool:
        return bool(np.min(state.update) >= self.updates)

    def advance(
        self, state: TrainingState, updates: int | None = None
    ) -> tuple[TrainingState, Metrics]:
        """Train for one chunk: `updates`, or what is left of the run. `state` stays valid.

        The metrics are numpy arrays with a row for each update. With `updates=0` it only compiles.

        Raises:
            ShieldError: The shield met a step that it did not foresee, let a violation through
                that it promised to prevent, or left no action.
        """
        if updates is None:
            updates = max(_CHUNK_STEPS // self.settings.batch, 1)
        count = min(updates, self.updates - int(np.min(state.update)))
        if count < 1:
            # Only a trial compiles the programs and shows the shapes of the metrics.
            _, trial = self._run(state, 1)
            return state, Metrics(*(np.delete(column, 0, state.update.ndim) for column in trial))
        return self._run(state, count)

    def _run(self, state: TrainingState, count: int) -> tuple[TrainingState, Metrics]:
        form, (arrays, settings) = self._packed[0], self._moved or (self._packed[1], self._traced)
        update, key, runner, scales, learned = jax.device_put(self._portable(state), self._device)
        # Updates overwrite the learner's state, so that a replay buffer is not copied at each.
        learned = jax.device_put(learned, may_alias=False)
        total, rows, faults = jax.device_put(np.int32(self.updates), self._device), [], []
        for _ in range(count):
            weights = Weights(learned.networks, learned.multiplier, scales, None)
            runner, rollout = _play(form, arrays, settings, total, runner, weights, key, update)
            learned, scales, update, losses = _learn(
                settings, total, learned, scales, rollout, key, update
            )
            rows.append(rollout.metrics._replace(**losses._asdict()))
            faults.append(rollout.faults)
            # One run's updates queue up, and go on while another thread holds the interpreter's
            # lock. A batch's rollouts are too large for that.
            if update.ndim:
                _require_none(faults.pop())
        for each in faults:
            _require_none(each)
        # A batch's weights are too many to fetch from an accelerator.
        if not (_finite_there(learned.networks) if update.ndim else _finite(learned.networks, np)):
            raise _diverged("the weights are no longer finite")
        columns = (np.stack(column, update.ndim) for column in zip(*rows, strict=True))
        return TrainingState(update, key, runner, scales, learned), Metrics(*columns)

    def _portable(self, tree: Any) -> Any:
        """Arrays pass between the default device and that of the updates by way of numpy."""
        return tree if self._device is None else jax.device_get(tree)

    def train(self, seeds: Seeds) -> tuple[Weights, Metrics]:
        """A whole run."""
        state, chunks = self.init(seeds), []
        while not self.done(state):
            state, metrics = self.advance(state)
            chunks.append(metrics)
        joined = jax.tree.map(lambda *parts: np.concatenate(parts, state.update.ndim), *chunks)
        return self.weights(state), joined

    def weights(self, state: TrainingState) -> Weights:
        learned = state.learner_state
        profile = _best_profile(self._portable(state.runner.selector))
        return Weights(learned.networks, learned.multiplier, state.scales, profile)

    def evaluate(
        self,
        weights: Weights,
        seeds: Seeds,
        episodes: int = EVALUATION_EPISODES,
        env: ShieldedGame | None = None,
    ) -> Evaluation:
        """Fresh episodes of the final policy, in `env` if given, as numpy arrays."""
        require_whole("The number of evaluation episodes", episodes, 1, 2**20)
        packed = self._packed if env is None else _pack(replace(self._program, env=env))
        given = self._traced, self._portable(weights), _seed_array(seeds)
        evaluation, faults = _evaluate(*packed, episodes, *given)
        _require_none(faults)
        return Evaluation(*map(np.asarray, evaluation))

    @property
    def blank_memory(self) -> Held:
        """What the policy holds when an episode begins: None, unless it is recurrent."""
        return blank_memory(self.settings, 1 if self.central else self.env.scripted.count(False))

    @full_precision()
    def act(
        self, weights: Weights, observations: Array, masks: Array, held: Held
    ) -> tuple[Array, Held]:
        """The final policy, as a pure function: sampled for policy gradients, else greedy.

        It maps observations [agents, features] and masks [agents, actions] to probabilities of the
        masks' shape; a scripted agent's row is even over its mask. If `central`, it maps the global
        state and the mask of joint actions instead. With them comes what it holds afterwards.
        """
        program, controllers = self._program, self._program.controllers
        memory = None if held is None else Memory(held, jnp.bool(False))
        if isinstance(controllers, Centralised):
            percept = Percept(observations[None], masks[None], None, memory)
            own, held = program.final_policy(weights, percept)
            return own[0], held
        percept = Percept(controllers.own(observations), controllers.own(masks), None, memory)
        own, held = program.final_policy(weights, percept)
        return controllers.team_policy(own, masks), held

    def policy(self, weights: Weights, observations: Array, masks: Array) -> Array:
        """The probabilities of `act`, at the start of an episode."""
        return self.act(weights, observations, masks, self.blank_memory)[0]

    def inputs(self, episode: Episode, env: ShieldedGame | None = None) -> tuple[Array, Array]:
        """The observations and masks for `act`, in `env` or else the one trained in."""
        env = self.env if env is None else env
        if self.central:
            return env.global_state(episode), env.allowed_joint(episode)
        return env.observe(episode), env.allowed(episode)

    def probabilities(
        self, weights: Weights, episode: Episode, env: ShieldedGame | None = None
    ) -> Array:
        return self.policy(weights, *self.inputs(episode, env))


def _pack(program: Program) -> tuple[Any, list[Any]]:
    """The static part and the arrays, split once: `eqx.filter_jit` would do so at every call."""
    leaves, structure = jax.tree.flatten(program)
    static = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
    arrays = [jax.device_put(leaf) if eqx.is_array(leaf) else None for leaf in leaves]
    return (structure, static), arrays


def _unpack(form: Any, arrays: list[Any], settings: Settings) -> Program:
    structure, static = form
    pairs = zip(static, arrays, strict=True)
    leaves = [fixed if leaf is None else leaf for fixed, leaf in pairs]
    return replace(jax.tree.unflatten(structure, leaves), settings=settings)


def _each_seed(function: Callable[..., Any], settings: Settings, *own: Any) -> Any:
    """`function(settings, *own)`, for each run if the last of `own` has an axis for runs."""
    if not own[-1].ndim:
        return function(settings, *own)
    varied = 0 if np.ndim(settings.discount) else None
    return jax.vmap(function, (varied, *[0] * len(own)))(settings, *own)


@tuned(FOR_RUNNING_ONCE, static_argnums=0)
@full_precision()
def _start(form: Any, arrays: Any, *own: Any) -> TrainingState:
    state = _each_seed(lambda settings, seed: _unpack(form, arrays, settings).start(seed), *own)
    # A weakly typed leaf would make the second update, or a resumed one, compile again.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)


@tuned(FOR_PLAYING, static_argnums=0)
@full_precision()
def _play(form: Any, arrays: Any, settings: Settings, updates: Array, *own: Any) -> Any:
    def play(settings: Settings, *own: Any) -> Any:
        return partial(_unpack(form, arrays, settings).play, updates=updates)(*own)

    return _each_seed(play, settings, *own)


@tuned(FOR_LEARNING, donate_argnums=2)
def _learn(settings: Any, updates: Array, *own: Any) -> Any:
    return _each_seed(partial(learn, updates=updates), settings, *own)


@tuned(FOR_RUNNING_ONCE, static_argnums=(0, 2))
@full_precision()
def _evaluate(form: Any, arrays: Any, count: int, *own: Any) -> Any:
    def evaluate(settings: Settings, weights: Weights, seed: Array) -> Any:
        return _unpack(form, arrays, settings).evaluate(weights, seed, count)

    return _each_seed(evaluate, *own)


@jax.jit
def _best_profile(selector: Any) -> Array:
    return (jax.vmap(best) if selector.current.ndim else best)(selector)


def _finite(tree: Any, xp: Any = jnp) -> Any:
    return xp.array([xp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


_finite_there = jax.jit(_finite)


def _seed_array(seeds: Seeds) -> np.ndarray:
    if not np.size(seeds):
        raise InputError("The list of seeds is empty; give at least one.")
    for seed in seeds if isinstance(seeds, Sequence) else [seeds]:
        require_whole("A seed", seed, 0, 2**32 - 1)
    return np.array(seeds, np.uint32)


def _require_none(faults: Faults) -> None:
    require_sound(np.asarray(faults.failed))
    if np.asarray(faults.empty_mask).any():
        raise ShieldError(
            "An agent was left with no allowed action, so the guarantee is void. The game's "
            "`legal` and the shield must each offer at least one in every state."
        )
    if np.asarray(faults.diverged).any():
        raise _diverged("the policy's probabilities are negative or not numbers")


def _diverged(sign: str) -> InputError:
    return InputError(
        f"Training diverged: {sign}. Check that the task's observations and rewards are finite, "
        "or lower learning_rate."
    )
