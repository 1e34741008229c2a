"""A probabilistic shield around a black box."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from shieldwall.envs.labelled import LabelledEnv
from shieldwall.envs.masked import StepResult
from shieldwall.envs.wrapper import WrappedEnv
from shieldwall.errors import InputError, ShieldError
from shieldwall.game.joint_graph import TERMINAL
from shieldwall.game.outside import Declared, Infos
from shieldwall.infer.black_box import BlackBox, require_graph_agents
from shieldwall.runtime.actions import Vector, existing_actions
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

    Attributes:
        fallbacks: The steps so far on which the state was unknown, so that the fallback was forced.
    """

    def __init__(
        self,
        env: ParallelEnv,
        bundle: AgentBundle,
        *,
        bound: float,
        fallback: int | None,
        mode: str,
        **options: str,
    ) -> None:
        observed, graph, agent = bundle._observed, bundle._risks.graph, bundle.agent_id
        assert graph.max_steps is not None
        self._graph, self._agent, self._nodes = graph, agent, observed.nodes
        self._labelled = _CheckedLabels(env, bundle)
        self._box = box = BlackBox(self._labelled, observed.others, graph.max_steps)
        require_graph_agents(box, graph.agents, graph.action_counts)
        self._place, self._open = box.agents.index(agent), observed.unseen_start > 0
        _check_fallback(fallback, self._open, box.action_counts[self._place])
        claim = {"agents": list(graph.agents), "action_counts": list(graph.action_counts)}
        forced = None if fallback is None else [fallback * (a == agent) for a in graph.agents]
        saved = save_bundles(
            [bundle._risks], start_budget(bundle, bound), mode, claim=claim, fallback=forced
        )
        # The environment may keep some of the graph's agents to itself, so the places can differ.
        layout = BudgetLayout.read(saved)
        layout = replace(
            layout,
            action_counts=box.action_counts,
            tables=(replace(layout.tables[0], agents=(self._place,)),),
            fallback=None if fallback is None else (fallback,) * len(box.agents),
        )
        super().__init__(env, Stepper(layout), box.agents, [agent], **options)
        self._certain, self.fallbacks = bound == 0 and not self._open, 0
        self._starts, self._node = frozenset(graph.starts.tolist()), NO_NODE
        self._successors: dict[tuple[int, int], set[int]] = {}
        self._existing = existing_actions(box.action_counts)
        self._letters = [graph.true_labels(node) for node in range(graph.state_count)]
        self._acted = self._displaced = False

    def _restart(self, seed: int | None, options: Any) -> tuple[Mapping[str, Any], Infos]:
        infos, node = self._box.reset(seed, options), self._locate()
        if not self._open and node not in self._starts:
            raise self._void("no episode of the graph starts")
        self._move(None, node if node in self._starts else NO_NODE)
        return self._shown(self._box.acting, infos)

    def _act(self, proposed: Vector, policy: np.ndarray | None) -> Vector:
        assert self._narrowed is not None
        executed = self._within(self._narrowed, proposed)
        self._acted = self._agent in self.agents
        if self._acted and not self._displaced:
            executed[self._place] = self._stepper.act(proposed, policy, self._rng)[self._place]
        return tuple(executed)

    def _play(self, actions: dict[str, int]) -> tuple[StepResult, bool]:
        box = self._box
        earned, infos = box.step(actions, self._rng)
        observations, infos = self._shown(actions, infos)
        rewards = {agent: earned[agent] for agent in actions}
        terminated = {agent: agent in box.terminated for agent in actions}
        truncated = {agent: agent not in box.acting and not terminated[agent] for agent in actions}
        violated = self._labelled.cumulative_cost > 0
        return (observations, rewards, terminated, truncated, infos), violated

    def _shown(self, agents: Any, infos: Infos) -> tuple[dict[str, Any], Infos]:
        """Observations and infos of `agents`, without the masks, which `_masks` reads."""
        return {agent: self._box.moment.observations[agent] for agent in agents}, {
            agent: {k: v for k, v in infos.get(agent, {}).items() if k != "action_mask"}
            for agent in agents
        }

    def _follow(self, executed: Vector) -> None:
        if self._certain and self._counted:
            raise self._void("a step was unsafe though the bound is 0")
        if self._acted:
            before, node, counted = self._node, self._locate(), self._stepper.memory.fallbacks
            if not self._open and not self._leads(before, executed[self._place], node):
                raise self._void(f"the graph has no step from {self._nodes.key(before)!r} to it")
            self._move(executed, node)
            self.fallbacks += int(self._stepper.memory.fallbacks - counted)

    def _move(self, executed: Vector | None, node: int) -> None:
        state = UNKNOWN if node == NO_NODE else tuple(self._graph.states[node].tolist())
        self._stepper.move(executed, Reading(state, self._existing))

    def _locate(self) -> int:
        """The current node, checked against what the environment itself shows."""
        moment, labelled, model = self._box.moment, self._labelled, self._labelled.abstraction
        self._node = node = self._nodes.find(moment)
        if node == NO_NODE:
            if not self._open:
                raise ShieldError(
                    f"The environment shows {dict(moment.observations)}, which is no state of the "
                    "graph, so the guarantee is void. Was it built for other rules or parameters?"
                )
        elif letter_of(model, labelled.safety_state, self._agent) != self._letters[node]:
            raise self._void("the safety model labels the observation otherwise than the graph")
        elif self._agent in self._box.acting and self._graph.kind[node] == TERMINAL:
            raise self._void(f"the graph ends the game of {self._agent}, but it goes on")
        return node

    def _leads(self, node: int, action: int, successor: int) -> bool:
        """Whether the shielded agent's action can lead there, whatever the others do."""
        if (node, action) not in self._successors:
            edges, place = self._graph.edges(node), self._graph.agents.index(self._agent)
            self._successors[node, action] = {
                edge.successor for edge in edges if edge.joint_action[place] == action
            }
        return successor in self._successors[node, action]

    def _void(self, cause: str) -> ShieldError:
        return ShieldError(
            f"In the state {self._nodes.key(self._node)!r}, {cause}. The guarantee is void: the "
            "graph is about other rules, or its nodes do not hold the whole state."
        )

    def _masks(self) -> tuple[list[str], np.ndarray]:
        box, masks = self._box, self._existing.astype(np.int8)
        for agent in box.acting:
            own = self._own_mask() if agent == self._agent else box.masks[agent]
            masks[self._reader.places[agent], : len(own)] = own
        self._narrowed = masks.copy()
        return list(box.acting), masks

    def _own_mask(self) -> np.ndarray:
        legal = self._box.masks[self._agent]
        allowed = self._stepper.allowed()[self._place, : len(legal)]
        self._displaced = bool((allowed > legal).any())
        if not self._displaced:
            return allowed
        # A budget of 1 promises nothing any more, so any legal action will do.
        if self._stepper.features()[self._place, 0] < 1:
            raise self._void("the environment's mask rules out an action that the graph offers")
        return (
            allowed & legal if (allowed & legal).any() else np.arange(len(legal)) == legal.argmax()
        )

    def joint_mask(self) -> np.ndarray:
        if not self.agents or self._narrowed is None:
            raise InputError("No episode is running. Call reset() first.")
        return self._combined(self._narrowed)


def _check_fallback(fallback: int | None, expected: bool, actions: int) -> None:
    if not expected and fallback is not None:
        raise InputError("This graph lists every state, so it takes no fallback=. Leave it out.")
    if expected and not (isinstance(fallback, Integral) and 0 <= fallback < actions):
        raise InputError(
            f"fallback is {fallback!r}. A learned graph can lack states, so name the action to "
            f"take in them: an integer from 0 to {actions - 1}."
        )
