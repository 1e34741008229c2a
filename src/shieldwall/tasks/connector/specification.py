"""Connector's formulas, local alphabets and profiles, for any number of agents."""

from collections.abc import Sequence

from shieldwall.spec.profile import Profile

# Each formula is the conjunction of one of these over the agents.
_OWN = {
    "clear": "G({0}_reserved_route_clear_ok)",
    "respect": "G({0}_respects_reservations_ok)",
    "unblocked": "G(!{0}_blocked)",
}


def formulas(agents: Sequence[str]) -> dict[str, str]:
    return {name: " & ".join(map(own.format, agents)) for name, own in _OWN.items()}


def alphabets(agents: Sequence[str]) -> dict[str, list[str]]:
    def alphabet(agent: str) -> list[str]:
        others = [other for other in agents if other != agent]
        return [
            *(f"{anyone}_reserved_route_clear_ok" for anyone in agents),
            f"{agent}_keeps_reserved_routes_clear_ok",
            f"{agent}_respects_reservations_ok",
            *(f"{agent}_keeps_{other}_reserved_route_clear_ok" for other in others),
            *(f"{agent}_respects_{other}_reservation_ok" for other in others),
            f"{agent}_blocked",
        ]

    return {agent: alphabet(agent) for agent in agents}


def profiles(agents: Sequence[str]) -> list[Profile]:
    def each(own: str) -> dict[str, str]:
        return {agent: own.format(agent) for agent in agents}

    priority = each(_OWN["respect"])
    for agent in agents[1:]:
        priority[agent] += f" & G({agent}_respects_{agents[0]}_reservation_ok)"
    keep_off = each("G({0}_keeps_reserved_routes_clear_ok)")
    return [
        *(Profile(each(own), name=name, formula=name) for name, own in _OWN.items()),
        Profile(priority, name="respect_with_priority", formula="respect"),
        *(
            Profile(each(own), name=f"{name}_alone", formula=name, local=True)
            for name, own in _OWN.items()
        ),
        Profile(keep_off, name="keep_off", formula="clear", local=True),
    ]
