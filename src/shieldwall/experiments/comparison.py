"""Training one learner under a shield and under each of its baselines, on the same seeds."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from shieldwall.errors import NoShieldError
from shieldwall.experiments.code import load_code
from shieldwall.experiments.experiment import Experiment
from shieldwall.experiments.figures import check_figure, draw_curves
from shieldwall.experiments.folder import (
    FAILURES,
    Failure,
    Failures,
    Result,
    RunFolder,
    check_failures_file,
    write_stored,
)
from shieldwall.experiments.plan import Plan, plan_of, seed_range, slug
from shieldwall.experiments.runs import build, seed_folders, with_opponent
from shieldwall.experiments.schedule import Slot, compiling_ahead, train_all
from shieldwall.experiments.summary import group_of
from shieldwall.experiments.tying import records_in, tied
from shieldwall.learn.settings import EDITION, Training
from shieldwall.progress import progress
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.synthesis.certify import certify

_SEEDS, _STEPS = 3, 50_000
_ROUND_BOUNDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Comparison:
    """What `compare` found.

    Attributes:
        title: The task, the learner, and the bound if there is one.
        arms: For each shield by name, the `result` of each seed.
        best_returns: The best return under each, where it is known.
        no_shield: Why the others do not exist.
        bound: That of a probabilistic shield.
        figure: The learning curves, beside the runs' folders.
    """

    title: str
    arms: Mapping[str, Sequence[Result]]
    best_returns: Mapping[str, float | None]
    no_shield: Mapping[str, str]
    bound: float | None
    figure: Path
    _folders: Mapping[str, Sequence[RunFolder]] = field(repr=False)


def compare(
    task: Task, request: Request, training: Training, out: Path | None, exact: bool
) -> Comparison:
    """Each arm's runs go to a folder of its own in `out`."""
    seeds = seed_range(_SEEDS if training.seeds is None else training.seeds, training.first_seed)
    if training.steps is None:
        training = training._replace(steps=task.steps or _STEPS)
    arms = arms_to_compare(task, request)
    code = load_code(training.algo, training.network)
    plans = [plan_of(task, arm, training, code=code) for arm in arms]
    if out is None:
        stem = slug(Path(task.name).name)
        known = records_in(Path("runs"), f"{stem}-*/*/seed-*")
        out, first = (
            Path("runs", f"{stem}-{tied(plans[-1], task, known, edition).fingerprint}")
            for edition in (EDITION, 1)
        )
        out = first if first.exists() else out
    figures = [out / "compare.png", out / "compare.svg"]
    for path in figures:
        check_figure(path)
    folders, missing = _train(task, plans, seeds, out, exact)
    groups = [group_of(arm, runs) for arm, runs in folders.items()]
    algo = plans[-1].setup.algo
    title = f"{task.name}: {algo}, means over {len(seeds)} seed{'s' * (len(seeds) > 1)}"
    if (bound := arms[-1].bound) is not None:
        title += f", bound {bound:g} for {' and '.join(map(str, arms[-1].agents))}"
    draw_curves(title, groups, figures)
    return Comparison(
        title,
        {group.label: [run.result for run in group.runs.values()] for group in groups},
        {group.label: group.best_return for group in groups},
        {failure.name: failure.error for failure in missing},
        bound,
        figures[0],
        folders,
    )


def arms_to_compare(task: Task, request: Request) -> list[Request]:
    """No shield, the task's local baselines, and last the shield that is asked for.

    A task with no profiles that says what is unsafe for each agent gets a probabilistic shield by
    default. Its only baseline is no shield, against the same opponent.
    """
    limits, ending = request.limits, request.ending
    unspecified = request == Request(formula=request.formula, ending=ending, limits=limits)
    if unspecified and task.unsafe and not task.profiles:
        first = next(iter(task.opponents), None)
        request = replace(request, shield="probabilistic", opponent=first)
    if request.shield == "probabilistic" and request.load is None:
        request = _with_agent_and_bound(task, request)
        return [replace(request, shield="none", bound=None, horizon=None, mode="mask"), request]
    if request.agents or request.opponent:
        return [request]
    if request.load is None:
        formula = Spec(task, request).formula
    else:
        saved = SavedShield.load(request.load).under(ending)
        formula, ending = saved.claim.get("formula") or task.formula(), saved.ending
    plain = Request(shield="none", formula=formula, ending=ending, limits=limits)
    baselines = [
        replace(plain, shield="local", profiles=(profile,), views=request.views)
        for profile in task.profiles_for(formula, local=True)
    ]
    return [plain, *baselines, request]


def _with_agent_and_bound(task: Task, request: Request) -> Request:
    """By default the first agent, and a round bound that leaves it twice the least risk."""
    request = replace(request, agents=request.agents or task.game.agents[:1])
    if request.bound is not None:
        return request
    loose = with_opponent(task, replace(request, bound=1.0))
    least = certify(task, loose).details["least_risk"]
    roomy = (bound for bound in _ROUND_BOUNDS if bound >= 2 * least)
    return replace(request, bound=next(roomy, round((1 + least) / 2, 3)))


def _train(
    task: Task, plans: Sequence[Plan], seeds: range, out: Path, exact: bool
) -> tuple[dict[str, list[RunFolder]], list[Failure]]:
    check_failures_file(out)
    known = records_in(out, "*/seed-*")
    plans = [tied(plan, task, known) for plan in plans]
    places: dict[str, tuple[Plan, dict[int, Path]]] = {}
    for plan in {plan.fingerprint: plan for plan in plans}.values():
        if slug(plan.arm) in places:  # a user's own profile, named like a baseline
            plan = replace(plan, name=f"{plan.arm[:40]}-{plan.fingerprint}")
        places[slug(plan.arm)] = plan, seed_folders(task, plan, seeds, out / slug(plan.arm))
    work: dict[Experiment, dict[int, Path]] = {}
    slots, missing = list[Slot](), []
    with ExitStack() as ahead, progress("Certifying", len(places)) as advance:
        for done, (plan, paths) in enumerate(places.values(), 1):
            try:
                work[experiment := build(task, plan)] = paths
            except NoShieldError as error:
                missing.append(Failure(name=plan.arm, seeds=[], error=str(error), no_shield=True))
            else:
                slots += [Slot(experiment, *place) for place in paths.items()]
                if done == 1 < len(places):
                    ahead.enter_context(compiling_ahead(slots))
            advance(done)
    _add_unshielded_best(task, list(work))
    train_all(slots, "Training")
    for experiment, _, path in slots * exact:
        experiment.evaluate(RunFolder(path))
    arms = {each.name: list(map(RunFolder, paths.values())) for each, paths in work.items()}
    write_stored(out / FAILURES, Failures(failures=missing))
    return arms, missing


def _add_unshielded_best(task: Task, experiments: list[Experiment]) -> None:
    """Where a shield's best return is known, the graph is at hand, so this costs little."""
    plain, *others = experiments
    if task.game.finite and any(other.shielded.best_return is not None for other in others):
        formula, limits = plain.shielded.env.monitor.formula, plain.plan.limits
        best = certify(task, Request(shield="none", formula=formula, limits=limits))
        plain.shielded = replace(plain.shielded, best_return=best.best_return)
