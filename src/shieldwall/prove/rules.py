"""A rule over observations as the masks of a system."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.circuit import words
from shieldwall.game.circuit.game import GameCircuit
from shieldwall.game.circuit.gates import TRUE
from shieldwall.game.circuit.sat import impossible
from shieldwall.game.circuit.symbolic import Case
from shieldwall.game.circuit.terms import UntranslatableError
from shieldwall.game.circuit.words import Word
from shieldwall.game.game import Game
from shieldwall.logic.monitor import Monitor
from shieldwall.prove.formulas import keep
from shieldwall.prove.questions import scopes
from shieldwall.prove.system import System
from shieldwall.runtime.netlist import Netlist
from shieldwall.runtime.rule import COMPARE, Rule
from shieldwall.runtime.rule_text import Names, describe

# A feature with more separate values than this is held only to the least and the greatest.
_MAX_SPANS = 256
_TOLERANCE = 2.0**-20


class UnreadableError(InputError):
    """No rule can be proved that reads the feature at `place` in this way."""

    def __init__(self, place: int, name: str, why: str) -> None:
        super().__init__(f"The masks read the feature {name}, which {why}")
        self.place = place


class Domain(NamedTuple):
    """What a feature can be for any agent: rising, separate closed intervals [spans, 2]."""

    spans: np.ndarray
    whole: bool

    @property
    def gaps(self) -> np.ndarray:
        """A number between each span and the next."""
        low, high = self.spans[1:, 0], self.spans[:-1, 1]
        middle = (low / 2 + high / 2).astype(np.float32)
        return np.where(middle > high, middle, low)

    @property
    def accepted(self) -> np.ndarray:
        """The spans for a running shield, whose numbers may have been rounded in another way."""
        if self.whole:
            return self.spans
        slack = np.maximum(np.abs(self.spans), 1) * np.array([-_TOLERANCE, _TOLERANCE], np.float32)
        ends = np.array([-np.inf, *self.gaps, np.inf], np.float32)
        spans = np.clip(self.spans + slack, ends[:-1, None], ends[1:, None])
        return spans if len(spans) <= _MAX_SPANS else np.array([[spans.min(), spans.max()]])


def names_of(game: Game[Any]) -> Names:
    return Names(game.agents, getattr(game, "feature_names", ()), game.action_names)


def described(game: Game[Any], rule: Rule, needs_legal: bool) -> dict[str, Any]:
    """The keys of a claim that describe a rule."""
    return {
        "layout": "rules",
        "sees": "own",
        "observation_size": rule.width,
        "needs_legal": needs_legal,
        "rule": describe(rule, names_of(game), game.action_counts),
        "best_return": None,
    }


class Features:
    """What agents observe in the state of `GameCircuit.any_step`. Each is built on first use."""

    def __init__(self, rules: GameCircuit) -> None:
        self.rules, self.circuit, self.game = rules, rules.circuit, rules.game
        self.state, self.domain = rules.any_step.before, cache(self._domain)
        self._value, self._timeless = cache(self._read), set[int]()

    @cached_property
    def _seen(self) -> Any:
        def observe(state: Any, time: Any) -> Any:
            return jnp.asarray(self.game.observe(state, time), jnp.float32)

        seen = self.state.apply(observe, self.rules.time)
        if len(seen.shape) != 2 or len(seen) != len(self.game.agents):
            raise InputError(
                f"observe gives shape {seen.shape}. It must give a row for each agent."
            )
        return seen

    @property
    def width(self) -> int:
        return int(self._seen.shape[1])

    def _unreadable(self, place: int, why: str) -> UnreadableError:
        return UnreadableError(place, names_of(self.game).feature(place, self.width), why)

    def _read(self, agent: int, place: int) -> Word | list[Case]:
        if place >= self.width:
            return words.flag(int(self.state.available[agent, place - self.width]))
        try:
            (value,) = (element := self._seen[agent, place])._values()
        except UntranslatableError as error:
            raise self._unreadable(place, f"has no circuit. {error}") from None
        cone = self.circuit.cone(element.bits(), self._timeless)
        if not {bit >> 1 for bit in self.rules.time.bits()}.isdisjoint(cone):
            raise self._unreadable(place, "depends on the time. Keep a clock in the state instead.")
        self._timeless.update(cone)
        if value.whole is not None:
            return value.whole
        cases = element.cases()
        if not np.isfinite([case[:2] for case in cases]).all():
            raise self._unreadable(place, "may not be a finite number.")
        return cases

    def _domain(self, place: int) -> Domain:
        values = [self._value(agent, place) for agent in range(len(self.game.agents))]
        if len(whole := [value for value in values if isinstance(value, Word)]) == len(values):
            low, high = min(a.low for a in whole), max(a.high for a in whole)
            # The range of a remainder is often known only loosely.
            if low < 0 and all(impossible(self.circuit, a.sign) for a in whole):
                low = 0
            return Domain(np.array([[low, high]], np.float32), True)
        cases = (self._cases(agent, place) for agent in range(len(values)))
        ends = np.unique(np.array([case[:2] for own in cases for case in own], np.float32), axis=0)
        reach = np.maximum.accumulate(ends[:, 1])
        apart = ends[1:, 0] > reach[:-1]
        return Domain(
            np.column_stack([ends[np.r_[True, apart], 0], reach[np.r_[apart, True]]]), False
        )

    def _cases(self, agent: int, place: int) -> list[Case]:
        value = self._value(agent, place)
        return self._seen[agent, place].cases() if isinstance(value, Word) else value

    def fitted(self, places: Sequence[int]) -> dict[str, np.ndarray]:
        """The arrays of a rule that say which features it reads, and what they can be."""
        domains = list(map(self.domain, places))
        spans = [domain.accepted for domain in domains]
        shape = max(map(len, spans), default=1), 2
        return {
            "features": np.array(places, np.int32),
            "spans": np.array([np.resize(s, shape) for s in spans], np.float32).reshape(-1, *shape),
            "whole": np.array([domain.whole for domain in domains], bool),
        }

    def rule(self, tests: Mapping[int, tuple[int, int, float]], outputs: np.ndarray) -> Rule:
        """`outputs` [agents, actions] read inputs that stand for tests: (place, bit, threshold)."""
        inputs = sorted(self.circuit.support(outputs), key=tests.__getitem__)
        netlist = self.circuit.export(outputs, inputs)
        places, bits, thresholds = ([tests[given][k] for given in inputs] for k in range(3))
        arrays = self.fitted(sorted(set(map(int, places))))
        arrays["columns"] = np.searchsorted(arrays["features"], places).astype(np.int32)
        arrays |= {"bits": np.array(bits, np.int32), "thresholds": np.array(thresholds, np.float32)}
        arrays |= {name: getattr(netlist, name) for name in ("gates", "levels", "outputs")}
        return Rule.from_arrays(arrays, self.width)

    def refitted(self, rule: Rule) -> Rule:
        """The same tests and gates, for the values that occur in this game."""
        arrays = self.fitted(rule.features.tolist())
        return replace(rule, spans=arrays["spans"], whole=arrays["whole"])

    def at_least(self, agent: int, place: int, threshold: float) -> int:
        c, value = self.circuit, self._value(agent, place)
        if isinstance(value, Word):
            return words.less(c, value, words.constant(int(np.ceil(threshold)))) ^ 1
        if any(case.low < threshold <= case.high for case in value):
            raise self._unreadable(place, f"may be rounded to either side of {threshold}.")
        return c.any(case.literal for case in value if case.low >= threshold)

    def _test(self, agent: int, place: int, bit: int, threshold: float) -> int:
        if bit == COMPARE:
            return self.at_least(agent, place, threshold)
        if not isinstance(value := self._value(agent, place), Word):
            raise self._unreadable(place, "is not always a whole number.")
        return value.extended(32)[bit]

    def masks(self, rule: Rule, agent: int) -> list[int]:
        """A literal for each action, legal or not, wherever `covered` holds."""
        own = rule.only([agent])
        parts = own.features[own.columns].tolist(), own.bits.tolist(), own.thresholds.tolist()
        tests = [self._test(agent, *test) for test in zip(*parts, strict=True)]
        netlist = Netlist(len(tests), own.gates, np.array(own.levels, np.int32), own.outputs[0])
        return list(self.circuit.load(netlist, tests).tolist()[: self.game.action_counts[agent]])

    def covered(self, rule: Rule, agent: int) -> int:
        """Whether all that the agent reads is within the rule's spans."""
        c, inside = self.circuit, []
        for column in np.flatnonzero(rule.reads[agent]):
            value, spans = self._value(agent, int(rule.features[column])), rule.spans[column]
            if isinstance(value, Word):
                ends = ((int(np.ceil(low)), int(np.floor(high))) for low, high in spans.tolist())
                inside.append(c.any(words.between(c, value, low, high) for low, high in ends))
                continue
            for low, high, literal in value:
                fits = ((spans[:, 0] <= low) & (high <= spans[:, 1])).any()
                if not fits or (rule.whole[column] and not low == high == int(low)):
                    inside.append(literal ^ 1)
        return c.all(inside)

    def needs_legal(self, rule: Rule) -> bool:
        """False only if it is proved that the rule by itself allows no illegal action."""
        c, state, faults = self.circuit, self.state, []
        for agent, offered in enumerate(state.available.tolist()):
            acting = c.either(state.terminal, int(state.finished[agent])) ^ 1
            for allowed, legal in zip(self.masks(rule, agent), offered, strict=False):
                if legal not in (TRUE, allowed) and legal not in c.conjuncts(allowed):
                    faults.append(c.all([acting, allowed, legal ^ 1]))
        told = bool((rule.features >= self.width).any())
        return told or not all(impossible(c, fault) for fault in faults)


