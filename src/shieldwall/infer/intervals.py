"""From counted steps to a graph whose edges carry confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, TERMINAL, JointGraph
from shieldwall.infer.confidence import (
    clopper_pearson,
    discovered_intervals,
    row_levels,
    undiscovered_mass,
)
from shieldwall.solve.product import spans


@dataclass
class Tally:
    """What play has shown.

    Attributes:
        rows: For each (state, joint action), in the order first tried, its successors' counts.
        starts: How many episodes began in each state.
        streak: How many episodes in a row, up to now, began in a state already in `starts`.
    """

    rows: dict[tuple[int, int], dict[int, int]] = field(default_factory=dict)
    starts: dict[int, int] = field(default_factory=dict)
    streak: int = 0

    def start(self, state: int) -> None:
        self.streak = self.streak + 1 if state in self.starts else 0
        self.starts[state] = self.starts.get(state, 0) + 1

    def step(self, state: int, joint: int, successor: int, times: int = 1) -> int:
        """Count a step. Returns how many distinct successors its row now has."""
        row = self.rows.setdefault((state, joint), {})
        row[successor] = row.get(successor, 0) + times
        return len(row)

    def table(self) -> np.ndarray:
        """int64 [seen edges, 4]: state, joint action, successor and count, in the rows' order."""
        edges = [(*pair, *edge) for pair, row in self.rows.items() for edge in row.items()]
        return np.array(edges, np.int64).reshape(-1, 4)


def open_graph(
    tally: Tally,
    available: np.ndarray,
    *,
    agents: Sequence[str],
    action_counts: Sequence[int],
    max_steps: int,
    max_successors: int,
    miss: float,
    planned_rows: int | None = None,
) -> JointGraph:
    """The graph of a game of which only `tally` is known.

    One more state, the last, is a phantom on the frontier: it stands for every successor that was
    never seen. A row gets it as long as it has shown fewer than `max_successors`, with a mass that
    a generous limit does not raise. A joint action that was never tried leads to it for certain.

    Args:
        available: bool [states, joint actions]. A state without any is terminal.
        miss: The chance, over the data, that some interval is wrong.
        planned_rows: The number of rows, if both they and their sample sizes were settled
            beforehand. That is never so for rollouts.
    """
    phantom, width = available.shape
    state, joint, successor, hits = tally.table().T
    seen = np.array([len(row) for row in tally.rows.values()], np.int64)
    if seen.max(initial=0) > max_successors:
        raise InputError(f"A row has {seen.max()} successors, but {max_successors} were declared.")
    row, first = np.repeat(np.arange(len(seen)), seen), np.cumsum(seen) - seen
    samples = np.bincount(row, hits, len(seen))
    fixed = planned_rows is not None
    level = row_levels(samples, 1, miss / 2, rows=planned_rows, fixed_size=fixed)
    # Two bounds on what is unseen, each valid at all sizes as it is: an outcome stays unseen for
    # too long only once. The second is the tighter where few outcomes can be left.
    at_any_size = row_levels(samples, 1, miss / 4, rows=planned_rows, fixed_size=True)
    each = clopper_pearson(0, samples, 2 * at_any_size / max_successors)[:, 1]
    most = np.minimum(undiscovered_mass(seen, samples, at_any_size), each * (max_successors - seen))
    unseen = np.outer(most, [0, 1])
    short = seen < max_successors

    # All untried joint actions of a state share one row, filed under the joint action `width`.
    untried = available.copy()
    untried[state, joint] = False
    lacking = np.flatnonzero(untried.any(axis=1))
    pair = state * (width + 1) + joint
    pairs = np.concatenate([pair, pair[first][short], lacking * (width + 1) + width])
    successors = np.concatenate([successor, np.full(short.sum() + len(lacking), phantom)])
    intervals = np.concatenate(
        [
            discovered_intervals(hits, samples[row], level[row]),
            unseen[short],
            np.ones((len(lacking), 2)),
        ]
    )
    order = np.lexsort((successors, pairs))
    choice, row_start, edge_start = _layout(pairs[order], phantom + 1, width + 1)
    choice[:-1, :-1][untried] = np.broadcast_to(choice[:-1, -1:], untried.shape)[untried]
    kind = np.append(np.where(available.any(axis=1), EXPANDED, TERMINAL), FRONTIER)
    weights = np.array(list(tally.starts.values()), np.float64)
    return JointGraph(
        agents=tuple(agents),
        action_counts=tuple(action_counts),
        label_names=(),
        states=np.arange(phantom + 1, dtype=np.int32)[:, None],
        kind=kind.astype(np.int8),
        labels=np.zeros((phantom + 1, 0), bool),
        starts=np.array(list(tally.starts), np.int32),
        start_weights=weights / weights.sum(),
        choice=np.ascontiguousarray(choice[:, :-1]),
        row_start=row_start,
        edge_start=edge_start,
        successor=successors[order].astype(np.int32),
        interval=intervals[order],
        max_steps=max_steps,
        basis="statistical",
    )


