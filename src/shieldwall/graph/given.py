"""Graphs that a user gives in place of a task: as DRN, as a saved file or as an object."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, JointGraph
from shieldwall.graph import drn
from shieldwall.graph.file import consistent, load_graph
from shieldwall.limits import Limits
from shieldwall.logic.comparison import require_apart

# The type and the number of axes of each array that compiled code reads.
_FORMS: dict[str, tuple[type, int]] = {
    **dict.fromkeys(["starts", "successor"], (np.int32, 1)),
    **dict.fromkeys(["row_start", "edge_start"], (np.int64, 1)),
    **dict.fromkeys(["start_weights", "probability"], (np.float64, 1)),
    "kind": (np.int8, 1),
    "labels": (np.bool_, 2),
    "choice": (np.int32, 2),
    "interval": (np.float64, 2),
    "reward": (np.float32, 2),
}


def is_graph(task: object) -> bool:
    """Whether a task is a graph or names a file of one, and not code."""
    if not isinstance(task, str | os.PathLike):
        return isinstance(task, JointGraph)
    name = os.fspath(task)
    drn.refuse_model_source(name)
    if drn.is_drn(name) or name.lower().endswith(".npz"):
        return True
    return ":" not in name and not name.endswith(".py") and os.path.isfile(name)  # noqa: PTH113


def open_graph(
    given: str | Path | JointGraph, limits: Limits, *, reserved_labels: bool = False
) -> JointGraph:
    """A graph of the caller's own, checked in full, since a result will rest on nothing else."""
    if not isinstance(given, JointGraph) and drn.is_drn(given):
        return drn.read_drn(given, limits=limits, reserved_labels=reserved_labels)
    graph = _copy(given) if isinstance(given, JointGraph) else load_graph(given)
    try:
        fault = _fault(graph) if consistent(graph) else "its parts do not fit together"
    except (AttributeError, IndexError, TypeError, ValueError):
        fault = "its parts do not fit together"
    if fault:
        place = "" if isinstance(given, JointGraph) else f" in {str(given)!r}"
        raise InputError(f"The graph{place} is damaged: {fault}.")
    require_apart(graph.label_names, graph.quantity_names)
    return graph


def default_formula(graph: JointGraph) -> str | None:
    return "G(!unsafe)" if "unsafe" in graph.label_names else graph.stopped_by


def _copy(graph: JointGraph) -> JointGraph:
    """Later edits of the caller's arrays must not reach what was proved."""
    parts: dict[str, Any] = {field.name: getattr(graph, field.name) for field in fields(graph)}
    arrays: dict[str, Any] = {k: v.copy() for k, v in parts.items() if isinstance(v, np.ndarray)}
    return replace(graph, **arrays)


def _fault(graph: JointGraph) -> str | None:
    """What is wrong with the meaning of a graph whose indices are in range."""
    edges, sizes, rows = len(graph.successor), np.diff(graph.edge_start), np.diff(graph.row_start)
    for name, (dtype, axes) in _FORMS.items():
        if (part := getattr(graph, name)) is not None and (part.dtype, part.ndim) != (dtype, axes):
            return f"its {name} must be {np.dtype(dtype)} with {axes} axes"
    taken = np.zeros(len(sizes), bool)
    taken[(graph.row_start[:-1, None] + graph.choice)[graph.choice >= 0]] = True
    pairs = np.arange(len(sizes)).repeat(sizes) * graph.state_count + graph.successor
    names = (*graph.label_names, *graph.quantity_names)
    rules = {
        "its states must be rows of integers": graph.states.ndim == 2
        and graph.states.dtype.kind in "iu"
        and (graph.names is None or len(graph.names) == graph.state_count),
        "each agent must have a number of actions": len(graph.agents) == len(graph.action_counts)
        and all(type(count) is int and count > 0 for count in graph.action_counts),
        "its labels and quantities must have distinct names": len(set(map(str.__str__, names)))
        == len(names),
        "its time limit must be a whole number": type(graph.max_steps) in (int, type(None)),
        "its basis is unknown": graph.basis in ("proved", "statistical", "tested"),
        "its formula must be text": isinstance(graph.stopped_by, str | None),
        "just the expanded states must have actions": (rows >= 0).all()
        and ((graph.kind >= EXPANDED) & (graph.kind <= FRONTIER)).all()
        and ((graph.kind == EXPANDED) == (rows > 0)).all(),
        "each row must belong to an action": taken.all(),
        "a row's successors must be distinct": np.diff(np.sort(pairs, kind="stable")).all(),
        "its starts must be distinct, with positive weights that sum to 1": (
            len(np.unique(graph.starts)) == len(graph.starts)
            and (graph.start_weights > 0).all()
            and abs(graph.start_weights.sum() - 1) <= 1e-9
        ),
        "its rewards must be finite, one for each agent": graph.reward is None
        or (graph.reward.shape[1] == len(graph.agents) and np.isfinite(graph.reward).all()),
    }
    for ends in graph.probability, graph.interval:
        if ends is not None and edges:
            low, high = (ends, ends) if ends.ndim == 1 else ends.T
            least, most = (np.add.reduceat(each, graph.edge_start[:-1]) for each in (low, high))
            fits = ((low >= 0) & (low <= high)).all() and (least - 1).max() <= 1e-9
            if not (fits and (1 - most).max() <= 1e-9):
                return "each row's probabilities must be 0 or more, and sum to 1"
    return next((rule for rule, holds in rules.items() if not holds), None)
