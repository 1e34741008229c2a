"""The conformance check, for users' own test suites."""

from typing import Any

from shieldwall.api.keywords import open_task
from shieldwall.check.conformance import run_checks
from shieldwall.errors import InputError
from shieldwall.game.game import Game
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.spec.task import Task


def check_task(
    task: str | Task | Game[Any],
    *,
    seed: int = 0,
    max_states: int = DEFAULT_LIMITS.max_states,
    max_edges: int = DEFAULT_LIMITS.max_edges,
    **parameters: Any,
) -> dict[str, str]:
    """Test that a task's simulator, graph, observations and formulas fit together.

    Returns each check's outcome: "passed", or "skipped" if it needs a graph past the limits.
    Raises `InputError` with every fault found. Other keywords are the task's parameters.
    """
    opened = open_task(task, parameters)
    checks = run_checks(
        opened, seed=seed, limits=Limits(max_states=max_states, max_edges=max_edges)
    )
    faults = [f"{check.name}: {check.reason}" for check in checks if check.outcome == "failed"]
    if faults:
        raise InputError("\n".join([f"The task {opened.name!r} does not conform.", *faults]))
    return {check.name: check.outcome for check in checks}
