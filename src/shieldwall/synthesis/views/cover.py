"""Testing that views cover the true game: on every step of a small one, or on sampled steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from shieldwall.game.joint_graph import EXPANDED, JointGraph
from shieldwall.game.sampling import Facts, Sampler, draw_actions, draw_persistent, regrouped
from shieldwall.graph.shared import graph_of
from shieldwall.graph.trace import Counterexample, TraceStep
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.progress import progress
from shieldwall.runtime.view_tables import SavedViews
from shieldwall.solve.fixpoint import rows_taken
from shieldwall.solve.product import Rows, spans, unfold
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.view import View
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.explicit.masks import sides
from shieldwall.synthesis.explicit.product import letter_tables
from shieldwall.synthesis.views.composition import Composition

_WALKERS = 256
# Each round, this share of the walkers joins one in a rarely seen state.
_MOVED = 1 / 16
_PAIRS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Cover:
    """What a test of views against their game found. It is true if they cover it.

    Attributes:
        steps: How many true steps were compared with a view; the most for any one view.
        seen: For each view, how many of its states those steps led to.
        counterexample: A step or state that a view gets wrong.
    """

    steps: int
    seen: Mapping[str, int]
    counterexample: Counterexample | None = None

    @property
    def covered(self) -> bool:
        return self.counterexample is None

    def __bool__(self) -> bool:
        return self.covered


class _UncoveredError(Exception):
    """Ends a test. Its argument is the counterexample."""


class _Audit:
    """Compares one view with true states and steps, whose truth lists the labels `names`."""

    def __init__(
        self, team: Composition, view: View, names: Sequence[str], checked: Sequence[str]
    ) -> None:
        self.game, self.view, self.view_graph = team.task.game, view, team.graphs[view]
        self.graph = self.view_graph.graph
        self.agents = [self.game.agents.index(agent) for agent in view.agents]
        self.visits = np.zeros(self.graph.state_count, np.int64)
        self.steps = 0
        checked = [label for label in checked if label not in getattr(view, "bent", ())]
        self._checked, self._columns = checked, [names.index(label) for label in checked]
        self._held = self.view_graph.valuation(checked)
        self._may_miss = np.array([label in view.understates for label in checked], bool)
        self._may_invent = np.array([label in view.overstates for label in checked], bool)
        self._offered = sides(self.graph.choice >= 0, self.graph.action_counts)
        self._widest = int(np.diff(self.graph.edge_start).max(initial=1))

    def joint(self, actions: np.ndarray) -> np.ndarray:
        """The view's joint action for each of the team's."""
        return np.ravel_multi_index(tuple(actions[:, self.agents].T), self.graph.action_counts)

    def states(self, facts: Facts, found: np.ndarray) -> tuple[int, str] | None:
        """The first true state that the view gets wrong, and how. `found` are its own states."""
        if (found < 0).any():
            return int(found.argmin()), "it projects onto a state that the view never has"
        np.add.at(self.visits, found, 1)
        truth, held = facts.truth[:, self._columns], self._held[found]
        wrong = (truth != held) & ~np.where(truth, self._may_miss, self._may_invent)
        for index, label in np.argwhere(wrong)[:1]:
            what = "holds" if truth[index, label] else "does not hold"
            return index, f"{self._checked[label]} {what}, and the view says otherwise"
        offered = self._offered[found]
        extra = offered & ~facts.available[:, self.agents, : offered.shape[2]]
        for index, agent, action in np.argwhere(extra)[:1]:
            return index, f"the view offers {self.view.agents[agent]} the illegal action {action}"
        return None

    def step(
        self, before: np.ndarray, joint: np.ndarray, after: np.ndarray
    ) -> tuple[int, str] | None:
        """The first of these steps between the view's states that it does not foresee."""
        graph = self.graph
        self.steps += len(before)
        if (ended := graph.kind[before] != EXPANDED).any():
            return int(ended.argmax()), "the game goes on from a state in which the view has ended"
        row = graph.row_start[before] + graph.choice[before, joint]
        first, last = graph.edge_start[row], graph.edge_start[row + 1] - 1
        edges = np.minimum(first[:, None] + np.arange(self._widest), last[:, None])
        foreseen = (graph.successor[edges] == after[:, None]).any(axis=1)
        return None if foreseen.all() else (int(foreseen.argmin()), "the view lacks this step")

    def offers(self, before: np.ndarray, joint: np.ndarray) -> np.ndarray:
        """Whether the view must foresee the step. No shield takes an action that it lacks."""
        return (self.graph.choice[before, joint] >= 0) | (self.graph.kind[before] != EXPANDED)

    def require(self, fault: tuple[int, str] | None, *trace: tuple[Any, np.ndarray]) -> None:
        """`trace` holds the actions, or None, and the true states of each step of all cases."""
        if fault is None:
            return
        index, cause = fault
        steps = []
        for actions, states in trace:
            state = states[index].astype(np.int32)
            true = self.game.valuation(self.game.unflatten(jnp.asarray(state)), self._checked)
            steps.append(
                TraceStep(
                    None if actions is None else tuple(actions[index].tolist()),
                    tuple(state.tolist()),
                    tuple(self._checked[i] for i in np.flatnonzero(true)),
                    self.game.draw_text(self.game.unflatten(state)),
                )
            )
        cause = (
            f"The view {self.view.name!r} does not cover the game: at the last step below, {cause}."
        )
        raise _UncoveredError(Counterexample(cause, tuple(steps), self.game.action_names))


