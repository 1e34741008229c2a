"""Evaluating stored runs exactly, without losing what earlier evaluations found."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shieldwall.errors import InputError
from shieldwall.experiments.experiment import Experiment
from shieldwall.experiments.folder import EXACT, Exact, RunFolder, write_stored
from shieldwall.experiments.runs import OWN_TASK, reopen
from shieldwall.experiments.transfer import Evaluation, evaluation, other_task, transferred
from shieldwall.experiments.tying import require_rules
from shieldwall.learn.settings import NO_CODE, Code
from shieldwall.learn.trainer import EVALUATION_EPISODES
from shieldwall.limits import Limits
from shieldwall.progress import progress


def evaluate_runs(
    runs: Sequence[RunFolder], task: str | None, limits: Limits | None, code: Code = NO_CODE
) -> list[Exact]:
    """Each run's values. Its folder takes them if they are on its own terms, or fill a gap."""
    experiment, results = None, []
    with progress("Evaluating", len(runs)) as advance:
        for done, run in enumerate(runs, 1):
            if experiment is None or experiment.plan.setup != run.record.setup:
                experiment = reopen(run, task, limits, code)
            sure = require_rules(run, experiment.task, OWN_TASK)
            own_terms = sure and experiment.plan.limits == Limits.from_keywords(run.record.limits)
            results.append(experiment.open(run).exact())
            old, new = _known(None), _known(results[-1])
            with suppress(InputError):  # a damaged file holds nothing
                old = _known(run.exact)
            if (own_terms and new >= old) or (new > old and (sure or not old)):
                write_stored(run.path / EXACT, results[-1])
            advance(done)
    return results


def evaluate_elsewhere(
    runs: Sequence[RunFolder],
    task: str | None,
    on: str | None,
    parameters: Mapping[str, Any],
    options: Mapping[str, Any],
    episodes: int | None,
    code: Code,
) -> list[Evaluation]:
    """Each run on other terms. No folder takes these values."""
    home, results = None, []
    with progress("Evaluating", len(runs)) as advance:
        for done, run in enumerate(runs, 1):
            if home is None or home.plan.setup != run.record.setup:
                home, made = reopen(run, task, code=code), dict[Experiment, Experiment]()
                other = other_task(home.task, task, on, parameters)
            require_rules(run, home.task, OWN_TASK)
            opened = home.open(run)
            if opened.experiment not in made:
                made[opened.experiment] = transferred(opened.experiment, other, options)
            count = EVALUATION_EPISODES if episodes is None else episodes
            results.append(evaluation(opened, made[opened.experiment], count, exact=True))
            advance(done)
    return results


def _known(exact: Exact | None) -> set[tuple[str, str]]:
    """Which values it holds."""
    sides = exact.model_dump(exclude_none=True) if exact else {}
    return {(side, name) for side, values in sides.items() for name in values if name != "reason"}
