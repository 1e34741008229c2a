"""Profiles: one obligation for each agent."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from shieldwall.errors import InputError
from shieldwall.files import check_output, read_toml, replacing

# As an obligation, this stands for whichever global formula is being certified.
GLOBAL = "$formula"


@dataclass(frozen=True)
class Profile:
    """What each agent promises.

    Attributes:
        obligations: A safety formula for each agent; one that is left out promises `true`.
        name: What reports call it.
        formula: The name of the task's formula that it was written for, or None for any.
        local: Whether it is a baseline that each agent is meant to keep on its own.
    """

    obligations: Mapping[str, str]
    _: KW_ONLY
    name: str = "custom"
    formula: str | None = None
    local: bool = False


def read_profile(path: str | Path) -> Profile:
    """Read a TOML file of `agent = "formula"` lines."""
    where = f"The profile {str(path)!r}"
    hint = 'Write one line for each agent, such as: agent_0 = "G(!crashed)"'
    obligations = read_toml(path, "profile", hint)
    if not obligations:
        raise InputError(f"{where} is empty. {hint}")
    for agent, formula in obligations.items():
        if not isinstance(formula, str):
            raise InputError(f"{where} gives {agent!r} no formula in quotes. {hint}")
    return Profile(obligations, name=Path(path).stem)


def write_profile(profile: Profile, path: str | Path) -> None:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

    lines = [
        f"{agent if agent.isascii() and agent.isidentifier() else quoted(agent)} = {quoted(text)}\n"
        for agent, text in profile.obligations.items()
    ]
    check_output(path, "profile", read_profile)
    with replacing(path) as file:
        file.write("".join(lines).encode())
