"""A rule that turns an agent's observation into its mask: tests of features, and gates on those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

# In `Rule.bits`: the test compares with a threshold.
COMPARE = -1
# float32 holds every whole number up to here.
MAX_WHOLE = 2**24
_FORMS = {
    "features": (np.int32, ("read",)),
    "spans": (np.float32, ("read", "spans", 2)),
    "whole": (bool, ("read",)),
    "columns": (np.int32, ("tests",)),
    "bits": (np.int32, ("tests",)),
    "thresholds": (np.float32, ("tests",)),
    "gates": (np.int32, ("gates", 3)),
    "levels": (np.int32, ("levels",)),
    "outputs": (np.int32, ("agents", "actions")),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """One netlist for the team. Each agent runs it on its own features and takes its own outputs.

    A feature is converted to float32, and from then on only compared, so numpy and JAX agree to
    the bit. Node 0 is false, the tests follow, and then the gates. Literal `2n + 1` negates node
    `n`. Agents with the same rule have the same outputs.

    Attributes:
        width: The length of an observation.
        features: Places in it, rising. Place `width + a` is 1 where action `a` is legal.
        spans: The closed intervals in which the proof took each feature to lie.
        whole: Whether it also took the feature to be a whole number.
        columns: For each test, which of `features` it reads.
        bits: The bit of that whole number which it is, or `COMPARE`.
        thresholds: For `COMPARE`, the least value at which the test holds.
        gates: Literals `(test, then, otherwise)`.
        levels: Where each depth ends in `gates`. A gate reads only nodes of lesser depth.
        outputs: Literals [agents, actions].
        reads: bool [agents, features]: what each agent's outputs are wired to.
    """

    width: int
    features: np.ndarray
    spans: np.ndarray
    whole: np.ndarray
    columns: np.ndarray
    bits: np.ndarray
    thresholds: np.ndarray
    gates: np.ndarray
    levels: tuple[int, ...]
    outputs: np.ndarray
    reads: np.ndarray

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], width: int) -> Self:
        """Raises `ValueError` at any bad shape or index, which JAX would clamp."""
        sizes: dict[str | int, int] = {2: 2, 3: 3}
        for name in arrays.keys() - _FORMS.keys():
            raise ValueError(f"it holds the array {name!r}, which does not belong")
        for name, (dtype, axes) in _FORMS.items():
            array = arrays[name]
            shape = tuple(map(sizes.setdefault, axes, array.shape))
            if array.dtype != dtype or array.ndim != len(axes) or array.shape != shape:
                raise ValueError(f"its {name} have the wrong type or shape")
        parts: dict[str, Any] = {**arrays, "levels": tuple(arrays["levels"].tolist())}
        rule = cls(**parts, width=width, reads=np.zeros((0, 0), bool))
        first, ends = 1 + sizes["tests"], np.array([0, *rule.levels])
        if (np.diff(ends) <= 0).any() or ends[-1] != sizes["gates"]:
            raise ValueError("its levels are out of order")
        limits = {
            "features": (0, width + sizes["actions"]),
            "columns": (0, sizes["read"]),
            "bits": (COMPARE, 32),
            "gates": (0, 2 * (first + np.repeat(ends[:-1], np.diff(ends)))[:, None]),
            "outputs": (0, 2 * (first + sizes["gates"])),
        }
        for name, (low, end) in limits.items():
            if ((arrays[name] < low) | (arrays[name] >= end)).any():
                raise ValueError(f"its {name} are out of range")
        # JAX may read a subnormal number as zero, and numpy does not.
        numbers = np.abs(np.append(rule.spans, rule.thresholds))
        if not (np.isfinite(numbers) & ((numbers == 0) | (numbers >= 2.0**-126))).all():
            raise ValueError("its spans or thresholds are not ordinary numbers")
        if (np.diff(rule.features) <= 0).any() or not sizes["spans"]:
            raise ValueError("its features are out of order, or have no spans")
        counted = rule.whole[rule.columns[rule.bits != COMPARE]].all()
        if not counted or (np.abs(rule.spans[rule.whole]) > MAX_WHOLE).any():
            raise ValueError("it takes bits of a feature that is no small whole number")
        reads = np.zeros((sizes["agents"], sizes["read"]), bool)
        rows, kinds = np.unique(rule.outputs, axis=0, return_inverse=True)
        for kind, row in enumerate(rows):
            reads[np.ix_(kinds == kind, rule.columns[rule._wired(row)[1:first]])] = True
        return replace(rule, reads=reads)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(getattr(self, name), form[0]) for name, form in _FORMS.items()}

    def values(self, observations: Any, legal: Any, xp: Any) -> Any:
        """float32 [features, agents]. With the agents last, gates work on whole vectors."""
        parts = [xp.asarray(part, np.float32) for part in (observations, legal)]
        return xp.concatenate(parts, axis=1).T[self.features]

    def strange(self, values: Any, xp: Any) -> Any:
        """bool [features, agents]: the values that are read, and that the proof did not cover."""
        low, high = self.spans[:, :, :1], self.spans[:, :, 1:]
        inside = ((low <= values[:, None]) & (values[:, None] <= high)).any(axis=1)
        return self.reads.T & ~(inside & (~self.whole[:, None] | (values == xp.floor(values))))

    def masks(self, values: Any, xp: Any) -> Any:
        """bool [agents, actions], legal or not. An agent with a strange value gets no action."""
        strange = self.strange(values, xp)
        tested, bits = xp.where(strange, 0, values)[self.columns], self.bits[:, None]
        counted = xp.where(self.reads.T[self.columns] & (bits != COMPARE), tested, 0)
        bit = counted.astype(np.int32) >> xp.maximum(bits, 0) & 1 == 1
        tests = xp.where(bits == COMPARE, tested >= self.thresholds[:, None], bit)
        nodes = xp.concatenate([xp.zeros((1, len(self.outputs)), bool), tests])
        for start, end in zip((0, *self.levels), self.levels, strict=False):
            wires = self.gates[start:end].T
            test, then, otherwise = nodes[wires >> 1] ^ (wires & 1 == 1)[:, :, None]
            nodes = xp.concatenate([nodes, xp.where(test, then, otherwise)])
        own = xp.take_along_axis(nodes.T, self.outputs >> 1, axis=1) ^ (self.outputs & 1 == 1)
        return own & ~strange.any(axis=0)[:, None]

    def _wired(self, literals: np.ndarray) -> np.ndarray:
        """bool [nodes]: those that these literals depend on."""
        first = 1 + len(self.columns)
        wired = np.zeros(first + len(self.gates), bool)
        wired[0] = wired[literals >> 1] = True
        for start, end in reversed(list(zip((0, *self.levels), self.levels, strict=False))):
            wired[self.gates[start:end][wired[first + start : first + end]] >> 1] = True
        return wired

    def only(self, agents: Sequence[int]) -> Self:
        """The rule of these agents, with nothing of the others'."""
        outputs, first = self.outputs[list(agents)], 1 + len(self.columns)
        wired, read = self._wired(outputs), self.reads[list(agents)].any(axis=0)
        tests, gates, places = wired[1:first], wired[first:], np.cumsum(wired) - 1

        def renumbered(literals: np.ndarray) -> np.ndarray:
            return (2 * places[literals >> 1] + (literals & 1)).astype(np.int32)

        return replace(
            self,
            features=self.features[read],
            spans=self.spans[read],
            whole=self.whole[read],
            columns=(np.cumsum(read) - 1)[self.columns[tests]].astype(np.int32),
            bits=self.bits[tests],
            thresholds=self.thresholds[tests],
            gates=renumbered(self.gates[gates]),
            levels=tuple(sorted({int(gates[:end].sum()) for end in self.levels} - {0})),
            outputs=renumbered(outputs),
            reads=self.reads[list(agents)][:, read],
        )
