"""Simulating a circuit on listed values of some of its literals, whatever the rest may be.

All else that the outputs read reaches them through a smallest cut, which is often a few bits: the
action of the car ahead, and whether a neighbour crashed. Trying every value of the cut gives all
that the outputs can be, and perhaps more. For a large table that is far quicker than a SAT solver.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from shieldwall.game.circuit.gates import TRUE, Circuit


class Cut:
    """The `outputs` as functions of the `given` literals and of `width` other bits."""

    def __init__(self, c: Circuit, outputs: Sequence[int], given: Sequence[int]) -> None:
        self._columns = {bit >> 1: (k, bit & 1) for k, bit in enumerate(given) if bit > TRUE}
        cut = [2 * node for node in _smallest_cut(c, outputs, set(self._columns))]
        # Where the cut holds a whole unknown, values outside its bounds need not be tried.
        domains = {c.domains.get(bit >> 1, TRUE) for bit in cut}
        self._possible = c.all(d for d in domains if set(c.support(d)) <= set(cut))
        self._circuit, self._cut, self.width = c, cut, len(cut)
        self._netlist = c.export(outputs, [2 * node for node in self._columns] + cut)

    def run(self, rows: np.ndarray) -> np.ndarray:
        """bool [rows, cases, outputs], for the values `rows[rows, given]`."""
        cases = np.arange(1 << self.width)[:, None] >> np.arange(self.width) & 1 == 1
        cases = cases[self._circuit.export(self._possible, self._cut).run(cases)]
        columns, flipped = np.array(list(self._columns.values()), int).reshape(-1, 2).T
        known = np.repeat(rows[:, columns] ^ (flipped == 1), len(cases), axis=0)
        outputs = self._netlist.run(np.hstack([known, np.tile(cases, (len(rows), 1))]))
        return outputs.reshape(len(rows), len(cases), outputs.shape[1])


def _smallest_cut(c: Circuit, outputs: Sequence[int], given: set[int]) -> list[int]:
    """The fewest nodes that stand between the outputs and all inputs that are not given."""
    nodes = c.cone(list(outputs), given)
    # Each node is an edge of capacity 1, from 2k to 2k + 1. Wires cannot be cut.
    entry = {node: 2 * k for k, node in enumerate(nodes)}
    source, sink, wire = 2 * len(nodes), 2 * len(nodes) + 1, len(outputs) + 1
    edges = [(entry[n] + 1, sink, wire) for n in {bit >> 1 for bit in outputs} if n in entry]
    for node, at in entry.items():
        edges.append((at, at + 1, 1))
        if (gate := c.gates[node]) is None:
            edges.append((source, at, wire))
        else:
            edges += ((entry[n] + 1, at, wire) for n in {bit >> 1 for bit in gate} if n in entry)
    tails, heads, capacities = np.array(edges, np.int32).reshape(-1, 3).T
    network = csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    spare = network - maximum_flow(network, source, sink).flow > 0
    near = set(breadth_first_order(spare, source, return_predecessors=False).tolist())
    return [node for node, at in entry.items() if at in near and at + 1 not in near]
