"""A saved shield from views as a system. It is read from the file and the game alone."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.words import Word
from shieldwall.game.game import Game
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.logic.syntax import conjuncts
from shieldwall.prove.cuts import Cut
from shieldwall.prove.digits import Digits, digits_of
from shieldwall.prove.formulas import keep, watch
from shieldwall.prove.induction import Proof, prove, recheck
from shieldwall.prove.system import Claim, Role, System, rewired
from shieldwall.runtime.invariant import Invariant
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.views import LOST, SavedViews, ViewTable

# For each view, what it holds of some true labels in each node of its table.
Truth = Sequence[Mapping[str, np.ndarray]]

# The widest cut whose every value is tried, and how many cases are simulated at once.
_MAX_CUT, _BATCH = 8, 2**17


def prove_views(
    game: Game[Any],
    saved: SavedShield,
    *,
    limits: Limits = DEFAULT_LIMITS,
    hint: Callable[[Any], Any] | None = None,
    truth: Truth = (),
) -> Proof:
    """Prove that the views foresee every step, and keep the formula and the obligations.

    `truth` is not trusted. It suggests how the monitors' memory relates to the nodes.
    """
    return prove(game, partial(_describe, saved, limits, truth), limits=limits, hint=hint)


def recheck_views(
    game: Game[Any], saved: SavedShield, invariant: Invariant, limits: Limits = DEFAULT_LIMITS
) -> Proof:
    return recheck(game, partial(_describe, saved, limits, ()), invariant, limits=limits)


def _describe(saved: SavedShield, limits: Limits, truth: Truth, system: System) -> None:
    """The memory is each view's variant, and then the state of each monitor that has several."""
    shield, claim, names = SavedViews.read(saved), saved.claim, system.game.label_names

    def monitors(text: str) -> list[Monitor]:
        most = limits.max_monitor_states
        return [Monitor.from_formula(part, max_states=most) for part in conjuncts(text, names)]

    with well_formed():
        formula, ending = monitors(claim["formula"]), set(claim["ending"])
        promised = [part for text in claim["obligations"].values() for part in monitors(text)]
    keys = digits_of(system, shield.projection, [int(table.keys.max()) for table in shield.tables])
    parts = zip(shield.names, shield.agents, shield.tables, keys, strict=True)
    views = [_View(system, *part) for part in parts]
    watches = keep(system, formula, ending)
    watches |= {m: watch(system, m) for m in dict.fromkeys(promised) if m not in watches}
    for monitor, (before, _) in watches.items():
        for view, held in zip(views, truth, strict=False):
            if monitor.states > 1 and held.keys() >= set(monitor.labels):
                view.suggest(monitor, before, held)


