"""Turning a user's choice of formula and profile into monitors."""

from collections.abc import Mapping

from shieldwall.errors import FormulaError, InputError, LimitError, UnknownNameError, unknown
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.spec.profile import GLOBAL, Profile
from shieldwall.spec.task import Task
from shieldwall.timing import compiling


def compile_formula(task: Task, formula: str, limits: Limits) -> Monitor:
    with compiling():
        labels, quantities = task.game.label_names, task.game.quantity_names
    most = limits.max_monitor_states
    return Monitor.from_formula(formula, labels=labels, quantities=quantities, max_states=most)


def obligation_texts(task: Task, profile: Profile, formula: str) -> dict[str, str]:
    """Every agent's obligation, in the game's order. A formula's name stands for the formula."""
    given = {task.game.agent_named(agent): text for agent, text in profile.obligations.items()}
    if len(given) < len(profile.obligations):
        raise InputError(
            f"The profile {profile.name!r} names an agent both as text and as a number."
        )
    named = {**task.formulas, GLOBAL: formula}
    texts = {agent: given.get(agent, "true") for agent in task.game.agents}
    return {agent: named.get(text, text) for agent, text in texts.items()}


def compile_obligations(task: Task, texts: Mapping[str, str], limits: Limits) -> list[Monitor]:
    """The monitors of `obligation_texts`, each within its agent's alphabet."""
    monitors = []
    for agent, text in texts.items():
        try:
            monitor = compile_formula(task, text, limits)
        except InputError as error:
            if isinstance(error, UnknownNameError):
                error = _within_alphabet(error, task, agent)
            kind = type(error) if type(error) in (FormulaError, LimitError) else InputError
            raise kind(f"In the obligation of {agent}: {error}") from None
        for label in monitor.labels:
            if not task.may_promise(agent, [label]):
                raise InputError(
                    f"The obligation of {agent} uses {label!r}, which is outside its alphabet. "
                    f"It may use: {', '.join(task.alphabets[agent]) or 'no label'}."
                )
        monitors.append(monitor)
    return monitors


def _within_alphabet(error: UnknownNameError, task: Task, agent: str) -> InputError:
    own = [name for name in error.valid if task.may_promise(agent, [name])]
    outside = dict.fromkeys(error.valid, f"is outside the alphabet of {agent}")
    return unknown(error.kind, error.name, own, outside)