def _cover(audits: Sequence[_Audit], found: Counterexample | None = None) -> Cover:
    seen = {audit.view.name: int(np.count_nonzero(audit.visits)) for audit in audits}
    return Cover(max(audit.steps for audit in audits), seen, found)


def exhaustive_cover(team: Composition) -> Cover:
    """Compare every view with every step and label of the game's whole graph.

    No shield takes part, so the result holds for every profile that these views serve, as long as
    it makes no other comparisons.
    """
    game, limits, measured = team.task.game, team.limits, team.task.game.quantity_names
    graph = graph_of(game, compile_formula(team.task, team.formula, limits), limits)
    available = sides(graph.choice >= 0, graph.action_counts)
    available[graph.kind != EXPANDED] = True
    checked = {
        view: [n for n in {**view.labels, **dict.fromkeys(team.labels(view))} if n not in measured]
        for view in team.views
    }
    names = list(dict.fromkeys(chain(*checked.values())))
    truth = graph.valuation(names)
    facts = Facts(graph.states.astype(np.int32), truth, available, graph.kind != EXPANDED)
    audits = [_Audit(team, view, names, checked[view]) for view in team.views]
    try:
        for audit, keys in zip(audits, team.projection.keys(facts.states).T, strict=True):
            _compare_all(team, audit, graph, facts, audit.view_graph.find(keys))
    except _UncoveredError as error:
        return _cover(audits, error.args[0])
    return _cover(audits)


def _compare_all(
    team: Composition, audit: _Audit, graph: JointGraph, facts: Facts, found: np.ndarray
) -> None:
    now = team.monitors(audit.view.assumes)
    letter, tables = letter_tables(graph, now + team.monitors(audit.view.assumes_earlier))
    joint = audit.joint(graph.joint_actions)
    taken = (graph.choice >= 0) & (found >= 0)[:, None] & audit.offers(found[:, None], joint)
    everywhere = np.arange(graph.state_count, dtype=np.int32)
    rows = Rows(graph.row_start, graph.edge_start, graph.successor)
    allowed = rows_taken(graph.row_start, everywhere, graph.choice, taken)
    assumed = unfold(rows, graph.starts, letter, tables, team.limits, allowed)

    def binding(memory: np.ndarray, states: np.ndarray) -> np.ndarray:
        moves = [tables[i][memory[:, i], letter[states]] != REJECT for i in range(len(now))]
        return np.all([np.ones(len(states), bool), *moves], axis=0)

    def compare_states(states: np.ndarray) -> tuple[int, str] | None:
        distinct, first = np.unique(states, return_index=True)
        fault = audit.states(facts.at(distinct), found[distinct])
        return fault and (first[fault[0]], fault[1])

    starts = graph.starts[binding(np.zeros((len(graph.starts), len(now)), int), graph.starts)]
    audit.require(compare_states(starts), (None, facts.states[starts]))
    # Breadth-first order finds a fault at its first step, and not at one of its consequences.
    nodes, actions = np.nonzero(taken[assumed.base_node])
    for begin in range(0, len(nodes), _PAIRS_AT_ONCE):
        node, action = (pairs[begin : begin + _PAIRS_AT_ONCE] for pairs in (nodes, actions))
        row = graph.row_start[assumed.base_node[node]]
        row = row + graph.choice[assumed.base_node[node], action]
        pair, edge = spans(graph.edge_start, row)
        node, action, after = node[pair], action[pair], graph.successor[edge]
        kept = binding(assumed.memory[node], after)
        before, action, after = assumed.base_node[node[kept]], action[kept], after[kept]
        audit.require(
            audit.step(found[before], joint[action], found[after]) or compare_states(after),
            (None, facts.states[before]),
            (graph.joint_actions[action], facts.states[after]),
        )


