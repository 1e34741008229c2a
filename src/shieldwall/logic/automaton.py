"""Deterministic automata whose transitions are one shared decision diagram; their minimisation."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

REJECT = -1


def leaf(state: int) -> int:
    """The pointer that means `state`, and the state that a pointer means. REJECT is its own."""
    return -state - 2


def closure(starts: Iterable[int], following: Callable[[int], Iterable[int]]) -> set[int]:
    """The `starts`, and all that they lead to."""
    found, pending = set(), list(starts)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += following(each)
    return found


def below(nodes: Sequence[tuple[int, int, int]], roots: Iterable[int], cut: int = -1) -> list[int]:
    """The nodes that these pointers lead to without passing the node `cut`, children first."""
    found = closure(roots, lambda node: nodes[node][1:] if cut != node >= 0 else ())
    return sorted(node for node in found if cut != node >= 0)


class Automaton(NamedTuple):
    """State 0 is the initial one, and every state is reachable from it.

    `roots` has a pointer for each state. A pointer from 0 up is an index into `nodes`, and a
    negative one is a `leaf`. A node is (label number, pointer if false, pointer if true); it comes
    after its children, and every path tests labels in one order.
    """

    roots: list[int]
    nodes: list[tuple[int, int, int]]


class Nodes(dict[tuple[int, int, int], int]):
    """Reduced, shared nodes: two pointers are equal exactly if their functions are."""

    def pointer(self, test: int, low: int, high: int) -> int:
        return low if low == high else self.setdefault((test, low, high), len(self))


class _Readers:
    """For each pointer, the nodes and the states that hold it."""

    def __init__(self, automaton: Automaton) -> None:
        self.nodes = defaultdict(list)
        self.states = defaultdict(list)
        for node, (_, low, high) in enumerate(automaton.nodes):
            self.nodes[low].append(node)
            self.nodes[high].append(node)
        for state, root in enumerate(automaton.roots):
            self.states[root].append(state)


def first_steps(automaton: Automaton) -> list[tuple[int, set[int]]]:
    """For each state from 1 on, an earlier one and the true labels of a step that leads from it."""
    came: dict[int, tuple[int, int | None]] = {}
    for state, root in enumerate(automaton.roots):
        pending: list[tuple[int, int, int | None]] = [(root, leaf(state), None)]
        while pending:
            pointer, before, label = pending.pop()
            if pointer not in came:
                came[pointer] = before, label
                if pointer >= 0:
                    test, low, high = automaton.nodes[pointer]
                    pending += (high, pointer, test), (low, pointer, None)
    steps = []
    for state in range(1, len(automaton.roots)):
        path = [came[leaf(state)]]
        while path[-1][0] >= 0:
            path.append(came[path[-1][0]])
        steps.append((leaf(path[-1][0]), {label for _, label in path if label is not None}))
    return steps


def minimise(automaton: Automaton, empty: Collection[int] = ()) -> Automaton:
    """The smallest automaton with the same infinite runs, which rejects as early as possible.

    The states in `empty` count as REJECT. The result has no state if no infinite run is left.
    """
    readers = _Readers(automaton)
    doomed = _doomed(automaton, readers, empty)
    if 0 in doomed:
        return Automaton([], [])
    block = _equivalence_classes(automaton, readers, doomed)
    numbers = {REJECT: REJECT}
    representatives: list[int] = []
    renamed = {REJECT: REJECT}
    for state, group in enumerate(block):
        if group not in numbers:
            numbers[group] = len(representatives)
            representatives.append(state)
        renamed[leaf(state)] = leaf(numbers[group])
    # Equivalent states collapse to one diagram and doomed ones to REJECT, so no node is unused.
    nodes = Nodes()
    for node, (test, low, high) in enumerate(automaton.nodes):
        renamed[node] = nodes.pointer(test, renamed[low], renamed[high])
    return Automaton([renamed[automaton.roots[state]] for state in representatives], list(nodes))


def _doomed(automaton: Automaton, readers: _Readers, empty: Collection[int]) -> set[int]:
    """The states from which every run ends in REJECT or in `empty`."""
    doomed = set(empty)
    open_branches = [2] * len(automaton.nodes)
    pending = [REJECT, *map(leaf, doomed)]
    while pending:
        pointer = pending.pop()
        for node in readers.nodes[pointer]:
            open_branches[node] -= 1
            if not open_branches[node]:
                pending.append(node)
        for state in readers.states[pointer]:
            if state not in doomed:
                doomed.add(state)
                pending.append(leaf(state))
    return doomed


def _equivalence_classes(automaton: Automaton, readers: _Readers, doomed: set[int]) -> list[int]:
    """Each state's class, REJECT for the doomed, by partition refinement.

    A state's signature is its diagram with classes for leaves. As in Hopcroft's algorithm, the
    largest part of a split class keeps its number, and only what leads to the others is revisited.
    """
    states = range(len(automaton.roots))
    block = [REJECT if state in doomed else 0 for state in states]
    members = [set(states) - doomed]
    if len(members[0]) == 1:
        return block
    nodes = Nodes()
    signature = {REJECT: REJECT}
    stale = [REJECT, *map(leaf, states), *range(len(automaton.nodes))]
    while stale:
        touched: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for pointer in stale:
            if pointer >= 0:
                test, low, high = automaton.nodes[pointer]
                signature[pointer] = nodes.pointer(test, signature[low], signature[high])
            elif pointer != REJECT:
                signature[pointer] = leaf(block[leaf(pointer)])
            for state in readers.states[pointer]:
                if state not in doomed:
                    touched[block[state]][signature[pointer]].add(state)
        moved: list[int] = []
        for group, by_signature in touched.items():
            # The untouched members see no new class, so they form one more part.
            for part in by_signature.values():
                members[group] -= part
            *smaller, members[group] = sorted([members[group], *by_signature.values()], key=len)
            for part in filter(None, smaller):
                for state in part:
                    block[state] = len(members)
                members.append(part)
                moved += part
        stale = sorted(closure(map(leaf, moved), readers.nodes.__getitem__))  # children first
    return block
