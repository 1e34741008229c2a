"""Turning sets of clauses into profiles, and certifying each one once."""

import zlib
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from shieldwall.errors import LimitError
from shieldwall.logic.formula import Op
from shieldwall.logic.monitor import Monitor
from shieldwall.logic.syntax import conjuncts, parse
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.explicit.backend import on_shared_graph
from shieldwall.synthesis.explicit.product import build_product
from shieldwall.synthesis.explicit.region import Region
from shieldwall.synthesis.explicit.solution import Synthesis
from shieldwall.synthesis.search.clauses import Clause, spell, thresholds

Clauses = frozenset[Clause]


@dataclass(frozen=True, eq=False)
class Candidate:
    """`allowed` packs one bit for each row of the graph that play under the masks can take."""

    clauses: Clauses
    obligations: dict[str, str]
    realisable: bool = False
    certified: bool = False
    best_return: float | None = None
    permissiveness: float = 0.0
    allowed: bytes = b""

    @property
    def length(self) -> int:
        return sum(clause.size for clause in self.clauses)

    def rows(self) -> np.ndarray:
        return np.unpackbits(np.frombuffer(zlib.decompress(self.allowed), np.uint8)).astype(bool)


class Candidates:
    """Each profile holds the formula's conjuncts that some alphabet covers, and some clauses."""

    def __init__(self, spec: Spec) -> None:
        task, game = spec.task, spec.task.game
        self._task, self._request, self.formula = task, spec.request, spec.monitor
        self._solved = partial(on_shared_graph, spec)
        self.joint = self._solved("joint", [self.formula])
        self.graph = self.joint.graph
        every = [*self.formula.labels, *game.label_names, *thresholds(self.graph)]
        self.alphabets = {agent: task.alphabet(agent, every) for agent in game.agents}
        self._conjuncts = conjuncts(self.formula.formula, game.label_names)
        self.seen: dict[Clauses, Candidate] = {}
        self._owner = cache(self._find_owner)
        self.synthesis = lru_cache(maxsize=2)(self._synthesis)

    def _compile(self, formula: str) -> Monitor:
        return compile_formula(self._task, formula, self._request.limits)

    def _find_owner(self, formula: str) -> str | None:
        """Of the agents whose alphabets cover a formula, the one best able to keep it alone.

        The masks depend on the conjunction of the obligations only, so this is for readers.
        """
        monitor = self._compile(formula)
        able = [a for a in self.graph.agents if self._task.may_promise(a, monitor.labels)]
        if len(able) <= 1:
            return able[0] if able else None
        product = build_product(self.graph, [monitor], self._request.limits)

        def control(agent: str) -> int:
            return int(Region(product, self.graph.agents.index(agent), True).winning.sum())

        return max(able, key=control)

    def obligations(self, clauses: Clauses) -> dict[str, str]:
        labels = self._task.game.label_names
        obligations = {}
        for agent in self.graph.agents:
            own = [part for part in self._conjuncts if self._owner(part) == agent]
            own += spell(each for each in clauses if self._owner(spell([each])[0]) == agent)
            if len(own) > 1:
                own = [part if parse(part, labels).op is Op.ALWAYS else f"({part})" for part in own]
            obligations[agent] = " & ".join(own) or "true"
        return obligations

    def _synthesis(self, clauses: Clauses) -> Synthesis:
        return self._solved(
            "contract", list(map(self._compile, self.obligations(clauses).values()))
        )

    def __getitem__(self, clauses: Clauses) -> Candidate:
        if clauses not in self.seen:
            try:
                self.seen[clauses] = self._judge(clauses)
            except LimitError:
                if not clauses:
                    raise
                self.seen[clauses] = Candidate(clauses, {})
        return self.seen[clauses]

    def _judge(self, clauses: Clauses) -> Candidate:
        solved, obligations = self.synthesis(clauses), self.obligations(clauses)
        if not solved.certified:
            return Candidate(clauses, obligations, solved.realisable)
        if len(solved.frontier):
            # On a graph extended past that frontier, its masks might be others.
            return Candidate(clauses, obligations)
        taken = np.zeros(len(self.graph.edge_start), bool)
        taken[solved.product.base_row[solved.reachable.base_row]] = True
        allowed = zlib.compress(np.packbits(taken).tobytes(), 1)
        return Candidate(
            clauses, obligations, True, True, solved.best_return, solved.permissiveness, allowed
        )
