"""Real runs under a shield, made by the game's own JAX code. Only these refute a claim."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from shieldwall.errors import users_code
from shieldwall.game.circuit.game import MAX_LISTED
from shieldwall.game.circuit.gates import TRUE
from shieldwall.game.circuit.words import Word
from shieldwall.game.game import flatten
from shieldwall.game.sampling import Sampler, draw_persistent, regrouped
from shieldwall.prove.system import Claim, Role, System, Trace, bounds_of, open_bits
from shieldwall.runtime.invariant import bits
from shieldwall.timing import compiling
from shieldwall.xla import FOR_PLAYING, tuned

_WALKERS = 128
# Each round, this share of the walkers joins one in a rarely seen state.
_MOVED = 1 / 8
_BUCKETS = 1024
_DRAWS = 4096


class Runs:
    """Plays the system, and keeps every state that it has seen.

    Attributes:
        broken: For each claim that a run has broken, the first such run.
    """

    def __init__(self, system: System) -> None:
        self._system, self._game = system, system.game
        self._rng = np.random.default_rng(0)
        self._claims = list(system.claims)
        self.broken: dict[Claim, Trace] = {}
        self._values: list[np.ndarray] = []
        self._actions: list[np.ndarray] = []
        self._parents: list[np.ndarray] = []

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self._game, [], _WALKERS)

    def _compiled(self, outputs: Any, unknowns: Sequence[Word]) -> Callable[..., np.ndarray]:
        netlist = self._system.circuit.export(outputs, open_bits(unknowns))
        low, high = bounds_of(unknowns)
        return lambda *values: netlist.run(bits(np.hstack(values), low, high))

    @cached_property
    def _at_state(self) -> Callable[..., np.ndarray]:
        """Whether the episode is over, each claim, and the masks."""
        system = self._system
        claims = map(system.holds, self._claims)
        outputs = [system.state.terminal, *claims, *system.masks.ravel().tolist()]
        return self._compiled(outputs, system.variables)

    @cached_property
    def _at_start(self) -> Callable[..., np.ndarray]:
        return self._compiled(list(map(self._system.first, self._claims)), self._system.variables)

    @cached_property
    def _on_step(self) -> Callable[..., np.ndarray]:
        """Each claim's `kept`, and the bits of the next memory."""
        system = self._system
        kept = [TRUE if c.kept is None or c is system.bounded else c.kept for c in self._claims]
        outputs = kept + [bit for word in system.updates()[1] for bit in word.bits]
        unknowns = [*system.variables, *system.actions.words(), *system.next_state.fields]
        return self._compiled(outputs, unknowns)

    def _read(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        read, count = self._at_state(values), len(self._claims)
        masks = read[:, 1 + count :].reshape(len(values), *self._system.masks.shape)
        return read[:, 0], read[:, 1 : 1 + count], masks

    def _move(
        self, values: np.ndarray, actions: np.ndarray, states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The variables after steps to `states`, and whether each step keeps each claim."""
        read, (low, high) = self._on_step(values, actions, states), self._game.field_bounds
        kept, columns, at = read[:, : len(self._claims)], [states], len(self._claims)
        for word in self._system.updates()[1]:
            columns.append(read[:, at : at + len(word.bits)] @ np.array([word.weights], np.int64).T)
            at += len(word.bits)
        inside = ((states >= low) & (states <= high)).all(axis=1)
        # Outside the bounds, a circuit means nothing.
        kept[~inside] = True
        kept[:, self._claims.index(self._system.bounded)] = inside
        return np.hstack(columns), kept

    @cached_property
    def _starts(self) -> np.ndarray:
        """Start states that the game has listed or drawn."""
        system, game = self._system, self._game
        rows = system.rules.listed_starts
        if system.state.described_start is not None:
            keys = jax.random.split(jax.random.key(0), _DRAWS)
            draw = tuned(FOR_PLAYING)(jax.vmap(lambda key: flatten(game.sample_start(key))))
            with compiling(), users_code("Drawing start states"):
                drawn = draw(keys)
            rows = np.unique(np.vstack([rows, drawn]), axis=0)
        return system.with_memory(rows)

    def play(self) -> None:
        """Walkers tend to repeat their actions, and are drawn towards seldom seen values."""
        agents, fields, rng = len(self._game.agents), self._system.fields, self._rng
        ended, _, masks = self._read(self._starts)
        count, holds = len(self._starts), self._at_start(self._starts)
        self._note(self._starts, np.zeros((count, agents), int), np.full(count, -1), holds)
        fresh = np.flatnonzero(~ended & self._sound(holds))
        if not len(fresh) or any(map(refutes, self.broken)):
            return
        starts = (np.arange(count), self._starts, masks, np.zeros((count, agents), int))
        visits = np.ones((self._starts.shape[1], _BUCKETS))
        columns = np.arange(len(visits))
        chosen = rng.choice(fresh, _WALKERS)
        number, values, masks, actions = (part[chosen] for part in starts)
        for _ in range(min(max(2 * self._game.max_steps, 200), 2000)):
            self._system.tick()
            actions = draw_persistent(masks, actions, rng)
            states = self._sampler.step(values[:, :fields].astype(np.int32), actions, rng).states
            values, kept = self._move(values, actions, states)
            ended, holds, masks = self._read(values)
            holds = np.where(kept.all(axis=1, keepdims=True), holds, kept)
            self._note(values, actions, number, holds)
            if any(map(refutes, self.broken)):
                return
            number, count = count + np.arange(_WALKERS), count + _WALKERS
            np.add.at(visits, (columns, values % _BUCKETS), 1)
            rarity = (1 / visits[columns, values % _BUCKETS]).sum(axis=1)
            source = regrouped(rarity, ~ended & self._sound(holds), _MOVED, rng)
            chosen = rng.choice(fresh, _WALKERS)
            number, values, masks, actions = (
                np.concatenate([own, start[chosen]])[source]
                for own, start in zip((number, values, masks, actions), starts, strict=True)
            )

    def _sound(self, holds: np.ndarray) -> np.ndarray:
        return np.asarray(holds[:, list(map(refutes, self._claims))].all(axis=1))

    def _note(
        self, values: np.ndarray, actions: np.ndarray, parents: np.ndarray, holds: np.ndarray
    ) -> None:
        self._values.append(values)
        self._actions.append(actions)
        self._parents.append(parents)
        for k in np.flatnonzero(~holds.all(axis=0)):
            if (claim := self._claims[k]) not in self.broken:
                last = sum(map(len, self._values)) - len(values) + int(holds[:, k].argmin())
                self.broken[claim] = Trace(claim, *self.path_to(last))

    @property
    def seen(self) -> np.ndarray:
        """[states, variables], in the order of play."""
        return np.concatenate(self._values)

    def path_to(self, last: int) -> tuple[np.ndarray, np.ndarray]:
        """The variables and the actions of the run that led to a state of `seen`."""
        parents, path = np.concatenate(self._parents), [last]
        while parents[path[-1]] >= 0:
            path.append(parents[path[-1]])
        return self.seen[path[::-1]], np.concatenate(self._actions)[path[::-1]][1:]

    def replay(self, states: np.ndarray, actions: np.ndarray, known: int = 0) -> None:
        """Follow a solver's run as far as the game confirms it, and note the claims that it breaks.

        The first `known` states are from `path_to`.
        """
        system = self._system
        values = system.with_memory(states[:1])
        if not known and not (self._starts == values).all(axis=1).any():
            return
        kept = self._at_start(values)
        for time in range(len(states)):
            ended, holds, masks = self._read(values[-1:])
            holds = holds if kept.all() else kept
            for k in np.flatnonzero(~holds[0]):
                self.broken.setdefault(
                    self._claims[k], Trace(self._claims[k], values, actions[:time])
                )
            if time == len(actions) or ended[0] or not self._sound(holds)[0]:
                return
            taken = actions[time]
            if not masks[0, np.arange(len(taken)), taken].all():
                return
            if time + 1 >= known and not self._can_step(states[time], taken, states[time + 1]):
                return
            after, kept = self._move(values[-1:], taken[None], states[time + 1][None])
            values = np.vstack([values, after])

    def _can_step(self, state: np.ndarray, actions: np.ndarray, after: np.ndarray) -> bool:
        if self._game.chance_count() <= MAX_LISTED:
            results, weights = self._every_outcome(state.astype(np.int32), actions.astype(np.int32))
            return bool(((np.asarray(results) == after).all(axis=1) & (weights > 0)).any())
        states, taken = (np.tile(part.astype(np.int32), (_WALKERS, 1)) for part in (state, actions))
        return any(
            (self._sampler.step(states, taken, self._rng).states == after).all(axis=1).any()
            for _ in range(_DRAWS // _WALKERS)
        )

    @cached_property
    def _every_outcome(self) -> Callable[..., Any]:
        game = self._game

        def outcomes(vector: Any, actions: Any) -> tuple[Any, Any]:
            state = game.unflatten(vector)
            results = jax.vmap(lambda chance: flatten(game.step(state, actions, chance)[0]))
            return results(game.chances()), game.chance_weights(state, actions)

        return tuned(FOR_PLAYING)(outcomes)


def refutes(claim: Claim) -> bool:
    """Whether a run that breaks the claim shows that the shield is wrong."""
    return claim.exact and claim.role is not Role.LEMMA
