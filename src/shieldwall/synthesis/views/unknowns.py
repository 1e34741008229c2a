"""One step of a game from any state, with its unknowns numbered, for solving and simulating."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.game.circuit import words
from shieldwall.game.circuit.game import GameCircuit, Step
from shieldwall.game.circuit.gates import FALSE, TRUE, Circuit
from shieldwall.game.circuit.words import Word
from shieldwall.game.game import Game

# The most conflicts for one question to the solver.
CONFLICTS = 400_000
# With more joint actions than this, a view takes only the agents that matter most to it.
_FEW_ACTIONS = 128


class Unknowns:
    """The *variables* are the state's fields, then the actions, then single bits such as chance's.

    A *row* gives a value to each of some variables.
    """

    def __init__(self, game: Game[Any]) -> None:
        self.game, self.rules = game, GameCircuit(game)
        self.circuit = self.rules.circuit
        self.state, self._actions = self.rules.state(), self.rules.actions()
        self.fields = len(self.state.fields)
        self.words = [*self.state.fields, *self._actions.words()]
        self._owner = {b: v for v, word in enumerate(self.words) for b in word.bits if b > TRUE}
        self._shapes: dict[tuple[int, ...], int] = {}

    @cached_property
    def step(self) -> Step:
        return self.rules.step(self.state, self._actions)

    @cached_property
    def available(self) -> np.ndarray:
        """Literals `[agents, actions]`, for states in which the episode goes on."""
        state = self.state
        if state.terminal <= TRUE:
            return state.available
        return self.circuit.substitute(state.available, {state.terminal: FALSE})

    @cached_property
    def legal(self) -> list[int]:
        """For each agent, whether its action is available."""
        rows = zip(self.available.tolist(), self.game.action_counts, strict=True)
        chosen = self.rules.chosen(self.available, self._actions)
        free = [set(row[:count]) == {TRUE} for row, count in rows]
        return [TRUE if always else literal for always, literal in zip(free, chosen, strict=True)]

    def read_by(self, literals: Iterable[int]) -> set[int]:
        """The variables that these literals are wired to."""
        found = set()
        for bit in self.circuit.support(list(literals)):
            if bit not in self._owner:
                self._owner[bit] = len(self.words)
                self.words.append(words.flag(bit))
            found.add(self._owner[bit])
        return found

    def agents_among(self, variables: Iterable[int]) -> list[int]:
        agents = range(len(self.game.agents))
        return sorted(v - self.fields for v in variables if v - self.fields in agents)

    def ranges(self, variables: Iterable[int]) -> list[int]:
        """What keeps the single bits among `variables` to values that mean something."""
        first = self.fields + len(self.game.agents)
        nodes = (self.words[v].bits[0] >> 1 for v in variables if v >= first)
        return sorted({self.circuit.domains.get(node, TRUE) for node in nodes} - {TRUE})

    def bounds(self, variables: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        own = [self.words[v] for v in variables]
        return np.array([a.low for a in own], np.int64), np.array([a.high for a in own], np.int64)

    def simulator(
        self, outputs: Sequence[Word], variables: Sequence[int]
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows of `variables` to the values `[rows, outputs]`."""
        places = [
            (bit, column, shift)
            for column, variable in enumerate(variables)
            for shift, bit in enumerate(self.words[variable].bits)
            if bit > TRUE
        ]
        netlist = self.circuit.export(bits_of(outputs), [bit for bit, _, _ in places])
        weights = [(k, weight) for k, word in enumerate(outputs) for weight in word.weights]

        def run(rows: np.ndarray) -> np.ndarray:
            columns = np.ascontiguousarray(rows.T)
            bits = np.empty((len(places), len(rows)), bool)
            for line, (_, column, shift) in zip(bits, places, strict=True):
                line[:] = columns[column] & 1 << shift
            values = np.zeros((len(outputs), len(rows)), np.int64)
            for line, (k, weight) in zip(netlist.run(bits.T).T, weights, strict=True):
                values[k] += line * np.int64(weight)
            return values.T

        return run

    def movers(self, later: Sequence[Word]) -> list[int]:
        """The agents whose actions decide these numbers. A view needs one, even if none does."""
        variables = sorted(self.read_by(bits_of(later)))
        agents = self.agents_among(variables)
        if math.prod(self.game.action_counts[agent] for agent in agents) <= _FEW_ACTIONS:
            return agents or [0]
        low, high = self.bounds(variables)
        rows = np.random.default_rng(0).integers(low, high + 1, (4096, len(variables)))
        sway = self.influence(later, variables, rows, [self.fields + agent for agent in agents])
        return [a for a, own in zip(agents, sway, strict=True) if 4 * own > sway.max()] or [0]

    def influence(
        self, outputs: Sequence[Word], variables: list[int], rows: np.ndarray, of: Sequence[int]
    ) -> np.ndarray:
        """For each variable in `of`, the share of `rows` in which redrawing it matters."""
        run, rng, shares = self.simulator(outputs, variables), np.random.default_rng(0), []
        usual = run(rows)
        for variable in of:
            word, changed = self.words[variable], rows.copy()
            changed[:, variables.index(variable)] = rng.integers(word.low, word.high + 1, len(rows))
            shares.append((run(changed) != usual).any(axis=1).mean())
        return np.array(shares)

    def shape(self, outputs: Sequence[Word], variables: Sequence[int]) -> tuple[Any, ...]:
        """Equal for two lists of words only if they are the same function of their variables."""
        inputs = [bit for v in variables for bit in self.words[v].bits if bit > TRUE]
        known = self._shapes
        name = {bit >> 1: -2 * place - 2 for place, bit in enumerate(inputs)} | {0: FALSE}
        for node in self.circuit.cone(bits_of(outputs), name):
            gate = self.circuit.gates[node]
            assert gate is not None
            test, then, otherwise = (name[literal >> 1] ^ literal & 1 for literal in gate)
            # "And" and "xor" do not care which operand came first.
            if otherwise == FALSE:
                form = (0, *sorted((test, then)))
            elif then ^ otherwise == 1:
                form = (1, *sorted((test, otherwise)))
            else:
                form = (2, test, then, otherwise)
            name[node] = known.setdefault(form, 2 * len(known) + 2)
        named = tuple((tuple(name[b >> 1] ^ b & 1 for b in a.bits), *a[1:]) for a in outputs)
        return named, tuple(self.words[v][1:] for v in variables)


def bits_of(numbers: Iterable[Word]) -> list[int]:
    return [bit for word in numbers for bit in word.bits]


def matches(c: Circuit, numbers: Sequence[Word], values: Iterable[int]) -> int:
    pairs = zip(numbers, map(words.constant, values), strict=True)
    return c.all(words.equal(c, word, value) for word, value in pairs)
