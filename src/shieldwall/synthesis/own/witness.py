"""Two situations that an agent cannot tell apart, put so that a user sees what sensor to add."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.trace import Counterexample, TraceStep, counterexample
from shieldwall.synthesis.explicit.product import Path
from shieldwall.synthesis.own.impossible import Clash, Walk
from shieldwall.synthesis.own.pomdp import DecPomdp


@dataclass(frozen=True, kw_only=True)
class Confusion(Counterexample):
    """A "no" that is due to what agents cannot see. `trace` leads to the first situation.

    Attributes:
        proved: Whether no shield exists with any memory. Otherwise none was found.
        agents: Who cannot tell the situations apart.
        others: The trace to the second situation, and to more where no two are enough.
        fields: The parts of the state in which the situations differ.
    """

    proved: bool
    agents: tuple[str, ...]
    others: tuple[tuple[TraceStep, ...], ...]
    fields: tuple[str, ...]

    def __str__(self) -> str:
        shown = (
            str(Counterexample(f"Situation {number}:", trace, self.action_names))
            for number, trace in enumerate((self.trace, *self.others), 1)
        )
        return "\n\n".join([self.cause, *shown])

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "proved": self.proved,
            "agents": list(self.agents),
            "others": [[vars(step) for step in trace] for trace in self.others],
            "fields": list(self.fields),
        }


def confusion(
    game: Game[Any], pomdp: DecPomdp, clash: Clash, verdict: str, proved: bool
) -> Confusion:
    product, ends = pomdp.product, [walk[-1][1] for walk in clash.walks]
    agents = tuple(game.agents[agent] for agent in clash.agents)
    fields = differing_fields(game, product.graph, product.state[pomdp.node[ends]].tolist())
    who = agents[0] if len(agents) == 1 else "The team, with all its observations pooled,"
    cause = f"{verdict} {who} cannot tell the {len(ends)} situations below apart"
    cause += ", whatever it remembers" if proved else " by what it sees in them"
    if clash.disjoint:
        cause += f", and no action is safe in {'both' if len(ends) == 2 else 'all of them'}."
    else:
        cause += ", and what is safe in them depends on what the others do."
    if fields:
        cause += f" They differ in {', '.join(fields)}: an observation of that would separate them."
    else:
        cause += " Their state is the same, but what came before leaves different things owed."
    labels = [label for monitor in product.monitors for label in monitor.labels]
    first, *others = (
        counterexample("", game, product.graph, path_of(pomdp, walk), labels).trace
        for walk in clash.walks
    )
    return Confusion(
        cause,
        first,
        game.action_names,
        proved=proved,
        agents=agents,
        others=tuple(others),
        fields=fields,
    )


def path_of(pomdp: DecPomdp, walk: Walk) -> Path:
    return [
        (int(pomdp.joint_action[joint]) if joint >= 0 else -1, int(pomdp.product.state[node]))
        for joint, node in ((joint, pomdp.node[node]) for joint, node in walk)
    ]


def differing_fields(game: Game[Any], graph: JointGraph, states: Sequence[int]) -> tuple[str, ...]:
    """The names of the parts in which these states of the graph are not all the same."""
    values = [
        game.unflatten(graph.states[state]) if graph.names is None else graph.names[state]
        for state in states
    ]
    parts = [dict(_parts("state", value)) for value in values]
    names = dict.fromkeys(name for part in parts for name in part)
    differing = (
        name
        for name in names
        if any(name not in part or part[name] != parts[0][name] for part in parts)
    )
    return tuple(name.removeprefix("state.") for name in differing)


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _parts(f"{name}.{field.name}", getattr(value, field.name))
    elif isinstance(value, np.ndarray) and value.ndim:
        yield from _parts(name, tuple(value))
    else:
        children = jax.tree.leaves_with_path(value, is_leaf=lambda part: part is not value)
        for path, child in children:
            inner = name + jax.tree_util.keystr(path)
            yield from _parts(inner, child) if path else [(name, child)]
