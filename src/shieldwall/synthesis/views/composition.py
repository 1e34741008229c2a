"""Solving each view for its share of a profile, and putting the guarantees together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.sampling import start_states
from shieldwall.graph.trace import Counterexample
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.projection import Projection
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.obligations import compile_obligations
from shieldwall.spec.profile import Profile
from shieldwall.spec.projection import write_projection
from shieldwall.spec.task import Task
from shieldwall.spec.view import View, can_end
from shieldwall.synthesis.certificate import Certificate, claim_about
from shieldwall.synthesis.views.derived import DerivedView
from shieldwall.synthesis.views.ending import common_ending
from shieldwall.synthesis.views.fallback import fallbacks
from shieldwall.synthesis.views.solution import ViewSynthesis
from shieldwall.synthesis.views.source import ViewSource
from shieldwall.synthesis.views.view_graph import ViewGraph
from shieldwall.timing import compiling


@dataclass(frozen=True, eq=False)
class Composition:
    """One profile on a task's views. Each result is worked out when it is first asked for.

    The obligations shape the masks. The *goals*, which are the conjuncts of the formula and of
    what views assume, only look on, and each must hold in some view. By induction over the steps,
    and within a step over `order`, they then all hold in the true game, provided that the views
    cover it.

    Attributes:
        profile: With every agent's obligation in plain text.
    """

    source: ViewSource
    formula: str
    profile: Profile
    _solved: dict[tuple[Any, ...], ViewSynthesis] = field(default_factory=dict, init=False)

    @property
    def task(self) -> Task:
        return self.source.task

    @property
    def kind(self) -> str:
        return self.source.kind

    @property
    def limits(self) -> Limits:
        return self.source.limits

    @cached_property
    def views(self) -> tuple[View, ...]:
        with compiling():
            return self.source.views(self.formula, self.profile)

    @cached_property
    def graphs(self) -> dict[View, ViewGraph]:
        return {view: ViewGraph(view, self.limits) for view in self.views}

    @cached_property
    def projection(self) -> Projection:
        with compiling():
            return Projection(**write_projection(self.task.game, self.views))

    def monitors(self, formula: str) -> list[Monitor]:
        """One for each conjunct."""
        return [self.source.monitor(part) for part in self.source.conjuncts(formula)]

    @cached_property
    def goals(self) -> dict[Monitor, list[View]]:
        """Each goal, with the views that can express it."""
        goals = {goal: self._able(goal, "the formula") for goal in self.monitors(self.formula)}
        for view in self.views:
            for goal in self.monitors(view.assumes) + self.monitors(view.assumes_earlier):
                if goal not in goals:
                    goals[goal] = self._able(goal, f"what the view {view.name!r} assumes")
        return goals

    @cached_property
    def shares(self) -> dict[View, list[Monitor]]:
        """For each view and each of its agents, all of the obligation that it can express."""
        parts: dict[View, dict[str, list[str]]] = {view: {} for view in self.views}
        for agent, obligation in self.profile.obligations.items():
            for part in self.monitors(obligation):
                compile_obligations(self.task, {agent: part.formula}, self.limits)
                home = None if self.source.sharing else agent
                for view in self._able(part, f"the obligation of {agent}", home):
                    owner = agent if agent in view.agents else view.agents[0]
                    parts[view].setdefault(owner, []).append(f"({part.formula})")
        return {
            view: [self.source.monitor(_conjunction(own.get(a, []))) for a in view.agents]
            for view, own in parts.items()
        }

    def _able(self, part: Monitor, source: str, agent: str | None = None) -> list[View]:
        near = [view for view in self.views if agent is None or agent in view.agents]
        knowing = [view for view in near if all(map(view.knows, part.labels))]
        able = [view for view in knowing if view.expresses(part.formula)]
        if able:
            return able
        unseen = [name for name in part.labels if not any(view.knows(name) for view in near)]
        if knowing:
            inexact = {*knowing[0].understates, *knowing[0].overstates} & set(part.labels)
            cause = f"{knowing[0].name!r} knows {', '.join(sorted(inexact))} one way round only"
        else:
            cause = f"none knows {unseen[0]}" if unseen else "none knows all of its labels"
        raise InputError(
            f"No view{f' of {agent}' if agent else ''} can express {part.formula}, from {source}: "
            f"{cause}. Write it as conjuncts that each fit one view, or use the whole graph of a "
            "smaller instance."
        )

    def labels(self, view: View) -> list[str]:
        """The true labels that the guarantee reads from a view."""
        used = [*self.shares[view], *(goal for goal, able in self.goals.items() if view in able)]
        return list(dict.fromkeys(label for monitor in used for label in monitor.labels))

    @cached_property
    def _fallbacks(self) -> dict[str, int]:
        return fallbacks(self.views, lambda view, held: self._solution(view, held).realisable)

    @cached_property
    def _starts(self) -> dict[View, np.ndarray]:
        # Derived views that are alike all have the starts of each, and so they share a table.
        starts = {v: v.graph.starts for v in self.views if isinstance(v, DerivedView)}
        if len(starts) == len(self.views):
            return dict(starts.items())
        keys = self.projection.keys(start_states(self.task.game)).T
        return {
            view: starts[view] if view in starts else np.unique(self.graphs[view].find(own))
            for view, own in zip(self.views, keys, strict=True)
        }

    @property
    def _starts_known(self) -> bool:
        return all(starts.min() >= 0 for starts in self._starts.values())

    @property
    def realisable(self) -> bool:
        return self._starts_known and all(each.realisable for each in self.solutions.values())

    def _solution(self, view: View, held: Mapping[str, int]) -> ViewSynthesis:
        fallback = {i: held[agent] for i, agent in enumerate(view.agents) if agent in held}
        if (key := (view, *fallback.items())) not in self._solved:
            graph = self.graphs[view].renamed(self.labels(view), self._starts[view])
            self._solved[key] = ViewSynthesis(
                graph,
                self.kind,
                self.shares[view],
                self.source.monitor("true"),
                limits=self.limits,
                fallback=fallback,
            )
        return self._solved[key]

    @cached_property
    def solutions(self) -> dict[View, ViewSynthesis]:
        return {view: self._solution(view, self._fallbacks) for view in self.views}

    def losses(self) -> dict[View, np.ndarray]:
        """The views that are to blame for the counterexample, each with its states that lose."""
        blamed = [view for view, solution in self.solutions.items() if not solution.realisable]
        lost = {}
        for view in blamed or [view for goal in self.goals for view in self.failing(goal)]:
            lost[view] = np.zeros(self.solutions[view].graph.state_count, bool)
            for region in self.solutions[view].regions:
                won = region.product.state[region.winning]
                lost[view] |= ~np.isin(np.arange(len(lost[view])), won)
        return lost

    def failing(self, goal: Monitor) -> list[View]:
        """The views that fail a goal: none if one keeps it, unless they have only shares of it."""
        able = self.goals[goal]
        failing = [view for view in able if goal not in self._kept[view]]
        shared = any(isinstance(view, DerivedView) and view.source.share for view in failing)
        return failing if shared or len(failing) == len(able) else []

    @cached_property
    def _kept(self) -> dict[View, dict[Monitor, np.ndarray]]:
        """The goals that hold in each view, with the states that their monitors can be in."""
        kept: dict[View, dict[Monitor, np.ndarray]] = {view: {} for view in self.views}
        for goal, able in self.goals.items():
            for view in able:
                if (states := self.solutions[view].reached(goal)) is not None:
                    kept[view][goal] = states
        return kept

    @cached_property
    def order(self) -> list[View]:
        """The views, each after those that ensure what it assumes of the same step.

        Views that rely on each other in a circle, and those that rely on them, are left out.
        """
        order: list[View] = []
        ensured: set[Monitor] = set()
        waiting = {view: self.monitors(view.assumes) for view in self.views}
        while ready := [view for view, assumed in waiting.items() if ensured.issuperset(assumed)]:
            for view in ready:
                order.append(view)
                ensured.update(self._kept[view])
                del waiting[view]
        return order

    @cached_property
    def _ending(self) -> list[str] | None:
        if not can_end(self.task.game):
            return []
        reached = {
            goal: next(self._kept[view][goal] for view in self.order if goal in self._kept[view])
            for goal in self.monitors(self.formula)
        }
        return common_ending(reached)

    @cached_property
    def counterexample(self) -> Counterexample | None:
        """Why the views give no guarantee, even if they cover the game."""
        # Whatever no view can express is refused before anything is explored.
        _ = self.goals, self.shares, self._fallbacks
        for view, starts in self._starts.items():
            if starts.min() < 0:
                cause = "A start state of the game projects onto a state that the view never has."
                return self.within(view, Counterexample(cause))
        for view, solution in self.solutions.items():
            if not solution.realisable:
                return self.within(view, solution.why_unrealisable(view.game))
        for goal in self.goals:
            if able := self.failing(goal):
                found = replace(self.solutions[able[0]], formula=goal).counterexample(able[0].game)
                assert found is not None
                if goal not in self.monitors(self.formula):
                    found = replace(found, cause=f"{found.cause} A view assumes that formula.")
                return self.within(able[0], found)
        if circular := [view.name for view in self.views if view not in self.order]:
            return Counterexample(
                f"What the views {', '.join(circular)} assume of the same step rests on a circle. "
                "Break it: let a view foresee its neighbour's violation, and use assumes_earlier."
            )
        if self._ending is None:
            return Counterexample(
                "Each conjunct of the formula holds, but what they still ask for when an episode "
                "ends may be contradictory, which would violate the formula as a whole."
            )
        return None

    def within(self, view: View, found: Counterexample) -> Counterexample:
        names = (view.game or self.task.game).action_names
        return replace(found, cause=f"In the view {view.name!r}: {found.cause}", action_names=names)

    @cached_property
    def certificate(self) -> Certificate:
        """The result, before the views have been tested against the game."""
        claim: dict[str, Any] = {
            "name": f"{self.kind}:{self.profile.name}",
            "basis": "tested",
            "formula": self.formula,
            "obligations": dict(self.profile.obligations),
            "best_return": None,
        }
        result: dict[str, Any] = {"counterexample": self.counterexample}
        if self._starts_known:
            result |= self._counts()
        if self.counterexample is None:
            result["_shield"] = self._saved(claim)
        return Certificate(**claim, **result)

    def _counts(self) -> dict[str, Any]:
        regions = {
            view.name + ("" if region.agent is None else f"/{view.agents[region.agent]}"): region
            for view, solution in self.solutions.items()
            for region in solution.regions
        }
        counts: dict[str, Any] = {
            "safe_states": {name: len(region.product) for name, region in regions.items()},
            "winning_states": {name: int(region.winning.sum()) for name, region in regions.items()},
        }
        if self.realisable:
            counts["mask_sizes"] = sum(each.mask_sizes for each in self.solutions.values())
        return counts

    def _saved(self, claim: Mapping[str, Any]) -> SavedShield:
        listed = []
        arrays: dict[str, np.ndarray] = {}
        numbers: dict[tuple[Any, ...], int] = {}
        for view, solution in self.solutions.items():
            table = solution.view_table(self.graphs[view].keys, max(self.task.game.action_counts))
            content = tuple((part.shape, part.tobytes()) for part in table.to_arrays("").values())
            number = numbers.setdefault(content, len(numbers))
            arrays |= table.to_arrays(f"view_{number}_")
            listed.append({"name": view.name, "agents": list(view.agents), "table": number})
        return SavedShield(
            claim_about(
                self.task,
                layout="views",
                **claim,
                views=listed,
                order=[view.name for view in self.order],
                ending=self._ending,
                projection=vars(self.projection),
            ),
            arrays,
        )


def _conjunction(parts: Sequence[str]) -> str:
    return parts[0][1:-1] if len(parts) == 1 else " & ".join(parts) or "true"
