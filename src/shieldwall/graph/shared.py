"""Each game's graph, explored once and shared by all that is certified on it."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.cache import cached_graph, keep_graph
from shieldwall.graph.explore import Explorer, explore
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.timing import compiling

_graphs: WeakKeyDictionary[Game[Any], dict[tuple[str | None, Limits], JointGraph]]
_graphs = WeakKeyDictionary()


def graph_of(
    game: Game[Any], formula: Monitor | None = None, limits: Limits = DEFAULT_LIMITS
) -> JointGraph:
    """The whole graph of a finite game; of any other, all up to the violations of `formula`."""
    stop = None if game.finite else formula
    known, key = _graphs.setdefault(game, {}), (stop.formula if stop else None, limits)
    if key not in known:
        usual = key == (None, DEFAULT_LIMITS)
        graph = cached_graph(game) if usual else None
        if graph is None:
            with compiling():
                graph = explore(game, stop=stop, limits=limits)
                if usual:
                    keep_graph(game, graph)
        known[key] = graph
    return known[key]


class Extension:
    """Grows a graph from `graph_of` past its frontier, and leaves the shared one as it is."""

    def __init__(self, game: Game[Any], formula: Monitor, limits: Limits) -> None:
        with compiling():
            self._explorer = Explorer(game, formula, limits)
            self._explorer.graph()

    def past(self, frontier: np.ndarray) -> JointGraph:
        with compiling():
            self._explorer.extend(frontier)
            return self._explorer.graph()
