"""Graphs whose nodes can be recognised from what an environment shows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shieldwall.errors import InputError, LimitError, unknown
from shieldwall.game.joint_graph import JointGraph

if TYPE_CHECKING:
    from shieldwall.game.game import Game
    from shieldwall.spec.task import Task

# An observation and an int8 mask give an action, or probabilities. "random" is an even draw.
Policy = Callable[[Any, np.ndarray], Any] | str
Key = Callable[[Mapping[str, Any]], Hashable]

NO_NODE = -1
# A user's key may merge observations. All are kept, to be labelled, up to so many bytes.
MAX_WITNESS_BYTES = 2**31


class Moment(NamedTuple):
    """What an environment shows between two steps.

    Attributes:
        observations: By agent, without action masks. An agent gets its last one as it ends.
        playing: The agents whose game is not over. Running out of time does not count as over.
    """

    observations: Mapping[str, Any]
    playing: tuple[str, ...]


class Nodes(ABC):
    """What the nodes of a graph look like from outside."""

    @abstractmethod
    def find(self, moment: Moment) -> int:
        """The node, or `NO_NODE`."""

    @abstractmethod
    def key(self, node: int) -> Hashable:
        """What a user calls the node."""

    @abstractmethod
    def observations(self, node: int, agent: str) -> Sequence[Any]:
        """What the agent sees there; nothing if it has left, or if the node is a phantom."""

    @abstractmethod
    def plays(self, node: int, agent: str) -> bool:
        """Whether the agent's game goes on from there."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ObservedGraph:
    """An exact or a learned graph, with what the agents observe in its nodes.

    Attributes:
        graph: The transitions. A learned graph has an interval on each edge.
        others: The fixed policies of agents that are part of the graph's chance.
        unseen_start: An upper bound on the chance that an episode starts outside `graph.starts`.
        confidence: The chance, over the data, that this bound and all intervals hold; 1 if exact.
        assumptions: What must be true of the environment for that.
        task: The task that gave the nodes, if one did.
    """

    graph: JointGraph = field(repr=False)
    nodes: Nodes = field(repr=False)
    others: Mapping[str, Policy] = field(default_factory=dict)
    unseen_start: float = 0.0
    confidence: float = 1.0
    assumptions: tuple[str, ...] = ()
    task: "Task | None" = field(default=None, repr=False)


