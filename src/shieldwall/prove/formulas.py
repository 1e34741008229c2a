"""Safety formulas as goals of a system: each conjunct's monitor, and the end of an episode."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.gates import FALSE
from shieldwall.game.circuit.monitors import alive
from shieldwall.game.circuit.words import Word
from shieldwall.game.game import Game
from shieldwall.limits import Limits
from shieldwall.logic.ending import excusable, under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.logic.syntax import conjuncts
from shieldwall.prove.system import System
from shieldwall.runtime.actions import joint_actions

# The most pairs of a joint state of several monitors and a set of labels that are listed.
_MAX_PRODUCT = 2**20
_CONTRADICTION = "the episode ends, and what the conjuncts still ask for {} contradictory"


class Watch(NamedTuple):
    """A monitor's state before and after it reads the current state's labels."""

    before: Word
    after: Word


def monitors_of(
    game: Game[Any], texts: Iterable[str], limits: Limits, ending: str = "excuse"
) -> list[Monitor]:
    """One for each conjunct of the formulas."""
    labels, most = game.label_names, limits.max_monitor_states
    parts = dict.fromkeys(part for text in texts for part in conjuncts(text, labels))
    return [under(ending, Monitor.from_formula(p, labels=labels, max_states=most)) for p in parts]


def watch(system: System, monitor: Monitor) -> Watch:
    """Claim that the monitor never rejects."""
    c = system.circuit
    before = system.memory(0, monitor.states - 1) if monitor.states > 1 else words.ZERO
    after = system.state.watch(monitor, before)
    if monitor.states > 1:
        following = words.clamp(c, after, 0, monitor.states - 1)
        system.update(before, start=words.ZERO, following=following)
    system.goal(alive(c, after), f"{monitor.formula} is violated", subject=monitor)
    system.labels += monitor.labels
    return Watch(before, after)


def keep(
    system: System, monitors: Sequence[Monitor], ending: Collection[str] = ()
) -> dict[Monitor, Watch]:
    """Claim that the conjunction of the monitors' formulas is never violated.

    While play goes on, it is enough that each conjunct holds. Where it ends, they must also have
    a continuation in common. `ending` suggests labels that give one when repeated for ever.
    """
    watches = {monitor: watch(system, monitor) for monitor in dict.fromkeys(monitors)}
    for group in _entangled(list(watches)) if system.state.terminal != FALSE else ():
        # Conjuncts that an end cannot excuse are all satisfied by repeating the last step.
        if len(group) == 1 or not any(map(excusable, group)):
            continue
        c, states = system.circuit, [watches[monitor].after for monitor in group]
        labels = list(dict.fromkeys(label for monitor in group for label in monitor.labels))
        exact = math.prod(monitor.states for monitor in group) << len(labels) <= _MAX_PRODUCT
        if exact:
            agree = tables.member(c, states, _lasting_together(group, labels))
        else:
            agree = c.any(
                c.all(
                    tables.member(c, [state], _lasting_on(monitor, step))
                    for monitor, state in zip(group, states, strict=True)
                )
                for step in (ending, (), labels)
            )
        cause = _CONTRADICTION.format("is" if exact else "may be")
        system.goal(agree, cause, given=system.state.terminal, exact=exact)
    return watches


def _entangled(monitors: Sequence[Monitor]) -> list[list[Monitor]]:
    """The groups that are linked by shared labels."""
    groups: list[tuple[set[str], list[Monitor]]] = []
    for monitor in monitors:
        labels, members = set(monitor.labels), [monitor]
        for theirs, others in (linked := [g for g in groups if not g[0].isdisjoint(labels)]):
            labels, members = labels | theirs, others + members
        groups = [group for group in groups if group not in linked] + [(labels, members)]
    return [members for _, members in groups]


def _lasting_together(group: Sequence[Monitor], labels: Sequence[str]) -> np.ndarray:
    """[count, monitors]: the joint states from which some continuation satisfies all."""
    letters = np.arange(1 << len(labels))[:, None] >> np.arange(len(labels)) & 1 == 1
    joint = joint_actions([monitor.states for monitor in group]).T
    after = np.zeros((joint.shape[1], len(letters)), np.int64)
    possible = np.ones(after.shape, bool)
    for monitor, own in zip(group, joint, strict=True):
        moved = monitor.table(letters[:, list(map(labels.index, monitor.labels))])[own]
        possible &= moved != REJECT
        after = after * monitor.states + np.maximum(moved, 0)
    lasting = np.ones(len(after), bool)
    while ((still := np.asarray((possible & lasting[after]).any(axis=1))) != lasting).any():
        lasting = still
    return np.asarray(joint.T[lasting])


def _lasting_on(monitor: Monitor, step: Collection[str]) -> np.ndarray:
    """[count, 1]: the states from which the step can be repeated for ever."""
    # The added last entry is where REJECT, which is -1, leads.
    after = np.append(monitor.table([[label in step for label in monitor.labels]]), REJECT)
    for _ in range(monitor.states.bit_length()):
        after = after[after]
    return np.argwhere(after != REJECT)
