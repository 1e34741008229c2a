"""Playing a real environment against its model, to find where they disagree."""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from shieldwall.errors import InputError
from shieldwall.game.game import Game
from shieldwall.game.joint_graph import FRONTIER, TERMINAL
from shieldwall.game.outside import (
    Declared,
    Observe,
    checked_reset,
    own_mask,
    real_labels,
    real_quantities,
    require_hooks,
    require_observe,
    require_same_team,
    split_mask,
)
from shieldwall.game.python_game import PythonGame
from shieldwall.runtime.arrays import draw_allowed
from shieldwall.runtime.named import NamedModel, model_arrays
from shieldwall.runtime.own_input import read_observation

# The chance that a model with the right probabilities is ever blamed for them.
FALSE_ALARM = 1e-6
SHOWN = 5


@dataclass(frozen=True)
class ModelCheck:
    """What `check_model` saw. It is true if the model and the environment agreed throughout.

    Attributes:
        disagreement: The first step on which they did not, in words, or None.
        steps: The steps played.
        episodes: The episodes begun.
        coverage: The share of the model's pairs of a state and a joint action that were played.
            None for a compiled game, whose states are not listed.
    """

    disagreement: str | None
    steps: int
    episodes: int
    coverage: float | None

    def __bool__(self) -> bool:
        return self.disagreement is None

    def __str__(self) -> str:
        tried = self.coverage and f", which tried {self.coverage:.1%} of its states and actions"
        return self.disagreement or (
            f"The model agreed with the environment on {self.steps:,} steps in {self.episodes:,} "
            f"episodes{tried or ''}."
        )


class Disagreement(Exception):
    pass


class Follower(ABC):
    """A model that follows the environment's states. Its methods raise `Disagreement`.

    Attributes:
        labels: Those that are true in the current state.
        quantities: Their values there.
        ended: Whether the model's episode has ended there.
        known: Whether the model says what follows it.
    """

    labels: set[str]
    quantities: dict[str, int]
    ended: bool
    known: bool

    def __init__(self, game: Game[Any]) -> None:
        self.game = game
        self._seen: defaultdict[Hashable, Counter[Any]] = defaultdict(Counter)

    @abstractmethod
    def start(self, state: Any) -> None:
        """Begin an episode in a state that `project` gave."""

    @abstractmethod
    def choose(self, masks: Mapping[str, Any], rng: np.random.Generator) -> Sequence[int]:
        """Each agent's action. `masks` has the playing agents, with their own mask or None."""

    @abstractmethod
    def arrive(self, state: Any) -> None:
        """Go on to the state that the chosen actions led to."""

    @abstractmethod
    def observations(self) -> np.ndarray:
        """float32 [agents, features], in the current state."""

    def show(self, state: Any) -> str:
        return repr(state)

    def coverage(self) -> float | None:
        return None

    def unforeseen(self, state: Any, foreseen: Iterable[Any], count: int) -> Disagreement:
        """`foreseen` are the first few of `count` states."""
        listed = [self.show(each) for each in foreseen]
        if count > len(listed):
            listed.append(f"{count - len(listed):,} more")
        expected = "\n                or ".join(listed)
        return Disagreement(f"  it came to       {self.show(state)}\n  the model allows {expected}")

    def tally(
        self,
        row: Hashable,
        came: Any,
        chances: Mapping[Any, float],
        tests: int,
        name: Callable[[Any], Any],
    ) -> None:
        """Compare frequencies with probabilities, by Chernoff's bound at every count at once.

        Each of the successors in `chances` may raise 1 / `tests` of all false alarms.
        """
        self._seen[row][came] += 1
        total = self._seen[row].total()
        limit = math.log(2 * tests * total * (total + 1) / FALSE_ALARM)
        for successor, chance in chances.items():
            hits = self._seen[row][successor]
            sides = (hits, chance), (total - hits, max(1 - chance, 2**-52))
            if sum(n * math.log(n / (total * p)) for n, p in sides if n) > limit:
                raise Disagreement(
                    f"  it has come to   {self.show(name(successor))}\n  in {hits:,} of {total:,} "
                    f"such steps, but the model's probability is {chance:.6g}"
                )


def still_chooses(agent: str) -> Disagreement:
    return Disagreement(f"  {agent} has left, but still has a choice in the model")


