"""A saved shield from views as a system. It is read from the file and the game alone."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.gates import TRUE
from shieldwall.game.circuit.words import Word
from shieldwall.game.game import Game
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.ending import lenient
from shieldwall.logic.monitor import Monitor
from shieldwall.prove.cuts import Cut
from shieldwall.prove.digits import Digits, digits_of
from shieldwall.prove.formulas import keep, monitors_of, watch
from shieldwall.prove.induction import Proof, prove, recheck
from shieldwall.prove.letters import letters_of, safe_memory
from shieldwall.prove.system import Claim, Role, System, rewired
from shieldwall.runtime.actions import joint_actions
from shieldwall.runtime.invariant import Invariant
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.view_tables import LOST, SavedViews, ViewTable

# The widest cut whose every value is tried, and how many cases are simulated at once.
_MAX_CUT, _BATCH = 8, 2**17
# How many views are asked whether they keep a monitor that has memory.
_TRIED = 3


def prove_views(
    game: Game[Any],
    saved: SavedShield,
    *,
    limits: Limits = DEFAULT_LIMITS,
    hint: Callable[[Any], Any] | None = None,
) -> Proof:
    """Prove that the views foresee every step, and keep the formula and the obligations."""
    return prove(game, partial(_describe, saved, limits, True), limits=limits, hint=hint)


def recheck_views(
    game: Game[Any], saved: SavedShield, invariant: Invariant, limits: Limits = DEFAULT_LIMITS
) -> Proof:
    return recheck(game, partial(_describe, saved, limits, False), invariant, limits=limits)


def _describe(saved: SavedShield, limits: Limits, guessing: bool, system: System) -> None:
    """The memory is each view's variant, and then the state of each monitor that has several."""
    shield, claim, game = SavedViews.read(saved), saved.claim, system.game
    with well_formed():
        formula = monitors_of(game, [claim["formula"]], limits, saved.ending)
        ending = set(claim["ending"])
        promised = monitors_of(game, claim["obligations"].values(), limits, saved.ending)
    keys = digits_of(system, shield.projection, [int(table.keys.max()) for table in shield.tables])
    parts = zip(shield.names, shield.agents, shield.tables, keys, strict=True)
    views = [_View(system, *part) for part in parts]
    watches = keep(system, formula, ending)
    watches |= {m: watch(system, m) for m in promised if m not in watches}
    for watched, (before, _) in watches.items():
        monitor = lenient(watched)  # it has the same states, and views know its labels
        if guessing and not before.fixed:
            labels = list(map(system.state.label, monitor.labels))
            nearest = sorted(views, key=lambda view: view.distance(labels))[:_TRIED]
            any(view.suggest(monitor, before, labels) for view in nearest)


class _View:
    """Adds one view to a system. A node is told by its key and its variant, which is memory."""

    def __init__(
        self, system: System, name: str, agents: Sequence[int], table: ViewTable, digits: Digits
    ) -> None:
        self._system, self._table, self._digits = system, table, digits
        c, counts = system.circuit, [system.game.action_counts[agent] for agent in agents]
        self._actions = [system.actions.words()[agent] for agent in agents]
        self._joint = joint_actions(counts)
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

    def distance(self, labels: Sequence[int]) -> tuple[int, int]:
        """How many of the labels the view does not read at all, and how many it cannot tell."""
        c, system = self._system.circuit, self._system
        read = set(c.support([bit for word in self._key for bit in word.bits]))
        if unread := sum(label > TRUE and read.isdisjoint(c.support(label)) for label in labels):
            return unread, len(labels)
        solver = system.solver()
        solver.require(*map(partial(words.equal, c), self._key, self._next_key))
        others = c.substitute(
            labels, words.replacing(system.state.fields, system.next_state.fields)
        )
        pairs = zip(labels, others.tolist(), strict=True)
        return 0, sum(solver.solve([label, other ^ 1]) is not None for label, other in pairs)

    def suggest(self, monitor: Monitor, before: Word, labels: Sequence[int]) -> bool:
        """Add the lemma that the monitor is in a state from which the view keeps it, if it does."""
        system, table = self._system, self._table
        safe = safe_memory(
            table, monitor, *letters_of(system.solver(), self._key, self._keys, labels)
        )
        if not safe[0, table.starts].all():
            return False
        state, node = np.nonzero(safe)
        lemma = tables.member(
            system.circuit, [before, *self._node], np.c_[state, self._nodes[node]]
        )
        system.lemma(lemma)
        return True


def _found(table: ViewTable, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's nodes, those that the runtime can pick: the last for each key. With the row."""
    row, place = np.nonzero(candidates != LOST)
    nodes = candidates[row, place]
    order = np.lexsort((nodes, table.keys[nodes], row))
    row, nodes = row[order], nodes[order]
    last = np.ones(len(row), bool)
    last[:-1] = (np.diff(row) != 0) | (np.diff(table.keys[nodes]) != 0)
    return row[last], nodes[last]