def sampled_cover(team: Composition, steps: int, seed: int) -> Cover:
    """Compare the views with about `steps` true steps, on the labels that the guarantee reads.

    Walkers play under the certified shield, tend to repeat their actions, and are drawn towards
    states that the views have seldom been in. Beside each of their steps, one with unshielded
    actions is compared too.
    """
    walk = _Walk(team, seed)
    try:
        walk.compare_starts()
        rounds = -(-steps // (2 * _WALKERS))
        with progress("Testing the views", rounds) as report:
            for done in range(rounds):
                walk.advance()
                report(done + 1)
    except _UncoveredError as error:
        return _cover(walk.audits, error.args[0])
    return _cover(walk.audits)


class _Walkers(NamedTuple):
    states: np.ndarray  # [walkers, fields]
    available: np.ndarray  # [walkers, agents, actions]
    terminal: np.ndarray  # [walkers]
    found: np.ndarray  # [walkers, views]: the views' states
    nodes: np.ndarray  # [walkers, views]: the shield's
    memory: np.ndarray  # [walkers, assumptions]: the monitors of what views assume of a step
    actions: np.ndarray  # [walkers, agents]: the last ones


class _Walk:
    def __init__(self, team: Composition, seed: int) -> None:
        self._game, self._rng = team.task.game, np.random.default_rng(seed)
        self._shield = SavedViews.read(certified_shield(team.certificate))
        assumed = [team.monitors(view.assumes) for view in team.views]
        self._assumed: list[Monitor] = list(dict.fromkeys(chain(*assumed)))
        self._relied_on = [list(map(self._assumed.index, own)) for own in assumed]
        self._names = list(dict.fromkeys(chain(*map(team.labels, team.views))))
        self.audits = [_Audit(team, view, self._names, team.labels(view)) for view in team.views]
        self._sampler = Sampler(self._game, self._names, 2 * _WALKERS)

    def _read(self, memory: np.ndarray, facts: Facts) -> tuple[np.ndarray, np.ndarray]:
        """The assumptions' next memory, and each view's state."""
        after = memory.copy()
        for i, monitor in enumerate(self._assumed):
            table = monitor.table(facts.truth[:, list(map(self._names.index, monitor.labels))])
            after[:, i] = table[memory[:, i], np.arange(len(memory))]
        keys = self._shield.projection.keys(facts.states).T
        found = [audit.view_graph.find(own) for audit, own in zip(self.audits, keys, strict=True)]
        return after, np.stack(found, axis=1)

    def _binding(self, memory: np.ndarray, view: int) -> np.ndarray:
        return (memory[:, self._relied_on[view]] != REJECT).all(axis=1)

    def compare_starts(self) -> None:
        facts = self._sampler.starts()
        starts, idle = facts.states, np.zeros((len(facts.states), len(self._game.agents)), np.int32)
        memory, found = self._read(np.zeros((len(starts), len(self._assumed)), np.int32), facts)
        for view, audit in enumerate(self.audits):
            kept = self._binding(memory, view)
            audit.require(audit.states(facts.at(kept), found[kept, view]), (None, starts[kept]))
        nodes = self._shield.start(starts)
        fields = starts, facts.available, facts.terminal, found, nodes, memory, idle
        self._starts = _Walkers(*(field[~facts.terminal] for field in fields))
        self._walkers = self._fresh(_WALKERS if len(self._starts.states) else 0)

    def _fresh(self, count: int) -> _Walkers:
        chosen = self._rng.integers(max(len(self._starts.states), 1), size=count)
        return _Walkers(*(field[chosen] for field in self._starts))

    def advance(self) -> None:
        old = self._walkers
        if not len(old.states):
            return
        masks = self._shield.masks(old.nodes) & old.available
        shielded = draw_persistent(masks, old.actions, self._rng)
        actions = np.concatenate([shielded, draw_actions(old.available, self._rng)])
        before, known, memory = (
            np.concatenate([f, f]) for f in (old.states, old.found, old.memory)
        )
        facts = self._sampler.step(before, actions, self._rng)
        memory, found = self._read(memory, facts)
        for view, audit in enumerate(self.audits):
            joint = audit.joint(actions)
            kept = self._binding(memory, view) & audit.offers(known[:, view], joint)
            # A view that has ended leaves its agents no action, whatever the next step brings.
            kept |= audit.graph.kind[known[:, view]] != EXPANDED
            audit.require(
                audit.step(known[kept, view], joint[kept], found[kept, view])
                or audit.states(facts.at(kept), found[kept, view]),
                (None, before[kept]),
                (actions[kept], facts.states[kept]),
            )
        own, facts = slice(_WALKERS), facts.at(slice(_WALKERS))
        nodes = self._shield.advance(old.nodes, shielded, facts.states)
        fields = facts.states, facts.available, facts.terminal, found[own], nodes, memory[own]
        self._walkers = self._resampled(_Walkers(*fields, shielded))

    def _resampled(self, walkers: _Walkers) -> _Walkers:
        visits = [audit.visits[walkers.found[:, view]] for view, audit in enumerate(self.audits)]
        rarity = (1 / np.maximum(visits, 1)).sum(axis=0)
        source = regrouped(rarity, ~walkers.terminal, _MOVED, self._rng)
        pools = zip(walkers, self._fresh(_WALKERS), strict=True)
        return _Walkers(*(np.concatenate(pool)[source] for pool in pools))
