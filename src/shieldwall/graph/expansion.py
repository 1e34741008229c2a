"""A game's rules, compiled to run on batches of packed states."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shieldwall.errors import InputError, users_code
from shieldwall.game.dtypes import is_ours, uncast
from shieldwall.game.game import Game, whole_fields
from shieldwall.game.joint_graph import joint_actions
from shieldwall.timing import compiling
from shieldwall.xla import on_cpu, supported

# Steps per call: enough to hide the call, and few enough for the results to stay in cache.
_STEPS = 2**15
# A call is too short to gain from threads.
_WIDE_AND_SERIAL: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# Labels are a small part of a search, and XLA's older generator compiles them thrice as fast.
_FOR_LABELS = {**_WIDE_AND_SERIAL, "xla_cpu_use_fusion_emitters": False}


class Packing:
    """Flattened states as keys of 32-bit words, each field in as few bits as its bounds allow."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        if (high < low).any() or (high - low >= 2**31).any():
            raise InputError(f"The game's bounds are empty or too wide: from {low} to {high}.")
        self.low, self.high = low, high
        self.bits = [int(span).bit_length() for span in high - low]
        self.places: list[tuple[int, int]] = []
        word = used = 0
        for bits in self.bits:
            if used + max(bits, 1) > 32:
                word, used = word + 1, 0
            self.places.append((word, used))
            used += bits
        self.words = word + 1

    def pack(self, fields: Any) -> list[Any]:
        """The words of `fields`, a numpy or JAX array with the fields along its first axis."""
        words: list[Any] = [np.uint32(0)] * self.words
        for i, (word, shift) in enumerate(self.places):
            words[word] = words[word] | (fields[i] - int(self.low[i])).astype(np.uint32) << shift
        return words

    def unpack(self, words: Any) -> list[Any]:
        """The inverse of `pack`."""
        return [
            (words[word] >> shift & (1 << bits) - 1).astype(np.int32) + int(low)
            for (word, shift), bits, low in zip(self.places, self.bits, self.low, strict=True)
        ]


