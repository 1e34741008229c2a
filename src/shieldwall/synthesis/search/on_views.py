"""The search on views. They know no returns, so it looks for profiles that allow much."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shieldwall.errors import LimitError, NoShieldError
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.search import guidance
from shieldwall.synthesis.search.clauses import Clause, Grammar, spell
from shieldwall.synthesis.views.backend import established
from shieldwall.synthesis.views.choice import plain_profiles, team_of
from shieldwall.synthesis.views.composition import Composition
from shieldwall.synthesis.views.source import ViewSource

_ATTEMPTS, _TRIES_PER_CLAUSE = 8, 12

# Clauses, each with the agent that promises it.
Promises = frozenset[tuple[str, Clause]]


class ViewSearch:
    """Starts from the conjuncts that some alphabet covers, and adds clauses where a view fails."""

    def __init__(self, spec: Spec, budget: float, rng: np.random.Generator) -> None:
        self.spec, self.rng, self.source = spec, rng, ViewSource(spec, "contract")
        *fewer, self.plain = plain_profiles(self.source, spec.formula)
        self.seen: dict[Promises, Composition] = {}
        for profile in fewer:
            if team_of(self.source, spec.formula, profile).counterexample is None:
                self.plain = profile
        if not (start := self.judge(frozenset())).realisable:
            raise NoShieldError(f"The views have no contract. {start.counterexample}")
        self.deadline = time.process_time() + budget

    def judge(self, promises: Promises) -> Composition:
        if promises not in self.seen:
            obligations = dict(self.plain.obligations)
            for agent in self.spec.task.game.agents:
                own = spell(clause for owner, clause in promises if owner == agent)
                if own := [*filter(None, [obligations.get(agent)]), *own]:
                    obligations[agent] = " & ".join(own)
            self.seen[promises] = team_of(self.source, self.spec.formula, Profile(obligations))
        return self.seen[promises]

    def best(self, top: int) -> list[tuple[dict[str, str], float]]:
        """Certified profiles, each with the mean permissiveness of its views."""
        attempts = (self._attempt(noise=float(attempt > 0)) for attempt in range(_ATTEMPTS))
        teams = [self.seen[each] for each in dict.fromkeys(attempts) if each is not None]
        teams.sort(key=_permissiveness, reverse=True)
        kept = [team for team in teams[:top] if established(team).certified]
        return [(dict(team.profile.obligations), _permissiveness(team)) for team in kept]

    def _attempt(self, noise: float) -> Promises | None:
        promises: Promises = frozenset()
        while (team := self.judge(promises)).counterexample is not None:
            for promise in self._remedies(team, noise):
                if time.process_time() >= self.deadline:
                    return None
                if promise not in promises and self._fits(promises | {promise}):
                    promises |= {promise}
                    break
            else:
                return None
        for promise in sorted(promises, key=lambda each: (-each[1].size, str(each))):
            fewer = promises - {promise}
            if time.process_time() < self.deadline and self.judge(fewer).counterexample is None:
                promises = fewer
        return promises

    def _fits(self, promises: Promises) -> bool:
        try:
            return self.judge(promises).realisable
        except LimitError:
            return False

    def _remedies(self, team: Composition, noise: float) -> Iterator[tuple[str, Clause]]:
        """Clauses that forbid the end of a counterexample, and as little else as can be."""
        task = self.spec.task
        failures = [(goal, view) for goal in team.goals for view in team.failing(goal)]
        for goal, view in failures[:1]:
            own = [task.alphabet(agent, goal.labels) for agent in view.agents]
            graph = team.graphs[view].exactly(list(dict.fromkeys(sum(own, list[str]()))))
            if not graph.label_names:
                return
            grammar = Grammar(graph, [[n for n in each if n in graph.label_names] for each in own])
            solved = replace(team.solutions[view], formula=goal)
            steps = guidance.possible_steps(solved)
            useful = grammar.distinct(steps)
            severity = grammar.broken(steps)[useful] / len(steps.weight)
            score = grammar.broken(guidance.violating(solved))[useful]
            score /= (2 + grammar.sizes[useful]) * (0.1 + severity)
            score *= np.exp(noise * self.rng.normal(size=len(score)))
            for best in np.argsort(-score, kind="stable")[:_TRIES_PER_CLAUSE]:
                clause = grammar.clauses[useful[best]]
                able = [clause.labels <= set(alphabet) for alphabet in own]
                if score[best] > 0:
                    yield view.agents[able.index(True)], clause


def _permissiveness(team: Composition) -> float:
    return float(np.mean([solution.permissiveness for solution in team.solutions.values()]))
