"""Traces that show people how a violation comes about."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.joint_graph import JointGraph
from shieldwall.logic.ending import ENDED


@dataclass(frozen=True)
class TraceStep:
    """A flattened state, the joint action that led to it (None at first), and how it looks."""

    actions: tuple[int, ...] | None
    state: tuple[int, ...]
    labels: tuple[str, ...]
    picture: str


@dataclass(frozen=True)
class Counterexample:
    """A cause in words, and a shortest trace to it, if there is one to show."""

    cause: str
    trace: tuple[TraceStep, ...] = ()
    action_names: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [self.cause]
        for time, step in enumerate(self.trace):
            heading = f"step {time}"
            if step.actions is not None:
                names = (self.action_names[a] if self.action_names else a for a in step.actions)
                heading += f", after ({', '.join(map(str, names))})"
            lines += ["", f"{heading}: {' '.join(step.labels) or 'no label of interest holds'}"]
            lines += ["    " + line for line in step.picture.splitlines()]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {"cause": self.cause, "trace": [vars(step) for step in self.trace]}


def counterexample(
    cause: str,
    game: Game[Any] | None,
    graph: JointGraph,
    path: Sequence[tuple[int, int]],
    labels: Sequence[str],
) -> Counterexample:
    """`path` pairs the joint action taken (-1 at first) with the state of `graph` it led to."""
    steps, names = [], [label for label in dict.fromkeys(labels) if label != ENDED]
    truth = graph.valuation(names)
    for joint, state in path:
        vector = graph.states[state].astype(np.int32)
        picture = game.draw_text(game.unflatten(vector)) if game else str(vector.tolist())
        steps.append(
            TraceStep(
                None if joint < 0 else tuple(graph.joint_actions[joint].tolist()),
                tuple(vector.tolist()),
                tuple(compress(names, truth[state])),
                picture,
            )
        )
    return Counterexample(cause, tuple(steps), game.action_names if game else ())
