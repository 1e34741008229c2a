"""Playing a given graph as a game."""

from dataclasses import replace

import numpy as np

from shieldwall.game.joint_graph import TERMINAL, JointGraph
from shieldwall.game.listed import DEFAULT_MAX_STEPS, ListedGame, Listing
from shieldwall.limits import DEFAULT_LIMITS, Limits


class GraphGame(ListedGame):
    """The game that a given graph describes. Its `listed_graph` renumbers only `states`.

    Args:
        graph: Each state's available joint actions must be a product of one set for each agent.
        observations: [states, agents, features]; by default every agent sees the state's number.
        max_steps: The time limit, in place of the graph's.
    """

    listed_within = DEFAULT_LIMITS

    def __init__(
        self,
        graph: JointGraph,
        *,
        observations: np.ndarray | None = None,
        max_steps: int | None = None,
    ) -> None:
        self.agents, self.action_counts = graph.agents, graph.action_counts
        self.max_steps = max_steps or graph.max_steps or DEFAULT_MAX_STEPS
        self.finite = graph.stopped_by is None
        self.label_names = graph.label_names
        if observations is not None:
            self.observations = np.asarray(observations, np.float32)
        numbers = np.arange(graph.state_count, dtype=np.int32)[:, None]
        self._listing = Listing(
            replace(graph, states=numbers, max_steps=self.max_steps),
            np.zeros((graph.state_count, len(graph.agents)), bool),
            graph.kind == TERMINAL,
        )

    def listing(self, limits: Limits = DEFAULT_LIMITS) -> Listing:
        return self._listing
