"""Choosing the profile that a task's views certify."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shieldwall.errors import InputError, LimitError
from shieldwall.logic.syntax import parse
from shieldwall.spec.obligations import obligation_texts
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import View
from shieldwall.synthesis.views.composition import Composition
from shieldwall.synthesis.views.source import ViewSource
from shieldwall.timing import compiling

# How often automatic views grow for one profile.
_REFINEMENTS = 12


def compose(spec: Spec) -> Composition:
    """The profile asked for; else the first that certifies; else the first that fits the views."""
    source = ViewSource(spec, spec.request.shield)
    with compiling():
        _ = spec.task.game.label_names
    if spec.request.profiles:
        return team_of(source, spec.formula, spec.profile)
    refused, errors = [], []
    for profile in candidates(source, spec.formula):
        try:
            if (team := team_of(source, spec.formula, profile)).counterexample is None:
                return team
        except LimitError:
            raise
        except InputError as error:
            errors.append(error)
        else:
            refused.append(team)
    if not refused:
        raise errors[0]
    return refused[0]


def team_of(source: ViewSource, formula: str, profile: Profile) -> Composition:
    """One profile on the views, which grow where they lose if they are automatic."""
    plain = Profile(obligation_texts(source.task, profile, formula), name=profile.name)
    team = Composition(source, formula, plain)
    for _ in range(_REFINEMENTS if source.automatic else 0):
        if team.counterexample is None or not source.refine(team.losses()):
            break
        team = replace(team)
    return team


def candidates(source: ViewSource, formula: str) -> Iterator[Profile]:
    task = source.task

    def demands(profile: Profile) -> int:
        texts = obligation_texts(task, profile, formula).values()
        return sum(len(source.conjuncts(text)) for text in texts)

    if source.kind != "local":
        # A view's adversary is fixed, so a promise that others cannot use only shrinks the masks.
        yield from sorted(task.profiles_for(formula, local=False), key=demands)
    yield from task.profiles_for(formula, local=True)
    yield from plain_profiles(source, formula)


def plain_profiles(source: ViewSource, formula: str) -> Iterator[Profile]:
    """Each conjunct is promised by an agent of a view that can express it.

    First come the formula's alone, and then also those of what the views assume.
    """
    with compiling():
        views = source.views(formula, Profile({}))
    assumed = [text for view in views for text in (view.assumes, view.assumes_earlier)]
    alone = _promising(source, views, [formula])
    yield Profile(alone, name="formula")
    if (together := _promising(source, views, [formula, *assumed])) != alone:
        yield Profile(together, name="formula_and_assumptions")


def _promising(
    source: ViewSource, views: Sequence[View], formulas: Sequence[str]
) -> dict[str, str]:
    promised: dict[str, list[str]] = {}
    for part in source.conjuncts(*formulas):
        labels = parse(part).labels
        agents = [agent for view in views if view.expresses(part) for agent in view.agents]
        able = [agent for agent in agents if source.task.may_promise(agent, labels)]
        if able:
            promised.setdefault(able[0], []).append(f"({part})")
    return {agent: " & ".join(parts) for agent, parts in promised.items()}
