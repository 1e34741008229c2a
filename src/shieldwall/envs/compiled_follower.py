"""Following an environment with a compiled game, one step at a time. No states are listed."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.envs.drift import SHOWN, Disagreement, Follower, still_chooses
from shieldwall.errors import InputError, LimitError, users_code
from shieldwall.game.circuit import words
from shieldwall.game.circuit.game import MAX_LISTED, GameCircuit
from shieldwall.game.circuit.sat import Solver
from shieldwall.game.game import Game, flatten
from shieldwall.game.quantities import Gauge
from shieldwall.game.sampling import draw_actions, start_states
from shieldwall.runtime.running import state_numbers
from shieldwall.xla import full_precision

# With more outcomes of chance than this, asking the circuit is quicker than trying them all.
_TRIED = 4096


class CompiledFollower(Follower):
    """A step is foreseen if some outcome of chance gives the very state that was projected."""

    def __init__(self, game: Game[Any]) -> None:
        super().__init__(game)
        game.freeze()
        with users_code("Reading the game's chance"):
            count, bounds = game.chance_count(), game.chance_bounds()
        if bounds is None and count > MAX_LISTED:
            raise LimitError(
                f"The game has {count:,} outcomes of chance, and at most {MAX_LISTED:,} can be "
                "tried at each step. Describe them with chance_bounds and possible_chance."
            )
        self._listed = bounds is None or count <= _TRIED
        self._outcome = bounds and _as_jax_types(bounds[0])
        self._facts, self._steps, self._step = map(_compiled, (_facts, _steps, _step), [game] * 3)
        self._gauge = Gauge(game, 1)
        self._rows: dict[bytes, int] = {}
        self._time = 0

    def show(self, state: Any) -> str:
        return str(jax.tree.map(np.ndarray.tolist, self.game.unflatten(self._read(state))))

    def _read(self, state: Any) -> np.ndarray:
        numbers, fields = state_numbers(state), len(self.game.field_bounds[0])
        if len(numbers) != fields or not all(-(2**31) <= number < 2**31 for number in numbers):
            raise InputError(
                f"The game's states are {fields} integers of 32 bits, and project(env) gave "
                f"{len(numbers)} numbers: {state!r:.200}. Give the game's whole state."
            )
        return np.array(numbers, np.int32)

    def start(self, state: Any) -> None:
        self._time = 0
        possible = self._enter(self._read(state))
        if possible is None:
            if not (self._starts == self._vector).all(1).any():
                raise self.unforeseen(state, self._starts[:SHOWN], len(self._starts))
        elif not possible:
            raise Disagreement(f"  it came to       {self.show(state)}\n  possible_start is false")
        self._require_bounds(final=False)

    @cached_property
    def _starts(self) -> np.ndarray:
        return start_states(self.game)

    def _enter(self, vector: np.ndarray) -> Any:
        """Returns what `possible_start` says."""
        self._vector = vector
        truth, ended, self._finished, self._available, self._observed, possible = self._facts(
            vector, np.int32(self._time)
        )
        self.labels = {self.game.label_names[i] for i in np.flatnonzero(truth)}
        self.quantities, self.ended = self._gauge.named(vector), bool(ended)
        return possible

    def _require_bounds(self, *, final: bool) -> None:
        """With `final`, leaving them only ends the comparison of this episode."""
        low, high = self.game.field_bounds
        self.known = bool(((low <= self._vector) & (self._vector <= high)).all())
        if not (self.known or final):
            raise Disagreement(
                f"  it came to       {self.show(self._vector)}\n  outside the model's bounds"
            )

    def observations(self) -> np.ndarray:
        return self._observed

    def choose(self, masks: Mapping[str, Any], rng: np.random.Generator) -> Sequence[int]:
        game = self.game
        for agent, count, available, finished in zip(
            game.agents, game.action_counts, self._available, self._finished, strict=True
        ):
            if agent not in masks:
                if available[1:].any():
                    raise still_chooses(agent)
            elif masks[agent] is None:
                if finished and count > 1:
                    raise Disagreement(f"  {agent} has finished in the model, but still plays")
            elif (masks[agent] != available[:count]).any():
                raise Disagreement(
                    f"  it came to       {self.show(self._vector)}\n  where {agent} may take "
                    f"{np.flatnonzero(masks[agent]).tolist()} in the environment, but "
                    f"{np.flatnonzero(available).tolist()} in the model"
                )
            if not available.any():
                raise Disagreement(f"  the model offers {agent} no action")
        self._actions = draw_actions(self._available, rng).astype(np.int32)
        return self._actions.tolist()

    def arrive(self, state: Any) -> None:
        after = self._read(state)
        (self._try_all if self._listed else self._search)(after)
        self._time += 1
        self._enter(after)
        self._require_bounds(final=not self.game.finite)

    def _try_all(self, after: np.ndarray) -> None:
        results, weights = self._steps(self._vector, self._actions)
        chances: dict[bytes, float] = {}
        shares = weights[weights > 0] / weights[weights > 0].sum(dtype=float)
        for result, share in zip(results[weights > 0], shares.tolist(), strict=True):
            chances[result.tobytes()] = chances.get(result.tobytes(), 0) + share
        if after.tobytes() not in chances:
            raise self.unforeseen(after, map(_vector, list(chances)[:SHOWN]), len(chances))
        if len(chances) > 1:
            # Nobody knows how many rows there are, so the k-th takes 1 / (k (k + 1)) of the risk.
            row = self._vector.tobytes() + self._actions.tobytes()
            k = self._rows.setdefault(row, len(self._rows) + 1)
            self.tally(k, after.tobytes(), chances, k * (k + 1) * len(chances), _vector)

    def _search(self, after: np.ndarray) -> None:
        """Replay an outcome, and ask the circuit for another that mends the fields it got wrong.

        So only fields that chance decides are ever translated, and JAX has the last word.
        """
        asked: set[int] = set()
        solved = False
        while True:
            result, possible = self._step(self._vector, self._actions, self._outcome)
            wrong = set(np.flatnonzero(result != after).tolist())
            if possible and not wrong:
                return
            if solved and (wrong & asked or not possible):
                raise InputError("The game's step differs from its circuit. Is it a pure function?")
            asked |= wrong
            if not (solved := self._solve(after, sorted(asked))):
                raise Disagreement(
                    f"  it came to       {self.show(after)}\n  which no outcome of chance gives"
                    + possible.item() * f"; one gives\n                   {self.show(result)}"
                )

    @cached_property
    def _circuit(self) -> tuple[GameCircuit, Solver]:
        rules = GameCircuit(self.game)
        return rules, Solver(rules.circuit)

    def _solve(self, after: np.ndarray, fields: Sequence[int]) -> bool:
        rules, solver = self._circuit
        step = rules.any_step
        known = [*step.before.fields, *step.actions.words()]
        known += [step.result[field].word() for field in fields]
        values = np.concatenate([self._vector, self._actions, after[list(fields)]]).tolist()
        equal = [
            words.equal(rules.circuit, word, words.constant(value))
            for word, value in zip(known, values, strict=True)
        ]
        model = solver.solve([step.possible, *equal])
        if model is not None:
            self._outcome = _as_jax_types(step.decode(model)[2])
        return model is not None


def _vector(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.int32)


def _as_jax_types(outcome: Any) -> Any:
    def cast(leaf: Any) -> np.ndarray:
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype))

    return jax.tree.map(cast, outcome)


def _compiled(function: Any, game: Game[Any]) -> Any:
    """`function(game, state, ...)` on a flattened state, with numpy's arrays as its results."""

    @jax.jit
    @full_precision()
    def traced(vector: Any, *more: Any) -> Any:
        return function(game, game.unflatten(vector), *more)

    def run(*arguments: Any) -> Any:
        with users_code("Running the game's rules"):
            return jax.tree.map(np.asarray, traced(*arguments))

    return run


def _facts(game: Game[Any], state: Any, time: Any) -> tuple[Any, ...]:
    ends = game.terminal(state), game.finished(state)
    seen = game.observe(state, time)
    return game.valuation(state), *ends, game.available(state), seen, game.possible_start(state)


def _step(game: Game[Any], state: Any, actions: Any, outcome: Any) -> tuple[Any, Any]:
    after, _ = game.step(state, actions, outcome)
    return flatten(after), game.possible_chance(state, actions, outcome)


def _steps(game: Game[Any], state: Any, actions: Any) -> tuple[Any, Any]:
    outcomes = jax.tree.map(jnp.asarray, game.chances())
    results = jax.vmap(lambda outcome: flatten(game.step(state, actions, outcome)[0]))(outcomes)
    return results, game.chance_weights(state, actions)
