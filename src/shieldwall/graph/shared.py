"""Each game's graph, explored once and shared by all that is certified on it."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import jax

from shieldwall.errors import InputError
from shieldwall.files import cache_folder
from shieldwall.game.game import Game
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.explore import explore
from shieldwall.graph.file import load_graph, write_graph
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.timing import compiling

_graphs: WeakKeyDictionary[Game[Any], dict[tuple[str | None, Limits], JointGraph]]
_graphs = WeakKeyDictionary()
_MOST_EDGES, _MOST_FILES = 2_000_000, 32

_places: WeakKeyDictionary[Game[Any], Path] = WeakKeyDictionary()
_loaded: WeakKeyDictionary[Game[Any], JointGraph] = WeakKeyDictionary()


def graph_of(
    game: Game[Any], formula: Monitor | None = None, limits: Limits = DEFAULT_LIMITS
) -> JointGraph:
    """The whole graph of a finite game; of any other, all up to the violations of `formula`."""
    stop = None if game.finite else formula
    known, key = _graphs.setdefault(game, {}), (stop.formula if stop else None, limits)
    if key not in known:
        usual = key == (None, DEFAULT_LIMITS)
        graph = _loaded.get(game) if usual else None
        if graph is None:
            with compiling():
                graph = explore(game, stop=stop, limits=limits)
                if usual:
                    _keep_graph(game, graph)
        known[key] = graph
    return known[key]


def use_graph_cache(game: Game[Any], name: str, parameters: dict[str, Any]) -> None:
    """From now on, the whole graph of this built-in task is read from disk, or written there.

    Tracing a game takes longer than solving it. A user's own task is never kept, since only tracing
    tells whether its rules changed. Nor does the checker read this cache.
    """
    digest = hashlib.sha256(json.dumps([name, parameters, jax.__version__]).encode())
    package = Path(__file__).parents[1]
    for pattern in ("game/*.py", "graph/*.py", "tasks/**/*.py", "tasks/**/*.txt"):
        for source in sorted(package.glob(pattern)):
            digest.update(source.read_bytes())
    with suppress(InputError, OSError):  # no entry, a damaged one, or nowhere to keep it
        _places[game] = cache_folder("graphs") / f"{digest.hexdigest()}.npz"
        graph = load_graph(_places[game])
        shape = game.agents, game.action_counts, game.max_steps, len(game.field_bounds[0])
        if (graph.agents, graph.action_counts, graph.max_steps, *graph.states.shape[1:]) == shape:
            _loaded[game], vars(game)["label_names"] = graph, graph.label_names


def _keep_graph(game: Game[Any], graph: JointGraph) -> None:
    if game in _places and len(graph.successor) <= _MOST_EDGES:
        with suppress(InputError, OSError):
            write_graph(graph, _places[game])
            entries = sorted(_places[game].parent.glob("*.npz"), key=lambda f: f.stat().st_mtime)
            for old in entries[:-_MOST_FILES]:
                old.unlink()
