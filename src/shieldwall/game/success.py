"""Which states of a game are a success, and whether it has such a notion at all."""

from typing import Any

import jax
import numpy as np

from shieldwall.errors import users_code
from shieldwall.game.game import Game
from shieldwall.game.joint_graph import TERMINAL, JointGraph
from shieldwall.game.listed import ListedGame
from shieldwall.game.python_game import PythonGame
from shieldwall.timing import compiling

_BATCH = 2**14


def declares(game: Game[Any], rule: str) -> bool:
    """Whether the game has a `rule` of its own: "terminal" or "success"."""
    if isinstance(game, PythonGame):
        return getattr(game._rules, rule) is not None
    if isinstance(game, ListedGame):
        graph, _, success = game.listing()
        ends = graph.kind == TERMINAL
        return bool((ends if rule == "terminal" else success != ends).any())
    return game.overrides_rule(rule) and (rule == "success" or _can_end(game))


def _can_end(game: Game[Any]) -> bool:
    if "_can_end" not in vars(game):  # tracing takes longer than a further certificate
        vars(game)["_can_end"] = _traced_end(game)
    return bool(vars(game)["_can_end"])


def _traced_end(game: Game[Any]) -> bool:
    """Whether `terminal` reads the state. A parameter of a game may make it a constant."""
    vector = jax.ShapeDtypeStruct(game.field_bounds[0].shape, np.int32)
    with compiling(), users_code("Tracing the game's terminal"):
        traced = jax.make_jaxpr(lambda vector: game.terminal(game.unflatten(vector)))(vector).jaxpr
    read = set(map(id, traced.invars))
    for equation in traced.eqns:
        if not read.isdisjoint(map(id, equation.invars)):
            read.update(map(id, equation.outvars))
    if id(traced.outvars[0]) in read:
        return True
    return bool(game.terminal(game.unflatten(game.field_bounds[0])))


def has_goal(game: Game[Any]) -> bool:
    """A game that says nothing of ends or of success just runs until the time limit."""
    return declares(game, "terminal") or declares(game, "success")


def successes(game: Game[Any], graph: JointGraph, states: np.ndarray | None = None) -> np.ndarray:
    """bool, for each of these states of the game's graph, or for all."""
    states = np.arange(graph.state_count) if states is None else states
    if isinstance(game, ListedGame):
        return game.listing().success[graph.states[states, 0]]
    if not game.overrides_rule("success"):
        return graph.kind[states] == TERMINAL
    batches = np.resize(states, (-(-len(states) // _BATCH), _BATCH))
    with compiling(), users_code("Tracing the game's success"):
        rule = jax.jit(jax.vmap(lambda vector: game.success(game.unflatten(vector))))
        found = [rule(graph.states[batch].astype(np.int32)) for batch in batches]
    return np.array(found, bool).ravel()[: len(states)]
