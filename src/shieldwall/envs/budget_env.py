"""A probabilistic shield around a black box."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from shieldwall.envs.labelled import LabelledEnv
from shieldwall.envs.masked import Infos, StepResult, require_replacement, without_mask
from shieldwall.errors import InputError, ShieldError
from shieldwall.game.joint_graph import TERMINAL
from shieldwall.game.outside import Declared, WrappedEnv, with_features
from shieldwall.infer.black_box import BlackBox, require_graph_agents
from shieldwall.runtime.actions import Vector, combinations, existing_actions
from shieldwall.runtime.arrays import draw_allowed
from shieldwall.runtime.budget_rule import BudgetLayout
from shieldwall.runtime.layout import Reading
from shieldwall.runtime.stepper import UNKNOWN, Stepper
from shieldwall.spec.abstraction import letter_of
from shieldwall.spec.observed import NO_NODE
from shieldwall.synthesis.risk.agent_bundle import AgentBundle, start_budget
from shieldwall.synthesis.risk.bundle import save_bundles


class _CheckedLabels(LabelledEnv):
    """Refuses a misshapen observation before the safety model stumbles over it."""

    def __init__(self, env: ParallelEnv, bundle: AgentBundle) -> None:
        super().__init__(env, bundle.abstraction, bundle.agent_id)
        self._declared = Declared(env)

    def _charge(self, observations: Mapping[str, Any], infos: Infos) -> Infos:
        if self.agent_id in observations:
            self._declared.require({self.agent_id: observations[self.agent_id]})
        return super()._charge(observations, infos)


class BudgetEnv(WrappedEnv):
    """What `shield_black_box` returns. Agents that the graph has as chance are played inside.

    The shielded agent's observation is flattened and followed by the budget's features, and its
    info has `cost` and `cumulative_cost`. Other agents keep their observations and masks.
    """

    def __init__(
        self,
        env: ParallelEnv,
        bundle: AgentBundle,
        *,
        bound: float,
        fallback: int | None,
        mode: str,
        mask: str,
        on_forbidden: str,
    ) -> None:
        observed, self._graph = bundle._observed, bundle._risks.graph
        graph, agent = self._graph, bundle.agent_id
        assert graph.max_steps is not None
        self._agent, self._nodes = agent, observed.nodes
        self._labelled = _CheckedLabels(env, bundle)
        self._box = box = BlackBox(self._labelled, observed.others, graph.max_steps)
        require_graph_agents(box, graph.agents, graph.action_counts)
        require_replacement(mode, on_forbidden)
        super().__init__(env, box.agents, box.action_counts, mask=mask, on_forbidden=on_forbidden)
        # The environment may keep some of the graph's agents to itself, so the places can differ.
        self._place, self._graph_place = box.agents.index(agent), graph.agents.index(agent)
        self._open, self._count = observed.unseen_start > 0, box.action_counts[self._place]
        _check_fallback(fallback, self._open, self._count)
        saved = save_bundles(
            [bundle._risks],
            start_budget(bundle, bound),
            mode,
            claim={"agents": list(graph.agents), "action_counts": list(graph.action_counts)},
            fallback=None if fallback is None else self._for_graph(fallback),
        )
        self._stepper, self._certain = (
            Stepper(BudgetLayout.read(saved)),
            bound == 0 and not self._open,
        )
        self._existing, self.fallbacks = existing_actions(graph.action_counts), 0
        self._starts = frozenset(graph.starts.tolist())
        self._node = NO_NODE
        self._successors: dict[tuple[int, int], set[int]] = {}
        self._vectors = list(map(tuple, graph.states.tolist()))
        self._letters = [graph.true_labels(node) for node in range(graph.state_count)]

        self.possible_agents = list(box.agents)
        self._space = without_mask(env.observation_space(agent))
        for other in box.agents:
            features = 3 if other == agent else 0
            self._declare(
                other, with_features(without_mask(env.observation_space(other)), features)
            )
        self._masks = np.zeros((len(box.agents), max(box.action_counts)), np.int8)
        self._counted = self._displaced = False

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        self._begin(seed)
        self._counted, self.agents = False, []  # an error below leaves no episode
        infos = self._box.reset(seed, options)
        node = self._locate()
        if not self._open and node not in self._starts:
            raise self._void("no episode of the graph starts")
        self._stepper.start(
            Reading(self._vectors[node] if node in self._starts else UNKNOWN, self._existing)
        )
        self.agents = list(self._box.acting)
        return self._show(infos)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        box, live = self._box, self.agents
        proposed, policy = self._read(actions)
        executed = self._execute(proposed, policy)
        self._count_interventions(proposed, executed)
        self.agents = []  # an error below ends the episode
        places = self._reader.places
        rewards, infos = box.step({agent: executed[places[agent]] for agent in live}, self._rng)
        violation = int(self._labelled.cumulative_cost > 0 and not self._counted)
        self._counted |= violation == 1
        self._count_step(violation)
        if violation and self._certain:
            raise self._void("a step was unsafe though the bound is 0")
        if self._agent in live:
            before, node = self._node, self._locate()
            if not self._open and not self._leads(before, executed[self._place], node):
                raise self._void(f"the graph has no step from {self._nodes.key(before)!r} to it")
            vector = UNKNOWN if node == NO_NODE else self._vectors[node]
            self.fallbacks -= int(self._stepper.memory.fallbacks)
            self._stepper.advance(
                self._for_graph(executed[self._place]), Reading(vector, self._existing)
            )
            self.fallbacks += int(self._stepper.memory.fallbacks)
        self.agents = live
        observations, infos = self._show(infos, proposed, executed, violation)
        self.agents = list(box.acting)
        if not self.agents:
            self._end()
        terminated = {agent: agent in box.terminated for agent in live}
        truncated = {agent: agent not in box.acting and not terminated[agent] for agent in live}
        return observations, {a: rewards[a] for a in live}, terminated, truncated, infos

    def _for_graph(self, action: int) -> Vector:
        """The stepper reads only the shielded agent's action."""
        return tuple(action if agent == self._agent else 0 for agent in self._graph.agents)

    def _execute(self, proposed: Vector, policy: np.ndarray | None) -> Vector:
        executed = list(proposed)
        for agent in self.agents:
            place = self._reader.places[agent]
            if agent == self._agent and not self._displaced:
                shares = None
                if policy is not None:
                    shares = np.zeros((len(self._graph.agents), max(self._graph.action_counts)))
                    shares[self._graph_place, : self._count] = policy[place, : self._count]
                chosen = self._stepper.act(self._for_graph(proposed[place]), shares, self._rng)
                executed[place] = chosen[self._graph_place]
            elif not self._masks[place, proposed[place]]:
                executed[place] = draw_allowed(self._masks[place], self._rng)
        return tuple(executed)

    def _locate(self) -> int:
        """The current node, checked against what the environment itself shows."""
        moment, labelled = self._box.moment, self._labelled
        self._node = node = self._nodes.find(moment)
        if node == NO_NODE:
            if not self._open:
                raise ShieldError(
                    f"The environment shows {dict(moment.observations)}, which is no state of the "
                    "graph, so the guarantee is void. Was it built for other rules or parameters?"
                )
        elif (
            letter_of(labelled.abstraction, labelled.safety_state, self._agent)
            != (self._letters[node])
        ):
            raise self._void("the safety model labels the observation otherwise than the graph")
        elif self._agent in self._box.acting and self._graph.kind[node] == TERMINAL:
            raise self._void(f"the graph ends the game of {self._agent}, but it goes on")
        return node

    def _leads(self, node: int, action: int, successor: int) -> bool:
        """Whether the shielded agent's action can lead there, whatever the others do."""
        if (node, action) not in self._successors:
            edges = self._graph.edges(node)
            self._successors[node, action] = {
                edge.successor for edge in edges if edge.joint_action[self._graph_place] == action
            }
        return successor in self._successors[node, action]

    def _void(self, cause: str) -> ShieldError:
        return ShieldError(
            f"In the state {self._nodes.key(self._node)!r}, {cause}. The guarantee is void: the "
            "graph is about other rules, or its nodes do not hold the whole state."
        )

    def _show(self, infos: Infos, *step: Any) -> tuple[dict[str, Any], Infos]:
        box, masks, seen = self._box, np.ones_like(self._masks), {}
        for agent in self.agents:
            place = self._reader.places[agent]
            seen[place] = box.moment.observations[agent]
            if agent in box.acting:
                own = self._own_mask() if agent == self._agent else box.masks[agent]
                masks[place, : len(own)] = own
        if self._agent in self.agents:
            flat: Any = spaces.flatten(self._space, seen[self._place])
            features = self._stepper.features()[self._graph_place]
            seen[self._place] = np.concatenate([flat, features], dtype=np.float32)
        self._masks = masks
        observations, ours = self._present(seen, masks.copy(), *step)
        for agent, added in ours.items():
            # The environment's own mask allows more than the shield does.
            theirs = {k: v for k, v in infos.get(agent, {}).items() if k != "action_mask"}
            ours[agent] = {**theirs, **added}
        return observations, ours

    def _own_mask(self) -> np.ndarray:
        allowed = self._stepper.allowed()[self._graph_place, : self._count]
        legal = self._box.masks[self._agent]
        self._displaced = bool((allowed > legal).any())
        if not self._displaced:
            return allowed
        # A budget of 1 promises nothing any more, so any legal action will do.
        if self._stepper.features()[self._graph_place, 0] < 1:
            raise self._void("the environment's mask rules out an action that the graph offers")
        return (
            allowed & legal if (allowed & legal).any() else np.arange(len(legal)) == legal.argmax()
        )

    def joint_mask(self) -> np.ndarray:
        if not self.agents:
            raise InputError("No episode is running. Call reset() first.")
        return combinations(self._with_absent_idle(self._masks), self._reader.counts)


def _check_fallback(fallback: int | None, expected: bool, actions: int) -> None:
    if not expected and fallback is not None:
        raise InputError("This graph lists every state, so it takes no fallback=. Leave it out.")
    if expected and not (isinstance(fallback, Integral) and 0 <= fallback < actions):
        raise InputError(
            f"fallback is {fallback!r}. A learned graph can lack states, so name the action to "
            f"take in them: an integer from 0 to {actions - 1}."
        )
