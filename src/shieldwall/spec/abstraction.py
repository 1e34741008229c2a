"""Safety abstractions: how a user says what is unsafe for each agent.

The names follow OMSH, a pipeline for probabilistic shielding on joint graphs. One model object
gives both the cost of a running environment and the labels of a graph.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.game.joint_graph import JointGraph
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.spec.observed import ObservedGraph


@runtime_checkable
class SafetyAbstraction(Protocol):
    """What is unsafe for whom. Any object with these three members is one.

    It holds static facts only, never the state of an episode.
    """

    @property
    def agent_ids(self) -> Sequence[str]:
        """The environment's agents, in its own order."""

    def abstract_state(self, observation: Any) -> Any:
        """An immutable value with just what `is_safe` needs, so not a Markov state.

        `observation` is one agent's, without its action mask. A wrong shape must raise.
        """

    def is_safe(self, state: Any, agent_id: str) -> bool:
        """Whether an abstract state is safe for this agent. An unknown agent must raise."""


@dataclass(frozen=True)
class AgentSafetyState:
    """The abstract state of a model that calls each agent either safe or unsafe."""

    unsafe_agents: frozenset[str]

    def __post_init__(self) -> None:
        if isinstance(self.unsafe_agents, str):
            raise InputError(
                f"unsafe_agents is a set, such as {{{self.unsafe_agents!r}}}, not one string."
            )
        object.__setattr__(self, "unsafe_agents", frozenset(self.unsafe_agents))


@dataclass(frozen=True)
class TemporalSafetyState:
    """The labels that hold now, and the state of each formula's monitor after reading them."""

    labels: frozenset[str]
    monitors: tuple[int, ...]


class TemporalSafety:
    """A safety abstraction under which an agent is unsafe when its formula's monitor rejects.

    The episode may go on after that. The monitor then starts afresh on the next observation.

    Args:
        agent_ids: The environment's agents, in its own order.
        formulas: A safety formula for each agent that has an objective.
        alphabet: Every label that exists.
        labels: A function from one agent's observation to the labels that hold.
    """

    def __init__(
        self,
        agent_ids: Sequence[str],
        *,
        formulas: Mapping[str, str],
        alphabet: Collection[str],
        labels: Callable[[Any], Collection[str]],
    ) -> None:
        if isinstance(alphabet, str):
            raise InputError(f"The alphabet is a list, such as [{alphabet!r}], not one string.")
        self.agent_ids, self.alphabet = tuple(agent_ids), tuple(sorted(set(alphabet)))
        for agent in formulas:
            require_agent(self, agent)
        self._places = {agent: place for place, agent in enumerate(formulas)}
        self._monitors = [
            Monitor.from_formula(formula, labels=self.alphabet, quantities=())
            for formula in formulas.values()
        ]
        self._labels = labels

    def _place(self, agent_id: str) -> int:
        require_agent(self, agent_id)
        if agent_id not in self._places:
            raise InputError(f"{agent_id} has no formula in this model. Add one to formulas=.")
        return self._places[agent_id]

    def formula(self, agent_id: str) -> str:
        return self._monitors[self._place(agent_id)].formula

    def abstract_state(
        self, observation: Any, previous: TemporalSafetyState | None = None
    ) -> TemporalSafetyState:
        """The state after `previous`; without it, the first state of an episode."""
        found = self._labels(observation)
        if isinstance(found, str) or not isinstance(found, Collection):
            raise InputError(f"The labels of an observation must be a set of names, not {found!r}.")
        if isinstance(found, Mapping):
            found = [label for label, holds in found.items() if holds]
        labels = frozenset(found)
        for label in labels.difference(self.alphabet):
            raise unknown("label", label, self.alphabet)
        before = (REJECT,) * len(self._monitors) if previous is None else previous.monitors
        after = (
            monitor.step(monitor.initial if state == REJECT else state, labels)
            for monitor, state in zip(self._monitors, before, strict=True)
        )
        return TemporalSafetyState(labels, tuple(after))

    def is_safe(self, state: TemporalSafetyState, agent_id: str) -> bool:
        return state.monitors[self._place(agent_id)] != REJECT


def require_agent(abstraction: SafetyAbstraction, agent_id: str) -> None:
    if agent_id not in abstraction.agent_ids:
        raise unknown("agent", agent_id, abstraction.agent_ids)


def require_model(abstraction: Any, agents: Sequence[str], agent_id: str) -> None:
    """Refuse what is not a safety abstraction for `agents`, or an agent that is not among them."""
    if isinstance(abstraction, type) or not isinstance(abstraction, SafetyAbstraction):
        raise InputError(
            f"{abstraction!r} is not a safety abstraction: an object with agent_ids, "
            "abstract_state(observation) and is_safe(state, agent_id)."
        )
    if [agent for agent in abstraction.agent_ids if agent in agents] != list(agents):
        raise InputError(
            f"The safety model's agent_ids are {list(abstraction.agent_ids)}, but must list the "
            f"environment's agents {list(agents)} in that order."
        )
    if agent_id not in agents:
        raise unknown("agent", agent_id, agents)


def letter_of(abstraction: SafetyAbstraction, state: Any, agent_id: str) -> frozenset[str]:
    """All that a graph must know of an abstract state: its labels, or whether it is "unsafe"."""
    if isinstance(abstraction, TemporalSafety):
        return frozenset(state.labels)
    return frozenset() if abstraction.is_safe(state, agent_id) else frozenset({"unsafe"})


def labelled_graph(
    graph: ObservedGraph, abstraction: SafetyAbstraction, agent_id: str
) -> tuple[JointGraph, np.ndarray | str]:
    """The graph with the model's labels for one agent, and its unsafe states or its formula."""
    require_model(abstraction, graph.graph.agents, agent_id)
    temporal = abstraction if isinstance(abstraction, TemporalSafety) else None
    names = temporal.alphabet if temporal else ("unsafe",)
    labels = np.zeros((graph.graph.state_count, len(names)), bool)
    for node in range(len(labels)):
        letters = {
            letter_of(abstraction, abstraction.abstract_state(seen), agent_id)
            for seen in graph.nodes.observations(node, agent_id)
        }
        if len(letters) > 1:
            raise InputError(
                f"The key {graph.nodes.key(node)!r} stands for observations that the safety model "
                f"labels differently for {agent_id}. Learn with a key that keeps them apart."
            )
        for letter in letters:
            labels[node] = [name in letter for name in names]
    unsafe = temporal.formula(agent_id) if temporal else labels[:, 0]
    return replace(graph.graph, label_names=names, labels=labels), unsafe


def unsafe_keys_from_abstraction(
    graph: ObservedGraph, abstraction: SafetyAbstraction, agent_id: str
) -> frozenset[Hashable]:
    """The keys of the nodes that are unsafe for `agent_id`, in an exact or a learned graph.

    Each node is labelled from that agent's own observation. What a learned graph has not seen has
    no key, and every bundle counts it as unsafe.
    """
    require_observed(graph)
    _, unsafe = labelled_graph(graph, abstraction, agent_id)
    if isinstance(unsafe, str):
        raise InputError(
            f"Whether {unsafe!r} is violated depends on the way to a node, so it has no set of "
            "unsafe keys. Pass the model to shield_bundle, which follows its monitor."
        )
    return frozenset(map(graph.nodes.key, np.flatnonzero(unsafe).tolist()))


def require_observed(graph: Any) -> None:
    if not isinstance(graph, ObservedGraph):
        raise InputError(
            f"Expected a graph from exact_graph or learn_graph, not a {type(graph).__name__}."
        )
