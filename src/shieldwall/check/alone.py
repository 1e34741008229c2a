"""Whether one agent can keep a formula whatever the others do, as a local shield claims."""

import numpy as np

from shieldwall.check.steps import Judge, spans
from shieldwall.game.joint_graph import JointGraph
from shieldwall.logic.monitor import REJECT


def keeps_alone(
    graph: JointGraph, judge: Judge, agent: int, pairs: np.ndarray, masks: np.ndarray
) -> bool:
    """Whether, after any action in `masks`, the agent can still keep the monitor from rejecting.

    Nothing is asked of it past a frontier state.

    Args:
        pairs: int [n, 2]: a state, and the monitor's state once it has read that one.
        masks: bool [n, actions]: what the agent is allowed there.
    """
    transitions, letter = judge
    states = np.int64(graph.state_count)

    def steps(codes: np.ndarray) -> tuple[np.ndarray, ...]:
        """The owner of each row, and the row and the code of each edge; negative if it rejects."""
        memory, state = np.divmod(codes, states)
        owner, row = spans(graph.row_start, state)
        source, edge = spans(graph.edge_start, row)
        successor = graph.successor[edge]
        after = transitions[memory[owner[source]], letter[successor]]
        return owner, source, np.where(after == REJECT, -1, after * states + successor)

    given = pairs[:, 1] * states + pairs[:, 0]
    seen, fresh = np.zeros(len(transitions) * states, bool), np.unique(given)
    while len(fresh):
        seen[fresh] = True
        reached = steps(fresh)[2]
        fresh = np.unique(reached[(reached >= 0) & ~seen[reached]])
    codes = np.flatnonzero(seen)
    owner, source, reached = steps(codes)
    order = np.argsort(reached)
    # The edges into each pair, and before them those that reject.
    into = np.append(np.searchsorted(reached[order], codes), len(order))
    first_row = np.searchsorted(owner, np.arange(len(codes)))

    own = graph.joint_actions[:, agent]
    losing = np.zeros((len(codes), graph.action_counts[agent]), bool)
    lost, bad_row = np.zeros(len(codes), bool), np.zeros(len(owner), bool)
    rows = source[order[: into[0]]]
    while len(rows):
        bad_row[rows] = True
        touched = np.unique(owner[rows])
        touched = touched[~lost[touched]]
        choice = graph.choice[codes[touched] % states]
        bad = (choice >= 0) & bad_row[first_row[touched, None] + choice]
        escapes = np.zeros(len(touched), bool)
        for action in range(losing.shape[1]):
            losing[touched, action] = loses = bad[:, own == action].any(axis=1)
            escapes |= ~loses & (choice[:, own == action] >= 0).any(axis=1)
        lost[touched[~escapes]] = True
        rows = source[order[spans(into, touched[~escapes])[1]]]
    return not (losing[np.searchsorted(codes, given)] & masks[:, : losing.shape[1]]).any()