def supported_graph(
    support: JointGraph,
    tally: Tally,
    *,
    agents: Sequence[str],
    miss: float,
    fixed_size: bool = False,
) -> JointGraph:
    """`support` with learned probabilities. A row without data is the worst case over its edges.

    Args:
        support: It lists every possible start and successor. Its probabilities are not read.
        agents: Those whose joint actions `tally` counts. The others become part of chance.
        fixed_size: Whether each row's sample size was settled beforehand.
    """
    kept = [support.agents.index(agent) for agent in agents]
    counts = tuple(support.action_counts[place] for place in kept)
    width, states = math.prod(counts), support.state_count
    own = np.ravel_multi_index(tuple(support.joint_actions[:, kept].T), counts)
    state, joint = np.nonzero(support.choice >= 0)
    row = support.row_start[state] + support.choice[state, joint]
    pair, edge = spans(support.edge_start, row)
    codes = np.unique((state * width + own[joint])[pair] * states + support.successor[edge])

    state, joint, successor, times = tally.table().T
    met = (state * width + joint) * states + successor
    if len(strays := np.flatnonzero(~np.isin(met, codes))):
        before, after = support.states[[state[strays[0]], successor[strays[0]]]].tolist()
        actions = dict(
            zip(agents, map(int, np.unravel_index(joint[strays[0]], counts)), strict=True)
        )
        raise InputError(
            f"The environment went from {before} by {actions} to {after}, which the declared "
            "support rules out. Correct the support, or learn without one."
        )
    if strangers := sorted(tally.starts.keys() - set(support.starts.tolist())):
        raise InputError(
            f"The environment started in {support.states[strangers[0]].tolist()}, which the "
            "declared support rules out. Correct the support, or learn without one."
        )
    hits = np.bincount(np.searchsorted(codes, met), times, len(codes))
    choice, row_start, edge_start = _layout(codes // states, states, width)
    outcomes = np.diff(edge_start)
    samples = np.add.reduceat(hits, edge_start[:-1])
    level = row_levels(samples, outcomes, miss, rows=len(samples), fixed_size=fixed_size)
    return replace(
        support,
        agents=tuple(agents),
        action_counts=counts,
        choice=choice,
        row_start=row_start,
        edge_start=edge_start,
        successor=(codes % states).astype(np.int32),
        probability=None,
        interval=clopper_pearson(hits, samples.repeat(outcomes), level.repeat(outcomes)),
        reward=None,
        basis="statistical" if support.basis == "proved" else support.basis,
    )


def _layout(pairs: np.ndarray, states: int, width: int) -> tuple[np.ndarray, ...]:
    """`choice`, `row_start` and `edge_start`, given each edge's state * width + action, sorted."""
    distinct, first = np.unique(pairs, return_index=True)
    state, joint = np.divmod(distinct, width)
    row_start = np.searchsorted(state, np.arange(states + 1))
    choice = np.full((states, width), -1, np.int32)
    choice[state, joint] = np.arange(len(distinct)) - row_start[state]
    return choice, row_start, np.append(first, len(pairs))
