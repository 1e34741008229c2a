"""Graphs as tasks: DRN files, saved graphs, and what `load_graph` returns."""

from collections.abc import Callable

from shieldwall.game.graph_game import GraphGame
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.given import default_formula
from shieldwall.spec.task import Task


def graph_task(graph: JointGraph) -> Callable[..., Task]:
    """The function of the task's parameters."""

    def task(max_steps: int | None = None, goal: str | None = None) -> Task:
        if goal is None and "goal" in graph.label_names:
            goal = "goal"
        formula = default_formula(graph)
        game = GraphGame(graph, max_steps=max_steps, goal=goal)
        return Task(game, formulas={} if formula is None else {"safe": formula})

    return task
