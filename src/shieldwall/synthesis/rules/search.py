"""Searching for a rule: bans are chosen against the violations that play and the prover show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from shieldwall.game.circuit.gates import TRUE
from shieldwall.game.circuit.sat import impossible
from shieldwall.logic.monitor import Monitor
from shieldwall.prove.rules import Features
from shieldwall.prove.system import Trace
from shieldwall.runtime.rule import COMPARE, Rule
from shieldwall.synthesis.rules.bans import Ban, Blame, allowed, choose_bans, legal_in
from shieldwall.synthesis.rules.play import Fallback, Play, Sample, resting

# All work is bounded by counts, so that the result does not depend on the machine.
_STEPS, _SAMPLES, _LOOK_AHEAD, _FALLBACKS, _DRAWS = 64, 8, 8, 8, 32
# With this share of the legal actions allowed, no other kind of rule is tried.
_ENOUGH = 0.85
# A rule for each agent, or one with no fallback, is the last resort for a team larger than this.
_SMALL_TEAM = 8


class Kind(NamedTuple):
    fallback: Fallback | None
    shared: bool


@dataclass(eq=False)
class Search:
    """One kind of rule, with all that has been learnt about it.

    Attributes:
        columns: Those of a row that bans may test.
        needed: Rows besides those of play in which some action must be left.
    """

    play: Play
    kind: Kind
    columns: list[int]
    sample: Sample
    bans: list[Ban] = field(default_factory=list)
    blame: Blame | None = None
    needed: list[np.ndarray] = field(default_factory=list)

    def choose(self, more: Blame | None = None) -> bool:
        """Whether there are bans against all violations so far, and these."""
        if more is not None:
            self.blame = self.blame.joined(more) if self.blame else more
        if self.blame is None:
            return True
        rows = np.concatenate([self.sample.rows, *self.needed])
        bans = choose_bans(self.blame, rows, self.columns, self.play.actions, self.bans)
        self.bans = self.bans if bans is None else bans
        return bans is not None

    def settle(self) -> bool:
        """Play and choose in turn, until play shows no violation. False if that fails."""
        play, fallback = self.play, self.kind.fallback
        for _ in range(_SAMPLES):
            if (bad := self.sample.bad) is None:
                return False
            if not len(bad.states):
                break
            if not self.choose(play.blame(bad, fallback)):
                return False
            self.sample = play.sample(self.bans, fallback, _STEPS)
        return self.sample.bad is not None

    def learn(self, fault: Trace) -> bool:
        """Rule out what the prover found, if any bans can."""
        play, fallback, fields = self.play, self.kind.fallback, self.sample.states.shape[1]
        states = fault.values[:, :fields].astype(np.int32)
        if isinstance(fault.claim.subject, int):
            self.needed.append(play.rows(states[-1:])[0])
            return self.blame is not None and self.choose()
        if not len(fault.actions):
            return False
        first = max(len(fault.actions) - (fallback.steps if fallback else 1), 0)
        times = np.repeat(np.arange(first, len(fault.actions)), _DRAWS)
        memory = play.memory(states[times], fault.values[times, fields:])
        moves = play.moves(states[times], memory, fault.actions[times], play.seeds(len(times)))
        if fault.chance is not None:
            given = jax.tree.map(lambda a, b: np.full_like(a, b), moves.chance, fault.chance)
            moves = moves._replace(chance=given)
        rows, bad = play.rows(moves.states), play.bad(moves, fallback)
        legal = legal_in(rows, play.actions)
        if fallback:
            bad &= ~play.bad(moves._replace(actions=resting(legal, fallback)), fallback)
        if bad.any():
            return self.choose(play.blame(moves.at(np.flatnonzero(bad)[-1:]), fallback))
        # It takes rare luck or a longer look, so any choice on the way may be the one to ban.
        rows = play.rows(states[:-1])
        legal = legal_in(rows, play.actions)
        free = fault.actions != resting(legal, fallback) if fallback else legal.sum(axis=2) > 1
        blame = Blame(rows[free], fault.actions[free], np.zeros(free.sum(), int))
        return bool(free.any()) and self.choose(blame)

    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """How often in play each action is allowed, and how often it is legal."""
        rows, actions = self.sample.rows, self.play.actions
        return allowed(self.bans, rows, actions).sum(axis=0), legal_in(rows, actions).sum(axis=0)

    @property
    def share(self) -> float:
        left, legal = self._counts()
        return float(left.sum() / max(legal.sum(), 1))

    @property
    def lost(self) -> int | None:
        """An action that the team gives up, only because agents cannot see who else acts."""
        left, legal = self._counts()
        rare = np.flatnonzero(left < 0.01 * legal).tolist()
        return next(filter(self._contested, rare), None)

    def _contested(self, action: int) -> bool:
        """Whether the action could be kept if only what one agent does alone had to be banned."""
        assert self.blame is not None
        blame, actions = self.blame, self.play.actions
        alone = (np.bincount(blame.numbers)[blame.numbers] == 1) & (blame.actions == action)
        own = Blame(*(part[alone] for part in blame))
        rows = self.sample.rows
        if (bans := choose_bans(own, rows, self.columns, actions, ())) is None:
            return False
        return bool(
            allowed(bans, rows, actions)[legal_in(rows, actions)[:, action], action].mean() > 0.1
        )


def searches(play: Play) -> list[Search]:
    """The kinds of rule that hold up in play, the best first."""
    found: list[Search] = []
    for kind in _kinds(play, found):
        sample = play.sample([], kind.fallback, _STEPS)
        some = sample.states[:: -(-len(sample.states) // play.batch)]
        times = play.rng.integers(play.game.max_steps + 1, size=len(some))
        steady = (play.rows(some) == play.rows(some, times)).all(axis=(0, 1))
        steady &= np.isfinite(sample.rows).all(axis=0)
        steady[-1] = not kind.shared
        search = Search(play, kind, np.flatnonzero(steady).tolist(), sample)
        if search.settle():
            found.append(search)
            if search.share >= _ENOUGH and search.lost is None:
                break
    # An earlier kind is simpler, so a later one has to be clearly better.
    order = {s: (s.lost is not None, 0.02 * k - s.share) for k, s in enumerate(found)}
    return sorted(found, key=order.__getitem__)


def _kinds(play: Play, found: Sequence[Search]) -> Iterator[Kind]:
    actions, small = range(min(play.actions, _FALLBACKS)), len(play.game.agents) <= _SMALL_TEAM
    yield from (Kind(Fallback(action, 1), True) for action in actions)
    if not found:
        yield from (Kind(Fallback(action, _LOOK_AHEAD), True) for action in actions)
    if small or not found:
        fallbacks = [search.kind.fallback for search in found if search.kind.fallback]
        yield from (Kind(fallback, False) for fallback in fallbacks[:2])
        yield from (Kind(None, shared) for shared in (True, False))


def rule_of(bans: Sequence[Ban], features: Features) -> Rule:
    c, game, inputs = features.circuit, features.game, dict[tuple[int, int, float], int]()
    index = features.width + max(game.action_counts)

    def beyond(place: int, value: float, strictly: bool) -> int:
        """Whether the feature is at least the value, or `strictly` above it, up to rounding."""
        domain = features.domain(place)
        if domain.whole:
            threshold = value + strictly
        else:
            edges = np.array([-np.inf, *domain.gaps, np.inf])
            threshold = edges[np.searchsorted(domain.gaps, value, side="right") + strictly]
        if not domain.spans.min() < threshold <= domain.spans.max():
            return int(threshold <= domain.spans.min())
        return inputs.setdefault((place, COMPARE, float(threshold)), c.input())

    outputs = (np.arange(index - features.width) < np.c_[list(game.action_counts)]).astype(int)
    for ban in bans:
        agents, tests = np.arange(len(game.agents)), [TRUE]
        for place, low, high in ban.ranges:
            if place == index:
                agents = agents[agents == low]
                continue
            tests += [beyond(place, low, False)] if low > -math.inf else []
            tests += [beyond(place, high, True) ^ 1] if high < math.inf else []
        for agent in agents:
            outputs[agent, ban.action] = c.both(int(outputs[agent, ban.action]), c.all(tests) ^ 1)
    return features.rule({literal: test for test, literal in inputs.items()}, outputs)


def legality(search: Search, features: Features) -> list[Ban]:
    """Bans of just the illegal actions, where one feature shows them. Then none need be told."""
    rows, actions, state = search.sample.rows, search.play.actions, features.state
    places, found = [k for k in search.columns if k < features.width], []
    for action, legal in enumerate(legal_in(rows, actions).T):
        if legal.all() or not legal.any():
            continue
        fine, barred = rows[legal][:, places], rows[~legal][:, places]
        above, below = barred.min(0) > fine.max(0), barred.max(0) < fine.min(0)
        for k in np.flatnonzero(above | below)[:1]:
            low, high = float(barred[:, k].min()), float(barred[:, k].max())
            ends = (low, math.inf) if above[k] else (-math.inf, high)
            rule = rule_of([ban := Ban(action, ((places[k], *ends),))], features)
            needless = (
                features.circuit.both(int(offered), features.masks(rule, agent)[action] ^ 1)
                for agent, offered in enumerate(state.available[:, action])
                if action < features.game.action_counts[agent]
            )
            if all(impossible(features.circuit, literal) for literal in needless):
                found.append(ban)
    return found


def is_start(fault: Trace) -> bool:
    return not len(fault.actions) and isinstance(fault.claim.subject, Monitor)