class _View:
    """Adds one view to a system. A node is told by its key and its variant, which is memory."""

    def __init__(
        self, system: System, name: str, agents: Sequence[int], table: ViewTable, digits: Digits
    ) -> None:
        self._system, self._name, self._table, self._digits = system, name, table, digits
        c, counts = system.circuit, [system.game.action_counts[agent] for agent in agents]
        self._actions = [system.actions.words()[agent] for agent in agents]
        self._joint = np.indices(counts).reshape(len(agents), -1).T
        variant = system.memory(0, int(table.variants.max()))
        # Short words first: the rest of a table then tends to be intervals of the long ones.
        self._order = sorted(range(len(digits.now)), key=lambda k: len(digits.now[k].bits))
        self._key, self._next_key = ([own[k] for k in self._order] for own in digits[:2])
        self._keys = digits.unpack(table.keys)[:, self._order]
        self._node, self._nodes = [variant, *self._key], np.c_[table.variants, self._keys]

        starts = _found(table, table.starts[None])[1]
        start = tables.look_up(c, self._key, self._keys[starts], table.variants[starts])
        following = words.ZERO
        if not variant.fixed:
            steps, after = self._steps(*self._allowed)
            following = tables.look_up(c, self._step, steps, table.variants[after])
        system.update(variant, start=start, following=following)
        for side, agent in enumerate(agents):
            system.restrict(agent, tables.select(c, self._node, self._nodes, table.masks[:, side]))
        system.claims.append(
            Claim(
                Role.SHIELD,
                tables.member(c, self._node, self._nodes),
                f"the game does what the view {name!r} does not foresee",
                first=tables.member(c, self._key, self._keys[starts]),
                kept=self._foreseen(),
            )
        )

    @cached_property
    def _allowed(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of a node and a joint action that its masks allow."""
        masks = self._table.masks[:, np.arange(self._joint.shape[1]), self._joint]
        node, joint = np.nonzero(masks.all(axis=2))
        return node, joint

    @property
    def _step(self) -> list[Word]:
        return [*self._node, *self._actions, *self._next_key]

    def _steps(self, node: np.ndarray, joint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of `_step` on the listed steps of these pairs, and the nodes they lead to."""
        pair, after = _found(self._table, self._table.successors[node, joint])
        return np.c_[self._nodes[node[pair]], self._joint[joint[pair]], self._keys[after]], after

    def _foreseen(self) -> int:
        """Holds on an allowed step of the game just if the table lists it."""
        c, (node, joint) = self._system.circuit, self._allowed
        doubtful = self._doubtful(node, joint)
        node, joint = node[doubtful], joint[doubtful]
        listed = tables.member(c, self._step, self._steps(node, joint)[0])
        if doubtful.all():
            return listed
        pairs = np.c_[self._nodes[node], self._joint[joint]]
        return c.implies(tables.member(c, [*self._node, *self._actions], pairs), listed)

    def _doubtful(self, node: np.ndarray, joint: np.ndarray) -> np.ndarray:
        """The pairs of which simulation cannot show that every step is listed."""
        system, table, digits = self._system, self._table, self._digits
        after = rewired(digits.following, system.stepped)
        rows = np.c_[self._keys[node], self._joint[joint]]
        given, values, possible = tables.row_bits([*self._key, *self._actions], rows)
        cut = Cut(system.circuit, [bit for word in after for bit in word.bits], given)
        doubtful = possible.copy()
        if cut.width > _MAX_CUT:
            return np.ones(len(node), bool)
        size = _BATCH >> cut.width
        for begin in range(0, len(node), size):
            part = slice(begin, begin + size)
            outputs = np.moveaxis(cut.run(values[part]), 2, 0)
            reached, columns = np.zeros((*outputs.shape[1:], len(after)), np.int64), iter(outputs)
            for k, word in enumerate(after):
                reached[..., k] = sum(weight * next(columns) for weight in word.weights)
            listed = table.successors[node[part], joint[part]]
            keys = np.where(listed == LOST, -2, table.keys[listed])
            doubtful[part] &= ~(digits.pack(reached)[..., None] == keys[:, None]).any(2).all(1)
        return doubtful

    def suggest(self, monitor: Monitor, before: Word, truth: Mapping[str, np.ndarray]) -> None:
        """Add the lemma that the monitor is in a state from which the view keeps it alive."""
        table, count = self._table, len(self._table.keys)
        letters = np.array([truth[label] for label in monitor.labels], bool).reshape(-1, count).T
        after, successors = monitor.table(letters), table.successors.reshape(count, -1)
        # The added last column is for LOST, which is -1.
        safe = np.c_[after != REJECT, np.ones(monitor.states, bool)]
        while True:
            onward = np.array([own[successors].all(axis=1) for own in safe])
            lost = safe[:, :-1] & ~onward[after, np.arange(count)]
            if not lost.any():
                break
            safe[:, :-1] &= ~lost
        if safe[0, table.starts].all():
            state, node = np.nonzero(safe[:, :-1])
            rows = np.c_[state, self._nodes[node]]
            self._system.lemma(
                tables.member(self._system.circuit, [before, *self._node], rows),
                f"the view {self._name!r} loses track of {monitor.formula}",
            )


def _found(table: ViewTable, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's nodes, those that the runtime can pick: the last for each key. With the row."""
    row, place = np.nonzero(candidates != LOST)
    nodes = candidates[row, place]
    order = np.lexsort((nodes, table.keys[nodes], row))
    row, nodes = row[order], nodes[order]
    last = np.ones(len(row), bool)
    last[:-1] = (np.diff(row) != 0) | (np.diff(table.keys[nodes]) != 0)
    return row[last], nodes[last]
