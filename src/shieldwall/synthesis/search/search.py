"""The search: grow a contract where it fails, shrink it where it can, and rank the results."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cmp_to_key

import numpy as np

from shieldwall.display import Table, Tabular, cell
from shieldwall.errors import InputError, LimitError, NoShieldError
from shieldwall.progress import progress
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import can_derive
from shieldwall.synthesis.digest import alike
from shieldwall.synthesis.explicit.solution import falls_short
from shieldwall.synthesis.search import guidance
from shieldwall.synthesis.search.candidates import Candidate, Candidates, Clauses
from shieldwall.synthesis.search.clauses import Grammar
from shieldwall.timing import stopwatch

_MOST_CLAUSES = 24  # in one attempt, before it is shrunk
_TRIES_PER_CLAUSE = 6
_ATTEMPTS = 8  # made in any case, for variety
_FUTILE_ATTEMPTS = 32  # in a row that try nothing new, after which the search gives up


@dataclass(frozen=True)
class Found:
    """A certified profile."""

    obligations: dict[str, str]
    best_return: float | None
    permissiveness: float


@dataclass(frozen=True)
class SearchResult(Tabular):
    """What `search` found. It is true if that is at least one profile.

    Attributes:
        profiles: Best first: by best return, then permissiveness, then brevity. Without rewards,
            they are chosen to differ from each other in what they allow.
        joint_best_return: What a central shield leaves, and so the most that any contract can.
        candidates: How many profiles were tried.
        seconds: The time taken, without exploration and compilation.
    """

    profiles: tuple[Found, ...]
    joint_best_return: float | None
    candidates: int
    seconds: float

    def __bool__(self) -> bool:
        return bool(self.profiles)

    def _table(self) -> Table:
        rows = [
            (rank, found.best_return, found.permissiveness, _lines(found.obligations))
            for rank, found in enumerate(self.profiles, 1)
        ]
        note = (
            f"{len(self.profiles) or 'No'} profiles kept, of {self.candidates} tried in "
            f"{self.seconds:.1f} s. Best return of a joint shield: {cell(self.joint_best_return)}"
        )
        return Table(rows, ("rank", "best return", "permissiveness", "obligations"), [note])


def _lines(obligations: dict[str, str]) -> str:
    return "\n".join(f"{agent}: {text}" for agent, text in alike(obligations).items())


class _OutOfTime(Exception):
    pass


def search(spec: Spec, *, budget: float, top: int, seed: int) -> SearchResult:
    """Raises `NoShieldError` if not even a central shield keeps the formula."""
    if not 0 <= budget < float("inf") or top < 1 or seed < 0:
        raise InputError(
            f"The budget ({budget}) and the seed ({seed}) must be finite and at least 0, "
            f"and --top ({top}) at least 1."
        )
    with stopwatch() as seconds:
        try:
            candidates = Candidates(spec)
        except LimitError as error:
            if spec.task.views is None and not can_derive(spec.task.game):
                raise
            found, tried = _on_views(spec, error, budget, top, seed)
            return SearchResult(tuple(found), None, tried, seconds())
        if not candidates.joint.certified:
            raise NoShieldError(
                f"No contract exists. {candidates.joint.counterexample(spec.task.game)}"
            )
        run = _Search(candidates, budget, np.random.default_rng(seed))
        with progress("Searching, CPU-seconds", budget) as run.report, suppress(_OutOfTime):
            run.run(top)
        found = [Found(c.obligations, c.best_return, c.permissiveness) for c in run.best(top)]
    return SearchResult(tuple(found), run.ceiling, len(candidates.seen), seconds())


def _on_views(
    spec: Spec, too_large: LimitError, budget: float, top: int, seed: int
) -> tuple[list[Found], int]:
    from shieldwall.synthesis.search.on_views import ViewSearch
    from shieldwall.synthesis.views.unasked import last_resort

    with last_resort(f"{too_large} ") if spec.task.views is None else nullcontext():
        run = ViewSearch(spec, budget, np.random.default_rng(seed))
        return [Found(own, None, share) for own, share in run.best(top)], len(run.seen)


class _Search:
    def __init__(self, candidates: Candidates, budget: float, rng: np.random.Generator) -> None:
        self.candidates, self.budget, self.rng = candidates, budget, rng
        self.report: Callable[[float], None] = lambda seconds: None
        self.ceiling = candidates.joint.best_return
        # The plain profile is tried whatever the budget; it also compiles the solver.
        self.plain = candidates[frozenset()]
        self.kept = [self.plain]
        self.began = time.process_time()

    def spend(self) -> None:
        spent = time.process_time() - self.began
        self.report(spent)
        if spent >= self.budget:
            raise _OutOfTime

    def judge(self, clauses: Clauses) -> Candidate:
        if clauses not in self.candidates.seen:
            self.spend()
        return self.candidates[clauses]

    def optimal(self, candidate: Candidate) -> bool:
        return candidate.certified and not falls_short(candidate.best_return, self.ceiling)

    def run(self, top: int) -> None:
        self.spend()
        self.grammar = Grammar(self.candidates.graph, self.candidates.alphabets.values())
        steps = guidance.possible_steps(self.candidates.joint)
        self.useful = self.grammar.distinct(steps)
        self.severity = self.grammar.broken(steps) / max(len(steps.weight), 1)
        singles = [self.grammar.clauses[i] for i in self.useful]
        for attempt in range(_ATTEMPTS):
            self.attempt(self.plain, noise=0.3 * (attempt > 0))
        # Guidance aims at the ceiling. Where that is out of reach, and for variety, try clauses
        # one at a time, shortest first, between further attempts.
        futile = 0
        while singles or futile < _FUTILE_ATTEMPTS:
            enough = top if self.ceiling is not None else 8 * top
            done = len({each.allowed for each in self.kept if self.optimal(each)})
            if done >= enough or (done and self.ceiling is not None and len(self.kept) >= 8 * top):
                return
            tried = len(self.candidates.seen)
            for clause in singles[:16]:
                leader = min(self.kept, key=_rank)
                for base in dict.fromkeys([self.plain, leader]):
                    added = self.judge(base.clauses | {clause})
                    if added.certified and (base is self.plain or _compare(added, base, 1) < 0):
                        self.kept.append(added)
            del singles[:16]
            self.attempt(self.kept[self.rng.integers(len(self.kept))], noise=1.0)
            futile = futile + 1 if len(self.candidates.seen) == tried else 0

    def attempt(self, start: Candidate, noise: float) -> None:
        current: Candidate | None = start
        path = []
        while current is not None:
            path.append(current)
            stop = self.optimal(current) or len(current.clauses) >= _MOST_CLAUSES
            current = None if stop else self.grow(current, noise)
        best = min(path, key=_rank)
        if best.certified:
            self.kept.append(self.shrink(best))

    def grow(self, current: Candidate, noise: float) -> Candidate | None:
        """Add a clause that forbids what is to blame, and that the best play keeps if possible."""
        self.spend()
        if not current.realisable:
            return None
        solved = self.candidates.synthesis(current.clauses)
        guide = solved if current.certified else self.candidates.joint
        play = guidance.best_play(guide, self.rng)
        blame = guidance.crowding(solved, play) if current.certified else guidance.violating(solved)
        gain = self.grammar.broken(blame)[self.useful]
        cost = self.grammar.broken(guidance.steps_of(guide.product, *play))[self.useful]
        bulk = 2 + self.grammar.sizes[self.useful] + self.severity[self.useful]
        score = gain / bulk * np.exp(noise * self.rng.normal(size=len(gain)))
        score /= 1 + 10 * cost / np.maximum(gain, 1e-300)
        order = np.lexsort((-score, cost > 0))
        for i in self.useful[order[gain[order] > 0]][:_TRIES_PER_CLAUSE]:
            if self.grammar.clauses[i] not in current.clauses:
                grown = self.judge(current.clauses | {self.grammar.clauses[i]})
                if grown.realisable:
                    return grown
        return None

    def shrink(self, candidate: Candidate) -> Candidate:
        """Drop every clause that the return can do without, longest first."""
        for clause in sorted(candidate.clauses, key=lambda clause: (-clause.size, clause)):
            smaller = self.judge(candidate.clauses - {clause})
            if smaller.certified and not falls_short(smaller.best_return, candidate.best_return):
                return self.shrink(smaller)
        return candidate

    def best(self, top: int) -> list[Candidate]:
        """The finished profiles, and any better one that the budget left unshrunk."""
        pool = [each for each in self.kept if each.certified]
        seen = [each for each in self.candidates.seen.values() if each.certified]
        if seen:
            leader = min(seen, key=_rank)
            if all(_compare(leader, each, 1) < 0 for each in pool):
                pool.append(leader)
        # Profiles that allow the same play are one profile, in its briefest spelling.
        briefest = {each.allowed: each for each in sorted(pool, key=lambda each: -each.length)}
        ranked = sorted(briefest.values(), key=_rank)
        return ranked[:top] if self.ceiling is not None else sorted(_varied(ranked, top), key=_rank)


def _compare(a: Candidate, b: Candidate, criteria: int = 3) -> int:
    """Negative if `a` ranks first, by this many of: return, permissiveness and brevity."""
    gaps = (
        falls_short(a.best_return, b.best_return) - falls_short(b.best_return, a.best_return),
        int(np.sign(b.permissiveness - a.permissiveness)),
        a.length - b.length,
    )
    return b.certified - a.certified or next(filter(None, gaps[:criteria]), 0)


_rank = cmp_to_key(_compare)


def _varied(ranked: list[Candidate], top: int) -> list[Candidate]:
    """The first, and then each time the one whose play overlaps least with those chosen."""
    rows = {each: each.rows() for each in ranked}

    def overlap(a: Candidate, b: Candidate) -> float:
        return float((rows[a] & rows[b]).sum() / max((rows[a] | rows[b]).sum(), 1))

    chosen = ranked[:1]
    while len(chosen) < min(top, len(ranked)):
        rest = [each for each in ranked if each not in chosen]
        chosen.append(min(rest, key=lambda each: max(overlap(each, other) for other in chosen)))
    return chosen
