"""The answer to "is there such a shield?", with its evidence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shieldwall.display import Table, Tabular
from shieldwall.errors import NoShieldError
from shieldwall.graph.trace import Counterexample
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.task import Task
from shieldwall.synthesis.digest import rows_of

_KEYS = (
    "name certified basis formula obligations safe_states winning_states mask_sizes "
    "permissiveness best_return best_success dead_ends sees warnings"
)


class Outlook(NamedTuple):
    """The part of a certificate that is about success. What is not known is None."""

    best_success: float | None = None
    dead_ends: int | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate(Tabular):
    """What `certify` found. It is true if certified. Whatever does not apply is None.

    Attributes:
        name: "none", "joint", or "shield:profile".
        basis: "proved" on an exact graph, "statistical" on a learned one, and "tested" where the
            result rests on a view or an abstraction.
        formula: The global formula.
        obligations: Each agent's own formula.
        safe_states: The nodes reachable without a violation; by agent or view if solved apart.
        winning_states: Those from which a violation can be avoided for ever.
        mask_sizes: The allowed actions, summed over agents and non-terminal winning nodes.
        permissiveness: The mean share of available actions that are allowed there.
        best_return: The best expected team return of any central policy under the shield.
        best_success: The highest chance of success of any such policy, within the time limit.
        dead_ends: How many nodes can be reached under the masks, though success is impossible from
            them. Like `best_success`, it is None if it is not known, or the game has no goal.
        sees: What the masks depend on: the "state", or each agent's "own" observations.
        warnings: What a user should know before relying on it, in plain words.
        counterexample: Why the answer is no.
        details: Further results, which depend on the kind of shield.
        seconds: The time taken, without exploration and compilation.
    """

    name: str
    basis: str
    formula: str
    obligations: Mapping[str, str] | None = None
    safe_states: int | Mapping[str, int] | None = None
    winning_states: int | Mapping[str, int] | None = None
    mask_sizes: int | None = None
    permissiveness: float | None = None
    best_return: float | None = None
    best_success: float | None = None
    dead_ends: int | None = None
    sees: str = "state"
    warnings: tuple[str, ...] = ()
    counterexample: Counterexample | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    _shield: SavedShield | None = None
    # Works out the figures about success, for which training has no use. Without it, they come
    # from running the saved shield.
    _outlook: Callable[[], Outlook] | None = None

    @property
    def certified(self) -> bool:
        """Whether the shield exists and keeps the formula."""
        return self.counterexample is None

    def __bool__(self) -> bool:
        return self.certified

    def save(self, path: str | Path) -> None:
        """Write the shield to a file, or raise `NoShieldError` if there is none."""
        certified_shield(self).save(path)

    def __repr__(self) -> str:
        return self._table().text()

    def _fields(self) -> dict[str, Any]:
        named = {key: getattr(self, key) for key in _KEYS.split()}
        return {**named, **self.details, "seconds": self.seconds}

    def _table(self) -> Table:
        notes = [f"Warning: {warning}" for warning in self.warnings]
        notes += [] if self.certified else [str(self.counterexample)]
        return Table(list(rows_of(self._fields())), notes=notes)


def certified_shield(certificate: Certificate) -> SavedShield:
    if certificate.counterexample is not None:
        raise NoShieldError(f"{certificate.name} is not certified. {certificate.counterexample}")
    if certificate._shield is None:
        raise NoShieldError("Without a shield there is nothing to save.")
    return certificate._shield


def claim_about(task: Task, **claim: Any) -> dict[str, Any]:
    """A saved shield's claim, tied to the task that it is about."""
    return {
        "task": task.name,
        "parameters": task.stored_parameters(),
        "agents": list(task.game.agents),
        "action_counts": list(task.game.action_counts),
        **claim,
    }
