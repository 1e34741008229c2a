from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from shieldwall.cli.arguments import Json, Settings, TaskName, open_task, shield_flags
from shieldwall.cli.output import print_json, print_table
from shieldwall.cli.training import Exactly, Learning, learning_flags, print_exact, run_objects
from shieldwall.learn.compilation import use_one_thread

if TYPE_CHECKING:
    from shieldwall.experiments.summary import Group
    from shieldwall.spec.request import Request

_SEEDS, _STEPS = 3, 50_000
_HEADER = ("arm", "basis", "violations", "success rate", "team return", "best return")


@learning_flags
@shield_flags
def compare(
    name: TaskName,
    *,
    settings: Settings = None,
    learning: Learning,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where runs and the figure go. [default: a folder in runs/]"),
    ] = None,
    exact: Exactly = False,
    options: "Request",
    as_json: Json = False,
) -> None:
    """Train with no shield, under each local baseline and under the contract; draw the result.

    Each arm gets the same seeds: by default 3, of 50,000 steps unless the task suggests more.
    """
    use_one_thread()
    task = open_task(name, settings)

    from shieldwall.experiments import comparison
    from shieldwall.experiments.figures import check_figure, draw_curves
    from shieldwall.experiments.plan import plan_of, seed_range, slug
    from shieldwall.experiments.summary import group_of
    from shieldwall.experiments.tying import records_in, tied

    seeds = seed_range(_SEEDS if learning.seeds is None else learning.seeds, learning.first_seed)
    arms = comparison.arms_to_compare(task, options)
    steps = (task.steps or _STEPS) if learning.steps is None else learning.steps
    plans = [plan_of(task, arm, learning.algo, steps, learning.settings) for arm in arms]
    if out is None:
        stem = slug(Path(name).name)
        last = tied(plans[-1], task, records_in(Path("runs"), f"{stem}-*/*/seed-*"))
        out = Path("runs", f"{stem}-{last.fingerprint}")
    figure = out / "compare.png"
    figures = [figure, figure.with_suffix(".svg")]
    for path in figures:
        check_figure(path)
    result = comparison.compare(task, plans, seeds, out, exact)
    groups = [group_of(arm, folders) for arm, folders in result.arms.items()]
    title = f"{name}: {learning.algo}, means over {len(seeds)} seed{'s' * (len(seeds) > 1)}"
    if arms[-1].bound is not None:
        title += f", bound {arms[-1].bound:g} for {' and '.join(map(str, arms[-1].agents))}"
    draw_curves(title, groups, figures)
    if as_json:
        runs = {arm: run_objects(folders) for arm, folders in result.arms.items()}
        print_json(
            {
                "arms": runs,
                "best_returns": {group.label: group.best_return for group in groups},
                "no_shield": {failure.name: failure.error for failure in result.missing},
                "bound": arms[-1].bound,
                "figure": str(figure),
            }
        )
        return
    print(title)
    print_table(map(_row, groups), _HEADER)
    for failure in result.missing:
        print(f"No shield: {failure.error.splitlines()[0]}")
    if exact:
        print()
        names = [f"{arm} {seed}" for arm in result.arms for seed in seeds]
        print_exact(names, [run.exact for runs in result.arms.values() for run in runs], "run")
    print(f"\nViolations are training episodes, summed over seeds. Figure: {figure}")


def _row(group: "Group") -> list[Any]:
    results = [run.result for run in group.runs.values()]
    violations = sum(result.violations for result in results)
    episodes = sum(result.episodes for result in results)
    return [
        group.label,
        group.record.basis,
        f"{violations:,} of {episodes:,}",
        f"{sum(result.success_rate for result in results) / len(results):.2f}",
        f"{sum(result.team_return for result in results) / len(results):.2f}",
        None if group.best_return is None else f"{group.best_return:.2f}",
    ]
