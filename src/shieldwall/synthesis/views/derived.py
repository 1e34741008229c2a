"""Views with no game of their own: their agents, steps and labels come from the circuit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.game.circuit import monitors, words
from shieldwall.game.circuit.game import SymbolicState
from shieldwall.game.circuit.gates import FALSE, TRUE
from shieldwall.game.circuit.sat import Solver
from shieldwall.game.circuit.words import Word
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, TERMINAL, JointGraph, joint_actions
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.progress import progress
from shieldwall.spec.task import Task
from shieldwall.spec.view import View, polarity, split
from shieldwall.synthesis.views.steps import MAX_TRIED, Relation, Steps, rows_in
from shieldwall.synthesis.views.unknowns import CONFLICTS, Unknowns, bits_of, matches

_MAX_STARTS = 20_000

# For each label of a view: None if it is exact, or else what the view says if in doubt.
Ways = dict[str, bool | None]


class Share(NamedTuple):
    """A view's share of a label that is a disjunction, or a conjunction, over many fields.

    Attributes:
        literal: What the view takes the label to be; or, if the label is the state's flag `field`,
            what it takes that flag to become.
    """

    label: str
    literal: int
    field: int | None

    def applied(self, fields: Sequence[int], later: Sequence[Word]) -> list[Word]:
        """What the view takes these fields to become, given what they truly become."""
        pairs = zip(fields, later, strict=True)
        return [words.flag(self.literal) if own == self.field else word for own, word in pairs]


@dataclass(frozen=True, eq=False, kw_only=True)
class DerivedView(View):
    """A view with everything filled in. The labels of `graph` have their true names.

    Attributes:
        bent: Labels that may err either way, in states where no conjunct can be broken.
    """

    graph: JointGraph
    bent: tuple[str, ...]
    source: "Derivation" = field(repr=False)

    @cached_property
    def field_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.graph.states.min(axis=0), self.graph.states.max(axis=0)


@contextmanager
def _about(view: View) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        kind = LimitError if isinstance(error, LimitError) else InputError
        raise kind(f"The view {view.name!r} cannot be derived. {error}") from error


class Deriver:
    """Derives the views of one task. Those that are the same up to renaming are derived once."""

    def __init__(self, task: Task, limits: Limits) -> None:
        self.task, self.limits = task, limits
        self.monitor = cache(partial(Monitor.from_formula, max_states=limits.max_monitor_states))
        self._derivations: dict[View, Derivation] = {}
        self._labels: dict[str, tuple[int, set[int]]] = {}
        self._steps: dict[tuple[Any, ...], Steps] = {}
        self._assumed: dict[tuple[str, SymbolicState], list[tuple[int, set[int]]]] = {}

    @cached_property
    def unknowns(self) -> Unknowns:
        return Unknowns(self.task.game)

    def _starts(self, projected: Sequence[Word]) -> np.ndarray:
        """Start states, with at least one for each projection that they can have."""
        c, state, found = self.unknowns.circuit, self.unknowns.state, []
        if state.described_start is None:
            return self.unknowns.rules.listed_starts
        solver = Solver(c)
        while (model := solver.solve([state.start], CONFLICTS)) is not None:
            found.append(state.vector.decode(model))
            solver.add([matches(c, projected, map(model.number, projected)) ^ 1])
            if len(found) > _MAX_STARTS:
                raise LimitError(f"It has more than {_MAX_STARTS:,} start states.")
        if not found:
            raise InputError("The game's possible_start holds in no state within its bounds.")
        return np.array(found)

    def _wired(self, literals: Iterable[int]) -> list[tuple[int, set[int]]]:
        c = self.unknowns.circuit
        parts = (part for whole in literals for part in sorted(c.conjuncts(whole)))
        return [(part, self.unknowns.read_by([part])) for part in parts]

    @cached_property
    def invariant(self) -> list[tuple[int, set[int]]]:
        """Like the next two, literals that hold, each with the variables that it reads."""
        given = self.task.invariant
        truths = jax.tree.leaves(self.unknowns.state.apply(given)) if given else []
        return self._wired(bit for truth in truths for bit in truth.literals().ravel().tolist())

    @cached_property
    def playable(self) -> list[tuple[int, set[int]]]:
        unknowns = self.unknowns
        return self._wired([unknowns.state.terminal ^ 1, unknowns.step.possible, *unknowns.legal])

    def assumed(self, formula: str, state: SymbolicState) -> list[tuple[int, set[int]]]:
        """What the formula says of any one state, whatever came before it."""
        if (formula, state) not in self._assumed:
            c, kept = self.unknowns.circuit, []
            for monitor in map(self.monitor, split(formula, self.task.game)):
                pasts = map(words.constant, range(monitor.states))
                kept.append(c.any(monitors.alive(c, state.watch(monitor, m)) for m in pasts))
            self._assumed[formula, state] = self._wired(kept)
        return self._assumed[formula, state]

    def violable(self, conjuncts: Iterable[str]) -> int:
        """False of a state only if it keeps all of these, whatever comes before and after."""
        conjuncts, state = list(conjuncts), self.unknowns.state
        if any(self.monitor(part).states > 1 for part in conjuncts):
            return TRUE
        kept = (literal for part in conjuncts for literal, _ in self.assumed(part, state))
        return self.unknowns.circuit.all(kept) ^ 1

    def label(self, name: str) -> tuple[int, set[int]]:
        """Its literal, and the fields that it reads."""
        if name not in self._labels:
            literal = self.unknowns.state.label(name)
            self._labels[name] = literal, self.unknowns.read_by([literal])
        return self._labels[name]

    def derivation(self, view: View, share: Share | None = None) -> "Derivation":
        if view not in self._derivations:
            self._derivations[view] = Derivation(self, view, share)
        return self._derivations[view]

    def completed(self, views: Sequence[View], conjuncts: Sequence[str]) -> tuple[View, ...]:
        """The views, with those that lack a game derived, and given labels for `conjuncts`."""
        own = [self.derivation(view) for view in views if view.game is None]
        if not own:
            return tuple(views)
        self._find_steps(own)
        written = [view for view in views if view.game is not None]
        ways = _labels(own, written, conjuncts)
        done = {each.view: each.completed(ways[each], conjuncts) for each in own}
        return tuple(done.get(view, view) for view in views)

    def _find_steps(self, derivations: Sequence["Derivation"]) -> None:
        alike: dict[tuple[Any, ...], list[Derivation]] = {}
        for each in derivations:
            if "steps" not in vars(each):
                with _about(each.view):
                    alike.setdefault(each.relation.shape, []).append(each)
        if not alike:
            return
        with progress("Deriving views", len(alike)) as report:
            for done, (shape, group) in enumerate(alike.items()):
                with _about(group[0].view):
                    rows = [e.relation.rows_of(self._starts(e.relation.before)) for e in group]
                    starts = np.unique(np.concatenate(rows), axis=0)
                    if (key := (shape, starts.tobytes())) not in self._steps:
                        self._steps[key] = group[0].relation.steps(starts, partial(report, done))
                for each in group:
                    each.steps = self._steps[key]
                report(done + 1)


def _labels(
    derived: Sequence["Derivation"], written: Sequence[View], conjuncts: Sequence[str]
) -> dict["Derivation", Ways]:
    """Each view's labels.

    Any view could be in doubt about any label, and then forbid all that might break a conjunct. So
    a conjunct that no view knows exactly goes to just one: that which knows most about it.
    """
    signs = {part: polarity(part) for part in conjuncts}
    wanted = sorted({label for helps, harms in signs.values() for label in helps | harms})
    ways: dict[Derivation, Ways] = {}
    for each in derived:
        view = each.view
        with _about(view):
            ways[each] = each.exactly(wanted)
        ways[each] |= dict.fromkeys(view.understates, False) | dict.fromkeys(view.overstates, True)
    for part, (helps, harms) in signs.items():
        labels, bids = sorted(helps | harms), []
        if any(view.expresses(part) for view in written):
            continue
        for each, known in ways.items():
            doubts = {n: n in harms for n in labels if n not in known or known[n] is not None}
            if not any(map(each.reads, labels)) or not helps.isdisjoint(harms & doubts.keys()):
                continue
            if all(known.get(n, way) == way and each.may_use(n) for n, way in doubts.items()):
                bids.append((each, doubts))
        fewest = min((len(doubts) for _, doubts in bids), default=0)
        if fewest:
            bids = [bid for bid in bids if len(bid[1]) == fewest]
            each, doubts = min(bids, key=lambda bid: sum(map(bid[0].doubt, bid[1])))
            if len(doubts) < len(labels) or min(map(each.doubt, doubts)) < 1:
                ways[each] |= {n: way if each.doubt(n) else None for n, way in doubts.items()}
    return ways


class Derivation:
    """One view in the circuit. Its `steps` are set by the `Deriver`."""

    steps: Steps

    def __init__(self, deriver: Deriver, view: View, share: Share | None) -> None:
        self.deriver, self.view, self.share = deriver, view, share
        self.unknowns = deriver.unknowns
        self._seen: dict[tuple[int, int], tuple[np.ndarray, set[bool]]] = {}

    @cached_property
    def relation(self) -> Relation:
        unknowns, view, deriver = self.unknowns, self.view, self.deriver
        c, state, after = unknowns.circuit, unknowns.state, unknowns.step.after
        project, doing = view.projected, "Tracing its projection"
        before, later = (s.apply(project, doing=doing).words() for s in (state, after))
        read = sorted(unknowns.read_by(bits_of(before)))
        moved = [after.vector[field].word() for field in read]
        if self.share:
            later = self.share.applied(list(map(state.fields.index, before)), later)
            moved = self.share.applied(read, moved)
        agents = list(map(deriver.task.game.agent_index, view.agents)) or unknowns.movers(later)
        core = unknowns.read_by(bits_of([*before, *later])) | {unknowns.fields + a for a in agents}
        given = deriver.assumed(view.assumes_earlier, state) + deriver.assumed(view.assumes, state)
        given += deriver.assumed(view.assumes, after)
        known = [(part, read) for part, read in given if read & core] + deriver.invariant
        core = core.union(*(read for _, read in known if read & core))
        # What reaches further would only rule out a few steps, at the price of a search.
        few = rows_in(unknowns, core) <= MAX_TRIED
        known += deriver.playable
        valid = c.all(part for part, read in known if (read <= core if few else read & core))
        valid = c.all([valid, *unknowns.ranges(core | unknowns.read_by([valid]))])
        return Relation(unknowns, before, later, moved, agents, valid)

    @cached_property
    def _given(self) -> int:
        """What is known of a state whose labels are read."""
        deriver = self.deriver
        known = deriver.invariant + deriver.assumed(self.view.assumes, self.unknowns.state)
        return self.unknowns.circuit.all(part for part, _ in known)

    def _literal(self, label: str) -> int:
        if self.share and (self.share.label, self.share.field) == (label, None):
            return self.share.literal
        return self.deriver.label(label)[0]

    def may_use(self, label: str) -> bool:
        return not self.view.labels or self.view.knows(label)

    def reads(self, label: str) -> bool:
        """Whether the label has to do with the projection at all."""
        if not self.may_use(label):
            return False
        read = self.deriver.label(label)[1]
        return not read or not read.isdisjoint(self.relation.projected)

    def exactly(self, labels: Iterable[str]) -> Ways:
        """Those that the projection determines, in the form that `completed` takes."""
        return {
            label: None
            for label in filter(self.reads, labels)
            if not self._values(self._literal(label), self._given, hasty=True).all(axis=0).any()
        }

    def doubt(self, label: str) -> float:
        """The share of the view's states in which the label may be true and may be false."""
        return float(self._values(self._literal(label), self._given).all(axis=0).mean())

    @cached_property
    def _here(self) -> list[int]:
        c, before = self.unknowns.circuit, self.relation.before
        return [matches(c, before, state) for state in self.steps.states.tolist()]

    @cached_property
    def _solver(self) -> Solver:
        return Solver(self.unknowns.circuit)

    def _values(self, literal: int, given: int, *, hasty: bool = False) -> np.ndarray:
        """bool [2, states]: where `literal` can be false, and where true, while `given` holds.

        If `hasty`, it stops at the first state that has both.
        """
        if (literal, given) not in self._seen:
            self._seen[literal, given] = self._sampled(literal, given)
        seen, unsure = self._seen[literal, given]
        c, relation = self.unknowns.circuit, self.relation
        while unsure and not (hasty and seen.all(axis=0).any()):
            value = min(unsure)
            waiting = np.flatnonzero(~seen[int(value)]).tolist()
            among = c.any(self._here[state] for state in waiting)
            model = self._solver.solve([given, among, literal ^ (not value)], CONFLICTS)
            if model is None:
                unsure.remove(value)
            else:
                state = list(map(model.number, relation.before))
                seen[int(value)] |= (self.steps.states == state).all(axis=1)
        return seen

    def _sampled(self, literal: int, given: int) -> tuple[np.ndarray, set[bool]]:
        """The values that simulation finds, and those that may have been missed."""
        unknowns, relation, steps = self.unknowns, self.relation, self.steps
        seen = np.zeros((2, len(steps.states)), bool)
        if literal <= TRUE:
            seen[literal] = True
            return seen, set()
        shown = set(bits_of(relation.before))
        read = unknowns.read_by([literal])
        settled = all(shown.issuperset(set(unknowns.words[v].bits) - {FALSE, TRUE}) for v in read)
        given = TRUE if settled else given
        variables = sorted(read | unknowns.read_by([given]))
        rows, state = steps.examples, np.arange(len(steps.states))
        if not settled:
            rows, state = np.concatenate([rows, steps.witnesses]), np.append(state, steps.source)
        low, high = unknowns.bounds(variables)
        values = np.random.default_rng(0).integers(low, high + 1, (len(rows), len(variables)))
        shared = np.isin(variables, relation.variables)
        values[:, shared] = rows[:, np.isin(relation.variables, variables)]
        run = unknowns.simulator([words.flag(literal), words.flag(given)], variables)
        truth, counted = run(values).T
        seen[truth[counted == 1], state[counted == 1]] = True
        return seen, set() if settled else {False, True}

    @cached_property
    def _moves(self) -> dict[str, Any]:
        """The graph's arrays. It offers an action only where it is sure to be available."""
        unknowns, relation, steps = self.unknowns, self.relation, self.steps
        count, joint = len(steps.states), joint_actions(relation.counts)
        limits = self.deriver.limits
        if count > limits.max_states or count * len(joint) > limits.max_edges:
            raise LimitError(
                f"It has {count:,} states of {len(joint):,} joint actions each. Project onto less, "
                "or raise --max-states and --max-edges."
            )
        moving = np.isin(np.arange(count), steps.source)
        offered = np.tile(moving[:, None], len(joint))
        playing = unknowns.circuit.both(self._given, unknowns.state.terminal ^ 1)
        for agent, actions, own in zip(relation.agents, joint.T, relation.counts, strict=True):
            literals = unknowns.available[agent, :own].tolist()
            offered &= ~np.array([self._values(a, playing)[0] for a in literals])[actions].T
        taken = offered[steps.source, steps.joint]
        row, target = (steps.source * len(joint) + steps.joint)[taken], steps.target[taken]
        # An action that always breaks an assumption has no step, and a row needs one.
        empty = np.setdiff1d(np.flatnonzero(offered), row)
        row, target = np.append(row, empty), np.append(target, empty // len(joint))
        kind = np.where(offered.any(axis=1), EXPANDED, np.where(moving, FRONTIER, TERMINAL))
        return {
            "kind": kind.astype(np.int8),
            "choice": np.where(offered, offered.cumsum(axis=1) - 1, -1).astype(np.int32),
            "row_start": np.append(0, offered.sum(axis=1).cumsum()),
            "edge_start": np.append(0, np.unique(row, return_counts=True)[1].cumsum()),
            "successor": target[np.argsort(row, kind="stable")].astype(np.int32),
        }

    def completed(self, ways: Ways, conjuncts: Sequence[str] = ()) -> DerivedView:
        """The view with these labels, for these conjuncts."""
        steps, view, game = self.steps, self.view, self.unknowns.game
        agents = tuple(game.agents[agent] for agent in self.relation.agents)
        truth, bent = np.zeros((len(steps.states), len(ways)), bool), []
        with _about(view):
            for column, (label, way) in zip(truth.T, ways.items(), strict=True):
                given = self._given
                if way is not None and self.doubt(label) < 1:
                    # A doubt counts only if it comes from a true state that breaks a conjunct.
                    using = (part for part in conjuncts if label in set().union(*polarity(part)))
                    given = self.unknowns.circuit.both(given, self.deriver.violable(using))
                    bent += [label] * (given != self._given)
                false, true = self._values(self._literal(label), given)
                column[:] = true if way else ~false
            graph = JointGraph(
                agents=agents,
                action_counts=self.relation.counts,
                label_names=tuple(ways),
                states=steps.states,
                labels=truth,
                starts=steps.starts.astype(np.int32),
                start_weights=np.full(len(steps.starts), 1 / len(steps.starts)),
                **self._moves,
            )
        filled: dict[str, Any] = {
            "agents": agents,
            "labels": {label: label for label in ways},
            "understates": [label for label, way in ways.items() if way is False],
            "overstates": [label for label, way in ways.items() if way],
        }
        declared = {each.name: getattr(view, each.name) for each in fields(View)}
        return DerivedView(**declared | filled, graph=graph, source=self, bent=tuple(bent))
