"""Whether a safe shield still lets the job be done, and whether it leans on an episode's end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from typing import Any

import numpy as np

from shieldwall.errors import LimitError
from shieldwall.game.game import Game
from shieldwall.game.joint_graph import FRONTIER, TERMINAL, JointGraph
from shieldwall.game.success import declares, has_goal, successes
from shieldwall.limits import Limits
from shieldwall.logic.ending import excusable, lenient, under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.solve.product import REJECTED, Unfolding, shortest_path, unfold
from shieldwall.solve.reach import NEVER, best_chances, distances
from shieldwall.synthesis.certificate import Outlook
from shieldwall.synthesis.explicit.product import Product, letter_tables

_SHOWN_STEPS, _SHORT_PICTURE = 24, 60


@dataclass(frozen=True, eq=False)
class Plays:
    """All that some masks let happen in a game.

    Attributes:
        monitors: What the masks keep, under the ending that was asked for.
        reachable: Its `base_node` are states of `graph`, and its `base_row` rows of it.
        success: bool [nodes].
        reached: How a warning says that play can get to a node.
    """

    game: Game[Any]
    monitors: Sequence[Monitor]
    graph: JointGraph
    reachable: Unfolding
    success: np.ndarray
    limits: Limits
    reached: str = "under the masks"

    def outlook(self) -> Outlook:
        if not self.measurable:
            return Outlook(warnings=self.leaning())
        best, dead = self.best_success(), self.steps == NEVER
        return Outlook(best, int(dead.sum()), self.undone(best, dead) + self.leaning())

    @property
    def measurable(self) -> bool:
        """Whether there is a goal, and all that may lead to it is known."""
        return has_goal(self.game) and FRONTIER not in self.graph.kind[self.reachable.base_node]

    @cached_property
    def terminal(self) -> np.ndarray:
        return self.graph.kind[self.reachable.base_node] == TERMINAL

    @cached_property
    def steps(self) -> np.ndarray:
        """How far success is from each node."""
        rows = self.reachable.rows
        return distances(rows, np.ones(len(rows.edge_start) - 1, bool), self.success)

    def best_success(self) -> float | None:
        graph, (rows, _, graph_row, _, starts) = self.graph, self.reachable
        if graph.probability is None or graph.max_steps is None:
            return None
        if len(rows.target) == len(graph_row) and self.terminal[self.success].all():
            values = self.steps <= graph.max_steps
        else:
            first = graph.edge_start[graph_row]
            values = best_chances(rows, first, graph.probability, self.steps, graph.max_steps)
        return float(np.average(values[starts], weights=graph.start_weights))

    def undone(self, best: float | None, dead: np.ndarray) -> tuple[str, ...]:
        """Warnings about the `dead` nodes, and about a best chance of success that is 0."""
        if (dead.any() or best == 0) and self._only_violations_end():
            return ()
        found = []
        if dead.any():
            stuck = dead & ~self.terminal
            node = int(np.argmax(stuck if stuck.any() else dead))
            found.append(
                f"Success is impossible from {dead.sum():,} of the {len(dead):,} nodes that can be "
                f"reached {self.reached}. "
                + ("Play can get stuck short of it" if stuck.any() else "An episode can fail")
                + shown(self.game, self._states(*shortest_path(self.reachable, node)))
            )
        if best == 0 and not dead[self.reachable.starts].all():
            found.append(
                f"No episode {self.reached} is a success within the time limit of "
                f"{self.graph.max_steps:,} steps."
            )
        return tuple(found)

    def _only_violations_end(self) -> bool:
        """Such a game is meant to go on, though by default any end counts as a success."""
        ends = self.graph.kind == TERMINAL
        if declares(self.game, "success"):
            return False
        if not ends.any():
            return True
        letter, tables = letter_tables(self.graph, list(map(lenient, self.monitors)))
        fatal = [(table[:, np.unique(letter[ends])] == REJECT).all(axis=0) for table in tables]
        return bool(np.any(fatal, axis=0).all())

    def leaning(self) -> tuple[str, ...]:
        """A warning if some episode passes only because it ends."""
        for monitor in filter(excusable, self.monitors if self.terminal.any() else ()):
            try:
                found = self._excused(monitor)
            except LimitError as error:
                found = (f"The guarantee may lean on the end of an episode. {error}",)
            if found:
                return found
        return ()

    def _excused(self, monitor: Monitor) -> tuple[str, ...]:
        rows, state, _, _, starts = self.reachable
        letter, (usual, table) = letter_tables(self.graph, [monitor, under("strict", monitor)])
        # A plain violation goes to one more state and stays there, so only an excused one rejects.
        table = np.where(usual == REJECT, np.int32(len(table)), table)
        if REJECT not in table:
            return ()
        table = np.pad(table, ((0, 1), (0, 0)), constant_values=len(table))
        watched = unfold(rows, starts, letter[state], [table], self.limits)
        if REJECTED not in watched.starts and REJECTED not in watched.rows.target:
            return ()
        start, steps = shortest_path(watched, REJECTED)
        path = self._states(start, [(watched.base_row[row], place) for row, place in steps])
        return (leans_on_ending(self.game, monitor, path),)

    def _states(self, start: int, steps: Sequence[tuple[int, int]]) -> np.ndarray:
        rows, state, _, _, starts = self.reachable
        nodes = [starts[start], *(rows.target[rows.edge_start[row] + k] for row, k in steps)]
        return self.graph.states[state[nodes]]


def outlook_of(
    game: Game[Any], formula: Monitor, product: Product, reachable: Unfolding, limits: Limits
) -> Outlook:
    """From an unfolding whose `base_node` are nodes of `product`, and `base_row` graph rows."""
    on_graph = reachable._replace(base_node=product.state[reachable.base_node])
    success = successes(game, product.graph, on_graph.base_node)
    return Plays(game, [formula], product.graph, on_graph, success, limits).outlook()


def leans_on_ending(game: Game[Any], formula: Monitor, path: np.ndarray) -> str:
    return (
        f"The guarantee leans on the end of an episode, which excuses what {formula.formula} still "
        "asks for. With --ending strict that must really be done. An episode can end before it is"
        + shown(game, path)
    )


def shown(game: Game[Any], path: np.ndarray) -> str:
    """The end of a sentence, with the flattened states of a path as the example."""
    steps, half = len(path) - 1, _SHOWN_STEPS // 2
    kept = (path if steps <= _SHOWN_STEPS else np.r_[path[:half], path[-half:]]).astype(np.int32)
    pictures = (game.draw_text(game.unflatten(state)) for state in kept[::-1])
    last, below = next(pictures), ""
    names = list(takewhile(_is_short, chain([last], pictures)))[::-1]
    if len(names) < len(kept):
        names = [",".join(map(str, state)) for state in kept.tolist()]
        below = "".join(f"\n    {line}" for line in last.splitlines())
    if steps > _SHOWN_STEPS:
        names.insert(half, "...")
    when = f"after {steps:,} step{'s' * (steps > 1)}" if steps else "in a start state"
    return f", as here {when}: {' -> '.join(names)}{below}"


def _is_short(picture: str) -> bool:
    return "\n" not in picture and len(picture) <= _SHORT_PICTURE
