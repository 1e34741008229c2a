"""Running a user's `Learner` as one of the package's own, and holding it to the masks."""

from collections.abc import Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from shieldwall.errors import InputError, unknown, users_code
from shieldwall.learn import masked
from shieldwall.learn.controllers import Percept
from shieldwall.learn.descent import LearnerState, Losses, Networks
from shieldwall.learn.interface import Transitions
from shieldwall.learn.learner import Experience, LearningRule
from shieldwall.learn.network import Network, forward
from shieldwall.learn.packed import Packed, pack
from shieldwall.learn.rollout import Steps, following


class TeamNetwork(eqx.Module):
    """What `Learner.network` gives."""

    network: Network

    def __call__(self, inputs: Array) -> Array:
        return forward(self.network, inputs)


class Outside(LearningRule):
    """The user's weights are the network "own", and their state is the optimiser's."""

    @cached_property
    def own(self) -> Any:
        with users_code(f"Calling {self.settings.algo}(settings)"):
            return self.settings.code.learner(SimpleNamespace(**self.settings.as_dict()))

    def start(self, key: Array, example: Steps) -> LearnerState:
        def network(key: Array, inputs: int, outputs: int) -> TeamNetwork:
            made = self.make_networks(key, len(example.choices), actor=(inputs, outputs, 0.01))
            return TeamNetwork(made["actor"])

        batch = self.settings.rollout, self.settings.envs
        steps = jax.tree.map(lambda leaf: jnp.zeros((*batch, *leaf.shape), leaf.dtype), example)
        self.own._networks = network
        zeros = _transitions(steps, steps.percept)
        weights, state = self._packed(*self._call("init", ("weights", "state"), key, zeros))
        return LearnerState({"own": weights}, jnp.float32(0), state)

    def policy(
        self, networks: Networks, multiplier: Array, percept: Percept, progress: Array | None
    ) -> Array:
        seen, masks = (each.reshape(-1, *each.shape[-2:]) for each in percept[:2])
        with users_code(f"{self.settings.algo}.policy"):
            found = self.own.policy(networks["own"].unpacked(), seen, masks, progress)
        if getattr(found, "shape", None) != masks.shape:
            raise InputError(
                f"{self.settings.algo}.policy gives {_described(found)}. It must give "
                f"probabilities of the masks' shape, {masks.shape}."
            )
        kept = jnp.where(masks, jnp.asarray(found, jnp.float32), 0.0)
        kept = jnp.where(kept < 0, jnp.nan, kept)  # which the rollout reports
        total = kept.sum(-1, keepdims=True)
        shares = jnp.where(total == 0, masked.uniform(masks), kept / total)
        return jnp.where(masks, shares, 0.0).reshape(percept.masks.shape)

    def update(
        self, state: LearnerState, experience: Experience, key: Array
    ) -> tuple[LearnerState, Losses]:
        steps, scales = experience.steps, experience.scales
        percept, rewards = scales.percept(steps.percept), steps.rewards / scales.reward_unit
        after = following(steps, percept, scales.percept(experience.cuts))
        steps = steps._replace(percept=percept, rewards=rewards)
        return self.learn(state, steps, after, key, experience.progress)

    def learn(
        self, state: LearnerState, steps: Steps, after: Percept, key: Array, progress: Array
    ) -> tuple[LearnerState, Losses]:
        """`update`, for scaled steps and the percepts that they led to."""
        batch, name = _transitions(steps, after), self.settings.algo
        old, parts = (state.networks["own"], state.optimiser), ("weights", "state", "figures")
        given = *map(Packed.unpacked, old), batch, key, progress
        *new, figures = self._call("update", parts, *given)
        weights, kept = map(self._like, parts, old, self._packed(*new))
        if not isinstance(figures, Mapping) or any(jnp.shape(x) for x in figures.values()):
            raise InputError(f"The figures of {name}.update must be a dict of single numbers.")
        for figure in figures.keys() - Losses._fields:
            raise unknown(f"figure from {name}.update:", figure, Losses._fields)
        return state._replace(networks={"own": weights}, optimiser=kept), Losses(**figures)

    def _call(self, method: str, parts: tuple[str, ...], *given: Any) -> tuple[Any, ...]:
        name = f"{self.settings.algo}.{method}"
        with users_code(name):
            found = getattr(self.own, method)(*given)
        if type(found) is not tuple or len(found) != len(parts):
            raise InputError(f"{name} gives {_described(found)}, not ({', '.join(parts)}).")
        return found

    def _packed(self, *trees: Any) -> list[Packed]:
        return [pack(tree, (self.settings.code, place)) for place, tree in enumerate(trees)]

    def _like(self, part: str, old: Packed, new: Packed) -> Packed:
        """`new`, if compiled code can carry it in the place of `old`."""
        before, after = (
            {
                path: _described(each.arrays[path]) if other is None else repr(other)
                for path, other in each.form.others.items()
            }
            for each in (old, new)
        )
        for path in before | after:
            if before.get(path) != after.get(path):
                raise InputError(
                    f"{self.settings.algo}.update turns {part}{path} from {before.get(path)} into "
                    f"{after.get(path)}. Only arrays may change, and each must keep its shape and "
                    "type; so begin a count as jnp.zeros((), int), not as 0."
                )
        arrays = {path: array.astype(array.dtype) for path, array in new.arrays.items()}
        return Packed(arrays, old.form)


def _transitions(steps: Steps, after: Percept) -> Transitions:
    return Transitions(
        observations=steps.percept.observations,
        masks=steps.percept.masks,
        actions=steps.choices,
        probabilities=steps.chances,
        rewards=steps.rewards,
        costs=jnp.broadcast_to(steps.violation, steps.active.shape).astype(jnp.float32),
        active=steps.active,
        terminated=steps.terminated,
        truncated=jnp.broadcast_to(steps.truncated, steps.active.shape),
        next_observations=after.observations,
        next_masks=after.masks,
        states=steps.percept.critic_inputs,
        next_states=after.critic_inputs,
    )


def _described(value: Any) -> str:
    if eqx.is_array(value):
        return f"{value.dtype}{list(value.shape)}"
    return f"a {type(value).__name__}" + (f" of {len(value)}" if type(value) is tuple else "")
