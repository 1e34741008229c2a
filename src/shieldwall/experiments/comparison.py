"""Training one learner under a shield and under each of its baselines, on the same seeds."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from shieldwall.api.opponents import with_opponent
from shieldwall.api.training import build, seed_folders
from shieldwall.errors import NoShieldError
from shieldwall.experiments.experiment import Experiment
from shieldwall.experiments.folder import (
    FAILURES,
    Failure,
    Failures,
    RunFolder,
    check_failures_file,
    write_stored,
)
from shieldwall.experiments.plan import Plan, slug
from shieldwall.experiments.tying import records_in, tied
from shieldwall.experiments.workers import core_count
from shieldwall.progress import progress
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.obligations import chosen_formula
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.synthesis.certify import certify

_ROUND_BOUNDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Comparison:
    """The runs of each arm by name, and the arms that have no shield."""

    arms: Mapping[str, Sequence[RunFolder]]
    missing: Sequence[Failure]


def arms_to_compare(task: Task, options: Request) -> list[Request]:
    """No shield, the task's local baselines, and last the shield that `options` describe.

    A task with no profiles that says what is unsafe for each agent gets a probabilistic shield by
    default. Its only baseline is no shield, against the same opponent.
    """
    limits = options.limits
    unspecified = options == Request(formula=options.formula, limits=limits)
    if unspecified and task.unsafe and not task.profiles:
        first = next(iter(task.opponents), None)
        options = replace(options, shield="probabilistic", opponent=first)
    if options.shield == "probabilistic" and options.load is None:
        options = _with_agent_and_bound(task, options)
        return [replace(options, shield="none", bound=None, horizon=None, mode="mask"), options]
    if options.agents or options.opponent:
        return [options]
    if options.load is None:
        formula = chosen_formula(task, options)
    else:
        formula = SavedShield.load(options.load).claim.get("formula") or task.formula()
    plain = Request(shield="none", formula=formula, limits=limits)
    baselines = [
        replace(plain, shield="local", profiles=(profile,), views=options.views)
        for profile in task.profiles_for(formula, local=True)
    ]
    return [plain, *baselines, options]


def _with_agent_and_bound(task: Task, options: Request) -> Request:
    """By default the first agent, and a round bound that leaves it twice the least risk."""
    options = replace(options, agents=options.agents or task.game.agents[:1])
    if options.bound is not None:
        return options
    loose = with_opponent(task, replace(options, bound=1.0))
    least = certify(task, loose).details["least_risk"]
    roomy = (bound for bound in _ROUND_BOUNDS if bound >= 2 * least)
    return replace(options, bound=next(roomy, round((1 + least) / 2, 3)))


def compare(task: Task, plans: Sequence[Plan], seeds: range, out: Path, exact: bool) -> Comparison:
    """Each plan's runs go to a folder of its own in `out`."""
    check_failures_file(out)
    known = records_in(out, "*/seed-*")
    plans = [tied(plan, task, known) for plan in plans]
    places: dict[str, tuple[Plan, dict[int, Path]]] = {}
    for plan in {plan.fingerprint: plan for plan in plans}.values():
        if slug(plan.arm) in places:  # a user's own profile, named like a baseline
            plan = replace(plan, name=f"{plan.arm[:40]}-{plan.fingerprint}")
        places[slug(plan.arm)] = plan, seed_folders(task, plan, seeds, out / slug(plan.arm))
    work, missing = {}, []
    with progress("Certifying", len(places)) as advance:
        for done, (plan, paths) in enumerate(places.values(), 1):
            try:
                work[build(task, plan)] = paths
            except NoShieldError as error:
                missing.append(Failure(name=plan.arm, seeds=[], error=str(error), no_shield=True))
            advance(done)
    _add_unshielded_best(task, list(work))
    with progress("Training", sum(each.trainer.steps for each in work) * len(seeds)) as advance:
        arms = _train_side_by_side(work, exact, advance)
    write_stored(out / FAILURES, Failures(failures=missing))
    return Comparison(arms, missing)


def _add_unshielded_best(task: Task, experiments: list[Experiment]) -> None:
    """Where a shield's best return is known, the graph is at hand, so this costs little."""
    plain, *others = experiments
    if task.game.finite and any(other.arm.best_return is not None for other in others):
        formula, limits = plain.arm.env.monitor.formula, plain.plan.limits
        best = certify(task, Request(shield="none", formula=formula, limits=limits))
        plain.arm = replace(plain.arm, best_return=best.best_return)


def _train_side_by_side(
    work: Mapping[Experiment, Mapping[int, Path]], exact: bool, advance: Callable[[float], None]
) -> dict[str, list[RunFolder]]:
    """Threads let one arm compile while another trains: both release the interpreter's lock."""
    steps = {path: 0.0 for paths in work.values() for path in paths.values()}
    stopping = threading.Event()

    def train_seed(experiment: Experiment, seed: int, path: Path) -> RunFolder:
        def count(done: float) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt
            steps[path] = done
            advance(sum(steps.values()))

        return experiment.run(seed, path, count)

    def train_arm(experiment: Experiment) -> list[RunFolder]:
        return [train_seed(experiment, *place) for place in work[experiment].items()]

    pool = ThreadPoolExecutor(core_count())
    try:
        runs = dict(zip(work, pool.map(train_arm, work), strict=True))
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
    for experiment, folders in runs.items():
        for folder in folders * exact:
            experiment.evaluate(folder)
    return {experiment.name: folders for experiment, folders in runs.items()}