class GameNodes(Nodes):
    """The states of a game's exact graph. A key is the flattened state, or the state's name."""

    def __init__(self, game: "Game[Any]", graph: JointGraph) -> None:
        import jax

        def show(vector: Any) -> tuple[Any, Any]:
            state = game.unflatten(vector)
            return game.observe(state, jax.numpy.int32(0)), game.finished(state)

        self._game, self._graph = game, graph
        self._seen, self._finished = map(np.asarray, jax.jit(jax.vmap(show))(graph.states))

    @cached_property
    def _indexes(self) -> dict[str, dict[bytes, int]]:
        """For each agent that sees the whole state, the node of each of its observations."""
        indexes = {
            agent: {_bytes(seen): node for node, seen in enumerate(self._seen[:, place])}
            for place, agent in enumerate(self._game.agents)
        }
        return {agent: index for agent, index in indexes.items() if len(index) == len(self._seen)}

    @cached_property
    def _widths(self) -> dict[str, range]:
        """Agents that see less than others are padded with zeros, which may be left out."""
        used = self._seen.any(axis=0) * np.arange(1, self._seen.shape[2] + 1)
        least = zip(self._game.agents, used.max(axis=1, initial=0).tolist(), strict=True)
        return {agent: range(width, self._seen.shape[2] + 1) for agent, width in least}

    def find(self, moment: Moment) -> int:
        for agent, seen in moment.observations.items():
            if agent not in self._widths:
                raise unknown("agent", agent, self._widths)
            if (width := len(_bytes(seen)) // 4) not in self._widths[agent]:
                raise _wrong_width(agent, width, self._widths[agent][-1])
        for agent, index in self._indexes.items():
            if agent in moment.observations:
                return index.get(_bytes(moment.observations[agent]), NO_NODE)
        raise InputError(
            f"The game's states cannot be told apart from what {list(moment.observations)} "
            "observe. At least one of these agents must see the whole state."
        )

    def key(self, node: int) -> Hashable:
        names = self._graph.names
        return tuple(self._graph.states[node].tolist()) if names is None else names[node]

    def observations(self, node: int, agent: str) -> Sequence[Any]:
        return [self._seen[node, self._game.agent_index(agent)]]

    def plays(self, node: int, agent: str) -> bool:
        return not self._finished[node, self._game.agent_index(agent)]


def _wrong_width(agent: str, width: int, expected: int) -> InputError:
    return InputError(
        f"An observation of {agent} has {width} numbers, which is no state of the graph: there it "
        f"has {expected}. Give the game's own observations, without a shield's features."
    )


def _bytes(observation: Any) -> bytes:
    try:
        # Adding zero turns -0.0 into 0.0.
        return (np.asarray(observation, np.float32) + np.float32(0)).tobytes()
    except (TypeError, ValueError):
        raise InputError(f"This game's observations are vectors, not {observation!r}.") from None


class SeenNodes(Nodes):
    """The nodes that rollouts have met, numbered in that order.

    Two moments are one node if they have the same key, and the same agents observe and play.
    The default key is the tuple of all agents' observations, each made hashable.
    """

    def __init__(self, key: Key | None = None) -> None:
        self._key = key
        self._numbers: dict[Hashable, int] = {}
        self._identities: list[tuple[Hashable, tuple[str, ...], tuple[str, ...]]] = []
        self._witnesses: dict[tuple[int, str], dict[Hashable, Any]] = {}
        self._kept = 0
        self._widths: dict[str, set[int | None]] = {}

    def __len__(self) -> int:
        return len(self._identities)

    def _identity(self, moment: Moment) -> tuple[Hashable, tuple[str, ...], tuple[str, ...]]:
        seen = moment.observations
        key = _frozen(tuple(seen.values()) if self._key is None else self._key(seen))
        return key, tuple(seen), moment.playing

    def add(self, moment: Moment) -> int:
        identity = self._identity(moment)
        node = self._numbers.setdefault(identity, len(self._identities))
        if node == len(self._identities):
            self._identities.append(identity)
        elif self._key is None:
            return node
        for agent, seen in moment.observations.items():
            self._keep(self._witnesses.setdefault((node, agent), {}), agent, seen)
        return node

    def _keep(self, witnesses: dict[Hashable, Any], agent: str, seen: Any) -> None:
        """Any one observation may be the one that the safety model tells from the others."""
        plain = isinstance(seen, np.ndarray) and seen.dtype.kind in "biuf"
        content = (seen.dtype, seen.tobytes()) if plain else _frozen(seen)
        if content in witnesses:
            return
        # Environments may write the next observation into the same array.
        witnesses[content] = deepcopy(seen)
        self._widths.setdefault(agent, set()).add(_width(seen))
        self._kept += 256 + 2 * (seen.nbytes if plain else len(repr(content)))
        if self._key is not None and self._kept > MAX_WITNESS_BYTES:
            raise LimitError(
                f"The observations that key= merges fill over {MAX_WITNESS_BYTES:,} bytes, and "
                "each is needed to see that the safety model labels them alike. Drop what neither "
                "key= nor the model reads in a wrapper, or play fewer episodes."
            )

    def find(self, moment: Moment) -> int:
        # Such a moment would pass for a state that play never met.
        for agent, seen in moment.observations.items():
            widths, width = self._widths.get(agent, ()), _width(seen)
            if len(widths) == 1 and width is not None and width not in widths:
                for expected in filter(None, widths):
                    raise _wrong_width(agent, width, expected)
        return self._numbers.get(self._identity(moment), NO_NODE)

    def key(self, node: int) -> Hashable:
        return self._identities[node][0]

    def observations(self, node: int, agent: str) -> Sequence[Any]:
        return list(self._witnesses.get((node, agent), {}).values())

    def plays(self, node: int, agent: str) -> bool:
        return agent in self._identities[node][2]


def _width(seen: Any) -> int | None:
    """How many numbers an observation has, if it is a number, or an array or list of them."""
    if isinstance(seen, list):
        widths = list(map(_width, seen))
        return None if None in widths else sum(filter(None, widths))
    return 1 if isinstance(seen, int | float) else getattr(seen, "size", None)


def _frozen(value: Any) -> Hashable:
    """An equal value gives an equal, hashable result. Arrays become flat tuples."""
    if isinstance(value, np.ndarray):
        return tuple(value.ravel().tolist())
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float | str | bytes | None):
        return value
    if isinstance(value, Mapping):
        return tuple((name, _frozen(value[name])) for name in sorted(value))
    if hasattr(value, "__array__"):
        return _frozen(np.asarray(value))
    if not isinstance(value, Hashable):
        raise InputError(
            f"A {type(value).__name__} cannot name a state. Pass key=, a function from the "
            "observations to numbers, text, arrays or tuples of them."
        )
    return value
