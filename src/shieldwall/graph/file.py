"""Saving and loading joint graphs."""

from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.files import check_output, read_archive, write_archive
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph import drn
from shieldwall.limits import Limits

# Version 2 adds quantities, and is written only for a graph that has them.
FORMAT_VERSION = 2


def check_graph_output(path: str | Path) -> None:
    """Refuses a place that `write_graph` would refuse."""
    if drn.is_drn(path):
        drn.check_drn_output(path)
    else:
        check_output(path, "graph")


def write_graph(graph: JointGraph, path: str | Path) -> None:
    """Write the whole graph, or export it for Storm if the name ends in .drn (.gz, .xz).

    It replaces only a file of the same kind.
    """
    if drn.is_drn(path):
        drn.write_drn(graph, path)
        return
    check_graph_output(path)
    parts = {field.name: getattr(graph, field.name) for field in fields(graph)}
    if graph.names is not None:
        parts["names"] = [repr(name) for name in graph.names]
    if not graph.quantity_names:
        del parts["quantity_names"], parts["quantities"]
    arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
    header = {name: part for name, part in parts.items() if name not in arrays}
    write_archive(path, "graph", 2 if graph.quantity_names else 1, {"graph": header}, arrays)


def load_graph(path: str | Path, **limits: int) -> JointGraph:
    """Read a saved graph or a DRN file. States' names come back as text.

    The result serves as a task. `limits` are `max_states` and `max_edges`, for a larger DRN file.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a saved graph or a DRN file, not {path!r:.60}.")
    for name in limits.keys() - {"max_states", "max_edges"}:
        raise unknown("limit", name, ["max_states", "max_edges"])
    if drn.is_drn(path):
        return drn.read_drn(path, limits=Limits.from_keywords(limits))
    drn.refuse_model_source(path)
    try:
        header, arrays = read_archive(path, "graph", FORMAT_VERSION)
    except InputError:
        drn.refuse_misnamed(path)
        raise
    try:
        parts = {k: tuple(v) if isinstance(v, list) else v for k, v in header["graph"].items()}
        given: dict[str, Any] = parts | arrays
        graph = JointGraph(**given)
        sound = consistent(graph)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        sound = False
    if not sound:
        raise InputError(f"The graph in {str(path)!r} is damaged: its parts do not fit together.")
    return graph


def consistent(graph: JointGraph) -> bool:
    """Whether every index is in range, which the compiled solvers take on trust."""
    states, edges, rows = graph.state_count, len(graph.successor), np.diff(graph.row_start)
    per_edge = graph.probability, graph.interval, graph.reward
    quantities = np.zeros((states, 0), np.int64) if graph.quantities is None else graph.quantities
    return bool(
        len(rows) == len(graph.states) == states
        and graph.labels.shape == (states, len(graph.label_names))
        and quantities.shape == (states, len(graph.quantity_names))
        and quantities.dtype == np.int64
        and graph.choice.shape == (states, np.prod(graph.action_counts))
        and graph.row_start[0] == graph.edge_start[0] == 0
        and graph.row_start[-1] == len(graph.edge_start) - 1
        and graph.edge_start[-1] == edges
        and (np.diff(graph.edge_start) > 0).all()
        and ((graph.choice >= -1) & (graph.choice < rows[:, None])).all()
        and all(((each >= 0) & (each < states)).all() for each in (graph.successor, graph.starts))
        and len(graph.starts) == len(graph.start_weights)
        and all(part is None or len(part) == edges for part in per_edge)
    )
