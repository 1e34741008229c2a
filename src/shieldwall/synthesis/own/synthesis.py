"""Certifying masks that each agent works out from what it alone has seen and done."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shieldwall.game.padding import shortest_observations
from shieldwall.graph.shared import graph_of
from shieldwall.graph.trace import Counterexample, counterexample
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.runtime.observations import SavedObservations
from shieldwall.runtime.saved import SavedShield
from shieldwall.solve.product import Unfolding
from shieldwall.spec.task import Task
from shieldwall.synthesis.certificate import Certificate, Outlook, claim_about
from shieldwall.synthesis.explicit.masks import sides
from shieldwall.synthesis.explicit.outlook import outlook_of
from shieldwall.synthesis.explicit.product import Product, build_product
from shieldwall.synthesis.explicit.region import Region
from shieldwall.synthesis.own.impossible import likely_clash, proved_clash
from shieldwall.synthesis.own.memory import (
    Budget,
    Exhausted,
    with_knowledge,
    with_notes,
    with_states,
)
from shieldwall.synthesis.own.pomdp import DecPomdp, numbered, plain_pomdp
from shieldwall.synthesis.own.search import Found, search
from shieldwall.synthesis.own.sensors import Sensor, sensors_of
from shieldwall.synthesis.own.tables import agent_table
from shieldwall.synthesis.own.witness import confusion

# The work of the search without memory, in units of about the loading of one clause.
EFFORT = 6_000_000
# The kinds of memory, in the order in which they are tried: what an agent keeps track of, and how
# many further states it has, whose meaning the search chooses.
_MEMORIES = (("", 2), ("notes", 1), ("knowledge", 1), ("", 3), ("", 4), ("knowledge", 2))


@dataclass(frozen=True, eq=False)
class OwnSynthesis:
    """One shield from own observations. Each result is worked out when it is first asked for.

    Attributes:
        formula: What the masks keep.
        obligations: One monitor for each agent, which they keep too; or none.
        name: What the certificate calls the shield.
        avoid: From the product, bool [nodes]: those that the team must never reach.
        memory: Whether agents may remember. They do where that makes a shield possible, or
            raises the best return.
        effort: Bounds the work; see `EFFORT`.
    """

    task: Task
    formula: Monitor
    obligations: Sequence[Monitor] = ()
    _: KW_ONLY
    name: str = "own"
    avoid: Callable[[Product], np.ndarray] | None = None
    memory: bool = True
    effort: int = EFFORT
    limits: Limits = DEFAULT_LIMITS

    @cached_property
    def product(self) -> Product:
        graph = graph_of(self.task.game, self.formula, self.limits)
        return build_product(graph, [self.formula, *self.obligations], self.limits)

    @cached_property
    def region(self) -> Region:
        """Where a team that saw everything could stay safe."""
        avoided = False if self.avoid is None else self.avoid(self.product)
        return Region(self.product, avoided=avoided)

    @cached_property
    def _part(self) -> Unfolding:
        return self.product.under(self.region.safe)

    @cached_property
    def sensors(self) -> list[Sensor]:
        """Each agent's, of the nodes of `pomdp`."""
        states = self.product.state[self._part.base_node]
        return sensors_of(self.task.game, self.product.graph.states[states])

    @cached_property
    def pomdp(self) -> DecPomdp:
        """Without memory."""
        product, part = self.product, self._part
        looks = np.stack([numbered(sensor.levels) for sensor in self.sensors], axis=1)
        legal = sides(product.available[part.base_node], product.graph.action_counts)
        return plain_pomdp(product, self.region.safe, part, looks, legal)

    @cached_property
    def place(self) -> np.ndarray:
        """For the nodes of `product` that are in `pomdp`, their number there."""
        place = np.zeros(len(self.product), int)
        place[self.pomdp.node] = np.arange(len(self.pomdp.node))
        return place

    @property
    def found(self) -> Found | None:
        return self._answer if isinstance(self._answer, Found) else None

    @property
    def counterexample(self) -> Counterexample | None:
        return None if isinstance(self._answer, Found) else self._answer

    @cached_property
    def _teams(self) -> list[tuple[int, ...]]:
        """Each agent alone, and then all together."""
        everyone = tuple(range(len(self.task.game.agents)))
        return list(dict.fromkeys([*((agent,) for agent in everyone), everyone]))

    @cached_property
    def _answer(self) -> Found | Counterexample:
        if len(self.region.losing_starts):
            return self._lost_anyway()
        game, pomdp = self.task.game, self.pomdp
        best, ended = search(pomdp, self.effort)
        for team in self._teams if best is None else ():
            if clash := proved_clash(pomdp, team, Budget(self.effort // 8 // len(self._teams))):
                verdict = f"No shield from own observations exists{self._proviso()}."
                return confusion(game, pomdp, clash, verdict, True)
        ruled_out = 1 if ended and best is None else 0
        ceiling = pomdp.best_return(pomdp.legal)
        for (tracked, states), team in itertools.product(
            _MEMORIES if self.memory else (), self._teams
        ):
            if best is not None and best.reaches(ceiling):
                break
            # A first shield is worth more work than a better one.
            budget = Budget(self.effort // (4 if best is None else 10) // len(self._teams))
            try:
                larger = self._with_memory(team, tracked, states, budget)
            except Exhausted:
                continue
            found, ended = search(larger, self.effort // 50)
            if found is not None and (best is None or found.beats(best)):
                best = found
            if best is None and ended and not tracked and team == self._teams[-1]:
                ruled_out = states
        if best is not None:
            return best
        verdict = "No shield from own observations was found, though one may exist"
        if ruled_out:
            most = "without memory" if ruled_out == 1 else f"with up to {ruled_out} memory states"
            verdict += f". There is none {most}{self._proviso()}."
        else:
            verdict += ": the search reached its limit of effort."
        clash = likely_clash(pomdp)
        return confusion(game, pomdp, clash, verdict, False) if clash else Counterexample(verdict)

    def _with_memory(
        self, team: tuple[int, ...], tracked: str, states: int, budget: Budget
    ) -> DecPomdp:
        pomdp = self.pomdp
        if tracked == "notes":
            pomdp = with_notes(pomdp, team, [sensor.levels for sensor in self.sensors], budget)
        elif tracked == "knowledge":
            pomdp = with_knowledge(pomdp, team, budget)
        return with_states(pomdp, team, states, budget) if states > 1 else pomdp

    def _proviso(self) -> str:
        """What a proof that there is no shield takes for granted."""
        terms = []
        if self.product.frontier.any():
            terms.append("stays within the states that were explored")
        if self.avoid is not None:
            terms.append("stays out of the states to be avoided")
        if not len(self.region.losing_starts):
            if any(sensor.unread for sensor in self.sensors):
                terms.append("reads no feature that depends on the time or is not finite")
            if any(sensor.blurred for sensor in self.sensors):
                terms.append("ignores differences of a few millionths")
        return f" that {' and '.join(terms)}" if terms else ""

    def _lost_anyway(self) -> Counterexample:
        path, rejecting = self.region.forced_violation()
        broken = [self.product.monitors[i] for i in rejecting]
        what = f"{broken[0].formula} can be violated" if broken else "the team can be forced out"
        cause = (
            f"No shield exists{self._proviso()}, even on the true state: against the best "
            f"defence, {what} by step {len(path) - 1}."
        )
        labels = [label for monitor in broken for label in monitor.labels]
        return counterexample(cause, self.task.game, self.product.graph, path, labels)

    @cached_property
    def reachable(self) -> Unfolding:
        """The product of graph and shield: all that the masks let happen, by allowed rows only.

        Its `base_node` is a node of `product`, and its `base_row` a row of the graph, as
        `Product.payoffs` takes it. With memory, several nodes share a `base_node`.
        """
        assert self.found is not None
        pomdp = self.found.pomdp
        under = pomdp.under(self.found.masks)
        node = pomdp.node[under.base_node]
        rows, memory = pomdp.graph_row[under.base_row], self.product.memory[node]
        return under._replace(base_node=node, base_row=rows, memory=memory)

    def _stated(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What is claimed and counted whether or not there is a shield."""
        product, agents = self.product, self.task.game.agents
        claim: dict[str, Any] = {"name": self.name, "basis": product.graph.basis, "sees": "own"}
        claim["formula"] = self.formula.formula
        if self.obligations:
            texts = (monitor.formula for monitor in self.obligations)
            claim["obligations"] = dict(zip(agents, texts, strict=True))
        result: dict[str, Any] = {
            "safe_states": int((~product.frontier).sum()),
            "winning_states": int(self.region.winning.sum()),
        }
        return claim, result

    def refusal(self, why: Counterexample | None) -> Certificate:
        claim, result = self._stated()
        return Certificate(**claim, **result, counterexample=why)

    def _outlook(self) -> Outlook:
        return outlook_of(self.task.game, self.formula, self.product, self.reachable, self.limits)

    def certificate(self) -> Certificate:
        """A "no" is a result, with its counterexample; only bad input raises."""
        if (found := self.found) is None:
            return self.refusal(self.counterexample)
        (claim, result), agents = self._stated(), self.task.game.agents

        claim["best_return"], pomdp = found.best_return, found.pomdp
        tables = (
            agent_table(found, i, sensor, self.place) for i, sensor in enumerate(self.sensors)
        )
        width = self.sensors[0].width
        shortest = shortest_observations(self.task.game, width)
        shield = SavedObservations(
            agents=agents, tables=tuple(tables), width=width, shortest=shortest
        )
        described, views = shield.claim(), pomdp.view[pomdp.under(found.masks).base_node]
        views = views[views[:, 0] > 0]
        allowed = found.masks.sum(axis=1)[views]
        offered = pomdp.legal.sum(axis=1)[views] / np.array(pomdp.updates)
        return Certificate(
            **claim,
            **result,
            mask_sizes=int(allowed.sum()),
            permissiveness=float((allowed / offered).mean()) if len(views) else 1.0,
            details={
                "features": described["features"],
                "memory_states": described["memory_states"],
                "maximal": found.maximal,
                "central_best_return": self.pomdp.best_return(self.pomdp.legal),
            },
            _outlook=self._outlook,
            _shield=SavedShield(claim_about(self.task, **claim | described), shield.to_arrays()),
        )
