"""Playing a real environment against its model, to find where they disagree."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import FRONTIER, TERMINAL, JointGraph
from shieldwall.game.outside import (
    Declared,
    checked_reset,
    own_mask,
    real_labels,
    require_hooks,
    require_same_team,
    split_mask,
)
from shieldwall.runtime.arrays import draw_allowed
from shieldwall.runtime.named import NamedModel, model_arrays

# The chance that a model with the right probabilities is ever blamed for them.
FALSE_ALARM = 1e-6
_SHOWN = 5


@dataclass(frozen=True)
class ModelCheck:
    """What `check_model` saw. It is true if the model and the environment agreed throughout.

    Attributes:
        disagreement: The first step on which they did not, in words, or None.
        steps: The steps played.
        episodes: The episodes begun.
        coverage: The share of the model's pairs of a state and a joint action that were played.
    """

    disagreement: str | None
    steps: int
    episodes: int
    coverage: float

    def __bool__(self) -> bool:
        return self.disagreement is None

    def __str__(self) -> str:
        return self.disagreement or (
            f"The model agreed with the environment on {self.steps:,} steps in {self.episodes:,} "
            f"episodes, which tried {self.coverage:.1%} of its states and actions."
        )


class _Disagreement(Exception):
    pass


class Comparison:
    """Random play that favours joint actions not yet tried in a state."""

    def __init__(
        self,
        env: ParallelEnv,
        graph: JointGraph,
        project: Callable[[Any], Hashable],
        labels: Callable[[Any], Any],
    ) -> None:
        assert graph.names is not None
        require_same_team(env, graph.agents, graph.action_counts)
        require_hooks(project=project, labels=labels)
        self.env, self.graph, self.names = env, graph, graph.names
        self.project, self.labels, self.declared = project, labels, Declared(env)
        self.model = NamedModel(model_arrays(graph), graph.action_counts)
        self.tried = np.zeros(graph.choice.shape, bool)
        self.seen: defaultdict[int, Counter[int]] = defaultdict(Counter)  # edges taken, by row
        self.steps = self.episodes = 0
        self.place = ""

    def run(self, steps: int, seed: int) -> ModelCheck:
        rng, disagreement = np.random.default_rng(seed), None
        try:
            while self.steps < steps:
                self.episodes += 1
                self._episode(steps, int(rng.integers(2**31)), rng)
                if self.episodes > steps:
                    raise InputError("The environment's episodes end before their first step.")
        except _Disagreement as found:
            disagreement = f"{self.place}\n{found}"
        coverage = self.tried.sum() / max((self.graph.choice >= 0).sum(), 1)
        return ModelCheck(disagreement, self.steps, self.episodes, float(coverage))

    def _episode(self, steps: int, seed: int, rng: np.random.Generator) -> None:
        graph, env, time = self.graph, self.env, 0
        observations, infos = checked_reset(env, seed)
        self.declared.require(observations)
        state = self.project(env)
        self.place = f"The model disagrees with the environment after reset(seed={seed}):"
        number = self._arrive(state, graph.starts)
        while env.agents and self.steps < steps and graph.kind[number] != FRONTIER:
            if graph.kind[number] == TERMINAL:
                raise _Disagreement(f"  the model ends at {state!r}, but the environment goes on")
            playable = self._playable(number, observations, infos)
            fresh = playable & ~self.tried[number]
            joint = draw_allowed(fresh if fresh.any() else playable, rng)
            self.tried[number, joint] = True
            chosen = zip(graph.agents, graph.joint_actions[joint].tolist(), strict=True)
            actions = {agent: action for agent, action in chosen if agent in env.agents}
            self.steps, time = self.steps + 1, time + 1
            self.place = (
                f"The model disagrees with the environment at step {time} after "
                f"reset(seed={seed}):\n  from state       {state!r}\n  with actions     {actions}"
            )
            observations, *_, infos = env.step(actions)
            self.declared.require(observations)
            state = self.project(env)
            row = int(graph.row_start[number] + graph.choice[number, joint])
            number = self._arrive(state, graph.successor[self._edges(row)])
            self._tally(row, number)

    def _edges(self, row: int) -> slice:
        return slice(self.graph.edge_start[row], self.graph.edge_start[row + 1])

    def _playable(self, number: int, observations: Any, infos: Any) -> np.ndarray:
        """bool [joint actions]: those that both the model and the environment offer."""
        playable = self.graph.choice[number] >= 0
        team = self.graph.agents, self.graph.action_counts, self.graph.joint_actions.T
        for agent, count, own in zip(*team, strict=True):
            if agent not in self.env.agents:
                if (playable & (own != 0)).any():
                    raise _Disagreement(f"  {agent} has left, but still has a choice in the model")
                continue
            _, mask = split_mask(observations.get(agent), infos.get(agent, {}))
            if mask is not None:
                playable &= own_mask(agent, mask, count)[own]
        if not playable.any():
            raise _Disagreement("  the environment's masks allow nothing that the model offers")
        return playable

    def _arrive(self, state: Hashable, foreseen: np.ndarray) -> int:
        number = self.model.number(state)
        if number not in foreseen:
            listed = [repr(self.names[each]) for each in foreseen[:_SHOWN]]
            if len(foreseen) > _SHOWN:
                listed.append(f"{len(foreseen) - _SHOWN:,} more")
            expected = "\n                or ".join(listed)
            raise _Disagreement(f"  it came to       {state!r}\n  the model allows {expected}")
        returned, compared = self.labels(self.env), self.model.label_names
        if isinstance(returned, Mapping):
            compared = compared.intersection(returned)
            if not compared:
                raise InputError(
                    f"labels(env) gave {sorted(returned)}, and none of the model's labels: "
                    f"{', '.join(self.graph.label_names)}."
                )
        real = set(real_labels(returned, self.model.label_names, compared))
        for label in sorted(real ^ (self.graph.true_labels(number) & compared)):
            raise _Disagreement(
                f"  it came to       {state!r}\n  where {label} is {label in real} in the "
                f"environment, but {label not in real} in the model"
            )
        return number

    def _tally(self, row: int, number: int) -> None:
        """Compare frequencies with probabilities, by Chernoff's bound at every count at once."""
        graph, edges = self.graph, self._edges(row)
        if graph.probability is None or edges.stop - edges.start == 1:
            return
        self.seen[row][number] += 1
        total = self.seen[row].total()
        limit = math.log(2 * len(graph.successor) * total * (total + 1) / FALSE_ALARM)
        for successor, chance in zip(
            graph.successor[edges].tolist(), graph.probability[edges].tolist(), strict=True
        ):
            hits = self.seen[row][successor]
            sides = (hits, chance), (total - hits, max(1 - chance, 2**-52))
            if sum(n * math.log(n / (total * p)) for n, p in sides if n) > limit:
                raise _Disagreement(
                    f"  it has come to   {self.names[successor]!r}\n  in {hits:,} of {total:,} "
                    f"such steps, but the model's probability is {chance:.6g}"
                )