class ListedFollower(Follower):
    """Follows a graph, and favours joint actions not yet tried in a state."""

    game: PythonGame

    def __init__(self, game: PythonGame) -> None:
        super().__init__(game)
        self._graph = graph = game.graph
        assert graph.names is not None
        self._names = graph.names
        self._model = NamedModel(model_arrays(graph), graph.action_counts)
        self._tried = np.zeros(graph.choice.shape, bool)
        self._number = self._row = -1

    def start(self, state: Hashable) -> None:
        self._enter(state, self._graph.starts)

    def choose(self, masks: Mapping[str, Any], rng: np.random.Generator) -> Sequence[int]:
        graph, number = self._graph, self._number
        playable = graph.choice[number] >= 0
        for agent, own in zip(graph.agents, graph.joint_actions.T, strict=True):
            if agent not in masks:
                if (playable & (own != 0)).any():
                    raise still_chooses(agent)
            elif masks[agent] is not None:
                playable &= masks[agent][own]
        if not playable.any():
            raise Disagreement("  the environment's masks allow nothing that the model offers")
        fresh = playable & ~self._tried[number]
        joint = draw_allowed(fresh if fresh.any() else playable, rng)
        self._tried[number, joint] = True
        self._row = int(graph.row_start[number] + graph.choice[number, joint])
        return graph.joint_actions[joint].tolist()

    def arrive(self, state: Hashable) -> None:
        graph, row = self._graph, self._row
        edges = slice(graph.edge_start[row], graph.edge_start[row + 1])
        self._enter(state, successors := graph.successor[edges])
        if graph.probability is not None and len(successors) > 1:
            chances = dict(zip(successors.tolist(), graph.probability[edges].tolist(), strict=True))
            self.tally(row, self._number, chances, len(graph.successor), self._names.__getitem__)

    def _enter(self, state: Hashable, foreseen: np.ndarray) -> None:
        self._number = number = self._model.number(state)
        if number not in foreseen:
            raise self.unforeseen(state, [self._names[n] for n in foreseen[:SHOWN]], len(foreseen))
        kind, self.labels = self._graph.kind[number], set(self._graph.true_labels(number))
        self.quantities = self._graph.quantities_in(number)
        self.ended, self.known = kind == TERMINAL, kind != FRONTIER

    def observations(self) -> np.ndarray:
        seen = self.game.observations[self._number]
        return np.broadcast_to(seen, (len(self.game.agents), seen.shape[-1]))

    def coverage(self) -> float:
        return float(self._tried.sum() / max((self._graph.choice >= 0).sum(), 1))


class Comparison:
    """Random play of an environment, which a model follows."""

    def __init__(
        self,
        env: ParallelEnv,
        model: Follower,
        project: Callable[[Any], Any],
        labels: Callable[[Any], Any],
        observe: Observe | None,
    ) -> None:
        game = model.game
        require_same_team(env, game.agents, game.action_counts)
        require_hooks(project=project, labels=labels)
        require_observe(observe)
        self.env, self.model, self.declared = env, model, Declared(env)
        self.project, self.labels, self.observe = project, labels, observe
        self.label_names = frozenset(game.label_names)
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
        except Disagreement as found:
            disagreement = f"{self.place}\n{found}"
        return ModelCheck(disagreement, self.steps, self.episodes, self.model.coverage())

    def _episode(self, steps: int, seed: int, rng: np.random.Generator) -> None:
        model, env, time = self.model, self.env, 0
        observations, infos = checked_reset(env, seed)
        self.place = f"The model disagrees with the environment after reset(seed={seed}):"
        shown = self._compare(model.start, observations)
        while env.agents and self.steps < steps and model.known:
            if model.ended:
                raise Disagreement(f"  the model ends at {shown}, but the environment goes on")
            chosen = model.choose(self._masks(observations, infos), rng)
            team = zip(model.game.agents, chosen, strict=True)
            actions = {agent: action for agent, action in team if agent in env.agents}
            self.steps, time = self.steps + 1, time + 1
            self.place = (
                f"The model disagrees with the environment at step {time} after "
                f"reset(seed={seed}):\n  from state       {shown}\n  with actions     {actions}"
            )
            observations, *_, infos = env.step(actions)
            shown = self._compare(model.arrive, observations)

    def _masks(self, observations: Any, infos: Any) -> dict[str, np.ndarray | None]:
        masks, game = {}, self.model.game
        for agent, count in zip(game.agents, game.action_counts, strict=True):
            if agent in self.env.agents:
                _, mask = split_mask(observations.get(agent), infos.get(agent, {}))
                masks[agent] = None if mask is None else own_mask(agent, mask, count)
        return masks

    def _compare(self, move: Callable[[Any], None], observations: Mapping[str, Any]) -> str:
        """Move the model to the environment's state, and return that in words."""
        self.declared.require(observations)
        move(state := self.project(self.env))
        shown = self.model.show(state)
        if difference := self._other_label() or self._other_observation(observations):
            raise Disagreement(f"  it came to       {shown}\n  where {difference} in the model")
        return shown

    def _other_label(self) -> str | None:
        returned, compared = self.labels(self.env), self.label_names
        if isinstance(returned, Mapping):
            compared, modelled = compared.intersection(returned), self.model.quantities
            measured = [name for name in modelled if name in returned]
            if not compared and not measured:
                raise InputError(
                    f"labels(env) gave {sorted(returned)}, and none of the model's labels: "
                    f"{', '.join([*self.model.game.label_names, *modelled])}."
                )
            for name, value in real_quantities(returned, measured).items():
                if value != modelled[name]:
                    return f"{name} is {value} in the environment, but {modelled[name]}"
        real = set(real_labels(returned, self.label_names, compared))
        for label in sorted(real ^ (self.model.labels & compared)):
            return f"{label} is {label in real} in the environment, but {label not in real}"
        return None

    def _other_observation(self, observations: Mapping[str, Any]) -> str | None:
        """To the bit: a shield's tables and thresholds forgive no rounding."""
        if self.observe is None:
            return None
        names = getattr(self.model.game, "feature_names", ())
        for agent, expected in zip(self.model.game.agents, self.model.observations(), strict=True):
            if agent in self.env.agents:
                given = self.observe(agent, split_mask(observations.get(agent), {})[0])
                seen = read_observation(agent, given, range(len(expected) + 1))
                for i in np.flatnonzero(seen != expected):
                    name = f" ({names[i]})" if len(names) == len(expected) else ""
                    return (
                        f"feature {i}{name} of {agent}'s observation is {seen[i]!s} in the "
                        f"environment, but {expected[i]!s}"
                    )
        return None
