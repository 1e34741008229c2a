"""Sampled play, which shows what bans would cost and finds most violations far sooner than SAT."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import users_code
from shieldwall.game.game import Game, flatten
from shieldwall.game.sampling import draw_actions, draw_persistent, in_batches
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.synthesis.rules.bans import Ban, Blame, allowed, legal_in
from shieldwall.timing import compiling

# The rows that a sample keeps, and the batches of bad moves.
_ROWS, _BLAMED = 65_536, 12


class Fallback(NamedTuple):
    """An action that is never banned. A step is bad if all taking it next are too late."""

    action: int
    steps: int  # how far to look ahead


class Moves(NamedTuple):
    """Steps that may be taken. Every array has them along its first axis."""

    states: np.ndarray
    memory: np.ndarray  # the monitors' states, having read `states`
    actions: np.ndarray
    chance: Any
    seeds: np.ndarray  # for the chance of later steps

    def at(self, index: Any) -> "Moves":
        return Moves(*jax.tree.map(lambda leaf: leaf[index], self))


class Sample(NamedTuple):
    """Some rows of play, with their states; and its bad moves, or None if the fallback was one."""

    rows: np.ndarray
    states: np.ndarray
    bad: Moves | None


class Play:
    """A game's rules, compiled for a batch of states, with monitors of what must hold."""

    def __init__(self, game: Game[Any], monitors: Sequence[Monitor]) -> None:
        self.game, self.monitors, self.actions = game, monitors, max(game.action_counts)
        self.batch = int(np.clip(8192 // len(game.agents), 64, 1024))
        self.rng = np.random.default_rng(0)
        self._names = list(dict.fromkeys(name for each in monitors for name in each.labels))
        self._places = [list(map(self._names.index, each.labels)) for each in monitors]
        self._starts, self._chances = self._batched(self._start), self._batched(self._chance)
        self._steps, self._looks = self._batched(self._step), self._batched(self._look)
        self._reads = self._batched(lambda vector: self._facts(game.unflatten(vector)))

    def _batched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled: list[Any] = []

        def run(*given: Any) -> Any:
            if not compiled:
                with compiling(), users_code("Tracing the game's rules"):
                    compiled.append(jax.jit(jax.vmap(function)).lower(*given).compile())
            return compiled[0](*given)

        return partial(in_batches, run, self.batch)

    def _facts(self, state: Any) -> tuple[Any, ...]:
        game = self.game
        truth = game.valuation(state, self._names)
        return flatten(state), truth, game.terminal(state), game.available(state)

    def _start(self, seed: Any) -> tuple[Any, ...]:
        return self._facts(self.game.sample_start(jax.random.key(seed)))

    def _chance(self, seed: Any, vector: Any, actions: Any) -> Any:
        return self.game.sample_chance(jax.random.key(seed), self.game.unflatten(vector), actions)

    def _step(self, vector: Any, actions: Any, chance: Any) -> tuple[Any, ...]:
        return self._facts(self.game.step(self.game.unflatten(vector), actions, chance)[0])

    def _look(self, vector: Any, time: Any) -> Any:
        game, state = self.game, self.game.unflatten(vector)
        parts = game.observe(state, time), game.available(state), np.c_[: len(game.agents)]
        return jnp.concatenate([jnp.asarray(part, jnp.float32) for part in parts], axis=1)

    def seeds(self, count: int) -> np.ndarray:
        return self.rng.integers(2**32, size=count, dtype=np.uint32)

    def rows(self, states: np.ndarray, time: Any = 0) -> np.ndarray:
        """float32 [states, agents, columns], as `Blame` has them."""
        return self._looks(states, np.full(len(states), time, np.int32))

    def _watch(self, memory: np.ndarray, truth: np.ndarray) -> np.ndarray:
        after = np.empty_like(memory)
        for i, (monitor, places) in enumerate(zip(self.monitors, self._places, strict=True)):
            after[:, i] = monitor.table(truth[:, places])[memory[:, i], np.arange(len(memory))]
        return np.where(memory == REJECT, REJECT, after)

    def memory(self, states: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Having read `states`. `before` has a column for each monitor with several states."""
        memory = np.zeros((len(states), len(self.monitors)), np.int32)
        memory[:, [monitor.states > 1 for monitor in self.monitors]] = before
        return self._watch(memory, self._reads(states)[1])

    def _advance(self, moves: Moves) -> tuple[np.ndarray, ...]:
        """The states, the memory, and whether each has ended or gone wrong; the legal actions."""
        states, truth, ended, legal = self._steps(moves.states, moves.actions, moves.chance)
        memory, (low, high) = self._watch(moves.memory, truth), self.game.field_bounds
        wrong = (memory == REJECT).any(axis=1) | ((states < low) | (states > high)).any(axis=1)
        return states, memory, ended, wrong, legal

    def moves(self, states: np.ndarray, memory: np.ndarray, actions: Any, seeds: Any) -> Moves:
        actions = actions.astype(np.int32)
        return Moves(states, memory, actions, self._chances(seeds, states, actions), seeds + 1)

    def bad(self, moves: Moves, fallback: Fallback | None) -> np.ndarray:
        """Which of them lead to a violation, at once or in spite of the fallback."""
        states, memory, ended, bad, legal = self._advance(moves)
        for _ in range(fallback.steps - 1 if fallback else 0):
            moves = self.moves(states, memory, resting(legal, fallback), moves.seeds)
            states, memory, ends, wrong, legal = self._advance(moves)
            bad, ended = bad | wrong & ~ended, ended | ends
        return bad

    def sample(self, bans: Sequence[Ban], fallback: Fallback | None, steps: int) -> Sample:
        """Random play under the bans. In place of a bad move, the team falls back or restarts."""
        count, agents = self.batch, len(self.game.agents)
        first, truth, ended, _ = self._starts(self.seeds(count))
        fresh = self._watch(np.zeros((count, len(self.monitors)), np.int32), truth)
        live = np.flatnonzero(~ended & (fresh != REJECT).all(axis=1))
        if not len(live):
            none = self.moves(first, fresh, np.zeros((count, agents)), self.seeds(count))
            return Sample(self.rows(first)[:, 0], first, none.at(live))
        states, memory = first[np.resize(live, count)], fresh[np.resize(live, count)]
        actions, kept, found = np.zeros((count, agents), np.int32), [], []
        for _ in range(steps):
            rows = self.rows(states)
            legal, masks = legal_in(rows, self.actions), allowed(bans, rows, self.actions)
            shown = self.rng.integers(count * agents, size=_ROWS // steps)
            kept.append((rows.reshape(count * agents, -1)[shown], states[shown // agents]))
            masks |= legal & ~masks.any(axis=2, keepdims=True)
            actions = draw_persistent(masks, actions, self.rng)
            moves = self.moves(states, memory, actions, self.seeds(count))
            found.append(moves.at(bad := self.bad(moves, fallback)))
            # In a large team most moves are bad, so not all fall back unless they must.
            for share in (0.7, 1.0) if fallback else ():
                if bad.any():
                    stopped = bad[:, None] & (self.rng.random(actions.shape) < share)
                    actions = np.where(stopped, resting(legal, fallback), actions)
                    moves = moves._replace(actions=actions.astype(np.int32))
                    bad = self.bad(moves, fallback)
            if fallback and bad.any():
                return Sample(*kept[0], None)
            states, memory, ended, wrong, _ = self._advance(moves)
            # Proofs know no time limit, so most episodes go on beyond it.
            again = ended | wrong | (self.rng.random(count) < 0.5 / max(self.game.max_steps, steps))
            drawn = self.rng.choice(live, again.sum())
            states[again], memory[again] = first[drawn], fresh[drawn]
        every = Moves(*jax.tree.map(lambda *leaves: np.concatenate(leaves), *found))
        some = every.at(self.rng.permutation(len(every.states))[: _BLAMED * count])
        rows, states = map(np.concatenate, zip(*kept, strict=True))
        return Sample(rows, states, some)

    def blame(self, moves: Moves, fallback: Fallback | None) -> Blame:
        """The choices that make each of some bad moves bad; none, if no agent can help it."""
        rows = self.rows(moves.states)
        legal = legal_in(rows, self.actions)
        if fallback is None:
            guilty = self._pivotal(moves, legal)
        else:
            idle = resting(legal, fallback)
            guilty = self._fewest(moves, idle, fallback) != idle
        return Blame(rows[guilty], moves.actions[guilty], np.nonzero(guilty)[0])

    def look_alike(
        self, bans: Sequence[Ban], action: int, fallback: Fallback | None
    ) -> tuple[tuple[int, int], tuple[np.ndarray, np.ndarray], dict[int, int]] | None:
        """Two states of play that look the same to an agent, where the action is bad and is not.

        Gives the agent in each, the states, and the choices that go wrong together in the first.
        """
        sample = self.sample([ban for ban in bans if ban.action != action], fallback, 64)
        if fallback is None or sample.bad is None or not len(sample.bad.states):
            return None
        bad, known = sample.bad, {row[:-1].tobytes(): k for k, row in enumerate(sample.rows)}
        rows = self.rows(bad.states)
        idle = resting(legal_in(rows, self.actions), fallback)
        actions = self._fewest(bad, idle, fallback)
        shared = (actions != idle).sum(axis=1, keepdims=True) > 1
        for move, agent in np.argwhere((actions == action) & (actions != idle) & shared):
            if (k := known.get(rows[move, agent, :-1].tobytes())) is None:
                continue
            states, twin = np.tile(sample.states[k], (self.batch, 1)), int(sample.rows[k, -1])
            tried = draw_actions(allowed(bans, self.rows(states), self.actions), self.rng)
            tried[:, twin] = action
            memory = np.tile(bad.memory[move], (self.batch, 1))
            if not self.bad(
                self.moves(states, memory, tried, self.seeds(self.batch)), fallback
            ).any():
                guilty = np.flatnonzero(actions[move] != idle[move]).tolist()
                choices = {i: int(actions[move, i]) for i in guilty}
                return (int(agent), twin), (bad.states[move], states[0]), choices
        return None

    def _fewest(self, moves: Moves, idle: np.ndarray, fallback: Fallback) -> np.ndarray:
        """The actions, with all agents falling back who can without making the move good."""
        actions, (count, agents) = moves.actions.copy(), moves.actions.shape
        order = self.rng.permuted(np.tile(np.arange(agents), (count, 1)), axis=1)
        done, size = np.zeros(count, int), np.full(count, max(agents // 4, 1))
        while len(busy := np.flatnonzero(done < agents)):
            place, width = order[busy] - done[busy, None], size[busy]
            tried = np.where((place >= 0) & (place < width[:, None]), idle[busy], actions[busy])
            still = self.bad(moves.at(busy)._replace(actions=tried), fallback)
            actions[busy[still]] = tried[still]
            done[busy] += np.where(still, width, width == 1)
            size[busy] = np.where(still, 2 * width, np.maximum(width // 2, 1))
        return actions

    def _pivotal(self, moves: Moves, legal: np.ndarray) -> np.ndarray:
        """bool [moves, agents]: who alone could have made the move good. Failing that, all."""
        guilty: np.ndarray = np.zeros(moves.actions.shape, bool)
        for agent in range(guilty.shape[1]):
            untried = legal[:, agent] & (np.arange(self.actions) != moves.actions[:, agent, None])
            while len(busy := np.flatnonzero(untried.any(axis=1) & ~guilty[:, agent])):
                tried = moves.at(busy)
                tried.actions[:, agent] = draw_actions(untried[busy], self.rng)
                untried[busy, tried.actions[:, agent]] = False
                guilty[busy, agent] = ~self.bad(tried, None)
        return guilty | ~guilty.any(axis=1, keepdims=True) & (legal.sum(axis=2) > 1)


def resting(legal: np.ndarray, fallback: Any) -> np.ndarray:
    """The fallback, or where that is not legal, the first action that is."""
    first = legal.argmax(axis=-1)
    return np.where(legal[..., fallback.action], fallback.action, first).astype(np.int32)
