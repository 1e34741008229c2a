"""Evaluating stored runs exactly, without losing what earlier evaluations found."""

from collections.abc import Sequence
from contextlib import suppress

from shieldwall.errors import InputError
from shieldwall.experiments.folder import EXACT, Exact, RunFolder, write_stored
from shieldwall.experiments.runs import OWN_TASK, reopen
from shieldwall.experiments.tying import require_rules
from shieldwall.limits import Limits
from shieldwall.progress import progress


def evaluate_runs(
    runs: Sequence[RunFolder], task: str | None, limits: Limits | None
) -> list[Exact]:
    """Each run's values. Its folder takes them if they are on its own terms, or fill a gap."""
    experiment, results = None, []
    with progress("Evaluating", len(runs)) as advance:
        for done, run in enumerate(runs, 1):
            if experiment is None or experiment.plan.setup != run.record.setup:
                experiment = reopen(run, task, limits)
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


def _known(exact: Exact | None) -> set[tuple[str, str]]:
    """Which values it holds."""
    sides = exact.model_dump(exclude_none=True) if exact else {}
    return {(side, name) for side, values in sides.items() for name in values if name != "reason"}
