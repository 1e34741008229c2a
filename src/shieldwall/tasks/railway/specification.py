"""The railway's formula, local alphabets and profiles."""

from shieldwall.spec.profile import Profile

_NO_DEADLOCK = "G(!agent_0_deadlocked & !agent_1_deadlocked)"

FORMULAS = {"avoid_deadlocks": _NO_DEADLOCK}

ALPHABETS = {
    f"agent_{i}": (
        f"agent_{i}_yields_to_agent_{1 - i}_ok",
        "agent_0_deadlocked",
        "agent_1_deadlocked",
    )
    for i in range(2)
}

PROFILES = (
    Profile(
        {"agent_0": _NO_DEADLOCK, "agent_1": "G(agent_1_yields_to_agent_0_ok)"}, name="always_yield"
    ),
    Profile({"agent_1": _NO_DEADLOCK}, name="baseline_no_deadlock"),
    Profile(
        {agent: f"G(!{agent}_deadlocked)" for agent in ALPHABETS}, name="own_train", local=True
    ),
)
