"""A monitor's transitions as gates."""

from collections.abc import Sequence

from shieldwall.game.circuit import words
from shieldwall.game.circuit.gates import Circuit
from shieldwall.game.circuit.words import Word
from shieldwall.logic.monitor import REJECT, Monitor


def advance(c: Circuit, monitor: Monitor, before: Word, labels: Sequence[int]) -> Word:
    """The state after a step at which `monitor.labels` have these literals. `REJECT` stays."""
    test, low, high = monitor.test.tolist(), monitor.low.tolist(), monitor.high.tolist()
    reached = {-state - 2: words.constant(state) for state in range(REJECT, monitor.states)}
    after = words.constant(REJECT)
    for state in range(max(before.low, 0), min(before.high + 1, monitor.states)):
        pending = [root := monitor.roots.item(state)]
        while pending:
            if (node := pending.pop()) in reached:
                continue
            if low[node] in reached and high[node] in reached:
                literal = int(labels[test[node]])
                reached[node] = words.choose(c, literal, reached[high[node]], reached[low[node]])
            else:
                pending += node, low[node], high[node]
        here = words.equal(c, before, words.constant(state))
        after = words.choose(c, here, reached[root], after)
    return after


def alive(c: Circuit, state: Word) -> int:
    return words.equal(c, state, words.constant(REJECT)) ^ 1