def under_rule(
    rule: Rule, monitors: Sequence[Monitor], needs_legal: bool, known: Features | None = None
) -> Callable[[System], None]:
    """For `prove`: the masks are those of `RuleLayout`, and the monitors never reject."""

    def describe_system(system: System) -> None:
        features = known if known and known.rules is system.rules else Features(system.rules)
        c, state, scope = (
            system.circuit,
            system.state,
            scopes(system.circuit, system.state.fields, 0),
        )
        for agent, name in enumerate(system.game.agents):
            finished, offered = int(state.finished[agent]), state.available[agent].tolist()
            own = features.masks(rule, agent)
            # Cut into rows by the fields that they read, a mask keeps each question local.
            rows = defaultdict[int, list[int]](lambda own=own: [TRUE] * len(own))  # type: ignore[misc]
            for action, allowed in enumerate(own):
                for part in sorted(c.conjuncts(allowed)):
                    row = rows[scope(part)]
                    row[action] = c.both(row[action], part)
            for row in rows.values():
                system.restrict(agent, (c.either(finished, allowed) for allowed in row))
            system.restrict(
                agent, [c.implies(TRUE if needs_legal else finished, a) for a in offered]
            )
            cause = f"{name} sees a value that the rule does not cover"
            acting = c.either(state.terminal, finished) ^ 1
            system.goal(features.covered(rule, agent), cause, given=acting)
        keep(system, monitors)

    return describe_system
