"""The formula, local alphabets and profiles of foraging, for any number of agents."""

from collections.abc import Sequence

from shieldwall.spec.profile import Profile


def _nobody_fails(agents: Sequence[str]) -> str:
    return " & ".join(f"!{agent}_failed_load" for agent in agents)


def formulas(agents: Sequence[str]) -> dict[str, str]:
    return {"no_failed_loads": f"G({_nobody_fails(agents)})"}


def alphabets(agents: Sequence[str]) -> dict[str, list[str]]:
    failures = [f"{agent}_failed_load" for agent in agents]
    return {agent: [f"{agent}_coop_load_ok", *failures] for agent in agents}


def profiles(agents: Sequence[str]) -> list[Profile]:
    own = {agent: f"G(!{agent}_failed_load)" for agent in agents}
    ready = {agent: f"G({_nobody_fails(agents)} & {agent}_coop_load_ok)" for agent in agents}
    return [
        Profile(ready, name="symmetric_coop_load_ready"),
        Profile(own, name="baseline_no_failed_loads"),
        Profile(own, name="own_loads", local=True),
    ]