class Expansion:
    """The rules as functions of keys, uint32 [count, words]. Results have the batch axis last.

    Attributes:
        steps: The pairs of a joint action and an outcome of chance.
        read_bits: The bits of a key that `expand` depends on. States that agree on them differ
            only in facts about the last step, and are expanded once between them.
    """

    def __init__(self, game: Game[Any]) -> None:
        self.game = game
        if game.overrides_rule("sample_chance") and not game.overrides_rule("chances"):
            raise InputError(
                "The game draws with its own sample_chance, but has no chances() that lists what "
                "may be drawn. A proof must know every outcome."
            )
        self.packing = Packing(*game.field_bounds)
        self.steps = math.prod(game.action_counts) * game.chance_count()
        self.expand_batch = _batch(self.steps)
        self.first_batch = _batch(math.prod(game.action_counts))
        self.describe_batch = max(self.first_batch, 256)
        with compiling(), users_code("Tracing the game's rules"), ThreadPoolExecutor(1) as aside:
            facts = self._lower(jax.vmap(self._facts, 1), self.describe_batch)
            describe = aside.submit(facts.compile, supported(_FOR_LABELS))
            # Traced once, both to see what it reads and to run it.
            self._step = jax.jit(self._one_step)
            state = game.unflatten(self.packing.low)
            case = jax.tree.map(lambda leaf: leaf[0], self._cases())
            traced = self._step.trace(state, *case).jaxpr.jaxpr
            self._expand = self._compile(self._all_steps, self.expand_batch)
            self._describe = describe.result()
        used = {id(var) for step in traced.eqns for var in step.invars}
        used |= {id(var) for var in traced.outvars}
        sizes = [np.size(leaf) for leaf in jax.tree.leaves(state)]
        read = np.repeat([id(var) in used for var in traced.invars[: len(sizes)]], sizes)
        ones = (1 << np.array(self.packing.bits)) - 1
        self.read_bits = np.array(self.packing.pack(self.packing.low + ones * read), np.uint32)

    def describe(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The labels [count, labels] of up to `describe_batch` states, and which are terminal."""
        labels, terminal, odd = self._describe(_padded(keys, self.describe_batch))
        for name in (name for name, found in odd.items() if np.any(found)):
            raise InputError(
                f"The game's {name} gives a negative number or NaN for a truth, which would count "
                "as true. On an integer, ~ gives -1 or -2: compare it with == 0."
            )
        return np.asarray(labels)[: len(keys)], np.asarray(terminal)[: len(keys)]

    def expand(self, keys: np.ndarray) -> tuple[np.ndarray, ...]:
        """Every step from up to `expand_batch` states.

        Gives what is available [batch, agents, actions] and, each [joint actions, outcomes, batch],
        the successors' words, the weights (-1 for a successor out of bounds) and agents' rewards.
        """
        results = self._expand(_padded(keys, self.expand_batch))
        return _on_host(results, self.game.chance_count(), self.expand_batch)

    def expand_first(self, keys: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Like `expand`, for up to `first_batch` states and the first outcome of chance alone.

        Also gives bool [count]: the states where another outcome has weight, which need `expand`.
        """
        results, others = self._expand_first(_padded(keys, self.first_batch))
        chance = np.any(np.asarray(others)[:, : len(keys)], axis=0)
        return _on_host(results, 1, self.first_batch), chance

    @cached_property
    def _expand_first(self) -> Callable[[Any], Any]:
        with compiling(), users_code("Tracing the game's rules"):
            return self._compile(self._first_steps, self.first_batch)

    def _compile(self, function: Callable[[Array], Any], batch: int) -> Callable[[Any], Any]:
        return self._lower(function, batch).compile(supported(_WIDE_AND_SERIAL))

    def _lower(self, function: Callable[[Array], Any], batch: int) -> Any:
        keys = jax.ShapeDtypeStruct((self.packing.words, batch), np.uint32)
        # The results are read on the host, so another device would only add transfers.
        with on_cpu():
            return jax.jit(function).lower(keys)

    def _cases(self) -> tuple[np.ndarray, Any, np.ndarray]:
        """For each of the `steps`: the joint action, the outcome, and the outcome's number."""
        joint, count = joint_actions(self.game.action_counts), self.game.chance_count()
        outcome = np.tile(np.arange(count, dtype=np.int32), len(joint))
        chance = jax.tree.map(lambda leaf: np.asarray(leaf)[outcome], self.game.chances())
        return np.repeat(joint, count, axis=0), chance, outcome

    def _state(self, key: Array) -> Any:
        fields = iter(self.packing.unpack(key))

        def fill(leaf: np.ndarray) -> Array:
            own = [next(fields).astype(leaf.dtype) for _ in range(leaf.size)]
            return jnp.stack(own).reshape(leaf.shape) if own else jnp.asarray(leaf)

        return jax.tree.map(fill, self.game.unflatten(self.packing.low))

    def _facts(self, key: Array) -> tuple[Array, Array, dict[str, Array]]:
        game, state, odd = self.game, self._state(key), {}
        for name in () if is_ours(type(game)) else ("label", "terminal", "finished", "legal"):
            with uncast(game):
                truths = getattr(game, name)(state)
            parts = map(jnp.asarray, truths.values() if name == "label" else [truths])
            if numbers := [~(part >= 0).all() for part in parts if part.dtype != bool]:
                odd[name] = jnp.stack(numbers).any()
        return game.valuation(state), game.terminal(state), odd

    def _one_step(self, state: Any, actions: Array, chance: Any, outcome: Array) -> Any:
        # Fields stay apart as scalars, so that the batch is the axis that XLA vectorises.
        game, packing = self.game, self.packing
        with uncast(game):  # a cast could bring a stray value back within the bounds
            after, rewards = game.step(state, actions, chance)
            leaves = [jnp.ravel(leaf) for leaf in whole_fields(after)]
            given = [leaf[i] for leaf in leaves for i in range(leaf.size)]
            fields, rewards = [field.astype(jnp.int32) for field in given], jnp.asarray(rewards)
            whole = [
                (field == own) & ((field >= 0) | (own.dtype.kind == "i"))
                for field, own in zip(fields, given, strict=True)
                if not np.can_cast(own.dtype, np.int32)
            ]
        if len(fields) != len(packing.low) or jnp.shape(rewards) != (len(game.agents),):
            raise InputError(
                "The game's step must return a state shaped like its bounds, and one reward for "
                f"each agent. It gave {len(fields)} fields for {len(packing.low)}, and rewards "
                f"of shape {jnp.shape(rewards)}."
            )
        weights = jnp.asarray(game.chance_weights(state, actions))
        weight = weights[outcome].astype(jnp.int32)
        if len(weights) <= 64:
            # A gather would keep XLA from vectorising all that the weights depend on.
            terms = (jnp.where(outcome == k, each, 0) for k, each in enumerate(weights))
            weight = sum(terms, jnp.int32(0))
        inside = reduce(jnp.logical_and, whole, weight > 0)
        for field, low, high in zip(fields, packing.low, packing.high, strict=True):
            inside &= (field >= int(low)) & (field <= int(high))
        return (
            game.available(state),
            packing.pack(fields),
            [jnp.where(inside | (weight == 0), weight, -1)],
            [rewards[i].astype(jnp.float32) for i in range(len(game.agents))],
        )

    def _all_steps(self, keys: Array, cases: Any = None) -> Any:
        over_states = jax.vmap(self._step, (0, None, None, None))
        over_cases = jax.vmap(over_states, (None, 0, 0, 0), (None, 0, 0, 0))
        return over_cases(jax.vmap(self._state, 1)(keys), *(cases or self._cases()))

    def _first_steps(self, keys: Array) -> Any:
        def others(key: Array, actions: Array) -> Array:
            weights = jnp.asarray(self.game.chance_weights(self._state(key), actions))
            return jnp.any(weights[1:] != 0)

        cases = jax.tree.map(lambda leaf: leaf[:: self.game.chance_count()], self._cases())
        over_cases = jax.vmap(jax.vmap(others, (1, None)), (None, 0))
        return self._all_steps(keys, cases), over_cases(keys, cases[0])


expansion_of = lru_cache(maxsize=32)(Expansion)


def _batch(steps: int) -> int:
    return 1 << max(_STEPS // steps, 1).bit_length() - 1


def _on_host(results: Any, outcomes: int, batch: int) -> tuple[np.ndarray, ...]:
    available, *parts = results
    words, weights, rewards = (
        np.stack([np.asarray(array).reshape(-1, outcomes, batch) for array in part])
        for part in parts
    )
    return np.asarray(available), words, weights[0], rewards


def _padded(keys: np.ndarray, batch: int) -> np.ndarray:
    padded = np.empty((keys.shape[1], batch), np.uint32)
    padded[:, : len(keys)] = keys.T
    padded[:, len(keys) :] = keys[:1].T
    return padded
