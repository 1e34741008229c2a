"""Turning a user's choice of formula and profile into monitors."""

from collections.abc import Mapping

from shieldwall.errors import FormulaError, InputError, LimitError, unknown
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.spec.profile import GLOBAL, Profile
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.timing import compiling


def compile_formula(task: Task, formula: str, limits: Limits) -> Monitor:
    with compiling():
        labels = task.game.label_names
    return Monitor.from_formula(formula, labels=labels, max_states=limits.max_monitor_states)


def chosen_formula(task: Task, options: Request) -> str:
    """The formula asked for; else the one that the profile was written for; else the default."""
    if options.formula is None and options.profiles:
        return task.formula(task.profile(options.profiles[0]).formula)
    return task.formula(options.formula)


def chosen_profile(task: Task, options: Request, formula: str) -> Profile:
    if len(options.profiles) > 1:
        raise InputError("Give one --profile here. Several are for choosing among in training.")
    if options.profiles:
        return task.profile(options.profiles[0])
    local = options.shield == "local"
    known = task.profiles_for(formula, local=local) or task.profiles_for(formula, local=not local)
    if known:
        return known[0]
    # With nothing written for this formula, whoever may speak of all its labels promises it.
    labels = set(compile_formula(task, formula, options.limits).labels)
    for label in (label for alphabet in task.alphabets.values() for label in alphabet):
        if label not in task.game.label_names:
            raise unknown("label in an alphabet:", label, task.game.label_names)
    able = [agent for agent in task.game.agents if labels <= set(task.alphabets.get(agent, labels))]
    if not able:
        raise InputError(
            f"No profile is known for the formula {formula}, and no agent's alphabet covers it. "
            "Give one with --profile, look for one with `shieldwall search`, or use --shield joint."
        )
    return Profile(dict.fromkeys(able, GLOBAL), name="formula")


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
            kind = type(error) if type(error) in (FormulaError, LimitError) else InputError
            raise kind(f"In the obligation of {agent}: {error}") from None
        alphabet = task.alphabets.get(agent, monitor.labels)
        for label in monitor.labels:
            if label not in alphabet:
                raise InputError(
                    f"The obligation of {agent} uses {label!r}, which is outside its alphabet. "
                    f"It may use: {', '.join(alphabet) or 'no label'}."
                )
        monitors.append(monitor)
    return monitors
