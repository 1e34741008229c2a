"""What the end of an episode does to what a formula still asks for.

By default it excuses it. Under the strict ending, a terminal state's labels repeat for ever. A
strict monitor is an ordinary one with one more label, `ENDED`, which games, graphs and circuits
all answer with "the state is terminal". So whatever runs a monitor can run a strict one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from graphlib import TopologicalSorter

from shieldwall.errors import LimitError, unknown
from shieldwall.logic.automaton import REJECT, Automaton, below, leaf
from shieldwall.logic.compiler import diagram_of
from shieldwall.logic.monitor import Monitor
from shieldwall.logic.syntax import excerpt

ENDINGS = ("excuse", "strict")
ENDED = "(the episode has ended)"
_MAX_NODES = 2_000_000


@dataclass(frozen=True, eq=False)
class _Strict(Monitor):
    lenient: Monitor = field(repr=False)


def under(ending: str, monitor: Monitor) -> Monitor:
    """The monitor for that ending. It is the same one if an end can excuse nothing."""
    if ending not in ENDINGS:
        raise unknown("ending", ending, ENDINGS)
    # Without memory, a step that passes once passes for ever.
    return _strict(lenient(monitor)) if ending == "strict" and monitor.states > 1 else monitor


def lenient(monitor: Monitor) -> Monitor:
    """The monitor that reads the game's own labels only."""
    return monitor.lenient if isinstance(monitor, _Strict) else monitor


def excusable(monitor: Monitor) -> bool:
    """Whether the monitor lets some trace pass only because it ends."""
    try:
        return lenient(monitor) is monitor and under("strict", monitor) is not monitor
    except LimitError:
        return True


@lru_cache(maxsize=1024)
def _strict(monitor: Monitor) -> Monitor:
    try:
        diagram = _Diagram(monitor)
        once = repeated = monitor.roots.tolist()
        # After as many repeats as there are states, a monitor only goes round in a circle.
        for _ in range(monitor.states.bit_length()):
            repeated = diagram.followed(repeated, repeated.__getitem__)
    except (OverflowError, RecursionError):
        raise LimitError(
            f"{excerpt(monitor.formula)} has too many labels and states for --ending strict. "
            "Simplify it."
        ) from None
    passing = diagram.followed(once + repeated, lambda _: leaf(0))
    if passing[: len(once)] == passing[len(once) :]:
        return monitor
    roots = [diagram.node(len(monitor.labels), *pair) for pair in zip(once, repeated, strict=True)]
    used = below(diagram.nodes, roots)
    number = {old: new for new, old in enumerate(used)}
    rows = [
        (t, number.get(a, a), number.get(b, b)) for t, a, b in map(diagram.nodes.__getitem__, used)
    ]
    arrays = diagram_of(Automaton([number.get(root, root) for root in roots], rows))
    return _Strict(
        monitor.formula,
        (*monitor.labels, ENDED),
        monitor.states,
        monitor.initial,
        *arrays,
        comparisons=monitor.comparisons,
        lenient=monitor,
    )


class _Diagram:
    """A monitor's decision diagram, with room for more functions from a step to a state."""

    def __init__(self, monitor: Monitor) -> None:
        columns = monitor.test.tolist(), monitor.low.tolist(), monitor.high.tolist()
        self.nodes: list[tuple[int, int, int]] = list(zip(*columns, strict=True))
        self._numbers = {node: number for number, node in enumerate(self.nodes)}
        order: TopologicalSorter[int] = TopologicalSorter()
        for test, *children in self.nodes:
            order.add(test, *(self.nodes[child][0] for child in children if child >= 0))
        self._height = {test: height for height, test in enumerate(order.static_order())}
        self._choose = cache(self._chosen)

    def node(self, test: int, low: int, high: int) -> int:
        if low == high:
            return low
        number = self._numbers.setdefault((test, low, high), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append((test, low, high))
        if number > _MAX_NODES:
            raise OverflowError
        return number

    def followed(self, roots: Sequence[int], then: Callable[[int], int]) -> list[int]:
        """Each function, with `then(q)` on the same step where it gave the state q."""
        new = {REJECT: REJECT}

        def image(pointer: int) -> int:
            return new[pointer] if pointer in new else then(leaf(pointer))

        for node in below(self.nodes, roots):
            test, low, high = self.nodes[node]
            new[node] = self._choose(test, image(low), image(high))
        return list(map(image, roots))

    def _chosen(self, test: int, low: int, high: int) -> int:
        """Like `node`, for children that may test any label themselves."""
        tests = [test, *(self.nodes[child][0] for child in (low, high) if child >= 0)]
        top = max(tests, key=self._height.__getitem__)
        lows, highs = (
            self.nodes[child][1:] if child >= 0 and self.nodes[child][0] == top else (child, child)
            for child in (low, high)
        )
        if top == test:
            return self.node(test, lows[0], highs[1])
        return self.node(
            top, self._choose(test, lows[0], highs[0]), self._choose(test, lows[1], highs[1])
        )
