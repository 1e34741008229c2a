"""Who is to be protected, from what, and against whom."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from shieldwall.errors import InputError, unknown
from shieldwall.runtime.assumptions import WORST_CASE_NAME
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task

if TYPE_CHECKING:
    from shieldwall.game.opponent import Opponent

MAX_EPISODES = 10_000_000


class Watching(NamedTuple):
    """A request to learn the opponent `name` from episodes of random play against it."""

    name: str
    episodes: int
    seed: int = 0


def parse_learned(text: str) -> Watching | None:
    """Reads `learned:NAME:EPISODES[:SEED]`. None if `text` names another kind of opponent."""
    if text.partition(":")[0] != "learned":
        return None
    found = re.fullmatch(r"learned:(.+?):([0-9]{1,18})(?::([0-9]{1,18}))?", text)
    if not found or not 1 <= int(found[2]) <= MAX_EPISODES:
        raise InputError(
            f"The opponent {text!r} must read learned:NAME:EPISODES or learned:NAME:EPISODES:SEED, "
            f"with 1 to {MAX_EPISODES:,} episodes, as in learned:uniform:1000."
        )
    return Watching(found[1], int(found[2]), int(found[3] or 0))


@dataclass(frozen=True)
class Roles:
    """The options of a probabilistic shield, checked against a task.

    Attributes:
        groups: For each budget, the agents that share it.
        formulas: For each budget, what must not be violated.
        opponent: What the `others` play, or None for the worst case.
        others: The agents in no group.
        watching: How to learn a model of the opponent, if the shield is not to know its policy.
    """

    groups: tuple[tuple[str, ...], ...]
    formulas: tuple[str, ...]
    opponent: "Opponent | None"
    others: tuple[str, ...]
    watching: Watching | None = None

    @property
    def formula(self) -> str:
        return str(conjunction(self.formulas))


def read_roles(task: Task, request: Request) -> Roles:
    """`a+b` among the agents asks for one budget over their joint actions."""
    agents, names = task.game.agents, list(map(str, task.game.agents))
    if not request.agents and len(agents) > 1:
        raise InputError(f"Name the agent to protect with --agent: one of {', '.join(names)}.")
    given = (
        [name] if name in names else name.split("+") for name in map(str, request.agents or names)
    )
    groups = tuple(in_order(agents, list(map(task.game.agent_named, group))) for group in given)
    protected = in_order(agents, [agent for group in groups for agent in group])
    others = tuple(agent for agent in agents if agent not in protected)
    opponent = named_opponent(task, request.opponent)
    if opponent is not None and not others:
        raise InputError(
            f"Every agent is named with --agent, so none is left to play {opponent.name!r}. A "
            "shield changes how its agent plays, so no other shield may assume a policy of it. Use "
            f"--opponent {WORST_CASE_NAME}, or one budget for all: --agent {'+'.join(names)}."
        )

    def unsafe(agent: str) -> str:
        if request.formula is None and agent in task.unsafe:
            return task.formula(task.unsafe[agent])
        return task.formula(request.formula)

    formulas = tuple(str(conjunction([unsafe(agent) for agent in group])) for group in groups)
    for formula in formulas:
        compile_formula(task, formula, request.limits)
    watching = parse_learned(request.opponent) if isinstance(request.opponent, str) else None
    return Roles(groups, formulas, opponent, others, watching)


def named_opponent(task: Task, given: "str | Opponent | None") -> "Opponent | None":
    """The policy that really plays, whatever a shield knows of it."""
    from shieldwall.game.opponent import Opponent  # a DRN file or a black box needs no JAX

    if given is None or isinstance(given, Opponent):
        return given
    if not isinstance(given, str):
        raise InputError(
            f"The opponent is {given!r}, not a name or a run's folder. To use a policy of your "
            "own, put it in the task's `opponents` and give its name."
        )
    if given == WORST_CASE_NAME:
        return None
    if watching := parse_learned(given):
        if watching.name not in task.opponents:
            raise unknown("scripted opponent", watching.name, task.opponents)
        given = watching.name
    if given not in task.opponents:
        raise unknown("opponent", given, [*task.opponents, WORST_CASE_NAME])
    return Opponent(given, task.opponents[given])


def in_order(agents: Sequence[str], chosen: Sequence[str]) -> tuple[str, ...]:
    """`chosen`, checked, in the order of `agents`."""
    for agent in chosen:
        if agent not in agents:
            raise unknown("agent", agent, agents)
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"Name at least one agent, and each just once, not {list(chosen)}.")
    return tuple(agent for agent in agents if agent in chosen)


def conjunction(formulas: Sequence[str | None]) -> str | None:
    """The formula that is violated when any of `formulas` is."""
    distinct = list(dict.fromkeys(formulas))
    if None in distinct:
        return None
    return distinct[0] if len(distinct) == 1 else " & ".join(f"({each})" for each in distinct)
