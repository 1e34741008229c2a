"""Safe masks as a satisfiability problem, and growing them one decision after another."""

from itertools import combinations

import numpy as np
from pysat.solvers import Minisat22

from shieldwall.errors import LimitError
from shieldwall.solve.product import spans
from shieldwall.synthesis.own.pomdp import DecPomdp

MAX_CLAUSES = 10_000_000
# Conflicts that the solver may meet in finding any masks, and in each later question.
_FIRST_CONFLICTS, _LATER_CONFLICTS = 30_000, 500


class Clauses:
    """Their models are the safe masks of a Dec-POMDP.

    An *entry* is a place in the flattened masks. There is a variable for each entry that is safe
    somewhere, and one for each node, which is true wherever the masks let the team go.
    """

    def __init__(self, pomdp: DecPomdp) -> None:
        self.pomdp, width = pomdp, pomdp.legal.shape[1]
        self.possible = np.zeros_like(pomdp.legal)
        nodes, agents, moves = np.nonzero(pomdp.safe_moves)
        self.possible[pomdp.view[nodes, agents], moves] = True
        self.count = int(self.possible.sum())
        self.variable = np.where(self.possible.ravel(), np.cumsum(self.possible), 0)
        by_view = self.variable.reshape(-1, width)
        reached = self.count + 1 + np.arange(len(pomdp.node))

        nodes, joints = np.nonzero(pomdp.joint(self.possible))
        rows = pomdp.row_of[nodes, joints]
        size = np.append(np.diff(pomdp.rows.edge_start), 1)[rows].sum()
        if size > MAX_CLAUSES:
            raise LimitError(
                f"Masks from own observations need {size:,} clauses here, and the limit is "
                f"{MAX_CLAUSES:,}. Choose a smaller instance, or use --sees state."
            )
        entries = pomdp.view[nodes] * width + pomdp.moves[joints]
        taken = -np.column_stack([reached[nodes], self.variable[entries]]).astype(np.int32)
        owner, edges = spans(pomdp.rows.edge_start, rows[rows >= 0])
        target = pomdp.rows.target[edges]
        onward = pomdp.playing[target] & (target != nodes[rows >= 0][owner])
        steps = np.column_stack([taken[rows >= 0][owner[onward]], reached[target[onward]]])
        self._blocks: list[np.ndarray] = [reached[pomdp.starts, None], taken[rows < 0], steps]
        for views in pomdp.view[pomdp.playing].T:
            some = np.column_stack([-reached[pomdp.playing], by_view[views]])
            sizes = (some != 0).sum(axis=1)
            for length in np.unique(sizes):
                alike = some[sizes == length]
                self._blocks.append(alike[alike != 0].reshape(-1, length))
        for agent, updates in enumerate(pomdp.updates):
            own = by_view[pomdp.owner == agent]
            for first in range(0, pomdp.product.graph.action_counts[agent] * updates, updates):
                for pair in combinations(range(first, first + updates), 2):
                    self._blocks.append(-own[:, pair][own[:, pair].all(axis=1)])
        self.size = sum(map(len, self._blocks))
        # For each entry, the share of its joint moves that are unsafe.
        uses, unsafe = (
            np.bincount(part.ravel(), minlength=self.possible.size)
            for part in (entries, entries[rows < 0])
        )
        self.risk = unsafe / np.maximum(uses, 1)

    def solver(self) -> Minisat22:
        solver = Minisat22()
        for block in self._blocks:
            for begin in range(0, len(block), 4096):
                for clause in block[begin : begin + 4096].tolist():
                    solver.add_clause(clause)
        return solver


