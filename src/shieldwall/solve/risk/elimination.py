"""Solves the linear equations of a Markov chain by eliminating its states, in floats or decimals.

As in the method of Grassmann, Taksar and Heyman (1985), a pivot is the sum of all that leaves a
state, never one minus what stays. Nothing is subtracted, so rare exits keep their digits. The
results are still only proposals: nothing here bounds an error.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shieldwall.kernels import Kernel, checkpoint, kernel

Indices = NDArray[np.uint32]

# Fill-in is bounded by the room that is set aside for it: this many times the chain's entries.
_FILL, _SPARE_ENTRIES = 4, 2**16
# Past this much work for each entry the chain has grown dense, and SuperLU does better.
_WORK_PER_ENTRY, _SPARE_WORK = 16, 2**20
# SuperLU cannot be interrupted, so what could take many seconds or gigabytes is not started.
_MAX_OPERATIONS, _MAX_BAND = 2e10, 5e7
_OPERATIONS_PER_WORK = 16
_MINIMUM_DEGREE = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}

decimals: Callable[[np.ndarray], np.ndarray] = np.frompyfunc(Decimal.from_float, 1, 1)


def run(loop: Kernel, numbers: np.ndarray, *arguments: Any) -> Any:
    """Calls a kernel, as plain Python if `numbers` are decimals."""
    return (loop.interpreted if numbers.dtype == object else loop)(numbers, *arguments)


class Factors:
    """Of the chain in which node `s` takes row `policy[s]`. Successors past the last node absorb.

    Attributes:
        complete: Whether it could be factorised within `allowance`.
        work: What that took, as a count of entries visited.
    """

    def __init__(
        self,
        policy: Indices,
        entry_start: Indices,
        successor: Indices,
        probability: np.ndarray,
        allowance: float,
    ) -> None:
        nodes, floats = len(policy), probability.dtype != object
        entries = int((entry_start[policy + 1] - entry_start[policy]).sum())
        room = min((_FILL if floats else 4 * _FILL) * entries + _SPARE_ENTRIES, 2**32 - 1)
        most = min(allowance, _WORK_PER_ENTRY * entries + _SPARE_WORK) if floats else allowance
        self.weight = np.empty(room, probability.dtype)
        self.total = np.zeros(nodes, probability.dtype)
        self.source, self.target, steps, *links = np.empty((5, room), np.uint32)
        pending = np.arange(nodes, dtype=np.uint32)
        left, used, forward, backward, self.work = run(
            _eliminate,
            self.weight,
            self.total,
            policy,
            entry_start,
            successor,
            probability,
            self.source,
            self.target,
            *links,
            *np.zeros((6, nodes), np.uint32),
            steps,
            pending,
            float(most),
        )
        self.forward, self.backward, self.core = steps[:forward], steps[backward:], pending[:left]
        self.solve_core: Callable[[np.ndarray], np.ndarray] | None = None
        if left and floats and self.work < allowance:
            self._factorise_core(used, allowance)
        self.complete = not left or self.solve_core is not None

    def solve(self, gains: np.ndarray) -> np.ndarray:
        """From each node, the expected sum of `gains` until absorption. It may overwrite them."""
        if gains.dtype != self.weight.dtype:
            return decimals(self.solve(gains.astype(float)))
        run(_substitute, gains, self.forward, self.source, self.target, self.weight)
        gains /= self.total
        if self.solve_core is not None:
            gains[self.core] = self.solve_core(gains[self.core])
        run(_substitute, gains, self.backward, self.source, self.target, self.weight)
        return gains

    def _factorise_core(self, used: int, allowance: float) -> None:
        from scipy.sparse import csr_array, diags_array  # slow to import
        from scipy.sparse.csgraph import reverse_cuthill_mckee
        from scipy.sparse.linalg import splu

        nodes, place = len(self.core), np.full(len(self.total), -1, np.int32)
        place[self.core] = np.arange(nodes)
        ends = place[self.source[1:used]], place[self.target[1:used]]
        live = (ends[0] >= 0) & (ends[1] >= 0)
        moves = csr_array((self.weight[1:used][live], [e[live] for e in ends]), (nodes, nodes))

        # The work is estimated from the band that the matrix can be put in. The factorisation
        # leaves hubs, such as a restart state, for last, where they cost little.
        graph = (moves + moves.T + diags_array(np.ones(nodes))).tocsr()
        ordinary = np.flatnonzero(np.diff(graph.indptr) <= 10 * np.sqrt(nodes))
        width = np.full(nodes, float(nodes - len(ordinary)))
        if len(ordinary):
            graph = graph[ordinary][:, ordinary]
            rank = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
            width[ordinary] += rank - np.minimum.reduceat(rank[graph.indices], graph.indptr[:-1])
        operations = float(width @ width)
        self.work += operations / _OPERATIONS_PER_WORK + 100 * moves.nnz
        if operations > _MAX_OPERATIONS or width.sum() > _MAX_BAND or self.work > allowance:
            return
        matrix = diags_array(self.total[self.core] + moves.sum(axis=1)) - moves
        # Minimum degree halves the fill-in, but takes quadratic time over a hub.
        order = _MINIMUM_DEGREE if len(ordinary) == nodes else {}
        try:
            self.solve_core = splu(matrix.tocsc(), diag_pivot_thresh=0.0, **order).solve
        except RuntimeError:  # singular as far as floats can tell
            return
        self.total[self.core] = 1.0


@kernel(tiered=True)
def _eliminate(
    weight: np.ndarray,
    total: np.ndarray,
    policy: Indices,
    entry_start: Indices,
    successor: Indices,
    probability: np.ndarray,
    source: Indices,
    target: Indices,
    next_out: Indices,
    next_in: Indices,
    first_out: Indices,
    first_in: Indices,
    outs: Indices,
    ins: Indices,
    gone: Indices,
    latest: Indices,
    steps: Indices,
    pending: Indices,
    most: float,
) -> tuple[int, int, int, int, int]:
    """Eliminates the nodes that add the fewest entries first, until work or room runs out.

    Each entry is on two linked lists, which end at entry 0, and two entries may join the same
    nodes. `total` is what a node sends to absorption, and its pivot once it is gone. `steps` gets
    the lower factor's entries from the front and the upper one's from the back.
    """
    left, used, forward, backward = len(policy), 1, 0, len(steps)
    source[0], target[0] = left, 0
    for node in range(left):
        checkpoint()
        for at in range(entry_start[policy[node]], entry_start[policy[node] + 1]):
            to = successor[at]
            if to >= left:
                total[node] += probability[at]
            elif to != node:
                source[used], target[used], weight[used] = node, to, probability[at]
                next_out[used], next_in[used] = first_out[node], first_in[to]
                first_out[node] = first_in[to] = used
                outs[node] += 1
                ins[to] += 1
                used += 1
    work, cheap = used, 2.0
    while left and work < most and cheap < len(steps):
        kept = 0
        for place in range(left):
            checkpoint()
            pivot = pending[place]
            fill = float(ins[pivot]) * outs[pivot]
            end, leaving = backward, total[pivot]
            if fill <= cheap and used + fill < len(steps):
                entry = first_out[pivot]
                while entry and work < most:
                    if not gone[target[entry]]:
                        backward -= 1
                        steps[backward] = entry
                        leaving += weight[entry]
                    entry = next_out[entry]
                if leaving > 0 and work < most:
                    gone[pivot] = 1
            if not gone[pivot]:
                pending[kept], backward = pivot, end
                kept += 1
                continue
            for at in range(backward, end):
                weight[steps[at]] /= leaving
                ins[target[steps[at]]] -= 1
            absorbed, total[pivot] = total[pivot] / leaving, leaving
            inward = first_in[pivot]
            while inward:
                before = source[inward]
                if not gone[before]:
                    share = weight[inward]
                    total[before] += share * absorbed
                    weight[inward], steps[forward] = share / leaving, inward
                    forward += 1
                    outs[before] -= 1
                    # Searching a hub's row for each of its successors would take quadratic time.
                    if outs[before] < 64 * (end - backward):
                        entry, last = first_out[before], target[0]
                        while entry:
                            if not gone[target[entry]]:
                                latest[target[entry]] = last = entry
                            elif last:
                                next_out[last] = next_out[entry]
                            else:
                                first_out[before] = next_out[entry]
                            entry = next_out[entry]
                            work += 1
                    for at in range(backward, end):
                        to, part = target[steps[at]], share * weight[steps[at]]
                        if source[latest[to]] == before:
                            weight[latest[to]] += part
                        elif to != before:
                            source[used], target[used], weight[used] = before, to, part
                            next_out[used], next_in[used] = first_out[before], first_in[to]
                            first_out[before] = first_in[to] = latest[to] = used
                            outs[before] += 1
                            ins[to] += 1
                            used += 1
                    work += end - backward
                inward = next_in[inward]
        if 8 * kept > 7 * left:
            cheap *= 2
        left = kept
    return left, used, forward, backward, work


@kernel(tiered=True)
def _substitute(
    values: np.ndarray, steps: Indices, source: Indices, target: Indices, weight: np.ndarray
) -> None:
    for at in range(len(steps)):
        checkpoint()
        entry = steps[at]
        values[source[entry]] += weight[entry] * values[target[entry]]
