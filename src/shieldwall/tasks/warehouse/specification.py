"""The warehouse's formulas, local alphabets and profiles, for any number of robots."""

from collections.abc import Sequence

from shieldwall.spec.profile import Profile

_PROTOCOL = "queue_yield_protocol"


def formulas(agents: Sequence[str]) -> dict[str, str]:
    conjuncts = {_PROTOCOL: "{0}_queue_yield_ok", "keep_off_goals": "!{0}_at_goal"}
    return {name: f"G({' & '.join(map(own.format, agents))})" for name, own in conjuncts.items()}


def alphabets(agents: Sequence[str]) -> dict[str, list[str]]:
    return {agent: [f"{agent}_queue_yield_ok"] for agent in agents}


def profiles(agents: Sequence[str]) -> list[Profile]:
    own = {agent: f"G({agent}_queue_yield_ok)" for agent in agents}
    return [
        Profile(own, name="baseline_queue_yield", formula=_PROTOCOL),
        Profile(own, name="yield_alone", formula=_PROTOCOL, local=True),
    ]