class Growth:
    """Masks in the making. What is allowed stays so, and can always be completed to safe masks.

    Attributes:
        exists: Whether there are safe masks that allow all of `kept`, and an entry of each of
            `wanted`; None if the solver gave up.
        allowed, refused: bool [entries].
        exact: Whether every refusal was proved.
        insisted: Whether nodes are kept safe that the masks may never reach.
    """

    def __init__(
        self, clauses: Clauses, wanted: list[np.ndarray], kept: np.ndarray | None = None
    ) -> None:
        self.clauses, self._solver = clauses, clauses.solver()
        self.allowed = np.zeros(clauses.possible.size, bool)
        self.refused = ~clauses.possible.ravel()
        self.exact, self._model, self._calls = True, self.allowed.copy(), 0
        self.insisted = False
        if kept is not None:
            self.allowed |= kept.ravel()
        for entries in [*wanted, *np.flatnonzero(self.allowed)[:, None]]:
            self._solver.add_clause(clauses.variable[entries].tolist())
        self.exists = self._solve([], _FIRST_CONFLICTS)

    @property
    def work(self) -> int:
        """The effort so far, in units of about the loading of one clause."""
        propagations = int(self._solver.accum_stats()["propagations"])
        return self.clauses.size + propagations // 4 + 20 * self._calls

    def _solve(self, assumed: list[int], conflicts: int) -> bool | None:
        self._calls += 1
        self._solver.conf_budget(conflicts)
        answer: bool | None = self._solver.solve_limited(assumed)
        if answer:
            model = self._solver.get_model()[: self.clauses.count]
            self._model[self.clauses.possible.ravel()] = np.array(model) > 0
        return answer

    def insist(self, node: int, joint: int) -> bool:
        """Allow a joint move and make it safe at `node`, if that can be done."""
        pomdp = self.clauses.pomdp
        entries = pomdp.view[node] * pomdp.legal.shape[1] + pomdp.moves[joint]
        needed = [*self.clauses.variable[entries].tolist(), self.clauses.count + 1 + node]
        if not self._solve(needed, _LATER_CONFLICTS):
            return False
        self.allowed[entries] = self.insisted = True
        self._solver.append_formula([variable] for variable in needed)
        return True

    def offer(self, entries: np.ndarray) -> None:
        """Allow each of these distinct entries that safety permits, the earlier ones first."""
        size = 16
        while len(entries := entries[~self.allowed[entries] & ~self.refused[entries]]):
            batch = dict(zip(self.clauses.variable[entries[:size]].tolist(), entries, strict=False))
            place = {variable: i for i, variable in enumerate(batch)}
            answer: bool | None = True
            while not self._model[list(batch.values())].all():
                answer = self._solve(list(batch), _LATER_CONFLICTS)
                if answer is not False:
                    break
                # The last of a clash waits, since one before it may yet be refused.
                core, answer = self._solver.get_core(), True
                entry = batch.pop(last := max(core, key=place.__getitem__))
                if len(set(core)) == 1:
                    self.refused[entry] = True
                    self._solver.add_clause([-last])
            if answer:
                self.allowed[list(batch.values())] = True
                for variable in batch:
                    self._solver.add_clause([variable])
            elif size == 1:
                self.refused[entries[0]], self.exact = True, False
            smooth = answer and len(place) - len(batch) < 32
            size = min(2 * size, 4096) if smooth else max(size // 2, 1)

    def complete(self, cost: np.ndarray) -> np.ndarray:
        """Masks that allow all that they can, cheap entries first; empty at views never met."""
        pomdp, shape = self.clauses.pomdp, self.clauses.possible.shape
        while True:
            nodes = pomdp.under(self.allowed.reshape(shape)).base_node
            met = np.zeros(shape, bool)
            met[pomdp.view[nodes]] = True
            # A refusal without proof may be overturned, so that no mask stays empty.
            self.refused &= ~self._model
            where, agent, move = np.nonzero(~pomdp.safe_moves[nodes])
            self.refused.reshape(shape)[pomdp.view[nodes[where], agent], move] = True
            (entries,) = np.nonzero(met.ravel() & ~self.allowed & ~self.refused)
            if not len(entries):
                return self.allowed.reshape(shape) & met
            self.offer(entries[np.argsort(cost[entries], kind="stable")])
