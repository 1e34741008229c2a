"""Finding views for a task that has none: sets of fields, grown from what each conjunct reads."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import LimitError
from shieldwall.game.circuit.gates import TRUE
from shieldwall.game.game import flatten
from shieldwall.logic.formula import Formula, Op
from shieldwall.logic.syntax import excerpt, parse
from shieldwall.spec.view import View, polarity
from shieldwall.synthesis.views.derived import DerivedView, Deriver, Share
from shieldwall.synthesis.views.steps import rows_in

# In pairs of a state within the bounds and a joint action: how large a view grows unasked, and how
# large after a loss.
_ROOMY, MAX_SIZE = 2**17, 2**21
MAX_VIEWS = 2_000


class _Seed(NamedTuple):
    """The fields that a view cannot do without."""

    fields: frozenset[int]
    share: Share | None = None


class Finder:
    """Its views only grow. If `sharing`, several may keep one conjunct between them."""

    def __init__(self, deriver: Deriver, *, sharing: bool) -> None:
        self.deriver, self.unknowns, self.sharing = deriver, deriver.unknowns, sharing
        self._seeds: dict[str, list[_Seed]] = {}
        self._grown: dict[_Seed, frozenset[int]] = {}
        self._views: dict[_Seed, View] = {}
        self._moves: dict[int, set[int]] = {}

    def views(self, conjuncts: Iterable[str]) -> list[View]:
        """Views to be derived, among which each conjunct fits one."""
        served: dict[_Seed, None] = {}
        for part in conjuncts:
            if part not in self._seeds:
                self._seeds[part] = self._seeds_of(part)
            for seed in self._seeds[part]:
                if seed not in self._grown:
                    self._grown[seed] = self._first_fields(seed)
                served[_Seed(self._grown[seed], seed.share)] = None
        if len(served) > MAX_VIEWS:
            raise LimitError(f"It would take {len(served):,} views; the limit is {MAX_VIEWS:,}.")
        wholes = [seed.fields for seed in served if seed.share is None]
        return [
            self._view(seed)
            for seed in served
            if seed.share or not any(seed.fields < other for other in wholes)
        ]

    def _view(self, seed: _Seed) -> View:
        if seed not in self._views:
            fields = sorted(seed.fields)
            name = ",".join(self._names[field] for field in fields)
            if taken := sum(other.fields == seed.fields for other in self._views):
                name += f"#{taken + 1}"
            self._views[seed] = View(name, project=partial(_fields, fields))
            self.deriver.derivation(self._views[seed], seed.share)
        return self._views[seed]

    @cached_property
    def _names(self) -> list[str]:
        game = self.unknowns.game
        leaves = jax.tree.leaves_with_path(game.unflatten(game.field_bounds[0]))
        return [
            (jax.tree_util.keystr(path, simple=True, separator=".") or "state")
            + "".join(f"[{i}]" for i in index)
            for path, leaf in leaves
            for index in np.ndindex(np.shape(leaf))
        ]

    def _state_part(self, variables: Iterable[int]) -> frozenset[int]:
        return frozenset(v for v in variables if v < self.unknowns.fields)

    def _reads(self, fields: Iterable[int], share: Share | None) -> set[int]:
        """The variables that decide what becomes of these fields."""
        unknowns, read = self.unknowns, set[int]()
        for field in fields:
            if share and field == share.field:
                read |= unknowns.read_by([share.literal])
                continue
            if field not in self._moves:
                self._moves[field] = unknowns.read_by(unknowns.step.after.vector[field].bits())
            read |= self._moves[field]
        return read

    def _size(self, fields: frozenset[int], share: Share | None) -> int:
        unknowns, size = self.unknowns, rows_in(self.unknowns, fields)
        if size > MAX_SIZE:
            return size
        later = [unknowns.step.after.vector[field].word() for field in sorted(fields)]
        agents = unknowns.movers(share.applied(sorted(fields), later) if share else later)
        return size * rows_in(unknowns, [unknowns.fields + agent for agent in agents])

    def _with_causes(self, fields: frozenset[int], share: Share | None) -> frozenset[int]:
        """A flag says little without the fields that raise it."""
        flags = [field for field in fields if rows_in(self.unknowns, [field]) <= 2]
        return fields | self._state_part(self._reads(flags, share))

    def _seeds_of(self, conjunct: str) -> list[_Seed]:
        helps, harms = polarity(conjunct)
        read = {name: frozenset(self.deriver.label(name)[1]) for name in sorted(helps | harms)}
        whole = _Seed(frozenset().union(*read.values()) or frozenset([0]))
        seeds = [whole]
        if self.sharing and read and self._size(self._with_causes(*whole), None) > _ROOMY:
            splits = (self._split(conjunct, name, read) for name in sorted(helps ^ harms))
            seeds = max([seeds, *splits], key=len)
        for seed in seeds:
            if (size := self._size(*seed)) > MAX_SIZE:
                names = [self._names[field] for field in sorted(seed.fields)]
                raise LimitError(
                    f"The conjunct {excerpt(conjunct)} depends on {len(names)} fields "
                    f"({', '.join(names[:6])}{', ...' * (len(names) > 6)}), which have some "
                    f"10^{len(str(size)) - 1} pairs of a state and an action; a view may have "
                    f"{MAX_SIZE:,}. Write it as conjuncts over a few agents each, or give the task "
                    "views that project onto less."
                )
        return seeds

    def _split(self, conjunct: str, label: str, read: dict[str, frozenset[int]]) -> list[_Seed]:
        """A seed for each group of the alternatives by which a label does harm."""
        unknowns, c = self.unknowns, self.unknowns.circuit
        if self.deriver.monitor(conjunct).states > 1:
            return []
        flip = int(label in polarity(conjunct)[1])
        literal, field = self.deriver.label(label)[0], None
        others = frozenset().union(*(own for name, own in read.items() if name != label))
        if len(read) == 1 and literal > TRUE and c.gates[literal >> 1] is None:
            # The label is a flag of the state, so the alternatives are in the step that sets it.
            (field,) = others = read[label]
            if unknowns.words[field][1:] != (0, 1):
                return []
            flip ^= literal & 1
            literal = unknowns.step.after.vector[field].literal()
        parts = sorted(c.conjuncts(literal ^ flip))
        wired = [(part, others | unknowns.read_by([part])) for part in parts]
        groups: dict[frozenset[int], list[int]] = {}
        for part, own in sorted(wired, key=lambda each: -len(each[1])):
            groups.setdefault(next((g for g in groups if own <= g), own), []).append(part)
        return [
            _Seed(self._state_part(own), Share(label, c.all(group) ^ flip, field))
            for own, group in groups.items()
        ]

    def _first_fields(self, seed: _Seed) -> frozenset[int]:
        unknowns, (fields, share) = self.unknowns, seed
        if self._size(wider := self._with_causes(fields, share), share) <= MAX_SIZE:
            fields = wider
        while True:
            read = self._reads(fields, share)
            agents = unknowns.agents_among(read)
            legal = self._state_part(unknowns.read_by(unknowns.available[agents].ravel().tolist()))
            options = (
                (fields | legal, MAX_SIZE),
                (fields | self._state_part(read), _ROOMY if agents else MAX_SIZE),
            )
            fitting = (w for w, most in options if w != fields and self._size(w, share) <= most)
            if (wider := next(fitting, fields)) == fields:
                return fields
            fields = wider

    def refine(self, view: DerivedView, lost: np.ndarray) -> bool:
        """Adds the unseen fields that decide whether a step leads to the states `lost`, if any."""
        relation, steps, share = view.source.relation, view.source.steps, view.source.share
        fields = next(seed.fields for seed, own in self._views.items() if own is view.source.view)
        unseen = sorted(self._state_part(relation.variables) - fields)
        row = steps.source * (steps.joint.max(initial=0) + 1) + steps.joint
        uncertain = np.bincount(row)[row] > 1
        if (uncertain & lost[steps.target]).any():
            uncertain &= lost[steps.target]
        rows = steps.witnesses[uncertain].astype(np.int64)
        if not unseen or not len(rows):
            return False
        rows = rows[np.random.default_rng(0).integers(len(rows), size=4096)]
        sway = self.unknowns.influence(relation.after, relation.variables, rows, unseen)
        wider, least = fields, 0.0
        for place in np.argsort(-sway, kind="stable").tolist():
            if sway[place] > least and self._size(wider | {unseen[place]}, share) <= MAX_SIZE:
                wider, least = wider | {unseen[place]}, least or sway[place] / 2
        for seed, own in self._grown.items():
            if (own, seed.share) == (fields, share):
                self._grown[seed] = wider
        return wider != fields


def _fields(fields: Sequence[int], state: Any) -> Any:
    vector = flatten(state)
    return jnp.stack([vector[field] for field in fields])


def finer(conjunct: str) -> list[str]:
    """The conjunct, split again where it says that none of several things ever happens."""
    top = parse(conjunct)
    if top.op is not Op.ALWAYS or top.operands[0].op is not Op.NOT:
        return [conjunct]
    pending, found = [top.operands[0].operands[0]], []
    while pending:
        if (node := pending.pop()).op is Op.OR:
            pending += reversed(node.operands)
        else:
            never = (Formula(Op.NOT, (node,)),)
            found.append(str(Formula(Op.ALWAYS, never, first=top.first, last=top.last)))
    return found
