"""Showing that conjuncts which are each still open at the end of an episode fit together.

`G(a -> X b)` and `G(a -> X !b)` both survive a last step with `a`, yet their conjunction is
violated there. It is enough to find one set of labels that, repeated for ever, satisfies every
conjunct from every state that it can be in.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from shieldwall.errors import LimitError
from shieldwall.logic.monitor import REJECT, Monitor

_MAX_TABLE = 2**22
_MAX_TRIES = 100_000


def common_ending(reached: Mapping[Monitor, np.ndarray]) -> list[str] | None:
    """The true labels of such a step, given each conjunct's states; None if there is none."""
    uses = Counter(label for monitor in reached for label in monitor.labels)
    entangled = [each for each in reached if any(uses[label] > 1 for label in each.labels)]
    # Conjuncts without memory are all satisfied by repeating the last step.
    if all(monitor.states == 1 for monitor in entangled):
        return []
    lasting = [_lasting_steps(monitor, reached[monitor]) for monitor in entangled]
    pending: list[tuple[int, dict[str, bool]]] = [(0, {})]
    for _ in range(_MAX_TRIES):
        if not pending:
            return None
        depth, chosen = pending.pop()
        if depth == len(entangled):
            return sorted(label for label, holds in chosen.items() if holds)
        labels, steps = entangled[depth].labels, lasting[depth]
        for column, label in enumerate(labels):
            if label in chosen:
                steps = steps[steps[:, column] == chosen[label]]
        # Steps that agree on the shared labels are as good as each other.
        shared = [column for column, label in enumerate(labels) if uses[label] > 1]
        steps = steps[np.unique(steps[:, shared], axis=0, return_index=True)[1]]
        pending += [(depth + 1, chosen | dict(zip(labels, s, strict=True))) for s in steps.tolist()]
    raise LimitError(
        "The formula's conjuncts are too entangled to show that they agree at the end of an "
        "episode. Use fewer that share labels and speak of later steps."
    )


def _lasting_steps(monitor: Monitor, states: np.ndarray) -> np.ndarray:
    """bool [steps, labels]: the steps that can be repeated for ever from all of `states`."""
    count = len(monitor.labels)
    if monitor.states << count > _MAX_TABLE:
        raise LimitError(
            f"The conjunct {monitor.formula} has too many labels and states to show that it agrees "
            "with the others at the end of an episode. Split it, or simplify it."
        )
    steps = np.arange(1 << count)[:, None] >> np.arange(count) & 1 == 1
    # The added last row is where REJECT, which is -1, leads.
    after = np.pad(monitor.table(steps), ((0, 1), (0, 0)), constant_values=REJECT)
    for _ in range(monitor.states.bit_length()):
        after = np.take_along_axis(after, after, axis=0)
    return steps[(after[states] != REJECT).all(axis=0)]
