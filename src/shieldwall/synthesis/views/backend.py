"""Certifying a shield from a task's views, and testing those views."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shieldwall.errors import InputError, LimitError, require_whole
from shieldwall.logic.syntax import parse
from shieldwall.spec.obligations import obligation_texts
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.spec.view import View, split, views_of
from shieldwall.synthesis.certificate import Certificate
from shieldwall.synthesis.views.composition import Composition
from shieldwall.synthesis.views.cover import Cover, exhaustive_cover, sampled_cover
from shieldwall.timing import compiling

SAMPLED_STEPS = 200_000


def certify(spec: Spec) -> Certificate:
    """A view that fails the sampled test makes the answer no."""
    team = compose(spec)
    if not team.certificate.certified:
        return team.certificate
    cover = sampled_cover(team, SAMPLED_STEPS, seed=0)
    if not cover.covered:
        return replace(team.certificate, counterexample=cover.counterexample, _shield=None)
    return replace(team.certificate, details={"tested_steps": cover.steps})


def default_profile(spec: Spec) -> Profile:
    return compose(spec).profile


def probe(spec: Spec, steps: int | None, seed: int) -> Cover:
    """Test that the views cover the game: on `steps` sampled steps, or with None on every step."""
    require_whole("steps", 1 if steps is None else steps, 1, 2**63)
    require_whole("seed", seed, 0, 2**128)
    team = compose(spec)
    return exhaustive_cover(team) if steps is None else sampled_cover(team, steps, seed)


def compose(spec: Spec) -> Composition:
    """The profile asked for; else the first that certifies; else the first that fits the views."""
    if spec.request.boxes != "largest":
        raise InputError("--boxes best needs the returns of the whole graph, which views lack.")
    task, formula = spec.task, spec.formula
    with compiling():
        _ = task.game.label_names

    def team_of(profile: Profile) -> Composition:
        plain = Profile(obligation_texts(task, profile, formula), name=profile.name)
        return Composition(task, spec.request.shield, formula, plain, spec.request.limits)

    if spec.request.profiles:
        return team_of(spec.profile)
    refused, errors = [], []
    for profile in _candidates(task, formula, local=spec.request.shield == "local"):
        team = team_of(profile)
        try:
            if team.counterexample is None:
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


def _candidates(task: Task, formula: str, *, local: bool) -> Iterator[Profile]:
    game = task.game

    def demands(profile: Profile) -> int:
        texts = obligation_texts(task, profile, formula).values()
        return sum(len(split(text, game)) for text in texts)

    if not local:
        # A view's adversary is fixed, so a promise that others cannot use only shrinks the masks.
        yield from sorted(task.profiles_for(formula, local=False), key=demands)
    yield from task.profiles_for(formula, local=True)

    # Failing those, each conjunct is promised by an agent of a view that can express it: first
    # the formula's alone, and then also those of what the views assume.
    views = views_of(task, formula, Profile({}))
    assumed = [text for view in views for text in (view.assumes, view.assumes_earlier)]
    alone = _promising(task, views, [formula])
    yield Profile(alone, name="formula")
    if (together := _promising(task, views, [formula, *assumed])) != alone:
        yield Profile(together, name="formula_and_assumptions")


def _promising(task: Task, views: Sequence[View], formulas: Sequence[str]) -> dict[str, str]:
    promised: dict[str, list[str]] = {}
    texts = dict.fromkeys(formulas)
    for part in dict.fromkeys(part for text in texts for part in split(text, task.game)):
        labels = set(parse(part).labels)
        agents = [agent for view in views if view.expresses(part) for agent in view.agents]
        able = [agent for agent in agents if labels <= set(task.alphabets.get(agent, labels))]
        if able:
            promised.setdefault(able[0], []).append(f"({part})")
    return {agent: " & ".join(parts) for agent, parts in promised.items()}
