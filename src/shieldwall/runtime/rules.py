"""The layout of shields whose masks are a rule over each agent's own observation."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from shieldwall.runtime.arrays import Arrays
from shieldwall.runtime.form import claim_misfit
from shieldwall.runtime.invariant import INVARIANT, Invariant
from shieldwall.runtime.layout import Layout, Reading
from shieldwall.runtime.resumption import Resumption
from shieldwall.runtime.rule import Rule
from shieldwall.runtime.rule_text import Names, describe
from shieldwall.runtime.saved import SavedShield, well_formed

_FINE, _STRANGE, _DISOBEYED, _STUCK, _OUTSIDE = range(5)
_FAULTS = {
    _STRANGE: "{} sees a value that the proof did not cover",
    _DISOBEYED: "{} took an action that its mask forbade",
    _STUCK: "The rule leaves {} no legal action",
    _OUTSIDE: "That is outside the states from which the shield is proved to hold",
}


class Memory(NamedTuple):
    masks: Any  # bool [agents, actions]
    faults: Any  # int32 [agents]


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleLayout(Layout):
    """An agent may take the legal actions that the rule allows; once finished, action 0."""

    checker = "shieldwall.check.rules:check_rules"
    strict = True
    mover = "shieldwall.check.rules:moved"

    agents: tuple[str, ...]
    rule: Rule
    resumption: Resumption | None = None

    @classmethod
    def read(cls, saved: SavedShield) -> Self:
        with well_formed():
            claim, width = saved.claim, saved.claim["observation_size"]
            counts, needs_legal = tuple(claim["action_counts"]), claim["needs_legal"]
            if type(width) is not int or width < 0 or type(needs_legal) is not bool:
                raise ValueError("what it says of the agents' inputs makes no sense")
            arrays = {k: array for k, array in saved.arrays.items() if not k.startswith(INVARIANT)}
            rule = Rule.from_arrays(arrays, width)
            if rule.outputs.shape != (len(counts), max(counts)):
                raise ValueError("its rule is for other agents or actions")
            if not needs_legal and (rule.features >= width).any():
                raise ValueError("its rule reads the legal actions, and it claims not to")
            resumption = None
            if len(arrays) < len(saved.arrays):
                resumption = Resumption.of(Invariant.from_arrays(saved.arrays))
            return cls(
                action_counts=counts,
                widths=(range(width, width + 1),) * len(counts),
                needs_legal=needs_legal,
                agents=tuple(map(str, claim["agents"])),
                rule=rule,
                resumes=resumption is not None,
                resumption=resumption,
            )

    @classmethod
    def misfit(cls, saved: SavedShield) -> str | None:
        claim, arrays = saved.claim, saved.arrays
        kind, colon, _ = claim["name"].partition(":")
        if kind != "own" or claim["sees"] != "own":
            return f"its name, {claim['name']!r}, or what it sees is not that of its layout"
        # One agent's part has no invariant.
        if proof := {name for name in arrays if name.startswith(INVARIANT)}:
            known = Invariant.from_arrays(arrays).to_arrays()
            for name in sorted(proof - known.keys()):
                return f"it holds the array {name!r}, which does not belong"
        form = {"sees": str, "observation_size": int, "needs_legal": object, "rule": [str]}
        if colon:
            form["obligations"] = dict.fromkeys(map(str, claim["agents"]), str)
        # `read` checks the flag.
        return claim_misfit({**claim, "needs_legal": None}, form)

    @classmethod
    def part(cls, saved: SavedShield, agent: int) -> SavedShield:
        rule, claim = cls.read(saved).rule.only([agent]), dict(saved.claim)
        name, count = claim["agents"][agent], claim["action_counts"][agent]
        arrays = rule.to_arrays() | {"outputs": rule.outputs[:, :count]}
        claim |= {"agents": [name], "action_counts": [count]}
        claim["rule"] = describe(rule, Names([name]), [count])
        if "obligations" in claim:
            claim["obligations"] = {str(name): list(claim["obligations"].values())[agent]}
        return SavedShield(claim, arrays)

    def start(self, reading: Reading, profile: Any, xp: Arrays) -> Memory:
        return self._entered(np.zeros(len(self.agents), np.int32), reading, xp)

    def resume(self, reading: Reading, profile: Any, xp: Arrays) -> Memory:
        """Observations alone cannot tell whether the invariant holds, so they are trusted."""
        if self.resumption is None or not len(reading.state):
            return self.start(reading, profile, xp)
        inside = self.resumption.holds(xp.asarray(reading.state, np.int32), [], xp)
        return self._entered(xp.full(len(self.agents), ~inside * _OUTSIDE), reading, xp)

    def advance(self, memory: Memory, executed: Any, reading: Reading, xp: Arrays) -> Memory:
        taken = executed[:, None] == np.arange(max(self.action_counts))[None]
        now = xp.where((memory.masks & taken).any(axis=1), _FINE, _DISOBEYED)
        return self._entered(xp.where(memory.faults == _FINE, now, memory.faults), reading, xp)

    def _entered(self, faults: Any, reading: Reading, xp: Arrays) -> Memory:
        rule, legal = self.rule, reading.available
        values = rule.values(reading.observations, legal, xp)
        over = xp.zeros(len(self.agents), bool) | reading.finished
        if reading.terminal is not None:
            over |= reading.terminal
        masks = xp.where(over[:, None], legal, legal & rule.masks(values, xp))
        # Who is not told of the end may be in it, where nothing was proved. See `ended`.
        stuck = ~masks.any(axis=1) & (reading.terminal is not None)
        now = xp.where(rule.strange(values, xp).any(axis=0) & ~over, _STRANGE, stuck * _STUCK)
        return Memory(masks, xp.where(faults == _FINE, now, faults).astype(np.int32))

    def allowed(self, memory: Memory, reading: Reading, xp: Arrays) -> Any:
        return memory.masks

    def failed(self, memory: Memory, xp: Arrays) -> Any:
        return (memory.faults != _FINE).any()

    def ended(self, memory: Memory) -> str | None:
        for agent in np.flatnonzero(~memory.masks.any(axis=1)):
            why = _FAULTS[_STUCK].format(self.agents[agent])
            return f"{why}. Unless its episode is over, the guarantee is void."
        return None

    def failure(self, before: Any, after: Memory) -> str:
        agent = int(np.argmax(after.faults != _FINE))
        why = _FAULTS[int(after.faults[agent])].format(self.agents[agent])
        return f"{why}, so the guarantee is void."
