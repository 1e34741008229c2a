"""The platoon's formulas, local alphabets and profiles, for any number of cars."""

from collections.abc import Sequence

from shieldwall.spec.profile import Profile


def formulas(agents: Sequence[str]) -> dict[str, str]:
    conjuncts = {
        "keep_safe_gaps": "G({0}_gap_safe)",
        "avoid_crashes": "G(!{0}_crashed)",
        "stay_in_reach": "G(!{0}_too_far)",
    }
    return {name: " & ".join(map(own.format, agents)) for name, own in conjuncts.items()}


def alphabets(agents: Sequence[str]) -> dict[str, list[str]]:
    own = ("gap_safe", "conservative_follow_ok", "smooth_lead_ok")
    return {agent: [f"{agent}_{label}" for label in own] for agent in agents}


def profiles(agents: Sequence[str]) -> list[Profile]:
    own_gaps = {agent: f"G({agent}_gap_safe)" for agent in agents}

    def adding(conjunct: str, bound: Sequence[str]) -> dict[str, str]:
        return own_gaps | {a: f"{own_gaps[a]} & {conjunct.format(a)}" for a in bound}

    # Of the agents, all but the last have another behind them, and all but the first one ahead.
    leading, following = agents[:-1], agents[1:]
    return [
        Profile(adding("G({0}_smooth_lead_ok)", leading), name="smooth_lead"),
        Profile(adding("G({0}_conservative_follow_ok)", following), name="conservative_follow"),
        Profile(adding("X({0}_conservative_follow_ok)", following), name="careful_first_step"),
        Profile(own_gaps, name="baseline_safe_gaps"),
        Profile(own_gaps, name="own_gap", local=True),
    ]
